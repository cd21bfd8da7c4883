"""The particles of a deep reference prior, and the batches, views and loss that train them.

A reference prior maximizes I(w; y) = H_y - H_yw: the entropy of labels y under the mixture of the
particles w, less their mean entropy under each. That is what unlabeled rows would reveal about the
particle (Gao, Ramesh and Chaudhari, arXiv 2202.00187). The entropies take log probabilities of
shape (particles, rows, classes).
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.errors import InputError
from taskscope.neural.few_shot.networks import Features
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import MASK, join, row_count
from taskscope.neural.training.context import at_least_single, float_type, resolve_device, seeded
from taskscope.neural.training.losses import label_loss
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.rows import Inputs
from taskscope.neural.training.storing import Chain, part
from taskscope.neural.training.weights import Buildable, private_copy

# "labeled" and maybe "source" as (X, y), and maybe "unlabeled" as (X,).
Parts = Mapping[str, tuple[Any, ...]]

STEPS_PER_EPOCH = 100  # between validations and checkpoints
View = Callable[[Any], Any]

_SHIFT, _CUT_OUT = 1 / 8, 0.35  # of an image's side
_WARP, _CONTRAST, _NOISE = 0.15, 0.4, 0.2
_SWAPPED = 0.15  # of a row's features


@part("ensemble", "particles", "classes")
class Ensemble(nn.Module):
    """Predicts by the mean of its particles' logits. Outputs beyond `classes` are a source's."""

    def __init__(self, particles: Iterable[nn.Module], classes: int) -> None:
        super().__init__()
        self.particles, self.classes = nn.ModuleList(particles), classes

    def each(self, inputs: Any) -> Tensor:
        """(particles, rows, outputs)."""
        return torch.stack([particle(inputs) for particle in self.particles])

    def forward(self, inputs: Any) -> Tensor:
        """(rows, classes): the particles' mean outputs for the target's classes."""
        return self.each(inputs)[..., : self.classes].mean(dim=0)


class Averaged(nn.Module):
    """The ensemble that trains, and its moving average, which predicts. Checkpoints hold both."""

    def __init__(self, live: Ensemble, decay: float) -> None:
        super().__init__()
        self.live, self.average = live, private_copy(live)
        self.decay = decay

    @torch.no_grad()
    def follow(self, steps: int) -> None:
        """average <- decay average + (1 - decay) live, for the weights and buffers."""
        # Early on the average forgets faster, or a short run would end near its random start.
        decay = min(self.decay, steps / (steps + 9))
        pairs = zip(_tensors(self.average), _tensors(self.live), strict=True)
        for average, live in pairs:
            if isinstance(live, nn.Parameter) and not live.requires_grad:
                continue
            if average.is_floating_point():
                average.lerp_(live, 1 - decay)
            else:
                average.copy_(live)


def make_particles(
    model: Buildable | None, sample: Inputs, *, count: int, outputs: int, seed: int
) -> list[nn.Module]:
    """Each has the trunk of `model`, or of what it returns, under a fresh head of its own."""
    particles: list[nn.Module] = []
    for index in range(count):
        with seeded(seed, index):
            if model is None:
                own_seed = int(torch.randint(2**31, ()))
                particles.append(default_network(sample.shape[1:], outputs, seed=own_seed))
                continue
            made = model() if callable(model) and not isinstance(model, nn.Module) else model
            trunk = Features.around(made, "hidden", sample)
            head = nn.Linear(trunk.of(sample[:2]).shape[1], outputs)
            particles.append(Chain(trunk, head.to(resolve_device(None, trunk), float_type(trunk))))
    return particles


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def draws(parts: Parts, sizes: Mapping[str, int]) -> Iterator[Parts]:
    """Rows of each part, drawn with replacement by the generator that the loop seeds."""
    for _ in range(STEPS_PER_EPOCH):
        rows = {name: torch.randint(len(parts[name][0]), (sizes[name],)) for name in parts}
        yield {name: tuple(tensor[rows[name]] for tensor in parts[name]) for name in parts}


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The loss of all particles together:

    CE + source_weight CE_source + unlabeled_weight (H_yw - diversity H_y) / (1 - weak_share^2)
    """

    weak: View
    strong: View
    order: int
    diversity: float
    weak_share: float
    threshold: float
    unlabeled_weight: float
    source_weight: float
    shared_labels: bool

    def __call__(self, model: Averaged, batch: Parts) -> Tensor:
        views = {name: _seen(self.weak, tensors[0]) for name, tensors in batch.items()}
        if "unlabeled" in batch:
            views["strong"] = _seen(self.strong, batch["unlabeled"][0])
        # One pass, so that batch norm sees the mixture whose statistics it will predict with.
        outputs = at_least_single(forward(model.live.each, join(list(views.values()))))
        sizes = list(map(row_count, views.values()))
        logits = dict(zip(views, torch.split(outputs, sizes, 1), strict=True))
        own = slice(model.live.classes)
        loss = label_loss(logits["labeled"][..., own], batch["labeled"][1])
        if "source" in batch:
            head = own if self.shared_labels else slice(model.live.classes, None)
            source = label_loss(logits["source"][..., head], batch["source"][1])
            loss = loss + self.source_weight * source
        if "unlabeled" in batch:
            weak, strong = (logits[k][..., own].log_softmax(2) for k in ("unlabeled", "strong"))
            term = particle_entropy(weak, strong, self.weak_share, self.threshold)
            if self.diversity:
                term = term - self.diversity * label_entropy(weak, self.order)
            loss = loss + self.unlabeled_weight * term / (1 - self.weak_share**2)
        return loss


def _seen(view: View, inputs: Any) -> Any:
    seen = view(copy.deepcopy(inputs))
    if isinstance(inputs, Tensor) and getattr(seen, "shape", None) != inputs.shape:
        raise InputError(
            f"A view must turn a batch of shape {tuple(inputs.shape)} into a tensor of the same "
            "shape. Check weak and strong."
        )
    return seen


def label_entropy(log_p: Tensor, order: int) -> Tensor:
    """H_y: the entropy per row of the labels of `order` rows, under the mixture of particles.

    The table m(y_1..y_n) = mean_k prod_j p_k(y_j | x_j) has classes^order cells for each tuple.
    Rows that do not fill a tuple are left out.
    """
    particles, rows, classes = log_p.shape
    tuples = log_p[:, : rows - rows % order].reshape(particles, -1, order, classes)
    joint = tuples[:, :, 0]
    for place in range(1, order):
        joint = (joint[..., None] + tuples[:, :, place, None, :]).flatten(2)
    log_m = joint.logsumexp(dim=0) - math.log(particles)
    return -(log_m.exp() * log_m).sum(dim=1).mean() / order


def particle_entropy(weak: Tensor, strong: Tensor, weak_share: float, threshold: float) -> Tensor:
    """H_yw: a bound on each particle's entropy over both views, where the weak one is confident.

    With s = `weak_share`, it is the mean of -(s p_weak + (1 - s) p_strong) . (s ln p_weak + (1 - s)
    ln p_strong) (Gao, Ramesh and Chaudhari, 2022). No gradient passes through the weak view. Rows
    below `threshold` count as zero.
    """
    weak = weak.detach()
    mixed = torch.lerp(strong.exp(), weak.exp(), weak_share)
    entropies = -(mixed * torch.lerp(strong, weak, weak_share)).sum(dim=-1)
    return (entropies * (weak.exp().amax(dim=-1) >= threshold)).mean()


def mutual_information(log_p: Tensor, order: int) -> float:
    """I(particle; the labels of `order` rows), in nats."""
    log_p = log_p[:, : log_p.shape[1] - log_p.shape[1] % order]
    return max(order * float(label_entropy(log_p, order) - particle_entropy(log_p, log_p, 0, 0)), 0)


def default_views(inputs: Inputs) -> tuple[View, View]:
    """The weak and the strong view: for tokens, for images, or for plain features."""
    if inputs.ndim == 1:
        return unchanged, masked
    return (shifted, distorted) if inputs.ndim in (3, 4) else (unchanged, swapped)


def unchanged(inputs: Tensor) -> Tensor:
    """The identity, which is the weak view of tokens and of plain features."""
    return inputs


def masked(inputs: Any) -> Any:
    """Hide some tokens from attention, though never the first."""
    if isinstance(inputs, Tensor) or MASK not in inputs:
        return inputs
    mask = inputs[MASK]
    kept = (torch.rand(mask.shape, device=mask.device) >= _SWAPPED) | (mask.cumsum(dim=1) == 1)
    return {**inputs, MASK: mask * kept}


def swapped(inputs: Tensor) -> Tensor:
    """Take some features from another row of the batch, which suits any scale and type."""
    others = inputs[torch.randperm(len(inputs), device=inputs.device)]
    return torch.where(torch.rand(inputs.shape, device=inputs.device) < _SWAPPED, others, inputs)


def shifted(images: Tensor) -> Tensor:
    """Flip half of the images from left to right, and shift each by whole pixels."""
    return _moved(images, warp=0).reshape(images.shape).to(images.dtype)


def distorted(images: Tensor) -> Tensor:
    """Also rotate, shear and stretch; change the contrast, add noise and blank a square."""
    moved = _moved(images, warp=_WARP)
    rows, _, height, width = moved.shape
    spread = moved.std(dim=(1, 2, 3), keepdim=True, correction=0)
    moved = moved * (1 + _CONTRAST * _uniform(moved, rows, 1, 1, 1))
    moved = moved + _NOISE * spread * _uniform(moved, *moved.shape)
    down, across = (
        (torch.linspace(-1, 1, side).to(moved) - _uniform(moved, rows, 1)).abs() < _CUT_OUT
        for side in (height, width)
    )
    blank = down[:, None, :, None] & across[:, None, None, :]
    moved = torch.where(blank, moved.mean(dim=(2, 3), keepdim=True), moved)
    if not images.is_floating_point():
        moved = moved.round().clamp(int(images.min()), int(images.max()))
    return moved.reshape(images.shape).to(images.dtype)


def _moved(images: Tensor, warp: float) -> Tensor:
    """As (rows, channels, height, width) in floating point."""
    planes = images.reshape(len(images), -1, *images.shape[-2:])
    planes = planes if planes.is_floating_point() else planes.float()
    rows, _, height, width = planes.shape
    sides = planes.new_tensor([width, height])
    matrix = torch.eye(2).to(planes) + warp * _uniform(planes, rows, 2, 2)
    matrix[:, 0] *= torch.where(_uniform(planes, rows, 1) < 0, -1, 1)
    pixels = (_uniform(planes, rows, 2) * _SHIFT * sides).round()
    maps = torch.cat([matrix, (2 * pixels / sides)[..., None]], dim=2)
    grid = functional.affine_grid(maps, list(planes.shape), align_corners=False)
    mode = "bilinear" if warp else "nearest"
    return functional.grid_sample(planes, grid, mode, "border", align_corners=False)


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(-1, 1)
