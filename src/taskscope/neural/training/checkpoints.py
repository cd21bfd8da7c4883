"""Nested state in one safetensors file: tensors as tensors, and the rest as JSON in its header."""

import functools
import json
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.neural.training.context import File

FORMAT = 2  # since 2, a network's state may leave out its frozen weights
_AGAIN = "Name another file, or delete this one to start again."
_DAMAGE = OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError

Record = TypeVar("Record")


def state_bytes(state: Any, *, kind: str) -> bytes:
    """A file of dicts, lists and tuples of tensors and plain values, which `kind` names."""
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


@contextmanager
def opened(path: str | os.PathLike[str], kind: str | None = None) -> Iterator[tuple[str, Any]]:
    """The kind of a file, which must be `kind` if that is given, and its state on the CPU.

    No code in the file is run. Whatever fails inside the block is reported as damage to the file.
    """
    safetensors = require("safetensors", extra="neural")

    def unpack(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return tensors.pop(name).clone()  # each only once, and out of the mapped file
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
            check_format(header["format"], FORMAT)
            if kind not in (None, conforming(header, kind=str)["kind"]):
                raise InputError(f"It holds a {header['kind']}, not a {kind}. Check the path.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            state = unpack(header["state"])
        yield header["kind"], state
    except InputError as error:
        raise InputError(f"Cannot use {path}. {error}") from error
    except (*_DAMAGE, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"Cannot read {path}: it is missing, damaged, or was not saved by taskscope ({cause}). "
            "Check the path, or restore the file."
        ) from error


def conforming(state: Any, /, **schema: Any) -> Any:
    """`state`, whose entries are checked to have the types in `schema`. An absent one is None."""
    pydantic = require("pydantic", extra="neural")
    for name, hint in schema.items():
        try:
            _validator(hint).validate_python(state.get(name), strict=True)
        except pydantic.ValidationError as error:
            raise ValueError(f"{name}: {error.errors()[0]['msg']}") from None
    return state


def checked(make: type[Record], values: Mapping[str, Any]) -> Record:
    """A dataclass, from values that have the types of its fields."""
    hints = get_type_hints(make)
    return make(**conforming(values, **{name: hints[name] for name in values}))


@functools.cache
def _validator(hint: Any) -> Any:
    import pydantic

    # In a union, since a dataclass by itself takes no config.
    return pydantic.TypeAdapter(hint | _Never, config={"arbitrary_types_allowed": True})


class _Never:
    pass


def check_format(found: Any, newest: int) -> None:
    """Refuse a file whose format number is above the `newest` that this release reads."""
    if operator.index(found) > newest:
        raise InputError("It was written by a later taskscope. Upgrade to read it.")


def check_size(build: Callable[[], nn.Module], weights: Mapping[str, Any]) -> None:
    """Refuse to build a network that has more weights than the file holds for it."""
    with torch.device("meta"):
        needed = sum(weight.numel() for weight in build().parameters() if weight.is_meta)
    if needed > sum(weight.numel() for weight in weights.values() if isinstance(weight, Tensor)):
        raise ValueError(f"it describes {needed:,} weights, and holds fewer")


class Checkpoint:
    """The finished part of some work, in one file; without a path, nowhere.

    `identity` gives what must be unchanged to resume: a digest, or plain values by name. The file
    keeps it `under` this key.
    """

    def __init__(
        self, path: File, kind: str, identity: Callable[[], Any], under: str = "identity"
    ) -> None:
        self._path, self._kind, self._under = path, kind, under
        self._identity = "" if path is None else identity()

    @contextmanager
    def saved(self, **schema: Any) -> Iterator[dict[str, Any] | None]:
        """What was last written, checked against `schema`; or None."""
        if self._path is None or not Path(self._path).exists():
            yield None
            return
        with opened(self._path, self._kind) as (_, state):
            check_format(state.get("format", 1), 1)
            then, now = state[self._under], self._identity
            if isinstance(now, str):
                if then != now:
                    raise InputError(f"It is from other data or other settings. {_AGAIN}")
            elif changed := [name for name in then if then[name] != now.get(name)]:
                raise InputError(f"It is from a run with a different {changed[0]}. {_AGAIN}")
            yield conforming(state, **schema)

    def write(self, **content: Any) -> None:
        if self._path is not None:
            state = {"format": 1, self._under: self._identity, **content}
            write_atomically(self._path, state_bytes(state, kind=self._kind))


class FinishedRuns:
    """The results of runs by key, so that none is made twice."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with checkpoint.saved(finished=dict[str, Tensor]) as state:
            self._finished: dict[str, Tensor] = state["finished"] if state else {}

    def __len__(self) -> int:
        return len(self._finished)

    def get(self, key: str, shape: tuple[int, ...], run: Callable[[], Tensor]) -> Array:
        """The result kept under `key`, computed and saved if there is none yet."""
        if key not in self._finished:
            self._finished[key] = run()
            self._checkpoint.write(finished=self._finished)
        elif self._finished[key].shape != shape or not self._finished[key].isfinite().all():
            raise InputError(f"A run in the checkpoint is damaged. {_AGAIN}")
        return self._finished[key].double().numpy()
