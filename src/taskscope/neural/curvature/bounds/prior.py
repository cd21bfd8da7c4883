"""Networks that cannot have seen the rows that judge them: the prior's center, the holdout's."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from taskscope.core.errors import InputError, listing
from taskscope.neural.curvature.bounds.arithmetic import clopper_pearson
from taskscope.neural.curvature.bounds.sample import Rows, Sample
from taskscope.neural.curvature.problem import BatchNorm, working_copy
from taskscope.neural.training.context import manual_seed
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import hits
from taskscope.neural.training.optimizers import slowdown
from taskscope.neural.training.rows import Inputs, chained
from taskscope.neural.training.weights import private_copy, snapshot

Initial = Callable[[], nn.Module] | nn.Module | Mapping[str, Tensor] | None

_USUAL_CONSTANTS = (0.0, 1.0, 0.25)  # biases, scales and PReLU's slope
_TESTED = 0.4  # of all rows


class Standardize(nn.Module):
    """Shift and scale each feature, or each channel of an image."""

    origin: Tensor
    scale: Tensor

    def __init__(self, origin: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("origin", origin)
        self.register_buffer("scale", scale)

    @classmethod
    def fit(cls, inputs: Inputs) -> Self:
        """The mean and deviation of each column or channel, or of all pixels without channels."""
        if not (isinstance(inputs, Tensor) and inputs.is_floating_point()):
            raise InputError("Only floating-point inputs can be standardized. Convert them first.")
        axes = [axis for axis in range(inputs.ndim) if axis != 1 or inputs.ndim == 3]
        scale, origin = torch.std_mean(inputs, axes, keepdim=True)
        return cls(origin, torch.where(scale > 0, scale, 1.0))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.origin) / self.scale


def built(build: Callable[[], nn.Module], seed: int) -> nn.Module:
    """What `build` returns right after `torch.manual_seed(seed)`."""
    with manual_seed(seed):
        network = build()
    if not isinstance(network, nn.Module):
        raise InputError(f"The function returned a {type(network).__name__}, not a torch module.")
    return network


def initial_network(
    model: nn.Module, initial: Initial, *, independent: bool, seed: int
) -> tuple[nn.Module, list[str]]:
    """A network before training, and the names of the tensors that we did not see being drawn."""
    if initial is None:
        network = working_copy(model, "cpu", share=False)
        with manual_seed(seed):
            unverified = _reset(network)
    elif isinstance(initial, nn.Module | Mapping):
        network = _stored(model, initial)
        unverified = [name for name, _ in _tensors(network)]
    else:
        network, other = (working_copy(built(initial, s), "cpu") for s in (seed, seed + 1))
        redrawn = dict(_tensors(other))
        unverified = [
            name
            for name, tensor in _tensors(network)
            if not _is_blank(tensor) and torch.equal(tensor, redrawn.get(name, tensor))
        ]
    if unverified and not independent:
        raise InputError(
            f"The prior would hold {listing(unverified)} as given, and the certificate is void if "
            "they were fitted to, or chosen by, any of these rows, even their inputs. If they are "
            "fixed constants, a random start or pretrained on other data, turn on independent."
        )
    ours, theirs = ({n: w.shape for n, w in m.named_parameters()} for m in (network, model))
    if ours != theirs:
        raise InputError("initial and the model must have weights of the same names and shapes.")
    return network, unverified


def unmeasured_norms(network: nn.Module) -> list[nn.Module]:
    """The batch norms whose running statistics have never seen data."""
    norms = (module for module in network.modules() if isinstance(module, BatchNorm))
    return [norm for norm in norms if norm.track_running_stats and norm.num_batches_tracked == 0]


def pretrain(network: nn.Module, rows: Rows, **options: Any) -> None:
    """Train on these rows, and stop when a fifth of them no longer gains."""
    held = max(len(rows[0]) // 5, 1)
    inputs, labels = rows
    fitted, validation = (inputs[held:], labels[held:]), (inputs[:held], labels[:held])
    lr = 1e-3 * slowdown(network)
    train(network, fitted, lr=lr, batch_size=32, validation=validation, patience=20, **options)


def descends_from(model: nn.Module, center: nn.Module) -> bool:
    """Whether the weights of `model` correlate with those of `center` beyond chance."""
    total, count = 0.0, 0
    for weight, start in zip(model.parameters(), center.parameters(), strict=True):
        ours, theirs = (w.detach().cpu().double().flatten() for w in (weight, start))
        if theirs.numel() > 1 and theirs.std() > 0 and ours.std() > 0:
            total += len(ours) * float(torch.corrcoef(torch.stack([ours, theirs]))[0, 1])
            count += len(ours)
    return total > min(4 * math.sqrt(count), 0.9 * count)


def adopt_weights(network: nn.Module, model: nn.Module) -> None:
    """Give `network` the function of `model` while it keeps its own batch-norm statistics.

    The model's statistics came from the counted rows, so they move into the scales and shifts,
    where the bound pays for them.
    """
    with torch.no_grad():
        for weight, given in zip(network.parameters(), model.parameters(), strict=True):
            if weight.requires_grad:
                weight.copy_(given)
        for ours, theirs in zip(network.modules(), model.modules(), strict=True):
            if isinstance(ours, BatchNorm) and ours.affine and ours.track_running_stats:
                origin, scale = _statistics(ours, ours.weight)
                their_origin, their_scale = _statistics(theirs, ours.weight)
                if ours.bias is not None:
                    ours.bias.data = ours.bias + ours.weight * (origin - their_origin) / their_scale
                ours.weight.data = ours.weight * scale / their_scale


def _statistics(norm: nn.Module, like: Tensor) -> tuple[Tensor, Tensor]:
    state = norm.state_dict()
    return state["running_mean"].to(like), (state["running_var"].to(like) + norm.eps).sqrt()


def _tensors(network: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Weights, buffers, and the tensors that modules keep as plain attributes."""
    plain = (
        (f"{path}.{name}".lstrip("."), value)
        for path, module in network.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    )
    return chain(network.named_parameters(), network.named_buffers(), plain)


def _is_blank(tensor: Tensor) -> bool:
    """Whether `tensor` is a usual initial constant throughout, or the integers 0, 1, 2, ..."""
    flat = tensor.flatten().cpu()
    if not flat.is_floating_point() and torch.equal(flat.long(), torch.arange(len(flat))):
        return True  # the positions of a transformer
    return any(bool((tensor == constant).all()) for constant in _USUAL_CONSTANTS)


def _reset(network: nn.Module) -> list[str]:
    """Draw all weights afresh, and name the other tensors that no layer resets.

    Everything is first overwritten with NaN, so nothing learned can survive unnoticed.
    """
    tensors = dict(_tensors(network))
    before = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    weights = dict(network.named_parameters())

    def reset(module: nn.Module) -> None:
        for method in ("reset_parameters", "_reset_parameters"):
            if hasattr(module, method):
                getattr(module, method)()

    with torch.no_grad():
        for tensor in tensors.values():
            if tensor.is_floating_point():
                tensor.fill_(math.nan)
        network.apply(reset)  # children first, the order in which a network is constructed
        kept = []
        for name, tensor in _tensors(network):
            if tensor.is_floating_point() and not tensor.isnan().any():
                continue
            if name in weights and tensor.is_floating_point():
                width = 1 / math.sqrt(tensor[0].numel()) if tensor.ndim > 1 else 0.0
                tensor.uniform_(-width, width)
            elif not _is_blank(
                tensor.copy_(before[name]) if tensor.is_floating_point() else tensor
            ):
                kept.append(name)
    return kept


def _stored(model: nn.Module, initial: nn.Module | Mapping[str, Tensor]) -> nn.Module:
    state = initial.state_dict() if isinstance(initial, nn.Module) else initial
    live = {weight.data_ptr() for weight in model.parameters() if weight.requires_grad}
    if any(isinstance(tensor, Tensor) and tensor.data_ptr() in live for tensor in state.values()):
        raise InputError(
            "initial shares its memory with the model, so training changed it too. Take "
            "copy.deepcopy(model.state_dict()) before training."
        )
    if isinstance(initial, nn.Module):
        return working_copy(initial, "cpu")
    return loaded(working_copy(model, "cpu", share=False), state, "initial")


def loaded(network: nn.Module, state: Mapping[str, Tensor], name: object) -> nn.Module:
    """`network` with the weights in `state`, which the user knows by `name`."""
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"{name} does not fit the network. {reason}") from error
    return network


def holdout(
    center: nn.Module, sample: Sample, *, delta: float, steps: int, seed: int
) -> dict[str, Any]:
    """The plain alternative, as fields of a `Certificate`: train on some rows, test on the others.

    `center` has seen no counted row. Those are in random order, and the first are tested.
    """
    inputs, labels = sample.counted
    others = 0 if sample.prior is None else len(sample.prior[1])
    tested = min(round(_TESTED * (len(labels) + others)), len(labels))
    fitted: Rows = inputs[tested:], labels[tested:]
    if sample.prior is not None:
        fitted = chained([sample.prior[0], fitted[0]]), torch.cat([sample.prior[1], fitted[1]])
    network = private_copy(center)
    pretrain(network, fitted, steps=steps, seed=seed, training_mode=False)
    mistakes = tested - int(hits(network, inputs[:tested], labels[:tested]).sum())
    return {
        "holdout_bound": clopper_pearson(mistakes, tested, delta),
        "holdout_error": mistakes / tested,
        "holdout_rows": tested,
        "_holdout": snapshot(network.cpu()),
    }
