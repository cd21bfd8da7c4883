"""The main job: tasks in, advice out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack

import numpy as np

from taskscope.advisor.averaging.few_labels import prior_predictor
from taskscope.advisor.averaging.fitting import learn_sources
from taskscope.advisor.card.building import CardEvidence
from taskscope.advisor.card.provenance import input_hashes, provenance
from taskscope.advisor.decision.advice import Advice
from taskscope.advisor.decision.building import build_advice, decide
from taskscope.advisor.decision.engine import engine_predictions
from taskscope.advisor.decision.estimator import estimator_predictions
from taskscope.advisor.decision.unconfirmed import decide_unconfirmed, unconfirmed_warning
from taskscope.advisor.diagnostics.columns import column_warnings
from taskscope.advisor.diagnostics.fitted import fitted_notes
from taskscope.advisor.diagnostics.labels import few_labels, find_reversed, label_warnings
from taskscope.advisor.diagnostics.shift import find_shift
from taskscope.advisor.forecast.forecasting import make_forecast
from taskscope.advisor.learners.kernels import LARGE_TARGET
from taskscope.advisor.likelihoods.metrics import Metric, choose_metric
from taskscope.advisor.model import AveragedModel, Model
from taskscope.advisor.preparation.leakage import label_leaks
from taskscope.advisor.preparation.problem import Problem, prepare
from taskscope.advisor.preparation.remainders import sampling_notes
from taskscope.advisor.sharing.inputs import split_sources
from taskscope.advisor.storage.model_file import CANNOT_STORE, can_store
from taskscope.advisor.validation.cross_validation import validate
from taskscope.advisor.validation.estimator import check_estimator, check_suits_estimator
from taskscope.advisor.validation.new_site import site_losses
from taskscope.core.arrays import Array
from taskscope.core.blas import one_blas_thread
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError, Notice
from taskscope.core.seeds import child
from taskscope.core.settings import check_settings
from taskscope.data.options import DataOptions
from taskscope.data.tasks import Kind
from taskscope.data.tasks.loading import MIN_TARGET_ROWS, Request, align_tasks
from taskscope.data.tasks.streaming import load_sampled

_NOT_OPTIONS = ("data", "sources", "seed", "jobs", "scheduler", "options")  # in the provenance
_NO_FORECAST = Notice(
    "no_forecast",
    None,
    f"There is no forecast, since it starts from the target's held-out loss. Label at least "
    f"{MIN_TARGET_ROWS} rows that are not all alike, and ask again.",
)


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
    exposure: str | None = None,
    event: str | None = None,
    order: Sequence[Any] | None = None,
    row_weight: str | None = None,
    unlabeled: bool = False,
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
        The other tables, as a dict by name or as a list. In place of a table, a source may be a
        summary, a saved model, or anything with `predict` or `predict_proba`.
    label
        The column to predict. Required.
    task, target
        For one table of all tasks: the column that names the tasks, and the one that matters.
    kind
        "regression" or "classification", guessed from the labels if absent; or "count",
        "positive", "ordinal" or "survival".
    exposure
        For counts: a column of the time or size over which each was counted.
    event
        For survival: a column that is true where the label's time ended in the event.
    order
        For grades: all of them, from the lowest.
    row_weight
        A column of survey or frequency weights.
    unlabeled
        Whether the target may lack the label's column.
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
        Counts and positive amounts default to their deviance, grades have "rps", and survival
        has "integrated_brier".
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
    given = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS}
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
        exposure=exposure,
        event=event,
        order=order,
        row_weight=row_weight,
        unlabeled=unlabeled,
        fewest_labels=0 if estimator is None else MIN_TARGET_ROWS,
        **options,
    )
    origin = provenance(seed, given | options)
    sources, fitted, request = split_sources(sources, request)
    if estimator is None:
        tasks = load_sampled(data, sources, request, seed=seed, jobs=jobs)
    else:
        tasks = align_tasks(*request.split(data, sources), request)
        check_suits_estimator(tasks, fitted_sources=bool(fitted))
        check_estimator(estimator, tasks.target.kind)
    # The matrices are small, so threads inside them cost more than they save.
    with one_blas_thread():
        problem = prepare(tasks, jobs, fitted)
        scoring = choose_metric(metric, problem.likelihood)
        origin["inputs"] = input_hashes(tasks, problem)
        advice = _advise(problem, scoring, estimator, confidence, margin, seed, jobs, origin)
        if forecast and advice.confirmed:
            ahead = make_forecast(
                advice, problem.target, problem.sources, seed=child(seed, "forecast")
            )
            advice = replace(advice, forecast=ahead)
        elif forecast:
            advice = replace(advice, notes=(*advice.notes, _NO_FORECAST))
    return advice


def _advise(
    problem: Problem,
    metric: Metric,
    estimator: Any,
    confidence: float,
    margin: float,
    seed: int,
    jobs: int | None,
    origin: dict[str, Any],
) -> Advice:
    """The advice for a prepared problem. It rests on the target's held-out rows or, with too few
    labels for that, on treating each source in turn as the target."""
    tasks, target, sources = problem.tasks, problem.target, problem.sources
    model: Model
    fold_models: Sequence[Model]
    if problem.can_validate or estimator is not None:
        # AUC needs pairs of rows in a fold, and an estimator is refitted for each pair of folds.
        folds = 5 if metric.name == "auc" or estimator is not None else None
        validation = validate(target, sources, seed=seed, jobs=jobs, fold_count=folds)
        reversed_ = find_reversed(validation.final)
        if estimator is None:
            if len(target) > LARGE_TARGET:  # only a small target's posterior draws need them again
                validation = validation.without_features()
            held_out = engine_predictions(validation, sources, reversed_, metric, confidence, seed)
            model = AveragedModel.of(problem, validation.final.predictor(-1))
            fold_models = [AveragedModel.of(problem, one) for one in validation.predictors()]
        else:
            held_out, model, fold_models = estimator_predictions(
                estimator, problem, validation, metric, confidence, seed, jobs
            )
        comparable = np.array([source.comparable for source in sources], dtype=bool)
        decision = decide(held_out, problem.names, problem.sizes, comparable, reversed_, margin)
        evidence = CardEvidence.validated(problem, validation, held_out.advised, fold_models, seed)
        verdicts = list(decision.sources["verdict"])
        warnings = [
            *label_warnings(problem, validation.design, reversed_, verdicts),
            *few_labels(tasks.target.name, target.likelihood, target.labels),
            *evidence.warnings(tasks.target.name),
        ]
    else:
        summaries, learned = learn_sources(sources, seed, jobs)
        model = AveragedModel.of(problem, prior_predictor(summaries, learned, target))
        losses = site_losses(summaries, learned, sources, len(target), metric, seed, jobs)
        has_rows = np.array([len(source) > 0 for source in sources])
        decision = decide_unconfirmed(
            losses,
            summaries,
            problem.names,
            problem.sizes[1:],
            has_rows,
            metric,
            confidence,
            margin,
        )
        evidence = CardEvidence.unconfirmed(problem, seed)
        warnings = [
            unconfirmed_warning(tasks.target.name, len(target), len(losses.advised), decision)
        ]
    model = evidence.equip(model, problem, decision.sources["action"].to_numpy() != "drop", origin)
    shift, shifted, nearest = find_shift(problem)
    return build_advice(
        Advice,
        decision,
        names=[tasks.target.name, *problem.names],
        sizes=problem.sizes,
        margin=margin,
        label=tasks.label,
        kind=tasks.target.kind,
        model=model,
        provenance=origin,
        _evidence=evidence,
        shift=shift,
        sample_weight=_sample_weight(problem, decision.sources["weight"].to_numpy()),
        warnings=(
            *label_leaks(tasks.target, problem.encoded[0], problem.encoder.columns),
            *tasks.warnings,
            *problem.warnings,
            *warnings,
            *column_warnings(problem),
            *shifted,
            *([] if can_store(model) else [Notice("model_not_saved", None, CANNOT_STORE)]),
        ),
        notes=(*tasks.notes, *sampling_notes(problem.streams), *fitted_notes(problem), *nearest),
    )


def _sample_weight(problem: Problem, weights: Array) -> Array:
    """The sources' weights by input row. A user's own row weights are to be multiplied by these."""
    tasks = problem.tasks
    by_row = np.zeros(tasks.input_rows)
    tables = zip(tasks.sources, problem.used[1:], problem.streams, strict=True)
    for (source, used, stream), weight in zip(tables, weights, strict=False):
        for positions in chain([source.positions[used]], stream.positions()):
            by_row[positions] = weight
    by_row[tasks.target.positions[problem.used[0]]] = 1.0
    return by_row
