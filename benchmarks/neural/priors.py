"""Deep reference priors against ensembles of the same size that see as many rows a step."""

from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks import fashion
from benchmarks.neural import corpora
from benchmarks.neural.protocol import TUNING_SEED, Arm, compare, paired
from taskscope.neural import deep_reference_prior
from taskscope.neural.priors.objective import default_views
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import predict, supervised_loss
from taskscope.neural.training.optimizers import nesterov

LABELED, UNLABELED = 32, 64  # rows in a batch; an unlabeled one passes twice
ROWS = LABELED + 2 * UNLABELED
SOURCE_CLASSES = [0, 1, 2, 5, 8]
SOURCE_OF = {"CR": "MR", "SST": "MR", "MPQA": "MR", "MR": "SST"}


def convnet():
    layers = [nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 1)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def split(X, y, labels, held_out, seed):
    """The labeled rows, which hold every class, then unlabeled, validation and test rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    firsts = order[np.unique(y[order], return_index=True)[1]]
    order = np.r_[firsts, order[~np.isin(order, firsts)]]
    parts = np.split(order, [labels, len(y) - 2 * held_out, len(y) - held_out])
    labeled, unlabeled, *scored = ((X[rows], y[rows]) for rows in parts)
    return {"labeled": labeled, "unlabeled": unlabeled[0], "scored": scored}


def view(case, strong):
    return default_views(torch.as_tensor(case["labeled"][0]))[strong]


def labels_only(case, *, strong, **settings):
    fit = deep_reference_prior(
        case["labeled"], weak=view(case, strong), batch_size=ROWS, **settings
    )
    return fit.model


def semi_supervised(case, **settings):
    sizes = {"batch_size": LABELED, "unlabeled_batch_size": UNLABELED}
    return deep_reference_prior(case["labeled"], case["unlabeled"], **sizes, **settings).model


def joint(case, *, strong, **settings):
    rest = {"weak": view(case, strong), "batch_size": ROWS // 2, **case["transfer"]}
    return deep_reference_prior(case["labeled"], **rest, **settings).model


def transfer(case, **settings):
    sizes = {"batch_size": LABELED, "unlabeled_batch_size": (ROWS - 2 * LABELED) // 2}
    data = case["labeled"], case["unlabeled"]
    return deep_reference_prior(*data, **case["transfer"], **sizes, **settings).model


def fine_tuned(case, *, strong, steps, seed, lr=0.01, **settings):
    """Half of the steps on the source, and half on the target."""
    source, change = {"labeled": case["transfer"]["source"]}, view(case, strong)
    ensemble = labels_only(source, strong=strong, steps=steps // 2, seed=seed, **settings)
    rows = np.resize(np.arange(len(case["labeled"][1])), 10 * ROWS)
    for index, particle in enumerate(ensemble.particles):
        if case["transfer"]["labels"] == "disjoint":
            with seeded(seed, index):
                particle[-1].reset_parameters()
        train(
            particle,
            tuple(part[rows] for part in case["labeled"]),
            loss=lambda model, batch: supervised_loss(model, (change(batch[0]), batch[1])),
            optimizer=nesterov(lr, 5e-4),
            schedule=cosine,
            steps=steps // 2,
            batch_size=ROWS,
            seed=seed,
        )
    return ensemble


def arm(name, learner, settings, *, draw, tuning=1, **fixed):
    """`draw(seed)` gives a case. Tuning averages over `tuning` of them."""

    def once(seed, setting):
        case = draw(seed)
        model = learner(case, seed=seed, **fixed, **setting)
        return [np.mean(predict(model, X).argmax(1).numpy() == y) for X, y in case["scored"]]

    def run(seed, **setting):
        cases = range(tuning if seed == TUNING_SEED else 1)
        return np.mean([once(seed + case, setting) for case in cases], axis=0)

    return Arm(name, run, settings)


def contests(title, semi, moved, *, seeds, plain, tuned, informed):
    """`semi` and `moved` make the arms; the rest are the settings for each kind of arm."""
    scores = compare(
        f"Semi-supervised reference prior on {title}",
        semi("labels only", labels_only, plain),
        semi("reference prior", semi_supervised, informed),
        semi("without H_y", partial(semi_supervised, diversity=0), informed),
        seeds=seeds,
    )
    print("\nH_y adds", paired(scores["reference prior"], scores["without H_y"]))
    scores = compare(
        f"Reference prior for transfer on {title}",
        moved("fine-tuning", fine_tuned, tuned),
        moved("target only", labels_only, plain),
        moved("joint training", joint, plain),
        moved("reference prior", transfer, informed),
        seeds=seeds,
    )
    for other in ("target only", "joint training"):
        print(f"\nAgainst {other}:", paired(scores["reference prior"], scores[other]))


def on_text(folder):
    texts = corpora.load(folder)

    def alone(seed):
        return split(*texts[sorted(texts)[seed % len(texts)]], 50, 600, seed)

    def with_source(seed):
        name = list(SOURCE_OF)[seed % len(SOURCE_OF)]
        source = split(*texts[SOURCE_OF[name]], 1000, 1, seed)["labeled"]
        case = split(*texts[name], 50, 600, seed)
        return case | {"transfer": {"source": source, "labels": "shared"}}

    contests(
        "text",
        partial(arm, draw=alone, tuning=3, steps=250),
        partial(arm, draw=with_source, tuning=2, steps=250),
        seeds=12,
        plain=[{"strong": s, "lr": lr} for s, lr in ((False, 0.03), (True, 0.03), (True, 0.003))],
        tuned=[{"strong": s, "lr": lr} for s, lr in ((False, 1e-3), (True, 1e-2), (True, 1e-4))],
        informed=[{}, {"lr": 0.003}, {"lr": 0.003, "unlabeled_weight": 0.2}],
    )


def on_fashion():
    X, y = fashion.load("train", side=14)
    X, base = (X[:, None] - 0.29) / 0.32, np.isin(y, SOURCE_CLASSES)
    codes = np.where(base, np.searchsorted(SOURCE_CLASSES, y), np.searchsorted([3, 4, 6, 7, 9], y))

    def with_source(seed):
        source = split(X[base], codes[base], 1000, 1, seed)["labeled"]
        case = split(X[~base], codes[~base], 100, 4000, seed)
        return case | {"transfer": {"source": source, "labels": "disjoint"}}

    contests(
        "Fashion-MNIST",
        partial(arm, draw=partial(split, X, y, 100, 4000), steps=900, model=convnet),
        partial(arm, draw=with_source, steps=500, model=convnet),
        seeds=4,
        plain=[{"strong": False}, {"strong": True}],
        tuned=[{"strong": False}, {"strong": True}],
        informed=[{"threshold": 0.95}, {"threshold": 0.8}],
    )


def main(folder):
    on_fashion()
    on_text(folder)
