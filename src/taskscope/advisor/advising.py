"""The main job: tasks in, advice out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack

import numpy as np
from threadpoolctl import threadpool_limits

from taskscope.advisor.decision.advice import Advice
from taskscope.advisor.decision.building import build_advice
from taskscope.advisor.decision.engine import engine_predictions
from taskscope.advisor.decision.estimator import estimator_predictions
from taskscope.advisor.diagnostics.columns import column_warnings
from taskscope.advisor.diagnostics.labels import few_labels, find_reversed, label_warnings
from taskscope.advisor.forecast.forecasting import make_forecast
from taskscope.advisor.likelihoods.metrics import Metric, choose_metric
from taskscope.advisor.model import AveragedModel, Model
from taskscope.advisor.preparation.leakage import label_leaks
from taskscope.advisor.preparation.problem import Problem, prepare
from taskscope.advisor.preparation.remainders import sampling_notes
from taskscope.advisor.storage.model_file import CANNOT_STORE
from taskscope.advisor.validation.cross_validation import validate
from taskscope.advisor.validation.estimator import check_estimator
from taskscope.core.arrays import Array
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError, Notice
from taskscope.core.seeds import child
from taskscope.core.settings import check_settings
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
    if estimator is not None:
        check_estimator(estimator, tasks.target.kind)
    # The matrices are small, so threads inside them cost more than they save. One thread also
    # makes the rounding, and so the advice, the same on any number of cores.
    with threadpool_limits(1, "blas"):
        problem = prepare(tasks, jobs)
        scoring = choose_metric(metric, problem.likelihood)
        advice = _advise(problem, scoring, estimator, confidence, margin, seed, jobs)
        if forecast:
            ahead = make_forecast(
                advice, problem.target, problem.sources, seed=child(seed, "forecast")
            )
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
    tasks, target, sources = problem.tasks, problem.target, problem.sources
    # AUC needs pairs of rows within a fold, and an estimator is refitted for each pair of folds.
    folds = 5 if metric.name == "auc" or estimator is not None else None
    validation = validate(target, sources, seed=seed, jobs=jobs, fold_count=folds)
    reversed_ = find_reversed(validation.final)
    model: Model
    if estimator is None:
        held_out = engine_predictions(validation, sources, reversed_, metric, confidence, seed)
        predictor = validation.final.predictor(-1)
        model = AveragedModel(problem.encoder, tasks.classes, problem.scaler, predictor)
    else:
        held_out, model = estimator_predictions(
            estimator, problem, validation, metric, confidence, seed, jobs
        )
    sizes = [
        len(s.labels) + more.rows for s, more in zip(tasks.sources, problem.streams, strict=True)
    ]
    advice = build_advice(
        Advice,
        held_out,
        names=[tasks.target.name, *problem.names],
        sizes=np.array([len(target), *sizes]),
        margin=margin,
        comparable=np.array([source.comparable for source in sources], dtype=bool),
        reversed_=reversed_,
        label=tasks.label,
        kind=tasks.target.kind,
        model=model,
        sample_weight=_sample_weight(problem, held_out.weights),
        warnings=(),
        notes=(*tasks.notes, *sampling_notes(problem.streams)),
    )
    warnings = [
        *label_leaks(tasks.target, problem.encoded[0], problem.encoder.columns),
        *tasks.warnings,
        *problem.warnings,
        *label_warnings(problem, validation.design, reversed_, list(advice.sources["verdict"])),
        *column_warnings(problem),
        *few_labels(tasks.target.name, target.responses),
        *([] if estimator is None else [Notice("model_not_saved", None, CANNOT_STORE)]),
    ]
    return replace(advice, warnings=tuple(warnings))


def _sample_weight(problem: Problem, weights: Array) -> Array:
    tasks = problem.tasks
    by_row = np.zeros(tasks.input_rows)
    for source, used, stream, weight in zip(
        tasks.sources, problem.used[1:], problem.streams, weights, strict=True
    ):
        for positions in chain([source.positions[used]], stream.positions()):
            by_row[positions] = weight
    by_row[tasks.target.positions[problem.used[0]]] = 1.0
    return by_row
