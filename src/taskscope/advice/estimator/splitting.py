"""Cross-validation that tests on the target's rows only."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, StratifiedKFold
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, suggest


def target_rows(task: Any, target: Any) -> Mask:
    """(rows,): whether each row's `task` is `target`, by value or as text. Some row's must be."""
    tasks = np.ravel(np.asarray(task, dtype=object))
    if pd.isna(tasks).any():
        raise InputError("Some rows have no task. Name their task, or leave them out.")
    own = np.asarray((tasks == target) | (tasks.astype(str) == str(target)))
    if target is None or not own.any():
        problem = "Set target= to a task" if target is None else f"No task is named {target!r}"
        raise InputError(f"{problem}. {suggest(target, np.unique(tasks.astype(str)))}")
    return own


@dataclass(eq=False, repr=False)
class TargetKFold(BaseCrossValidator):  # type: ignore[misc]
    """K folds of the target's rows. The sources' rows are only ever trained on.

    Each row's task comes as `task`, which is requested as metadata; without it and `target`,
    every row is the target's. With `groups` too, a held-out group is held out of every task.
    Otherwise folds keep the classes' shares, where each class has rows for every fold.

    Parameters
    ----------
    n_splits
        The number of folds.
    target
        The task to test on.
    shuffle, random_state
        As in scikit-learn's `KFold`.
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"task": True, "groups": True}

    n_splits: int = 5
    _: KW_ONLY
    target: Any = None
    shuffle: bool = False
    random_state: Any = None

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, task: Any = None
    ) -> int:
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None, task: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the training rows and the test rows of each fold."""
        if task is None and self.target is not None:
            task, groups = groups, None  # all that a splitter can be passed without routing
        check_consistent_length(X, y, task, groups)
        rows = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
        if task is None and self.target is not None:
            raise InputError(
                "TargetKFold was not told each row's task. Turn on metadata routing with "
                "sklearn.set_config(enable_metadata_routing=True) and pass task=."
            )
        own = rows if task is None else rows[target_rows(task, self.target)]
        labels = None if y is None else np.asarray(y)[own]
        by_class = (
            labels is not None
            and type_of_target(labels) in ("binary", "multiclass")
            and np.unique(labels, return_counts=True)[1].min() >= self.n_splits
        )
        splitter = GroupKFold if groups is not None else StratifiedKFold if by_class else KFold
        folds = splitter(self.n_splits, shuffle=self.shuffle, random_state=self.random_state)
        units = rows if groups is None else np.asarray(groups)
        for _, test in folds.split(own, labels, None if groups is None else units[own]):
            yield rows[~np.isin(units, units[own[test]])], own[test]
