"""The linear-Gaussian model, whose equilibrium is known in closed form."""

import numpy as np
import torch
from torch import nn

import taskscope as ts
from taskscope.neural.training.context import seeded

COVARIANCE, SLOPES, NOISE = np.diag([4.0, 1.0]), np.array([0.6, 0.8]), 0.1
ROWS = 256


def equilibrium(a, b, slopes=SLOPES, noise=NOISE):
    """(R, D, C) at the minimum of R + a D + b C over linear maps."""
    root = np.sqrt(COVARIANCE)
    stiffness, axes = np.linalg.eigh(root @ (a * np.eye(2) + b * np.outer(slopes, slopes)) @ root)
    kept = 1 / np.maximum(1, 2 * stiffness)
    left = root @ axes @ np.diag(kept) @ axes.T @ root
    return np.array([-np.log(kept).sum() / 2, np.trace(left), slopes @ left @ slopes + noise])


def mixture(t, other):
    """The slopes and noise of one task that acts as the mixture of two."""
    gap = SLOPES - other
    return (1 - t) * SLOPES + t * np.array(other), NOISE + t * (1 - t) * gap @ COVARIANCE @ gap


def sample(slopes=SLOPES):
    """Rows whose first and second moments are exactly those of the model."""
    raw = np.random.default_rng(0).normal(size=(ROWS, 3))
    white = np.linalg.qr(raw - raw.mean(axis=0))[0] * np.sqrt(ROWS)
    X = white[:, :2] @ np.sqrt(COVARIANCE)
    return X, X @ slopes + np.sqrt(NOISE) * white[:, 2]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Linear(2, 2, bias=False)
        self.log_variance = nn.Parameter(torch.full((2,), -1.0))

    def forward(self, inputs):
        return torch.cat([self.mean(inputs), self.log_variance.expand(len(inputs), 2)], dim=1)


def options():
    with seeded(0):
        parts = Encoder(), nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False)
    model = ts.neural.Representation(*parts)
    return {"model": model, "batch_size": 2 * ROWS, "lr": 0.1, "validation": 0}
