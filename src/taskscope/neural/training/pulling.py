"""Training that is pulled toward given weights."""

from typing import Any

from torch import Tensor, nn

from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import Loss
from taskscope.neural.training.weights import Network, flat, private_copy, trainable


def pulled(
    model: Network,
    data: Any,
    loss: Loss,
    pull: float,
    *,
    toward: nn.Module | None = None,
    stiffness: Tensor | None = None,
    **settings: Any,
) -> Network:
    """A copy of `model` trained on loss + pull sum_i stiffness_i (w_i - w0_i)^2 / 2.

    w0 are the trainable weights of `toward`, by default the model's own. Dropout stays off and
    batch-norm statistics stay fixed, as a few rows would spoil them.
    """
    tuned = private_copy(model)
    weights = trainable(tuned)
    anchor = flat(weights if toward is None else trainable(toward)).detach()

    def objective(network: nn.Module, batch: Any) -> Tensor:
        if not pull:
            return loss(network, batch)
        squares = (flat(weights) - anchor).square()
        weighted = squares if stiffness is None else stiffness * squares
        return loss(network, batch) + pull / 2 * weighted.sum()

    train(tuned, data, loss=objective, schedule=cosine, training_mode=False, **settings)
    return tuned
