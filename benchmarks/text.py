"""Advised against alone and pooled on real text, with n-grams and with a pretrained encoder.

    python -m benchmarks text DATA_FOLDER [--rows 100 1000] [--encoders ngrams NAME] [--targets CR]

Every task of reviews.csv.gz and sentences.csv.gz is the target in turn. The score is the Brier
score on target rows that nothing was fitted to. Alone and pooled are scikit-learn's logistic
regression on the same features, with the penalty that cross-validation on the target prefers.
"""

from __future__ import annotations

import argparse
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import taskscope as ts
from taskscope.core.arrays import Array
from taskscope.data.encoding import Encoder
from taskscope.data.encoding.opening import encode_new
from taskscope.data.tasks.loading import load_tasks

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROWS_PER_TASK = 2000
SOURCE_ROWS = 1500
MIN_TEST_ROWS = 300
STRENGTHS = (1.0, 4.0, 16.0, 64.0)
FOLDS = 3


def tasks_of(folder: Path, problem: str) -> dict[str, pd.DataFrame]:
    """A fixed random sample of each task."""
    table = pd.read_csv(folder / f"{problem}.csv.gz", dtype=str, keep_default_na=False)
    return {
        str(name): rows.sample(frac=1, random_state=zlib.crc32(str(name).encode()))[:ROWS_PER_TASK]
        for name, rows in table.groupby("task")
    }


def cases(folder: Path, size: int) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each target with its training table and test rows. A small task keeps rows for testing."""
    for problem in ("reviews", "sentences"):
        tasks = tasks_of(folder, problem)
        for target, rows in tasks.items():
            known = min(size, len(rows) - MIN_TEST_ROWS)
            sources = [other[:SOURCE_ROWS] for name, other in tasks.items() if name != target]
            yield target, pd.concat([rows[:known], *sources], ignore_index=True), rows[known:]


def brier(probabilities: Array, classes: Array, truth: Array) -> float:
    """Summed over classes; a class that the model lacks counts as given probability 0."""
    hit = np.asarray(truth, dtype=str)[:, None] == np.asarray(classes, dtype=str)
    return float(np.mean(((probabilities - hit) ** 2).sum(axis=1) + ~hit.any(axis=1)))


def logistic(X: Array, y: Array, own: int, test: Array, truth: Array) -> float:
    """The test score of logistic regression on rows of which the first `own` are the target's."""
    classes = np.unique(y[:own])
    usable = np.flatnonzero(np.isin(y, classes))

    def score(strength: float, rows: Array, new: Array, labels: Array) -> float:
        model = LogisticRegression(C=strength, max_iter=300, tol=1e-3).fit(X[rows], y[rows])
        return brier(model.predict_proba(new), model.classes_, labels)

    folds = [held for _, held in KFold(FOLDS).split(np.arange(own))]
    best = min(
        STRENGTHS,
        key=lambda c: sum(score(c, np.setdiff1d(usable, held), X[held], y[held]) for held in folds),
    )
    return score(best, usable, test, truth)


def baselines(train: pd.DataFrame, test: pd.DataFrame, target: str, encoder: str | None) -> Array:
    """Alone, with features from the target alone, and pooled, with all rows of its classes."""
    own = int((train["task"] == target).sum())
    scores = []
    for rows in (train[:own], train):
        tasks = load_tasks(rows, label="label", task="task", target=target, encoder=encoder)
        fitted = Encoder.fit(tasks)
        X, new = (encode_new(fitted, frame) for frame in (rows, test))
        X, new = (X.dense, new.dense) if encoder else map(sparse.csr_matrix, (X.sparse, new.sparse))
        scores.append(logistic(X, rows["label"].to_numpy(str), own, new, test["label"].to_numpy()))
    return np.array(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--encoders", nargs="+", default=["ngrams", MINILM])
    parser.add_argument("--targets", nargs="+")
    arguments = parser.parse_args()
    print("| encoder | target | rows | alone | pooled | advised | advised / better |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.encoders:
        encoder, short = None if name == "ngrams" else name, name.rpartition("/")[2]
        for size in arguments.rows:
            ratios = []
            for target, train, test in cases(arguments.folder, size):
                if arguments.targets and target not in arguments.targets:
                    continue
                alone, pooled = baselines(train, test, target, encoder)
                model = ts.advise(
                    train, label="label", task="task", target=target, encoder=encoder
                ).model
                advised = brier(model.predict_proba(test), model.classes_, test["label"].to_numpy())
                ratios.append(advised / min(alone, pooled))
                print(
                    f"| {short} | {target} | {(train['task'] == target).sum()} | {alone:.3f} "
                    f"| {pooled:.3f} | {advised:.3f} | {ratios[-1]:.3f} |",
                    flush=True,
                )
            mean = np.exp(np.mean(np.log(ratios)))
            print(f"| {short} | geometric mean | {size} | | | | **{mean:.3f}** |", flush=True)


if __name__ == "__main__":
    main()
