"""The one training loop, and what feeds it. Private: every neural method trains through here."""

from taskscope.neural.training.batches import Data, as_batches, to_device
from taskscope.neural.training.collation import Batch, as_tensor
from taskscope.neural.training.context import in_mode, resolve_device, seeded
from taskscope.neural.training.loop import History, Progress, cosine, train
from taskscope.neural.training.losses import mean_loss, predict, supervised_loss
from taskscope.neural.training.networks import convnet, default_network, perceptron

__all__ = [
    "Batch",
    "Data",
    "History",
    "Progress",
    "as_batches",
    "as_tensor",
    "convnet",
    "cosine",
    "default_network",
    "in_mode",
    "mean_loss",
    "perceptron",
    "predict",
    "resolve_device",
    "seeded",
    "supervised_loss",
    "to_device",
    "train",
]
