"""Certify a default perceptron, on arrays or on a table."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.plain import plain
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.tasks import TaskSet
from taskscope.neural.curvature.bounds.certificate import Certificate
from taskscope.neural.curvature.bounds.certification import Settings, certify, certify_sample
from taskscope.neural.curvature.bounds.sample import (
    Repeats,
    Sample,
    refuse_fitted_scaling,
    split_rows,
)
from taskscope.neural.training import perceptron


def certify_perceptron(X: Array, y: Array, *, hidden: Sequence[int], **options: Any) -> Certificate:
    """`certify` for arrays, whose saved certificate needs no model to be loaded."""
    widths = [math.prod(X.shape[1:]), *hidden, max(int(y.max()) + 1, 2)]
    model = perceptron(widths[0], widths[-1], hidden=hidden)
    return dataclasses.replace(certify(model, (X, y), **options), _recipe={"widths": widths})


def certify_table(
    tasks: TaskSet,
    settings: Settings,
    *,
    hidden: Sequence[int],
    prior_share: float,
    repeats: Repeats,
) -> Certificate:
    """The table's levels, words, scales and fill-ins are learned from the prior's rows alone."""
    task = tasks.target
    if task.kind != "classification" or len(tasks.classes) < 2:
        raise InputError(
            f"A certificate bounds the share of wrong classes, but {tasks.label!r} holds "
            f"{'measurements' if task.kind == 'regression' else 'one class'}. Name a column of "
            "classes, or if these are classes, set kind to classification."
        )
    hashes = pd.util.hash_pandas_object(task.features, index=False).to_numpy()
    keys = hashes ^ task.labels.astype(np.uint64)
    aside, counted, notices = split_rows(keys, prior_share, task.groups, repeats, settings.seed)
    numbers = task.features.select_dtypes("number").dropna(axis=1)
    if numbers.shape[1]:
        refuse_fitted_scaling(torch.tensor(numbers.to_numpy(float)))

    encoder = MatrixEncoder.fit(tasks, aside)
    X = torch.tensor(encoder.target_matrix(tasks), dtype=torch.float32)
    y = torch.tensor(task.labels).long()
    sample = Sample(
        counted=(X[counted], y[counted]),
        prior=(X[aside], y[aside]),
        notices=(*tasks.warnings, *notices),
        fingerprint=hashlib.sha256(np.sort(keys).tobytes()).digest(),
    )
    widths = [X.shape[1], *hidden, len(tasks.classes)]
    center = perceptron(widths[0], widths[-1], hidden=hidden, seed=settings.seed).eval()
    found = certify_sample(copy.deepcopy(center), center, sample, settings)
    recipe = {"widths": widths, "classes": plain(tasks.classes), "encoder": encoder.state()}
    fixed = "The table's columns, their types and its classes were not chosen by these rows."
    return dataclasses.replace(found, assumptions=(*found.assumptions, fixed), _recipe=recipe)
