"""Copies and states of a network that cost only its trainable weights."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from taskscope.core.errors import InputError, explained
from taskscope.neural.training.context import Device, at_least_single, resolve_device, seeded

Network = TypeVar("Network", bound=nn.Module)
# A network, which is copied with its weights, or a function that builds one.
Buildable = nn.Module | Callable[[], nn.Module]

# In a state that leaves frozen weights out, this entry has a few numbers of each, by name.
FROZEN = "frozen weights"
_SAMPLED = 8
# Below this, frozen weights are saved too: they may be random, and so impossible to build again.
_SMALL_BYTES = 2**20


def trainable(model: nn.Module) -> list[nn.Parameter]:
    """The weights that require gradients, or an InputError if there are none."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("The model has no trainable weights. Unfreeze at least one layer.")
    return weights


def flat(tensors: Iterable[Tensor]) -> Tensor:
    """All entries as one vector, in at least single precision."""
    return torch.cat([at_least_single(tensor).reshape(-1) for tensor in tensors])


def private_copy(model: Network, *, share: bool = True) -> Network:
    """A copy whose frozen weights share their memory with those of `model`. Never write to them."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    # Pruning and weight norm keep computed tensors as attributes, which deepcopy refuses.
    kept: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    for weight in model.parameters() if share else ():
        if not weight.requires_grad:
            # A new Parameter, so that moving or unfreezing the copy leaves the user's alone. A
            # quantized one carries state of its own, and is taken as it is.
            plain = type(weight) is nn.Parameter
            kept[id(weight)] = nn.Parameter(weight.detach(), False) if plain else weight
    remedy = "Remove open files, locks and stored outputs from its attributes."
    with explained("The model cannot be copied", remedy, TypeError, RuntimeError):
        return copy.deepcopy(model, kept)


def built(given: Buildable, name: str = "model") -> nn.Module:
    """A private copy of a module, or of what a function returns, which may be the same twice."""
    network = given() if _is_builder(given) else given
    if not isinstance(network, nn.Module):
        raise InputError(
            f"{name} must be a torch.nn.Module, or a function without arguments that builds one, "
            f"not {network!r:.80}."
        )
    return private_copy(network)


def started(model: Buildable, seed: int, device: Device) -> nn.Module:
    """The same, built under `seed` and moved to `device`."""
    with seeded(seed):
        network = built(model)
    return network.to(resolve_device(device, network))


def _is_builder(given: Any) -> bool:
    if isinstance(given, nn.Module):
        return False
    try:
        inspect.signature(given).bind()
    except TypeError:
        return False
    return True


def frozen_base(model: nn.Module, keep: Callable[[str], bool] | None = None) -> dict[str, Tensor]:
    """The frozen weights that files leave out: a Hugging Face model's, or over a megabyte."""
    named, new = model.named_parameters(remove_duplicate=False), _newly_drawn(model)
    frozen: dict[str, Tensor] = {
        n: w for n, w in named if not (w.requires_grad or id(w) in new or (keep and keep(n)))
    }
    from_hub = any(hasattr(module, "save_pretrained") for module in model.modules())
    return frozen if from_hub or sum(w.nbytes for w in frozen.values()) > _SMALL_BYTES else {}


def _newly_drawn(model: nn.Module) -> set[int]:
    """The ids of weights that `from_pretrained` draws at random, and so never repeats.

    They are the layers that its checkpoint lacked, such as RoBERTa's pooler, whose biases are still
    zero; and the frozen copy of a new head that peft keeps as `original_module`.
    """
    modules = dict(model.named_modules())
    if not any(getattr(module, "name_or_path", None) for module in modules.values()):
        return set()

    def is_new(name: str, layer: nn.Linear) -> bool:
        if layer.bias is not None:
            return not layer.bias.any()
        return "original_module" in name.split(".") and layer.weight.nbytes <= _SMALL_BYTES

    new = [m for name, m in modules.items() if isinstance(m, nn.Linear) and is_new(name, m)]
    return {id(weight) for layer in new for weight in layer.parameters()}


def own_state(model: nn.Module, keep: Callable[[str], bool] | None = None) -> dict[str, Any]:
    """The state dict without the frozen base. `keep` names frozen weights to save anyway."""
    frozen = frozen_base(model, keep)
    state = {name: value for name, value in model.state_dict().items() if name not in frozen}
    return state | ({FROZEN: {n: _sample(w) for n, w in frozen.items()}} if frozen else {})


def restore(model: nn.Module, state: Mapping[str, Any], name: str = "model") -> None:
    """Load an `own_state`, once the model is known to have the same frozen base."""
    state, weights = dict(state), dict(model.named_parameters(remove_duplicate=False))
    samples = state.pop(FROZEN, {})
    present = model.state_dict()
    unmatched = present.keys() ^ (state.keys() | samples.keys())
    wrong = [f"only one of them has {key}" for key in sorted(unmatched)]
    wrong += [
        f"{key} has the shape {tuple(present[key].shape)}, not {tuple(value.shape)}"
        for key, value in state.items()
        if isinstance(value, Tensor) and key in present and present[key].shape != value.shape
    ]
    if wrong:
        raise InputError(
            f"The saved weights do not fit this {name} ({wrong[0]}). Pass a {name} of the "
            "architecture that was trained."
        )
    if not all(state[key].isfinite().all() for key in state.keys() & weights.keys()):
        raise InputError("Some of its weights are infinite or NaN. Restore the file.")
    for key, sample in samples.items():
        if not _alike(_sample(weights[key]), sample):
            raise InputError(
                f"The file holds only the weights that were trained, and the frozen {key!r} of "
                f"this {name} is not the one that they were trained with. Pass the same "
                f"pretrained {name}."
            )
    for key in state.keys() & weights.keys():
        if not weights[key].requires_grad:  # its memory may be the user's
            weights[key].data = weights[key].detach().clone()
    model.load_state_dict(state, strict=False)


def _sample(weight: Tensor) -> Tensor:
    values = weight.detach().reshape(-1)
    return values[:: max(len(values) // _SAMPLED, 1) | 1][:_SAMPLED].cpu().clone()


def _alike(ours: Tensor, theirs: Tensor) -> bool:
    """Equal up to the coarser of their precisions."""
    if ours.shape != theirs.shape or not (ours.is_floating_point() and theirs.is_floating_point()):
        return torch.equal(ours, theirs)
    step = max(torch.finfo(part.dtype).eps for part in (ours, theirs))
    return torch.allclose(ours.double(), theirs.double(), rtol=step, atol=step * 1e-4)


def snapshot(model: nn.Module) -> dict[str, Any]:
    """A copy of all that training can change."""
    named = model.named_parameters(remove_duplicate=False)
    frozen = {name for name, weight in named if not weight.requires_grad}
    return copy.deepcopy({k: v for k, v in model.state_dict().items() if k not in frozen})
