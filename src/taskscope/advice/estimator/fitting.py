"""Fit a user's estimator to the target and weighted sources.

scikit-learn is imported when used, since it would be a third of the command's start-up.
"""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import softmax

from taskscope.advice.estimator.boosters import BoosterInput, library_of, unfitted
from taskscope.advice.preparation.problem import Problem, row_weights
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, Notice, cause_of, listing
from taskscope.data.encoding.opening import read_untouched
from taskscope.data.formats.parquet import stacked
from taskscope.data.options import ReadOptions
from taskscope.data.tasks import Kind, TaskSet
from taskscope.data.tasks.request import MIN_TARGET_ROWS
from taskscope.engine.sample import Sample
from taskscope.model.base import Model, warned

_MOST_REWEIGHTING = 10.0
_CHANCE_GAP = 2.0  # standard errors: a smaller gap between two tasks' levels is left alone


def check_suits_estimator(tasks: TaskSet, *, fitted_sources: bool) -> None:
    """Raise if only our own model suits: events, exposures, fitted sources or too few labels."""
    obstacles = {
        "event=": tasks.target.events is not None,
        "exposure=": tasks.exposure is not None,
        "trials=": tasks.target.trials is not None,
        "a source that is a summary or a fitted model": fitted_sources,
        f"under {MIN_TARGET_ROWS} labels": len(tasks.target.labels) < MIN_TARGET_ROWS,
    }
    if obstacle := next(filter(obstacles.get, obstacles), None):
        raise InputError(f"estimator= cannot go with {obstacle}. Leave it out to get our model.")


def check_estimator(estimator: Any, kind: Kind) -> None:
    """Raise unless `estimator` is a scikit-learn instance that predicts this kind of label."""
    from sklearn.base import is_classifier, is_regressor

    has_classes = kind in ("classification", "ordinal")
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        raise InputError(
            f"estimator={estimator!r} is not a scikit-learn estimator. Pass an instance, such as "
            "Ridge() or a Pipeline."
        )
    if not (is_classifier(estimator) if has_classes else is_regressor(estimator)):
        raise InputError(
            f"The labels were read as {kind}, which {type(estimator).__name__} does not do. Pass "
            "another estimator, or set kind=."
        )


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted estimator. It may not have seen all the classes: `codes` are those that it saw."""

    estimator: Any  # None if it saw a single class
    codes: Array  # in the order of the estimator's `classes_`
    classes: int
    booster_input: BoosterInput | None = None

    def respond(self, frame: pd.DataFrame, metric: str = "") -> Array:
        """(rows, 1) numbers, or (rows, classes) probabilities with 0 for an unseen class."""
        with _blaming(self.estimator, "could not predict rows that it was not fitted to"):
            frame = self.booster_input.transform(frame) if self.booster_input else frame
            if not self.classes:
                return np.asarray(self.estimator.predict(frame), dtype=float).reshape(-1, 1)
            responses = np.zeros((len(frame), self.classes))
            responses[:, self.codes] = self._chances(frame, metric)
            return responses

    def decide(self, frame: pd.DataFrame) -> Array:
        """The code of the class that the estimator itself predicts, as by its tuned threshold."""
        with _blaming(self.estimator, "could not predict rows that it was not fitted to"):
            frame = self.booster_input.transform(frame) if self.booster_input else frame
            return np.asarray(self.codes[self._hits(frame).argmax(axis=1)])

    def _hits(self, frame: pd.DataFrame) -> Any:
        """(rows, classes seen): true for the predicted class."""
        if self.estimator is None:
            return np.ones((len(frame), 1), dtype=bool)
        return np.reshape(self.estimator.predict(frame), (-1, 1)) == self.estimator.classes_

    def _chances(self, frame: pd.DataFrame, metric: str) -> Any:
        """(rows, classes seen): `predict_proba`, or else the softmax of `decision_function` for
        the AUC, or else 1 for the predicted class. The accuracy also needs that, where a threshold
        of the estimator's own overrules the likeliest class."""
        estimator = self.estimator
        if hasattr(estimator, "predict_proba"):
            found = estimator.predict_proba(frame)
            if metric != "accuracy" or (self._hits(frame).argmax(1) == found.argmax(1)).all():
                return found
        if metric == "auc" and hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(frame)
            return softmax(scores if scores.ndim == 2 else np.c_[0 * scores, scores], axis=1)
        return self._hits(frame)


@dataclass(eq=False, repr=False)
class EstimatorModel(Model):
    """The user's estimator, fitted with the advised weights."""

    _fitted: Fitted
    _kind: Kind | None = None  # pickles of the first release have none

    @property
    def kind(self) -> Kind:
        return self._kind or super().kind

    @property
    def estimator(self) -> Any:
        """The fitted estimator."""
        return self._fitted.estimator

    def predict(self, data: Any, /, **options: Unpack[ReadOptions]) -> Array:
        """What the estimator predicts, which for classes need not be the likeliest."""
        if not self._classes:
            return super().predict(data, **options)
        frame = warned(*read_untouched(self._encoder, data, **options))
        return np.asarray(self.classes_[self._fitted.decide(frame)])

    def _respond(self, data: Any, options: ReadOptions) -> tuple[Array, tuple[Notice, ...]]:
        frame, notices = read_untouched(self._encoder, data, **options)
        found = self._fitted.respond(frame)
        return found.clip(0, 1) if self.kind == "share" else found, notices


class WeightedEstimator:
    """An estimator and the rows that it may be fitted to, the target's first."""

    def __init__(self, estimator: Any, problem: Problem, seed: int) -> None:
        self.estimator, self.problem, self.seed = estimator, problem, seed
        every = list(zip(problem.tasks.every, problem.used, strict=True))
        self.frame = stacked([task.untouched[used] for task, used in every])
        self.labels = [task.labels[used] for task, used in every]
        self.starts = np.cumsum([len(labels) for labels in self.labels])
        self.takes_weights = _weighable(estimator)[1] is not None

    def fit(
        self, train: Array, allowed: Sequence[Mask], weights: Array, *, offsets: bool = True
    ) -> Fitted:
        """With `offsets`, each source is first brought to the level of the target's rows."""
        target, own = self.problem.target[train], self.labels[0][train]
        places, labels = [train], [own]
        counts = [row_weights(self.problem.tasks.target)[self.problem.used[0]][train]]
        for k in np.flatnonzero(weights).tolist():
            source, y = self.problem.tables[k][allowed[k]], self.labels[k + 1][allowed[k]]
            if not (len(source) and source.comparable):
                continue
            factors: Array | float = 1.0
            if offsets and self.problem.tasks.classes:
                factors = _class_factors(source, target)[y]
                factors /= np.mean(factors)
            elif offsets:
                y = _shifted(y, _level_gap(source, target)[0], least=min(y.min(), own.min()))
            places.append(self.starts[k] + np.flatnonzero(allowed[k]))
            labels.append(y)
            counts.append(weights[k] * factors * source.weights)
        return self._fit(*map(np.concatenate, (places, labels, counts)))

    def _fit(self, places: Array, y: Array, weights: Array) -> Fitted:
        """Fit the rows at `places`. An estimator that takes no weights gets a random sample."""
        if not self.takes_weights:
            # A weight is then a row's chance of being used.
            used = np.random.default_rng(self.seed).uniform(size=len(self.frame))[places] < weights
            places, y = places[used], y[used]
        frame, classes = self.frame.iloc[places], self.problem.tasks.classes
        return fit_estimator(self.estimator, frame, y, weights, classes=classes, seed=self.seed)


def fit_estimator(
    estimator: Any, frame: pd.DataFrame, y: Array, weights: Array, classes: Sequence[Any], seed: int
) -> Fitted:
    """Fit a copy, with the `weights` if it takes any. With `classes`, y holds places in those."""
    import sklearn

    code_of: dict[str, int] = {}  # by spelling, since CatBoost reads "9" as a number
    if classes:
        seen, labels = np.unique(y), _as_labels(classes)
        if len(seen) == 1:
            return Fitted(None, seen, len(classes))
        if library_of(estimator) == "xgboost":
            y, code_of = np.searchsorted(seen, y), {str(k): code for k, code in enumerate(seen)}
        else:
            y, code_of = labels[y], {str(label): code for code, label in enumerate(labels)}
    with _blaming(estimator, f"could not be fitted to {len(y)} rows"):
        estimator, keyword, routed = _weighable(estimator, needed=bool((weights != 1).any()))
        parameters = estimator.get_params()
        unseeded = [k for k, v in parameters.items() if "random_state" in k and v is None]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        if booster_input := BoosterInput.fit(estimator, frame):
            frame = booster_input.transform(frame)
        with sklearn.config_context(enable_metadata_routing=routed):
            estimator.fit(frame, y, **({keyword: weights} if keyword else {}))
    own = [str(label) for label in estimator.classes_] if classes else []
    if strangers := [label for label in own if label not in code_of]:
        raise InputError(
            f"{type(estimator).__name__} has the classes {listing(strangers)}, which the target "
            f"lacks. Give it only {listing(classes)}."
        )
    codes = np.array([code_of[label] for label in own], dtype=int)
    return Fitted(estimator, codes, len(classes), booster_input)


@contextmanager
def _blaming(estimator: Any, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        refused = type(error).__name__ in ("LightGBMError", "CatBoostError")
        if not (refused or isinstance(error, ValueError | TypeError)):
            raise
        raise InputError(
            f"{type(estimator).__name__} {failure}: {cause_of(error)}. Columns reach your "
            "estimator untouched, and it is fitted to parts of the target, so put it in a Pipeline "
            "that imputes, encodes, and accepts unseen categories (handle_unknown='ignore')."
        ) from error


def _as_labels(classes: Sequence[Any]) -> Array:
    """The classes themselves, so that `class_weight` applies, if scikit-learn takes their type."""
    uniform = any(all(isinstance(c, kind) for c in classes) for kind in (str, numbers.Integral))
    return np.array(classes) if uniform else np.arange(len(classes))


def _weighable(estimator: Any, *, needed: bool = True) -> tuple[Any, str | None, bool]:
    """An unfitted copy, the keyword of its `fit` that brings weights to every learner within it
    (None if there is none), and whether that needs metadata routing."""
    import sklearn

    copy = unfitted(estimator)
    unroutable = suppress(NotImplementedError, TypeError)
    with sklearn.config_context(enable_metadata_routing=True), unroutable:
        if needed and _request_weights(copy):
            return copy, "sample_weight", True
    return unfitted(estimator), _unrouted_keyword(estimator) if needed else None, False


def _request_weights(part: Any, learns: bool = True) -> bool:
    """Request `sample_weight` for the learners and scorers within `part`, and not for its
    transformers. Returns whether every learner will get it."""
    from sklearn.base import is_classifier, is_regressor
    from sklearn.metrics import get_scorer
    from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
    from sklearn.utils.validation import has_fit_parameter

    def requesting(scoring: Any) -> Any:
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        if isinstance(scoring, dict):
            return {name: requesting(one) for name, one in scoring.items()}
        scorer = get_scorer(scoring) if isinstance(scoring, str) else scoring
        if "sample_weight" in get_routing_for_object(scorer).score.requests:
            scorer.set_score_request(sample_weight=learns)
        return scorer

    tagged, parameters = hasattr(part, "__sklearn_tags__"), part.get_params(deep=False)
    learns = learns and tagged and (is_classifier(part) or is_regressor(part))
    served = [_request_weights(one, learns) for one in _estimators_in(parameters)]
    if hasattr(part, "set_fit_request") and has_fit_parameter(part, "sample_weight"):
        part.set_fit_request(sample_weight=learns)
    if hasattr(part, "set_score_request") and "sample_weight" in signature(part.score).parameters:
        part.set_score_request(sample_weight=learns)
    if not isinstance(routing := get_routing_for_object(part), MetadataRouter):
        served = []  # what it does with its own learners is its own matter
    elif parameters.get("scoring") is not None:
        part.set_params(scoring=requesting(parameters["scoring"]))
    return not learns or (all(served) and bool(routing.consumes("fit", ["sample_weight"])))


def _estimators_in(value: Any) -> Iterator[Any]:
    """Also those in a list of steps or in a search's grid."""
    if hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type):
        yield value
    elif isinstance(value, dict | list | tuple):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _estimators_in(one)


def _unrouted_keyword(estimator: Any) -> str | None:
    """CatBoost and AdaBoost take weights, but no routing. Without it, scikit-learn documents that a
    Pipeline hands on keywords with a step's prefix, a search all, and a calibrator the weights."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _unrouted_keyword(last)) and f"{name}__{inner}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _unrouted_keyword(estimator.estimator)
    if isinstance(estimator, CalibratedClassifierCV):
        estimator = estimator.estimator
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _level_gap(source: Sample, target: Sample) -> Array:
    """The target's mean responses, less what the source expects of such rows; shrunk toward 0 by
    as much as chance explains."""
    theirs, ours = (one.likelihood.probabilities(one.responses) for one in (source, target))
    gaps = ours - np.average(theirs, 0, source.weights)
    if source.varies:
        from sklearn.linear_model import Ridge

        X = source.rows.transformed
        ridge = Ridge(alpha=len(source.rows.layout.ties) + 1).fit(X, theirs, source.weights)
        gaps = ours - ridge.predict(target.rows.transformed).reshape(ours.shape)
    gap = (shares := target.weights / target.weights.sum()) @ gaps
    chance = _CHANCE_GAP**2 * (shares**2 @ (gaps - gap) ** 2).sum()
    return np.asarray(gap * max(1 - chance / (gap @ gap + 1e-300), 0))


def _shifted(labels: Array, gap: float, least: float) -> Array:
    """Counts and prices stay in their range, which some learners insist on."""
    shifted = labels + gap
    return np.maximum(shifted, least) if least >= 0 >= shifted.min() else shifted


def _class_factors(source: Sample, target: Sample) -> Array:
    """Weights of the classes that bring the source's rates to the target's."""
    counts = target.weights @ target.likelihood.probabilities(target.responses) + 1
    rates = counts / counts.sum()
    expected = np.maximum(rates - _level_gap(source, target), 1e-3)
    return np.asarray(np.clip(rates / expected, 1 / _MOST_REWEIGHTING, _MOST_REWEIGHTING))
