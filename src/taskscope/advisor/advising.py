"""The main job: tasks in, advice out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from taskscope.advisor.advice import Advice
from taskscope.advisor.checks.columns import column_warnings
from taskscope.advisor.checks.labels import (
    few_labels,
    find_reversed,
    find_unrelated,
    label_warnings,
)
from taskscope.advisor.checks.leakage import label_leaks
from taskscope.advisor.forecast.forecasting import make_forecast
from taskscope.advisor.judging.amounts import source_table, worth
from taskscope.advisor.judging.metrics import Metric, choose_metric
from taskscope.advisor.judging.trial import Trial, run_trial
from taskscope.advisor.judging.validation import validate
from taskscope.advisor.learners.learner import check_estimator
from taskscope.advisor.learners.trial import run_learner_trial
from taskscope.advisor.model import AveragedModel, Model
from taskscope.advisor.model_file import CANNOT_STORE
from taskscope.advisor.recommendation import recommend
from taskscope.advisor.remainders import sampling_notes
from taskscope.advisor.samples import Problem, prepare
from taskscope.advisor.target.hearing import Hearing
from taskscope.core.arrays import Array, Mask
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError, Notice
from taskscope.core.settings import check_settings
from taskscope.core.verdicts import Interval
from taskscope.data.options import DataOptions
from taskscope.data.tasks import Kind
from taskscope.data.tasks.loading import Request, align_tasks
from taskscope.data.tasks.streaming import load_sampled


@takes_scheduler
def advise(
    data: Any,
    sources: Any = None,
    /,
    *,
    label: str | None = None,
    task: str | None = None,
    target: Any = None,
    kind: Kind | None = None,
    group: str | None = None,
    time: str | None = None,
    ignore: str | Sequence[str] = (),
    auxiliary: str | Sequence[str] = (),
    metric: str | None = None,
    confidence: float = 0.95,
    margin: float = 0.01,
    estimator: Any = None,
    forecast: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
    **options: Unpack[DataOptions],
) -> Advice:
    """Say which sources help the target and how much of each to use, and fit the model.

    Parameters
    ----------
    data
        The target's table, or with `task` one table of all tasks: a pandas, polars or Arrow
        frame, or the path of a file or of a folder of Parquet files.
    sources
        The other tables, as a dict by name or as a list.
    label
        The column to predict. Required.
    task, target
        For one table of all tasks: the column that names the tasks, and the one that matters.
    kind
        "regression" or "classification"; guessed from the labels if absent.
    group
        A column that names a person, whose rows then stay together in all tasks.
    time
        A column of times. Validation then runs forwards, with no source row from the future.
    ignore
        Columns that are no features.
    auxiliary
        Further label columns of the target's table, each of which becomes a source.
    metric
        "mse" (default) or "mae"; for classes "brier" (default), "log_loss", "auc" or "accuracy".
    confidence
        The level of each source's intervals.
    margin
        A gain smaller than this is negligible.
    estimator
        A scikit-learn estimator or Pipeline to advise for, in place of our own models.
    forecast
        Also forecast the loss with more target labels, or with larger sources.
    seed, jobs
        The same seed gives the same advice at any number of jobs. -1 uses every core.
    scheduler
        The address of a Dask scheduler, or a Dask client, to spread the work over its cluster.
    **options
        How to read and align the tables, such as `text`, `encoder`, `label_map` or `sheet`.

    Raises
    ------
    InputError
        For any mistake in the input.
    """
    if label is None:
        hint = f" Did you mean label={target!r}?" if task is None and target is not None else ""
        raise InputError(f"Name the column to predict with label=.{hint}")
    check_settings(confidence=confidence, margin=margin, seed=seed, jobs=jobs)
    request = Request.of(
        label=label,
        task=task,
        target=target,
        kind=kind,
        group=group,
        time=time,
        ignore=ignore,
        auxiliary=auxiliary,
        **options,
    )
    if estimator is None:
        tasks = load_sampled(data, sources, request, seed=seed, jobs=jobs)
    else:
        tasks = align_tasks(*request.split(data, sources), request)
    scoring = choose_metric(metric, tasks.target.kind)
    if estimator is not None:
        check_estimator(estimator, tasks.target.kind)
    # The matrices are small, so threads inside them cost more than they save. One thread also
    # makes the rounding, and so the advice, the same on any number of cores.
    with threadpool_limits(1, "blas"):
        problem = prepare(tasks, jobs)
        advice = _advise(problem, scoring, estimator, confidence, margin, seed, jobs)
        if forecast:
            ahead = make_forecast(advice, problem.target, problem.sources, seed=seed)
            advice = replace(advice, forecast=ahead)
    return advice


def _advise(
    problem: Problem,
    metric: Metric,
    estimator: Any,
    confidence: float,
    margin: float,
    seed: int,
    jobs: int | None,
) -> Advice:
    tasks, rows = problem.tasks, len(problem.target)
    folds = 5 if metric.name == "auc" else None  # it needs pairs of rows within a fold
    validation = validate(problem.target, problem.sources, seed=seed, jobs=jobs, fold_count=folds)
    hearing, posterior = validation.hearing, validation.posterior
    comparable = np.array([source.comparable for source in problem.sources], dtype=bool)
    reversed_ = find_reversed(hearing, posterior)
    model: Model
    if estimator is None:
        barred = reversed_ | find_unrelated(hearing) | ~comparable
        trial = run_trial(validation, problem.sources, barred, metric, confidence, seed)
        predictor = validation.predictor(-1, seed)
        model = AveragedModel(problem.encoder, tasks.classes, problem.scaler, predictor)
    else:
        trial, model = run_learner_trial(
            estimator, problem, reversed_, metric, confidence, seed, jobs
        )
    leverage = validation.leverage()
    sizes = np.array([len(source.labels) for source in tasks.sources], dtype=int)
    sizes += np.array([tally.rows for tally in problem.tallies], dtype=int)
    table = source_table(
        trial,
        problem.names,
        sizes,
        comparable=comparable,
        reversed_=reversed_,
        target_rows=rows,
        leverage=leverage,
        margin=margin,
    )
    judge = trial.judge
    scores = judge.scores(np.array([judge.alone, trial.concatenated, trial.advised]))
    gain = judge.observed_gain(trial.advised)
    curves = np.where(comparable[:, None], judge.relative_loss(trial.pooled_each), np.nan)
    warnings = _warnings(problem, hearing, reversed_, list(table["verdict"]))
    if estimator is not None:
        warnings.append(Notice("model_not_saved", None, CANNOT_STORE))
    return Advice(
        recommendation=recommend(tasks.target.name, table, gain, uses_sources=trial.uses_sources),
        target=tasks.target.name,
        label=tasks.label,
        kind=tasks.target.kind,
        metric=metric.name,
        confidence=confidence,
        margin=margin,
        rows=rows,
        sources=table,
        scores=pd.DataFrame(scores, ["alone", "pooled", "advised"], list(Interval._fields)),
        gain=gain,
        worth=float(worth(trial, trial.advised[None], rows, leverage)[0])
        if gain.value > 0
        else 0.0,
        curves=pd.DataFrame(curves, table.index, pd.Index(trial.grid, name="weight")),
        uses_sources=trial.uses_sources,
        sample_weight=_sample_weight(problem, trial),
        warnings=tuple(warnings),
        notes=(*tasks.notes, *sampling_notes(problem.tallies)),
        model=model,
    )


def _sample_weight(problem: Problem, trial: Trial) -> Array:
    tasks = problem.tasks
    weights = np.zeros(tasks.input_rows)
    for source, used, tally, weight in zip(
        tasks.sources, problem.used, problem.tallies, trial.weights, strict=True
    ):
        for positions in chain([source.positions[used]], tally.positions()):
            weights[positions] = weight
    weights[tasks.target.positions] = 1.0
    return weights


def _warnings(
    problem: Problem, hearing: Hearing, reversed_: Mask, verdicts: list[str]
) -> list[Notice]:
    tasks, columns = problem.tasks, problem.encoder.columns
    target, responses = tasks.target, problem.target.responses
    found = [
        *label_leaks(target, problem.encoded[0], columns),
        *tasks.warnings,
        *problem.warnings,
        *label_warnings(problem, hearing, reversed_, verdicts),
        *column_warnings([target.name, *problem.names], problem.encoded, columns),
    ]
    return [*found, *few_labels(target.name, responses)]
