"""The accuracy metric and the incremental schedule on the six corpora of sentences.csv.gz.

    OMP_NUM_THREADS=1 python -m benchmarks sharing_sentences DATA_FOLDER [--parts metric schedule]

A sentence is the mean of its tokens' static vectors from all-MiniLM-L6-v2 (the extra
`embeddings`), cut to 100 principal components. The model is a shared layer of 64 ReLUs with a head
per task. Each corpus is capped at 3,700 rows: 2,000 to train, 500 to validate and 1,200 to test.
"""

import argparse
import copy
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

import taskscope as ts
from taskscope.theory.teacher.simulator import Student, as_batch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TRAIN, VALIDATION, ROWS, COMPONENTS, WIDTH = 2000, 500, 3700, 100, 64
TARGET_ROWS, SOURCE_ROWS, EPOCHS, PATIENCE = 1000, (500, 1000, 1500), 20, 2
PUBLISHED = {0.0: (0.596, 1.0), 0.1: (0.756, 0.388), 0.2: (0.919, 0.065)}


def load(folder):
    """Each corpus as features and class numbers. The components are found without labels."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    table = pd.read_csv(folder / "sentences.csv.gz", dtype=str, keep_default_na=False)
    table = table.sample(frac=1, random_state=0).groupby("task").head(ROWS)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    words = load_file(hf_hub_download(MODEL, "model.safetensors"))[
        "embeddings.word_embeddings.weight"
    ]
    X = np.array([words[tokenizer.encode(text).ids].mean(axis=0) for text in table["text"]])
    X = X / np.linalg.norm(X, axis=1, keepdims=True)
    X -= X.mean(axis=0)
    X = X @ np.linalg.eigh(X.T @ X)[1][:, -COMPONENTS:]
    X /= X.std()
    return {
        name: (X[at], pd.factorize(table["label"].iloc[at], sort=True)[0])
        for name, at in table.groupby("task").indices.items()
    }


def split(corpora, seed):
    """Each corpus as training, validation and test rows."""
    rng, parts = np.random.default_rng(seed), {}
    for name, (X, y) in corpora.items():
        pieces = np.split(rng.permutation(len(y)), [TRAIN, TRAIN + VALIDATION])
        parts[name] = [(X[at], y[at]) for at in pieces]
    return parts


class Network:
    """One call of `partial_fit` is an epoch over the tasks' batches, shuffled together."""

    def __init__(self, classes, seed):
        self.classes, self.rng = classes, np.random.default_rng(seed)
        trunk = self.rng.normal(size=(WIDTH, COMPONENTS + 1)) / (2 * COMPONENTS**0.5)
        heads = [np.zeros((count, WIDTH)) for count in classes]
        self.student = Student([trunk], heads, relu=True).copy()

    def batch(self, X, y, task):
        return as_batch(np.c_[X, np.ones(len(X))], y, self.classes[task])

    def partial_fit(self, X, y, task):
        batches = []
        for k in np.unique(task):
            rows = self.rng.permutation(np.flatnonzero(task == k))
            inputs, hits = self.batch(X[rows], y[rows], k)
            cuts = [slice(start, start + 50) for start in range(0, len(rows), 50)]
            batches += [{k: (inputs[:, cut], hits[:, cut])} for cut in cuts]
        for at in self.rng.permutation(len(batches)):
            self.student.step(batches[at], 0.2)

    def score(self, X, y):
        return self.student.score(self.batch(X, y, 0))[1]


def network_for(tasks, seed):
    return Network([y.max() + 1 for _, y in tasks], seed)


def train(tasks, validation, seed):
    """The model and its validation accuracy after each epoch on all rows."""
    X, y = (np.concatenate(part) for part in zip(*tasks, strict=True))
    task = np.repeat(range(len(tasks)), [len(labels) for _, labels in tasks])
    network, models = network_for(tasks, seed), []
    for _ in range(EPOCHS):
        network.partial_fit(X, y, task)
        models.append(copy.deepcopy(network))
    return models, np.array([model.score(*validation) for model in models])


def first(rows, task):
    return task[0][:rows], task[1][:rows]


def measure_pairs(corpora, repeats):
    """Single-task validation accuracies, and the test accuracy that sharing adds."""
    for seed in range(repeats):
        parts = split(corpora, seed)

        def fit(*sized, parts=parts, seed=seed):
            _, validation, test = parts[sized[0][0]]
            models, scores = train(
                [first(n, parts[name][0]) for name, n in sized], validation, seed
            )
            return scores.max(), models[scores.argmax()].score(*test)

        alone = {key: fit(key) for key in itertools.product(parts, SOURCE_ROWS)}
        for (target, source), rows in itertools.product(
            itertools.permutations(parts, 2), SOURCE_ROWS
        ):
            own, tested = alone[target, TARGET_ROWS]
            gain = fit((target, TARGET_ROWS), (source, rows))[1] - tested
            yield target, source, rows, own, alone[source, rows][0], gain


def report_metric(corpora, repeats):
    columns = ["target", "source", "rows", "own", "other", "gain"]
    runs = pd.DataFrame(measure_pairs(corpora, repeats), columns=columns)
    pairs = runs.groupby(columns[:3]).mean()
    found = ts.theory.accuracy_metric(
        pairs.own, pairs.other, gains=pairs.gain, thresholds=list(PUBLISHED)
    )
    error = (runs.groupby(columns[:3]).gain.var().mean() / repeats) ** 0.5
    print(
        f"{len(pairs)} cases; {(pairs.gain > 0).mean():.3f} positive; mean gain in accuracy "
        f"{pairs.gain.mean():+.4f}, spread {pairs.gain.std():.4f}, standard error {error:.4f}\n"
    )
    print(
        "| call | precision | coverage | published precision | published recall |\n"
        + "|---" * 5
        + "|"
    )
    for k, (level, published) in enumerate(PUBLISHED.items()):
        cells = " | ".join(f"{v:.3f}" for v in (found.precision[k], found.coverage[k], *published))
        print(f"| accuracy metric, threshold {level} | {cells} |")
    print(f"| always the commoner outcome | {found.base_rate:.3f} | 1.000 | | |")


def compare_schedules(tasks, validation, test, seed, batches):
    """Each way to train: its rows processed, as a share of all epochs', and its test accuracy."""
    models, scores = train(tasks, validation, seed)
    best = np.array([scores[: epoch + 1].argmax() for epoch in range(EPOCHS)])
    stop = min([*np.flatnonzero(np.arange(EPOCHS) - best >= PATIENCE), EPOCHS - 1])
    yield f"{EPOCHS} epochs, best one kept", 1.0, models[best[-1]].score(*test)
    yield (
        f"early stopping, patience {PATIENCE}",
        (stop + 1) / EPOCHS,
        models[best[stop]].score(*test),
    )
    fit = ts.theory.incremental_schedule(
        network_for(tasks, seed),
        tasks[0],
        tasks[1:],
        validation=validation,
        batches=batches,
        epochs=2,
        goal=scores.max(),
        seed=seed,
    )
    full = EPOCHS * sum(len(y) for _, y in tasks)
    yield "incremental schedule", fit.rows_processed / full, fit.model.score(*test)


def report_schedule(corpora, repeats):
    records = []
    for seed in range(repeats):
        parts = split(corpora, seed)
        groups = list(itertools.permutations(parts, 2))
        groups += [(name, *(other for other in parts if other != name)) for name in parts]
        for names in groups:
            tasks = [parts[name][0] for name in names]
            found = compare_schedules(tasks, *parts[names[0]][1:], seed, 5)
            records += [(len(names), *record) for record in found]
    table = pd.DataFrame(records, columns=["tasks", "training", "cost", "accuracy"])
    print("\n| tasks | training | rows processed | test accuracy |\n" + "|---" * 4 + "|")
    for (tasks, training), row in table.groupby(["tasks", "training"]).mean().iterrows():
        print(f"| {tasks} | {training} | {row.cost:.1%} | {row.accuracy:.3f} |")


def main():
    reports = {"metric": report_metric, "schedule": report_schedule}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=reports, default=list(reports))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    corpora = load(arguments.folder)
    for part in arguments.parts:
        reports[part](corpora, arguments.repeats)


if __name__ == "__main__":
    main()
