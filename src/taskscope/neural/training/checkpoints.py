"""Nested state in one safetensors file: tensors as tensors, and the rest as JSON in its header."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError
from taskscope.core.extras import require

FORMAT = 2  # since 2, a network's state may leave out its frozen weights
_AGAIN = "Name another file, or delete this one to start again."


def save_state(path: str | os.PathLike[str], state: Any, *, kind: str) -> None:
    """Write dicts, lists and tuples of tensors and plain values. `kind` says what they are."""
    write_atomically(path, state_bytes(state, kind=kind))


def state_bytes(state: Any, *, kind: str) -> bytes:
    """The content of the file that `save_state` writes."""
    tensors: dict[str, Tensor] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, Tensor):
            # A copy, since safetensors refuses tensors that are strided or share memory.
            name = str(len(tensors))
            tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(value, Mapping):
            return {"dict": [[key, pack(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": [pack(item) for item in value]}
        return value.item() if hasattr(value, "item") else value

    header = {"taskscope": json.dumps({"format": FORMAT, "kind": kind, "state": pack(state)})}
    return bytes(require("safetensors.torch", extra="neural").save(tensors, header))


def kind_of(path: str | os.PathLike[str]) -> str:
    """What a file says that it holds."""
    safetensors = require("safetensors", extra="neural")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            return str(json.loads((file.metadata() or {})["taskscope"])["kind"])
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {path}: it is missing, damaged, or was not saved by taskscope. Check the "
            "path."
        ) from error


def load_state(path: str | os.PathLike[str], *, kind: str) -> Any:
    """Read what `save_state` wrote, onto the CPU. No code in the file is run."""
    safetensors = require("safetensors", extra="neural")

    def unpack(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return file.get_tensor(name).clone()  # lets go of the mapped file
            case {"dict": pairs}:
                return {key: unpack(item) for key, item in pairs}
            case {"list": items}:
                return [unpack(item) for item in items]
            case {"tuple": items}:
                return tuple(unpack(item) for item in items)
        return value

    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})["taskscope"])
            if header["format"] <= FORMAT and header["kind"] == kind:
                return unpack(header["state"])
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {path} as a {kind}: it is missing, damaged or another kind of file. "
            "Check the path."
        ) from error
    check_format(path, header["format"], FORMAT)
    raise InputError(f"{path} holds a {header['kind']}, not a {kind}. Check the path.")


def check_format(path: object, found: int, newest: int) -> None:
    """Refuse a file whose format number is above the `newest` that this release reads."""
    if found > newest:
        raise InputError(f"{path} was written by a later taskscope. Upgrade to read it.")


def check_settings_match(path: object, saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse a checkpoint whose settings, by name, are not those of this run."""
    for name, value in saved.items():
        if value != now.get(name):
            raise InputError(
                f"The checkpoint {path} is from a run with a different {name}. {_AGAIN}"
            )


class FinishedRuns:
    """The results of runs by key, so that none is made twice; with a `path`, across processes.

    `identity` gives a digest of the data and settings, which the file must have.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, kind: str, identity: Callable[[], str]
    ) -> None:
        self._path, self._kind = path, kind
        self._identity = "" if path is None else identity()
        self._finished: dict[str, Tensor] = {}
        if path is not None and Path(path).exists():
            state = load_state(path, kind=kind)
            if state["identity"] != self._identity:
                raise InputError(
                    f"The checkpoint {path} is from other data or other settings. {_AGAIN}"
                )
            self._finished = state["finished"]

    def __len__(self) -> int:
        return len(self._finished)

    def get(self, key: str, run: Callable[[], Tensor]) -> Array:
        """The result kept under `key`, computed and saved if there is none yet."""
        if key not in self._finished:
            self._finished[key] = run()
            if self._path is not None:
                state = {"identity": self._identity, "finished": self._finished}
                save_state(self._path, state, kind=self._kind)
        return self._finished[key].numpy()
