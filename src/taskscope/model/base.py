"""What every model offers, whether it is the engine's or is built on a user's estimator."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, Unpack

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.options import ReadOptions
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks import Kind
from taskscope.engine.likelihoods.concordance import concordance
from taskscope.engine.likelihoods.survival import Survival
from taskscope.model.explaining import explanation
from taskscope.model.intervals import ErrorQuantiles
from taskscope.model.posterior import Posterior, Promise
from taskscope.model.updating import updated

if TYPE_CHECKING:
    from taskscope.model.model import AveragedModel

T = TypeVar("T")
Noticed = tuple[Array, Sequence[Notice]]  # with what reading had to guess


# Not frozen, since SHAP's KernelExplainer sets `feature_names_in_` on its copy.
@dataclass(eq=False, repr=False)
class Model(ABC):
    """Predicts the target's label for new rows: a frame, a file, or one row as a dict or Series.

    A row that names its task in the task column is predicted for that task.
    Columns are matched by name, and others are ignored. A bare array has the columns
    `feature_names_in_`. Missing values are allowed. An unseen category, a word among numbers, or a
    number far outside those that were fitted draws a warning. `provenance` is that of the advice.
    """

    _encoder: Encoder
    _classes: tuple[Any, ...]
    _errors: ErrorQuantiles | None = field(default=None, kw_only=True)
    _promise: Promise | None = field(default=None, kw_only=True)
    _positive: int | None = field(default=None, kw_only=True)  # the place of the card's class
    provenance: dict[str, Any] | None = field(default=None, kw_only=True)

    @property
    def kind(self) -> Kind:
        return "classification" if self._classes else "regression"

    @property
    def classes_(self) -> Array:
        """The target's classes, in the order of the columns of `predict_proba`."""
        if not self._classes:
            raise AttributeError(f"A {self.kind} model has no classes_.")
        uniform = len({type(label) for label in self._classes}) == 1
        return np.array(self._classes, dtype=None if uniform else object)

    @cached_property
    def feature_names_in_(self) -> Array:
        """The columns that the model reads, in the target's order, then any exposure and time, and
        for a survey's model the task."""
        return np.array(self._encoder.inputs + [self._encoder.task] * self._serves_all, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def predict(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """For each row: the mean, the likeliest class, the median grade, or for survival the mean
        time without the event up to a horizon, in which a row that a competing event takes never
        has it. A count or a cost is for the row's exposure."""
        return self._decide(warned(*self._respond(data, options)))

    def predict_proba(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """A probability for each row and class."""
        if not self._classes:
            raise InputError(
                "This model predicts a number, so it has no probabilities. Call predict, or ask "
                "for advice again with kind='classification'."
            )
        return self._probabilities(warned(*self._respond(data, options)))

    def predict_survival(self, data: Any, times: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """(rows, times): each row's probability of no event until each of `times`."""
        at = warned(*self._read_times(times))
        return self._survival.survival(warned(*self._respond(data, options)), at)

    def predict_incidence(self, data: Any, times: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """(rows, times): each row's probability of the event by each of `times`. A competing event
        rules it out, so this and `predict_survival` then sum to less than 1."""
        at = warned(*self._read_times(times))
        return self._survival.incidence(warned(*self._respond(data, options)), at)

    def predict_interval(
        self,
        data: Any,
        /,
        confidence: float = 0.9,
        *,
        of: Literal["label", "mean"] = "label",
        **options: Unpack[ReadOptions],
    ) -> Array:
        """(rows, 2): a range that holds a new label with this probability, on average over rows.

        It is in the label's units, for the row's exposure or trials; or two grades, or two times of
        any event. With `of="mean"` it holds the expected value, or the risk of the positive class.
        Grades, and more than two classes without `positive=`, then give (rows, classes, 2).
        """
        self._check_interval(confidence, of)
        return warned(*self._intervals(data, options, confidence, of))

    def explain(
        self,
        data: Any,
        /,
        *,
        of: Any = None,
        background: Any = None,
        **options: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Each row's `baseline` and the Shapley value of each input, which sum to its score.

        The score is the prediction, or its logarithm for counts and positive amounts; the log odds
        of a share, or of the positive one of two classes; or among more, the centered log
        probability of the positive or else the likeliest. `of` names another class. For grades and
        survival, higher scores mean higher and later. The baseline is the score of the fitted
        rows' mean, or the mean over `background` rows. An input of that name is `baseline_2`.
        """
        read = partial(encode_new, self._encoder, options=options, untouched=self._reads_untouched)
        model, rows = self._with_terms(), read(data)
        others = None if background is None else read(background)
        notices = *rows.notices, *(others.notices if others else ())
        table = warned(explanation(model, rows, others, of), notices)
        whole = isinstance(data, pd.DataFrame) and len(data) == len(table)
        return table.set_axis(data.index) if whole else table

    def update(
        self, data: Any, /, *, label: str | None = None, **options: Unpack[ReadOptions]
    ) -> AveragedModel:
        """A new model that has also learned these labeled rows. It needs no source.

        It warns if a refit is due, and leaves out rows that were learned before. `label` names the
        label's column, if that has another name than in the fit.
        """
        model, notices = updated(self, data, label, options)
        for notice in notices:
            warnings.warn(notice.message, stacklevel=2)
        return model

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R^2, as in scikit-learn. For survival it is the concordance, and `y` has
        two columns: the time and the event."""
        from sklearn.metrics import accuracy_score, r2_score

        if self.kind == "share" and np.max(y) > 1:
            raise InputError("This model predicts shares. Divide the successes y by their trials.")
        if self.kind != "survival":
            metric = accuracy_score if self._classes else r2_score
            return float(metric(y, self.predict(X), sample_weight=sample_weight))
        if np.shape(y)[1:] != (2,):
            raise InputError("A survival model is scored on two columns. Give time and event as y.")
        times, events = np.asarray(y, dtype=float).T
        weights = np.ones(len(times)) if sample_weight is None else np.asarray(sample_weight, float)
        return float(concordance(times, events > 0, self.predict(X), weights[None])[0])

    def fit(self, *args: Any, **keywords: Any) -> NoReturn:
        """Always refuses. scikit-learn takes nothing for a model that lacks this method."""
        raise InputError(
            "The model of a piece of advice cannot be fitted again. Call advise, use "
            "TransferRegressor or TransferClassifier, or wrap it in scikit-learn's FrozenEstimator."
        )

    def __call__(self, data: Any) -> Array:
        """Probabilities for classes, and else predictions: what an explainer explains."""
        responses = warned(*self._respond(data, {}))
        return self._probabilities(responses) if self._classes else self._decide(responses)

    def __sklearn_clone__(self) -> NoReturn:
        self.fit()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier" if self._classes else "regressor",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if self._classes else None,
            regressor_tags=None if self._classes else RegressorTags(),
            input_tags=InputTags(allow_nan=True, string=True, categorical=True),
        )

    def __repr__(self) -> str:
        return f"<taskscope {self.kind} model of {len(self._encoder.schema)} columns>"

    @property
    def _serves_all(self) -> bool:
        """Whether it is a survey's, and so has no target."""
        return False

    @property
    def _reads_untouched(self) -> bool:
        return False

    @property
    def _metric(self) -> str | None:
        return self._promise.metric if self._promise else None

    @property
    def _about(self) -> int | None:
        """The place of the class that a single risk is of. Earlier releases took the second."""
        two = self.kind == "classification" and len(self._classes) == 2
        return 1 if two and self._positive is None else self._positive

    @property
    def _survival(self) -> Survival:
        raise InputError(
            f"This is a {self.kind} model, so it has no survival curves. Call predict, or ask for "
            "advice again with event=."
        )

    def _with_terms(self) -> AveragedModel:
        raise InputError(
            "A model built on estimator= has no terms to read. Give it to SHAP's KernelExplainer, "
            "or fit again without estimator=."
        )

    def _known(self) -> Posterior:
        raise InputError(
            "This model keeps no record of its own uncertainty, which an update and an interval "
            "for the mean need: it is of an earlier release, was saved to be shared, or is built "
            "on estimator=. Fit again."
        )

    def _owners(self, encoded: Encoded) -> Array:
        """Each row's place among the tasks, where a target has 0 and a new site -1."""
        if encoded.tasks is None and self._serves_all:
            raise InputError(
                f"This model predicts each row for its own task, and these rows lack the column "
                f"{self._encoder.task!r}. Add it; any new name there stands for a site never seen."
            )
        return np.zeros(len(encoded.dense), dtype=int) if encoded.tasks is None else encoded.tasks

    def _read_times(self, times: Any) -> Noticed:
        at = np.ravel(pd.to_numeric(np.ravel(times), errors="coerce")).astype(float)
        if self._survival and not (np.isfinite(at) & (at >= 0)).all():
            raise InputError("The times of a survival curve are numbers from 0 up. Correct them.")
        return at, self._survival.extrapolation(at)

    def _probabilities(self, responses: Array) -> Array:
        return responses

    def _decide(self, responses: Array) -> Array:
        return self.classes_[responses.argmax(axis=1)] if self._classes else responses[:, 0]

    def _check_interval(self, confidence: float, of: str) -> None:
        if not (isinstance(confidence, Real) and 0 < confidence < 1):
            raise InputError(f"confidence={confidence!r} must lie between 0 and 1, such as 0.9.")
        if of == "mean":
            self._known()
        elif of != "label":
            raise InputError(f"of={of!r} is not known. Choose 'label' or 'mean'.")
        elif self.kind == "classification":
            raise InputError(
                "Classes have no order, so a label has no interval. Ask for that of a class's "
                "probability with of='mean'."
            )
        elif self._errors is None and self.kind != "survival":
            raise InputError(
                "This model has no held-out errors to make an interval from: it was saved by the "
                "first release, or its target had under 5 labels. Ask for the advice again, with "
                "at least 5 labels."
            )

    def _around(self, responses: Array, confidence: float, *noise: Any) -> Array:
        assert self._errors is not None
        if self._classes:
            return self.classes_[self._errors.grades(self._probabilities(responses), confidence)]
        return self._errors.around(self._decide(responses), confidence, *noise)

    def _intervals(self, data: Any, options: ReadOptions, confidence: float, of: str) -> Noticed:
        responses, notices = self._respond(data, options)
        return self._around(responses, confidence), notices

    @abstractmethod
    def _respond(self, data: Any, options: ReadOptions) -> Noticed:
        """(rows, 1) numbers or (rows, classes) probabilities."""


def warned(found: T, notices: Sequence[Notice]) -> T:
    """What was found, after warning the caller of a public method."""
    for notice in notices:
        if notice.code in WARNING_CODES:
            warnings.warn(notice.message, stacklevel=3)
    return found
