"""The Model Zoo against isolated ensembles of equal compute, on six tasks that arrive in turn."""

import itertools
from functools import partial

import numpy as np
import torch

from benchmarks import fashion
from benchmarks.neural import corpora
from benchmarks.neural.protocol import Arm, compare, paired
from benchmarks.neural.sharing import TOPS, cut, grid
from taskscope.neural import ModelZoo
from taskscope.neural.training.heads import MultiHead, summed_loss
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.mixing import UnionBatches
from taskscope.neural.training.tasks import read_task

PER_MEMBER = 3
BATCH = 32


def fashion_tasks(data, seed):
    """Each pair of the four tops as (train, validation, test). No image is used twice."""
    X, y = data
    rng = np.random.default_rng(seed)
    unused = {top: list(rng.permutation(np.flatnonzero(y == top)).reshape(3, -1)) for top in TOPS}
    tasks = {}
    for pair in rng.permutation(list(itertools.combinations(TOPS, 2))).tolist():
        rows = rng.permutation(np.concatenate([unused[top].pop() for top in pair]))
        tasks[" or ".join(fashion.CLASSES[top] for top in pair)] = cut(X, y, rows, 200, 400, 600)
    return tasks


def text_tasks(data, seed):
    rng = np.random.default_rng(seed)
    tasks = {}
    for name in rng.permutation(list(data)).tolist():
        X, y = data[name]
        own, *unseen = cut(X, y, rng.permutation(len(y)), 200, 800, 2000)
        tasks[name] = [own, *((u[np.isin(v, own[1])], v[np.isin(v, own[1])]) for u, v in unseen)]
    return tasks


def grown(tasks, seed, **setting):
    zoo = ModelZoo(**{"tasks_per_member": PER_MEMBER} | setting, batch_size=BATCH, seed=seed)
    for name, data in tasks.items():
        zoo.add_task(name, *data)
    return zoo


def continual(tasks, seed, **setting):
    return grown(tasks, seed, **setting).predict_proba


def multi_task(tasks, seed, **setting):
    zoo = ModelZoo(tasks_per_member=PER_MEMBER, batch_size=BATCH, seed=seed, **setting)
    return zoo.add_tasks(tasks).predict_proba


def averaged(tasks, seed, *, together, **setting):
    """Three networks for each task, which is a fifth more compute than the continual zoo has."""
    size = len(tasks) if together else 1
    zoos = [
        ModelZoo(tasks_per_member=size, batch_size=BATCH, seed=10 * seed + copy, **setting)
        for copy in range(PER_MEMBER)
    ]
    zoos = [zoo.add_tasks(tasks, members=len(tasks) // size) for zoo in zoos]
    return lambda name, X: sum(zoo.predict_proba(name, X) for zoo in zoos)


def in_turn(tasks, seed, **setting):
    """One trunk, tuned on each task as it comes, with no replay."""
    read = [read_task(name, data) for name, data in tasks.items()]
    network = MultiHead(None, read, read[0].X, seed)
    for weights in np.eye(len(read)):
        batches = UnionBatches(read, weights, BATCH)
        train(network, batches, loss=summed_loss, schedule=cosine, seed=seed, **setting)
    return lambda name, X: network.respond(torch.from_numpy(X), list(tasks).index(name)).numpy()


def accuracies(make, method, seed, **setting):
    tasks = make(seed)
    probabilities = method({name: parts[0] for name, parts in tasks.items()}, seed, **setting)
    scores = [
        [(np.unique(own[1])[probabilities(name, X).argmax(axis=1)] == y).mean() for X, y in unseen]
        for name, (own, *unseen) in tasks.items()
    ]
    return np.mean(scores, axis=0)


def methods(title, make, settings, seeds, *, variants):
    def arm(name, method, **fixed):
        return Arm(name, partial(accuracies, make, method, **fixed), settings)

    arms = [
        arm("3 isolated", averaged, together=False),
        arm("1 isolated", continual, tasks_per_member=1),
        arm("one trunk, tuned in turn", in_turn),
        arm("zoo", continual),
        arm("zoo, 10% replay", continual, replay=0.1),
    ]
    if variants:
        arms.append(arm("zoo, uniform draws", continual, draw="uniform"))
        arms.append(arm("zoo, multi-task", multi_task))
        arms.append(arm("3 multi-head", averaged, together=True))
    scores = compare(title, *arms, seeds=seeds)
    if variants:
        for name, other in (("zoo", "zoo, uniform draws"), ("zoo, multi-task", "3 multi-head")):
            print(f"{name} against {other}: {paired(scores[name], scores[other])}")


def own_report(title, make, seeds, **setting):
    print(f"\nWhat `evaluate` reports on {title}, in points")
    results = []
    for seed in range(seeds):
        tasks = make(seed)
        zoo = grown({name: parts[0] for name, parts in tasks.items()}, seed, **setting)
        results.append(zoo.evaluate({name: parts[2] for name, parts in tasks.items()}))
    for measure in ("forgetting", "backward_transfer", "forward_transfer", "sharing_gain"):
        points = [100 * getattr(result, measure) for result in results]
        print(f"{measure}: {paired(points, 0)}", flush=True)


def main(folder):
    images = partial(fashion_tasks, fashion.load(side=14))
    text = partial(text_tasks, corpora.load(folder))
    settings = grid(lr=(3e-3, 1e-2), epochs=[20])
    methods("Model Zoo on Fashion-MNIST", images, settings, seeds=5, variants=False)
    settings = grid(lr=(1e-3, 5e-3), epochs=(8, 24))
    methods("Model Zoo on text", text, settings, seeds=10, variants=True)
    own_report("text", text, seeds=3, lr=1e-3, epochs=24)
