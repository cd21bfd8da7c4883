"""How a zoo did on unseen rows after each episode, and what sharing gained over isolation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import Notice, listing, notices
from taskscope.neural.training.heads import MultiHead
from taskscope.neural.training.storing import StoredResult
from taskscope.neural.training.tasks import Task
from taskscope.neural.zoo.members import Member, Name

_MEASURES = ("accuracy", "forgetting", "backward_transfer", "forward_transfer", "sharing_gain")


@dataclass(frozen=True, kw_only=True, eq=False)
class ZooEvaluation(StoredResult, kind="zoo evaluation"):
    """Accuracies and their differences, as shares, averaged over the tested tasks.

    An episode is one call of `add_task` or `add_tasks`.

    Attributes
    ----------
    accuracy
        After the last episode.
    forgetting
        A task's best accuracy less its last, so never negative; and
    backward_transfer
        its last less its first. Both are over the tasks that came before the last episode.
    forward_transfer
        A task's first accuracy less that of as many isolated networks as it then had members. It
        is over all tasks but one that arrived first and alone.
    sharing_gain
        Its last accuracy less that of as many isolated networks as it now has members, so that
        ensembling earns no credit.
    errors
        The standard errors of these, from the test rows alone and paired by row. Forgetting has
        none. A measure that no task has is NaN.
    tasks
        A row per task: test `rows`, `members`, accuracy at `first`, the `isolated` ensemble's
        accuracy, and the measures above.
    history
        The accuracy of each task (the column) after each episode; NaN before it arrived.
    members
        The tasks that each member was trained on.
    """

    _page = "neural.zoo"

    accuracy: float
    forgetting: float
    backward_transfer: float
    forward_transfer: float
    sharing_gain: float
    errors: dict[str, float]
    tasks: pd.DataFrame
    history: pd.DataFrame
    members: tuple[tuple[Name, ...], ...]
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        tasks = self.tasks.reset_index(names="name").to_dict("records")
        return self._plain(tasks=tasks, history=self.history.to_dict("list"))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name):.4f}" for name in _MEASURES)
        return f"ZooEvaluation({shown})"


def evaluate_members(
    members: Sequence[Member], tests: Mapping[Name, Task], isolated: Mapping[Name, list[MultiHead]]
) -> ZooEvaluation:
    """Members never change, so the first few of them are the zoo as it once was.

    `isolated` has the networks of each task that is to be compared: none if they cannot be made.
    """
    episodes = members[-1].episode + 1
    founders = {name for member in members if member.episode == 0 for name in member.tasks}
    history, table = {}, {}
    by_row: dict[str, list[Array]] = {name: [] for name in _MEASURES if name != "forgetting"}
    for name, test in tests.items():
        own = [member for member in members if name in member.tasks]
        arrival = own[0].episode
        # The place, among the task's members, of the last one of each episode.
        added = [member.episode for member in own]
        latest = np.searchsorted(added, np.arange(arrival, episodes), "right") - 1
        votes = [member.vote(name, test.X).numpy() for member in own]
        right = _right(votes, test)[latest]
        accuracies = right.mean(axis=1)
        history[name] = np.r_[np.full(arrival, np.nan), accuracies]
        row = {"rows": len(test), "members": len(own), "first": accuracies[0]}
        measured = {"accuracy": right[-1]}
        if len(right) > 1:
            measured["backward_transfer"] = right[-1] - right[0]
            row["forgetting"] = accuracies.max() - accuracies[-1]
        if isolated.get(name):
            alone = _right([network.respond(test.X, 0).numpy() for network in isolated[name]], test)
            row["isolated"] = alone[-1].mean()
            measured["sharing_gain"] = right[-1] - alone[-1]
            if founders != {name}:
                measured["forward_transfer"] = right[0] - alone[latest[0]]
        for measure, values in measured.items():
            by_row[measure].append(values)
        table[name] = row | {measure: values.mean() for measure, values in measured.items()}
    columns = ["rows", "members", "first", "accuracy", "isolated", *_MEASURES[1:]]
    tasks = pd.DataFrame(list(table.values()), pd.Index(list(table), name="task"), columns)
    missing = [name for name in tests if isolated.get(name) == []]
    unmatched = missing and (
        f"The zoo kept only some rows of {listing(missing)}, so it cannot train them in isolation. "
        "For their forward transfer, pass their training rows as train=."
    )
    return ZooEvaluation(
        **{measure: float(tasks[measure].mean()) for measure in _MEASURES},
        errors={measure: _standard_error(parts) for measure, parts in by_row.items()},
        tasks=tasks,
        history=pd.DataFrame(history, pd.RangeIndex(1, episodes + 1, name="episode")),
        members=tuple(member.tasks for member in members),
        warnings=notices({"no_baseline": unmatched}),
    )


def _right(votes: Sequence[Array], test: Task) -> Array:
    """(voters, rows): 1 where the first so many voters are right together."""
    return np.asarray(np.cumsum(votes, axis=0).argmax(axis=2) == test.y.numpy(), dtype=float)


def _standard_error(tasks: Sequence[Array]) -> float:
    """Of the mean of the tasks' means, taking all rows as independent."""
    if not tasks or min(map(len, tasks)) < 2:
        return float("nan")
    return float(np.sqrt(sum(rows.var(ddof=1) / len(rows) for rows in tasks)) / len(tasks))
