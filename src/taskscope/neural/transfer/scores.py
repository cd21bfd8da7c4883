"""What features say about a task, without any training.

With features F, labels y and a source classifier's probabilities p over its own classes z:

    LEEP    mean_n ln sum_z P(y_n | z) p_nz, for the empirical P    (Nguyen et al., 2020)
    LogME   the largest log evidence of y ~ N(0, (I + F F' / r) / b)    (You et al., 2021)
    OTDD    optimal transport of examples and classes    (Alvarez-Melis and Fusi, 2020)
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.core.search import scan
from taskscope.geometry.tables import are_probabilities, as_numbers, normalized
from taskscope.neural.training.batches import for_model
from taskscope.neural.training.calling import generates
from taskscope.neural.training.context import in_mode
from taskscope.neural.training.features import as_matrix, features_of, head_inputs, own_head
from taskscope.neural.training.language import predicted_tokens, token_task
from taskscope.neural.training.losses import inputs_and_labels, predict, two_logits
from taskscope.neural.training.reading import as_array, one_array
from taskscope.neural.training.rows import Rows
from taskscope.neural.training.tasks import by_columns, class_codes, read_classes

# Logs of the ridge penalties searched, relative to the largest eigenvalue of F'F.
_LOG_PENALTIES = np.linspace(-25, 10, 71)
_MOST_TOKENS = 4000


def leep(probabilities: Any, labels: Any) -> float:
    """The log expected empirical prediction (Nguyen et al., 2020). At most 0; higher is better.

    `probabilities` are a source classifier's, over its own classes z, on the target's samples.
    They give a table P(y | z), and the score is the mean of log sum_z P(y_n | z) p_nz.

    Examples
    --------
    >>> round(ts.neural.leep([[0.9, 0.1], [0.2, 0.8]], [0, 1]), 3)
    -0.291
    """
    table = as_numbers(as_matrix(probabilities, "probabilities"), name="probabilities", axes=2)
    table = normalized(table, name="probabilities")
    codes, classes = class_codes(labels, len(table), "probabilities")
    joint = np.zeros((len(classes), table.shape[1]))
    np.add.at(joint, codes, table)
    totals = joint.sum(axis=0)
    conditional = joint / np.where(totals > 0, totals, 1)
    return float(np.log(np.vecdot(conditional[codes], table)).mean())


def logme(features: Any, labels: Any) -> float:
    """The log of the maximum evidence (You et al., 2021), per sample. Higher is better.

    Each class's 0/1 indicator y is modeled as N(0, (I + F F' / r) / b). The best b is known in
    closed form, so only the penalty r is searched; the score is the mean over classes. With fewer
    samples than features the evidence can favor an exact fit, and the score is less reliable.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> round(ts.neural.logme(X, y), 2)
    -0.16
    """
    matrix = as_matrix(features, "features")
    rows = len(matrix)
    codes, classes = class_codes(labels, rows, "features")
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    spectrum = (singular / (singular[0] or 1)) ** 2

    def best_evidence(indicator: Array) -> float:
        projection = left.T @ indicator
        outside = np.sum((indicator - left @ projection) ** 2)

        def cost(log_penalty: float) -> float:
            stretch = 1 + spectrum * np.exp(-log_penalty)
            noise = (outside + np.sum(projection**2 / stretch)) / rows
            return float(np.log(stretch).sum() / rows + np.log(2 * np.pi * noise) + 1) / 2

        return -cost(scan(cost, _LOG_PENALTIES))

    return float(np.mean([best_evidence((codes == c).astype(float)) for c in range(len(classes))]))


def rank_encoders(models: Mapping[str, Any], target: Any, *, head: bool = True) -> pd.DataFrame:
    """Rank pretrained models for a target: a row each, with `logme` and `leep`, best first.

    `models` maps names to networks, or to features of X that you computed yourself. LogME is of
    what enters a network's last linear layer, and LEEP of its predictions. With `head=False` a
    network's outputs are its features. Where there are no predictions, LEEP is NaN.

    A language model's features for a labeled text are the mean of its last states. If the target
    is a corpus, each of its first 4,000 scored tokens is a row, labeled by the token that follows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ts.neural.rank_encoders({"sepals": X[:, :2], "all": X}, (X, y)).index.tolist()
    ['all', 'sepals']
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models as a dict of one or more networks or features, by name.")
    scores = {}
    for name, model in track(models.items(), "Encoders"):
        features, labels, table = _described(model, target, head)
        score = np.nan if table is None else leep(table, labels)
        scores[name] = {"logme": logme(features, labels), "leep": score}
    frame = pd.DataFrame.from_dict(scores, orient="index")
    return frame.sort_values("logme", ascending=False, kind="stable")


def _described(model: Any, target: Any, head: bool) -> tuple[Any, Any, Array | None]:
    """The target's features and labels, and the model's probabilities if it has classes."""
    if not isinstance(model, nn.Module):
        paired = isinstance(target, tuple | list) and len(target) == 2
        return model, target[1] if paired else read_classes("target", target).y, None
    if (rows := token_task(target, model)) is not None:
        return _by_token(model, rows)
    inputs, labels = (task := read_classes("target", target)).X, task.y
    last = own_head(model, inputs) if head else None
    features = features_of(model, last, inputs)
    if generates(model) or last is None:
        return features, labels, None
    outputs = as_matrix(two_logits(predict(model, inputs)), "The model's output")
    table = normalized(outputs, name="The model's output", logits=not are_probabilities(outputs))
    return features, labels, table


@torch.no_grad()
def _by_token(model: Any, rows: Rows) -> tuple[Array, Array, Array]:
    """The probabilities are among the tokens that occur, since a vocabulary is large."""
    head, found, tokens = model.get_output_embeddings(), [], 0
    with in_mode(model, training=False):
        for batch in rows.batches(torch.arange(len(rows))[:, None]):
            batch = for_model(batch, model)
            states = head_inputs(model, head, inputs_and_labels(batch, model)[0], by_token=True)
            found.append(predicted_tokens(model, batch, states))
            if (tokens := tokens + len(found[-1][1])) >= _MOST_TOKENS:
                break
    states, labels = (torch.cat(parts)[:_MOST_TOKENS] for parts in zip(*found, strict=True))
    logits = torch.cat([head(part)[:, torch.unique(labels)] for part in torch.split(states, 256)])
    return as_matrix(states, "The states"), as_array(labels), as_array(logits.float().softmax(1))


def imprint(
    model: nn.Module, reference: Any, inputs: Any, *, temperature: float = 1.0, head: bool = True
) -> Array:
    """Predict a reference task's classes from a network's features, whatever it was trained on.

    With m_c the mean feature of class c, the prediction is softmax_c(-|f(x) - m_c|^2 / T).
    Networks trained on different label sets thus become points on one map.

    Source: Ramesh et al. (arXiv 2210.17011).

    Parameters
    ----------
    model
        Its last linear layer is dropped, unless `head` is False. It is left as it was.
    reference
        Labeled rows, from which the class means come.
    inputs
        The samples to predict, which should not be among those of `reference`.
    temperature
        Changes progress but not accuracy, so use one value for all that you compare.

    Returns
    -------
    (samples, classes) probabilities, with the reference's classes in sorted order.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ts.neural.pretrain_backbone((X, y), steps=60)
    >>> ts.neural.imprint(model, (X, y == 0), X[:5]).shape
    (5, 2)
    """
    temperature = number("temperature", temperature, low=0, strict=True)
    task = read_classes("reference", reference)
    last = own_head(model, task.X) if head else None
    known = features_of(model, last, task.X)
    means = np.array([known[task.y.numpy() == c].mean(axis=0) for c in range(len(task.classes))])
    features = features_of(model, last, by_columns(inputs, task.layout.columns, "inputs"))
    # |f(x)|^2 is the same for every class, and drops out of the softmax.
    logits = 2 * features @ means.T - (means**2).sum(axis=1)
    return np.asarray(softmax(logits / temperature, axis=1))


def dataset_distance(first: Any, second: Any, *, samples: int = 1000, seed: int = 0) -> float:
    """OTDD: the 2-Wasserstein distance between two tasks (X, y) whose labels need not match.

    Moving an example costs |x - x'|^2 plus the squared Wasserstein distance between its class
    and the other's, each taken as a Gaussian. The transport is exact, between equally many
    examples of each task, at most `samples`. Sampling alone makes the distance positive.

    Source: Alvarez-Melis and Fusi (2020).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> round(ts.neural.dataset_distance((X, y), (X + 1, y)), 2)
    2.83
    """
    tasks = [read_classes("first", first)]
    tasks.append(read_classes("second", second, tasks[0].layout))
    points = [as_matrix(one_array(task.X, task.name), "X") for task in tasks]
    size = min(count("samples", samples), *map(len, points))
    classes, rows, codes = [], [], []
    for task, values in zip(tasks, points, strict=True):
        classes.append([_gaussian(values[task.y.numpy() == c]) for c in range(len(task.classes))])
        # The same draw for both tasks, so that a task is at distance zero from itself.
        chosen = np.random.default_rng(seed).permutation(len(values))[:size]
        rows.append(values[chosen])
        codes.append(task.y.numpy()[chosen])
    between = np.array([[_squared_wasserstein(a, b) for b in classes[1]] for a in classes[0]])
    costs = cdist(rows[0], rows[1], "sqeuclidean") + between[np.ix_(codes[0], codes[1])]
    return float(np.sqrt(costs[linear_sum_assignment(costs)].mean()))


def _gaussian(points: Array) -> tuple[Array, Array]:
    """The mean, and a factor R of the covariance R'R with as few rows as can be."""
    mean = points.mean(axis=0)
    return mean, np.asarray(np.linalg.qr(points - mean, mode="r")) / np.sqrt(len(points))


def _squared_wasserstein(first: tuple[Array, Array], second: tuple[Array, Array]) -> float:
    """|m - m'|^2 + tr(S + S' - 2 (S^1/2 S' S^1/2)^1/2); the last trace is R R''s nuclear norm."""
    (mean, root), (other_mean, other_root) = first, second
    shared = np.linalg.norm(root @ other_root.T, "nuc")
    spread = np.sum(root**2) + np.sum(other_root**2) - 2 * shared
    return float(np.sum((mean - other_mean) ** 2) + max(spread, 0))
