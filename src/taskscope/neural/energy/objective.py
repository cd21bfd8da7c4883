"""Rate, distortion and classification loss: measured, and trained to a minimum of their sum.

An input x has the code z ~ N(m(x), diag v(x)). The rate R is the mean KL divergence of that from
N(0, I), the distortion D the mean of |decoder(z) - x|^2, and C the classifier's loss on z. The free
energy is F(a, b) = min R + a D + b C (Gao and Chaudhari, arXiv 2002.12406).
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from taskscope.core.errors import InputError
from taskscope.neural.energy.representation import Placed, Representation
from taskscope.neural.training.batches import Drawn, for_model
from taskscope.neural.training.context import evaluating
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import label_loss, predict
from taskscope.neural.training.optimizers import check_counts

# Tasks with their shares, which sum to 1.
Mixture = Sequence[tuple[Placed, float]]
Weights = tuple[float, float]  # of the distortion and of the classification loss

_MEASURING_DRAWS = 8
_MEASURING_ROWS = 256
_DRAWS_TO_WHITEN = 16  # per dimension; fewer would no longer be Gaussian afterwards
_WARM_UP = 0.1  # of a run: a fresh Adam would otherwise throw the model off its equilibrium
_LEAST_SHARE = 1 / 8  # of a batch, so that a rare task's gradient is not a single row's
COLLAPSED_RATE = 0.02  # nats


def row_terms(
    model: Representation, inputs: Tensor, draws: int, heard: tuple[bool, bool], *, decode: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's rate and distortion, and the classifier's (draws, rows, outputs) outputs.

    For the code z ~ N(m, diag v), the rate is sum(m^2 + v - 1 - ln v) / 2 (Kingma and Welling,
    2014), and the distortion is the mean over draws of |decoder(z) - x|^2. `heard` says whether the
    decoder and the classifier send gradients to the encoder.
    """
    mean, log_variance = model.encode(inputs)
    rate = (mean.square() + log_variance.expm1() - log_variance).sum(1) / 2
    # Mirrored pairs cancel the part of the sampling error that is linear in the noise.
    noise = torch.randn((draws + 1) // 2, *mean.shape, dtype=mean.dtype, device=mean.device)
    noise = noise if model.training else _whitened(noise)
    codes = (mean + (log_variance / 2).exp() * torch.cat([noise, -noise])[:draws]).flatten(0, 1)
    for_decoder, for_classifier = (codes if flows else codes.detach() for flows in heard)
    distortion = torch.full_like(rate, math.nan)
    if decode:
        decoded = model.decoder(for_decoder).reshape(draws, len(inputs), -1)
        distortion = (decoded - inputs.flatten(1)).square().sum(2).mean(0)
    return rate, distortion, model.classifier(for_classifier).reshape(draws, len(inputs), -1)


def _whitened(noise: Tensor) -> Tensor:
    """Draws with exactly unit covariance, which cancels most of the error that is quadratic."""
    flat = noise.flatten(0, 1).cpu().double()
    if len(flat) < _DRAWS_TO_WHITEN * flat.shape[1]:
        return noise
    root = torch.linalg.cholesky(flat.T @ flat / len(flat), upper=True)
    white: Tensor = torch.linalg.solve_triangular(root, flat, upper=True, left=False)
    return white.to(noise).view_as(noise)


def measure(
    model: Representation, mixture: Mixture, *, decode: bool = True
) -> tuple[float, float, float]:
    """(R, D, C) over all rows. The noise is always the same, so differences are the model's."""
    totals = np.zeros(3)
    for task, share in mixture:
        with evaluating(model, 0):
            for start in range(0, len(task) if share else 0, _MEASURING_ROWS):
                part = task[start : start + _MEASURING_ROWS]
                inputs, labels = for_model((part.X, part.y), model)
                rate, distortion, outputs = row_terms(
                    model, inputs, _MEASURING_DRAWS, (False, False), decode=decode
                )
                means = rate.mean(), distortion.mean(), label_loss(outputs[..., task.span], labels)
                totals += [float(mean) * share * len(part) / len(task) for mean in means]
    if not np.isfinite(totals if decode else totals[2]).all():
        raise InputError("The loss is not finite. Lower lr, and check the data for extreme values.")
    return float(totals[0]), float(totals[1]), float(totals[2])


def accuracy(model: Representation, task: Placed) -> float:
    """Among the task's own classes, at the code's mean. NaN for regression."""
    if not task.outputs:
        return math.nan
    own = torch.tensor(list(task.outputs.values()))
    chosen = own[predict(model, task.X)[:, own].argmax(1)]
    return float((chosen == task.y + task.span.start).cpu().double().mean())


@dataclass(frozen=True)
class Relaxation:
    """How a model is brought to equilibrium: Adam, with a rate that ends at zero."""

    batch_size: int
    draws: int
    lr: float
    seed: int

    def __post_init__(self) -> None:
        check_counts(1, batch_size=self.batch_size, draws=self.draws)
        check_counts(0, seed=self.seed)

    def __call__(
        self, model: Representation, mixture: Mixture, weights: Weights, steps: int, *key: int
    ) -> None:
        """Lower R + weights[0] D + weights[1] C. Runs with one `key` draw the same batches."""
        present = [(task, share) for task, share in mixture if share]

        def loss(model: Representation, batch: Any) -> Tensor:
            inputs = torch.cat([inputs for inputs, _ in batch])
            heard = weights[0] > 0, weights[1] > 0
            rate, distortion, outputs = row_terms(model, inputs, self.draws, heard, decode=True)
            # A head of weight zero still learns to read the code, or its loss would mean nothing.
            both = rate + (weights[0] or 1.0) * distortion
            total, start = both.new_zeros(()), 0
            for (task, share), (_, labels) in zip(present, batch, strict=True):
                rows = slice(start, start + len(labels))
                wrong = label_loss(outputs[:, rows, task.span], labels)
                total = total + share * (both[rows].mean() + (weights[1] or 1.0) * wrong)
                start = rows.stop
            return total

        train(
            model,
            Drawn(partial(_batches, present, self.batch_size, steps), steps),
            loss=loss,
            lr=self.lr,
            schedule=lambda done: min((done + 1 / steps) / _WARM_UP, 1.0) * cosine(done),
            steps=steps,
            seed=int(np.random.SeedSequence([self.seed, *key]).generate_state(1)[0]),
        )


def _batches(mixture: Mixture, size: int, steps: int) -> Iterator[Any]:
    """`steps` batches, each with rows of every task in about the task's share."""
    least = _LEAST_SHARE if len(mixture) > 1 else 0.0
    streams = [
        _endless(task, max(round(size * min(max(share, least), 1 - least)), 1))
        for task, share in mixture
    ]
    return itertools.islice(zip(*streams, strict=True), steps)


def _endless(task: Placed, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of min(size, rows) rows without end, reshuffled each pass, less any remainder."""
    size = min(size, len(task))
    while True:
        order = torch.randperm(len(task))
        for start in range(0, len(task) - size + 1, size):
            yield from task.batches([order[start : start + size]])
