"""What adapting a model to one group would gain there, against leaving it as it is.

The gain is the share of the held-out squared error that is saved. Given a table, the adapted model
is that of `advise`. Given scores s, it is (1 + a) s + b on the scale of logits or of amounts, with
a and b pulled toward 0.

Its interval is the Bayesian bootstrap's, over people.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.linear_model import Ridge

from taskscope.advice.analysis import analyze
from taskscope.advice.decision.draws import bootstrap_draws
from taskscope.advice.decision.gains import GainEstimator
from taskscope.advice.preparation.problem import prepare
from taskscope.core.arrays import Array, deal
from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.core.seeds import child, generator
from taskscope.core.verdicts import Interval, verdict
from taskscope.data.tasks import TaskSet
from taskscope.engine.likelihoods.metrics import Metric
from taskscope.subgroups.adapting.shared_model import FOLDS
from taskscope.subgroups.rows.attributes import Attribute
from taskscope.subgroups.rows.predictions import Predictions

LEAST_PEOPLE = 10
_COLUMNS = ("verdict", "method", "unadapted", "adapted", "gain", "low", "high", "note")
_MOST_ROWS = 20_000  # to fit a handful of numbers on
_MOST_SOURCES = 12
NEGLIGIBLE = 0.01
_MEAN_LOSS = Metric("loss", lambda losses, rows: losses[..., 0] @ rows.shares.T)
_PULL = 2.0  # on the summed loss: no change weighs as much as a few rows


class Comparison(NamedTuple):
    """Held-out squared error on one group, before and after adapting, and the share saved."""

    unadapted: float
    adapted: float
    gain: Interval
    verdict: str  # whether adapting helps, by the rule that judges a source


def compare(group: Predictions, adapted: Array, confidence: float, seed: int) -> Comparison:
    """`adapted` against the group's scores, by the bootstrap over people that judges a source."""
    weights = group.partition().weights()
    losses = np.array([group.losses(scores) for scores in (group.scores, adapted)])[..., None]
    rows = bootstrap_draws(losses[0], group.people, child(seed, "bootstrap"), weights)
    saved = GainEstimator(_MEAN_LOSS, rows, losses[0], confidence).gains(losses[1:])
    gain = Interval(*saved[0, :3].tolist())
    before, after = _MEAN_LOSS.losses(losses, rows.observed)[:, 0].tolist()
    return Comparison(before, after, gain, verdict(gain, gain, margin=NEGLIGIBLE))


def source_names(attribute: Attribute, code: int) -> Array:
    """For each group, the task that its rows are in when group `code` is the target."""
    names = np.array([str(name) for name in attribute.names], dtype=object)
    apart = np.bincount(attribute.codes) >= LEAST_PEOPLE
    apart &= len(names) <= _MOST_SOURCES + 1
    apart[code] = True
    rest = "everyone else"
    while rest in names:
        rest += " too"
    return np.where(apart, names, rest)


def advised_scores(tasks: TaskSet, attribute: Attribute, code: int, seed: int) -> Array:
    """Held-out responses of the advised model, with group `code` as its target."""
    homes = source_names(attribute, code)
    masks = {name: (homes == name)[attribute.codes] for name in dict.fromkeys(homes)}
    parts = {name: replace(tasks.target.take(mask), name=name) for name, mask in masks.items()}
    target = parts.pop(homes[code])
    problem = prepare(replace(tasks, target=target, sources=tuple(parts.values())))
    fitted = analyze(problem, seed).fitted
    # A row that was left out as an outlier gets the model of all the others.
    rows = problem.scaler.transform(problem.encoded[0])
    scores = fitted.functions()[1].predict(rows)
    scores[np.flatnonzero(problem.used[0])[fitted.tested]] = fitted.advised
    responses = problem.likelihood.bound(problem.likelihood.mean(scores))
    return responses if tasks.classes else problem.likelihood.prediction(responses)[:, None]


def adaptation_table(
    predictions: Predictions,
    weak: Sequence[tuple[Attribute, int]],
    tasks: TaskSet | None,
    confidence: float,
    seed: int,
    jobs: int | None,
) -> pd.DataFrame:
    """A row for each weak group: through `advise` if there are `tasks`, whose rows are those of
    `predictions`, and else by recalibrating the scores.
    """
    index = pd.MultiIndex.from_tuples(
        [(one.name, one.names[code]) for one, code in weak], names=["attribute", "group"]
    )
    if not weak:
        return pd.DataFrame(index=index, columns=list(_COLUMNS))
    sample = _some(np.arange(len(predictions.labels)), seed)
    unadapted = replace(predictions, scores=as_probabilities(predictions, sample))

    def row(pair: tuple[Attribute, int]) -> dict[str, Any]:
        attribute, code = pair
        rows = np.flatnonzero(attribute.codes == code)
        group = unadapted.select(rows if tasks else _some(rows, seed))
        method = "advise" if tasks else "recalibration"
        try:
            require_enough(group)
            if tasks:
                adapted = group.as_scores(advised_scores(tasks, attribute, code, seed))
            else:
                adapted = recalibrate(group, seed)
        except InputError as error:
            return {"verdict": "unclear", "method": method, "note": str(error)}
        found = compare(group, adapted, confidence, seed)
        values = (found.verdict, method, found.unadapted, found.adapted, *found.gain, "")
        return dict(zip(_COLUMNS, values, strict=True))

    with one_blas_thread(jobs):
        rows = run_jobs(row, weak, "Adapting to weak groups", jobs=jobs)
    return pd.DataFrame(rows, index, list(_COLUMNS))


def require_enough(group: Predictions) -> None:
    """Refuse a group on which adapting cannot be judged."""
    people = len(group.labels if group.people is None else np.unique(group.people))
    if people < LEAST_PEOPLE:
        raise InputError(
            f"Judging an adaptation takes {LEAST_PEOPLE} labeled people, and the group has "
            f"{people}. Label more of it."
        )
    if group.labels.min() == group.labels.max():
        raise InputError("All of the group's labels are the same. Label more of it.")


def _some(rows: Array, seed: int) -> Array:
    if len(rows) <= _MOST_ROWS:
        return rows
    return generator(child(seed, "rows")).choice(rows, _MOST_ROWS, replace=False)


def as_probabilities(predictions: Predictions, sample: Array) -> Array:
    """The scores, if they can be judged as they are; else calibrated on the rows `sample`."""
    if predictions.form in ("probability", "amount"):
        return predictions.scores
    scores = (predictions.scores - predictions.scores.mean()) / (predictions.scores.std() or 1.0)
    logits = scores if scores.ndim == 2 else np.c_[-scores, scores] / 2
    change = _fit_softmax(logits[sample], predictions.select(sample))
    return predictions.as_scores(special.softmax(_changed(logits, change), axis=1))


def recalibrate(predictions: Predictions, seed: int) -> Array:
    """Each row's score after a refit on the other folds. The scores must be probabilities or
    amounts.
    """
    labels, scores = predictions.labels, predictions.scores
    folds = deal(predictions.people, labels * bool(predictions.classes), FOLDS, seed)
    refitted = np.empty_like(scores)
    for fold in np.unique(folds):
        held = folds == fold
        others = predictions.select(~held)
        if predictions.classes:
            chances = scores if scores.ndim == 2 else np.c_[1 - scores, scores]
            logits = np.log(np.maximum(chances, 1e-6))
            logits = _changed(logits[held], _fit_softmax(logits[~held], others))
            refitted[held] = predictions.as_scores(special.softmax(logits, axis=1))
        else:
            centered = (scores - scores[~held].mean()) / (scores[~held].std() or 1.0)
            X, errors = np.c_[np.ones(len(scores)), centered], labels - scores
            ridge = Ridge(_PULL, fit_intercept=False)
            ridge.fit(X[~held], errors[~held], others.relative_weights())
            refitted[held] = scores[held] + ridge.predict(X[held])
    return refitted


def _changed(logits: Array, change: Array) -> Array:
    return np.asarray((1 + change[0]) * logits + change[1:])


def _fit_softmax(logits: Array, rows: Predictions) -> Array:
    """The c = (s, o) that minimizes the log loss of softmax((1 + s) logits + o) + pull |c|^2 / 2.

    `logits` is (rows, classes), and c is (1 + classes,).
    """
    labels, weights = rows.labels, rows.relative_weights()[:, None]
    truth = weights * np.eye(logits.shape[1])[labels]

    def objective(change: Array) -> tuple[float, Array]:
        logs = special.log_softmax(_changed(logits, change), axis=1)
        excess = weights * np.exp(logs) - truth
        gradient = np.r_[(excess * logits).sum(), excess.sum(axis=0)] + _PULL * change
        loss = _PULL * change @ change / 2 - (truth * logs).sum()
        return loss / len(labels), gradient / len(labels)

    start = np.zeros(1 + logits.shape[1])
    return np.asarray(optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x)
