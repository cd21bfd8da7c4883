"""Make a source's summary, at its own site."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from taskscope.advice.analysis import analyze
from taskscope.advice.disclosure.cells import Cells
from taskscope.advice.disclosure.check import release
from taskscope.advice.disclosure.cohort import Cohort
from taskscope.advice.disclosure.labels import check_labels
from taskscope.advice.preparation.problem import prepare
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import count
from taskscope.core.errors import Notice, listing
from taskscope.core.seeds import child
from taskscope.data.tasks.loading import load_tasks
from taskscope.data.tasks.request import TaskOptions
from taskscope.model.external import FittedSource
from taskscope.model.model import Model
from taskscope.model.summaries.summary import Summary


def summarize(
    data: Any,
    /,
    *,
    label: str,
    group: str | None = None,
    ignore: str | Sequence[str] = (),
    min_rows: int = 10,
    seed: int = 0,
    **options: Unpack[TaskOptions],
) -> Summary:
    """Fit a source's table, so that another site can use it without seeing its rows.

    It needs no target. The arguments that are not listed are those of `advise`.

    Parameters
    ----------
    data
        The source's table.
    min_rows
        Nothing in the summary rests on fewer rows, or with `group` on fewer people.
    """
    min_rows, seed = count("min_rows", min_rows, low=2), count("seed", seed, low=0)
    tasks = load_tasks(data, label=label, group=group, ignore=ignore, **options)
    with one_blas_thread():
        problem = prepare(tasks)
        check_labels(Cells(Cohort.of(problem, ()), min_rows), bool(tasks.classes))
        analysis = analyze(problem, seed, validate=problem.can_validate)
        folds, alone = analysis.fitted.folds, analysis.fitted.final.alone
        whole, *parts = (analysis.model(k) for k in range(-1, len(folds)))
        cells = Cells(Cohort.of(problem, folds), min_rows)
        model = release(whole, parts, cells, child(seed, "release"))
    return Summary(
        label=tasks.label,
        min_rows=min_rows,
        rows=len(problem.target),
        _model=model,
        _dispersion=float(f"{alone.noise * alone.inflation:.2g}"),
        warnings=(*tasks.warnings, *problem.warnings),
        notes=(*tasks.notes, *_withheld(whole, model, min_rows)),
    )


def _withheld(whole: Model, model: Model, min_rows: int) -> list[Notice]:
    notes, kept = [], {column.name for column in model._encoder.schema}
    if columns := [column.name for column in whole._encoder.schema if column.name not in kept]:
        message = f"Left out {listing(columns)}, whose values set fewer than {min_rows} rows apart."
        notes.append(Notice("columns_withheld", None, message))
    if labels := [label for label in whole._classes if label not in model._classes]:
        done = "Counted as the nearest other grade" if model.kind == "ordinal" else "Left out"
        message = f"{done}: the labels {listing(labels)}, which fewer than {min_rows} rows have."
        notes.append(Notice("labels_withheld", None, message))
    if FittedSource("", model).is_constant:
        message = "The summary holds only the labels' mean: no model so small predicts them."
        notes.append(Notice("no_skill", None, message))
    return notes
