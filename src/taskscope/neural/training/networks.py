"""Default networks. Each ends in a linear head, so `network[:-1]` is its trunk.

Vectors get a perceptron of 100 hidden units, and images two convolutions and 64 dense units. As a
trunk, either gains dropout of 0.3.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from taskscope.core.errors import InputError
from taskscope.neural.training.context import seeded
from taskscope.neural.training.storing import part

_CHANNELS, _POOLED_SIDE, _DENSE_UNITS = (16, 32), 7, 64


@part("as float", "shape")
class _AsFloat(nn.Module):
    """Give each row a shape, and read whole numbers as measurements, not as indices."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def forward(self, inputs: Tensor) -> Tensor:
        """`inputs` reshaped to (rows, *shape), and cast to float32 unless floating point."""
        if math.prod(inputs.shape[1:]) != math.prod(self.shape):
            raise InputError(
                f"The network takes rows of shape {self.shape}, but these have "
                f"{tuple(inputs.shape[1:])}. Give the same features as it was made for."
            )
        inputs = inputs.reshape(len(inputs), *self.shape)
        return inputs if inputs.is_floating_point() else inputs.float()


def perceptron(
    features: int, outputs: int, *, hidden: Sequence[int] = (100,), seed: int = 0
) -> nn.Sequential:
    """Dense layers with ReLU between them, on flattened rows."""
    widths = [features, *hidden]
    if min(*widths, outputs) < 1:
        raise InputError(f"Every layer needs at least one unit, not {[*widths, outputs]}.")
    layers: list[nn.Module] = [_AsFloat([features])]
    with seeded(seed):
        for before, after in pairwise(widths):
            layers += [nn.Linear(before, after), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


def convnet(shape: Sequence[int], outputs: int, *, seed: int = 0) -> nn.Sequential:
    """Blocks of 3x3 convolution, pooling and ReLU, then a dense layer.

    `shape` is that of one image: (height, width) or (channels, height, width).
    """
    depth, *sides = (1, *shape) if len(shape) == 2 else shape
    layers: list[nn.Module] = [_AsFloat([depth, *sides])]
    with seeded(seed):
        for before, after in pairwise([depth, *_CHANNELS]):
            convolution = nn.Conv2d(before, after, 3, padding=1)
            layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
            depth, sides = after, [math.ceil(side / 2) for side in sides]
        if max(sides) > _POOLED_SIDE:
            sides = [min(side, _POOLED_SIDE) for side in sides]
            layers.append(nn.AdaptiveAvgPool2d((sides[0], sides[1])))
        layers += [nn.Flatten(), nn.Linear(depth * math.prod(sides), _DENSE_UNITS), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(_DENSE_UNITS, outputs))


def default_network(shape: Sequence[int], outputs: int, *, seed: int = 0) -> nn.Sequential:
    """A convolutional network if one row of the given `shape` is an image, else a perceptron."""
    if not shape:
        raise InputError(
            "The default network takes rows of one shape, and these are tokens or several fields. "
            "Give a model or a trunk for them, such as one from Hugging Face."
        )
    if len(shape) in (2, 3):
        return convnet(shape, outputs, seed=seed)
    return perceptron(math.prod(shape), outputs, seed=seed)
