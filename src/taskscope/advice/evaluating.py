"""Score a fitted model on newly labeled rows, against what was promised of it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from taskscope.advice.card.building import scored_card
from taskscope.advice.card.calibration import observed_and_expected
from taskscope.advice.card.metrics import loss_interval, metric_table
from taskscope.advice.card.result import ModelCard
from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.preparation.problem import Problem
from taskscope.core.arrays import Array
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import check_settings
from taskscope.core.errors import InputError, Notice, counted, listing, notices
from taskscope.core.plain import Result
from taskscope.core.seeds import generator
from taskscope.data.encoding import EncodedColumn
from taskscope.data.options import ReadOptions
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks import Kind
from taskscope.engine.likelihoods import choose_likelihood
from taskscope.engine.likelihoods.metrics import METRICS, Metric
from taskscope.model.labeled import Labeled, read_labeled
from taskscope.model.model import AveragedModel, Model
from taskscope.model.posterior import FEWEST_ROWS, Promise, row_hashes
from taskscope.model.storage.model_file import load_model
from taskscope.model.updating import repeats

_ASSUMED_ROWS = 30  # behind a model that does not say
_SHIFTED, _FALSE_SHIFTS = 0.25, 0.01  # in standard deviations; and the chance, over all columns
_FAR_OFF = np.log(1.5)  # of a rate, a hazard or the odds


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(Result):
    """How a model does on newly labeled rows.

    Attributes
    ----------
    rows, judged
        How many are labeled; and how many of those the promise and `shift` are about, which for the
        model of a piece of advice are its target's.
    card
        The parts of a model card that need only predictions. `metrics` and `calibration` are its.
    within_promise
        False if the loss is higher than was promised, by more than chance explains. None if
        nothing was promised.
    promise
        The rows `promised` and `found`: `value`, `low` and `high` of the `metric`, at 95%.
    shift
        By input column, largest first: the `difference` of the new rows' mean from the fitted
        rows', in standard deviations; of which `part` (a level, or being missing); and whether it
        has `shifted`, by over a quarter and beyond chance.
    """

    _page = "advice.evaluation"
    _left_out = ("model",)

    label: str
    kind: Kind
    rows: int
    judged: int
    metric: str
    confidence: float
    within_promise: bool | None
    promise: pd.DataFrame
    card: ModelCard
    shift: pd.DataFrame
    warnings: tuple[Notice, ...]
    notes: tuple[Notice, ...]
    model: Model = field(repr=False)

    @property
    def metrics(self) -> pd.DataFrame:
        return self.card.metrics

    @property
    def calibration(self) -> pd.DataFrame:
        return self.card.calibration

    def to_dict(self) -> dict[str, Any]:
        tables = {"promise": self.promise.to_dict("index"), "shift": self.shift.to_dict("index")}
        return self._plain(card=self.card.to_dict(), **tables)


def evaluate(
    model: Model | str | os.PathLike[str],
    rows: Any,
    /,
    *,
    label: str | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Evaluation:
    """Score a model on newly labeled rows, and say whether its error is as was promised.

    Parameters
    ----------
    model
        The model of a piece of advice or of a survey, or the folder that it was saved in.
    rows
        A frame or a file, with the label and whatever went with it in the fit, such as the event.
    label
        The label's column, if it has another name than in the fit.
    confidence, seed
        Of the card's intervals.
    **options
        How to read the rows, as for `predict`.
    """
    check_settings(confidence=confidence, seed=seed, jobs=None)
    folder = None
    if isinstance(model, str | os.PathLike):
        folder = Path(model).parent if Path(model).is_file() else Path(model)
        model = load_model(model)
    if not isinstance(model, Model):
        raise InputError("Give evaluate a model, such as advice.model, or its saved folder.")
    before = model._promise or _stated_promise(model, folder)
    new = read_labeled(model, rows, label, options)
    task = new.task
    if len(task.labels if task.groups is None else np.unique(task.groups)) < FEWEST_ROWS:
        raise InputError(f"Scoring takes at least {FEWEST_ROWS} labeled rows or groups. Add more.")
    covered = np.flatnonzero((new.owners == 0) | model._serves_all)  # by the promise
    with one_blas_thread():
        if isinstance(model, AveragedModel):
            likelihood, means = model._predictor.likelihood, model._expected(new.encoded)
        else:
            likelihood = choose_likelihood(new.tasks)
            means = likelihood.from_estimator(model._respond(rows, options)[0][task.positions])
        own: dict[str, Any] = {"groups": task.groups, "positive": model._about}
        own["nonnegative"] = likelihood.link == "log" or model.kind == "share"
        scored = HeldOutRows.of_task(likelihood, task, model._classes, means, **own)
        card = scored_card(scored, metric_table(scored, confidence, seed), confidence)
        promise, within = _judged(before, new.owners[covered], scored, covered)
    shift = _shift(before, new.take(covered), model._encoder.columns)
    shifted, known = list(shift.index[shift["shifted"]]), 0
    if isinstance(model, AveragedModel) and model._posterior:
        hashes = row_hashes(new.encoded, task, new.names.tolist())[covered]
        known = int(repeats(model._posterior, hashes).sum())
    fitted = "the fitted ones" if model._promise else "the fitted ones of all tasks together"
    texts = {
        "no_promise": within is None
        and "A promise takes 5 rows of the model's own task, and a held-out score from a fit with "
        "5 labels. For a shareable or older model, give its whole folder, which has that score.",
        "shifted_columns": shifted
        and f"The new rows differ from {fitted} in {listing(shifted)}. Check that they mean "
        "the same.",
        "level": likelihood.link != "identity" and _far_off(scored, card),
        "fitted_rows": known
        and f"The model has learned {counted(known, 'row')} of these, which flatters it.",
    }
    return Evaluation(
        label=new.tasks.label,
        kind=model.kind,
        rows=len(task.labels),
        judged=len(covered),
        metric=before.metric if before else likelihood.metrics[0],
        confidence=confidence,
        within_promise=within,
        promise=promise,
        card=card,
        shift=shift,
        warnings=(*(one for one in new.notices if one.code in WARNING_CODES), *notices(texts)),
        notes=tuple(one for one in new.notices if one.code not in WARNING_CODES),
        model=model,
    )


def _far_off(rows: HeldOutRows, card: ModelCard) -> str:
    """A warning, if the calibration intercept is surely far from 0."""
    low, high = card.calibration.loc["intercept", ["low", "high"]]
    if np.isnan(low):  # with no event it is infinite, and 0 events rule out a mean above 3.7
        gap = np.subtract(*observed_and_expected(rows)).sum()
        low = high = np.sign(gap) * np.log(max(abs(gap) / 3.7, 1))
    what = "predictions" if card.positive is None else f"probabilities of {card.positive!r}"
    what, side = what if rows.events is None else "predicted risks", "low" if low > 0 else "high"
    text = f"The {what} are far too {side} on average. Check the new rows, and update the model."
    return text if max(low, -high) > _FAR_OFF else ""


def promise_of(
    metric: str, scores: Array, confidence: float, fit: Problem | None = None
) -> Promise:
    """From the advised model's value, low and high at this `confidence`, and the target's rows."""
    loss, high = 1 - scores[:2] if METRICS[metric].is_share else scores[[0, 2]]
    high = loss + (high - loss) * ndtri(0.975) / ndtri((1 + confidence) / 2)
    dense, size = np.zeros((1, 0)) if fit is None else fit.encoded[0].dense, 1.0
    if fit is not None and len(fit.target):
        size = Promise.sizes_of(fit.likelihood, fit.target.labels).mean()
    return Promise.of(metric, np.array([loss]), np.array([high]), [dense], [size])


def _stated_promise(model: Model, folder: Path | None) -> Promise | None:
    """For a model that keeps none: the score in its folder's advice, and the means and spreads that
    it scales by. Without the advice, it is taken to have had few rows."""
    if not isinstance(model, AveragedModel):
        return None
    metric, rows = model._predictor.likelihood.metrics[0], _ASSUMED_ROWS
    found = promise_of(metric, np.full(3, np.nan), 0.95)
    with suppress(OSError, ValueError, LookupError, TypeError):
        advice = json.loads((folder / "advice.json").read_bytes()) if folder else {}
        scores = np.array([advice["scores"]["advised"][k] for k in ("value", "low", "high")], float)
        found = promise_of(advice["metric"], scores, advice["confidence"])
        rows, more = int(advice["rows"]), max((model._disclosure or {}).get("loss", 1), 1)
        # A shareable folder states the full model's score.
        found = replace(found, losses=more * found.losses, highs=more * found.highs)
    scaler, unknown = model._scaler, np.full(len(model._encoder.columns), np.nan)
    center, spread = (np.r_[one, unknown][None] for one in (scaler.center, scaler.scale))
    return replace(found, rows=np.array([rows]), center=center, spread=spread)


def _judged(
    promise: Promise | None, owners: Array, rows: HeldOutRows, covered: Array
) -> tuple[pd.DataFrame, bool | None]:
    """The promise is broken if the 95% interval for the rise in the loss lies above 0, and luck
    does not explain it. That end comes from those of the two losses (Zou and Donner, 2008)."""
    table = pd.DataFrame(np.nan, ["promised", "found"], ["value", "low", "high"])
    if promise is None or len(covered) < FEWEST_ROWS:
        return table, None
    metric = METRICS[promise.metric]
    rows = rows.take(covered)
    tasks, codes = np.unique(owners, return_inverse=True)
    # With too few rows of its own, a task has the promise of a new one, from the other tasks.
    promise = promise.take(np.where(promise.rows[tasks] < FEWEST_ROWS, -1, tasks))
    shares = np.bincount(codes, rows.precision) / rows.precision.sum()
    sizes = np.bincount(codes, Promise.sizes_of(rows.likelihood, rows.encoded)) / np.bincount(codes)
    if rows.events is None:  # a rate from less exposure or fewer trials is noisier by at most this
        more = np.maximum(promise.sizes / sizes, 1) ** (0.5 if metric.name == "mae" else 1)
    else:  # a shorter follow-up holds less of the loss, which rests on as few of the fitted events
        more = np.maximum(sizes, 1e-3) / np.maximum(promise.sizes, 1e-3)
    promise = replace(promise, losses=more * promise.losses, highs=more * promise.highs)
    behind = np.where(promise.rows < FEWEST_ROWS, 1e12, promise.rows)
    count, losses = 1 / (shares**2 / behind).sum(), np.maximum(promise.losses, promise.highs / 100)
    # The tasks' errors add on the logarithm: else the long tail of one small task hides any rise.
    logs = np.log((promise.highs + 1e-300) / (losses + 1e-300)) / stdtrit(behind - 1, 0.975)
    errors = shares * losses * logs / np.sqrt(np.minimum(more, 1))
    error = np.linalg.norm(errors) / (shares @ losses + 1e-300)
    promised, found = shares @ promise.losses, loss_interval(rows, metric)
    reach = shares @ losses * np.exp(stdtrit(count - 1, 0.975) * error) - promised
    values = np.array([[promised, np.nan, promised + reach], found])
    table[:] = 1 - values[:, [0, 2, 1]] if metric.is_share else values
    if np.isnan(reach) or (metric.name == "auc" and not np.ptp(rows.labels)):
        return table, None
    if found[0] - promised <= np.hypot(found[0] - found[1], reach):
        return table, True
    return table, bool(promised >= _luckiest(rows, metric, count))


def _luckiest(rows: HeldOutRows, metric: Metric, count: float) -> float:
    """The loss that `count` other rows like these fall below in one case of 100.

    Rows that lack the rare large losses show a low mean and a low spread, so the promise cannot
    know of them. The new rows can. Dirichlet weights of n / (n + m) each give their mean the
    variance of the difference between the means of n and of m rows, and keep its skew.
    """
    labels, shape = rows.resampled(0), count / (count + len(rows.labels))
    size = len(labels.resampled.shares), rows.groups.max() + 1
    shares = generator(0).gamma(shape, size=size)[:, rows.groups] * labels.observed.shares
    drawn = replace(labels.resampled, shares=shares / shares.sum(axis=1)[:, None])
    return float(np.quantile(metric.losses(rows.means[None], drawn), 0.01))


def _shift(before: Promise | None, new: Labeled, columns: Sequence[EncodedColumn]) -> pd.DataFrame:
    """Two-sample t-tests with Bonferroni's correction, against the same mix of the fitted tasks."""
    owners, dense = new.owners, new.encoded.dense
    parts = [c.level or "missing" * (c.role == "category") for c in columns]
    index = pd.Index([column.name for column in columns] * 2, name="column")
    table = pd.DataFrame({"part": parts + ["missing"] * len(columns)}, index)
    table = table.assign(difference=np.nan, shifted=False)
    if before is not None and (known := before.rows[owners] >= FEWEST_ROWS).sum() >= FEWEST_ROWS:
        tasks, sizes = np.unique(owners[known], return_counts=True)
        before, (center, spread, count) = before.take(tasks), Promise.columns(dense[known])
        present = 1 - np.nan_to_num(before.center[:, len(columns) :]).clip(0, 1)
        present = np.hstack([present, np.ones_like(present)])
        shares = sizes[:, None] * present / (sizes @ present + 1e-300)
        usual = (shares * before.center).sum(axis=0)
        variance = (shares * (before.spread**2 + (before.center - usual) ** 2)).sum(axis=0)
        seen = np.maximum(before.rows[:, None] * present, 1)
        fitted = 1 / ((shares**2 / seen).sum(axis=0) + 1e-9)
        if new.task.groups is not None:
            alike = _design_effects(dense[known], new.task.groups[known])
            count, fitted = count / alike, fitted / alike
        unit = np.sqrt((spread**2 + variance) / 2)
        unit = np.where(unit > 0, unit, 0.2 * np.abs(center)) + 1e-300  # constants are rounded too
        gaps = np.where((count > 0) & present.any(axis=0), (center - usual) / unit, np.nan)
        errors = np.sqrt(np.maximum(spread**2, variance) * (1 / np.maximum(count, 1) + 1 / fitted))
        level = -stdtrit(np.maximum(count + fitted - 2, 1), _FALSE_SHIFTS / (2 * len(count) or 1))
        table["difference"] = gaps
        table["shifted"] = np.abs(gaps) > np.maximum(_SHIFTED, level * errors / unit)
    table = table.dropna().iloc[lambda own: np.lexsort((-own["difference"].abs(), ~own["shifted"]))]
    return table[~table.index.duplicated()]


def _design_effects(dense: Array, groups: Array) -> Array:
    """For each of `Promise.columns`, how many rows tell as much of its mean as one independent row
    does, since a person's rows are alike (Kish). One that does not vary is taken for a person's."""
    values = pd.DataFrame(np.c_[dense, np.isnan(dense)])
    centered, sizes = values - values.mean(), np.bincount(groups)
    effects = (centered.groupby(groups).sum() ** 2).sum() / (centered**2).sum()
    return np.asarray(effects.fillna(sizes @ sizes / len(groups)).clip(lower=1))
