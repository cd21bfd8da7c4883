"""The main job: tasks in, advice out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack

import numpy as np

from taskscope.advice.analysis import Analysis, analyze
from taskscope.advice.card.building import CardEvidence
from taskscope.advice.card.provenance import input_hashes, provenance
from taskscope.advice.decision.advice import Advice
from taskscope.advice.decision.building import build_advice, decide
from taskscope.advice.decision.engine import engine_predictions, responses
from taskscope.advice.decision.unconfirmed import decide_unconfirmed
from taskscope.advice.diagnostics.columns import column_warnings
from taskscope.advice.diagnostics.fitted import fitted_notes
from taskscope.advice.diagnostics.labels import (
    beyond_follow_up,
    few_labels,
    find_reversed,
    label_warnings,
    positive_note,
)
from taskscope.advice.diagnostics.shift import find_shift
from taskscope.advice.disclosure.cohort import Cohort
from taskscope.advice.estimator.fitting import check_estimator, check_suits_estimator
from taskscope.advice.estimator.nested import estimator_predictions
from taskscope.advice.evaluating import promise_of
from taskscope.advice.forecast import make_forecast
from taskscope.advice.preparation.leakage import label_leaks
from taskscope.advice.preparation.problem import prepare
from taskscope.advice.preparation.remainders import sampling_notes
from taskscope.advice.uncertainty import target_posterior
from taskscope.core.arrays import Array
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import among, check_settings
from taskscope.core.cluster import takes_scheduler
from taskscope.core.errors import InputError, Notice
from taskscope.data.tasks.loading import MIN_TARGET_ROWS, Request, align_tasks
from taskscope.data.tasks.request import TaskOptions
from taskscope.data.tasks.streaming import load_sampled
from taskscope.engine.likelihoods.metrics import Metric, choose_metric
from taskscope.model.model import AveragedModel, Model
from taskscope.model.storage.model_file import CANNOT_STORE, can_store
from taskscope.model.summaries.inputs import split_sources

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
    source_label: Mapping[Any, str] | None = None,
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
    **options: Unpack[TaskOptions],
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
    source_label
        By source, the column of its label, where that has another name and meaning.
    unlabeled
        Whether the target may lack the label's column.
    group
        A column that names a person, whose rows then stay together in all tasks.
    time
        A column of times. The model follows trend and season, and validation runs forwards.
    ignore
        Columns that are no features.
    auxiliary
        Further label columns of the target's table, each of which becomes a source.
    metric
        "mse" (default) or "mae"; for classes "brier" (default), "log_loss", "auc" or "accuracy".
        Counts, amounts and shares default to their deviance, grades have "rps", and survival
        has "integrated_brier".
    confidence
        The level of each source's intervals.
    margin
        A gain smaller than this is negligible.
    estimator
        A scikit-learn estimator or Pipeline to advise for, in place of our own models.
    forecast
        Also forecast the loss with more target labels.
    seed, jobs
        The same seed gives the same advice at any number of jobs. -1 uses every core, and by
        default large fits use up to four.
    scheduler
        The address of a Dask scheduler, or a Dask client, to spread the work over its cluster.
    **options
        What the labels are: `kind`, `positive`, `order`, `exposure`, `trials`, `event`,
        `event_value`, `competing`, `entry`, `horizon`, `row_weight` and `frequency` (see
        "Outcomes" in the manual). And how to read and align the tables, such as `text`, `encoder`,
        `label_map` or `sheet`.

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
    fewest = 0 if estimator is None else MIN_TARGET_ROWS
    request = among(Request.of, given, fewest_labels=fewest, **options)
    origin = provenance(seed, given | options)
    sources, fitted, request = split_sources(sources, request)
    if estimator is None:
        tasks = load_sampled(data, sources, request, seed=seed, jobs=jobs)
    else:
        tasks = align_tasks(*request.split(data, sources), request)
        check_suits_estimator(tasks, fitted_sources=bool(fitted))
        check_estimator(estimator, tasks.target.kind)
    # The matrices are small, so threads inside them cost more than they save.
    with one_blas_thread(jobs):
        problem = prepare(tasks, fitted)
        scoring = choose_metric(metric, problem.likelihood)
        validate = problem.can_validate or estimator is not None
        analysis = analyze(problem, seed, validate=validate)
        if not (len(problem.target) or analysis.prior.main or fitted):
            raise InputError(
                "The target has no label, and the sources have under 3 of its sort, so there is "
                "nothing to learn. Label a few rows."
            )
        origin["inputs"] = input_hashes(tasks, analysis)
        return _advise(analysis, scoring, estimator, confidence, margin, forecast, jobs, origin)


def _advise(
    analysis: Analysis,
    metric: Metric,
    estimator: Any,
    confidence: float,
    margin: float,
    forecast: bool,
    jobs: int | None,
    origin: dict[str, Any],
) -> Advice:
    """The advice rests on the target's held-out rows or, with too few labels for that, on treating
    each source in turn as the target."""
    problem, fitted, reversed_ = analysis.problem, analysis.fitted, find_reversed(analysis)
    tasks, target, seed, ahead = problem.tasks, problem.target, analysis.seed, None
    alone = False
    model: Model
    fold_models: Sequence[Model]
    if fitted.folds:
        if estimator is None:
            held_out = engine_predictions(analysis, reversed_, metric, confidence, seed)
            alone = not held_out.kept.any()
            means = responses(fitted, analysis.held_out_scores(alone=alone))
            model, *fold_models = (
                analysis.model(k, alone=alone) for k in range(-1, len(fitted.folds))
            )
        else:
            held_out, model, fold_models = estimator_predictions(
                estimator, analysis, metric, confidence, jobs
            )
            means = held_out.advised
        decision = decide(held_out, analysis, reversed_, margin)
        evidence = CardEvidence.validated(problem, fitted.folds, means, fold_models, seed)
        warnings = [
            *label_warnings(analysis, reversed_, decision.sources["pooled_high"].to_numpy() < 0),
            *few_labels(tasks.target.name, target.likelihood, target.labels, target.groups),
            *evidence.warnings(tasks.target.name),
        ]
        if forecast:
            ahead = make_forecast(decision, held_out, target, margin, estimator)
    else:
        model, evidence = analysis.model(), CardEvidence.unconfirmed(problem, seed)
        decision, basis = decide_unconfirmed(analysis, reversed_, metric, confidence, margin)
        warnings = [basis, *label_warnings(analysis, reversed_, reversed_)]
    kept = decision.sources["action"].to_numpy() != "drop"
    model = evidence.equip(model, problem, kept, origin)
    borrowed = analysis.prior.new_task() if analysis.prior.main and not alone else None
    evidence = replace(evidence, cohort=Cohort.of(problem, fitted.folds, kept), borrowed=borrowed)
    model._promise = promise_of(metric.name, decision.scores[-1], confidence, problem)
    if isinstance(model, AveragedModel):
        model._posterior = target_posterior(analysis, alone=alone)
    shift, shifted, nearest = find_shift(problem)
    return build_advice(
        decision,
        names=[tasks.target.name, *problem.names],
        sizes=analysis.sizes,
        label=tasks.label,
        kind=tasks.target.kind,
        metric=metric.name,
        confidence=confidence,
        margin=margin,
        model=model,
        provenance=origin,
        _evidence=evidence,
        shift=shift,
        forecast=ahead,
        sample_weight=_sample_weight(analysis, decision.sources["weight"].to_numpy()),
        warnings=(
            *label_leaks(tasks.target, problem.encoded[0], problem.encoder.columns),
            *tasks.warnings,
            *problem.warnings,
            *analysis.warnings,
            *warnings,
            *column_warnings(problem),
            *shifted,
            *beyond_follow_up(tasks),
            *([] if can_store(model) else [Notice("model_not_saved", None, CANNOT_STORE)]),
        ),
        notes=(
            *tasks.notes,
            *positive_note(tasks),
            *sampling_notes(analysis.streams),
            *fitted_notes(analysis),
            *nearest,
            *[_NO_FORECAST] * (forecast and not ahead),
        ),
    )


def _sample_weight(analysis: Analysis, weights: Array) -> Array:
    """The sources' weights by input row. A user's own row weights are to be multiplied by these."""
    problem, tasks = analysis.problem, analysis.problem.tasks
    by_row = np.zeros(tasks.input_rows)
    tables = zip(tasks.sources, problem.used[1:], analysis.streams, strict=True)
    for (source, used, stream), weight in zip(tables, weights, strict=False):
        for positions in chain([source.positions[used]], stream.positions()):
            by_row[positions] = weight
    by_row[tasks.target.positions[problem.used[0]]] = 1.0
    return by_row
