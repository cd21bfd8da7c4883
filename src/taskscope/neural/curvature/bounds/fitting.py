"""Find a posterior with a low bound. It may depend on anything, so nothing here can void one.

With n rows, the prior's precision e and the curvature l along a direction, a quadratic loss is best
served by the variance 1 / (2 (n - 1) l + e) (Yang, Mao and Chaudhari, arXiv 2110.14163). The other
methods descend from there on loss + sqrt(budget / 2) (Dziugaite and Roy, arXiv 1703.11008).

Unlike the papers, we search a factor on the Fisher and halve the loss's weight in the objective.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from taskscope.neural.curvature.bounds.arithmetic import (
    PRECISIONS,
    Terms,
    analytical_log_ratio,
    kl_inverse,
    quadratic_excess,
)
from taskscope.neural.curvature.bounds.posterior import (
    Block,
    Posterior,
    fisher_diagonals,
    sampled_error,
    take_basis,
)
from taskscope.neural.curvature.bounds.sample import Rows
from taskscope.neural.curvature.kronecker import matrix_shape, plain_layers, row_wise, weights_of
from taskscope.neural.training.batches import for_model
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import supervised_loss
from taskscope.neural.training.optimizers import slowdown
from taskscope.neural.training.pulling import pulled
from taskscope.neural.training.weights import private_copy

_SEARCH_ROWS = 10_000
BATCH_ROWS = 256
_REFRESHES = 4
_FIRST_PRECISION = 50.0
# Near a good network, the share of errors moves by only about a quarter of what the cross-entropy
# does, so the KL should pull that much harder on a mean that is trained by cross-entropy.
_PULL = 4.0
# For the same reason: half of the published 1 / log 2, which lifts cross-entropy above the errors.
_LOSS_WEIGHT = 0.5 / math.log(2)
_LOG_RATES = (3e-2, 1e-2)  # for the log-variances and for the prior's log-scales


@dataclass(frozen=True)
class Setup:
    """What every method starts from."""

    center: nn.Module  # the prior's mean
    counted: Rows
    prior_rows: Rows | None
    terms: Terms
    steps: int
    seed: int


def fit(setup: Setup, start: nn.Module, methods: Iterable[str]) -> dict[str, Posterior]:
    """The posterior of each method of `certify`. All begin with `start`, trained once."""
    mean = _fit_mean(setup, start, _FIRST_PRECISION, setup.steps // 2)
    return {
        name: _analytical(setup, mean) if name == "analytical" else _optimized(setup, mean, name)
        for name in methods
    }


def _rate(center: nn.Module) -> float:
    """A learning rate for Adam: a tenth of a typical weight in the layer with the smallest."""
    sizes = (w.detach().square().mean().sqrt().item() for w in center.parameters() if w.ndim > 1)
    return min(max(min(filter(None, sizes), default=0.02) / 10, 1e-4), 3e-2) * slowdown(center)


def _fit_mean(setup: Setup, start: nn.Module, precision: float, steps: int) -> nn.Module:
    """Train a copy of `start` with the pull toward the center that the KL will exert."""
    pull, center = precision / setup.terms.rows, setup.center
    run: dict[str, Any] = {"lr": _rate(center), "steps": steps, "seed": setup.seed}
    return pulled(start, setup.counted, supervised_loss, pull, toward=center, **run)


def _analytical(setup: Setup, mean: nn.Module) -> Posterior:
    """Variances from the Fisher at the mean, in closed form; only two scales are searched."""

    def solve(network: nn.Module) -> tuple[float, Posterior]:
        posterior = _around(setup, network)
        curvature = take_basis(posterior, network, setup.counted)
        return _search_scales(setup, posterior, curvature), posterior

    found = [solve(mean)]
    if setup.steps:  # now that the precision is known, train again with its pull
        precision = math.exp(found[0][1].log_precision.item())
        found.append(solve(_fit_mean(setup, mean, _PULL * precision, setup.steps)))
    return min(found, key=lambda pair: pair[0])[1]


def _optimized(setup: Setup, mean: nn.Module, method: str) -> Posterior:
    """Start from the closed form in the method's basis, and descend on the bound."""
    posterior = _around(setup, mean)
    if method == "fisher_prior":
        assert setup.prior_rows is not None
        fisher = take_basis(posterior, setup.center, setup.prior_rows)
        for block, values in zip(posterior.blocks, fisher, strict=True):
            block.fisher = values
    elif method != "axes":
        at = setup.center if method == "initial_fisher" else mean
        take_basis(posterior, at, setup.counted)
    curvature = fisher_diagonals(posterior, mean, setup.counted)
    index = _quadratic_index(setup, posterior, curvature)
    _set_variances(posterior, curvature, setup.terms.rows, index)

    phases = _REFRESHES if method == "current_curvature" else 1
    for phase in range(phases if setup.steps else 0):
        if phase:
            take_basis(posterior, posterior.network(noisy=False), setup.counted)
        _descend(setup, posterior, phase, phases)
    return posterior


def _around(setup: Setup, mean: nn.Module) -> Posterior:
    """A posterior with that mean, along the weight axes."""
    probe = for_model((setup.prior_rows or setup.counted)[0][:8], mean)
    layers = plain_layers(mean, probe)
    local = row_wise(mean, layers, probe)
    left = {id(w): (name, w) for name, w in mean.named_parameters() if w.requires_grad}
    blocks = []
    for name, layer in layers.items():
        names = [left.pop(id(weight))[0] for weight in weights_of(layer)]
        like = layer.weight.new_empty(matrix_shape(layer))
        blocks.append(Block(names, like, name, name in local))
    blocks += [Block([name], w.detach().reshape(1, -1), None, False) for name, w in left.values()]
    for block in blocks:
        block.shift.data = block.gather(mean) - block.gather(setup.center)
    return Posterior(private_copy(setup.center), blocks).eval()


def _quadratic_index(setup: Setup, posterior: Posterior, curvature: list[Tensor]) -> int:
    """The prior precision on the grid that is best if the loss is quadratic."""
    values = torch.cat([part.flatten() for part in curvature])
    distance = math.sqrt(sum(block.shift.square().sum().item() for block in posterior.blocks))
    return min(
        range(2, 140, 4),
        key=lambda j: quadratic_excess(values, distance, setup.terms.rows, PRECISIONS.value(j)),
    )


def _set_variances(posterior: Posterior, curvature: list[Tensor], rows: float, index: int) -> None:
    """Set the prior precision e to the grid's value at `index`, and the posterior's variances.

    They are 1 / (2 (rows - 1) l + e) for curvature l, the optimum for a quadratic loss and an
    isotropic prior. `curvature` has a tensor for each block, shaped as the block's matrix.
    """
    precision = PRECISIONS.value(index)
    with torch.no_grad():
        posterior.log_precision.fill_(math.log(precision))
        for block, values in zip(posterior.blocks, curvature, strict=True):
            widening = (precision * posterior.prior_variance(block)).log()
            block.log_ratio.copy_(analytical_log_ratio(values, rows, precision) - widening)


def _search_scales(setup: Setup, posterior: Posterior, curvature: list[Tensor]) -> float:
    """Set the precision, and the weight on the curvature, to those of the lowest sampled bound.

    The closed form is for cross-entropy. The share of errors grows more slowly with noise, so it
    often pays to count the curvature for less.
    """
    rows = setup.counted[0][:_SEARCH_ROWS], setup.counted[1][:_SEARCH_ROWS]
    draws = min(_SEARCH_ROWS, 10 * setup.terms.rows) if posterior.local else 100

    def settle(index: int, damping: int) -> None:
        weight = 1 + (setup.terms.rows - 1) * math.exp(-damping / 5)
        _set_variances(posterior, curvature, weight, index)

    @functools.cache
    def estimate(point: tuple[int, int]) -> float:
        if point[0] < 1:
            return math.inf
        settle(*point)
        with seeded(setup.seed, device=posterior.log_precision.device):  # the same noise for all
            error, _ = sampled_error(posterior, rows, draws, rows_per_draw=32)
        budget = setup.terms.budget(posterior.kl().item() + PRECISIONS.penalty(point[0]))
        return kl_inverse(error, budget) + 1e-6 * budget  # still has a slope where it is vacuous

    best = _quadratic_index(setup, posterior, curvature), 0
    for stride in (8, 4, 2):
        for _ in range(12):
            index, damping = best
            moves = [(stride, 0), (-stride, 0), (0, stride), (0, -stride)]
            nearby = ((index + across, damping + up) for across, up in moves)
            better = next((point for point in nearby if estimate(point) < estimate(best)), None)
            if better is None:
                break
            best = better
    settle(*best)
    return estimate(best)


def _descend(setup: Setup, posterior: Posterior, phase: int, phases: int) -> None:
    """Minimize a smooth stand-in for the bound: a multiple of cross-entropy + sqrt(budget / 2)."""
    fixed, rows = setup.terms.budget(0), setup.terms.rows

    def objective(model: Posterior, batch: Batch) -> Tensor:
        budget = fixed + model.kl() / rows
        return _LOSS_WEIGHT * supervised_loss(model, batch) + (budget / 2).sqrt()

    groups = (
        [block.shift for block in posterior.blocks],
        [block.log_ratio for block in posterior.blocks],
        [posterior.log_precision, posterior.log_gain],
    )
    rates = _rate(setup.center), *_LOG_RATES
    optimizer = torch.optim.Adam(
        [{"params": group, "lr": rate} for group, rate in zip(groups, rates, strict=True)],
        fused=posterior.log_gain.device.type in ("cpu", "cuda"),
    )
    train(
        posterior,
        setup.counted,
        loss=objective,
        optimizer=optimizer,
        schedule=lambda done: cosine((phase + done) / phases),
        steps=math.ceil(setup.steps / phases),
        batch_size=BATCH_ROWS,
        training_mode=False,
        seed=setup.seed + phase + 1,
        description="Tightening the bound",
    )
