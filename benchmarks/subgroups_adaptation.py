"""What adapting a network gains on new rows of the group, on simulated data.

    python -m benchmarks subgroups_adaptation [--repeats 4]

Four latent factors are mixed into 20 features, and the target has another mixing and an offset.
It has 300 rows with age and sex, and 40 rows with the main label.
"""

import argparse

import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score

from taskscope.neural.groups.auxiliary import adapt_auxiliary
from taskscope.neural.groups.tuning import fine_tune
from taskscope.neural.training.losses import predict

CASES = {
    "small change": {"change": 0.5},
    "large change": {"change": 2.0},
    "large change, age and sex tell little": {"change": 2.0, "related": False},
    "small change, another rule": {"change": 0.5, "same_rule": False},
}
QUICK = {"steps": 150, "lr": 0.01}


def mixed_factors(seed, *, change=0.5, related=True, same_rule=True):
    """Age follows the first factor and sex the second. The label follows those or the others."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(4, 20)) / 2
    changed = (mixing + change * rng.normal(size=(4, 20)) / 2) / np.hypot(1, change)
    offset = change * rng.normal(size=20) / 4
    rule = np.array([2, 1, 0.5, 0] if related else [0, 0.5, 1, 2])

    def draw(rows, is_target):
        factors = rng.normal(size=(rows, 4))
        X = factors @ changed + offset if is_target else factors @ mixing
        logits = factors @ (rule if same_rule or not is_target else np.array([0, 0, 0, 2.3]))
        noisy = factors[:, :2] + 0.3 * rng.normal(size=(rows, 2))
        auxiliary = {"age": 60 + 10 * noisy[:, 0], "sex": np.where(noisy[:, 1] > 0, "f", "m")}
        y = (logits + rng.logistic(size=rows) > 0).astype(int)
        return (X + 0.5 * rng.normal(size=X.shape), y), auxiliary

    (source, theirs), (target, ours) = draw(1500, False), draw(300, True)
    given = {"source": source, "target": target[0]}
    given |= {"source_auxiliary": theirs, "target_auxiliary": ours}
    return {"given": given, "validation": draw(40, True)[0], "test": draw(2000, True)[0]}


def aucs(case, seed):
    given, labeled = case["given"], case["validation"]
    # So strong a pull leaves the network as the source made it.
    unadapted = adapt_auxiliary(**given, **QUICK, pull=1e6, seed=seed).model
    models = [
        unadapted,
        adapt_auxiliary(**given, **QUICK, seed=seed).model,
        fine_tune(unadapted, labeled, steps=30, lr=0.01, seed=seed).model,
    ]
    X, y = case["test"]
    return [roc_auc_score(y, predict(model, X).softmax(dim=1)[:, 1]) for model in models]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4)
    seeds = range(parser.parse_args().repeats)
    print("| Target | No adaptation | Auxiliary labels | 40 labels |\n|---|---|---|---|")
    for name, settings in CASES.items():
        found = np.array([aucs(mixed_factors(seed, **settings), seed) for seed in seeds])
        gains = found[:, 1:] - found[:, :1]
        cells = [f"{gain.mean():+.3f} ± {stats.sem(gain):.3f}" for gain in gains.T]
        print(f"| {name} | {found[:, 0].mean():.3f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
