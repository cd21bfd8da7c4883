"""Site effects on each feature's mean and variance, shrunk across features (ComBat).

A feature is x = f(covariates) + location[site] + scale[site] * noise. The covariates' effects are
fitted together with the sites', so that one is not taken for the other. Within a site, locations
get a normal prior and variances an inverse gamma one, both estimated from all features
(Johnson, Li and Rabinovic, 2007). Where the site tells the label, that removes signal too.

Locations are shrunk only from 5 features on.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, Notice

_LEAST_FEATURES = 5  # to estimate a prior from
_PRIOR_ROWS = 2.0  # with fewer features: how many rows "no change of scale" counts as
_NATS_FOR_UNITS = 14  # a chance of about one in a million
_ROUNDS = 30
_LEAST_CONSTANT_ROWS = 3  # two rounded measurements are often equal
_MOST_CLASSES = 12
_LEAST_SHARE = 0.05
_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class LocationScale:
    """`effects` is (terms, features); `locations` and `scales` are (sites, features)."""

    effects: Array
    center: Array
    spread: Array
    locations: Array
    scales: Array

    @classmethod
    def fit(cls, X: Array, sites: Array, terms: Array, *, shrink: bool) -> Self:
        """`X` is (rows, features) with NaN for missing, `sites` holds codes from 0, and `terms` is
        the covariates' design without an intercept.

        Least squares gives X = level[site] + terms effects + e. `center` is the levels' mean over
        rows and `spread` the pooled deviation of e; locations and scales are in units of that.
        """
        known = ~np.isnan(X)
        members = np.eye(sites.max() + 1)[sites]
        counts = members.T @ known
        design = np.c_[members, terms]
        fitted = np.zeros((design.shape[1], X.shape[1]))
        complete = known.all(axis=0)
        if complete.any():
            fitted[:, complete] = np.linalg.lstsq(design, X[:, complete])[0]
        for feature in np.flatnonzero(~complete):
            rows = known[:, feature]
            fitted[:, feature] = np.linalg.lstsq(design[rows], X[rows, feature])[0]
        levels, effects = fitted[: len(counts)], fitted[len(counts) :]
        total = np.maximum(counts.sum(axis=0), 1)
        center = (counts * levels).sum(axis=0) / total
        squares = members.T @ np.nan_to_num(X - design @ fitted) ** 2
        spread = np.sqrt(squares.sum(axis=0) / total)
        varies = spread > 1e-10 * np.abs(levels).max(axis=0)
        spread = np.where(varies, spread, 1.0)
        locations = np.where(counts > 0, (levels - center) / spread, 0.0)
        variances = squares / spread**2 / np.maximum(counts - 1, 1)
        usable = (counts > 1) & varies & (variances > 1e-12)
        for site in range(len(counts)) if shrink else ():
            # A variance far below chance is in other units, and the prior would drown it.
            least = np.minimum(0.1, np.exp(-_NATS_FOR_UNITS / np.maximum(counts[site] - 1, 1) * 2))
            own = usable[site] & (variances[site] > least)
            locations[site, own], variances[site, own] = _shrunk(
                locations[site, own], variances[site, own], counts[site, own]
            )
        return cls(effects, center, spread, locations, np.sqrt(np.where(usable, variances, 1.0)))

    def residuals(self, X: Array, sites: Array, terms: Array) -> Array:
        """What is left of `X` without the covariates and the site, at about unit variance."""
        standardized = (X - self.center - terms @ self.effects) / self.spread
        return np.asarray((standardized - self.locations[sites]) / self.scales[sites])

    def rebuild(self, residuals: Array, terms: Array, reference: int | None) -> Array:
        """Features as the `reference` site would give them, or else an average one."""
        if reference is not None:
            residuals = residuals * self.scales[reference] + self.locations[reference]
        return np.asarray(residuals * self.spread + self.center + terms @ self.effects)


def unmeasured(X: Array, sites: Array) -> Mask:
    """(sites, features): where a site has no value of a feature, or one value in every row.

    Taking covariates' effects out of such a filler and scaling it up would invent measurements.
    """
    found = np.zeros((sites.max() + 1, X.shape[1]), dtype=bool)
    for site in range(len(found)):
        own = X[sites == site]
        counts = (~np.isnan(own)).sum(axis=0)
        constant = np.fmax.reduce(own) == np.fmin.reduce(own)
        found[site] = (counts == 0) | (constant & (counts >= _LEAST_CONSTANT_ROWS))
    return found


def _shrunk(locations: Array, variances: Array, counts: Array) -> tuple[Array, Array]:
    """One site's posterior means, each (features,), under priors fitted by moments.

    With location ~ N(m, t), variance ~ InverseGamma(a, b), and n rows of mean l and variance v:

        location = (n t l + variance m) / (n t + variance)
        variance = (b + ((n - 1) v + n (l - location)^2) / 2) / (n / 2 + a - 1)

    Each depends on the other, so they are updated in turn.
    """
    if len(locations) < _LEAST_FEATURES:
        return locations, ((counts - 1) * variances + _PRIOR_ROWS) / (counts - 1 + _PRIOR_ROWS)
    mean, breadth = locations.mean(), locations.var(ddof=1)
    typical = variances.mean()
    shape = 2 + typical**2 / max(variances.var(ddof=1), 1e-12)
    location, variance = locations, variances
    for _ in range(_ROUNDS):
        location = (counts * breadth * locations + variance * mean) / (counts * breadth + variance)
        squares = (counts - 1) * variances + counts * (locations - location) ** 2
        variance = (typical * (shape - 1) + squares / 2) / (counts / 2 + shape - 1)
    return location, variance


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
