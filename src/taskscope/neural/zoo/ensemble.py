"""The zoo itself: it takes tasks, grows, predicts, and is saved.

Task i has the log loss L_i under the ensemble. A new member trains on the new task and on earlier
ones that are drawn in proportion to exp((L_i - mean L) / mean L). With the vote v_m and the
probabilities p_m of each member that has a task, that task is predicted by sum v_m p_m / sum v_m
(Ramesh and Chaudhari, arXiv 2106.03027).
"""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.checks import among, count, seeded_rng
from taskscope.core.errors import InputError, refuse_unknown
from taskscope.core.progress import track
from taskscope.neural.training.batches import is_array
from taskscope.neural.training.checkpoints import checked, conforming
from taskscope.neural.training.context import Device, File, resolve_device
from taskscope.neural.training.heads import MultiHead, Trunk
from taskscope.neural.training.losses import log_loss
from taskscope.neural.training.optimizers import check_length
from taskscope.neural.training.rows import Inputs
from taskscope.neural.training.storing import FORMAT, Stored, given
from taskscope.neural.training.tasks import Layout, Task, read_task
from taskscope.neural.training.weights import private_copy
from taskscope.neural.zoo.evaluation import ZooEvaluation, evaluate_members
from taskscope.neural.zoo.members import (
    Member,
    Memory,
    Name,
    Settings,
    chances,
    draw,
    recurrences,
    train_member,
)

# The random streams under one seed.
_SPLIT, _DRAW, _MEMBER = range(3)


class ModelZoo(Stored, kind="model zoo"):
    """A growing ensemble of classifiers for tasks that share their features (Ramesh and Chaudhari).

    Each new task brings one member: a fresh trunk, trained with a head for that task and for a few
    earlier ones, drawn with a preference for those of high loss. Members never change. A task is
    predicted by the mean probabilities of those that were trained on it.

    With `replay=f`, members that saw all rows of a task get a vote of 1 / f.

    Parameters
    ----------
    trunk
        A function that builds a module from inputs to features; or such a module, whose weights
        every member then starts from. By default a perceptron, or for images a small convolutional
        network.
    tasks_per_member
        With 1, every task is isolated.
    replay
        The share of each class that is kept once a task has been learned.
    draw
        "loss", or "uniform" to revisit all earlier tasks equally often.
    validation, patience
        The share of each task that is held out. A member then keeps its best epoch, or stops after
        `patience` epochs without a better one, and tasks are drawn by their held-out loss. With 0
        they are drawn by their training loss, as published.
    optimizer, lr, weight_decay, batch_size
        "adamw", or "sgd" with Nesterov momentum of 0.9. The rate falls to zero along a cosine.
        By default it starts at 0.005, or lower for a pretrained trunk, on batches of 64.
    epochs, steps
        For each member. By default 10 epochs, or as many more as make 200 steps.
    checkpoint
        A folder with a safetensors file per member. The same calls resume from it after a kill.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> zoo = ts.neural.ModelZoo(steps=20).add_task("first", X, y == 0).add_task("kind", X, y)
    >>> zoo.members
    (('first',), ('kind', 'first'))
    """

    def __init__(
        self,
        trunk: Trunk = None,
        *,
        tasks_per_member: int = 5,
        replay: float = 1.0,
        draw: str = "loss",
        validation: float = 0.0,
        patience: int | None = None,
        optimizer: str = "adamw",
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float = 1e-5,
        checkpoint: File = None,
        seed: int = 0,
        device: Device = None,
    ) -> None:
        self._settings = among(Settings, locals())
        check_length(epochs, steps)
        if patience is not None and not validation:
            raise InputError("patience stops by the held-out loss. Set validation, such as 0.2.")
        resolve_device(device)
        self._trunk = private_copy(trunk) if isinstance(trunk, nn.Module) else trunk
        self._device, self._checkpoint = device, checkpoint
        self._layout: Layout | None = None
        self._memories: dict[Name, Memory] = {}
        self._members: list[Member] = []
        # Each task's vote-weighted probabilities on its scored rows, and how many members are in.
        self._tallies: dict[Name, tuple[Tensor, int]] = {}

    @property
    def tasks(self) -> tuple[Name, ...]:
        """The tasks' names, in the order of their arrival."""
        return tuple(self._memories)

    @property
    def members(self) -> tuple[tuple[Name, ...], ...]:
        """For each member, the tasks that it was trained on."""
        return tuple(member.tasks for member in self._members)

    @property
    def losses(self) -> dict[Name, float]:
        """The log loss of each task on the rows that are kept, by which tasks are drawn."""
        return {name: self._loss(name) for name in self._memories}

    def classes(self, name: Name) -> Array:
        """A task's classes, in the order of the columns of `predict_proba`."""
        return np.array(self._memory(name).train.classes)

    def add_task(self, name: Name, X: Any, y: Any = None) -> Self:
        """Learn one more task, from arrays, or without `y` from a Dataset or a DataLoader."""
        if y is None and is_array(X):
            raise InputError(f"{name!r} has no labels. Call add_task(name, X, y).")
        return self._extend({_checked(name): X if y is None else (X, y)}, 1)

    def add_tasks(self, tasks: Mapping[Name, Any], *, members: int | None = None) -> Self:
        """The multi-task form: learn several tasks at once, each (X, y) or a DataLoader.

        Each of the `members`, by default one per task, draws from all tasks, those without a member
        first. Limited replay sets in once all of them are trained.
        """
        if not isinstance(tasks, Mapping) or not tasks:
            raise InputError("Give the tasks as a dict by name, such as {'shoes': (X, y)}.")
        members = len(tasks) if members is None else count("members", members)
        least = math.ceil(len(tasks) / self._settings.tasks_per_member)
        if members < least:
            raise InputError(
                f"{len(tasks)} tasks need at least {least} members, or some would have none. Raise "
                "members or tasks_per_member."
            )
        return self._extend({_checked(name): data for name, data in tasks.items()}, members)

    def predict_proba(self, name: Name, X: Any) -> Array:
        """A probability for each class of the task, and each row of an array, frame or loader."""
        self._memory(name)
        assert self._layout is not None
        total = torch.cat([_summed(self._members, name, rows) for rows in self._layout.batches(X)])
        return (total / total.sum(dim=1, keepdim=True)).numpy()

    def predict(self, name: Name, X: Any) -> Array:
        """The likeliest class for each row."""
        return np.asarray(self.classes(name)[self.predict_proba(name, X).argmax(axis=1)])

    def evaluate(
        self,
        tests: Mapping[Name, Any],
        *,
        train: Mapping[Name, Any] | None = None,
        isolated: bool = True,
    ) -> ZooEvaluation:
        """Accuracy after every episode, forgetting and forward transfer, on unseen rows.

        Parameters
        ----------
        tests
            Test rows of some or all tasks, by name.
        train
            With limited replay, the tasks' training rows again, for the isolated networks.
        isolated
            Train, for each task alone, as many networks as the zoo has members for it. Forward
            transfer and the gain from sharing are measured against these.
        """
        if not isinstance(tests, Mapping) or not tests:
            raise InputError("Give the test rows as a dict by task, such as {'shoes': (X, y)}.")
        unseen = {name: self._more(name, data) for name, data in tests.items()}
        again = {name: self._again(name, data) for name, data in (train or {}).items()}
        whole = {name: kept for name, kept in self._memories.items() if len(kept) == kept.given}
        whole |= again

        def alone(name: Name) -> list[MultiHead]:
            places = [k for k, member in enumerate(self._members) if name in member.tasks]
            return [
                self._members[k].network
                if self._members[k].tasks == (name,) and self._members[k].votes[0] == self._vote
                else self._train([whole[name]], k)
                for k in places
            ]

        compared = [name for name in unseen if isolated and name in whole]
        baselines = {name: alone(name) for name in track(compared, "Training isolated networks")}
        ordered = {name: unseen[name] for name in self._memories if name in unseen}
        baselines |= {name: [] for name in unseen if isolated and name not in whole}
        return evaluate_members(self._members, ordered, baselines)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        trunk: Trunk = None,
        *,
        checkpoint: File = None,
        device: Device = None,
    ) -> Self:
        """Read what `save` wrote, with the rows kept for replay. Pass your own `trunk` again."""
        zoo = super().load(path, trunk, device=device)
        zoo._checkpoint = checkpoint
        return zoo

    def _state(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "settings": asdict(self._settings),
            "own_trunk": self._trunk is not None,
            "layout": self._layout and asdict(self._layout),
            "tasks": {name: memory.state() for name, memory in self._memories.items()},
            "members": [member.state() for member in self._members],
        }

    @classmethod
    def _restored(cls, state: Any, trunk: Trunk, device: Device) -> Self:
        conforming(state, own_trunk=bool, tasks=dict[Name, Any], members=list[Any])
        zoo = cls(given(trunk) if state["own_trunk"] else trunk, device=device, **state["settings"])
        zoo._layout = checked(Layout, state["layout"]) if state["tasks"] else None
        zoo._memories = {name: Memory.restored(name, one) for name, one in state["tasks"].items()}
        zoo._members = [Member.restored(m, zoo._memories, trunk, device) for m in state["members"]]
        if {name for member in zoo._members for name in member.tasks} != set(zoo._memories):
            raise ValueError("a task has no member")
        return zoo

    def __repr__(self) -> str:
        return f"<taskscope ModelZoo: tasks {len(self._memories)}, members {len(self._members)}>"

    @property
    def _vote(self) -> float:
        """What a member that saw all of a task's rows counts, where one that replayed counts 1."""
        return 1 / self._settings.replay

    def _extend(self, tasks: Mapping[Name, Any], members: int) -> Self:
        """Grow a copy, so that an error or an interrupt leaves the zoo as it was."""
        grown = copy.copy(self)
        grown._memories, grown._members = dict(self._memories), list(self._members)
        grown._tallies = dict(self._tallies)
        for name, data in tasks.items():
            if str(name) in map(str, grown._memories):
                raise InputError(f"The zoo already has a task {name!r}. Choose another name.")
            seed = self._settings.seed
            task = read_task(name, data, grown._layout, kind="classification", seed=seed)
            grown._layout = task.layout
            grown._memories[name] = self._split(task, len(grown._memories))
        episode = self._members[-1].episode + 1 if self._members else 0
        for _ in track(range(members), "Training members") if members > 1 else range(1):
            grown._members.append(grown._next_member(list(tasks), episode))
        for name in tasks:  # this also copies arrays, which the caller may go on to change
            grown._memories[name] = grown._memories[name].reduced(self._settings.replay)
            grown._tallies.pop(name, None)
        self.__dict__ = grown.__dict__
        return self

    def _next_member(self, new: Sequence[Name], episode: int) -> Member:
        """Train a member on `new` tasks that have none yet, and fill its room with served tasks.

        These are drawn by `chances` of their losses if draw="loss", and else uniformly.
        """
        settings, place = self._settings, len(self._members)
        served = {name for member in self._members for name in member.tasks}
        rng = seeded_rng(settings.seed, _DRAW, place)
        waiting = [name for name in new if name not in served]
        names = [waiting[k] for k in rng.permutation(len(waiting))[: settings.tasks_per_member]]
        others = [name for name in self._memories if name in served]
        if others and (room := settings.tasks_per_member - len(names)):
            by_loss = settings.draw == "loss" and room < len(others)
            losses = np.array([self._loss(name) if by_loss else 1.0 for name in others])
            names += [others[k] for k in draw(chances(losses), room, rng)]
        old = sum(name not in new for name in names)
        repeats = [1 if name in new else recurrences(settings.replay, old) for name in names]
        folder = self._checkpoint
        file = None if folder is None else Path(folder) / f"member-{place}.safetensors"
        memories = [self._memories[n].repeated(k) for n, k in zip(names, repeats, strict=True)]
        network = self._train(memories, place, file)
        votes = tuple(self._vote if name in new else 1.0 for name in names)
        return Member(network, tuple(names), votes, episode)

    def _train(self, memories: list[Memory], place: int, file: File = None) -> MultiHead:
        settings = self._settings
        seed = int(seeded_rng(settings.seed, _MEMBER, place).integers(2**31))
        return train_member(memories, settings, self._trunk, seed, self._device, file)

    def _split(self, task: Task, place: int) -> Memory:
        if not self._settings.validation:
            return Memory(task, None, len(task))
        rng = seeded_rng(self._settings.seed, _SPLIT, place)
        return Memory(*task.split(self._settings.validation, rng), len(task))

    def _loss(self, name: Name) -> float:
        """The mean of -ln p[label] on the task's scored rows, for p = sum_m v_m p_m / sum_m v_m.

        Member m has the vote v_m and (rows, classes) probabilities p_m. The sum is cached, so only
        members added since the last call predict.
        """
        rows = self._memories[name].scored
        total, counted = self._tallies.get(name, (torch.zeros(()), 0))
        total = total + _summed(self._members[counted:], name, rows.X)
        self._tallies[name] = total, len(self._members)
        return log_loss(total / total.sum(dim=1, keepdim=True), rows.y)

    def _memory(self, name: Name) -> Memory:
        if not self._memories:
            raise InputError("The zoo has no tasks yet. Call add_task first.")
        refuse_unknown("The zoo has no task", [name], self._memories)
        return self._memories[name]

    def _more(self, name: Name, data: Any) -> Task:
        known = replace(self._memory(name).train, layout=self._layout or Layout(()))
        return known.more(data, seed=self._settings.seed)

    def _again(self, name: Name, data: Any) -> Memory:
        task, given = self._more(name, data), self._memory(name).given
        if len(task) != given:
            raise InputError(
                f"{name!r} was learned from {given} rows, and train has {len(task)}. Give the same "
                "rows, or the comparison is unfair."
            )
        return self._split(task, self.tasks.index(name))


def _summed(members: Sequence[Member], name: Name, X: Inputs) -> Tensor:
    votes = (member.vote(name, X) for member in members if name in member.tasks)
    return sum(votes, torch.zeros((), dtype=torch.float64))


def _checked(name: Any) -> Name:
    """A task's name as a plain str or int, which it must be."""
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, str | int):
        raise InputError(
            f"A task's name must be text or a whole number, not a {type(name).__name__}."
        )
    return name
