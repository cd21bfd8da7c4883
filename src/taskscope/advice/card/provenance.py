"""What a piece of advice was made from: the version, the seed, the options and the inputs."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.analysis import Analysis
from taskscope.core.arrays import Array
from taskscope.core.plain import plain
from taskscope.data.tasks import NUMERIC_FORMS, OUTCOME_FIELDS, Task, TaskSet


def provenance(seed: int, options: Mapping[str, Any]) -> dict[str, Any]:
    """All but the inputs. It lists no absent option, nor a database, whose URL may be secret."""
    from taskscope import __version__

    given = {
        name: value
        for name, value in options.items()
        if name != "database" and value is not None and plain(value) != []
    }
    return dict(plain({"version": __version__, "seed": seed, "options": given}))


def input_hashes(tasks: TaskSet, analysis: Analysis) -> dict[str, str]:
    """By task, the SHA-256 of its values as they were read, so a file and its frame agree.

    A source that is only sampled adds the sums over its other rows. A fitted model has no rows,
    so its hash is of what it predicts for the target's.
    """
    parts = list(_values(tasks.every, tasks))
    parts[0] += next(_values([tasks.unlabeled], tasks)) if tasks.unlabeled else []
    for own, stream in zip(parts[1:], analysis.streams, strict=True):
        own += [stream.sums.cross[0].astype(np.float32)] if stream.sums else []
    if (external := analysis.problem.probe.external) is not None:
        parts += [[predicted.astype(np.float32)] for predicted in external.swapaxes(0, 1)]
    return dict(zip([tasks.target.name, *analysis.problem.names], map(digest, parts), strict=True))


def task_hashes(tasks: TaskSet) -> dict[str, str]:
    """The same for tasks that are all held whole."""
    hashes = map(digest, _values(tasks.every, tasks))
    return dict(sorted(zip((task.name for task in tasks.every), hashes, strict=True)))


def digest(parts: Iterable[Array | Iterable[Any]]) -> str:
    """Of arrays of numbers, and of lists of anything that has a spelling."""
    found = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            found.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            found.update("\0".join(map(str, part)).encode(errors="backslashreplace") + b"\1")
    return found.hexdigest()


def _values(some: Sequence[Task], tasks: TaskSet) -> Iterator[list[Array | Iterable[Any]]]:
    """Each task's names, numbers, words, labels and what goes with those."""
    names = [column.name for column in tasks.schema]
    numeric = [column.name for column in tasks.schema if column.form in NUMERIC_FORMS]
    if len(numeric) == len(names):
        numbers, words = [task.numbers(numeric) for task in some], []
    else:  # taking a column from a frame is slow, so it is done once for all tasks
        whole = pd.concat([task.features for task in some], ignore_index=True)
        ends = np.cumsum([len(task.features) for task in some])[:-1]
        numbers = np.split(whole[numeric].to_numpy(float), ends)
        others = whole.drop(columns=numeric)
        words = [np.split(others[name].to_numpy(object), ends) for name in others]
    for k, task in enumerate(some):
        more = [task.labels, task.weights, task.times, task.groups]
        more += [getattr(task, name) for name in OUTCOME_FIELDS]
        yield [
            [*names, *tasks.classes],
            numbers[k],
            *(column[k].tolist() for column in words),
            *(np.asarray(one, dtype=float) for one in more if one is not None),
        ]
