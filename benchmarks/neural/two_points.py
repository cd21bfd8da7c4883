"""The coupled and the uncoupled length, in a case that is small enough to solve exactly.

The source is one input of class 0, and the target one of class 1, at an angle to it. The model is
a softmax of W x with weight decay. Under slow training its weights are those that minimize the
loss at each t, so both lengths are integrals along a path of convex problems.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from taskscope.neural.transfer import lengths

DECAY = 5e-4  # that of the paths' SGD


def inputs(angle):
    return np.array([[1.0, 0.0], [np.cos(np.radians(angle)), np.sin(np.radians(angle))]])


def best(points, shares, chances):
    """The w of the logit w x, for points in these shares and with these chances of class 1."""

    def loss(w):
        logits = points @ w
        each = -chances * log_expit(logits) - (1 - chances) * log_expit(-logits)
        # The two rows of W are -w / 2 and w / 2.
        slope = (shares * (expit(logits) - chances)) @ points + DECAY * w / 2
        return shares @ each + DECAY * w @ w / 4, slope

    return minimize(loss, np.zeros(2), jac=True, tol=1e-10).x


def solved(angle, checkpoints=50):
    """The (coupled, uncoupled) sums of sqrt(2 KL), at the same checkpoints as `trained`."""
    ends, times = inputs(angle), np.linspace(0, 1, checkpoints + 1)

    def length(task):
        weights, total = [best(*task(t)) for t in times], 0.0
        for t, before, after in zip(times, weights, weights[1:], strict=False):
            points, shares, _ = task(t)
            p, q = (expit(np.outer(points @ w, [-1, 1])) for w in (before, after))
            total += shares @ np.sqrt(2 * np.maximum((p * np.log(p / q)).sum(axis=1), 0))
        return total

    coupled = length(lambda t: (np.array([[1 - t, t]]) @ ends, np.ones(1), np.array([t])))
    return coupled, length(lambda t: (ends, np.array([1 - t, t]), np.array([0.0, 1.0])))


def trained(angle, steps, checkpoints=50):
    """The same from the library's paths."""
    rows = 500  # copies of each input, so that a batch has nearly the exact shares
    points = torch.tensor(inputs(angle)).float()[:, None].expand(-1, rows, -1)
    source, target = (lengths.Sample(X, torch.full((rows,), y), X) for y, X in enumerate(points))
    start = torch.nn.Linear(2, 2, bias=False)
    w = best(inputs(angle)[:1], np.ones(1), np.zeros(1))
    start.weight.data = torch.tensor(np.array([-w / 2, w / 2])).float()
    schedule = lengths.Schedule(
        steps=steps,
        checkpoints=checkpoints,
        rounds=1,
        block_size=1,
        batch_size=rows,
        lr=1.0,
        seed=0,
    )
    paths = lengths.coupled_path, lengths.uncoupled_path
    return [path(start, source, target, schedule).length for path in paths]


def main(folder):
    print("| degrees | exact: coupled | uncoupled | trained: coupled | uncoupled |")
    print("|---|---|---|---|---|")
    for angle in (0, 30, 60, 90):
        found = *solved(angle), *trained(angle, 5000)
        print("|", " | ".join([str(angle), *(f"{one:.2f}" for one in found)]), "|", flush=True)
