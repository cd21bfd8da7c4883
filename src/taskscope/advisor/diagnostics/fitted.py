"""Notes on sources that came as fitted models: what went unchecked, and how to recalibrate."""

from __future__ import annotations

import numpy as np

from taskscope.advisor.learners.glm import NormalPrior, fit_glm, null_dispersion
from taskscope.advisor.preparation.problem import Problem
from taskscope.advisor.preparation.sample import Known, Sample
from taskscope.core.errors import Notice, listing

_FEWEST_LABELS = 10


def fitted_notes(problem: Problem) -> list[Notice]:
    """One note on the checks that need rows, and one for each fitted source to recalibrate."""
    if not problem.fitted:
        return []
    message = (
        f"{listing([source.name for source in problem.fitted])} came without rows, so overlap with "
        "the target, units, codes for missing values, and shared people or times went unchecked. "
        "If one was fitted to the target's own rows, its gain is overstated."
    )
    notes = [Notice("unchecked", None, message)]
    for name, source in zip(problem.names, problem.sources, strict=True):
        if (
            source.known
            and source.comparable
            and (how := _recalibration(problem.target, source.known))
        ):
            message = f"To recalibrate {name} by itself, use {how}. Our model does so already."
            notes.append(Notice("recalibration", name, message))
    return notes


def _recalibration(target: Sample, known: Known) -> str:
    """The intercept and slope of the labels on the model's predictions, under a weak prior."""
    likelihood, labels = target.likelihood, target.labels
    if len(target) < _FEWEST_LABELS or target.rows.external is None:
        return ""
    values = target.rows.external[:, known.place]
    level = values.mean(axis=0)
    noise = null_dispersion(likelihood, labels, target.weights)
    if likelihood.is_conjugate:
        noise = float(np.var(labels - values)) + 1e-6 * noise
    spread = 1e3 * (np.sqrt(noise) + np.abs(level).max()) if likelihood.is_conjugate else 3.0
    prior = NormalPrior.single(known.intercepts + level, float(spread), np.ones(1), 1.0)
    fit = fit_glm(likelihood, labels, target.weights / noise, (values - level)[None, None], prior)
    slope, error = fit.slopes.item(), fit.slope_precision.item() ** -0.5
    intercepts = fit.intercepts[0, 0] - slope * level
    sure = f"the slope's standard error is {error:.2f}"
    if likelihood.intercepts > 1:
        return f"a slope of {slope:.2f} on its scores, and new intercepts ({sure})"
    if likelihood.link == "identity":
        origin = likelihood.prediction(np.zeros((1, 1))).item()
        intercept = intercepts.item() + (1 - slope) * origin
        return f"{intercept:.4g} + {slope:.3f} x its prediction ({sure})"
    unit = (
        0.0 if likelihood.link == "logit" else np.log(likelihood.prediction(np.ones((1, 1))).item())
    )
    link = likelihood.link
    return (
        f"{link} = {intercepts.item() + (1 - slope) * unit:.3f} + {slope:.3f} x its {link} ({sure})"
    )
