"""Refit a model's scores to one group: a new scale and offset, pulled toward no change."""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from taskscope.core.arrays import Array
from taskscope.subgroups.adapting.shared_model import FOLDS, deal
from taskscope.subgroups.rows.predictions import Predictions

_PULL = 2.0  # on the summed loss: no change weighs as much as a few rows


def pulled_least_squares(X: Array, y: Array, start: Array, pull: float) -> Array:
    """The minimum of |X w - y|^2 / 2n + pull |w - start|^2 / 2, which is

        start + (X'X / n + pull I)^-1 X'(y - X start) / n.

    X is (n, d), y is (n,), and `start` and the result are (d,).
    """
    gram = X.T @ X / len(X) + pull * np.eye(X.shape[1])
    return np.asarray(start + np.linalg.solve(gram, X.T @ (y - X @ start) / len(X)))


def as_probabilities(predictions: Predictions, sample: Array) -> Array:
    """The scores, if they can be judged as they are; else calibrated on the rows `sample`."""
    if predictions.form in ("probability", "amount"):
        return predictions.scores
    scores = (predictions.scores - predictions.scores.mean()) / (predictions.scores.std() or 1.0)
    logits = scores if scores.ndim == 2 else np.c_[-scores, scores] / 2
    change = _fit_softmax(logits[sample], predictions.select(sample))
    return predictions.as_scores(special.softmax(_changed(logits, change), axis=1))


def recalibrate(predictions: Predictions, seed: int) -> Array:
    """Each row's score after a refit on the other folds. The scores must be probabilities or
    amounts.
    """
    labels, scores = predictions.labels, predictions.scores
    folds = deal(predictions.people, labels * bool(predictions.classes), FOLDS, seed)
    refitted = np.empty_like(scores)
    for fold in np.unique(folds):
        held = folds == fold
        others = predictions.select(~held)
        if predictions.classes:
            chances = scores if scores.ndim == 2 else np.c_[1 - scores, scores]
            logits = np.log(np.maximum(chances, 1e-6))
            logits = _changed(logits[held], _fit_softmax(logits[~held], others))
            refitted[held] = predictions.as_scores(special.softmax(logits, axis=1))
        else:
            centered = (scores - scores[~held].mean()) / (scores[~held].std() or 1.0)
            X, errors = np.c_[np.ones(len(scores)), centered], labels - scores
            pull = _PULL / (~held).sum()
            root = np.sqrt(others.relative_weights())
            change = pulled_least_squares(
                root[:, None] * X[~held], root * errors[~held], np.zeros(2), pull
            )
            refitted[held] = scores[held] + X[held] @ change
    return refitted


def _changed(logits: Array, change: Array) -> Array:
    return np.asarray((1 + change[0]) * logits + change[1:])


def _fit_softmax(logits: Array, rows: Predictions) -> Array:
    """The c = (s, o) that minimizes the log loss of softmax((1 + s) logits + o) + pull |c|^2 / 2.

    `logits` is (rows, classes), and c is (1 + classes,).
    """
    labels, weights = rows.labels, rows.relative_weights()[:, None]
    truth = weights * np.eye(logits.shape[1])[labels]

    def objective(change: Array) -> tuple[float, Array]:
        logs = special.log_softmax(_changed(logits, change), axis=1)
        excess = weights * np.exp(logs) - truth
        gradient = np.r_[(excess * logits).sum(), excess.sum(axis=0)] + _PULL * change
        loss = _PULL * change @ change / 2 - (truth * logs).sum()
        return loss / len(labels), gradient / len(labels)

    start = np.zeros(1 + logits.shape[1])
    return np.asarray(optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x)
