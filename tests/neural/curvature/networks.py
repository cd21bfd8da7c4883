"""Small networks of every kind, and their matrices built densely, one row at a time."""

import copy

import numpy as np
import torch
from torch import nn
from torch.autograd.functional import hessian, jacobian
from torch.func import functional_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from taskscope.neural.training.context import seeded


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.block = nn.TransformerEncoderLayer(4, 2, 3, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, tokens):
        return self.head(self.block(self.embed(tokens)).mean(1))


class Tied(nn.Module):
    """One weight is used twice, one is frozen and one is never used."""

    def __init__(self):
        super().__init__()
        self.first, self.head, self.idle = nn.Linear(4, 4), nn.Linear(4, 3), nn.Linear(1, 1)
        self.first.bias.requires_grad_(False)

    def forward(self, inputs):
        return self.head(functional.linear(self.first(inputs).tanh(), self.first.weight.T).tanh())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(2, 2, batch_first=True), nn.Linear(2, 3)

    def forward(self, inputs):
        return self.head(self.cell(inputs)[0][:, -1])


def _normalized():
    norm = nn.BatchNorm2d(2)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    rest = nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(nn.Conv2d(1, 2, 3), norm, *rest)


NETWORKS = {
    "perceptron": (lambda: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)), (4,)),
    "batch norm": (_normalized, (1, 4, 4)),
    "attention": (Attention, (3,)),
    "tied": (Tied, (4,)),
    "recurrent": (Recurrent, (3, 2)),
}


def example(name, rows=12):
    build, shape = NETWORKS[name]
    with seeded(0):
        X = torch.randint(5, (rows, *shape)) if name == "attention" else torch.randn(rows, *shape)
        return (
            build().double(),
            X.double() if X.is_floating_point() else X,
            torch.randint(3, [rows]),
        )


def dense_matrices(model, X, y):
    model = copy.deepcopy(model).double().eval()
    named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    flat = torch.cat([weight.detach().flatten() for weight in named.values()])

    def outputs(vector):
        parts = vector.split([weight.numel() for weight in named.values()])
        shaped = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        return functional_call(model, shaped, X)

    def losses(vector):
        if y.is_floating_point():
            return ((outputs(vector) - y) ** 2).mean(1)
        return -outputs(vector).log_softmax(1)[range(len(y)), y]

    with sdpa_kernel(SDPBackend.MATH):
        J, G = jacobian(outputs, flat).numpy(), jacobian(losses, flat).numpy()
        H = hessian(lambda vector: losses(vector).mean(), flat).numpy()
        scores = jacobian(lambda vector: outputs(vector).log_softmax(1), flat).numpy()
        p = outputs(flat).softmax(1).detach().numpy()
    outer = np.einsum("nci,ncj->ij", J, J) / J.shape[0] / J.shape[1]
    expected_score = np.einsum("nc,nci,ncj->ij", p, scores, scores) / len(y)
    return {
        "fisher": 2 * outer if y.is_floating_point() else expected_score,
        "empirical_fisher": G.T @ G / len(y),
        "hessian": H,
        "jacobian": outer,
        "last logit": J[:, -1].T @ J[:, -1] / len(y),
    }
