"""What it costs SGD, Entropy-SGD and Parle to reach a given test error.

A perceptron learns 10,000 images of Fashion-MNIST. Every method anneals its rate, so each budget
is a run of its own, with its settings tuned on validation rows. The cost of an error is
interpolated between budgets. Three devices are simulated in one process: their steps in sequence
stand for wall time, and the weights that they would exchange are counted.
"""

import time

import numpy as np

from benchmarks.neural.entropy import BATCH, BRISK, DECAY, REPLICAS, accuracy, images, sgd
from taskscope import InputError
from taskscope.neural import train_local_entropy
from taskscope.neural.training.networks import perceptron

BUDGETS = (100, 200, 400, 800, 1600, 3200)  # gradient evaluations in sequence, on each device
ERRORS = (0.18, 0.17, 0.16, 0.15)
SEEDS = 3
SGD_GRID = [{"lr": lr} for lr in (0.02, 0.05, 0.1, 0.2)]
GRID = [{"inner_lr": lr, **BRISK} for lr in (0.05, 0.1, 0.2)]
GRID += [{"inner_steps": 25, "lr": 1.0, "outer_momentum": 0.5}]


def by_sgd(devices):
    def fit(model, data, budget, seed, lr):
        trained = sgd(model, data, lr=lr, batch_size=devices * BATCH, steps=budget, seed=seed)
        return trained, budget * (devices > 1)

    return fit


def by_entropy(replicas):
    def fit(model, data, budget, seed, inner_steps=25, **options):
        options |= {"batch_size": BATCH, "weight_decay": DECAY, "inner_steps": inner_steps}
        steps = budget // inner_steps
        found = train_local_entropy(
            data, model=model, replicas=replicas, steps=steps, seed=seed, **options
        )
        return found.model, steps * (replicas > 1)

    return fit


METHODS = {
    "SGD": (by_sgd(1), SGD_GRID),
    "Entropy-SGD": (by_entropy(1), GRID),
    "data-parallel SGD": (by_sgd(REPLICAS), SGD_GRID),
    "Parle": (by_entropy(REPLICAS), GRID),
    "Parle, as published": (by_entropy(REPLICAS), [{}]),
}


def main(folder):
    (X, y), (test_X, test_y) = images("train"), images("test")
    X, test_X = ((part - X.mean()) / X.std() for part in (X, test_X))
    training, validation = (X[:10_000], y[:10_000]), (X[50_000:], y[50_000:])

    def run(fit, budget, seed, setting, scored):
        """The error, the exchanges of all weights, and the CPU seconds."""
        model, start = perceptron(196, 10, seed=seed), time.process_time()
        try:
            model, exchanges = fit(model, training, budget, seed, **setting)
        except InputError:  # diverged
            return 1.0, 0, 0
        seconds = time.process_time() - start
        return 1 - accuracy(model, scored), exchanges, seconds

    for name, (fit, grid) in METHODS.items():
        found = []
        for budget in BUDGETS:
            best = min(grid, key=lambda setting: run(fit, budget, SEEDS, setting, validation)[0])
            runs = [run(fit, budget, seed, best, (test_X, test_y)) for seed in range(SEEDS)]
            found.append((budget, *np.mean(runs, axis=0)))
            print(name, best, np.round(found[-1], 4).tolist(), flush=True)
        steps, errors, exchanges, seconds = np.transpose(found)
        least = np.minimum.accumulate(errors)
        for error in ERRORS:
            if least[-1] <= error <= least[0]:
                costs = [np.interp(-error, -least, cost) for cost in (steps, exchanges, seconds)]
                print(f"| {name} | {error:.0%} |", "{:.0f} | {:.0f} | {:.1f} |".format(*costs))
