"""A conditional normalizing flow: an invertible map from features to noise, given a context.

For features x, context c and z = f(x; c), the log density is ln N(z; 0, I) + ln det dz/dx. Here f
is a masked autoregressive layer (Papamakarios, Pavlakou and Murray, 2017) between two sinh-arcsinh
bends (Jones and Pewsey, 2009).
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.arrays import Array
from taskscope.core.checks import count
from taskscope.core.errors import InputError
from taskscope.neural.training.checkpoints import check_size, conforming
from taskscope.neural.training.collation import Batch
from taskscope.neural.training.context import seeded
from taskscope.neural.training.features import as_matrix
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.optimizers import check_length
from taskscope.neural.training.storing import Stored
from taskscope.neural.training.weights import restore

_STEPS = 1000
_LEAST_ROWS = 20
_HELD_OUT = 0.2
_CHUNK_ROWS = 4096


class _Bend(nn.Module):
    """Shift, scale and bend each feature: sinh(tail asinh((x - shift) / scale) - skew).

    The transform is by Jones and Pewsey (2009). `forward` also gives the log of its Jacobian.
    """

    def __init__(self, features: int, context: int) -> None:
        super().__init__()
        self.settings = _zeroed(nn.Linear(context, 4 * features))

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """z, (rows, features), and the log determinant of dz/dx, (rows,).

        With u = (x - shift) / scale and a = tail asinh(u) - skew, z = sinh(a) and each feature has
        dz/dx = tail cosh(a) / (scale sqrt(1 + u^2)).
        """
        shift, log_scale, log_tail, skew = self._settings(context)
        scaled = (x - shift) * torch.exp(-log_scale)
        angle = log_tail.exp() * scaled.asinh() - skew
        slope = angle.cosh().log() + log_tail - scaled.square().log1p() / 2 - log_scale
        return angle.sinh(), slope.sum(dim=1)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        shift, log_scale, log_tail, skew = self._settings(context)
        return ((z.asinh() + skew) / log_tail.exp()).sinh() * log_scale.exp() + shift

    def _settings(self, context: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        shift, log_scale, log_tail, skew = self.settings(context).chunk(4, dim=1)
        return shift, _bounded(log_scale, 3), _bounded(log_tail, 1), _bounded(skew, 3)


class _Autoregression(nn.Module):
    """Shift and scale each feature by a masked network of the context and the earlier features.

    This is one layer of a masked autoregressive flow (Papamakarios, Pavlakou and Murray, 2017).
    """

    earlier: Tensor
    later: Tensor

    def __init__(self, features: int, context: int, hidden: int) -> None:
        super().__init__()
        places = torch.arange(features)
        # How many features a unit sees. Other libraries can make linspace ignore a default device.
        seen = torch.linspace(0, features - 1, hidden, device=places.device).ceil()
        self.register_buffer("earlier", places < seen[:, None])
        self.register_buffer("later", (seen <= places[:, None]).repeat(2, 1))
        self.inner = nn.Linear(features, hidden)
        self.outer = _zeroed(nn.Linear(hidden, 2 * features))
        # Gains let the context turn a dependence round, which an added term learns only slowly.
        self.context = nn.Linear(context, 2 * hidden)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = self._settings(x, context)
        return (x - shift) * torch.exp(-log_scale), -log_scale.sum(dim=1)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        x = z
        for _ in range(z.shape[1]):  # each pass settles one more feature
            shift, log_scale = self._settings(x, context)
            x = z * log_scale.exp() + shift
        return x

    def _settings(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        offsets, gains = self.context(context).chunk(2, dim=1)
        units = functional.linear(x, self.inner.weight * self.earlier, self.inner.bias) + offsets
        units = units.tanh() * gains
        settings = functional.linear(units, self.outer.weight * self.later, self.outer.bias)
        shift, log_scale = settings.chunk(2, dim=1)
        return shift, _bounded(log_scale, 3)


class _Layers(nn.Module):
    def __init__(self, features: int, context: int, hidden: int) -> None:
        super().__init__()
        self.first, self.last = _Bend(features, context), _Bend(features, context)
        self.middle = _Autoregression(features, context, hidden)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The noise, and the log density of `x`."""
        slopes = []
        for layer in (self.first, self.middle, self.last):
            x, slope = layer(x, context)
            slopes.append(slope)
        return x, sum(slopes) - (x.square() + math.log(2 * math.pi)).sum(dim=1) / 2

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        for layer in (self.last, self.middle, self.first):
            z = layer.inverse(z, context)
        return z


class ConditionalFlow(Stored, kind="conditional flow"):
    """Learns the density of features given a context, such as a one-hot site beside an age.

    `decode(encode(X, here), there)` moves rows from one context to another. Every layer is
    increasing and triangular in the same order, so that map is unique: each feature keeps its
    quantile given the earlier ones. The flow starts as the identity, and stops training once a
    fifth of the rows, held out, no longer gains.

    Parameters
    ----------
    hidden
        The width of the network that learns how features depend on each other.
    steps, epochs, lr
        For Adam: the longest training, by default 1,000 steps, and the first learning rate.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> flow = ts.neural.ConditionalFlow(steps=10).fit(X, y)
    >>> np.allclose(flow.decode(flow.encode(X, y), y), X)
    True
    """

    def __init__(
        self,
        *,
        hidden: int = 64,
        steps: int | None = None,
        epochs: int | None = None,
        lr: float = 0.01,
        seed: int = 0,
    ) -> None:
        check_length(epochs, steps)
        self.hidden, self.lr, self.seed = count("hidden", hidden), lr, seed
        self.steps, self.epochs = _STEPS if steps is None and epochs is None else steps, epochs
        self._layers: _Layers | None = None

    def fit(self, X: Any, context: Any) -> Self:
        """Maximize the likelihood of `X`, (rows, features), given `context`, (rows, numbers)."""
        given = _pair(X, context)
        count("The number of rows", len(given[0]), low=_LEAST_ROWS)
        self._means = [part.mean(dim=0) for part in given]
        self._spreads = [part.std(dim=0).where(part.std(dim=0) > 0, 1.0) for part in given]
        x, c = self._scaled(*given)
        with seeded(self.seed):
            layers = _Layers(x.shape[1], c.shape[1], self.hidden).double()
            held, kept = torch.randperm(len(x)).tensor_split([int(_HELD_OUT * len(x))])
        train(
            layers,
            (x[kept], c[kept]),
            loss=_surprise,
            lr=self.lr,
            schedule=cosine,
            steps=self.steps,
            epochs=self.epochs,
            batch_size=256,
            validation=(x[held], c[held]),
            patience=20,
            seed=self.seed,
            description="Fitting the flow",
        )
        self._layers = layers.requires_grad_(False)
        return self

    def encode(self, X: Any, context: Any) -> Array:
        """The noise behind each row, which is standard normal in every context."""
        return np.asarray(self._fitted()(*self._scaled(*_pair(X, context)))[0])

    def decode(self, noise: Any, context: Any) -> Array:
        """The rows that `noise` gives in `context`."""
        layers, (z, c) = self._fitted(), _pair(noise, context)
        chunks = (torch.split(part, _CHUNK_ROWS) for part in (z, self._scaled(z, c)[1]))
        x = torch.cat(list(map(layers.inverse, *chunks)))
        return np.asarray(x * self._spreads[0] + self._means[0])

    def log_density(self, X: Any, context: Any) -> Array:
        """The log density of each row, given its context."""
        density = self._fitted()(*self._scaled(*_pair(X, context)))[1]
        return np.asarray(density - self._spreads[0].log().sum())

    def _state(self) -> dict[str, Any]:
        layers = self._fitted().state_dict()
        settings = {name: vars(self)[name] for name in ("hidden", "steps", "epochs", "lr", "seed")}
        scaling = {"means": self._means, "spreads": self._spreads}
        return {"settings": settings, "layers": layers, **scaling}

    @classmethod
    def _restored(cls, state: Any, model: object, device: object) -> Self:
        conforming(state, means=list[Tensor], spreads=list[Tensor], layers=dict[str, Tensor])
        flow = cls(**state["settings"])
        flow._means, flow._spreads = state["means"], state["spreads"]
        sizes = [len(mean) for mean in flow._means]
        if [part.shape for part in (*flow._means, *flow._spreads)] != [(n,) for n in sizes] * 2:
            raise ValueError("its means and spreads do not fit")
        build = partial(_Layers, sizes[0], sizes[1], flow.hidden)
        check_size(build, state["layers"])
        flow._layers = build().double().requires_grad_(False)
        restore(flow._layers, state["layers"])
        return flow

    def _fitted(self) -> _Layers:
        if self._layers is None:
            raise InputError("This flow has not been fitted. Call fit first.")
        return self._layers

    def _scaled(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        widths, wanted = (x.shape[1], context.shape[1]), tuple(map(len, self._means))
        if widths != wanted:
            raise InputError(
                f"The flow was fitted to {wanted[0]} features and {wanted[1]} columns of context, "
                f"but these have {widths[0]} and {widths[1]}. Give the same columns."
            )
        x = (x - self._means[0]) / self._spreads[0]
        return x, (context - self._means[1]) / self._spreads[1]


def _pair(X: Any, context: Any) -> tuple[Tensor, Tensor]:
    x, c = as_matrix(X, "X"), as_matrix(context, "context")
    if len(x) != len(c):
        raise InputError(f"There are {len(x):,} rows and {len(c):,} contexts. Give one for each.")
    return torch.from_numpy(x), torch.from_numpy(c)


def _surprise(layers: nn.Module, batch: Batch) -> Tensor:
    density: Tensor = layers(*batch)[1]
    return -density.mean() / int(batch[0].shape[1])


def _bounded(values: Tensor, limit: float) -> Tensor:
    return limit * (values / limit).tanh()


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer
