"""The rows by which the disclosure check counts people."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from taskscope.advice.preparation.problem import Problem
from taskscope.core.arrays import Array, Mask
from taskscope.core.links import connected
from taskscope.data.tasks import Task
from taskscope.engine.folds import Fold
from taskscope.engine.rows import Matrix
from taskscope.engine.sample import spaced

_MOST_ROWS, _MOST_CELLS = 6000, 1_500_000  # of the target, and again of all other rows


@dataclass(frozen=True, eq=False)
class Cohort:
    """Copies of some of the rows that were fitted, which are unlabeled only if all are. A count
    among them is never too high."""

    tasks: tuple[Task, ...]  # the target's labeled rows come first
    labels: Array  # of those, as the likelihood has them
    folds: Array  # in which each of those was held out, or -1
    sizes: dict[str, int]  # the people of each table among the sources, and each summary's rows
    nameless: bool = False  # some rows lack their person, and may all be one's

    @staticmethod
    def of(problem: Problem, folds: Sequence[Fold], kept: Sequence[bool] | Mask = ()) -> Cohort:
        """`kept` marks the sources that the model draws on."""
        tasks, samples = problem.tasks, (problem.target, *problem.tables)
        most = int(np.clip(_MOST_CELLS // (len(tasks.schema) or 1), 500, _MOST_ROWS))
        total = sum(len(one) for one, on in zip(problem.tables, kept, strict=False) if on)
        own, parts = spaced(len(problem.target), most), list[Task]()
        every = zip(tasks.every, samples, problem.used, [True, *kept], strict=False)
        for task, sample, used, on in every:
            some = own if not parts else spaced(len(sample), len(sample) * most // (total or 1))
            if not parts or (on and len(some)):
                groups = None if sample.groups is None else sample.groups[some]
                parts.append(replace(task.take(np.flatnonzero(used)[some]), groups=groups))
        # A level's weight rests on its labeled rows alone, so others must not fill up its count.
        if (waiting := tasks.unlabeled) and not any(len(task.labels) for task in parts):
            parts.append(waiting.take(spaced(len(waiting.features), most // 4)))
        held_out = np.full(len(problem.target), -1)
        for k, fold in enumerate(folds):
            held_out[fold.test] = k
        tables = zip(tasks.sources, problem.tables, strict=True)
        sizes = {task.name: int(one.people.max(initial=-1)) + 1 for task, one in tables}
        summaries = zip(problem.names[len(sizes) :], problem.fitted, strict=True)
        sizes |= {name: one.rows for name, one in summaries if one.rows}
        labels, nameless = problem.target.labels[own], any(n.code == "groups" for n in tasks.notes)
        return Cohort(tuple(map(copied, parts)), labels, held_out[own], sizes, nameless)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled advice holds no row of a source."""
        return Cohort, (self.tasks[:1], self.labels, self.folds, self.sizes, self.nameless)

    @cached_property
    def people(self) -> Array:
        """A code from 0 for each row. Without groups, each row is a person."""
        own = [np.full(len(t.features), -1) if t.groups is None else t.groups for t in self.tasks]
        return connected([np.concatenate(own)])

    @property
    def unit(self) -> str:
        return "rows" if self.tasks[0].groups is None else "people"

    def count(self, rows: Mask | slice) -> int:
        """The people among these rows."""
        return int(np.count_nonzero(np.bincount(self.people[rows])))

    def counts(self, marks: Matrix) -> Array:
        """For each column of (rows, columns) marks, the people who have it."""
        rows = np.arange(len(self.people))
        members = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (self.people, rows)))
        return np.asarray((members @ marks > 0).sum(axis=0))

    @property
    def untouched(self) -> pd.DataFrame:
        return pd.concat([task.untouched for task in self.tasks])

    @cached_property
    def features(self) -> pd.DataFrame:
        return pd.concat([task.features for task in self.tasks], ignore_index=True)

    def joined(self, field: str) -> Array:
        """A field of all tasks as floats: NaN for labels that are absent or of another sort."""
        return np.concatenate(
            [
                np.full(len(task.features), np.nan)
                if own is None or not len(own) or not (task.comparable or field == "times")
                else own.astype(float)
                for task in self.tasks
                for own in [getattr(task, field)]
            ]
        )


def copied(task: Task) -> Task:
    """All rows of a task may be a view of the stack of all tables, which would then stay alive."""
    features = task.features.copy()
    untouched = features if task.untouched is task.features else task.untouched.copy()
    return replace(task, features=features, untouched=untouched)
