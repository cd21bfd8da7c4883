"""Fine-tuning outside the old task's stiff directions, against the pull and diagonal EWC.

The old task is Fashion-MNIST at 14 x 14, and the new one is 200 of its images turned by 30 degrees.
Methods are compared by what the old task loses when each has learned the new one equally well.
"""

import numpy as np
import pandas as pd
import scipy.ndimage

import taskscope as ts
from benchmarks import fashion
from benchmarks.neural.protocol import RESULTS, paired
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import mean_loss
from taskscope.neural.training.networks import perceptron

SEEDS = 5
PROTECTED = (5, 20, 80)
PULLS = (3, 1, 0.3, 0.1, 0.03, 0.01)


def one_seed(X, y, seed):
    old, reference, test, new, unseen = np.split(
        np.random.default_rng(seed).permutation(len(y))[:14_200], [10_000, 11_000, 13_000, 13_200]
    )
    model = perceptron(196, 10, hidden=[50], seed=seed)
    train(model, (X[old], y[old]), lr=0.01, epochs=10, schedule=cosine, seed=seed)

    def turned(rows):
        return scipy.ndimage.rotate(X[rows], 30, (1, 2), reshape=False, order=1), y[rows]

    def tune(**options):
        data = {"reference": (X[reference], y[reference]), "validation": turned(unseen)}
        return ts.neural.fine_tune(model, turned(new), seed=seed, **data, **options)

    rivals = tune(pull=PULLS, protect=PROTECTED[1])
    if seed == 0:
        ts.write_report(rivals, RESULTS / "protecting.html")
    table = rivals.trade_off
    start, plain = table.iloc[0], table.iloc[1]

    def lost_by(method, new_loss):
        """Along the method's curve, which runs from the start to plain fine-tuning."""
        curve = pd.concat([table[:1], table[table["method"] == method], table[1:2]])
        curve = curve[curve["new_loss"] <= curve["new_loss"].cummin()][::-1]
        return np.interp(new_loss, curve["new_loss"], curve["old_loss"]) - start["old_loss"]

    for count in PROTECTED:
        tuned = tune(pull=0.1, protect=count)
        ours = tuned.trade_off.iloc[-1]
        yield {
            "protect": count,
            "new, before": start["new_loss"],
            "new, plain": plain["new_loss"],
            "old, before": start["old_loss"],
            "old rise, plain": plain["old_loss"] - start["old_loss"],
            "new": ours["new_loss"],
            "old rise": ours["old_loss"] - start["old_loss"],
            "on other old rows": mean_loss(tuned.model, (X[test], y[test]))
            - mean_loss(model, (X[test], y[test])),
            "pull": lost_by("pull", ours["new_loss"]),
            "EWC": lost_by("EWC", ours["new_loss"]),
        }


def main(folder):
    X, y = fashion.load(side=14)
    RESULTS.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame([row for seed in range(SEEDS) for row in one_seed(X, y, seed)])
    print(table.groupby("protect").mean().round(3).to_string())
    for count, own in table.groupby("protect"):
        print(count, *(f"against {n}: {paired(own['old rise'], own[n])}" for n in ("pull", "EWC")))
