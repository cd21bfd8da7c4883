"""Gradient-conflict projection (PCGrad; Yu et al., 2020)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from taskscope.neural.training.heads import MultiHead
from taskscope.neural.training.mixing import Part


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
