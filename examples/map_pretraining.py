"""Supervised, episodic and contrastive pretraining on one map, and how far each is worth taking.

    python -m examples.map_pretraining OUT

One trunk is pretrained on five classes in three ways. Some of its checkpoints are then
fine-tuned on ten examples of each of the other five.
"""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import taskscope as ts
from examples.map_common import start, subset, train_and_record
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import predict, supervised_loss
from taskscope.neural.training.networks import perceptron

BASE, NOVEL = (0, 1, 2, 5, 8), (3, 4, 6, 7, 9)
WIDTH, STEPS, SHOTS, DRAWS = 128, 3000, 10, 8


def episodic_loss(model, batch):
    """A prototypical network: five examples of each class classify the rest of the batch."""
    X, y = batch
    features = model[:-1](X)
    members = functional.one_hot(y)
    members = members * (members.cumsum(dim=0) <= 5)
    prototypes = members.T.float() @ features / members.sum(dim=0)[:, None]
    query = members.sum(dim=1) == 0
    return functional.cross_entropy(-(torch.cdist(features[query], prototypes) ** 2), y[query])


def contrastive_loss(model, batch):
    """SimCLR, without labels: each altered image must pick out its twin."""
    X = batch[0].repeat(2, 1, 1)
    X = torch.where(torch.rand(len(X), 1, 1) < 0.5, X, X.flip(2))
    X = torch.cat([part.roll(torch.randint(-1, 2, (2,)).tolist(), (1, 2)) for part in X.chunk(8)])
    X = X * (0.6 + 0.8 * torch.rand(len(X), 1, 1)) * (torch.rand_like(X) > 0.2)
    codes = functional.normalize(model(X), dim=1)
    similarity = (codes @ codes.T / 0.2).fill_diagonal_(-torch.inf)
    return functional.cross_entropy(similarity, torch.arange(len(X)).roll(len(X) // 2))


METHODS = {
    "supervised": (supervised_loss, len(BASE)),
    "episodic": (episodic_loss, len(BASE)),
    "contrastive": (contrastive_loss, 32),
}


def pretrain(folder, loss, outputs, training, test):
    """Record one method's path, and return its trunk at each recorded step."""
    model = perceptron(14 * 14, outputs, hidden=(WIDTH, WIDTH))
    reference = tuple(part[:2000] for part in training)
    X, y = (part[:2000] for part in test)
    recorder, trunks = ts.Recorder(folder, labels=y), []

    def record(step):
        recorder.record(ts.neural.imprint(model, reference, X), step)
        trunks.append(copy.deepcopy(model[:-1]))

    train_and_record(model, subset(training, BASE), record, steps=STEPS, loss=loss)
    return trunks


def fine_tuned_accuracy(trunk, novel, test, draw):
    X, y = novel
    rng = np.random.default_rng(draw)
    rows = np.concatenate([rng.choice(np.flatnonzero(y == c), SHOTS, False) for c in set(y)])
    with seeded(draw):
        model = nn.Sequential(copy.deepcopy(trunk), nn.Linear(WIDTH, len(NOVEL)))
    train(model, (X[rows], y[rows]), steps=100, lr=3e-3, seed=draw)
    return np.mean(predict(model, test[0]).argmax(dim=1).numpy() == test[1])


def main():
    out, training, test = start(__doc__)
    trunks = [pretrain(out / name, *method, training, test) for name, method in METHODS.items()]
    result = ts.map_runs([out / name for name in METHODS])
    print(f"Explained stress of 3 axes: {result.explained_stress[2]:.3f}")
    novel = subset(training, NOVEL), subset(test, NOVEL)
    for run, saved in zip(result.runs, trunks, strict=True):
        tried = [0, *range(len(saved) - 1, 0, -4)[::-1]]
        scores = [[fine_tuned_accuracy(saved[k], *novel, d) for d in range(DRAWS)] for k in tried]
        changes = 100 * (np.array(scores) - scores[0])
        print(f"\n{run.name}: length {run.length:.1f}; from scratch {np.mean(scores[0]):.1%}")
        print("  step  progress  change in accuracy after fine-tuning (points, standard error)")
        means, errors = changes.mean(axis=1), changes.std(axis=1, ddof=1) / np.sqrt(DRAWS)
        for k, mean, error in zip(tried, means, errors, strict=True):
            print(f"{run.steps[k]:6} {run.progress[k]:9.2f}  {mean:+.1f} +- {error:.1f}")
        enough = tried[np.argmax(means >= means.max() - errors[means.argmax()])]
        print(f"Step {run.steps[enough]} is the first within one standard error of the best.")
    print("Wrote", ts.write_report(result, out / "map.html"))


if __name__ == "__main__":
    main()
