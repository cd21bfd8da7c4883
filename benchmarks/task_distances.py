"""Do distances and scores foretell transfer? And does the coupled distance shrink with width?

    python -m benchmarks task_distances ranks rotations published widths

Six tasks of four Fashion-MNIST classes each, centered, at 14 x 14 and on disjoint images, give 30
ordered pairs. The transfer measured is the fall in test error when a perceptron is fine-tuned
on 15 examples a class after training on the source, against the same training from scratch.
"""

import argparse
import copy
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import rotate
from scipy.stats import rankdata
from torch import nn

import taskscope as ts
from benchmarks import fashion
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import predict
from taskscope.neural.training.networks import perceptron

TASKS = {
    "tops": (0, 2, 4, 6),
    "clothes": (0, 1, 3, 6),
    "winter": (2, 4, 8, 9),
    "accessories": (5, 7, 8, 9),
    "summer": (0, 3, 5, 7),
    "outfit": (1, 2, 7, 9),
}
PIXELS, WIDTH, CLASSES = 14 * 14, 64, 4
SOURCE_ROWS, SHOTS, DRAWS = 1200, 15, 10
COUPLED = {"steps": 300, "samples": 200, "rounds": 2}
ANGLES = (0, 10, 20, 30, 45, 90)


class Task:
    def __init__(self, number, classes, training, test):
        share = tuple(part[number :: len(TASKS) + 1] for part in training)
        X, y = self._keep(share, classes)
        self.classes = np.array(classes)
        self.source = X[:SOURCE_ROWS], y[:SOURCE_ROWS]
        self.named = self.source[0], self.classes[self.source[1]]
        self.pool = X[SOURCE_ROWS:], y[SOURCE_ROWS:]
        self.test = self._keep(test, classes)
        self.network = perceptron(PIXELS, CLASSES, hidden=[WIDTH])
        train(self.network, self.source, steps=1000, batch_size=64, lr=3e-3)

    @staticmethod
    def _keep(data, classes):
        kept = np.isin(data[1], classes)
        return data[0][kept].reshape(-1, PIXELS), np.searchsorted(classes, data[1][kept])

    def few(self, draw):
        X, y = self.pool
        rng = np.random.default_rng(draw)
        rows = np.ravel([rng.choice(np.flatnonzero(y == c), SHOTS, False) for c in range(CLASSES)])
        return X[rows], y[rows]

    def errors(self, network):
        """The test error after fine-tuning with a new head, for each draw of the few examples."""
        errors = []
        for draw in range(DRAWS):
            with seeded(draw):
                model = nn.Sequential(copy.deepcopy(network[:-1]), nn.Linear(WIDTH, CLASSES))
            train(model, self.few(draw), steps=100, lr=3e-3)
            errors.append(np.mean(predict(model, self.test[0]).argmax(1).numpy() != self.test[1]))
        return np.array(errors)


def survey_gains(tasks):
    """Of each task's source rows for each task's few examples, with the garments as labels."""
    parts = []
    for name, task in tasks.items():
        for title, (X, y) in ((name, task.source), (f"few {name}", task.few(0))):
            frame = pd.DataFrame(X).add_prefix("pixel")
            parts.append(frame.assign(task=title, label=np.array(fashion.CLASSES)[task.classes[y]]))
    return ts.survey(pd.concat(parts, ignore_index=True), label="label", task="task").gains


def measure_pairs(tasks, training):
    """A row per pair. Distances are negated, so that every column should rise with transfer."""
    probe = perceptron(PIXELS, 10, hidden=[128, WIDTH])
    train(probe, tuple(part[len(TASKS) :: len(TASKS) + 1] for part in training), steps=1500)
    embeddings = {name: ts.neural.task2vec(probe, task.source) for name, task in tasks.items()}
    untrained = perceptron(PIXELS, CLASSES, hidden=[WIDTH])
    alone = {name: task.errors(untrained) for name, task in tasks.items()}
    gains, rows = survey_gains(tasks), []
    for (t, target), (s, source) in itertools.permutations(tasks.items(), 2):
        errors = target.errors(source.network)
        whole, few = (
            ts.neural.rank_encoders({s: source.network}, data).loc[s]
            for data in (target.source, target.few(0))
        )
        found, disjoint = (
            ts.neural.transfer_distance(
                source.named, target.named, labels=labels, model=untrained, repeats=1, **COUPLED
            )
            for labels in ("shared", "disjoint")
        )
        halves = [1 - errors[k::2].mean() / alone[t][k::2].mean() for k in (0, 1)]
        rows.append(
            {
                "target": t,
                "source": s,
                "transfer": 1 - errors.mean() / alone[t].mean(),
                "first half": halves[0],
                "second half": halves[1],
                "accuracy": found.accuracy,
                "LogME": whole["logme"],
                "LogME, 60 rows": few["logme"],
                "LEEP": whole["leep"],
                "LEEP, 60 rows": few["leep"],
                "survey gain, 60 rows": gains.loc[f"few {t}", s],
                "Task2Vec": -ts.neural.task2vec_distance(embeddings[s], embeddings[t]),
                "OTDD": -ts.neural.dataset_distance(source.source, target.source, samples=400),
                "coupled": -found.coupled.mean,
                "coupled, disjoint labels": -disjoint.coupled.mean,
                "uncoupled, disjoint labels": -disjoint.uncoupled.mean,
                "uncoupled": -found.uncoupled.mean,
                "fine-tuning length": -found.fine_tuning.mean,
                "shared classes": len(set(TASKS[s]) & set(TASKS[t])),
            }
        )
    return pd.DataFrame(rows)


def spearman(a, b):
    """Along the last axis; 0 where either is constant."""
    a, b = (
        ranks - ranks.mean(-1, keepdims=True) for ranks in (rankdata(v, axis=-1) for v in (a, b))
    )
    return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)).clip(min=1e-12)


def ranks(tasks, training):
    pairs = measure_pairs(tasks, training)

    def by_target(column):
        return pairs[column].to_numpy().reshape(len(tasks), -1)

    transfer = by_target("transfer")
    shuffled = np.random.default_rng(0).permuted(np.tile(transfer, (9999, 1, 1)), axis=-1)
    print(f"{len(pairs)} pairs; transfer from {transfer.min():+.0%} to {transfer.max():+.0%}")
    agreement = spearman(by_target("first half"), by_target("second half")).mean()
    print(f"Two halves of the draws agree within a target at {agreement:.2f}\n")
    print("| measure | all pairs | within a target | p |\n|---|---|---|---|")
    for name in pairs.columns[pairs.columns.get_loc("LogME") :]:
        within = spearman(by_target(name), transfer).mean()
        chance = spearman(by_target(name), shuffled).mean(axis=1)
        p = (1 + np.sum(chance >= within - 1e-12)) / (1 + len(chance))
        print(
            f"| {name} | {spearman(pairs[name], transfer.ravel()):.2f} | {within:.2f} | {p:.3f} |"
        )
    print(f"\nCoupled is below uncoupled in {(pairs.coupled > pairs.uncoupled).sum()} pairs, and")
    print(f"below fine-tuning in {(pairs.coupled > pairs['fine-tuning length']).sum()}.")
    shorter = pairs["coupled, disjoint labels"] > pairs["uncoupled, disjoint labels"]
    print(f"With disjoint labels it is below uncoupled in {shorter.sum()}.")
    print(f"Its paths end at {pairs.accuracy.min():.0%} to {pairs.accuracy.max():.0%} accuracy.")


def published(tasks, _):
    """Coupled against uncoupled at the authors' batch, rate and checkpoints, on fewer steps."""
    print("| source to target | batch | checkpoints | coupled | uncoupled | accuracy |")
    print("|---|---|---|---|---|---|")
    pairs = [("tops", "accessories"), ("accessories", "tops"), ("summer", "winter")]
    for (source, target), (batch, checkpoints) in itertools.product(pairs, [(20, 100), (200, 20)]):
        found = ts.neural.transfer_distance(
            tasks[source].named,
            tasks[target].named,
            labels="disjoint",
            model=perceptron(PIXELS, CLASSES, hidden=[WIDTH]),
            **{"steps": 4000, "lr": 4e-3, "samples": 600, "block_size": 25, "rounds": 2},
            batch_size=batch,
            checkpoints=checkpoints,
            repeats=1,
        )
        cells = batch, checkpoints, found.coupled, found.uncoupled, f"{found.accuracy:.0%} |"
        print(f"| {source} to {target}", *cells, sep=" | ", flush=True)


def widths(tasks, _):
    print("| source to target | width | coupled | baseline | target accuracy |")
    print("|---|---|---|---|---|")
    pairs = [("tops", "accessories"), ("accessories", "tops")]
    for (source, target), width in itertools.product(pairs, (16, 64, 256)):
        model = perceptron(PIXELS, CLASSES, hidden=[width])
        found = ts.neural.transfer_distance(
            tasks[source].named, tasks[target].named, labels="shared", model=model, **COUPLED
        )
        cells = (
            f"{source} to {target}",
            width,
            found.coupled,
            found.baseline,
            f"{found.accuracy:.0%}",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def rotations(tasks, _):
    """A task against fresh images of itself, turned by ever larger angles."""
    task, model = tasks["outfit"], perceptron(PIXELS, CLASSES, hidden=[WIDTH])
    print("| degrees | shared labels | disjoint labels |\n|---|---|---|")
    for angle in ANGLES:
        images = task.pool[0].reshape(-1, 14, 14)
        turned = rotate(images, angle, axes=(1, 2), reshape=False, order=1).reshape(-1, PIXELS)
        shared, disjoint = (
            ts.neural.transfer_distance(
                task.source,
                (turned, task.pool[1]),
                labels=labels,
                model=model,
                repeats=n,
                **COUPLED,
            ).coupled
            for labels, n in (("shared", 3), ("disjoint", 1))
        )
        print(f"| {angle} | {shared} | {disjoint} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"ranks": ranks, "rotations": rotations, "published": published, "widths": widths}
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, default=fashion.FOLDER)
    options = parser.parse_args()
    training, test = (fashion.load(part, options.data, side=14) for part in ("train", "test"))
    mean = training[0].mean(axis=0)
    training, test = ((X - mean, y) for X, y in (training, test))
    made = {name: Task(k, TASKS[name], training, test) for k, name in enumerate(TASKS)}
    for part in options.parts:
        parts[part](made, training)
