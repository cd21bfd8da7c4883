"""Whether the site tells the label, so that removing site effects removes signal too."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice

_MOST_CLASSES = 12
_LEAST_SHARE = 0.05
_LEVEL = 0.01


def explained_by(design: Array, values: Array) -> Array:
    """The least-squares fit of `values` on `design`, which includes its own intercept."""
    return np.asarray(design @ np.linalg.lstsq(design, values)[0])


def label_confounding(y: Any, sites: Array, terms: Array) -> list[Notice]:
    """A warning if sites explain 5% of the label's variance, beyond chance and the covariates."""
    labels = np.asarray(y)
    labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
    if labels.shape != sites.shape:
        raise InputError(f"y has the shape {labels.shape}. Give one label for each row of X.")
    known = np.asarray(pd.notna(labels))
    codes, classes = pd.factorize(labels[known])
    if len(classes) < 2 or sites.max() == 0:
        return []
    if labels.dtype.kind in "fiu" and len(classes) > _MOST_CLASSES:
        values = labels[known, None].astype(float)
    else:
        values = (codes[:, None] == np.arange(min(len(classes), _MOST_CLASSES))).astype(float)
    count, rows = sites.max() + 1, int(known.sum())
    designs = np.c_[np.ones(len(sites)), terms], np.c_[np.eye(count)[sites], terms]
    before, after = (((values - explained_by(d[known], values)) ** 2).sum(axis=0) for d in designs)
    freedom = rows - designs[1].shape[1]
    if freedom < 1 or before.sum() <= 1e-12 * values.var(axis=0).sum() * rows:
        return []
    shares = np.clip(1 - after / np.maximum(before, 1e-300), 0, 1 - 1e-12)
    p_values = special.fdtrc(count - 1, freedom, shares / (count - 1) / ((1 - shares) / freedom))
    if not ((shares >= _LEAST_SHARE) & (p_values * len(shares) <= _LEVEL)).any():
        return []
    message = (
        f"Site and label are confounded: the site explains {shares.max():.0%} of the label's "
        "variance, beyond the covariates. Harmonizing will remove real differences along with the "
        "sites' own. Compare your model with and without it, or fit on rows of one class only."
    )
    return [Notice("confounded", None, message)]
