"""Notes on sources that came as fitted models: what went unchecked, and how to recalibrate."""

import numpy as np

from taskscope.advice.analysis import Analysis
from taskscope.core.errors import Notice, listing
from taskscope.engine.conditioning import condition
from taskscope.engine.laplace import Observed
from taskscope.engine.prior import Design, Known
from taskscope.engine.sample import Sample
from taskscope.engine.target import Covariances, Stories

_FEWEST_LABELS = 10


def fitted_notes(analysis: Analysis) -> list[Notice]:
    """One note on the checks that need rows, and for each source what it lacks and how to
    recalibrate it."""
    if not (problem := analysis.problem).fitted:
        return []
    message = (
        f"{listing([source.name for source in problem.fitted])} came without rows, so overlap with "
        "the target, units, codes for missing values, and shared people or times went unchecked. "
        "If one was fitted to the target's own rows, its gain is overstated."
    )
    notes = [Notice("unchecked", None, message)]
    names = problem.names[len(problem.tables) :]
    for place, (name, source) in enumerate(zip(names, problem.fitted, strict=True)):
        known, noise = analysis.prior.known[place], analysis.fitted.final.advised.noise
        matched = source.matched(list(problem.tasks.target.untouched))
        if lacking := [column for column in source.columns if column not in matched]:
            message = f"{name} gets no value for {listing(lacking)}; rename= matches another name."
            notes.append(Notice("columns_lacking", name, message))
        comparable = source.is_comparable(problem.likelihood)
        if comparable and (how := _recalibration(problem.target, place, known, noise)):
            message = f"To recalibrate {name} by itself, use {how}. Our model does so already."
            notes.append(Notice("recalibration", name, message))
    return notes


def _recalibration(target: Sample, place: int, known: Known, noise: float) -> str:
    """The intercept and slope of the labels on the model's predictions, under a weak prior."""
    likelihood = target.likelihood
    if len(target) < _FEWEST_LABELS or target.rows.external is None or not target.varies:
        return ""
    one, values = np.ones((1, 1)), target.rows.external[None, :, place]
    dispersion = noise if likelihood.has_dispersion else None
    stories = Stories(one, one, 1e3 * one[0], one[0], 0 * one, dispersion)
    observed, design = Observed.of(target, known.intercepts), Design(values[0, :, :0], values)
    fit = condition(target, observed, design, (Covariances(one[:, :0], one), stories))
    slope, error = fit.solution.factors.item(), np.sqrt(fit.average.covariance.item() * fit.noise)
    intercepts = fit.offset + fit.solution.level[0]
    sure = f"the slope's standard error is {error:.2f}"
    if likelihood.intercepts > 1:
        return f"a slope of {slope:.2f} on its scores, and new intercepts ({sure})"
    if likelihood.link == "identity":
        origin = likelihood.prediction(np.zeros((1, 1))).item()
        intercept = intercepts.item() + (1 - slope) * origin
        return f"{intercept:.4g} + {slope:.3f} x its prediction ({sure})"
    link = likelihood.link
    unit = 0.0 if link == "logit" else np.log(likelihood.prediction(np.ones((1, 1))).item())
    intercept = intercepts.item() + (1 - slope) * unit
    return f"{link} = {intercept:.3f} + {slope:.3f} x its {link} ({sure})"
