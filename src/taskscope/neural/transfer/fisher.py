"""Task2Vec (Achille et al., 2019): a task as the weights of a probe network that matter to it.

The embedding f is the diagonal of the Fisher matrix, E (d ln p(y | x) / dw)^2 with y drawn from a
head fitted to the task, averaged within each filter. Two tasks are as far apart as the cosine
distance of f / (f + g) and g / (f + g).
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.neural.training.batches import for_model
from taskscope.neural.training.calling import forward
from taskscope.neural.training.context import at_least_single, in_mode, resolve_device, seeded
from taskscope.neural.training.features import features_of, head_inputs, own_head
from taskscope.neural.training.language import predicted_tokens, token_task
from taskscope.neural.training.losses import inputs_and_labels
from taskscope.neural.training.rows import Inputs, picked
from taskscope.neural.training.tasks import read_classes
from taskscope.neural.training.weights import private_copy

_GRADIENT_VALUES = 2**23  # held at once


def task2vec(model: nn.Module, task: Any, *, head: bool = True, seed: int = 0) -> Array:
    """Embed a task as the diagonal Fisher information of a fixed, pretrained network.

    A new linear head is fitted to the task. Each example's gradient is then squared, with its
    label drawn from that head, and averaged over the examples and within each filter or unit.
    The model's own last linear layer is dropped unless `head` is False, and the model is left as
    it was. Only embeddings from one model can be compared: see `task2vec_distance`.

    On a corpus, a language model keeps its own head, and an example is a sequence.

    Source: Achille et al. (2019).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ts.neural.pretrain_backbone((X, y), steps=60)
    >>> first, second = (ts.neural.task2vec(model, (X, y == k)) for k in (0, 1))
    >>> 0 < ts.neural.task2vec_distance(first, second) < 1
    True
    """
    model = private_copy(model)
    inputs: Inputs
    if (corpus := token_task(task, model)) is not None:
        inputs, dropped = corpus, cast(Any, model).get_output_embeddings()
        pulls = torch.zeros(len(inputs))  # not used: the labels are drawn as each sequence passes
    else:
        inputs, codes = (task := read_classes("task", task)).X, task.y.numpy()
        dropped = own_head(model, inputs) if head else None
        pulls = _pulls(features_of(model, dropped, inputs), codes, seed)

    def drawn_score(values: dict[str, Tensor], row: Any, pull: Tensor) -> Tensor:
        """Its gradient is that of the log probability of labels drawn from the head."""
        run = partial(torch.func.functional_call, model, values)
        if corpus is not None:
            outputs = forward(model, inputs_and_labels(row, model)[0], run)
            logs = at_least_single(predicted_tokens(model, row, outputs)[0]).log_softmax(dim=1)
            return logs.gather(1, logs.exp().multinomial(1)).sum()
        return at_least_single(head_inputs(model, dropped, row, run)).flatten() @ pull

    # Adapters are what such a model learns in; a probe that is frozen whole counts whole.
    body = [module for module in model.modules() if module is not dropped]
    learning = any(w.requires_grad for module in body for w in module.parameters(False))
    filters = {
        f"{name}.weight".lstrip("."): layer.weight.detach()
        for name, layer in model.named_modules()
        if _has_filters(layer)
        and layer is not dropped
        and (layer.weight.requires_grad or not learning)
    }
    if not filters:
        raise InputError("The probe needs a linear or convolutional layer before its head.")
    with in_mode(model, training=False), seeded(seed, device=resolve_device(None, model)):
        squares = _squared_gradients(model, drawn_score, filters, inputs, pulls)
        return np.asarray(sum(part.cpu().double() for part in squares) / len(inputs))


def _pulls(features: Array, codes: Array, seed: int) -> Tensor:
    """For a new head, the gradient of each drawn label's log probability in the features."""
    weights, offsets = _fit_head(features, codes)
    noise = np.random.default_rng(seed).gumbel(size=(len(features), len(offsets)))
    logits = torch.from_numpy(features @ weights.T + offsets)
    drawn = (logits + torch.from_numpy(noise)).argmax(dim=1)
    return (nn.functional.one_hot(drawn, len(offsets)) - logits.softmax(1)) @ torch.tensor(weights)


def _has_filters(layer: Any) -> bool:
    # GPT-2's dense layers are of a class of their own, which is called Conv1D.
    known = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)
    return known or type(layer).__name__ == "Conv1D"


def _squared_gradients(
    model: nn.Module, pulled: Any, filters: dict[str, Any], inputs: Inputs, pulls: Tensor
) -> Iterator[Tensor]:
    """For each few rows, the sum over them of each filter's mean squared gradient."""

    # A mask makes a model branch on its values, which vmap cannot follow.
    together = isinstance(inputs, Tensor) and not hasattr(model, "save_pretrained")
    size = max(1, _GRADIENT_VALUES // sum(map(torch.numel, filters.values()))) if together else 1
    picks = torch.split(torch.arange(len(inputs)), size)
    for rows, batch in zip(track(picks, "Fisher"), picked(inputs, picks), strict=True):
        batch, pull = for_model((batch, pulls[rows]), model)
        if together:
            with torch.no_grad():  # keeps the other weights out of any graph
                each = torch.func.vmap(torch.func.grad(pulled), (None, 0, 0))
                found = each(filters, batch[:, None], pull)
        else:
            leaves = {name: value.detach().requires_grad_() for name, value in filters.items()}
            with torch.enable_grad():
                value = pulled(leaves, batch, pull[0])
            slopes = torch.autograd.grad(value, list(leaves.values()), materialize_grads=True)
            found = {name: slope[None] for name, slope in zip(leaves, slopes, strict=True)}
        squares = (at_least_single(found[name]).square().flatten(2) for name in filters)
        yield torch.cat([part.mean(dim=2).sum(dim=0) for part in squares])


def _fit_head(features: Array, codes: Array) -> tuple[Array, Array]:
    """Ridge logistic regression whose penalty does not depend on the features' overall scale."""
    center = features.mean(axis=0)
    scale = np.sqrt(features.var(axis=0).mean()) or 1.0
    fit = LogisticRegression(max_iter=1000).fit((features - center) / scale, codes)
    weights, offsets = fit.coef_ / scale, fit.intercept_
    if len(weights) == 1:
        weights, offsets = np.vstack([0 * weights, weights]), np.append(0.0, offsets)
    return weights, offsets - weights @ center


def task2vec_distance(first: Any, second: Any) -> float:
    """The cosine distance between f / (f + g) and g / (f + g): symmetric, and from 0 to 1.

    Examples
    --------
    >>> ts.neural.task2vec_distance([1, 0], [0, 1])
    1.0
    """
    f, g = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if f.shape != g.shape or f.ndim != 1 or not all(v.any() and v.min() >= 0 for v in (f, g)):
        raise InputError(
            f"Give two results of task2vec from the same probe, neither all zero. These have "
            f"shapes {f.shape} and {g.shape}."
        )
    used = f + g > 0  # a dead unit says nothing about either task
    f, g = (values[used] / (f + g)[used] for values in (f, g))
    return max(0.0, float(1 - f @ g / (np.linalg.norm(f) * np.linalg.norm(g))))
