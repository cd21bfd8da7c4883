"""How a source's labels differ from the target's: reversed, shifted or meaningless.

Also which class the card is about, and whether the horizon lies past the follow-up.
"""

import math
from itertools import islice

import numpy as np
import scipy.special

from taskscope.advice.analysis import Analysis
from taskscope.advice.preparation.problem import Problem
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice, listing, notices
from taskscope.core.search import forward_selection
from taskscope.data.tasks import TaskSet
from taskscope.engine.laplace import Observed, fit_intercepts
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.relations import ROWS_TO_EXPECT_SIGNAL, best_recoding
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.subsets import reliance

_FEW_ROWS = 20
_LEVEL_SHARE = 0.05  # of the label's variance: a smaller shift in level does not mislead
_SURE = 4  # a log Bayes factor


def find_reversed(analysis: Analysis, k: int = -1) -> Mask:
    """The sources whose labels run the wrong way, or name the target's classes differently, by the
    k-th fit: against a cluster that the target follows, or against the target's own labels."""
    fit, target = analysis.fitted.fits[k], analysis.problem.target
    prior, likelihood = fit.prior, target.likelihood
    found = np.zeros(len(analysis.problem.names), dtype=bool)
    if fit.single is None:
        return found
    if prior.main:
        relations = prior.main.tasks.relations
        factors = np.r_[fit.advised.solution.factors[0, : len(prior.leads)], 0]
        factors = factors[reliance(fit)[0][: len(relations.cluster)]]
        factors = np.where(relations.cluster, 0, factors)
        turned = relations.recoded if likelihood.width > 1 else relations.recoded != (factors < 0)
        sure = relations.loading > 0.5 * relations.unit  # doubt of the sign shrinks a loading
        found[prior.places[: len(factors)]] = turned & sure & (np.abs(factors) > 0.3)
    rows = fit.train[spaced(len(fit.train), 2000)]
    if not target[rows].varies:
        return found
    Y = Observed.of(target[rows]).derivatives(np.zeros((len(rows), likelihood.width)))[0]
    for place, values in zip(prior.places, analysis.pieces[k].single[:, rows], strict=True):
        recoding, as_given, recoded = _recoding(values, Y)
        # Among many classes some permutation always fits better, so it must either rescue labels
        # that matched nothing, or be a small swap.
        moved, codings = len(recoding) - recoding.trace(), math.lgamma(likelihood.width + 1)
        odds = len(Y) * likelihood.degrees * (recoded**2 - max(as_given, 0) ** 2) / 2 - codings
        rescued = recoded > 0 and as_given < recoded * (0.85 if moved <= 3 else 0.2)
        found[place] |= odds > _SURE and rescued and not 0 < analysis.sizes[1 + place] < _FEW_ROWS
    return found


def _recoding(values: Array, Y: Array) -> tuple[Array, float, float]:
    """The best other coding of function values, and their correlation with Y before and after."""
    values, Y = values - values.mean(axis=0), Y - Y.mean(axis=0)
    matches = values.T @ Y / (np.linalg.norm(values) * np.linalg.norm(Y) + 1e-300)
    recoding = best_recoding(matches)
    return recoding, float(matches.trace()), float((matches * recoding).sum())


def label_warnings(analysis: Analysis, reversed_: Mask, harmful: Mask) -> list[Notice]:
    """Warnings of source labels that are reversed, unpredictable, offset or of another rule. The
    last is looked for in those that are `harmful` when pooled whole."""
    problem, prior, found = analysis.problem, analysis.prior, []
    rows = spaced(len(problem.target), 2000)
    target, likelihood = problem.target[rows], problem.likelihood
    observed, tables = Observed.of(target, prior.offset), prior.main.tasks if prior.main else None
    singles = zip(prior.places, analysis.pieces[-1].single[:, rows], strict=True)
    for own, (k, values) in enumerate(singles):
        name = problem.names[k]
        if reversed_[k]:
            found.append(Notice("reversed", name, _reversal(problem, name, values, target)))
        if reversed_[k] or tables is None or own >= len(tables.spans) or not target.varies:
            continue
        if not tables.relations.signal[own] and len(problem.tables[k]) >= ROWS_TO_EXPECT_SIGNAL:
            message = (
                f"No model could predict the labels of {name} from its own features. Check that "
                "they belong to their rows."
            )
            found.append(Notice("no_signal", name, message))
            continue
        leveled = likelihood.mean(prior.offset + values + fit_intercepts(observed, values))
        predicted = likelihood.mean(tables.intercepts[own] + analysis.pieces[-1].own[own, rows])
        if shift := _level_shift(problem, target, problem.tables[k], predicted, leveled):
            shift += " per unit of exposure" * bool(problem.tasks.exposure)
            message = f"For rows like the target's, {name} {shift}. Our model allows for that."
            found.append(Notice("offset", name, message))
        if harmful[k] and (columns := _differing(problem, target, target.responses - leveled)):
            message = f"In {name} the label depends differently on {listing(columns)}."
            found.append(Notice("effect_differs", name, message))
    return found


def few_labels(
    name: str, likelihood: Likelihood, labels: Array, groups: Array | None = None
) -> list[Notice]:
    """A warning if the target has few rows or groups, few outside one class, or few events."""
    count = len(labels if groups is None else np.unique(groups))
    few = f"only {count} {'labeled rows' if count == len(labels) else 'groups of labeled rows'}"
    scarce = likelihood.scarcity(labels) or (count < _FEW_ROWS and few)
    message = f"{name} has {scarce}, so the scores and verdicts are rough."
    return [Notice("few_labels", name, message)] if scarce else []


def _reversal(problem: Problem, name: str, values: Array, target: Sample) -> str:
    classes = problem.tasks.classes
    ending = "It gets weight 0. Check its coding."
    if problem.likelihood.width == 1:
        against = "the target's, or to those of the sources that it follows"
        return f"The labels of {name} seem to run the opposite way to {against}. {ending}"
    recoding = _recoding(values, target.responses)[0] if len(target) else np.eye(len(classes))
    moved = [(a, b) for a, b in enumerate(recoding.argmax(axis=1)) if a != b]
    pairs = [f"its {classes[a]!r} looks like the target's {classes[b]!r}" for a, b in moved[:3]]
    detail = f": {', '.join(pairs)}" if pairs else ""
    return f"{name} seems to code the classes differently{detail}. {ending}"


def _level_shift(
    problem: Problem, target: Sample, source: Sample, predicted: Array, leveled: Array
) -> str | None:
    """How a source's level differs, if by more than chance and by enough to mislead."""
    Y, likelihood = target.responses, problem.likelihood
    known = likelihood.known(target.labels)  # rows that entered late outlived many others
    weights, theirs = target.response_weights, source.response_weights
    counts = weights[:, None] * (np.ones_like(Y) if known is None else known + 1e-9)
    level, rows = np.average(Y, 0, counts), counts.sum(axis=0) ** 2 / (counts**2).sum(axis=0)
    gaps, noise = np.average(predicted, 0, weights) - level, (Y - leveled).var(axis=0)
    if (seen := likelihood.known(source.labels)) is not None:  # only as far as it was followed
        gaps *= seen.any(axis=0)
    if not likelihood.has_dispersion:
        noise = np.maximum(noise, likelihood.variance(predicted).mean(axis=0))
    c = len(gaps) - 1 - int(np.abs(gaps[::-1]).round(9).argmax())
    # A person's rows may all be off together.
    ours, each = np.bincount(target.people).mean(), np.bincount(source.people, theirs)
    error = noise[c] * (ours / rows[c] + each @ each / each.sum() ** 2)
    if gaps[c] ** 2 < max(9 * error, _LEVEL_SHARE * Y[:, c].var()):
        return None
    if (
        likelihood.width > 1
        and (np.average(source.responses, 0, theirs) - level)[c] / gaps[c] < 0.5
    ):
        return None  # its model confuses the classes here; their rates are alike
    return likelihood.describe_gap(level + gaps, level, c, problem.tasks.classes)


def _differing(problem: Problem, target: Sample, residuals: Array) -> list[str]:
    """The columns that best explain the errors of a source's model on the target, in turn."""
    columns = problem.encoder.columns
    X = target.rows.table[:, : len(columns)]
    Z = target.weights[:, None] * (residuals - np.average(residuals, 0, target.weights))
    Z /= Z.std(axis=0) + 1e-100
    degrees = problem.likelihood.degrees
    least = scipy.special.chdtri(degrees, 0.01 / max(len(columns), 1)) * Z.shape[1] / degrees
    steps = islice(forward_selection(X - X.mean(axis=0, dtype=float), Z), 3)
    return list(dict.fromkeys(columns[place].name for place, gain in steps if gain > least))


def positive_note(tasks: TaskSet) -> tuple[Notice, ...]:
    text = tasks.positive is not None and (
        f"Risks, calibration and recall are about finding {tasks.classes[tasks.positive]!r} in "
        f"{tasks.label!r}; positive= names another class."
    )
    return notices({"positive": text})


def beyond_follow_up(tasks: TaskSet) -> list[Notice]:
    target = tasks.target
    if tasks.horizon is None or not 0 < target.labels.max(initial=0) < tasks.horizon:
        return []
    message = (
        f"No row of {target.name} was followed up to the horizon {tasks.horizon:g}. Past its "
        "follow-up, curves are extrapolated or taken from the sources, and the scores cannot judge "
        "them. Give an earlier horizon=."
    )
    return [Notice("extrapolated", target.name, message)]
