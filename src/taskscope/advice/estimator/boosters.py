"""Bring a frame to the form that LightGBM, XGBoost and CatBoost accept.

All three refuse columns of text or dates. LightGBM and XGBoost refuse names such as `emb[0]`.
XGBoost takes categories only if it is told to, and classes only as 0, 1, 2. CatBoost must be given
the names of the categories, none of whose values may be missing.

So text becomes categories and dates days, unless other steps of a Pipeline come first. Refused
characters in names become `_`, and XGBoost's classes are numbered in sorted order.
"""

from __future__ import annotations

import copy
import numbers
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.data.names import distinct_names
from taskscope.data.values.cells import split_cells, value_key
from taskscope.data.values.dates import as_days

_REFUSED_IN_NAMES = {"lightgbm": r'[\[\]{}":,\r\n]', "xgboost": r"[\[\]<]", "catboost": r"(?!)"}
_NO_VALUE = "(missing)"


def library_of(estimator: Any) -> str | None:
    """Which of the three the innermost learner comes from, if any."""
    modules = (kind.__module__.partition(".")[0] for kind in type(_learner(estimator)[0]).__mro__)
    return next((module for module in modules if module in _REFUSED_IN_NAMES), None)


def unfitted(estimator: Any) -> Any:
    """A clone. CatBoost copies its lists and dicts, which `clone` takes for a fault; tuples it
    keeps."""
    from sklearn.base import clone

    if library_of(estimator) != "catboost":
        return clone(estimator)
    learner = _learner(estimator)[0]
    own = {k: tuple(v) if isinstance(v, list) else v for k, v in learner.get_params().items()}
    return copy.deepcopy(estimator, {id(learner): type(learner)(**own)})


@dataclass(frozen=True, eq=False)
class BoosterInput:
    """What is changed in the fitted rows, and in the same way in all later ones."""

    library: str
    names: list[str]
    levels: dict[str, list[Any]]  # of the categories, by their given name
    direct: bool  # false if a Pipeline's steps come first, which get the values as they are

    @classmethod
    def fit(cls, estimator: Any, frame: pd.DataFrame) -> BoosterInput | None:
        """None for any other learner. Tells `estimator` which columns are categories."""
        if (library := library_of(estimator)) is None:
            return None
        learner, direct = _learner(estimator)
        own, every = learner.get_params(), str(list(estimator.get_params().values()))
        # A name that a parameter gives, as for a ColumnTransformer, has to stay.
        names = [
            name if repr(name) in every else re.sub(_REFUSED_IN_NAMES[library], "_", name)
            for name in frame.columns
        ]
        if library == "lightgbm":  # it writes a space as _, and then needs distinct names
            joined = [name.replace(" ", "_") for name in names]
            pairs = zip(names, joined, distinct_names(joined), strict=True)
            names = [name if old == new else new for name, old, new in pairs]
        codes, texts = (_named(own.get(key), frame) for key in ("cat_features", "text_features"))
        levels = {
            name: _levels(values, library)
            for name, values in frame.items()
            if direct and (name in codes or (name not in texts and _holds_words(values)))
        }
        if levels and library == "xgboost":
            learner.set_params(enable_categorical=True)
        elif levels and library == "catboost":
            learner.set_params(cat_features=tuple(levels))
        return cls(library, distinct_names(names), levels, direct)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A value that is none of the fitted levels is missing."""
        if self.direct:
            frame = pd.DataFrame({name: self._column(name, own) for name, own in frame.items()})
        return frame.set_axis(self.names, axis=1)

    def _column(self, name: str, values: pd.Series) -> Any:
        """One column as the library takes it: dates as days, and categories by their fitted levels,
        with any other level missing."""
        if name not in self.levels:
            if values.dtype.kind in "Mm":
                return as_days(values)
            if self.library == "catboost" and _holds_words(values):  # one of its text_features
                return values.astype(object).fillna("").to_numpy()
            if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
                return values.to_numpy()
            return values.astype(object).where(values.notna(), np.nan).to_numpy(float)
        levels, cells = self.levels[name], split_cells(values)
        # By spelling, since a file's 1 may be text where a frame's was a number.
        spelled = split_cells(pd.Series(levels, dtype=object)).words
        places = {value_key(word): at for at, word in enumerate(spelled)}
        places |= {word: at for at, word in enumerate(spelled)}
        found = [places.get(word, places.get(value_key(word), -1)) for word in cells.words]
        codes = cells.spread(np.array(found, dtype=np.intp), -1)
        if self.library == "catboost":
            return np.array([*spelled, _NO_VALUE], dtype=object)[codes]
        return pd.Categorical.from_codes(codes, levels)


def _learner(estimator: Any) -> tuple[Any, bool]:
    """The innermost learner, and whether no step of a Pipeline comes before it."""
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        learner, direct = _learner(estimator.steps[-1][1])
        return learner, direct and len(estimator.steps) == 1
    inner = getattr(estimator, "estimator", None)
    return (estimator, True) if inner is None else _learner(inner)


def _named(columns: Any, frame: pd.DataFrame) -> list[str]:
    """CatBoost's parameters give columns by name or by place."""
    given = () if columns is None else columns
    return [one if isinstance(one, str) else frame.columns[one] for one in given]


def _holds_words(values: pd.Series) -> bool:
    """A column of objects may also hold Python's own numbers, decimals or booleans."""
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    return values.dtype.kind == "O" and pd.api.types.infer_dtype(values) not in kinds


def _levels(values: pd.Series, library: str) -> list[Any]:
    """A category's own levels if they are all text or all whole numbers; else their spellings."""
    own = list(getattr(values.dtype, "categories", ()))
    uniform = (str, numbers.Real if library == "lightgbm" else int)
    if own and any(all(isinstance(level, kind) for level in own) for kind in uniform):
        return own if library == "lightgbm" or not isinstance(own[0], bool) else list(map(str, own))
    return sorted(set(split_cells(values).words)) or [_NO_VALUE]
