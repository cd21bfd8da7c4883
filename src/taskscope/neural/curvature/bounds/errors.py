"""The error of the randomized network on the counted rows, from independent draws."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from taskscope.core.progress import track
from taskscope.neural.curvature.bounds.posterior import Posterior
from taskscope.neural.curvature.bounds.sample import Rows
from taskscope.neural.training.batches import to_device
from taskscope.neural.training.rows import Inputs

_BATCH_ROWS = 1024


def sampled_error(
    posterior: Posterior, rows: Rows, draws: int, *, rows_per_draw: int = 16
) -> tuple[float, int]:
    """The mean of at least `draws` independent numbers in [0, 1], and how many there were.

    Its expectation is the posterior's error on `rows`. If every block is local, each row of each
    whole pass is a draw. Otherwise a draw is one set of weights, on a few rows picked at random.
    """
    inputs, labels = rows
    if posterior.local:
        draws = math.ceil(draws / len(labels)) * len(labels)
        picks = torch.arange(draws) % len(labels)
    else:
        picks = torch.randint(len(labels), (draws * rows_per_draw,))
    size = getattr(inputs, "batch_size", _BATCH_ROWS)
    batches = torch.split(picks, size if posterior.local else rows_per_draw)
    wrong = sum(
        _mistakes(posterior, inputs[batch], labels[batch])
        for batch in track(batches, "Drawing networks")
    )
    return wrong / len(picks), draws


def _mistakes(posterior: Posterior, inputs: Inputs, labels: Tensor) -> int:
    """How many rows one forward pass of `posterior` gets wrong. A NaN logit counts as wrong."""
    with torch.no_grad():
        like = posterior.log_precision
        logits = posterior(to_device(inputs, like.device, like.dtype)).cpu()
    return int(((logits.argmax(1) != labels) | logits.isnan().any(1)).sum())
