"""One trunk under a linear head per task.

With weight w_k, n_k rows and head h_k for task k, the loss of a batch estimates

    sum_k w_k sum_i loss(h_k(trunk(x_ki)), y_ki) / sum_k w_k n_k    (Caruana, 1997).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.neural.training import context
from taskscope.neural.training.batches import for_model
from taskscope.neural.training.calling import embed
from taskscope.neural.training.collation import Batch, join
from taskscope.neural.training.mixing import Part
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.rows import Inputs, in_chunks, loaded
from taskscope.neural.training.tasks import Task
from taskscope.neural.training.weights import Buildable, built, own_state, restore

# A module is copied with its weights, and a function builds a fresh one. None is the default.
Trunk = Buildable | None

_DROPOUT = 0.3
_MOST_DEVIATIONS = 6.0
_SCALING_ROWS = 10_000
_CHUNK_ROWS = 512


class Standardize(nn.Module):
    """Scale each column, or each channel of an image, and cut off what lies far outside."""

    center: Tensor
    factor: Tensor

    def __init__(self, rows: Inputs) -> None:
        super().__init__()
        X = loaded(rows[:: len(rows) // _SCALING_ROWS + 1]).double()
        axes = {2: (0,), 4: (0, 2, 3)}.get(X.ndim, tuple(range(X.ndim)))
        spread, center = torch.std_mean(X, axes, correction=0, keepdim=True)
        self.register_buffer("center", center.float())
        self.register_buffer("factor", torch.where(spread > 0, 1 / spread, 0).float())

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.center) * self.factor).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


class Head(nn.Linear):
    """Logits of classes, or a number in units of its task's standard deviation.

    It starts by predicting the classes' rates or the mean, so that neither a seed nor the way
    that labels are coded can matter.
    """

    level: Tensor  # the mean and the standard deviation of numeric labels

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, len(task.classes) or 1)
        if task.classes:
            counts = task.y.long().bincount(minlength=len(task.classes)) + 1
            self.bias.detach().copy_(counts.log() - counts.log().mean())
        level = torch.tensor(task.standardized().scaling, dtype=torch.float64)
        # As bits, since the weights' precision would round a large mean away.
        self.register_buffer("level", level.view(torch.int64))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy, or half the squared error on labels of a `standardized` task."""
        outputs = context.at_least_single(self(features))
        if self.out_features > 1:
            return functional.cross_entropy(outputs, labels)
        return functional.mse_loss(outputs[:, 0], labels.to(outputs.dtype)) / 2

    def responses(self, features: Tensor) -> Tensor:
        """(rows, classes) probabilities, or (rows, 1) numbers in the labels' units."""
        outputs: Tensor = self(features).cpu().double()
        mean, spread = self.level.cpu().view(torch.float64)
        return outputs.softmax(dim=1) if self.out_features > 1 else mean + spread * outputs


class MultiHead(nn.Module):
    """scaler -> the task's aligner -> trunk -> the task's head.

    The default trunk standardizes its inputs by `reference`. A user's trunk gets them untouched.
    """

    def __init__(self, trunk: Trunk, tasks: Sequence[Task], reference: Inputs, seed: int) -> None:
        super().__init__()
        self.scaler: nn.Module = nn.Identity()
        self.aligners = nn.ModuleList(nn.Identity() for _ in tasks)
        with context.seeded(seed):
            self.trunk = _default_trunk(reference, seed) if trunk is None else built(trunk, "trunk")
            device, dtype = context.resolve_device(None, self.trunk), context.float_type(self.trunk)
            if trunk is None:
                self.scaler = Standardize(reference)
            with context.evaluating(self):
                width = embed(self.trunk, self.scaler(for_model(reference[:2], self))).shape[1]
        self.heads: Sequence[Head] = nn.ModuleList(  # type: ignore[assignment]
            Head(width, task).to(device, dtype) for task in tasks
        )

    def forward(self, inputs: Batch, head: int = 0) -> Tensor:
        """(rows, outputs): the raw outputs of one head."""
        outputs: Tensor = self.heads[head](embed(self.trunk, self._aligned(inputs, head)))
        return outputs

    def losses(self, parts: Sequence[Part]) -> Tensor:
        """Each part's mean loss times its share. Inputs of one shape pass the trunk together."""
        inputs = [self._aligned(X, head) for head, X, _, _ in parts]
        if all(isinstance(X, Tensor) and X.shape[1:] == inputs[0].shape[1:] for X in inputs):
            features = list(torch.split(embed(self.trunk, join(inputs)), list(map(len, inputs))))
        else:  # each task's sequences keep their own length
            features = [embed(self.trunk, X) for X in inputs]
        pairs = zip(parts, features, strict=True)
        return torch.stack([share * self.heads[k].loss(own, y) for (k, _, y, share), own in pairs])

    def respond(self, X: Inputs, head: int) -> Tensor:
        """(rows, classes) probabilities or (rows, 1) numbers, in double precision on the CPU."""
        return self._each(X, head, self.heads[head].responses)

    def features(self, X: Inputs) -> Tensor:
        """What the first head is given, in double precision on the CPU."""
        return self._each(X, 0, lambda features: features.cpu().double())

    def state(self) -> dict[str, Any]:
        return own_state(self, keep=lambda name: not name.startswith("trunk."))

    def restore(self, state: Mapping[str, Any]) -> None:
        restore(self, state, "trunk")

    def _each(self, X: Inputs, head: int, finish: Callable[[Tensor], Tensor]) -> Tensor:
        with context.evaluating(self):
            chunks = (for_model(rows, self) for rows in in_chunks(X, _CHUNK_ROWS))
            return torch.cat([finish(embed(self.trunk, self._aligned(c, head))) for c in chunks])

    def _aligned(self, inputs: Batch, head: int) -> Batch:
        return self.aligners[head](self.scaler(inputs))


def _default_trunk(rows: Inputs, seed: int) -> nn.Module:
    layers = list(default_network(rows.shape[1:], 1, seed=seed))[:-1]
    return nn.Sequential(*layers, nn.Dropout(_DROPOUT))


def summed_loss(network: MultiHead, parts: Sequence[Part]) -> Tensor:
    """The sum over parts of each one's share times its mean loss."""
    return network.losses(parts).sum()
