"""Add source rows in batches for as long as the target gains.

Stage i trains on the target and the first i batches of every source, and the last stage before the
validation score drops is kept (after Yang, Zhang, Wu, Ré and Su, arXiv 2010.11750).
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, numbers, seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.plain import Result

Rows = tuple[Any, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class IncrementalFit(Result):
    """The stages that ran, and the model of the one that was kept. Stage 0 is the target alone."""

    _left_out = ("model",)

    model: Any
    stage: int
    scores: Array  # on the target's validation rows, per stage
    source_rows: Array  # (stages, sources)
    rows_processed: int  # summed over all stages and epochs


def incremental_schedule(
    estimator: Any,
    target: Rows,
    sources: Sequence[Rows],
    *,
    validation: Rows,
    batches: int | Sequence[Any] = 5,
    epochs: int | None = None,
    goal: float | None = None,
    score: Callable[[Any, Any, Any], float] | None = None,
    seed: int = 0,
) -> IncrementalFit:
    """Train on the target, add the sources batch by batch, and roll back when the score drops.

    This saves compute. Where compute is no concern, weighting all rows has the lower risk.

    Stage i trains `epochs` more on the target and the first i batches. The schedule is from
    Yang, Zhang, Wu, Ré and Su (arXiv 2010.11750); the roll-back is ours.

    Parameters
    ----------
    estimator
        Anything with `fit(X, y)`; it is copied, never changed. If the method has a parameter
        `task`, it gets each row's task number, 0 for the target.
    target, sources, validation
        (X, y) pairs of arrays, sparse matrices or frames. `validation` holds unseen target rows.
    batches
        How many equal random batches each source is cut into. Or the share of the rows in use at
        each stage after the first: one share, or one per source.
    epochs
        By default each stage is fitted afresh. With a number, one model is trained on, with that
        many calls of `partial_fit` per stage.
    goal
        Stop as soon as the score reaches this.
    score
        `score(model, X, y)`, higher is better; by default the model's own `score` method.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> target, source, held = ((rows, rows[:, 0]) for rows in np.split(X, [10, 150]))
    >>> ts.theory.incremental_schedule(Ridge(), target, [source], validation=held).stage
    5
    """
    tasks = [_rows("target", target), *(_rows("Each source", source) for source in sources)]
    validation = _rows("validation", validation)
    method = "fit" if epochs is None else "partial_fit"
    for needed in [method, *(["score"] if score is None else [])]:
        if not hasattr(estimator, needed):
            remedy = {"partial_fit": "Leave out epochs.", "score": "Pass score=."}
            raise InputError(
                f"{type(estimator).__name__} has no method {needed}. "
                + remedy.get(needed, "Give an estimator, such as one of scikit-learn's.")
            )
    passes = 1 if epochs is None else count("epochs", epochs)
    goal = np.inf if goal is None else number("goal", goal)
    sizes = np.array([len(y) for _, y in tasks])
    plan = np.round(stage_shares(batches, len(tasks) - 1) * sizes[1:]).astype(int)
    rng = seeded_rng(seed)
    starts = np.cumsum(sizes) - sizes
    orders = [start + rng.permutation(size) for start, size in zip(starts, sizes, strict=True)]
    X, y = _stack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks])
    numbering = np.repeat(np.arange(len(tasks)), sizes)
    accepted = inspect.signature(getattr(estimator, method)).parameters

    model, kept, stage, processed = copy.deepcopy(estimator), None, 0, 0
    scores: list[float] = []
    for counts in plan:
        used = np.concatenate([o[:n] for o, n in zip(orders, [sizes[0], *counts], strict=True)])
        if epochs is None:
            model = copy.deepcopy(estimator)
        for _ in range(passes):
            used = rng.permutation(used)
            extra = {"task": numbering[used]} if "task" in accepted else {}
            if "classes" in accepted:
                extra["classes"] = np.unique(y)
            getattr(model, method)(getattr(X, "iloc", X)[used], y[used], **extra)
            processed += len(used)
        scores.append(float(score(model, *validation) if score else model.score(*validation)))
        if np.isnan(scores[-1]):
            raise InputError("The validation score is NaN. Check the validation rows and score=.")
        if scores[-1] < scores[stage]:
            break
        kept, stage = model if epochs is None else copy.deepcopy(model), len(scores) - 1
        if scores[-1] >= goal:
            break
    return IncrementalFit(
        model=kept,
        stage=stage,
        scores=np.array(scores),
        source_rows=plan[: len(scores)],
        rows_processed=processed,
    )


def _rows(name: str, pair: Any) -> Rows:
    """A checked pair (X, y) with at least one row. X keeps its type if it has a shape."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair (X, y), and sources a list of such pairs.")
    X, y = pair[0] if hasattr(pair[0], "shape") else np.asarray(pair[0]), np.asarray(pair[1])
    if X.shape[:1] != y.shape[:1] or not y.ndim or not len(y):
        raise InputError(
            f"{name} needs rows, with one label each, but X has shape {X.shape} and y {y.shape}."
        )
    return X, y


def _stack(parts: list[Any]) -> Any:
    """All rows in one table, of the kind that the target came in."""
    first = parts[0]
    named = all(hasattr(part, "iloc") and hasattr(part, "columns") for part in parts)
    if any(
        part.shape[1:] != first.shape[1:] or (named and set(part.columns) != set(first.columns))
        for part in parts
    ):
        raise InputError("The tasks have different features. Give all of them the same columns.")
    if named:
        return type(first)({key: np.concatenate([part[key] for part in parts]) for key in first})
    if any(scipy.sparse.issparse(part) for part in parts):
        return scipy.sparse.vstack(parts, format="csr")
    return np.concatenate(parts)


def stage_shares(batches: Any, sources: int) -> Array:
    """The share of each source in use, (stages, sources), from the target-only stage on."""
    if not sources:
        raise InputError("There is no source to add. Give sources as a list of (X, y) pairs.")
    if np.iterable(batches):
        shares = numbers("Each share in batches", batches, low=0, high=1)
    else:
        shares = np.linspace(0, 1, count("batches", batches) + 1)[1:]
    shares = shares[:, None] if shares.ndim == 1 else shares
    if shares.ndim != 2 or shares.shape[1] not in (1, sources) or (np.diff(shares.T) < 0).any():
        raise InputError(
            f"For each stage, batches needs one share or {sources}, and shares must not fall."
        )
    return np.vstack([np.zeros(sources), np.broadcast_to(shares, (len(shares), sources))])
