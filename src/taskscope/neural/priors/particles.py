"""The atoms of a deep reference prior: networks of equal mass, and their moving averages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from taskscope.neural.few_shot.networks import Features
from taskscope.neural.training.context import float_type, resolve_device, seeded
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.rows import Inputs
from taskscope.neural.training.storing import Chain, part
from taskscope.neural.training.weights import Buildable, private_copy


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
