"""Results in one safetensors file, with their networks. Opening a file runs no code.

A network is stored as its weights and an outline. Our own layers, and torch's plainest ones, are
outlined by name and arguments. Anything else is the user's network, which is passed to `load`.

The header's entry `taskscope` is JSON with the `format`, the `kind` of file and its `state`. Format
2 leaves out frozen weights that are a Hugging Face model's or exceed a megabyte, except layers that
the pretrained checkpoint lacked. It keeps eight numbers of each, by which `load` refuses another
base. It also refuses an entry of the wrong type, weights that are not finite, and layers with more
weights than the file holds.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from taskscope.advice.folder import NETWORK_FILE
from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError, Notice
from taskscope.core.plain import Result
from taskscope.neural.training import checkpoints
from taskscope.neural.training.context import Device, resolve_device, seeded
from taskscope.neural.training.weights import Buildable, built, frozen_base, own_state, restore

FORMAT = 1  # of a result, in its file
_GIVEN = "given"

Class = TypeVar("Class", bound=type)


class _Part(NamedTuple):
    make: type
    arguments: tuple[str, ...]  # attributes, which its constructor takes by the same names
    whole: bool  # a user may have made it, so it is outlined only if all that is in it can be


_PARTS: dict[str, _Part] = {}
_RECORDS: dict[str, type] = {"notice": Notice}
_KINDS: dict[str, type[Stored]] = {}


def part(name: str, *arguments: str, whole: bool = False) -> Callable[[Class], Class]:
    """Let a class of layers be outlined, under a name that files keep for good."""

    def register(make: Class) -> Class:
        _PARTS[name] = _Part(make, arguments, whole)
        return make

    return register


def record(name: str) -> Callable[[Class], Class]:
    """Let a dataclass be stored inside a result, under a name that files keep for good."""

    def register(make: Class) -> Class:
        _RECORDS[name] = make
        return make

    return register


@part("chain")
class Chain(nn.Sequential):
    """Layers of ours around a user's network."""


for _name, _make, _arguments in (
    ("sequence", nn.Sequential, ""),
    ("identity", nn.Identity, ""),
    ("relu", nn.ReLU, ""),
    ("flatten", nn.Flatten, ""),
    ("linear", nn.Linear, "in_features out_features"),
    ("convolution", nn.Conv2d, "in_channels out_channels kernel_size padding"),
    ("max pool", nn.MaxPool2d, "kernel_size ceil_mode"),
    ("average pool", nn.AdaptiveAvgPool2d, "output_size"),
):
    part(_name, *_arguments.split(), whole=True)(_make)


class Stored:
    """Gives a result `save` and `load`. By default, a dataclass is stored field by field."""

    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls._kind, _KINDS[kind] = kind, cls

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one safetensors file. A frozen pretrained base is left out of it."""
        return write_atomically(path, self._bytes())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Buildable | None = None, *, device: Device = None
    ) -> Self:
        """Read what `save` wrote. A network of your own, or its builder, is passed again."""
        return cast(Self, _load(path, model, device, cls._kind))

    def _bytes(self) -> bytes:
        return checkpoints.state_bytes(self._state(), kind=self._kind)

    def _state(self) -> dict[str, Any]:
        return {"format": FORMAT, "fields": _packed(_fields(self))}

    @classmethod
    def _restored(cls, state: Any, model: Buildable | None, device: Device) -> Self:
        return checkpoints.checked(
            cls, _unpacked(state["fields"], lambda one: _network(one, model, device))
        )


class StoredResult(Stored, Result):
    """A dataclass with `save`, `load` and `to_dict`."""


def load(
    path: str | os.PathLike[str], model: Buildable | None = None, *, device: Device = None
) -> Any:
    """Read the file of any result's `save`, or the model in the folder of a network's advice.

    A file holds weights and no code. So if the result was made from a network or trunk of your
    own, pass that again as `model`, or the function that builds it. Its frozen weights are used.

    Examples
    --------
    >>> X, y = np.eye(2).repeat(10, axis=0), np.repeat([0, 1], 10)
    >>> _ = ts.neural.fit_few_shot((X, y), method="initial").save("fit.safetensors")
    >>> ts.neural.load("fit.safetensors").predict(X[[0, -1]]).tolist()
    [0, 1]
    """
    return _load(path, model, device, None)


def _load(path: Any, model: Buildable | None, device: Device, wanted: str | None) -> Any:
    path = Path(path) / NETWORK_FILE if Path(path).is_dir() else Path(path)
    # Building a layer draws its first weights, hence the seed.
    with seeded(0), checkpoints.opened(path, wanted) as (kind, state):
        if kind not in _KINDS:
            later = "It is from a later taskscope. Upgrade to read it."
            again = "To resume from it, make the same call again."
            raise InputError(f"It holds a {kind}. {again if 'checkpoint' in kind else later}")
        checkpoints.check_format(state.get("format", FORMAT), FORMAT)
        return _KINDS[kind]._restored(state, model, device)


def given(model: Buildable | None) -> Buildable:
    """The user's own network, which a file needs."""
    if model is None:
        raise InputError(
            "It holds weights but no code. Pass the network or trunk that training started from, "
            "or the function that builds it."
        )
    return model


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _packed(value: Any) -> Any:
    """Any tuple that this returns is (what it is, its content)."""
    if isinstance(value, nn.Module):
        frozen = [name for name, weight in value.named_parameters() if not weight.requires_grad]
        return "network", {"outline": _outline(value), "state": own_state(value), "frozen": frozen}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            return "array", torch.from_numpy(value.copy())
        items = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
        return "labels", [value.dtype.str, items]
    if isinstance(value, pd.DataFrame):
        columns = {name: value[name].to_numpy() for name in value}
        return "table", _packed([columns, value.index.tolist(), value.index.name])
    if isinstance(value, slice):
        return "slice", [value.start, value.stop]
    if isinstance(value, Mapping):
        return "mapping", [[_packed(key), _packed(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        items = list(map(_packed, value))
        return items if isinstance(value, list) else ("tuple", items)
    for name, make in _RECORDS.items():
        if type(value) is make:
            return name, _packed(_fields(value))
    return value


def _unpacked(value: Any, network: Callable[[Any], nn.Module]) -> Any:
    """The inverse of `_packed`. `network` builds a stored network."""

    def inner(item: Any) -> Any:
        return _unpacked(item, network)

    if not isinstance(value, tuple):
        return list(map(inner, value)) if isinstance(value, list) else value
    match value:
        case "network", saved:
            return network(saved)
        case "array", tensor:
            return tensor.numpy()
        case "labels", [dtype, items]:
            kind = np.dtype(dtype).kind  # text is as wide as its items, whatever the file says
            return np.array(items, dtype=kind if kind in "SUV" else dtype)
        case "table", content:
            columns, index, name = inner(content)
            return pd.DataFrame(columns, pd.Index(index, name=name))
        case "slice", ends:
            return slice(*ends)
        case "mapping", pairs:
            return {inner(key): inner(item) for key, item in pairs}
        case "tuple", items:
            return tuple(map(inner, items))
    return checkpoints.checked(_RECORDS[value[0]], inner(value[1]))


def _outline(value: Any) -> Any:
    """A layer as {"part", "layers", "arguments"}. Other arguments stay as they are."""
    if isinstance(value, nn.ModuleList):
        return list(map(_outline, value))
    if not isinstance(value, nn.Module):
        return value
    name = next((name for name, known in _PARTS.items() if type(value) is known.make), None)
    if name is None:
        return {"part": _GIVEN}
    outline = {
        "part": name,
        "layers": list(map(_outline, value)) if isinstance(value, nn.Sequential) else [],
        "arguments": {key: _outline(getattr(value, key)) for key in _PARTS[name].arguments},
    }
    return {"part": _GIVEN} if _PARTS[name].whole and not _describes(outline, value) else outline


def _describes(outline: dict[str, Any], layer: nn.Module) -> bool:
    """Whether the outline builds this very layer, with nothing of the user's in it."""
    if frozen_base(layer) or layer._forward_hooks or layer._forward_pre_hooks:
        return False
    try:
        with torch.device("meta"):
            return repr(_made(outline, None)) == repr(layer)
    except InputError:
        return False


def _made(outline: Any, model: Buildable | None) -> Any:
    if isinstance(outline, list):
        return [_made(item, model) for item in outline]
    if not isinstance(outline, dict):
        return outline
    if outline["part"] == _GIVEN:
        return built(given(model))
    arguments = {key: _made(item, model) for key, item in outline["arguments"].items()}
    return _PARTS[outline["part"]].make(*_made(outline["layers"], model), **arguments)


def _network(saved: Any, model: Buildable | None, device: Device) -> nn.Module:
    """Build the outline around the user's `model`, and put the saved weights in."""
    state = checkpoints.conforming(saved, state=dict[str, Any], frozen=list[str])["state"]
    checkpoints.check_size(lambda: _made(saved["outline"], nn.Identity), state)
    network: nn.Module = _made(saved["outline"], model)
    place = resolve_device(device, model if isinstance(model, nn.Module) else network)
    for name, weight in network.named_parameters():
        if isinstance(kept := state.get(name), Tensor):
            # A last layer may have been widened for more classes.
            owner = network.get_submodule(name.rpartition(".")[0])
            is_layer = getattr(owner, "out_features", None) == len(weight)
            if is_layer and kept.shape[1:] == weight.shape[1:]:
                weight.data = torch.empty_like(kept, device=weight.device)
            weight.data = weight.detach().to(kept.dtype, copy=True)
        if weight.is_floating_point():
            weight.requires_grad_(name not in saved["frozen"])
    restore(network, state)
    for layer in network.modules():
        if isinstance(layer, nn.Linear) and type(layer.weight) is nn.Parameter:
            layer.out_features = len(layer.weight)
    return network.to(place).eval()
