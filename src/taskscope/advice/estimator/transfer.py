"""The engine of `advise` as scikit-learn estimators, without the verdicts."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import validation
from sklearn.utils.multiclass import check_classification_targets

from taskscope.advice.analysis import analyze
from taskscope.advice.estimator.splitting import target_rows
from taskscope.advice.preparation.problem import prepare
from taskscope.core.arrays import Array
from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError
from taskscope.data.tasks import Kind
from taskscope.data.tasks.loading import load_tasks
from taskscope.data.tasks.sampling import thin
from taskscope.model.model import AveragedModel

_LABEL, _TASK, _WEIGHT = "(label)", "(task)", "(weight)"


@dataclass(eq=False, repr=False)
class _TransferEstimator(BaseEstimator):  # type: ignore[misc]
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"task": True}

    target: Any = None
    random_state: Any = None
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _labels(self, y: Any, dtype: Any) -> Array:
        """`y` as an (n,) array, after scikit-learn's checks."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        labels = validation.check_array(y, ensure_2d=False, dtype=dtype)
        return np.asarray(validation.column_or_1d(labels, warn=True))

    def _fit(self, X: Any, y: Array, task: Any, sample_weight: Any, kind: Kind) -> AveragedModel:
        """The model that averages over all sources, fitted to the rows of positive weight."""
        frame = self._frame(X, reset=True)
        validation.check_consistent_length(frame, y, task)
        if len(y) == 1:
            raise InputError("A model cannot be fitted to 1 sample. Give it more rows.")
        names = np.full(len(y), "target")
        if task is None and self.target is not None:
            warnings.warn(
                f"target={self.target!r} is set, but fit got no task=, so every row is taken as "
                "the target's. In a search or cross-validation, turn on metadata routing.",
                stacklevel=3,
            )
        if task is not None:
            own = target_rows(task, self.target)
            names = np.where(own, "target", np.char.add("source ", np.ravel(task).astype(str)))
        weights = validation._check_sample_weight(sample_weight, y, ensure_non_negative=True)
        added = pd.DataFrame({_LABEL: y, _TASK: names, _WEIGHT: weights}, frame.index)
        table = _without_copies(pd.concat([frame, added], axis=1)[weights > 0])
        if table[_WEIGHT].nunique() > 1 and not (table[_WEIGHT] % 1).any():
            # Folds and centers follow the rows' order, which copies and counts need not share.
            prints = pd.util.hash_pandas_object(table.select_dtypes("number"), index=False)
            table = table.iloc[np.argsort(prints.to_numpy(), kind="stable")]
        tasks = load_tasks(
            table, label=_LABEL, task=_TASK, target="target", kind=kind, row_weight=_WEIGHT
        )
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(validation.check_random_state(seed).randint(2**31))
        with one_blas_thread(self.n_jobs or 1):
            problem = prepare(thin(replace(tasks, task=None), seed))
            return analyze(problem, seed, validate=problem.can_validate).model()

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Frames keep their columns, which are matched by name. Anything else must be numbers."""
        named = nw.dependencies.is_into_dataframe(X) and all(
            isinstance(name, str) for name in nw.from_native(X).columns
        )
        if named and (reset or hasattr(self, "feature_names_in_")):
            frame = X if isinstance(X, pd.DataFrame) else nw.from_native(X).to_pandas()
            if reset:
                validation.validate_data(self, frame, skip_check_array=True)
            return frame
        checks = {"dtype": float, "ensure_all_finite": "allow-nan"}
        values = validation.validate_data(self, X, reset=reset, **checks)
        default = [f"x{k}" for k in range(values.shape[1])]
        return pd.DataFrame(values, columns=getattr(self, "feature_names_in_", default))

    def _new(self, X: Any) -> pd.DataFrame:
        validation.check_is_fitted(self)
        return self._frame(X, reset=False)


def _without_copies(table: pd.DataFrame) -> pd.DataFrame:
    """Copies of a row become one row of their total weight, as scikit-learn's contract has it.
    Equal rows are taken for copies only if some measurement tells all other rows apart."""
    columns = list(table.columns.drop(_WEIGHT))
    numbers = table[columns].drop(columns=_LABEL).select_dtypes("float")
    measured = numbers.nunique()[(numbers % 1 > 0).any()]
    if measured.empty or measured.max() == len(table):
        return table
    codes = table.groupby(columns, dropna=False, sort=False, observed=True).ngroup().to_numpy()
    if measured.max() <= codes.max():
        return table
    firsts = np.unique(codes, return_index=True)[1]
    return table.iloc[firsts].assign(**{_WEIGHT: np.bincount(codes, table[_WEIGHT])})


class TransferRegressor(RegressorMixin, _TransferEstimator):  # type: ignore[misc]
    """A regressor for one task that borrows from the others as far as the evidence allows.

    Parameters
    ----------
    target
        The value of `task` that marks the rows of the task that matters.
    random_state
        Seeds the folds, the centers and the trees.
    n_jobs
        Threads for a large fit, one by default. The result does not depend on it.
    """

    def fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """`task` names each row's task. Without it, every row is the target's."""
        self.model_ = self._fit(X, self._labels(y, float), task, sample_weight, "regression")
        return self

    def predict(self, X: Any) -> Array:
        """Predict for rows of the target."""
        frame = self._new(X)
        return self.model_.predict(frame)


class TransferClassifier(ClassifierMixin, _TransferEstimator):  # type: ignore[misc]
    """A classifier for one task that borrows from the others as far as the evidence allows.

    Its parameters are those of `TransferRegressor`, and `classes_` are the target's classes.
    """

    def fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """`task` names each row's task. Without it, every row is the target's."""
        y = self._labels(y, None)
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        self.model_ = self._fit(X, codes, task, sample_weight, "classification")
        self.classes_ = labels[self.model_.classes_]
        return self

    def predict_proba(self, X: Any) -> Array:
        """A probability for each row of the target and each of `classes_`."""
        frame = self._new(X)
        return self.model_.predict_proba(frame)

    def predict(self, X: Any) -> Array:
        """The likeliest class for each row of the target."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])
