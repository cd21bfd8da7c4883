"""Few-shot heads and fine-tuning against the initial head, paired by episode."""

from functools import partial

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from sklearn.linear_model import LogisticRegression
from torch import nn

from benchmarks import fashion
from benchmarks.neural import corpora
from benchmarks.neural.protocol import RESULTS, TUNING_SEED, Arm, compare, paired
from taskscope.neural import few_shot_episodes, fit_few_shot, pretrain_backbone
from taskscope.neural.few_shot.episodes import Sampler
from taskscope.neural.few_shot.networks import Features, directions
from taskscope.neural.priors.objective import shifted
from taskscope.neural.training.context import seeded

BASE_CLASSES = [0, 1, 2, 5, 8]
KINDS = {"1-shot": (1, None), "1-shot uneven": (1, 2.0), "5-shot": (5, None)}
# Each grid holds the published setting, scale 1 at rate 5e-5.
NETWORK_GRID = [(1, 5e-5), (1, 5e-4), (10, 5e-5), (10, 5e-4)]
HEAD_GRID = [(1, 5e-5), (10, 3e-4), (10, 3e-3), (30, 1e-3)]


def backbone(X, y):
    """Three convolutions with batch norm, trained on the base classes and kept."""
    layers = []
    with seeded(0):
        for before, after, stride in ((1, 16, 1), (16, 32, 2), (32, 32, 2)):
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
        network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, len(BASE_CLASSES)))
    kept = RESULTS / "few-shot-backbone.safetensors"
    if not kept.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        save_model(pretrain_backbone((X, y), model=network, augment=shifted, epochs=8), kept)
    load_model(network, kept)
    return network.to(memory_format=torch.channels_last).eval()


def logistic(support, queries, *, backbone, C):
    features = Features.around(backbone, "hidden", support[0])
    known, asked = (directions(features.of(rows)) for rows in (support[0], queries))
    return LogisticRegression(C=C).fit(known, support[1]).predict(asked)


def ours(support, queries, **keywords):
    return fit_few_shot(support, queries, **keywords).predict(queries)


def arm(name, learner, settings, pools, *, tuning):
    """A scored run is one test episode. A tuning run is `tuning` episodes of other rows."""

    def accuracy(pool, seed, setting):
        X, sampler = pool
        support, labels, asked, truth = sampler.draw(np.random.default_rng(seed))
        return np.mean(learner((X[support], labels), X[asked], **setting) == truth)

    def run(seed, **setting):
        if seed != TUNING_SEED:
            return np.nan, accuracy(pools[1], seed, setting)
        return np.mean([accuracy(pools[0], seed + i, setting) for i in range(tuning)]), np.nan

    return Arm(name, run, settings)


def contest(title, halves, network, *, ways, episodes, tuning):
    for kind, (shots, concentration) in KINDS.items():
        pools = [
            (torch.as_tensor(X), Sampler(y, ways, shots, 15, concentration)) for X, y in halves
        ]
        make = partial(arm, pools=pools, tuning=tuning)
        fit = partial(ours, model=network)
        both = partial(fit, method="transductive")
        rates = HEAD_GRID if network is None else NETWORK_GRID
        grid = [{"scale": scale, "lr": lr} for scale, lr in rates]
        penalties = [{"C": C} for C in (0.1, 1, 10, 100)]
        arms = [
            make("initial head", partial(fit, method="initial"), [{}]),
            make("logistic regression", partial(logistic, backbone=network), penalties),
            # Twice the epochs, for as many steps as the transductive arms take.
            make("fine-tuned", partial(fit, epochs=50), grid),
            make("transductive", both, grid),
            make("transductive + balance", partial(both, balance=1.0), grid),
        ]
        if network is not None:
            heads = [{"scale": scale, "lr": lr} for scale, lr in HEAD_GRID]
            arms += [
                make("frozen + balance", partial(both, balance=1.0, freeze=True), heads),
                make(
                    "initial on logits",
                    partial(fit, method="initial", representation="logits"),
                    [{}],
                ),
                make(
                    "as published", partial(both, representation="logits", training_mode=True), [{}]
                ),
            ]
        scores = compare(f"Few-shot on {title}, {kind}", *arms, seeds=episodes)
        print("\nbalance against fine-tuned:", paired(scores[arms[4].name], scores["fine-tuned"]))
        if network is not None:
            print("published against its start:", paired(*(scores[a.name] for a in arms[:-3:-1])))
    plain = {"initial": {"method": "initial"}}
    graded = few_shot_episodes(halves[1], model=network, methods=plain, ways=ways, episodes=300)
    print(f"\n{title}: hardness from {graded.hardness.min():.2f} to {graded.hardness.max():.2f}")
    print(graded.scores[["accuracy", "spread", "correlation"]].round(3))


def main(folder):
    halves = []
    for split in ("train", "test"):
        X, y = fashion.load(split, side=14)
        X, base = (X[:, None] - 0.29) / 0.32, np.isin(y, BASE_CLASSES)
        if split == "train":
            network = backbone(X[base], y[base])
        halves.append((X[~base], y[~base]))
    contest("Fashion-MNIST", halves, network, ways=5, episodes=50, tuning=12)
    texts = corpora.load(folder)
    for name, ways in (("TREC", 5), ("CR", 2)):
        X, y = texts[name]
        large = np.bincount(y)[y] >= 200  # TREC's abbreviations are too few for uneven episodes
        X, y = X[large], y[large]
        halves = [(X[start::2], y[start::2]) for start in (0, 1)]
        contest(name, halves, None, ways=ways, episodes=100, tuning=25)
