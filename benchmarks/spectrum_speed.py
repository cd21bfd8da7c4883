"""The top 20 eigenvalues of a perceptron on Fashion-MNIST: taskscope, curvlinops and PyHessian.

    pip install --no-deps --target peers curvlinops-for-pytorch backpack-for-pytorch einops \\
        einconv linear_operator opt-einsum unfoldNd pyhessian
    PYTHONPATH=peers OMP_NUM_THREADS=1 python -m benchmarks spectrum_speed

Times are CPU seconds, the least of a few runs. Errors are relative to ARPACK on curvlinops'
products in double precision. curvlinops runs twice: with ARPACK's default tolerance, and with the
loosest power of ten that still gives every value to 1e-4, which takes knowing the answer.
"""

import argparse
import copy
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.sparse.linalg import eigsh
from torch import nn

from benchmarks import fashion
from taskscope.neural import spectrum
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import train

TOP = 20
AGREEMENT = 1e-4


def ours(model, data, matrix):
    return spectrum(model, data, matrix, TOP).eigenvalues


def curvlinops(model, data, matrix, tolerance=0):
    from curvlinops import GGNLinearOperator, HessianLinearOperator

    kind = HessianLinearOperator if matrix == "hessian" else GGNLinearOperator
    operator = kind(model, nn.CrossEntropyLoss(), list(model.parameters()), [data]).to_scipy()
    start = np.random.default_rng(0).normal(size=operator.shape[0])
    found = eigsh(operator, TOP, which="LA", tol=tolerance, v0=start, return_eigenvectors=False)
    return np.sort(found)[::-1]


def pyhessian(model, data):
    from pyhessian import hessian

    with seeded(0), warnings.catch_warnings(action="ignore"):
        found = hessian(copy.deepcopy(model), nn.CrossEntropyLoss(), data=data, cuda=False)
        return np.sort(found.eigenvalues(top_n=TOP)[0])[::-1]


def timed(work, truth, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        values = work()
        seconds.append(time.process_time() - start)
    return min(seconds), np.abs(values / truth - 1).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=fashion.FOLDER)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    images, labels = fashion.load("train", options.folder)
    X, y = torch.tensor(images[:2000]).flatten(1), torch.tensor(labels[:2000])
    with seeded(0):
        model = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    train(model, (X, y), epochs=10)

    print("| matrix | implementation | CPU seconds | times ours | largest relative error |")
    print("|---|---|---:|---:|---:|")
    for matrix in ("fisher", "hessian"):
        truth = curvlinops(copy.deepcopy(model).double(), (X.double(), y), matrix, 1e-7)
        theirs = partial(curvlinops, model, (X, y), matrix)
        tolerances = (1e-1, 1e-2, 1e-3, 1e-4)
        loosest = next(t for t in tolerances if timed(partial(theirs, t), truth, 1)[1] <= AGREEMENT)
        runs = {
            "taskscope": partial(ours, model, (X, y), matrix),
            "curvlinops": theirs,
            f"curvlinops, tol={loosest:g}": partial(theirs, loosest),
        }
        if matrix == "hessian":
            runs["PyHessian"] = partial(pyhessian, model, (X, y))
        results = {name: timed(work, truth, options.repeats) for name, work in runs.items()}
        for name, (seconds, error) in results.items():
            ratio = seconds / results["taskscope"][0]
            print(f"| {matrix} | {name} | {seconds:.2f} | {ratio:.1f} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
