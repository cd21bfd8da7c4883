"""Open any result that `ts.neural` has saved."""

from __future__ import annotations

import os
from typing import Any

from taskscope.core.errors import InputError
from taskscope.neural.curvature import Certificate
from taskscope.neural.groups import ConditionalFlow
from taskscope.neural.sharing import SharedNetwork
from taskscope.neural.training.checkpoints import kind_of
from taskscope.neural.training.context import Device
from taskscope.neural.training.storing import KINDS, network_path
from taskscope.neural.training.weights import Buildable, built
from taskscope.neural.zoo import ModelZoo


def load(
    path: str | os.PathLike[str], model: Buildable | None = None, *, device: Device = None
) -> Any:
    """Read the file of any result's `save`, or the model in the folder of a network's advice.

    A file holds weights and no code. So if the result was made from a network or trunk of your
    own, pass that again as `model`, or the function that builds it. Its frozen weights are used.
    """
    path = network_path(path)
    match kind := kind_of(path):
        case "shared network":
            return SharedNetwork.load(path, model, device=device)
        case "model zoo":
            return ModelZoo.load(path, model, device=device)
        case "certificate":
            return Certificate.load(path, None if model is None else built(model))
        case "conditional flow":
            return ConditionalFlow.load(path)
    if kind in KINDS:
        return KINDS[kind].load(path, model, device=device)
    if "checkpoint" in kind:
        raise InputError(f"{path} holds a {kind}. To resume from it, make the same call again.")
    raise InputError(f"{path} holds a {kind}, from a later taskscope. Upgrade to read it.")
