"""The two entropies whose difference is what unlabeled rows would reveal about the particle.

Predictions are log probabilities of shape (particles, rows, classes).
"""

from __future__ import annotations

import math

import torch
from torch import Tensor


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
