"""How a source's labels differ from the target's: reversed, shifted or meaningless."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy.special

from taskscope.advisor.averaging.design import ModelAverages, TargetDesign
from taskscope.advisor.learners.rows import dense
from taskscope.advisor.likelihoods import Likelihood
from taskscope.advisor.preparation.problem import Problem
from taskscope.advisor.preparation.sample import Sample
from taskscope.advisor.sources.clusters import best_recoding, explains
from taskscope.advisor.sources.fitting import correlation
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice, listing

_SURE = 0.85
_FEW_ROWS = 20
_ROWS_TO_EXPECT_SIGNAL = 150
_LEVEL_SHARE = 0.05  # of the label's variance: a smaller shift in level does not mislead


def find_reversed(averages: ModelAverages, rows: Array | None = None) -> Mask:
    """The sources whose labels run the wrong way, or name the target's classes differently.

    `averages` were fitted to `rows` of the target, by default all.
    """
    design, likelihood = averages.design, averages.design.target.likelihood
    rows = np.arange(len(design.target)) if rows is None else rows
    probabilities = averages.posterior.probabilities()[[-1]].toarray()[0]
    found = np.asarray(design.candidates.recodes @ probabilities > _SURE)
    values, labels = design.source_values()[:, rows], design.target.reduced[rows]
    for k, summary in enumerate(design.summaries.each if likelihood.is_recodable else ()):
        if not (summary and summary.informative and design.summaries.comparable[k]):
            continue
        # Against this source alone, in case better sources overshadow it. It can say nothing of
        # the rows of a class that it lacks.
        known = ~labels[:, ~summary.varied].any(axis=1)
        if known.sum() < 3:
            continue
        predicted = (
            likelihood.mean(values[k, known] - values[k, known].mean(axis=0)) @ likelihood.reduction
        )
        predicted, Y = (
            predicted - predicted.mean(axis=0),
            labels[known] - labels[known].mean(axis=0),
        )
        recoding = best_recoding(Y, predicted)
        as_given, recoded = correlation(Y, predicted), correlation(Y @ recoding, predicted)
        if explains(recoding, as_given, recoded, summary.correlation):
            odds = len(Y) * likelihood.degrees * (recoded**2 - max(as_given, 0) ** 2) / 2
            codings = math.lgamma(likelihood.width + 1) if likelihood.width > 2 else 0
            found[k] |= odds - codings > 4 and recoded > 0.4 * summary.correlation
    return found


def label_warnings(
    problem: Problem, design: TargetDesign, reversed_: Mask, verdicts: Sequence[str]
) -> list[Notice]:
    """Warnings of source labels that are reversed, unpredictable, offset or of another rule."""
    target, unrelated = problem.target, design.summaries.uninformative
    Y, every, values = target.responses, np.arange(len(target)), design.source_values()
    leveled = design.leveled_experts(every, every)
    found = []
    for k, (name, source) in enumerate(zip(problem.names, problem.sources, strict=True)):
        if not (source.comparable and (summary := design.summaries.each[k])):
            continue
        if reversed_[k]:
            found.append(Notice("reversed", name, _reversal(problem, name, leveled[k])))
            continue
        if unrelated[k] and len(source) >= _ROWS_TO_EXPECT_SIGNAL:
            message = (
                f"No model could predict the labels of {name} from its own features. Check that "
                "they belong to their rows."
            )
            found.append(Notice("no_signal", name, message))
            continue
        predicted = target.likelihood.mean(values[k] + summary.variation.intercepts)
        if len(source) and (
            shift := _level_shift(problem, source, predicted, leveled[k], summary.uncertainty)
        ):
            message = (
                f"For rows like the target's, {name} {shift}. Our model corrects for that, but "
                "plain concatenation would mislead: give this source an offset of its own."
            )
            found.append(Notice("offset", name, message))
        if verdicts[k] == "hurts" and (columns := _differing(problem, Y - leveled[k])):
            message = f"In {name} the label depends differently on {listing(columns)}."
            found.append(Notice("effect_differs", name, message))
    return found


def few_labels(name: str, likelihood: Likelihood, labels: Array) -> list[Notice]:
    """A warning if the target has few rows, few outside one class, or few events."""
    few_rows = f"only {len(labels)} labeled rows" if len(labels) < _FEW_ROWS else None
    scarce = likelihood.scarcity(labels) or few_rows
    message = f"{name} has {scarce}, so the scores and verdicts are rough."
    return [Notice("few_labels", name, message)] if scarce else []


def _reversal(problem: Problem, name: str, predicted: Array) -> str:
    classes, Y = problem.tasks.classes, problem.target.responses
    ending = "It gets weight 0. If its coding is a mistake, correct it and ask again."
    if problem.likelihood.width == 1:
        return f"The labels of {name} run the opposite way to the target's. {ending}"
    recoding = best_recoding(predicted - predicted.mean(axis=0), Y - Y.mean(axis=0))
    moved = [(a, b) for a, b in enumerate(recoding.argmax(axis=1)) if a != b]
    pairs = [f"its {classes[a]!r} looks like the target's {classes[b]!r}" for a, b in moved[:3]]
    detail = f": {', '.join(pairs)}" if pairs else ""
    return f"{name} seems to code the classes differently{detail}. {ending}"


def _level_shift(
    problem: Problem, source: Sample, predicted: Array, leveled: Array, uncertainty: float
) -> str | None:
    """How a source's level differs, if by more than chance and by enough to mislead."""
    Y, likelihood = problem.target.responses, problem.likelihood
    gaps = predicted.mean(axis=0) - Y.mean(axis=0)
    noise = (Y - leveled).var(axis=0)
    if not likelihood.has_dispersion:
        noise = np.maximum(noise, likelihood.variance(predicted).mean(axis=0))
    c = len(gaps) - 1 - int(np.abs(gaps[::-1]).round(9).argmax())
    error = noise[c] * ((1 + uncertainty) / len(Y) + 1 / len(source))
    if gaps[c] ** 2 < max(9 * error, _LEVEL_SHARE * Y[:, c].var()):
        return None
    if likelihood.width > 1 and (source.responses[:, c].mean() - Y[:, c].mean()) / gaps[c] < 0.5:
        return None  # its model confuses the classes here; their rates are alike
    return likelihood.describe_gap(predicted.mean(axis=0), Y.mean(axis=0), c, problem.tasks.classes)


def _differing(problem: Problem, residuals: Array) -> list[str]:
    """The columns that best explain the errors of a source's model on the target, in turn."""
    columns = problem.encoder.columns
    X = dense(problem.target.rows.transformed[:, : len(columns)])
    X, residuals = X - X.mean(axis=0), residuals - residuals.mean(axis=0)
    threshold = -scipy.special.ndtri(0.005 / max(X.shape[1] * residuals.shape[1], 1))
    named: list[str] = []
    for _ in range(3 if columns else 0):
        lengths = np.sqrt((X**2).sum(axis=0)) + 1e-6
        z = np.abs(X.T @ residuals) / lengths[:, None] / (residuals.std(axis=0) + 1e-100)
        best = int(z.max(axis=1).argmax())
        if z.max() < threshold:
            break
        if columns[best].name not in named:
            named.append(columns[best].name)
        axis = X[:, best] / lengths[best]
        X, residuals = X - np.outer(axis, axis @ X), residuals - np.outer(axis, axis @ residuals)
    return named
