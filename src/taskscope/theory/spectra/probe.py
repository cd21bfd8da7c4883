"""Redundancy: how well the label is predicted from subspaces of the inputs.

A subspace is spanned by the top, middle or bottom eigenvectors of the covariance, or by random
directions. Its score is the held-out accuracy, or R^2, of a model on its whitened coordinates.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from taskscope.core.arrays import Array
from taskscope.core.checks import seeded_rng
from taskscope.core.errors import InputError
from taskscope.core.plain import Result
from taskscope.core.progress import track
from taskscope.theory.spectra.inputs import as_rows, principal_axes

Kind = Literal["classification", "regression"]

_BANDS = ("top", "middle", "bottom", "random")
_FOLDS = 5
_ENOUGH_TEST_ROWS = 5000
_FEWEST_ROWS = 20
_MOST_CLASSES = 20  # whole numbers with more values than this are taken for measurements


@dataclass(frozen=True)
class Probe:
    """One subspace. The score is held-out accuracy for classes, and R² for numbers."""

    band: str  # top, middle, bottom, random or all
    dimensions: int
    variance_share: float
    score: float
    low: float  # from `low` to `high` is a 95% interval, for the sampling of the test rows
    high: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Redundancy(Result):
    """The score of each subspace, beside its share of the inputs' variance."""

    _page = "theory.redundancy"

    probes: tuple[Probe, ...]
    kind: Kind
    chance: float  # the score without inputs: the commonest class's share, or 0
    rows: int
    rank: int

    def probe(self, band: str, dimensions: int | None = None) -> Probe:
        """The probe of a band, by default at its largest size."""
        for probe in reversed(self.probes):
            if probe.band == band and dimensions in (None, probe.dimensions):
                return probe
        sizes = sorted({probe.dimensions for probe in self.probes if probe.band != "all"})
        raise InputError(f"The probes are 'all', and the bands {_BANDS} at the sizes {sizes}.")


def redundancy(
    X: ArrayLike,
    y: ArrayLike,
    *,
    dimensions: int | list[int] | tuple[int, ...] | None = None,
    kind: Kind | None = None,
    groups: ArrayLike | None = None,
    estimator: Any = None,
    seed: int = 0,
) -> Redundancy:
    """Predict `y` from the top, middle, bottom and random directions of the covariance of `X`.

    Directions and models are fitted on four fifths of the rows and scored on the rest, in turn,
    until every row or 5,000 of them have been scored. Each subspace is whitened, so that a small
    variance is no handicap in itself.

    `X` is (rows, features) and `y` is (rows,). The score is the accuracy, or R^2 for numbers.

    Parameters
    ----------
    dimensions
        The sizes of the subspaces. By default up to four, the largest a third of the rank.
    kind
        Guessed from `y` if absent: fractions, or over 20 whole numbers, mean regression.
    groups
        Rows of one group, such as a person's, are never split between fitting and scoring.
    estimator
        A scikit-learn model to use instead of logistic or ridge regression.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> round(ts.theory.redundancy(X, y).probe("top").score, 1)
    0.9
    """
    rows = as_rows(X)
    labels, kind = _labels(y, len(rows), kind)
    group = np.arange(len(rows)) if groups is None else _codes(groups, len(rows), "groups")
    if group.max() + 1 < (_FEWEST_ROWS if groups is None else _FOLDS):
        raise InputError(f"The probe needs at least {_FEWEST_ROWS} rows, in {_FOLDS} groups.")
    rng = seeded_rng(seed)
    fold = (rng.permutation(group.max() + 1) % _FOLDS)[group]
    folds = int(np.searchsorted(np.cumsum(np.bincount(fold)), _ENOUGH_TEST_ROWS)) + 1
    tests = [fold == index for index in range(min(folds, _FOLDS))]
    means = [rows[~test].mean(axis=0, dtype=float) for test in tests]
    axes = [principal_axes(rows[~test], mean) for test, mean in zip(tests, means, strict=True)]
    rank = min(len(variances) for variances, _ in axes)
    subspaces = [(band, size) for size in _sizes(dimensions, rank) for band in _BANDS]
    subspaces.append(("all", rank))

    losses = np.zeros((len(subspaces), len(rows)))
    shares = np.zeros(len(subspaces))
    for test, mean, (variances, vectors) in zip(tests, means, axes, strict=True):
        whitened = (rows - mean) @ (vectors / np.sqrt(variances))
        for place, (band, size) in enumerate(track(subspaces, "Probing subspaces")):
            features, variance = _project(whitened, variances, band, size, rng)
            guess = _predict(features[~test], labels[~test], features[test], kind, estimator)
            truth = labels[test]
            losses[place, test] = (guess - truth) ** 2 if kind == "regression" else guess != truth
            shares[place] += variance / variances.sum() / len(tests)

    scored = np.any(tests, axis=0)
    labels, losses, group = labels[scored], losses[:, scored], group[scored]
    unit = (labels - labels.mean()) ** 2 if kind == "regression" else np.ones(len(labels))
    probes = []
    for (band, size), share, loss in zip(subspaces, shares, losses, strict=True):
        score, margin = _score(loss, unit, group)
        low = score - margin if kind == "regression" else max(score - margin, 0.0)
        probes.append(Probe(band, size, float(share), score, low, min(score + margin, 1.0)))
    return Redundancy(
        probes=tuple(probes),
        kind=kind,
        chance=0.0 if kind == "regression" else float(np.bincount(labels).max() / len(labels)),
        rows=len(rows),
        rank=rank,
    )


def _codes(values: ArrayLike, rows: int, name: str) -> Array:
    """(rows,): each value's place among the sorted distinct ones. Missing values are refused."""
    given = np.asarray(values)
    if given.shape not in ((rows,), (rows, 1)):
        raise InputError(f"X has {rows} rows, but {name} has the shape {given.shape}.")
    if any(value is None or value != value for value in given.ravel().tolist()):
        raise InputError(f"{name} has missing values. Drop those rows.")
    comparable = given.astype(str) if given.dtype == object else given
    return np.unique(comparable.ravel(), return_inverse=True)[1]


def _labels(y: ArrayLike, rows: int, kind: Kind | None) -> tuple[Array, Kind]:
    """The (rows,) class codes or floats, and their kind.

    By default, numbers with fractions or over `_MOST_CLASSES` distinct values are for regression.
    """
    codes, given = _codes(y, rows, "y"), np.asarray(y).ravel()
    if codes.max() == 0:
        raise InputError("y has the same value in every row, so there is nothing to predict.")
    numeric = given.dtype.kind in "iuf"
    if numeric and not np.isfinite(given).all():
        raise InputError("y has infinite values. Drop those rows.")
    if kind is None:
        measured = numeric and (codes.max() >= _MOST_CLASSES or bool((given % 1).any()))
        kind = "regression" if measured else "classification"
    if kind == "classification":
        return codes, kind
    if kind != "regression" or not numeric:
        raise InputError("kind must be 'classification', or 'regression' if y holds numbers.")
    return given.astype(float), kind


def _sizes(dimensions: int | list[int] | tuple[int, ...] | None, rank: int) -> list[int]:
    """The subspaces' sizes, rising: by default rank // 81, 27, 9 and 3, and at least 1."""
    if rank == 0:
        raise InputError("No feature varies between rows, so there is no subspace to probe.")
    if dimensions is None:
        return sorted({max(rank // divisor, 1) for divisor in (3, 9, 27, 81)})
    sizes = sorted({int(size) for size in np.atleast_1d(dimensions)})
    if not sizes or sizes[0] < 1 or sizes[-1] > rank:
        raise InputError(f"dimensions must lie between 1 and {rank}, the rank of the inputs.")
    return sizes


def _project(
    whitened: Array, variances: Array, band: str, size: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """White coordinates in a subspace, and the variance that the inputs have there."""
    if band == "random":
        directions = np.linalg.qr(rng.normal(size=(len(variances), size)))[0]
        mixing = directions * np.sqrt(variances)[:, None]
        return whitened @ np.linalg.qr(mixing)[0], float((mixing**2).sum())
    spare = len(variances) - size
    start = {"middle": spare // 2, "bottom": spare}.get(band, 0)
    return whitened[:, start : start + size], float(variances[start : start + size].sum())


def _predict(known: Array, labels: Array, new: Array, kind: Kind, estimator: Any) -> Array:
    """Predictions for `new` (rows, k), by `estimator` or else ridge or logistic regression."""
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, RidgeCV

    if labels.min() == labels.max():
        return np.full(len(new), labels[0])
    if estimator is not None:
        return np.asarray(clone(estimator).fit(known, labels).predict(new))
    penalties = len(known) * np.logspace(-6, 2, 17)
    model = RidgeCV(alphas=penalties) if kind == "regression" else LogisticRegression(tol=1e-3)
    # Separable classes push the weights on long after the predictions have settled.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(model.fit(known, labels).predict(new))


def _score(loss: Array, unit: Array, group: Array) -> tuple[float, float]:
    """1 - sum(loss) / sum(unit), and its 95% margin by the delta method over groups."""
    from scipy.stats import t

    ratio = loss.sum() / unit.sum()
    influence = np.bincount(group, loss - ratio * unit)
    count = max(len(np.unique(group)), 2)
    error = np.sqrt((influence**2).sum() * count / (count - 1)) / unit.sum()
    return float(1 - ratio), float(t.ppf(0.975, count - 1) * error)
