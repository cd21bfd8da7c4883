"""The tasks and settings of a shared trunk, checked once, and one run of training on them.

A run may project the tasks' gradients off their conflicts (PCGrad; Yu et al., 2020).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from taskscope.core.checks import among, choice, count, number
from taskscope.core.errors import InputError, refuse_unknown
from taskscope.neural.sharing.network import align_sources, check_alignable
from taskscope.neural.training.batches import Data, is_array
from taskscope.neural.training.context import Device, resolve_device
from taskscope.neural.training.heads import MultiHead, Trunk, summed_loss
from taskscope.neural.training.loop import History, train
from taskscope.neural.training.mixing import Part
from taskscope.neural.training.optimizers import Training, in_epochs, rows_per_step, slowdown
from taskscope.neural.training.tasks import Task, read_task

ALIGNMENTS = ("learned", "covariance")
_LEAST_STEPS = 4  # in an epoch
_RATE, _BATCH_ROWS = 2e-3, 64


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of `train_shared` that every run of a shared trunk has in common."""

    trunk: Trunk
    project: bool
    align: str | None
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    device: Device
    # Not in the repr, by which the checkpoints of paired runs know their settings.
    default_rate: bool = field(default=False, repr=False)  # so a pretrained trunk is slowed
    most_steps: int | None = field(default=None, repr=False)

    @classmethod
    def of(cls, tasks: Sequence[Task], given: Training, epochs: int, **sharing: Any) -> Self:
        """The recipe of a caller's arguments, checked. `epochs` is the default."""
        size = rows_per_step(given.batch_size, tasks[0].X, _BATCH_ROWS)
        epochs = in_epochs(given.epochs, given.steps, _epoch_steps(tasks[0], size), epochs)
        lr = _RATE if given.lr is None else given.lr
        number("lr", lr, low=0, strict=True)
        number("weight_decay", given.weight_decay, low=0)
        resolve_device(given.device)
        if sharing["align"] is not None:
            choice("align", sharing["align"], ALIGNMENTS)
            check_alignable(tasks, own_trunk=sharing["trunk"] is not None)
        sharing |= {"default_rate": given.lr is None, "most_steps": given.steps}
        return among(
            cls, vars(given), epochs=count("epochs", epochs), batch_size=size, lr=lr, **sharing
        )

    def steps(self, target: Task) -> int:
        return _epoch_steps(target, self.batch_size)

    def network(self, tasks: Sequence[Task], weights: Sequence[float], seed: int) -> MultiHead:
        """For one seed, its start depends on the target alone."""
        network = MultiHead(self.trunk, tasks, tasks[0].X, seed)
        if self.align is not None:
            used = [k for k in range(1, len(tasks)) if weights[k] > 0 and len(tasks[k]) > 1]
            align_sources(network, tasks, used, self.align)
        return network

    def train(self, network: MultiHead, batches: Data, **settings: Any) -> History:
        loss = projected_loss if self.project else summed_loss
        length = {"epochs": self.epochs, "steps": self.most_steps}
        settings = {**length, "lr": self.lr, "device": self.device} | settings
        if self.default_rate and self.trunk is not None:
            settings["slowed"] = network.trunk, slowdown(network.trunk)
        return train(network, batches, loss=loss, weight_decay=self.weight_decay, **settings)


def _epoch_steps(target: Task, batch_size: int) -> int:
    """An epoch is a pass over the target, or several over a very small one."""
    return max(math.ceil(len(target) / batch_size), _LEAST_STEPS)


def named_tasks(target: Any, sources: Any, name: str) -> dict[str, Any]:
    """Each task's data by name, the target first."""
    if is_array(target):
        raise InputError(
            "Give the target as a pair (X, y). For whole tables, use taskscope.advise."
        )
    sources = () if sources is None else sources
    if isinstance(sources, list | tuple) and not any(map(is_array, sources)):
        sources = {f"source {place}": data for place, data in enumerate(sources, start=1)}
    if not isinstance(sources, Mapping):
        raise InputError(
            "Give the sources as a dict by name, such as {'leeds': (X, y)}, or a list."
        )
    names = [str(name), *map(str, sources)]
    if repeated := [one for place, one in enumerate(names) if one in names[:place]]:
        raise InputError(f"Two tasks are called {repeated[0]!r}. Rename one, or set name=.")
    return dict(zip(names, [target, *sources.values()], strict=True))


def read_tasks(
    given: Mapping[str, Any], kind: Any, seed: int, *, stream: tuple[bool, bool] = (False, False)
) -> list[Task]:
    """The target and then the sources. One `kind` applies to all tasks.

    `stream` says whether the target, and whether the sources, will be used without being split.
    """
    kinds = by_name("kind", kind, list(given)) if isinstance(kind, Mapping) else None
    tasks: list[Task] = []
    for one, data in given.items():
        own: Any = kind if kinds is None else kinds.get(one)
        layout = tasks[0].layout if tasks else None
        tasks.append(read_task(one, data, layout, kind=own, seed=seed, stream=stream[bool(tasks)]))
    return tasks


def by_name(setting: str, values: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    """A setting's values by task, of which each must be among `names`."""
    named = {str(key): value for key, value in values.items()}
    refuse_unknown(f"For {setting}, there is no task", named, names)
    return named


def without_conflicts(gradients: Tensor) -> Tensor:
    """The sum of (tasks, weights) gradients, once each has shed what opposes the others.

    For each i, and each other j in a random order, g_i <- g_i - min(0, g_i . g_j) g_j / |g_j|^2,
    with g_j as it was at the start. The result stays in the span of the gradients, so all of this
    is done on their Gram matrix.
    """
    gram = (gradients @ gradients.T).cpu().double().numpy()
    mixtures = torch.eye(len(gram), dtype=torch.float64)
    for i, mixture in enumerate(mixtures.numpy()):
        for j in torch.randperm(len(gram)).tolist():
            if j != i and gram[j, j] > 0:
                mixture[j] -= min(0.0, mixture @ gram[j]) / gram[j, j]
    return mixtures.sum(dim=0).to(gradients) @ gradients


def projected_loss(network: MultiHead, parts: Sequence[Part]) -> Tensor:
    """Set the gradients: the trunk's without conflicts, and each task's own layers' as they are."""
    shared = [weight for weight in network.trunk.parameters() if weight.requires_grad]
    if len(parts) == 1 or not shared:
        return network.losses(parts).sum()
    # A pass per task is cheaper, but batch norm must see the mixture that it will normalize.
    together = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in network.trunk.modules())
    losses = list(network.losses(parts)) if together else [network.losses([p])[0] for p in parts]
    gradients = []
    for loss in losses:
        torch.autograd.backward(loss, retain_graph=together)
        flat = [torch.zeros_like(w) if w.grad is None else w.grad for w in shared]
        gradients.append(torch.cat([gradient.reshape(-1) for gradient in flat]))
        network.trunk.zero_grad()
    merged = torch.split(without_conflicts(torch.stack(gradients)), [w.numel() for w in shared])
    for weight, gradient in zip(shared, merged, strict=True):
        weight.grad = torch.empty_like(weight).copy_(gradient.view(weight.shape))
    return torch.stack(losses).sum().detach()
