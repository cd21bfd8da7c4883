"""Whether a table's labels rest on enough people for any figure on them to be handed on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from taskscope.advice.disclosure.cells import Cells
from taskscope.advice.disclosure.imitation import MOST_LEVERAGE
from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.data.tasks import Task
from taskscope.model.model import Model

_MOST_VARIANCE = 0.95  # of one person, whose label the spread would then give to within 3%


def check_labels(cells: Cells, classes: bool) -> None:
    """Refuse labels of which every figure, even the mean, would tell of a few people."""
    cohort, own = cells.cohort, cells.cohort.tasks[0]
    labels, events = cohort.joined("labels"), cohort.joined("events")
    counted = np.isfinite(labels) & (np.arange(len(labels)) < (len(own.labels) or len(labels)))
    if len(own.labels):
        cells.require("labels", cohort.count(slice(len(own.labels))), "with a label")
    if np.isfinite(events).any():
        cells.require("events", cohort.count(events == 1), "with the event")
        if (competing := cohort.joined("competing") == 1).any():
            cells.require("events", cohort.count(competing), "with a competing event")
    elif not classes and counted.any():
        varied = counted & (labels != pd.Series(labels[counted]).mode()[0])
        cells.require("labels", cohort.count(varied), "whose label is not the commonest one")
    if not counted.any():
        return
    # A total that is nearly all one person's is that person's value (the dominance rule).
    parts = [cohort.joined(name) for name in ("weights", "exposure", "trials")]
    squares = (labels - np.median(labels[counted])) ** 2 * (not classes)
    for values, most, what in [
        (np.nanprod(parts, axis=0), MOST_LEVERAGE, "weight, exposure or trials"),
        (squares, _MOST_VARIANCE, "label"),
    ]:
        each = pd.Series(values[counted]).groupby(cohort.people[counted]).mean()
        if each.max() > most * each.sum():
            raise InputError(
                f"In {own.name}, one row or person outweighs all others in its {what}, so a file "
                "that is handed on would give it away. Cap that value, or leave the row out."
            )


def exposed_tasks(cells: Cells) -> list[str]:
    """The small tasks that a mean over all tasks gives away, once the large ones are taken off it.
    What is left is a mean of m tasks' means, which is worth m^2 / sum(1 / n) people (Kish)."""
    small = {name: n for name, n in cells.cohort.sizes.items() if 0 < n < cells.min_rows}
    hidden = len(small) ** 2 >= sum(cells.min_rows / n for n in small.values())
    return [] if hidden else list(small)


def check_tasks(cells: Cells) -> None:
    """For a result whose model and scores are means over tasks."""
    if small := exposed_tasks(cells):
        raise InputError(
            f"The figures for a new site would give away the labels of {listing(small)}, with "
            f"fewer than {cells.min_rows} people. Leave out those rows, or give them a larger "
            "task's name, and run it again."
        )


def passes(tasks: Sequence[Task], model: Model, cells: Cells, *, scored: bool = True) -> bool:
    """Whether figures on these tasks of the cohort, taken together, may be shown. Unless they are
    `scored`, that is only their level, of which a class that no file names is no part."""
    empty, count = cells.cohort.tasks[0].take(slice(0)), len(model._classes)
    own = Cells(replace(cells.cohort, tasks=(empty, *tasks)), cells.min_rows)
    try:
        check_labels(own, bool(count))
        common = own.classes(count)
        judged = np.arange(count) if scored else cells.classes(count)
    except InputError:
        return False
    # Each class has a level of its own, and grades share one.
    rare = np.isin(own.cohort.joined("labels"), np.setdiff1d(judged, common))
    if found := model.kind == "ordinal" or not rare.any():
        for sort, least in own.support.items():
            cells.allows(sort, least)
    return found


def sites(model: Model, cells: Cells) -> dict[str, Array]:
    """The cohort's rows of each task of a survey that may be shown. A new site's level, less those
    of the tasks shown, is that of the others together. So the smallest tasks join those until they
    pass as one (complementary suppression)."""
    tasks = cells.cohort.tasks[1:]
    owners = np.repeat([task.name for task in tasks], [len(task.labels) for task in tasks])
    shown = [task for task in tasks if passes([task], model, cells)]
    while shown and (others := [task for task in tasks if task not in shown]):
        if passes(others, model, cells, scored=False):
            break
        shown.remove(min(shown, key=lambda task: len(task.labels)))
    return {task.name: np.flatnonzero(owners == task.name) for task in shown}
