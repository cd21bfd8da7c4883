"""A Gaussian over a network's weights, with its prior, as a network that is random.

A block of weights is center + U (shift + deviation * noise) V'. The prior has the mean `center`,
and the variance 1 / precision + gain * Fisher in the same orthonormal bases U and V. Those are the
weights' own axes, or the eigenvectors of the Fisher's Kronecker factors (Yang, Mao and Chaudhari,
arXiv 2110.14163).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.neural.curvature.bounds.arithmetic import FISHER_GAINS, PRECISIONS, gaussian_kl
from taskscope.neural.curvature.bounds.sample import Rows
from taskscope.neural.curvature.jacobians import gradients_at, metric, outputs_and_targets
from taskscope.neural.curvature.kronecker import Factors, eigenbasis, kronecker_factors, recording
from taskscope.neural.curvature.problem import Matrix, Problem
from taskscope.neural.training.batches import as_batches
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import row_count
from taskscope.neural.training.losses import hits, two_logits
from taskscope.neural.training.weights import private_copy

_BATCH_ROWS = 1024
_CURVATURE_ROWS = 10_000
_WIDEST_FACTOR = 2048  # a basis costs its side squared for every example


def rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None, *, back: bool) -> Tensor:
    """left' matrix right, or `back` from those bases. None stands for the identity."""
    if left is not None:
        matrix = (left if back else left.T) @ matrix
    return matrix if right is None else matrix @ (right.T if back else right)


class Block(nn.Module):
    """Some weights as one matrix: center + left (shift + deviation * noise) right'.

    `left` and `right` are orthonormal, so prior and posterior are both diagonal in the coordinates
    of `shift`, and the KL is that of the very Gaussian which is drawn from.
    """

    left: Tensor | None
    right: Tensor | None
    fisher: Tensor | None  # the prior's variance is 1 / precision + gain * fisher

    def __init__(self, names: Sequence[str], like: Tensor, layer: str | None, local: bool) -> None:
        super().__init__()
        self.names = list(names)  # of the weights that stand side by side in the matrix
        self.layer = layer  # the dense or convolutional layer that they are, if any
        self.local = local  # whether each example can have a draw of its own
        self.shift = nn.Parameter(torch.zeros_like(like))
        self.log_ratio = nn.Parameter(torch.zeros_like(like))  # of the variance to the prior's
        for name in ("left", "right", "fisher"):
            self.register_buffer(name, None)

    def gather(self, network: nn.Module) -> Tensor:
        """This block's weights in `network`, as its matrix."""
        parts = (network.get_parameter(name).detach() for name in self.names)
        return torch.cat([part.reshape(len(self.shift), -1) for part in parts], dim=1)

    def displaced(self, center: nn.Module, coordinates: Tensor) -> dict[str, Tensor]:
        """The weights that lie at `coordinates` from those of `center`."""
        weights = [center.get_parameter(name) for name in self.names]
        change = rotate(coordinates, self.left, self.right, back=True)
        parts = torch.split(change, [weight.numel() // len(change) for weight in weights], dim=1)
        return {
            name: weight + part.reshape(weight.shape)
            for name, weight, part in zip(self.names, weights, parts, strict=True)
        }


class Posterior(nn.Module):
    """Called on inputs, it gives logits under a fresh draw of the weights.

    In local blocks each row has its own draw. A dense layer's output for one input is Gaussian with
    a known mean and variance, so drawing that is the same as drawing the weights.
    """

    def __init__(self, center: nn.Module, blocks: list[Block]) -> None:
        super().__init__()
        self.center = center.requires_grad_(False)
        self.blocks: Sequence[Block] = nn.ModuleList(blocks)  # type: ignore[assignment]
        # Each place that holds a weight, with the weight's name. `functional_call` could find
        # tied weights itself, but then fails to restore a module that is listed twice.
        names = {id(weight): name for name, weight in center.named_parameters()}
        self._places = {
            place: names[id(weight)]
            for path, module in center.named_modules()
            for place, weight in module.named_parameters(path, False, remove_duplicate=False)
        }
        # The logarithms of the prior's precision and of its gain on the Fisher.
        self.log_precision = nn.Parameter(blocks[0].shift.new_zeros(()))
        self.log_gain = nn.Parameter(blocks[0].shift.new_zeros(()))

    @property
    def local(self) -> bool:
        return all(block.local for block in self.blocks)

    def prior_variance(self, block: Block) -> Tensor:
        """1 / precision + gain * fisher: one number, or shaped as the block's matrix."""
        floor = (-self.log_precision).exp()
        return floor if block.fisher is None else floor + self.log_gain.exp() * block.fisher

    def variance(self, block: Block) -> Tensor:
        """The posterior's, shaped as the block's matrix."""
        return self.prior_variance(block) * block.log_ratio.exp()

    def kl(self, cast: Callable[[Tensor], Tensor] = lambda part: part) -> Tensor:
        """KL(posterior || prior) in nats, with gradients. `cast` may raise the precision."""
        parts = ((b.shift, b.log_ratio, self.prior_variance(b)) for b in self.blocks)
        return torch.stack([gaussian_kl(*map(cast, block)) for block in parts]).sum()

    @torch.no_grad()
    def settle_on_grids(self) -> tuple[float, float]:
        """Round the prior's scales to their grids; return the KL there and the grids' penalty."""
        scales = [(self.log_precision, PRECISIONS)]
        if any(block.fisher is not None for block in self.blocks):
            scales.append((self.log_gain, FISHER_GAINS))
        penalty = 0.0
        for logarithm, grid in scales:
            index = grid.nearest(math.exp(float(logarithm)))
            logarithm.fill_(math.log(grid.value(index)))
            penalty += grid.penalty(index)
        return float(self.kl(lambda part: part.cpu().double())), penalty

    def network(self, *, noisy: bool) -> nn.Module:
        """An ordinary network: the mean, or one draw."""
        network = private_copy(self.center)
        with torch.no_grad():
            for block in self.blocks:
                coordinates = self._draw(block) if noisy else block.shift
                for name, value in block.displaced(self.center, coordinates).items():
                    network.get_parameter(name).requires_grad_().data = value
        return network

    def forward(self, inputs: Any) -> Tensor:
        """(rows, classes) logits."""
        drawn: dict[str, Tensor] = {}
        for block in self.blocks:
            if not block.local:
                drawn |= block.displaced(self.center, self._draw(block))
        places = {place: drawn[name] for place, name in self._places.items() if name in drawn}
        run = partial(functional_call, self.center, places, tie_weights=False)
        local = {str(block.layer): block for block in self.blocks if block.local}
        layers = {name: self.center.get_submodule(name) for name in local}
        with recording(layers, lambda name, *seen: self._perturbed(local[name], *seen)) as calls:
            outputs = forward(self.center, inputs, run if drawn else None)
        rows = row_count(inputs)
        if any([x.shape[:-1] for x, _ in made] != [(rows,)] for made in calls.values()):
            raise InputError(
                "The model runs different layers for different rows, which cannot be certified."
            )
        return two_logits(outputs)

    def _draw(self, block: Block) -> Tensor:
        return block.shift + self.variance(block).sqrt() * torch.randn_like(block.shift)

    def _perturbed(self, block: Block, given: Tensor, output: Tensor) -> Tensor:
        """A local layer's output plus N(shift a, variance a^2), for its input a.

        This is the local reparameterization of Kingma, Salimans and Welling (2015), in the block's
        basis.
        """
        if len(block.names) == 2:
            given = nn.functional.pad(given, (0, 1), value=1.0)
        given = given if block.right is None else given @ block.right
        # The floor keeps the root differentiable where all inputs are zero.
        variance = (given.square() @ self.variance(block).T).clamp_min(1e-30)
        change = given @ block.shift.T + variance.sqrt() * torch.randn_like(output)
        return output + (change if block.left is None else change @ block.left.T)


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
    right = sum(
        float(hits(posterior, inputs[batch], labels[batch]).sum())
        for batch in track(batches, "Drawing networks")
    )
    return 1 - right / len(picks), draws


def fisher_diagonals(posterior: Posterior, network: nn.Module, rows: Rows) -> list[Tensor]:
    """For each block, the diagonal of the Fisher at `network` in the block's present basis."""
    return _diagonals(posterior, *_measure(posterior, network, rows))


def fisher_eigenvalues(posterior: Posterior, network: nn.Module, rows: Rows) -> Array:
    """One for each of the posterior's weights, whatever its own basis."""
    values = take_basis(private_copy(posterior), network, rows)
    return torch.cat([part.flatten() for part in values]).cpu().numpy()


def _measure(
    posterior: Posterior, network: nn.Module, rows: Rows
) -> tuple[Problem, dict[str, Factors]]:
    # The rows are in random order already.
    batches = as_batches(tuple(part[:_CURVATURE_ROWS] for part in rows), _CURVATURE_ROWS)
    problem = Problem(network, batches, Matrix("fisher"), 1e9)
    names = [block.layer for block in posterior.blocks if block.layer is not None]
    layers: dict[str, Any] = {name: network.get_submodule(name) for name in names}
    return problem, kronecker_factors(problem, layers, widest=_WIDEST_FACTOR)


def take_basis(posterior: Posterior, network: nn.Module, rows: Rows) -> list[Tensor]:
    """Turn each block to the Fisher's eigenvectors at `network`, and return its eigenvalues."""
    problem, factors = _measure(posterior, network, rows)
    for block in posterior.blocks:
        if block.layer is None:
            continue
        bases = (eigenbasis(factor)[1] for factor in factors[block.layer])
        left, right = (None if one is None else one.to(block.shift).contiguous() for one in bases)
        change = rotate(block.shift.detach(), block.left, block.right, back=True)
        block.shift.data = rotate(change, left, right, back=False)
        # The best diagonal Gaussian in the new basis keeps the diagonal of the old precision.
        mixing = [_turn(old, new) for old, new in ((block.left, left), (block.right, right))]
        block.log_ratio.data = -rotate((-block.log_ratio.detach()).exp(), *mixing, back=False).log()
        block.left, block.right = left, right
    return _diagonals(posterior, problem, factors)


def _turn(old: Tensor | None, new: Tensor | None) -> Tensor | None:
    return None if new is None else (new if old is None else old.T @ new).square()


def _diagonals(posterior: Posterior, problem: Problem, factors: dict[str, Factors]) -> list[Tensor]:
    """For each block, shaped as its matrix: diag(U' G U) diag(V' A V)', for its bases U and V."""

    def diagonal(factor: Tensor, basis: Tensor | None) -> Tensor:
        if basis is None:
            return factor if factor.ndim == 1 else factor.diagonal()
        return (basis * (factor @ basis.to(factor))).sum(0).clamp_min(0)

    others = _sampled_diagonals(problem, [b.names[0] for b in posterior.blocks if b.layer is None])
    found = []
    for block in posterior.blocks:
        if block.layer is None:
            found.append(next(others).reshape(1, -1))
        else:
            sides = map(diagonal, factors[block.layer], (block.left, block.right))
            found.append(torch.outer(*sides).to(block.shift))
    return found


def _sampled_diagonals(problem: Problem, names: list[str]) -> Iterator[Tensor]:
    """The Fisher's diagonal for weights without factors: random signs cancel the cross terms."""
    weights = [problem.named_weights[name] for name in names]
    sums, rows = [torch.zeros_like(weight) for weight in weights], 0
    for _, (inputs, labels) in zip(range(32), problem.chunks(32), strict=False):
        outputs, targets = outputs_and_targets(problem.model, inputs, labels)
        roots = torch.stack(list(metric(problem.matrix, outputs, targets).roots()))
        direction = (roots * torch.randn_like(roots[..., :1]).sign()).sum(0)
        slopes = gradients_at(outputs, weights, direction)
        sums = [total + slope.square() for total, slope in zip(sums, slopes, strict=True)]
        rows += len(labels)
    yield from (total / rows for total in sums)
