"""Devices, seeds and modes, borrowed for a while and then given back."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from taskscope.core.errors import InputError, explained

Device = str | torch.device | None
File = str | os.PathLike[str] | None  # of a checkpoint, if one is wanted


def resolve_device(device: Device, model: nn.Module | None = None) -> torch.device:
    """The device asked for, once it is known to work; by default the one that `model` is on."""
    if device is None:
        tensors = chain(model.parameters(), model.buffers()) if model is not None else ()
        return next((tensor.device for tensor in tensors), torch.device("cpu"))
    with explained(f"Cannot use device {str(device)!r}", "Try 'cpu'."):
        return torch.empty(0, device=device).device


def float_type(model: nn.Module) -> torch.dtype:
    """The floating-point type of the model's weights."""
    types = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    return next(types, torch.get_default_dtype())


def precise_type(device: torch.device) -> torch.dtype:
    """Double precision, or single on a device that has none, such as Apple's."""
    try:
        return torch.zeros((), dtype=torch.float64, device=device).dtype
    except (TypeError, RuntimeError):
        return torch.float32


def precise(tensor: Tensor) -> Tensor:
    """`tensor` in double precision, or in single on a device that has no double."""
    return tensor.to(precise_type(tensor.device))


def at_least_single(tensor: Tensor) -> Tensor:
    """Half precision is too coarse for a loss, and NumPy has no bfloat16."""
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def seeded(*seed: int, device: torch.device | None = None) -> AbstractContextManager[None]:
    """Seed torch's global generators from one or more integers, and restore them afterwards.

    Layers draw their initial weights and dropout masks from those generators and no other.
    """
    if min(seed) < 0:
        raise InputError(f"seed must be 0 or more, not {min(seed)}.")
    mixed = int(np.random.SeedSequence([len(seed), *seed]).generate_state(1, np.uint64)[0])
    return manual_seed(mixed, device)


@contextmanager
def manual_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """`torch.manual_seed` for a while. That seeds every device, so every device is restored."""
    kind = _accelerator(device)
    devices = range(torch.get_device_module(kind).device_count()) if kind else ()
    with torch.random.fork_rng(devices, device_type=kind or "cuda"):
        if kind:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        yield


def _accelerator(device: torch.device | None) -> str | None:
    """The type of `device`, or else that of an accelerator which this process already uses."""
    if device is not None and device.type != "cpu":
        return device.type
    if not torch.accelerator.is_available():
        return None
    kind = str(torch.accelerator.current_accelerator())
    in_use = getattr(torch.get_device_module(kind), "is_initialized", lambda: True)
    return kind if in_use() else None


@contextmanager
def in_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    """Put `model` in training or evaluation mode, then give each module its own mode back.

    Frozen normalization layers stay in evaluation mode, so that their statistics do not move.
    """
    before = [(module, module.training) for module in model.modules()]
    model.train(training)
    for norm in frozen_norms(model) if training else ():
        norm.eval()
    # Autocast keeps its casts of the weights, with or without gradients, until its block ends.
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        for module, mode in before:
            module.training = mode


@contextmanager
def evaluating(model: nn.Module, seed: int | None = None) -> Iterator[None]:
    """Evaluation mode without gradients; with a `seed`, also the same random draws every time."""
    draws = nullcontext() if seed is None else seeded(seed, device=resolve_device(None, model))
    with in_mode(model, training=False), torch.no_grad(), draws:
        yield


@contextmanager
def hooked(hooks: Iterable[RemovableHandle]) -> Iterator[None]:
    """Remove these hooks when the block ends."""
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook)
        yield


def frozen_norms(module: nn.Module) -> Iterator[nn.Module]:
    """The layers with running statistics in any part that has weights, and none to train."""
    weights = list(module.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        yield from (m for m in module.modules() if getattr(m, "track_running_stats", False))
    else:
        for child in module.children():
            yield from frozen_norms(child)
