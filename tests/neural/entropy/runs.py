"""Runs that must end alike in one process and in two. As a script, it starts the two."""

import datetime
import importlib
import sys
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

import taskscope as ts
from taskscope.neural.training.context import seeded
from taskscope.neural.training.losses import supervised_loss


def rows(count=120, seed=0):
    X = np.random.default_rng(seed).normal(2, 3, size=(count, 5)).astype(np.float32)
    return X, (X[:, 0] > X[:, 1]).astype(int)


def network(seed=0):
    with seeded(seed):
        layers = nn.Linear(5, 8), nn.Dropout(0.3), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)
        return nn.Sequential(*layers)


def failing_after(calls):
    left = iter(range(calls))

    def loss(model, batch):
        return supervised_loss(model, batch) * (torch.nan if next(left, None) is None else 1)

    return loss


def fit(rank=0, **options):
    settings = {"replicas": 4, "epochs": 3, "batch_size": 20, "inner_steps": 3, "noise": 0.01}
    settings |= {"validation": rows(40, 1), "model": network(rank), **options}
    return ts.neural.train_local_entropy(rows(), **settings)


def own_loop(steps, state=None, group=None):
    """A user's loop, whose closure draws its batch from the global generator."""
    model, (X, y) = network(), map(torch.tensor, rows())
    optimizer = ts.neural.Parle(model.parameters(), replicas=2, inner_steps=3, process_group=group)
    if state is not None:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    def closure():
        at = torch.randint(len(y), (16,))
        loss = nn.functional.cross_entropy(model(X[at]), y[at])
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    optimizer.refresh_batch_norm(model, (X, y))
    states = {"optimizer": optimizer.full_state_dict(), "own": optimizer.state_dict()}
    return {"model": model.state_dict(), **states}


def refusal(call, **options):
    try:
        call(**options)
    except ts.InputError as error:
        return str(error)
    return ""


def work(rank, folder):
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(str(folder / "store"), 2),
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(seconds=120),
    )
    shared = {"rank": rank, "process_group": distributed.group.WORLD}
    checkpoint = folder / "run.safetensors"
    loss = failing_after(20 if rank else 1000)
    found = {"failure": refusal(fit, loss=loss, checkpoint=checkpoint, **shared)}
    found["interrupted"] = checkpoint.exists()
    result = fit(checkpoint=checkpoint, **shared)
    found |= {"model": result.model.state_dict(), "summary": result.to_dict()}
    found["uneven"] = refusal(fit, replicas=3, **shared)
    found["own_loop"] = own_loop(2, group=distributed.group.WORLD)
    torch.save(found, folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    # Imports are most of the cost, and forked workers share them. Optimizers load this one.
    importlib.import_module("torch._dynamo")
    method = "fork" if sys.platform == "linux" else "spawn"
    torch.multiprocessing.start_processes(work, (Path(sys.argv[1]),), 2, start_method=method)
