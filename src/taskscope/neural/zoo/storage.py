"""A zoo in one safetensors file: its settings, its members' weights and the rows that it kept."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from taskscope.core.errors import InputError
from taskscope.neural.training import resolve_device
from taskscope.neural.training.checkpoints import check_format, load_state, save_state
from taskscope.neural.training.context import Device
from taskscope.neural.training.heads import MultiHead, Trunk
from taskscope.neural.training.rows import held, loaded
from taskscope.neural.training.tasks import Layout, Task
from taskscope.neural.zoo.members import Member, Memory, Name, Settings

_FORMAT = 1
_KIND = "model zoo"


def save_zoo(
    path: str | os.PathLike[str],
    settings: Settings,
    own_trunk: bool,
    layout: Layout | None,
    memories: Mapping[Name, Memory],
    members: Sequence[Member],
) -> None:
    """Write all that a zoo needs to predict and to go on growing."""
    tasks = {
        name: {
            "classes": memory.train.classes,
            "given": memory.given,
            "train": (loaded(memory.train.X), memory.train.y),
            "held_out": memory.held_out and (loaded(memory.held_out.X), memory.held_out.y),
        }
        for name, memory in memories.items()
    }
    state = {
        "format": _FORMAT,
        "settings": asdict(settings),
        "own_trunk": own_trunk,
        "layout": None if layout is None else asdict(layout),
        "tasks": tasks,
        "members": [
            {
                "tasks": m.tasks,
                "votes": m.votes,
                "episode": m.episode,
                "state": m.network.state(),
            }
            for m in members
        ],
    }
    save_state(path, state, kind=_KIND)


def load_zoo(
    path: str | os.PathLike[str], trunk: Trunk, device: Device
) -> tuple[dict[str, Any], Layout | None, dict[Name, Memory], list[Member]]:
    """The settings, the layout of a row, the tasks' kept rows, and the members."""
    state = load_state(path, kind=_KIND)
    check_format(path, state["format"], _FORMAT)
    if state["own_trunk"] and trunk is None:
        raise InputError(f"{path} holds weights but no code. Pass the trunk that the zoo had.")
    memories = {}
    for name, task in state["tasks"].items():
        train = Task(name, held(task["train"][0]), task["train"][1], task["classes"])
        held_out = task["held_out"] and Task(
            name, held(task["held_out"][0]), task["held_out"][1], train.classes
        )
        memories[name] = Memory(train, held_out, task["given"])
    members = []
    for member in state["members"]:
        tasks = [memories[name].train for name in member["tasks"]]
        network = MultiHead(trunk, tasks, tasks[0].X[:2], seed=0)
        network.restore(member["state"])
        network.to(resolve_device(device, network)).eval()
        members.append(Member(network, member["tasks"], member["votes"], member["episode"]))
    return state["settings"], state["layout"] and Layout(**state["layout"]), memories, members
