"""Out-of-fold predictions for a raw table. Encoding, scaling and selection stay in the folds."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from taskscope.advice.estimator.fitting import Fitted, check_estimator, fit_estimator
from taskscope.core.arrays import Array, deal
from taskscope.core.errors import InputError, Notice
from taskscope.core.parallel import run_jobs
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.options import ReadOptions
from taskscope.data.tasks import Task, TaskSet
from taskscope.model.model import Model
from taskscope.subgroups.rows.predictions import Predictions

FOLDS = 5
_INNER_FOLDS = 3
_ROWS_FOR_ONE_SPLIT = 3000
_ROWS_FOR_TREES = 100


@dataclass(eq=False, repr=False)
class SharedModel(Model):
    """One model for all groups: a scikit-learn estimator behind our encoder."""

    _matrix: MatrixEncoder
    _fitted: Fitted
    _family: str

    def _respond(self, data: Any, options: ReadOptions) -> tuple[Array, tuple[Notice, ...]]:
        rows = encode_new(self._encoder, data, options)
        return self._fitted.respond(self._matrix.matrix(rows)), rows.notices


@contextmanager
def steadily() -> Iterator[None]:
    """On one thread, so that rounding and selection are the same on any number of cores. A
    candidate that has not converged is judged as it is.
    """
    with threadpool_limits(1), catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def out_of_fold(
    tasks: TaskSet, estimator: Any, *, seed: int, jobs: int | None
) -> tuple[Predictions, str]:
    """Each row's score by a model that never saw its person, and that model in words."""
    task, classes = tasks.target, len(tasks.classes)
    if estimator is not None:
        check_estimator(estimator, task.kind)
    folds = deal(task.groups, task.labels * (classes > 0), FOLDS, seed)
    if folds.max() < FOLDS - 1:
        raise InputError(f"Cross-validation needs at least {FOLDS} people. Check group=.")

    def predict(fold: int) -> tuple[Array, str]:
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        if estimator is not None:
            fitted = _fitted(estimator, task.untouched.iloc[train], tasks, train, seed)
            return fitted.respond(task.untouched.iloc[test]), type(estimator).__name__
        model = fit_shared(tasks, train, seed)
        return model._fitted.respond(_encoded(tasks, model._matrix, test)), model._family

    with steadily():
        results = run_jobs(predict, range(FOLDS), "Predicting held-out rows", jobs=jobs)
    responses = np.empty((len(folds), max(classes, 1)))
    for fold, (part, _) in enumerate(results):
        responses[folds == fold] = part
    decides = estimator is not None and not hasattr(estimator, "predict_proba")
    found = Predictions(
        labels=task.labels,
        scores=responses if classes > 2 else responses[:, -1],
        classes=tasks.classes,
        form="amount" if not classes else "decision" if decides else "probability",
        people=task.groups,
        weights=None if task.weights is None else task.weights / task.weights.max(),
    )
    families = Counter(family for _, family in results).most_common()
    if len(families) == 1:
        return found, families[0][0]
    return found, " and ".join(f"{name} in {times} of {FOLDS} folds" for name, times in families)


def fit_shared(tasks: TaskSet, rows: Array, seed: int) -> SharedModel:
    """Choose among linear models and boosted trees by validation within `rows`, and fit there."""
    task, classes = tasks.target, len(tasks.classes)
    labels = task.labels[rows]
    candidates = _candidates(classes, len(rows), seed)
    people = None if task.groups is None else task.groups[rows]
    inner = deal(people, labels * (classes > 0), _INNER_FOLDS, seed)
    losses = dict.fromkeys(candidates, 0.0)
    for fold in range(1 if len(rows) > _ROWS_FOR_ONE_SPLIT else _INNER_FOLDS):
        held = inner == fold
        X = _encoded(tasks, MatrixEncoder.fit(tasks, rows[~held]), rows)
        truth = np.eye(classes)[labels[held]] if classes else labels[held, None]
        for key, candidate in candidates.items():
            fitted = _fitted(candidate, X[~held], tasks, rows[~held], seed)
            errors = ((fitted.respond(X[held]) - truth) ** 2).sum(axis=1)
            losses[key] += float(_weights(task, rows)[held] @ errors)
    best = min(losses, key=losses.__getitem__)
    matrix = MatrixEncoder.fit(tasks, rows)
    fitted = _fitted(candidates[best], _encoded(tasks, matrix, rows), tasks, rows, seed)
    return SharedModel(matrix.encoder, tasks.classes, matrix, fitted, best[0])


def _candidates(classes: int, rows: int, seed: int) -> Mapping[tuple[str, float], Any]:
    found: dict[tuple[str, float], Any] = {}
    for penalty in (0.1, 3.0, 100.0):
        linear = LogisticRegression(C=1 / penalty, max_iter=300) if classes else Ridge(penalty)
        found["a linear model", penalty] = linear
    if rows >= _ROWS_FOR_TREES:
        trees = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        small = rows <= _ROWS_FOR_ONE_SPLIT
        found["boosted trees", 0.0] = trees(
            max_iter=50 if small else 100,
            max_leaf_nodes=6 if small else 31,
            max_bins=63 if small else 255,
            l2_regularization=1.0,
            early_stopping=False,  # its own split would not keep people whole
            random_state=seed,
        )
    return found


def _encoded(tasks: TaskSet, matrix: MatrixEncoder, rows: Array) -> Array:
    return matrix.matrix(matrix.encoder.encode(tasks.target.features.iloc[rows]))


def _weights(task: Task, rows: Array) -> Array:
    """With a mean of 1, so that a penalty weighs as much as without them."""
    weights = np.ones(len(rows)) if task.weights is None else task.weights[rows]
    return np.asarray(weights / weights.mean())


def _fitted(candidate: Any, X: Any, tasks: TaskSet, rows: Array, seed: int) -> Fitted:
    """X holds the features of the target's `rows`."""
    task, classes = tasks.target, range(len(tasks.classes))
    weights = _weights(task, rows)
    return fit_estimator(candidate, X, task.labels[rows], weights, classes=classes, seed=seed)
