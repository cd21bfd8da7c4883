"""A user's network and its weights, as the command line names them."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from taskscope.cli.options import Seed
from taskscope.core.errors import InputError, explained, suggest
from taskscope.core.extras import require

if TYPE_CHECKING:
    from torch import Tensor, nn


@Parameter(name="*", group="The network")
@dataclass(frozen=True, kw_only=True)
class NetworkFlags:
    """Which network is meant.

    Parameters
    ----------
    model
        Your network, as module:function or file.py:function. By default a perceptron is trained.
    weights
        Its weights: a state dict in safetensors or PyTorch's format. No pickled code is run.
    hidden
        The width of a hidden layer of the default perceptron, 100 if absent. Repeat for more.
    device
        Where the network runs, such as cuda.
    """

    model: str | None = None
    weights: Path | None = None
    hidden: list[int] | None = None
    device: str | None = None
    seed: Seed = 0

    def builder(self, initial: Path | None = None) -> Callable[[], nn.Module] | None:
        """None for the default perceptron, which takes no weights, `initial` or other."""
        if self.model is None and (self.weights or initial):
            raise InputError("Weights need their network. Name it with --model module:function.")
        return None if self.model is None else _find_builder(self.model)


def _find_builder(name: str) -> Callable[[], nn.Module]:
    """The function behind `module:function` or `file.py:function`."""
    require("torch", extra="neural")
    place, _, function = name.rpartition(":")
    if not place or not function:
        raise InputError(f"Name the network as module:function or file.py:function, not {name!r}.")
    is_file = place.endswith(".py")
    folder = str(Path(place).absolute().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that a stray file cannot stand in for a library
    importlib.invalidate_caches()
    errors = ImportError, OSError, SyntaxError
    with explained(f"Cannot import {place}", "Check the name and folder.", *errors):
        module = _run_file(Path(place)) if is_file else importlib.import_module(place)
    build: Callable[[], nn.Module] | None = getattr(module, function, None)
    if not callable(build):
        offered = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{place} has no function {function!r}. {suggest(function, offered)}")
    return build


def load_network(build: Callable[[], nn.Module], weights: Path | None, seed: int) -> nn.Module:
    """What `build` returns under `seed`, in evaluation mode, with any `weights` loaded."""
    from taskscope.neural.curvature.bounds.prior import built, loaded

    network = built(build, seed).eval()
    if weights is None:
        return network
    state = _read_weights(weights)
    # safetensors keeps one name of a shared tensor, so a weight may be there under any of its own.
    expected = network.state_dict(keep_vars=True)
    by_tensor = {id(expected[name]): value for name, value in state.items() if name in expected}
    state |= {name: by_tensor[id(t)] for name, t in expected.items() if id(t) in by_tensor}
    return loaded(network, state, weights)


def _read_weights(path: Path) -> dict[str, Tensor]:
    """Tensors by name, from safetensors or from torch's format with its pickled code refused."""
    torch = require("torch", extra="neural")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path of the weights.")
    safetensors = require("safetensors.torch", extra="neural")
    try:
        if path.suffix.lower() == ".safetensors":
            state = safetensors.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each reader has errors of its own for each kind of damage
        raise InputError(
            f"Cannot read {path} as plain weights: it is damaged, or holds pickled objects, which "
            "are never run. Save model.state_dict() with torch.save or safetensors."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise InputError(f"{path} holds no state dict. Save model.state_dict() in it.")
    for wrapper in ("module.", "_orig_mod."):  # left by DataParallel and torch.compile
        if all(str(name).startswith(wrapper) for name in state):
            state = {name.removeprefix(wrapper): value for name, value in state.items()}
    return dict(state)


def _run_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"_taskscope_network_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
