"""What the three map examples share. Run them from the project's root, as modules."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import fashion
from taskscope.neural.training.loop import train


def start(description):
    """The output folder, then Fashion-MNIST at 14 x 14 for training and for testing."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="a new folder for the recordings and the map")
    parser.add_argument("--data", type=Path, default=fashion.FOLDER)
    options = parser.parse_args()
    if options.out.exists() and any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty")
    return options.out, *(fashion.load(part, options.data, side=14) for part in ("train", "test"))


def subset(data, classes):
    """The examples of some classes, renumbered from 0."""
    X, y = data
    kept = np.isin(y, classes)
    return X[kept], np.searchsorted(sorted(classes), y[kept])


def train_and_record(model, data, record, *, steps, **settings):
    """Call `record(step)` before training and at 24 steps that thin out as training slows."""
    marks = set(np.geomspace(2, steps, 24).round().astype(int))

    def on_step(progress):
        if progress.history.steps in marks:
            record(progress.history.steps)

    record(0)
    train(model, data, steps=steps, on_step=on_step, **settings)
