"""Few-shot learning and the Model Zoo on a pretrained encoder, with 40 classes.

The texts are the definitions in WordNet 3.0 (Princeton University; Debian's `wordnet-base`), and a
class is the lexicographer's file of a noun or verb, such as noun.animal. The encoder is
all-MiniLM-L6-v2.
"""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks.neural.corpora import MODEL
from benchmarks.neural.protocol import paired
from taskscope import neural
from taskscope.neural.training.calling import embed
from taskscope.neural.training.losses import predict

FOLDER = Path("/usr/share/wordnet")
CLASSES, ROWS, TOKENS = 40, 80, 12  # rows of each class


@functools.cache
def definitions():
    """Tokens, and the number of each row's class."""
    lines = [
        line
        for part in ("noun", "verb")
        for line in (FOLDER / f"data.{part}").read_text().splitlines()
        if not line.startswith(" ")
    ]
    table = pd.DataFrame(
        [(line.split()[1], line.partition("| ")[2].split(";")[0]) for line in lines],
        columns=["file", "text"],
    )
    table = table[table["file"].isin(table["file"].value_counts().index[:CLASSES])]
    table = table.sample(frac=1, random_state=0).groupby("file").head(ROWS)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(
        list(table["text"]), truncation=True, max_length=TOKENS, padding=True, return_tensors="pt"
    )
    return dict(tokens), pd.factorize(table["file"])[0]


class TopLayer(torch.nn.Module):
    """The encoder's last layer, on states whose last column is the attention mask."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, states):
        mask = states[..., -1]
        found = self.layer(states[..., :-1], (mask[:, None, None] - 1) * 1e4)
        found = found[0] if isinstance(found, tuple) else found
        return (found * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def show(title, result):
    print(f"\n{title}", flush=True)
    first = result.accuracies.iloc[:, 0]
    for name, accuracies in result.accuracies.items():
        gain = paired(100 * accuracies, 100 * first)
        print(f"| {name} | {100 * accuracies.mean():.1f} | {gain} |", flush=True)


def few_shot(encoder, tokens, y):
    """The published settings on all six layers; and a head on frozen embeddings."""
    brisk = {"scale": 10, "lr": 3e-3}
    methods = {
        "initial": {"method": "initial"},
        "fine-tuned": brisk,
        "transductive": brisk | {"method": "transductive"},
        "with balance": brisk | {"method": "transductive", "balance": 1},
    }
    X = predict(encoder, tokens, run=embed)
    for shots in (1, 5):
        found = neural.few_shot_episodes((X, y), methods=methods, shots=shots, episodes=200)
        show(f"Frozen, {shots}-shot", found)
    encoder.embeddings.requires_grad_(False)
    for shots, names in ((5, ["initial", "fine_tune"]), (1, ["initial", "transductive"])):
        methods = {name: {"method": name} for name in names}
        options = {"shots": shots, "queries": 10, "episodes": 12}
        found = neural.few_shot_episodes((tokens, y), trunk=encoder, methods=methods, **options)
        show(f"All layers, {shots}-shot", found)


def zoo(encoder, tokens, y):
    """Eight tasks of five classes, with 40 rows of each to train on and 40 to test on."""

    def gain(X, seed, **options):
        rng = np.random.default_rng(seed)
        model, tests = neural.ModelZoo(seed=seed, **options), {}
        for task, classes in enumerate(rng.permutation(CLASSES).reshape(-1, 5)):
            seen, unseen = np.array_split(rng.permutation(np.flatnonzero(np.isin(y, classes))), 2)
            model.add_task(task, X[seen], y[seen])
            tests[task] = X[unseen], y[unseen]
        found = model.evaluate(tests)
        return 100 * np.array([found.accuracy, found.sharing_gain, found.errors["sharing_gain"]])

    X = predict(encoder, tokens, run=embed)
    accuracy, gains, _ = np.transpose([gain(X, seed) for seed in range(5)])
    print(f"\n| zoo, frozen | {accuracy.mean():.1f} | {paired(gains, 0 * gains)} |", flush=True)
    top, encoder.encoder.layer = TopLayer(encoder.encoder.layer[-1]), encoder.encoder.layer[:-1]
    states = torch.cat([predict(encoder, tokens), tokens["attention_mask"][..., None]], dim=2)
    found = gain(states, 0, trunk=top, epochs=6, batch_size=32)
    print("| zoo, last layer | {:.1f} | {:+.2f} ± {:.2f} |".format(*found))


def main(folder):
    for part in (few_shot, zoo):
        part(transformers.AutoModel.from_pretrained(MODEL), *definitions())
