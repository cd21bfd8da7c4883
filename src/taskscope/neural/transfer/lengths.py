"""The length of a network's path while its training data move from a source to a target.

A transport plan G pairs the examples, and at time t the network trains on (1 - t) x_i + t x'_j for
pairs drawn from G. A pair's length is the sum over checkpoints of sqrt(2 KL) between successive
predictions for it, and the distance is the least mean length over G (Gao and Chaudhari, arXiv
2011.00613). Costs and plans are (blocks, n, n), and each row and column of a plan sums to 1/n.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment, minimize
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.arrays import Array
from taskscope.neural.training.batches import Drawn
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.loop import History, train
from taskscope.neural.training.losses import predict, share_right
from taskscope.neural.training.weights import private_copy, snapshot

_Draw = Callable[[float], Batch]  # the batch at t
_Measure = Callable[[nn.Module, nn.Module, float], None]  # of two checkpoints, and the first's t

_FIRST_REGULARIZATION = 0.05  # times the spread of the first costs
_FIRST_RHO, _RHO_GROWTH = 0.05, 5.0
_NEARLY_FINAL_ACCURACY = 0.95
_INPUT_VALUES = 2**21  # blended at once
_TOLERANCE = 1e-9
_MOST_SWEEPS = 1000


class Sample(NamedTuple):
    """Shuffled examples. `labels` are the network's outputs, and `features` set the first plan."""

    inputs: Tensor
    labels: Tensor
    features: Tensor

    def rows(self, which: Array) -> Sample:
        return Sample(*(part[torch.from_numpy(which)] for part in self))


class Path(NamedTuple):
    """The length of a training path, and the network at its end."""

    length: float
    model: nn.Module


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Lengths can be compared only between paths that share all of these."""

    steps: int
    checkpoints: int
    rounds: int
    block_size: int
    batch_size: int
    lr: float
    seed: int


def step_lengths(before: Tensor, after: Tensor) -> Tensor:
    """sqrt(2 KL) between rows of logits: the Fisher-Rao length of a small step."""
    log_p, log_q = before.double().log_softmax(-1), after.double().log_softmax(-1)
    return (2 * (log_p.exp() * (log_p - log_q)).sum(-1)).clamp(min=0).sqrt()


def coupled_path(start: nn.Module, source: Sample, target: Sample, schedule: Schedule) -> Path:
    """Alternate between training along a transport plan and fitting the plan to the lengths.

    The samples are equally long. The plan is block diagonal, and the blocks are cut from the best
    assignment over the whole samples, because random blocks would force pairs across classes.
    """
    size = schedule.block_size
    guessed = _first_costs(source, target)
    partners = linear_sum_assignment(guessed)[1]
    target, blocks = target.rows(partners), np.arange(len(partners)).reshape(-1, size)
    costs = guessed[blocks[:, :, None], partners[blocks][:, None, :]]
    plan = entropic_plan(costs, _FIRST_REGULARIZATION * (costs.std() or 1))
    for done in range(schedule.rounds):
        if done:
            plan = proximal_plan(costs, plan, _FIRST_RHO * _RHO_GROWTH ** (done - 1))
        # No plan follows the last round, so it needs only the pairs that it moves mass between.
        needed = plan > (0 if done == schedule.rounds - 1 else -1)
        costs, model = _coupled_round(start, source, target, plan, needed, schedule)
    return Path(float((plan * costs).sum() / len(plan)), model)


def _first_costs(source: Sample, target: Sample) -> Array:
    """A guess of each pair's length: the features' cosine distance, plus pi if the labels differ.

    Pi is the Fisher-Rao distance between certain predictions of two different classes.
    """
    first, second = (functional.normalize(s.features.double(), dim=1) for s in (source, target))
    differ = source.labels[:, None] != target.labels
    return np.asarray((1 - first @ second.T + np.pi * differ).numpy())


def _coupled_round(
    start: nn.Module, source: Sample, target: Sample, plan: Array, needed: Array, schedule: Schedule
) -> tuple[Array, nn.Module]:
    """Train along a (blocks, n, n) plan. Returns each `needed` pair's length, and the model."""
    size = schedule.block_size
    rng = np.random.default_rng(schedule.seed)
    cumulative = size * plan.reshape(-1, size).cumsum(axis=1)

    def blend(i: Array, j: Array, t: float) -> Tensor:
        return torch.lerp(source.inputs[i], target.inputs[j], t)

    def draw(t: float) -> Batch:
        i = _batch(len(cumulative), schedule, rng)
        j = i - i % size + (cumulative[i, :-1] < rng.random((len(i), 1))).sum(axis=1)
        return blend(i, j, t), source.labels[i], target.labels[j], t

    blocks, rows, columns = np.nonzero(needed)
    pairs = np.stack([blocks * size + rows, blocks * size + columns])
    parts = np.array_split(pairs, 1 + len(rows) * source.inputs[0].numel() // _INPUT_VALUES, axis=1)
    costs = np.zeros(plan.shape)

    def measure(before: nn.Module, after: nn.Module, t: float) -> None:
        lengths = [_moved(before, after, blend(i, j, t)) for i, j in parts]
        costs[needed] += torch.cat(lengths).numpy()

    return costs, _follow(start, draw, measure, schedule)


def uncoupled_path(start: nn.Module, source: Sample, target: Sample, schedule: Schedule) -> Path:
    """Train on the mixture (1 - t) source + t target, blending no inputs."""
    rng = np.random.default_rng(schedule.seed)
    inputs = torch.cat([source.inputs, target.inputs])
    labels = torch.cat([source.labels, target.labels])
    count, lengths = len(source.labels), []

    def draw(t: float) -> Batch:
        rows = _batch(count, schedule, rng)
        rows += count * (rng.random(len(rows)) < t)
        return inputs[rows], labels[rows], labels[rows], t

    def measure(before: nn.Module, after: nn.Module, t: float) -> None:
        moved = _moved(before, after, inputs)
        lengths.append(float((1 - t) * moved[:count].mean() + t * moved[count:].mean()))

    model = _follow(start, draw, measure, schedule)
    return Path(sum(lengths), model)


def fine_tuning_path(
    start: nn.Module, target: Sample, held_out: Sample, schedule: Schedule
) -> Path:
    """Train on the target alone, and measure until accuracy is within 95% of its final value."""
    lengths, accuracies = [], [share_right(start, *held_out[:2])]

    def measure(before: nn.Module, after: nn.Module, _: float) -> None:
        lengths.append(float(_moved(before, after, target.inputs).mean()))
        accuracies.append(share_right(after, *held_out[:2]))

    model = _follow(start, _from_one(target, schedule), measure, schedule)
    reached = np.argmax(np.array(accuracies) >= _NEARLY_FINAL_ACCURACY * accuracies[-1])
    return Path(float(sum(lengths[:reached])), model)


def settled(start: nn.Module, source: Sample, schedule: Schedule) -> nn.Module:
    """A copy of `start` at rest on `source`, so that no path counts the source's own training."""
    return _follow(start, _from_one(source, schedule), lambda *_: None, schedule)


def _from_one(task: Sample, schedule: Schedule) -> _Draw:
    rng = np.random.default_rng(schedule.seed)

    def draw(_: float) -> Batch:
        rows = _batch(len(task.labels), schedule, rng)
        return task.inputs[rows], task.labels[rows], task.labels[rows], 0.0

    return draw


def _batch(count: int, schedule: Schedule, rng: np.random.Generator) -> Array:
    """Rows without replacement, since the noise of SGD adds length."""
    return rng.permutation(count)[: schedule.batch_size]


def _moved(before: nn.Module, after: nn.Module, inputs: Tensor) -> Tensor:
    return step_lengths(predict(before, inputs), predict(after, inputs))


def _blended_loss(model: nn.Module, batch: Batch) -> Tensor:
    """(1 - t) CE(source labels) + t CE(target labels), for the mean cross-entropy CE.

    The batch is the inputs, the two (rows,) tensors of labels, and t.
    """
    inputs, source_labels, target_labels, t = batch
    logs = forward(model, inputs).log_softmax(-1)
    losses = functional.nll_loss(logs, source_labels), functional.nll_loss(logs, target_labels)
    return torch.lerp(*losses, t)


def _follow(start: nn.Module, draw: _Draw, measure: _Measure, schedule: Schedule) -> nn.Module:
    """Train a copy of `start` as t rises evenly to 1, measuring between its checkpoints."""
    model, previous = private_copy(start), private_copy(start)
    steps = schedule.steps
    marks = np.linspace(0, steps, schedule.checkpoints + 1).round().astype(int).tolist()
    began = dict(zip(marks[1:], marks, strict=False))

    def on_step(history: History) -> None:
        if (step := history.steps) in began:
            measure(previous, model, began[step] / steps)
            previous.load_state_dict(snapshot(model), strict=False)

    train(
        model,
        Drawn(lambda: (draw((k + 1) / steps) for k in range(steps)), steps),
        loss=_blended_loss,
        optimizer=lambda w: torch.optim.SGD(w, schedule.lr, momentum=0.9, weight_decay=5e-4),
        steps=steps,
        on_step=on_step,
        seed=schedule.seed,
    )
    return model


def entropic_plan(costs: Array, regularization: float) -> Array:
    """The plan that minimizes <G, costs> - regularization H(G) (Cuturi, 2013).

    Sinkhorn's iteration ends on the rows, so these are exact even if the columns are not.
    """
    # Shifts do not change the plan, and leave a 1 in every row and column that cannot underflow.
    costs = costs - costs.min(axis=2, keepdims=True)
    plan = np.exp((costs.min(axis=1, keepdims=True) - costs) / regularization)
    for _ in range(_MOST_SWEEPS):
        plan /= plan.sum(axis=1, keepdims=True)
        rows = plan.sum(axis=2, keepdims=True)
        plan /= rows
        if abs(rows - 1).max() < 1e-3:
            break
    return np.asarray(plan / plan.shape[2])


def proximal_plan(costs: Array, previous: Array, rho: float) -> Array:
    """The plan G that minimizes <G, costs> + (rho / 2) |G - previous|^2.

    That is the Euclidean projection of previous - costs / rho onto the plans, which has the form
    max(point - u_i - v_j, 0). The shifts u and v minimize a convex dual, by L-BFGS.
    """
    blocks, n, _ = costs.shape
    point = n * (previous - costs / rho)  # in units in which rows sum to one

    def plan(shifts: Array) -> Array:
        u, v = shifts.reshape(2, blocks, n)
        return np.asarray(np.maximum(point - u[:, :, None] - v[:, None, :], 0))

    def dual(shifts: Array) -> tuple[float, Array]:
        found = plan(shifts)
        sums = np.concatenate([found.sum(axis=2), found.sum(axis=1)]).ravel()
        return np.vdot(found, found) / 2 + (shifts - start).sum(), 1 - sums

    u = point.max(axis=2) - 1
    start = np.concatenate([u, (point - u[:, :, None]).max(axis=1) - 1]).ravel()
    options = {"gtol": _TOLERANCE, "ftol": 0, "maxiter": 5 * _MOST_SWEEPS}
    found = plan(minimize(dual, start, jac=True, method="L-BFGS-B", options=options).x)
    return np.asarray(found / (n * found.sum(axis=2, keepdims=True)))
