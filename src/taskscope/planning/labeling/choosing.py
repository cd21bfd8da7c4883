"""Choose the target's rows whose labels will most lower its loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from taskscope.core import checks
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import check_settings
from taskscope.core.errors import InputError, Notice, counted
from taskscope.core.seeds import child, generator
from taskscope.data.tasks import TaskSet
from taskscope.data.tasks.inputs import Input
from taskscope.data.tasks.labeling import decide_coding, given_labels
from taskscope.data.tasks.labels import Given
from taskscope.data.tasks.loading import align_tasks, plan_tasks
from taskscope.data.tasks.request import MIN_TARGET_ROWS, Request, TaskOptions
from taskscope.data.tasks.sampling import thin
from taskscope.data.tasks.streaming import Sampler
from taskscope.model.summaries.inputs import split_sources
from taskscope.planning.labeling.pool import make_belief, make_pool
from taskscope.planning.labeling.result import Choice
from taskscope.planning.labeling.selection import select

MOST_CHOSEN = 1000
# Time and memory go as the square of the rows that are compared, so a long pool is sampled.
_ROWS_COMPARED, _COMPARED_PER_CHOSEN = 2000, 4


def choose_labels(
    data: Any,
    sources: Any = None,
    /,
    *,
    label: str,
    count: int = 20,
    random_share: float = 0.2,
    task: str | None = None,
    target: Any = None,
    unlabeled: bool = False,
    group: str | None = None,
    time: str | None = None,
    ignore: str | Sequence[str] = (),
    seed: int = 0,
    jobs: int | None = None,
    **options: Unpack[TaskOptions],
) -> Choice:
    """Choose the unlabeled rows of the target whose labels will most lower its expected loss.

    Parameters
    ----------
    data
        The target's table, or with `task` one table of all tasks. The rows to choose from are the
        target's rows whose label is empty.
    sources
        As for `advise`: tables, summaries or fitted models. There need be none.
    label
        The column to predict.
    count
        How many rows can be labeled, up to 1,000.
    random_share
        This share of them is drawn at random, to keep the labeled rows like the others.
    unlabeled
        Whether the label's column may be absent from every table.
    task, target, group, time, ignore
        As for `advise`, and so are `seed` and `jobs`.
    **options
        What the labels are, and how to read and align the tables, as for `advise`.

    Raises
    ------
    InputError
        For any mistake in the input.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> table = {"x": x, "y": np.where(x < 0.3, np.sin(9 * x), np.nan)}
    >>> bool((ts.choose_labels(table, label="y", count=3).rows >= 12).all())
    True
    """
    check_settings(confidence=0.95, seed=seed, jobs=jobs)
    count = checks.count("count=", count)
    if count > MOST_CHOSEN:
        raise InputError(
            f"count={count} is over the limit of {MOST_CHOSEN:,} rows at a time. Label that many, "
            "and choose again with their labels."
        )
    random = round(count * checks.number("random_share=", random_share, low=0, high=1))
    request = checks.among(Request.of, locals(), fewest_labels=0)
    sources, fitted, request = split_sources(sources, request)
    tasks, own, has_model = read_inputs(data, sources, request, seed, jobs)
    # These include the rows whose labels are of no use yet.
    if (waiting := tasks.unlabeled) is None:
        raise InputError(
            f"No unlabeled row of {tasks.target.name!r} is usable. Check its weights and times."
        )
    positions, labeled = waiting.positions, own.rows[own.present]
    rng = generator(child(seed, "choosing"))
    shuffled = rng.permutation(len(positions))
    done = np.isin(positions[shuffled], labeled)
    measured, free = shuffled[done][:_ROWS_COMPARED], shuffled[~done]
    if count > len(free):
        raise InputError(
            f"count={count} is more than the {counted(len(free), 'unlabeled row')} of the target "
            f"{tasks.target.name!r}. Ask for fewer, or label them all."
        )
    compared = free[: max(_ROWS_COMPARED, _COMPARED_PER_CHOSEN * count)]
    with one_blas_thread(jobs):
        waiting = waiting.take(np.r_[measured, compared])
        problem, pool, outliers = make_pool(tasks, waiting, fitted)
        belief = make_belief(problem, pool, len(measured), seed)
        found = select(belief, pool.weights[len(measured) :], count, random, rng)

    notes = [
        note for note in tasks.notes if (note.code, note.source) != ("unlabeled", tasks.target.name)
    ]
    if len(compared) < len(free):
        text = f"Chose among {len(compared):,} rows drawn at random from the {len(free):,}."
        notes.append(Notice("sampled", tasks.target.name, text))
    return Choice(
        label=own.table.find(request.label) or request.label,
        rows=positions[compared[found.rows]],
        random=np.arange(count) >= count - random,
        gain=found.gain if has_model else math.nan,
        random_gain=found.random_gain if has_model else math.nan,
        labeled=len(labeled),
        unlabeled=len(free),
        warnings=(*tasks.warnings, *outliers),
        notes=tuple(notes),
        _table=own.table,
        _blanks=tuple(request.outcome_columns),
    )


def read_inputs(
    data: Any, sources: Any, request: Request, seed: int, jobs: int | None
) -> tuple[TaskSet, Given, bool]:
    """The tasks, the target's labels, and whether there is a model: labels to fit one to, or a
    fitted source."""
    # One table of all tasks is read whole, since it may be written again.
    opener = Sampler(request, seed, jobs).open if request.task is None else None
    inputs, task_column = request.split(data, sources, opener)
    target, fitted = inputs[0], request.fitted_classes is not None
    if fitted or any(found.table.find(request.label) for found in inputs[1:]):
        request = replace(request, unlabeled=True)  # the label's name is no typing error
    elif not request.unlabeled:
        remedy = "If it has no labels yet, say so with unlabeled=True."
        target.table.require(request.label, "to use as the label", remedy)
    own, *others = given = given_labels(inputs, request)
    if own.present.all():
        raise InputError(
            f"Every row of the target {target.name!r} has a label in {own.column!r}, so there is "
            "none to choose. Add the rows that could be labeled, with that column empty."
        )
    learnable = own.present.sum() >= MIN_TARGET_ROWS and len(own.distinct) > 1
    has_model = learnable or fitted or any(other.present.any() for other in others)
    if has_model:
        tasks = thin(_with_labels(inputs, given, task_column, request), seed)
    else:
        tasks = _without_labels(target, task_column, request)
    # A sample of a large source is enough to choose by.
    return replace(tasks, remainders=()), own, bool(has_model)


def _with_labels(
    inputs: Sequence[Input], given: Sequence[Given], task_column: str | None, request: Request
) -> TaskSet:
    """While some class has been seen just once, others are likely unseen (Good and Turing). The
    sources then say what the classes are, so that rows of the missing ones can be looked for."""
    if request.fitted_classes is None and request.event is None:
        request = replace(request, fitted_classes=())  # keeps columns that only the pool varies
    tasks, plan = plan_tasks(inputs, task_column, request)
    if tasks.target.kind != "classification" or 1 not in np.bincount(tasks.target.labels):
        return tasks
    sources = [one for one in given[1:] if one.present.any() and not one.is_measured]
    if not sources:
        return tasks
    unseen = given[0].take(~given[0].present)
    theirs = decide_coding(unseen, sources, replace(request, kind="classification"))
    if not theirs.classes.keys() > plan.coding.classes.keys():
        return tasks
    return plan_tasks(inputs, task_column, request, replace(plan, coding=theirs))[0]


def _without_labels(target: Input, task_column: str | None, request: Request) -> TaskSet:
    """All of the target's rows as unlabeled ones. Of what kind the labels will be is then moot."""
    table = target.table
    outcome = request.outcome_columns
    frame = table.frame.drop(columns=[own for name in outcome if (own := table.find(name))])
    request = replace(request, task=None, unlabeled=True, fitted_classes=())
    request = replace(request, kind="regression", order=(), positive=None)
    request = replace(request, event=None, exposure=None, trials=None, entry=None)
    return align_tasks([replace(target, table=replace(table, frame=frame))], task_column, request)
