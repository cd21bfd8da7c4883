"""Entropy-SGD and Parle against Nesterov SGD, with equally many examples' gradients for all."""

import copy
import functools

import numpy as np
import torch

from benchmarks import fashion
from benchmarks.neural import corpora
from benchmarks.neural.protocol import Arm, compare, paired
from taskscope import InputError
from taskscope.neural import train_local_entropy
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import predict
from taskscope.neural.training.networks import convnet, perceptron

BATCH, DECAY, REPLICAS = 64, 1e-3, 3
# Short inner loops with a brisk outer step, as the rival of each method's published settings.
BRISK = {"inner_steps": 5, "lr": 1.0, "outer_momentum": 0.5}
SGD_GRID = [{"lr": lr} for lr in (0.01, 0.02, 0.03, 0.05, 0.1, 0.2)]
ENTROPY_GRID = [{"inner_lr": lr, **outer} for lr in (0.03, 0.1) for outer in ({}, BRISK)]
ENTROPY_GRID += [{"inner_steps": steps, "lr": 1.0, "outer_momentum": 0.9} for steps in (5, 10)]
TEXTS = ("MR", "SUBJ", "TREC")


def accuracy(model, data):
    return float((predict(model, data[0]).argmax(1).numpy() == data[1]).mean())


def sgd(model, data, *, lr, weight_decay=DECAY, batch_size=BATCH, schedule=cosine, **run):
    optimizer = torch.optim.SGD(
        model.parameters(), lr, momentum=0.9, nesterov=True, weight_decay=weight_decay
    )
    train(model, data, optimizer=optimizer, batch_size=batch_size, schedule=schedule, **run)
    return model


def entropy(model, data, *, epochs, replicas=1, weight_decay=DECAY, **run):
    run |= {"epochs": epochs // replicas, "replicas": replicas, "weight_decay": weight_decay}
    return train_local_entropy(data, model=model, batch_size=BATCH, **run).model


def arms(problems, *, epochs, stop_early):
    """`problems(seed)` yields (model, training, validation, test); accuracy is their mean."""

    def run(fit, seed, **setting):
        scores = []
        for model, training, validation, test in problems(seed):
            watched = validation if stop_early else None
            try:
                model = fit(
                    model, training, epochs=epochs, validation=watched, seed=seed, **setting
                )
            except InputError as error:
                if "loss" not in str(error):
                    raise
                return 0.0, 0.0  # diverged
            scores.append((accuracy(model, validation), accuracy(model, test)))
        return np.mean(scores, axis=0)

    fits = {
        "SGD": (sgd, SGD_GRID),
        "Entropy-SGD": (entropy, ENTROPY_GRID),
        "Parle": (functools.partial(entropy, replicas=REPLICAS), ENTROPY_GRID),
        # What Parle's three devices would do otherwise.
        "data-parallel SGD": (functools.partial(sgd, batch_size=REPLICAS * BATCH), SGD_GRID),
    }
    return [Arm(name, functools.partial(run, fit), grid) for name, (fit, grid) in fits.items()]


@functools.cache
def images(split):
    return fashion.load(split, side=14)


def fashion_problems(seed):
    (X, y), (test_X, test_y) = images("train"), images("test")
    rows = np.random.default_rng(seed).permutation(len(y))
    fit, held = rows[:10_000], rows[10_000:15_000]
    center, scale = X[fit].mean(), X[fit].std()
    model = convnet((14, 14), 10, seed=seed).to(memory_format=torch.channels_last)
    splits = (X[fit], y[fit]), (X[held], y[held]), (test_X, test_y)
    yield model, *(((inputs - center) / scale, labels) for inputs, labels in splits)


def text_problems(texts, seed):
    for X, y in map(texts.get, TEXTS):
        parts = np.split(np.random.default_rng(seed).permutation(len(y)), [1600, 2100])
        yield perceptron(X.shape[1], y.max() + 1, seed=seed), *((X[at], y[at]) for at in parts)


def in_stages(done):
    return 1.0 if done < 0.5 else 0.2 if done < 0.8 else 0.04


UNTUNED = {
    "SGD": functools.partial(sgd, lr=0.1),
    "Entropy-SGD": entropy,
    "Entropy-SGD, outer momentum 0.9": functools.partial(entropy, outer_momentum=0.9),
    "Parle": functools.partial(entropy, replicas=3, lr=1.0, scoping=0.0, outer_momentum=0.0),
}


def untuned(method, seed):
    """Test error, training error, sensitivity (all in points) and the norm of a small perceptron.

    Sensitivity is the rise in training error when each weight is multiplied by 1 + 0.3 N(0, 1).
    """
    training = tuple(part[:10_000] for part in images("train"))
    start = perceptron(196, 10, hidden=(64,), seed=seed)
    model = UNTUNED[method](
        start, training, epochs=18, weight_decay=0.0, schedule=in_stages, seed=seed
    )
    fitted, shaken = accuracy(model, training), []
    with seeded(seed), torch.no_grad():
        for _ in range(10):
            other = copy.deepcopy(model)
            for weight in other.parameters():
                weight.mul_(1 + 0.3 * torch.randn_like(weight))
            shaken.append(accuracy(other, training))
        norm = torch.nn.utils.parameters_to_vector(model.parameters()).norm().item()
    errors = 1 - accuracy(model, images("test")), 1 - fitted, fitted - np.mean(shaken)
    return *(100 * error for error in errors), norm


def main(folder):
    def against_data_parallel(scores):
        gain = paired(scores["Parle"], scores["data-parallel SGD"])
        print(f"\nParle against data-parallel SGD: {gain}")

    title = "Local entropy on Fashion-MNIST"
    found = compare(title, *arms(fashion_problems, epochs=21, stop_early=False), seeds=4)
    against_data_parallel(found)
    problems = functools.partial(text_problems, corpora.load(folder))
    found = compare("Local entropy on text", *arms(problems, epochs=24, stop_early=True), seeds=5)
    against_data_parallel(found)
    print("\n| untuned | test error | training error | sensitivity | weight norm |")
    print("|---|---|---|---|---|")
    for method in UNTUNED:
        means = np.mean([untuned(method, seed) for seed in range(3)], axis=0)
        print("|", " | ".join([method, *(f"{value:.1f}" for value in means)]), "|", flush=True)
