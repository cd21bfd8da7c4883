"""How well a pretrained model suits a target, without fine-tuning it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.optimize
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.geometry.tables import are_probabilities, as_numbers, normalized
from taskscope.neural.training import predict
from taskscope.neural.training.examples import as_examples, class_codes
from taskscope.neural.training.features import as_matrix, features_of, has_head
from taskscope.neural.training.losses import two_logits

# Logs of the ridge penalties searched, relative to the largest eigenvalue of F'F.
_LOG_PENALTIES = np.linspace(-25, 10, 71)


def leep(probabilities: Any, labels: Any) -> float:
    """The log expected empirical prediction (Nguyen et al., 2020). At most 0; higher is better.

    `probabilities` are a source classifier's, over its own classes z, on the target's samples.
    They give a table P(y | z), and the score is the mean of log sum_z P(y_n | z) p_nz.
    """
    table = as_numbers(as_matrix(probabilities, "probabilities"), name="probabilities", axes=2)
    table = normalized(table, name="probabilities")
    codes, classes = class_codes(labels, len(table), "probabilities")
    joint = np.zeros((len(classes), table.shape[1]))
    np.add.at(joint, codes, table)
    totals = joint.sum(axis=0)
    conditional = joint / np.where(totals > 0, totals, 1)
    return float(np.log(np.vecdot(conditional[codes], table)).mean())


def logme(features: Any, labels: Any) -> float:
    """The log of the maximum evidence (You et al., 2021), per sample. Higher is better.

    Each class's 0/1 indicator y is modeled as N(0, (I + F F' / r) / b). The best b is known in
    closed form, so only the penalty r is searched; the score is the mean over classes. With fewer
    samples than features the evidence can favor an exact fit, and the score is less reliable.
    """
    matrix = as_matrix(features, "features")
    rows = len(matrix)
    codes, classes = class_codes(labels, rows, "features")
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    spectrum = (singular / (singular[0] or 1)) ** 2

    def best_evidence(indicator: Array) -> float:
        projection = left.T @ indicator
        outside = np.sum((indicator - left @ projection) ** 2)

        def cost(log_penalty: float) -> float:
            stretch = 1 + spectrum * np.exp(-log_penalty)
            noise = (outside + np.sum(projection**2 / stretch)) / rows
            return float(np.log(stretch).sum() / rows + np.log(2 * np.pi * noise) + 1) / 2

        best = int(np.argmin([cost(value) for value in _LOG_PENALTIES]))
        bounds = _LOG_PENALTIES[np.clip([best - 1, best + 1], 0, len(_LOG_PENALTIES) - 1)]
        return -float(scipy.optimize.minimize_scalar(cost, bounds=bounds).fun)

    return float(np.mean([best_evidence((codes == c).astype(float)) for c in range(len(classes))]))


def rank_encoders(models: Mapping[str, Any], target: Any, *, head: bool = True) -> pd.DataFrame:
    """Rank pretrained models for a target: a row each, with `logme` and `leep`, best first.

    `models` maps names to networks, or to features of X that you computed yourself. LogME is of
    what enters a network's last linear layer, and LEEP of its predictions. With `head=False` a
    network's outputs are its features. Where there are no predictions, LEEP is NaN.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models as a dict of one or more networks or features, by name.")
    if any(isinstance(model, nn.Module) for model in models.values()):
        inputs, labels, _ = as_examples(target, "target", lazy=True)
    elif not isinstance(target, tuple | list) or len(target) != 2:
        raise InputError("Give target as a pair (X, y). With features alone, X may be None.")
    else:
        labels = target[1]
    scores = {}
    for name, model in track(models.items(), "Encoders"):
        features, score = model, np.nan
        if isinstance(model, nn.Module):
            features = features_of(model, inputs, head=head)
            if head and has_head(model, inputs):
                outputs = as_matrix(two_logits(predict(model, inputs)), f"The output of {name}")
                table = normalized(outputs, name=name, logits=not are_probabilities(outputs))
                score = leep(table, labels)
        scores[name] = {"logme": logme(features, labels), "leep": score}
    frame = pd.DataFrame.from_dict(scores, orient="index")
    return frame.sort_values("logme", ascending=False, kind="stable")
