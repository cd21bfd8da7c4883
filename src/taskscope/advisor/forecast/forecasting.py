"""What more rows would do: the theory's learning curves, anchored on the measured scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from taskscope.advisor.forecast.caveats import caveats
from taskscope.advisor.forecast.curves import all_shapes, belief, linear, profiles, representatives
from taskscope.advisor.forecast.result import Forecast
from taskscope.advisor.forecast.scale import Scale
from taskscope.advisor.forecast.sources import COLUMNS, SourceForecaster
from taskscope.advisor.likelihoods.metrics import METRICS
from taskscope.advisor.model import AveragedModel
from taskscope.advisor.preparation.sample import Sample
from taskscope.core.arrays import Array
from taskscope.core.progress import track
from taskscope.core.seeds import Seed

if TYPE_CHECKING:
    from taskscope.advisor.decision.advice import Advice

MULTIPLES = np.array([1, 2, 3, 4, 5, 7, 10])
_DRAWS, _SHAPES_PER_SOURCE = 4000, 16
_SLOPE_ERROR = 0.4  # how far the log of a real fall in loss strays from the theory's
_REAL_FALL = 0.6  # of the theory's for the advised model, as measured on real tables
_TASK_SPREAD = 0.6  # how far the log losses of related tasks lie apart, before we see any
_FADING = 0.5  # 1 if the sources' knowledge adds to the target's like rows, 0 if it keeps its share


def make_forecast(
    advice: Advice, target: Sample, sources: Sequence[Sample], *, seed: Seed
) -> Forecast:
    """`sources` are in the order of `advice.sources`."""
    rng, metric, rows = np.random.default_rng(seed), METRICS[advice.metric], len(target)
    named = dict(zip(advice.sources.index, sources, strict=True))
    usable = {name: s for name, s in named.items() if s.comparable and s.varies}
    shapes = all_shapes(target, list(usable.values()), rng)
    if metric.name == "auc":  # a ranking needs neither an offset nor the right shrinkage
        shapes = replace(shapes, free_parameters=0)
    own, *others = profiles(target, list(usable.values()), rng)
    chances, curves = belief(own, others), shapes.losses(rows * MULTIPLES).base

    measured = metric.value(advice.scores.loc["alone", ["value", "low", "high"]].to_numpy(float))
    # No error on n rows shows only that the error rate is below about 1 / n.
    loss, low, high = np.maximum(measured, 0.5 / rows if metric.is_share else 1e-200)
    worst = {"auc": 0.5, "accuracy": 1.0}.get(metric.name, np.inf)  # an AUC below chance is luck
    loss = min(loss, worst)
    rates = target.responses.mean(axis=0) if advice.kind == "classification" else None
    scale = Scale.of(metric, loss, rates, advice.confidence)
    level, power = own.level(curves[:, 0]), metric.power
    peers = [power * np.log(other.level(curves[:, 0]) / level) for other in others if power]
    # The interval's upper arm allows for large errors that the sample missed. It sets the range,
    # but would give the sources too much weight in the level.
    least = (power or 0.5) * np.sqrt(2 / rows)
    error = max(abs(np.log(high / low)) / (2 * scale.z), least)
    usual = error if metric.is_share else np.clip(np.log(loss / low) / scale.z, least / 2, error)
    levels = _levels(float(usual), np.array(peers), rng)
    today = loss * np.median(levels) * (levels / np.median(levels)) ** (error / usual)

    growth = {"rows": rows * MULTIPLES}
    drawn = curves[rng.permutation(representatives(chances, _DRAWS))]
    for name, ratios in _curves(drawn, advice, scale, rng):
        losses = np.minimum(today[:, None] * ratios, worst)
        growth |= scale.ends(name, 1 - losses if metric.is_share else losses)
        growth |= scale.ends(f"{name}_change", 1 - ratios / ratios[:, :1])

    typical = representatives(chances, _SHAPES_PER_SOURCE)
    forecaster = SourceForecaster(shapes[typical], rows, scale, advice.margin)
    effects = {}
    for name, profile in track(list(zip(usable, others, strict=True)), "Forecasting"):
        source = advice.sources.loc[name]
        if np.isfinite(source[["low", "pooled_low", "pooled_high"]].to_numpy(float)).all():
            noise = float(np.median((profile.noise / own.noise).ravel()[typical]))
            units = linear(target).var(axis=0).sum() / linear(usable[name]).var(axis=0).sum()
            effects[name] = forecaster.forecast(source, noise, noise * units)
    agreement = (
        level / loss if metric.name in ("mse", "brier") and target.likelihood.link != "log" else 1.0
    )
    own_models = isinstance(advice.model, AveragedModel)
    return Forecast(
        metric=metric.name,
        confidence=advice.confidence,
        margin=advice.margin,
        target=pd.DataFrame(growth, index=pd.Index(MULTIPLES, name="multiple")),
        sources=pd.DataFrame(list(effects.values()), list(effects), COLUMNS, dtype=float),
        caveats=tuple(caveats(target, usable, metric.name, agreement, own_models)),
    )


def _curves(
    drawn: Array, advice: Advice, scale: Scale, rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """Draws of both models' losses, (draws, multiples), in units of today's loss alone."""
    value, error = scale.measured(*advice.gain)
    lead = np.exp(value + error * rng.standard_normal((len(drawn), 1)))
    slope = np.exp(_SLOPE_ERROR * rng.standard_normal((len(drawn), 1)))
    alone = drawn / drawn[:, :1]

    def forecast(curve: Array, share: float = 1.0) -> Array:
        losses = scale.to_metric(curve)
        falls = np.log(losses[:, :1] / losses)
        if advice.kind == "classification":
            # Normal classes separate exponentially fast, but no real loss falls faster than 1 / n.
            fastest = np.log(MULTIPLES) + 1e-12
            falls = fastest * np.tanh(falls / fastest)
        return np.asarray(losses[:, :1] * np.exp(-share * slope * falls))

    advised, unaided = _with_sources(alone, 1 / drawn[:, :1], lead), forecast(alone)
    yield "alone", unaided
    most = np.maximum(unaided, forecast(advised))  # a lead fades, and does not turn
    yield "advised", np.minimum(forecast(advised, _REAL_FALL), most)


def _levels(error: float, peers: Array, rng: np.random.Generator) -> Array:
    """Draws of today's true loss over the measured one, whose log has this standard `error`.

    A mean of squares is a scaled chi-square. `peers` are the log losses that the sources would
    have at the target's size. They give a heavy-tailed prior, which counts only if they agree.
    """
    grid = min(error, 1) * np.linspace(-6, 8, 2000)
    log_chance = -(grid + np.exp(-grid)) / error**2
    if peers.size:
        center = np.median(peers)
        squares = peers.size * (1.48 * np.median(np.abs(peers - center))) ** 2 + _TASK_SPREAD**2
        variance = squares / peers.size * (1 + 1 / peers.size)
        freedom = min(peers.size, 4)
        log_chance -= (freedom + 1) / 2 * np.log1p((grid - center) ** 2 / (freedom * variance))
    return np.asarray(np.exp(grid[rng.permutation(representatives(softmax(log_chance), _DRAWS))]))


def _with_sources(alone: Array, floor: Array, lead: Array) -> Array:
    """The advised curve, in units of today's loss alone. It starts at `lead`.

    The sources remove a share of the loss above the noise floor. As the target grows, what they
    know is worth less, because precisions add. A harm fades in proportion to the rows.
    """
    floor = np.minimum(floor, 0.98 * np.minimum(lead, 1))
    kept, left = (np.minimum(lead, 1) - floor) / (1 - floor), (alone - floor) / (1 - floor)
    curve = floor + (1 - floor) * left / (1 + left**_FADING * (1 / kept - 1))
    return np.asarray(curve * np.maximum(lead, 1) ** (1 / MULTIPLES))
