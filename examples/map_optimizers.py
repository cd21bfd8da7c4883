"""Dense, convolutional and attention networks under three optimizers, on one map.

python -m examples.map_optimizers OUT
"""

import itertools
from functools import partial

import numpy as np
import torch
from torch import nn

import taskscope as ts
from examples.map_common import start, train_and_record
from taskscope.neural.training.networks import convnet, perceptron


class Attention(nn.Module):
    """A vision transformer on 16 patches of 4 x 4 pixels: two layers of width 32, four heads."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.patches = nn.Conv2d(1, 32, 4, stride=4, padding=1)
        self.places = nn.Parameter(0.5 * torch.randn(16, 32))
        layer = partial(nn.TransformerEncoderLayer, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.Sequential(layer(32, 4, 64), layer(32, 4, 64), nn.LayerNorm(32))
        self.head = nn.Linear(32, 10)

    def forward(self, images):
        tokens = self.patches(images[:, None]).flatten(2).mT + self.places
        return self.head(self.layers(tokens).mean(dim=1))


NETWORKS = {
    "perceptron": partial(perceptron, 14 * 14, 10, hidden=(128, 128)),
    "convnet": partial(convnet, (14, 14), 10),
    "attention": Attention,
}
OPTIMIZERS = {
    "SGD": partial(torch.optim.SGD, lr=0.1),
    "momentum": partial(torch.optim.SGD, lr=0.02, momentum=0.9),
    "Adam": partial(torch.optim.Adam, lr=1e-3),
}


def main():
    out, training, (X, y) = start(__doc__)
    runs = list(itertools.product(NETWORKS, OPTIMIZERS))
    folders = [out / " ".join(run) for run in runs]
    for seed, (network, optimizer) in enumerate(runs):
        model = NETWORKS[network](seed=seed)
        recorder = ts.Recorder(folders[seed], X[:2000], y[:2000])
        settings = {"optimizer": OPTIMIZERS[optimizer], "batch_size": 64, "seed": seed}
        train_and_record(model, training, partial(recorder.record, model), steps=2000, **settings)

    result = ts.map_runs(folders)
    print("Explained stress of 1, 2 and 3 axes:", result.explained_stress[:3].round(3))
    for run in result.runs:
        print(f"{run.name:20} progress {run.progress[-1]:.2f}, accuracy {run.accuracy[-1]:.1%}")
    pairs = list(itertools.combinations(range(len(runs)), 2))
    for both in itertools.combinations_with_replacement(NETWORKS, 2):
        gaps = [result.separations[i, j] for i, j in pairs if (runs[i][0], runs[j][0]) == both]
        print(f"Mean distance between paths, {' to '.join(both)}: {np.mean(gaps):.4f}")
    print("Wrote", ts.write_report(result, out / "map.html"))


if __name__ == "__main__":
    main()
