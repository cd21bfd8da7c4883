"""Iso-classification transfer against fine-tuning, and the laws of the surface on real data."""

import copy
import functools
import json
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.datasets import load_digits

from benchmarks import fashion
from benchmarks.neural import corpora
from benchmarks.neural.protocol import RESULTS, TUNING_SEED, Arm, compare, paired
from taskscope.neural import Representation, free_energy, iso_classification
from taskscope.neural.energy.objective import Relaxation, measure
from taskscope.neural.energy.representation import prepare, starting_model
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import predict
from taskscope.neural.training.networks import perceptron

SEEDS, STAGES, ROUNDS, STEPS = 5, 5, 3, 50
UPDATES = STAGES * ROUNDS * STEPS  # the most that steering may take, and what the others get
TEXT_PAIRS = (("SST", "MR"), ("MR", "CR"), ("CR", "MPQA"))
PLAIN_GRID = [{"lr": lr, "weight_decay": decay} for lr in (5e-4, 3e-3) for decay in (0.01, 1.0)]


@dataclass(eq=False)
class Pair:
    """Each task is cut in rows to train on, to steer or stop by, to tune on, and to test on."""

    source: list
    target: list
    source_steps: int
    seed: int

    def __post_init__(self):
        self.trained = functools.cache(self._trained)

    def tasks(self, part):
        given = {"source": self.source[0], "target": self.target[0]}
        return prepare(given, (self.source[part], self.target[part]), "separate", self.seed)

    def fresh(self):
        model = starting_model(None, self.tasks(1)[0], 16, self.seed, None)
        return model.to(memory_format=torch.channels_last)

    def _trained(self, weights):
        """The source model, which arms share: by cross-entropy, or with `weights` free energy."""
        model = self.fresh()
        if weights is None:
            steps = self.source_steps
            return supervised(model, self, 0, steps=steps, lr=3e-3, weight_decay=0.01)
        relax = Relaxation(batch_size=64, draws=2, lr=3e-3, seed=self.seed)
        relax(model, [(self.tasks(1)[0][0], 1.0)], weights, self.source_steps, 0)
        return model


def supervised(model, pair, which, *, smoothing=0.0, **settings):
    """The same encoder and head with no noise or decoder, at its best epoch on held-out rows.

    With label `smoothing`, a rival of the code's noise, it trains to the end instead.
    """
    fit, held = (tasks[which] for tasks in pair.tasks(1))

    def loss(model, batch):
        logits = model(batch[0])[:, fit.span]
        return torch.nn.functional.cross_entropy(logits, batch[1], label_smoothing=smoothing)

    rows, watched = (fit.X, fit.y), (held.X, held.y)
    settings |= {"batch_size": 64, "schedule": cosine, "seed": pair.seed}
    train(model, rows, loss=loss, validation=None if smoothing else watched, **settings)
    return model


def scores(model, pair):
    tasks = [pair.tasks(part)[1][1] for part in (2, 3)]
    right = [predict(model, t.X)[:, t.span].argmax(1) == t.y for t in tasks]
    return [float(hits.double().mean()) for hits in right]


def fine_tuned(pair, **setting):
    model = copy.deepcopy(pair.trained(None))
    for weight in model.classifier.parameters():
        torch.nn.init.zeros_(weight)  # a random head would wreck the features in the first steps
    return scores(supervised(model, pair, 1, steps=UPDATES, **setting), pair)


def alone(pair, **setting):
    return scores(supervised(pair.fresh(), pair, 1, steps=UPDATES, **setting), pair)


def mixed(pair, a, b, *, steered):
    """Accuracies; the share of stages held, and feasible; the worst and test miss; updates."""
    fixed = {"rounds": 1, "steps": ROUNDS * STEPS, "two_sided": False}
    result = iso_classification(
        pair.source[0],
        pair.target[0],
        validation=(pair.source[1], pair.target[1]),
        model=pair.trained((a, b)),
        source_steps=0,
        distortion_weight=a,
        classification_weight=b,
        max_classification_weight=None if steered else b,
        stages=STAGES,
        seed=pair.seed,
        **({"rounds": ROUNDS, "steps": STEPS} if steered else fixed),
    )
    misses = np.abs(result.classification_loss[1:] / result.level - 1)
    ends = zip((result.source_model, result.model), pair.tasks(3)[1], strict=True)
    before, after = (measure(model, [(task, 1.0)], decode=False)[2] for model, task in ends)
    feasible = 1 - sum(notice.code == "infeasible" for notice in result.warnings) / STAGES
    control = np.mean(misses <= 0.1), feasible, misses.max(), abs(after / before - 1)
    return [*scores(result.model, pair), *control, result.updates.sum()]


def transfer(title, pairs, grid):
    kept = RESULTS / f"{title.replace(' ', '-')}-control.json"
    control = json.loads(kept.read_text()) if kept.exists() else {}

    def run(name, method, seed, **setting):
        found = np.mean([method(pair, **setting) for pair in pairs(seed)], axis=0).tolist()
        if found[2:] and seed != TUNING_SEED:
            control.setdefault(name, {})[str(seed)] = found[2:]
            kept.write_text(json.dumps(control))
        return found[:2]

    methods = {
        "fine-tuning": (fine_tuned, PLAIN_GRID),
        "fine-tuning, smoothed labels": (functools.partial(fine_tuned, smoothing=0.1), PLAIN_GRID),
        "target alone": (alone, PLAIN_GRID),
        "mixture, fixed weights": (functools.partial(mixed, steered=False), grid),
        "iso-classification": (functools.partial(mixed, steered=True), grid),
    }
    arms = [
        Arm(name, functools.partial(run, name, m), tried) for name, (m, tried) in methods.items()
    ]
    found = compare(title, *arms, seeds=SEEDS)
    for rival in ("fine-tuning, smoothed labels", "mixture, fixed weights"):
        print(f"\nSteered against {rival}: {paired(found['iso-classification'], found[rival])}")
    print("\n| arm | stages within 10% | of the feasible | worst miss | test miss | updates |")
    print("|---|---|---|---|---|---|")
    for name, runs in control.items():
        held, possible, worst, test, updates = np.mean(list(runs.values()), axis=0)
        shares = " | ".join(f"{share:.0%}" for share in (held, held / possible, worst, test))
        print(f"| {name} | {shares} | {updates:.0f} |", flush=True)


def cut(X, y, sizes, rng):
    parts = np.split(rng.permutation(len(y)), np.cumsum(sizes))[:-1]
    return [(X[at], y[at]) for at in parts]


@functools.cache
def fashion_pairs(seed):
    (X, y), (test_X, test_y) = fashion.load(side=14), fashion.load("test", side=14)
    rng, tasks = np.random.default_rng(seed), []
    for classes, sizes in ((range(5), (8000, 1000, 10)), (range(5, 10), (800, 200, 3000))):
        rows, tested = np.isin(y, classes), np.isin(test_y, classes)
        tasks.append([*cut(X[rows], y[rows], sizes, rng), (test_X[tested], test_y[tested])])
    return [Pair(*tasks, source_steps=1000, seed=seed)]


def text_pairs(texts, seed):
    rng = np.random.default_rng(seed)
    sizes = (2000, 400, 10, 590), (320, 80, 800, 1800)
    tasks = [[cut(*texts[n], s, rng) for n, s in zip(p, sizes, strict=True)] for p in TEXT_PAIRS]
    return [Pair(*both, source_steps=500, seed=seed) for both in tasks]


def digits(*, steered, source_steps=2000, stages=10, steps=60):
    """The 8x8 digits 0-4 to 5-9 in one softmax, steered by the 1,200 training rows."""
    X, y = load_digits(return_X_y=True)
    fit, test = cut(X / 16, y, (1200, 597), np.random.default_rng(0))
    source, target, unseen = (
        (X[rows], y[rows])
        for (X, y), rows in ((fit, fit[1] < 5), (fit, fit[1] > 4), (test, test[1] > 4))
    )
    halves = perceptron(64, 16, hidden=(64,)), perceptron(8, 64, hidden=(64,), seed=1)
    fixed = {"max_classification_weight": 2.0, "two_sided": False, "rounds": 3}
    result = iso_classification(
        source,
        target,
        labels="disjoint",
        model=Representation(*halves, perceptron(8, 10, hidden=(64,), seed=2)),
        classification_weight=2.0,
        source_steps=source_steps,
        stages=stages,
        steps=steps,
        validation=0,
        **({"rounds": 8} if steered else fixed),
    )
    return result, float(np.mean(result.predict(unseen[0]) == unseen[1]))


def laws(title, data, **grid):
    """How nearly trained networks obey what holds exactly at equilibrium."""
    surface = free_energy(data, **grid)
    print(f"\n{title}\n\n| a, b | R | D | C | accuracy, % | specific heats | dD/db | dC/da |")
    print("|---|---|---|---|---|---|---|---|")
    for at in np.ndindex(surface.rate.shape):
        point = f"{surface.distortion_weights[at[0]]:g}, {surface.classification_weights[at[1]]:g}"
        terms = surface.rate[at], surface.distortion[at], surface.classification_loss[at]
        cells = [point, *(f"{term:.3g}" for term in terms), f"{100 * surface.accuracy[at]:.1f}"]
        cells.append(", ".join(f"{heat:.2f}" for heat in surface.specific_heat[at]))
        cells += [f"{surface.hessian[at][place]:.4f}" for place in ((0, 1), (1, 0))]
        print("|", " | ".join(cells), "|")
    print("", *(notice.message for notice in surface.warnings), sep="\n", flush=True)


def main(folder):
    def grid(distortion, classification):
        return [{"a": a, "b": b} for a in distortion for b in classification]

    transfer("Iso-classification on Fashion-MNIST", fashion_pairs, grid((0.5, 2.0), (8.0, 32.0)))
    pairs = functools.cache(functools.partial(text_pairs, corpora.load(folder)))
    transfer("Iso-classification on text", pairs, grid((0.01, 0.2), (3.0, 12.0)))
    for steered in (True, False):
        result, right = digits(steered=steered)
        losses, peak = result.classification_loss[1:], result.classification_weight.max()
        print(
            f"\nDigits, steered={steered}: level {result.level:.3f}, then {losses.min():.3f} to "
            f"{losses.max():.3f}; b up to {peak:.1f}; held-out accuracy {right:.1%}"
        )
    X, y = fashion.load(side=14)
    laws("The surface of Fashion-MNIST", (X[:10_000].reshape(10_000, -1), y[:10_000]))
