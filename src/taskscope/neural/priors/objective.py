"""The batches and the loss that train a deep reference prior.

A reference prior maximizes I(w; y) = H_y - H_yw: the entropy of labels y under the mixture of the
particles w, less their mean entropy under each. That is what unlabeled rows would reveal about the
particle (Gao, Ramesh and Chaudhari, arXiv 2202.00187). The entropies take log probabilities of
shape (particles, rows, classes).
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from taskscope.core.errors import InputError
from taskscope.neural.priors.particles import Averaged
from taskscope.neural.priors.views import View
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import join, row_count
from taskscope.neural.training.context import at_least_single

# "labeled" and maybe "source" as (X, y), and maybe "unlabeled" as (X,).
Parts = Mapping[str, tuple[Any, ...]]

STEPS_PER_EPOCH = 100  # between validations and checkpoints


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
        loss = _cross_entropy(logits["labeled"][..., own], batch["labeled"][1])
        if "source" in batch:
            head = own if self.shared_labels else slice(model.live.classes, None)
            source = _cross_entropy(logits["source"][..., head], batch["source"][1])
            loss = loss + self.source_weight * source
        if "unlabeled" in batch:
            weak, strong = (logits[k][..., own].log_softmax(2) for k in ("unlabeled", "strong"))
            term = particle_entropy(weak, strong, self.weak_share, self.threshold)
            if self.diversity:
                term = term - self.diversity * label_entropy(weak, self.order)
            loss = loss + self.unlabeled_weight * term / (1 - self.weak_share**2)
        return loss


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)))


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
