"""Imprinting: give any network a head for a reference task, without training."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.checks import number
from taskscope.neural.training.examples import as_examples
from taskscope.neural.training.features import features_of


def imprint(
    model: nn.Module, reference: Any, inputs: Any, *, temperature: float = 1.0, head: bool = True
) -> Array:
    """Predict a reference task's classes from a network's features, whatever it was trained on.

    With m_c the mean feature of class c, the prediction is softmax_c(-|f(x) - m_c|^2 / T).
    Networks trained on different label sets thus become points on one map.

    Source: Ramesh et al. (arXiv 2210.17011).

    Parameters
    ----------
    model
        Its last linear layer is dropped, unless `head` is False. It is left as it was.
    reference
        Labeled rows, from which the class means come.
    inputs
        The samples to predict, which should not be among those of `reference`.
    temperature
        Changes progress but not accuracy, so use one value for all that you compare.

    Returns
    -------
    (samples, classes) probabilities, with the reference's classes in sorted order.
    """
    temperature = number("temperature", temperature, low=0, strict=True)
    examples = as_examples(reference, "reference", lazy=True)
    known = features_of(model, examples.inputs, head=head)
    means = np.array(
        [known[examples.codes == c].mean(axis=0) for c in range(len(examples.classes))]
    )
    features = features_of(model, inputs, head=head, like=examples.inputs)
    # |f(x)|^2 is the same for every class, and drops out of the softmax.
    logits = 2 * features @ means.T - (means**2).sum(axis=1)
    return np.asarray(softmax(logits / temperature, axis=1))
