"""Certified bounds, stiff directions and redundancy on Fashion-MNIST and on synthetic inputs.

    python -m benchmarks sloppiness [bounds] [stiff] [synthetic] [coverage] [redundancy]

Fashion-MNIST is made binary, classes 0-4 against 5-9. 55,000 rows are counted, and 5,000 more are
for the prior.
"""

import argparse
import copy
import itertools
import math
import time
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import nn

from benchmarks import fashion
from taskscope.neural import certify, spectrum
from taskscope.neural.curvature.bounds.certification import Method
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import predict
from taskscope.neural.training.networks import perceptron
from taskscope.theory.spectra.inputs import input_spectrum
from taskscope.theory.spectra.probe import redundancy

PRIOR_ROWS = 5000
CONFIDENCE = 0.965
PUBLISHED_STIFF_SHARE = 0.005


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def binary(split, folder):
    images, labels = fashion.load(split, folder)
    return images.reshape(len(images), -1), (labels > 4).astype(int)


def error(model, X, y):
    return float((predict(model, X).argmax(1).numpy() != y).mean())


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def bounds(options):
    (X, y), (test_X, test_y) = binary("train", options.folder), binary("test", options.folder)
    header("method", "KL", "train error", "test error", "bound", "precision", "stiff", "seconds")
    for method in options.methods:
        start = time.perf_counter()
        found = certify(
            perceptron(784, 2, hidden=[options.width]),
            (X[PRIOR_ROWS:], y[PRIOR_ROWS:]),
            prior_data=(X[:PRIOR_ROWS], y[:PRIOR_ROWS]),
            method=method,
            confidence=CONFIDENCE,
            seed=options.seed,
        )
        seconds = time.perf_counter() - start
        tested = np.mean([found.predict(test_X, seed=seed) != test_y for seed in range(3)])
        stiff = found.sloppiness
        row(
            method,
            f"{found.kl:,.0f}",
            f"{found.sampled_error:.4f}",
            f"{tested:.4f}",
            f"{found.bound:.4f}",
            f"{found.precision:.0f}",
            f"{stiff.effective_dimension:,} ({stiff.stiff_share:.2%})",
            f"{seconds:.0f}",
        )


def stiff(options):
    """Stiff weights of networks that were trained as usual, without a pull to their start."""
    X, y = binary("train", options.folder)
    data, few = (X[PRIOR_ROWS:], y[PRIOR_ROWS:]), (X[-2000:], y[-2000:])
    header("network", "weights", "precision", "stiff", "published", "moved in top 20", "by chance")
    for width in (100, 600):
        model = perceptron(784, 2, hidden=[width], seed=options.seed)
        start = copy.deepcopy(model)
        train(model, data, epochs=5, schedule=cosine, seed=options.seed)
        moved = spectrum(start, few).overlap(flat(model) - flat(start))
        for precision in (100, None):
            found = spectrum(model, data, method="kronecker", precision=precision).sloppiness
            row(
                f"784-{width}-2",
                f"{found.dimension:,}",
                f"{found.precision:,.0f}",
                f"{found.effective_dimension:,} ({found.stiff_share:.2%})",
                f"under {PUBLISHED_STIFF_SHARE:.1%}",
                f"{moved.value:.1%}",
                f"{moved.chance:.3%}",
            )


def synthetic(options, features=200, rows=5000, repeats=3):
    """Gaussian inputs with variances exp(-c i) at equal trace, and a random tanh teacher.

    The gain is the standard deviation of the teacher's pre-activations.
    """
    header("teacher's gain", "c", "fitted slope", "test error", "stiff weights", "bound")
    for gain, decay in itertools.product(options.gains, (0.001, 0.1)):
        results = []
        for seed in range(options.seed, options.seed + repeats):
            rng = np.random.default_rng(seed)
            variances = np.exp(-decay * np.arange(features))
            X = rng.normal(size=(3 * rows, features)) * np.sqrt(variances / variances.mean())
            hidden = np.tanh(X @ rng.normal(size=(features, 50)) * gain / math.sqrt(features))
            y = (hidden @ rng.normal(size=50) > 0).astype(int)
            data, model = (X[:rows], y[:rows]), perceptron(features, 2, seed=seed)
            train(model, data, epochs=40, lr=3e-3, schedule=cosine, seed=seed)
            found = certify(perceptron(features, 2), data, steps=600, draws=50_000, seed=seed)
            slope = input_spectrum(X[:rows]).sloppiness.log_slope
            tested = error(model, X[rows:], y[rows:])
            results.append([slope, tested, found.sloppiness.effective_dimension, found.bound])
        means, errors = np.mean(results, 0), np.std(results, 0, ddof=1) / math.sqrt(repeats)
        cells = zip(means, errors, (3, 3, 0, 3), strict=True)
        row(gain, decay, *(f"{mean:.{places}f} ± {e:.{places}f}" for mean, e, places in cells))


def coverage(options, rows=1000, repeats=20):
    """The class is the sign of the first of 10 inputs, with a tenth of the labels flipped."""

    def draw(count, rng):
        X = rng.normal(size=(count, 10)) * 0.7 ** np.arange(10)
        return X, ((X[:, 0] > 0) ^ (rng.random(count) < 0.1)).astype(int)

    header("method", "bounds that held", "mean bound", "mean true error", "least margin")
    for method in options.methods:
        pairs = []
        for seed in range(options.seed, options.seed + repeats):
            rng = np.random.default_rng(seed)
            settings = {"method": method, "steps": 100, "draws": 20_000, "seed": seed}
            found = certify(perceptron(10, 2, hidden=[16]), draw(rows, rng), **settings)
            X, y = draw(100_000, rng)
            pairs.append((found.bound, np.mean(found.predict(X) != y)))
        bound, truth = np.transpose(pairs)
        figures = bound.mean(), truth.mean(), (bound - truth).min()
        row(method, f"{(truth <= bound).sum()} of {repeats}", *(f"{f:.3f}" for f in figures))


def subspaces(options):
    X, y = fashion.load("train", options.folder)
    found = redundancy(X[:25_000], y[:25_000], dimensions=[30, 260], seed=options.seed)
    header("subspace", "dimensions", "share of variance", "accuracy on 10 classes")
    for probe in found.probes:
        row(probe.band, probe.dimensions, f"{probe.variance_share:.3%}", f"{probe.score:.3f}")


def main():
    parts = {part.__name__: part for part in (bounds, stiff, synthetic, coverage)}
    parts["redundancy"] = subspaces
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--folder", type=Path, default=fashion.FOLDER)
    parser.add_argument("--methods", nargs="+", choices=get_args(Method), default=get_args(Method))
    parser.add_argument("--gains", nargs="+", type=int, default=[3, 14])
    parser.add_argument("--width", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not set(options.parts) <= parts.keys():
        parser.error(f"the parts are {', '.join(parts)}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
