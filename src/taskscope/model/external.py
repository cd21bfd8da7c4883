"""Sources that come as fitted models, with no rows: summaries, saved models, a vendor's model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, explained, listing
from taskscope.data.names import match_names
from taskscope.data.values.cells import label_key
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.likelihoods.survival import Survival

_SURE = 0.85  # the probability given to a predicted class, where a model states none


@dataclass(frozen=True, eq=False)
class FittedSource:
    """`model` is one of ours, or anything with `predict` or `predict_proba`."""

    name: str
    model: Any
    rows: int = 0  # that it was fitted to, and their dispersion, if it says
    dispersion: float | None = None
    rename: dict[str, str] = field(default_factory=dict)  # from its columns to the target's

    @property
    def is_ours(self) -> bool:
        return hasattr(self.model, "_encoder")

    @property
    def is_constant(self) -> bool:
        """As a summary is whose labels could not be predicted."""
        own = getattr(self.model, "_predictor", None)
        return bool(own and not (own.forests or any(one.terms for one in own.every_function)))

    @property
    def columns(self) -> list[str]:
        """Those that it takes, if it says."""
        if self.is_ours:
            return [column.name for column in self.model._encoder.schema]
        return list(getattr(self.model, "feature_names_in_", ()))

    def matched(self, offered: Sequence[str]) -> dict[str, str]:
        """For its columns, the target's among those `offered`."""
        names = {self.rename.get(name, name): name for name in self.columns}
        return {names[new]: own for new, own in match_names(list(names), offered).items()}

    def is_comparable(self, likelihood: Likelihood) -> bool:
        """Of survival, a bare prediction may be a risk or a time, on any scale."""
        return not isinstance(likelihood, Survival) or self.is_ours

    def scores(self, frame: pd.DataFrame, likelihood: Likelihood, classes: Sequence[Any]) -> Array:
        """Its predictions for rows with the target's columns, on the scale of the link."""
        if not len(frame):
            return np.zeros((0, likelihood.intercepts))
        if isinstance(likelihood, Survival):
            if self.is_ours:
                return self._call("_scores_under", frame, likelihood)
            return likelihood.marginal - np.arcsinh(self._numbers(frame))
        found = self._probabilities(frame, classes) if classes else self._numbers(frame)
        return likelihood.scores_of(likelihood.from_estimator(found))

    def _numbers(self, frame: pd.DataFrame) -> Array:
        if not hasattr(self.model, "predict") or len(getattr(self.model, "classes_", ())):
            raise self._mismatch("predicts classes, and the target's labels are numbers")
        return self._checked(self._call("predict", frame), len(frame), 1)

    def _probabilities(self, frame: pd.DataFrame, classes: Sequence[Any]) -> Array:
        """(rows, classes), in the order of the target's `classes`. A model that only names a class
        gives it `_SURE`, and spreads the rest evenly over all classes."""
        own = getattr(self.model, "classes_", None)
        if self.is_ours and own is None:
            raise self._mismatch("predicts numbers, and the target's labels are classes")
        if hasattr(self.model, "predict_proba"):
            found = self._call("predict_proba", frame)
            if found.ndim == 1 or found.shape[1] == 1:
                found = np.c_[1 - found, found]
            own = classes if own is None else own
            return self._checked(found, len(frame), len(own)) @ self._matching(own, classes)
        found = self._call("predict", frame)
        if own is None and found.dtype.kind == "f" and found.min() >= 0 and found.max() <= 1:
            found = np.c_[1 - found, found] if found.size == len(frame) else found
            return self._checked(found, len(frame), len(classes))
        codes, predicted = pd.factorize(found.ravel())
        hits = self._matching(predicted, classes)[codes]
        return np.asarray(_SURE * hits + (1 - _SURE) / len(classes))

    def _matching(self, own: Sequence[Any], classes: Sequence[Any]) -> Array:
        """(its classes, the target's): 1 where they are the same."""
        theirs, ours = ([label_key(label) for label in labels] for labels in (own, classes))
        if not (same := np.array(theirs)[:, None] == np.array(ours)).any():
            raise self._mismatch(f"predicts {listing(own)}, and the target has {listing(classes)}")
        return np.asarray(same, dtype=float)

    def _call(self, method: str, frame: pd.DataFrame, *more: Any) -> Array:
        """The model's `method` on the columns that it takes. Any failure becomes an
        `InputError`."""
        failure = f"The model {self.name!r} could not predict the target's rows"
        remedy = "It gets the target's columns untouched: wrap it in a Pipeline that prepares them."
        with explained(failure, remedy), warnings.catch_warnings():
            if self.is_ours:  # of columns and categories that only the target has
                warnings.simplefilter("ignore", UserWarning)
            return np.asarray(getattr(self.model, method)(self._columns(frame), *more))

    def _columns(self, frame: pd.DataFrame) -> Any:
        if not (wanted := self.columns) and not self.is_ours:
            return frame.to_numpy() if hasattr(self.model, "n_features_in_") else frame
        names = self.matched(list(frame.columns))
        if not names or (len(names) < len(wanted) and not self.is_ours):
            lack = f"needs the columns {listing([n for n in wanted if n not in names])}"
            raise InputError(
                f"{self.name!r} {lack if names else 'has no column in common with the target'}. It "
                f"has {listing(wanted)}, and the target has {listing(frame.columns)}. Name the "
                "columns alike, or match them with rename=."
            )
        if self.is_ours and self.model._serves_all:  # left empty, so that the target is a new site
            wanted.append(self.model._encoder.task)
        return frame[list(names.values())].set_axis(list(names), axis=1).reindex(columns=wanted)

    def _checked(self, found: Array, rows: int, columns: int) -> Array:
        """The model's output as (rows, columns) floats, which must all be finite."""
        numeric = found.dtype.kind in "fiub" and found.size == rows * columns
        if not (numeric and np.isfinite(found).all()):
            raise InputError(
                f"The model {self.name!r} must give {columns} finite number{'s' * (columns > 1)} "
                f"for each of {rows:,} rows, but gave {found.dtype} values of shape {found.shape}"
                f"{', some of them not finite' * numeric}. Check that it predicts this label."
            )
        return found.reshape(rows, columns).astype(float)

    def _mismatch(self, what: str) -> InputError:
        return InputError(f"{self.name!r} {what}. Check that it is for the same label, and kind=.")


def external_values(
    sources: Sequence[FittedSource | None],
    frame: pd.DataFrame,
    likelihood: Likelihood,
    classes: Sequence[Any],
) -> Array | None:
    """(rows, sources, width), for `Rows.external`. A source that is None gives zeros."""
    none = np.zeros((len(frame), likelihood.width))
    found = [one.scores(frame, likelihood, classes) if one else none for one in sources]
    if likelihood.width == 1:
        found = [scores.mean(axis=1, keepdims=True) for scores in found]
    return np.stack(found, axis=1) if found else None
