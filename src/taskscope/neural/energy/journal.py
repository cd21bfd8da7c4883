"""A checkpoint for work that is made of many short training runs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from taskscope.core.plain import plain
from taskscope.neural.energy.tasks import Task
from taskscope.neural.training.batches import ArrayBatches
from taskscope.neural.training.checkpoints import (
    check_format,
    check_settings_match,
    load_state,
    save_state,
)

_FORMAT = 1


class Journal:
    """Keeps the finished part of a run in one safetensors file; without a path, nowhere."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        kind: str,
        model: nn.Module,
        tasks: Sequence[Task],
        settings: Mapping[str, Any],
    ) -> None:
        self._path, self._kind = path, f"{kind} checkpoint"
        if path is not None:
            self._identity = {
                "model": {name: list(weight.shape) for name, weight in model.named_parameters()},
                **plain(settings),
                "data set": [
                    ArrayBatches((task.inputs, task.labels), 1, shuffle=False).fingerprint()
                    for task in tasks
                ],
            }

    def read(self) -> Any:
        """What was last written, or None."""
        if self._path is None or not Path(self._path).exists():
            return None
        state = load_state(self._path, kind=self._kind)
        check_format(self._path, state["format"], _FORMAT)
        check_settings_match(self._path, state["identity"], self._identity)
        return state["content"]

    def write(self, content: Any) -> None:
        if self._path is not None:
            state = {"format": _FORMAT, "identity": self._identity, "content": content}
            save_state(self._path, state, kind=self._kind)
