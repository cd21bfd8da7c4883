"""Fine-tune on a few labels, pulled toward the start or kept out of its stiff directions.

From the weights w0, a copy minimizes its loss + pull sum_i s_i (w_i - w0_i)^2 / 2. The stiffness s
is 1, or for EWC the diagonal of the old task's Fisher matrix F (Kirkpatrick et al., 2017). A move d
changes the old predictions by a KL divergence of about d'F d / 2, so protection keeps w - w0
orthogonal to F's top eigenvectors.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array, deal
from taskscope.core.checks import count, numbers
from taskscope.core.errors import InputError, Notice
from taskscope.core.progress import track
from taskscope.neural.curvature.jacobians import outputs_and_targets, pull_back, sampled_root
from taskscope.neural.curvature.problem import Matrix, Problem, working_copy
from taskscope.neural.curvature.spectra import spectrum
from taskscope.neural.training.batches import Data, as_batches
from taskscope.neural.training.collation import Batch, split
from taskscope.neural.training.context import Device, resolve_device, seeded
from taskscope.neural.training.features import probe_warning
from taskscope.neural.training.language import language_rows
from taskscope.neural.training.losses import Loss, Scorer, Scores, has_tokens
from taskscope.neural.training.optimizers import default_rate, in_steps
from taskscope.neural.training.pulling import pulled
from taskscope.neural.training.reading import as_array, as_rows
from taskscope.neural.training.rows import Rows
from taskscope.neural.training.storing import StoredResult
from taskscope.neural.training.weights import Buildable, flat, started, trainable

UNADAPTED = "no adaptation"

_ByPull = Mapping[float, nn.Module]
_FOLDS = 4
_PULLS = (10.0, 1.0, 0.1, 0.01)
_STEPS, _RATE, _BATCH_ROWS = 100, 3e-3, 128
_MEMORY = 2e9
_DIAGONAL_ROWS = 500


@dataclass(frozen=True, kw_only=True, eq=False)
class Tuned(StoredResult, kind="tuned network"):
    """A network for one group, chosen among candidates of which one is "no adaptation".

    Attributes
    ----------
    model
        The network of the candidate `chosen`. It is a copy, so yours is unchanged.
    losses, errors
        Each candidate's mean loss on held-out rows of the group, and the standard error of its
        difference from no adaptation. `judged_by` says which labels that loss is on.
    protected
        How many stiff directions of the old task the update was kept out of.
    trade_off
        With `reference`, a row for each `method` and `pull`: the `new_loss` on held-out rows, and
        the `old_loss` on the reference. All are trained on one split of the rows.
    """

    _page = "neural.tuned"
    _left_out = ("model",)

    model: nn.Module
    chosen: str
    judged_by: str
    losses: dict[str, float]
    errors: dict[str, float]
    warnings: tuple[Notice, ...] = ()
    protected: int = 0
    trade_off: pd.DataFrame | None = None

    @property
    def is_adapted(self) -> bool:
        """Whether some candidate beat the network as it was."""
        return self.chosen != UNADAPTED

    def to_dict(self) -> dict[str, Any]:
        """Everything but the network, as plain data."""
        table = self.trade_off
        return self._plain(trade_off=None if table is None else table.to_dict("records"))


class _ProjectedAdam(torch.optim.Adam):
    """Adam with g <- g - V'V g before each step, and w <- w - V'V (w - w0) after it.

    For orthonormal rows V, V (w - w0) then stays 0. Projecting the gradient alone would not do,
    since Adam rescales each weight's step.
    """

    def __init__(self, weights: list[nn.Parameter], lr: float, avoided: Tensor) -> None:
        super().__init__(weights, lr=lr)
        self._weights, self._avoided, self._anchor = weights, avoided, flat(weights).detach()

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """One projected step, for V of shape (directions, weights). `closure` is required."""
        closure()
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in self._weights]
        self._remove(gradients, flat(gradients))
        super().step()
        self._remove(self._weights, flat(self._weights) - self._anchor)

    def _remove(self, tensors: Sequence[Tensor], vector: Tensor) -> None:
        """Subtract from `tensors` the part of `vector` that lies along the avoided directions."""
        along = (self._avoided @ vector.to(self._avoided)) @ self._avoided
        parts = torch.split(along, [tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.sub_(part.view(tensor.shape))


def choose(held_out: Mapping[str, Scores]) -> tuple[str, dict[str, float], dict[str, float]]:
    """From each candidate's loss by row: the choice, the mean losses, and their standard errors.

    The best candidate must beat no adaptation by more than one standard error.
    """
    losses = {name: scores.mean for name, scores in held_out.items()}
    errors = {name: scores.error_against(held_out[UNADAPTED]) for name, scores in held_out.items()}
    clear = [name for name in losses if losses[name] + errors[name] < losses[UNADAPTED]]
    return min(clear, key=losses.__getitem__, default=UNADAPTED), losses, errors


def fine_tune(
    model: Buildable,
    data: Data,
    *,
    pull: float | Sequence[float] | None = None,
    protect: int | None = None,
    reference: Data | None = None,
    loss: Loss | None = None,
    tokenizer: Any = None,
    validation: Data | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: Device = None,
) -> Tuned:
    """Minimize the loss + pull |w - w0|^2 / 2, unless the network does as well untouched.

    Frozen weights stay as they are, and so do batch statistics. Dropout is off.

    With `protect`, each step d becomes d - V'V d, where the (protect, weights) matrix V holds the
    Fisher's top eigenvectors. The result compares that with EWC (Kirkpatrick et al., 2017).

    Parameters
    ----------
    model
        The pretrained network. It is not changed.
    data
        The new task's labeled rows, which the network has not seen.
    pull
        The strengths to try, by default 10, 1, 0.1 and 0.01. "No adaptation" is always tried too.
    protect, reference
        Keep w - w0 orthogonal to the top `protect` eigenvectors of the Fisher on `reference`, the
        rows of the old task. With `reference`, the result's `trade_off` compares the old and the
        new loss under plain fine-tuning, the pull, diagonal EWC and this projection.
    loss
        (model, batch) -> mean loss. By default the model's own; else cross-entropy for integer
        labels, and half the squared error for floating-point ones.
    tokenizer
        For a language model's rows of text. By default the model's own.
    validation
        Further rows to choose on. Without them, `data` is cross-validated in 4 folds.
    steps, epochs, lr, batch_size
        For Adam, whose rate falls to zero. By default 100 steps on 128 rows at 0.003, and less
        for a large pretrained network.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ts.neural.pretrain_backbone((X, y), steps=60)
    >>> ts.neural.fine_tune(model, (X[::3], 2 - y[::3]), pull=0.1, steps=10).chosen
    'pull 0.1'
    """
    strengths = np.atleast_1d(numbers("pull", _PULLS if pull is None else pull, low=0)).tolist()
    if not strengths:
        raise InputError("pull is empty. Give one strength or more, such as 1.0.")
    if protect is not None and reference is None:
        raise InputError("protect needs the old task's rows. Give them as reference.")
    start = started(model, seed, device)
    data, reference, validation = (
        language_rows(one, start, tokenizer) for one in (data, reference, validation)
    )
    rows = _rows(data, "data", seed, least=_FOLDS if validation is None else 1)
    sample = rows[: rows.batch_size].load()
    if batch_size is None:
        batch_size = rows.batch_size if isinstance(sample, Mapping) else _BATCH_ROWS
    settings: dict[str, Any] = {
        "steps": in_steps(epochs, steps, len(rows) / count("batch_size", batch_size), _STEPS),
        "lr": default_rate(lr, _RATE, start),
        "batch_size": batch_size,
        "seed": seed,
    }
    tuner = _Tuner(start, sample, loss, settings)
    old = None if reference is None else _rows(reference, "reference", seed, least=2)
    stiff = optimizer = None
    if protect is not None and old is not None:
        stiff = stiff_directions(start, old, count("protect", protect), seed)
        optimizer = partial(_ProjectedAdam, lr=settings["lr"], avoided=stiff)

    if validation is None:
        folds = deal(None, _strata(rows), _FOLDS, seed)
        splits = [(rows[folds != fold], rows[folds == fold]) for fold in range(_FOLDS)]
    else:
        splits = [(rows, _rows(validation, "validation", seed, least=2))]
    candidates = {f"pull {strength:g}": strength for strength in strengths}
    held_out = {UNADAPTED: Scores.joined(tuner.score(start, unseen) for _, unseen in splits)}
    on_first: dict[str, nn.Module] = {UNADAPTED: start}  # each candidate, from the first split
    for name in track(candidates, "Fine-tuning"):
        scores = []
        for seen, unseen in splits:
            network = tuner.tune(seen, candidates[name], optimizer=optimizer)
            on_first.setdefault(name, network)
            scores.append(tuner.score(network, unseen))
        held_out[name] = Scores.joined(scores)
    chosen, losses, errors = choose(held_out)
    tuned = on_first[chosen]
    if validation is None and chosen != UNADAPTED:
        tuned = tuner.tune(rows, candidates[chosen], optimizer=optimizer)

    warnings: list[Notice] = []
    if loss is None and tuner.scorer.shift is False:
        warnings += probe_warning(start, on_first[chosen], *splits[0], seed=seed)
    trade_off = None
    if old is not None:
        protected = {candidates[n]: on_first[n] for n in candidates} if stiff is not None else {}
        trade_off = tuner.trade_off(*splits[0], old, protected, strengths)
    return Tuned(
        model=tuned,
        chosen=chosen,
        judged_by="labels",
        losses=losses,
        errors=errors,
        warnings=tuple(warnings),
        protected=0 if stiff is None else len(stiff),
        trade_off=trade_off,
    )


class _Tuner:
    """Trains and scores copies of one network. A squared error counts half."""

    def __init__(self, start: nn.Module, sample: Batch, loss: Loss | None, settings: Any) -> None:
        self.start, self.settings, self.scorer = start, settings, Scorer(start, sample, loss)
        squared = self.scorer.shift is not None and self.scorer.kind == "regression"
        self.factor = 0.5 if squared else 1.0

    def tune(self, rows: Rows, pull: float, **more: Any) -> nn.Module:
        def loss(network: nn.Module, batch: Batch) -> Tensor:
            return self.factor * self.scorer.loss(network, batch)

        return pulled(self.start, rows, loss, pull, **more, **self.settings)

    def score(self, network: nn.Module, rows: Rows) -> Scores:
        found = self.scorer(network, rows.batches())
        return Scores(self.factor * found.sums, found.counts)

    def trade_off(
        self, seen: Rows, unseen: Rows, old: Rows, protected: _ByPull, strengths: Sequence[float]
    ) -> pd.DataFrame:
        """Each method's loss on the new task's `unseen` rows, and on the old task's."""
        fisher = fisher_diagonal(self.start, old, self.settings["seed"])
        pulls = [strength for strength in strengths if strength] or _PULLS

        def row(method: str, pull: float, network: nn.Module) -> tuple[str, float, float, float]:
            return method, pull, self.score(network, unseen).mean, self.score(network, old).mean

        table = [row(UNADAPTED, np.nan, self.start), row("plain", 0.0, self.tune(seen, 0.0))]
        for pull in track(pulls, "Comparing"):
            table.append(row("pull", pull, self.tune(seen, pull)))
            table.append(row("EWC", pull, self.tune(seen, pull, stiffness=fisher)))
        table += [row("protected", pull, network) for pull, network in protected.items()]
        return pd.DataFrame(table, columns=["method", "pull", "new_loss", "old_loss"])


def _rows(data: Data, name: str, seed: int, *, least: int) -> Rows:
    rows = as_rows(data, name, seed)
    count(f"The number of rows in {name}", len(rows), low=least)
    return rows


def _strata(rows: Rows) -> Array:
    """Each row's class or first number, so that folds spread those evenly."""
    labels = split(rows[:2].load())[1]
    if not isinstance(labels, Tensor) or has_tokens(labels):
        return np.zeros(len(rows))
    labels = torch.cat([split(batch)[1] for batch in rows.batches()])
    return as_array(labels.reshape(len(rows), -1)[:, 0])


def stiff_directions(model: nn.Module, rows: Rows, count: int, seed: int) -> Tensor:
    """(count, trainable weights): the top eigenvectors of the Fisher on `rows`.

    Moving the weights by d changes the predictions on those rows by a mean KL of about d' F d / 2.
    Orthogonal to these directions, that is at most the next eigenvalue times |d|^2 / 2.
    """
    size = sum(weight.numel() for weight in trainable(model))
    if count >= size:
        raise InputError(
            f"The model has {size:,} trainable weights, so protecting {count:,} directions leaves "
            "none to learn in. Lower protect."
        )
    # Lanczos holds about twice as many vectors as it finds, in half of its budget.
    memory = max(_MEMORY, 2 * (2 * count + 16) * size * 4.0)
    found = spectrum(model, rows, top=count, memory=memory, seed=seed)  # type: ignore[arg-type]
    assert found.eigenvectors is not None
    return torch.from_numpy(found.eigenvectors.T).to(resolve_device(None, model))


def fisher_diagonal(model: nn.Module, rows: Rows, seed: int) -> Tensor:
    """The weights of EWC (Kirkpatrick et al., 2017), scaled to a mean of 1.

    Each row's gradient is squared, with its label drawn from the model.
    """
    twin = working_copy(model, None)
    with seeded(seed, device=resolve_device(None, twin)), torch.enable_grad():
        some = rows[torch.randperm(len(rows))[:_DIAGONAL_ROWS]]
        problem = Problem(twin, as_batches(some, some.batch_size), Matrix("fisher"), _MEMORY)
        total = problem.zeros(problem.size)
        for inputs, labels in problem.chunks(1):
            outputs, targets = outputs_and_targets(twin, inputs, labels)
            root = sampled_root(problem.matrix, outputs, targets)
            total += pull_back(outputs, problem.weights, root).square()
    return total / total.mean().clamp_min(torch.finfo(total.dtype).tiny)
