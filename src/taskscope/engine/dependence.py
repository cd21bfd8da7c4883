"""How much one row tells, where rows or people have effects of their own.

*Heterogeneity* limits what many trials or a long exposure can tell.
A row's score has an effect of its own, as in the beta-binomial and negative binomial models. So a
label of size n has a variance in proportion to 1 / n + h, and not to 1 / n (Williams, 1982). Where
sizes differ, the marginal likelihood tells h from the dispersion.

*Correlation* limits what further rows of a person can tell.
With an effect u for each person, slopes are learned mostly from how a person's rows differ. That is
efficient if the same slopes hold between people. Often they do not, as when the label is the
person's and the features are measured with noise, and then they mislead about a new person. The
slopes of working independence stay consistent (Lai and Small, 2006). A row of a person
with m rows then counts 1 / (1 + (m - 1) rho), for the correlation rho of their residuals.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.seeds import generator
from taskscope.engine.basis import kernel_columns, leading_axes
from taskscope.engine.hyperparameters import learn_kernel
from taskscope.engine.laplace import Block, Observed, Sites, fit_intercepts
from taskscope.engine.likelihoods.log_link import LogLink
from taskscope.engine.likelihoods.share import Binomial
from taskscope.engine.sample import Sample, spaced
from taskscope.engine.slopes import linear_fit

_UNEQUAL = 0.7  # the spread of log sizes, below which any h weighs the rows much the same
_FEWEST_PEOPLE = 30  # the kernel is then learned from one row of each
_LEAST_GAIN = 0.02  # a linear fit cannot show what own effects gain for a curved rule
_MOST_PEOPLE, _MOST_ROWS, _AXES, _FOLDS = 1000, 4000, 64, 5


def with_heterogeneity(samples: Sequence[Sample]) -> Sequence[Sample]:
    """The comparable ones get a likelihood with the h that they show together."""
    likelihood = samples[0].likelihood
    if not isinstance(likelihood, Binomial | LogLink):
        return samples
    labels = np.concatenate([one.labels[one.weights > 0] for one in samples if one.comparable])
    if not len(labels) or np.log(sizes := likelihood.precision(labels)).std() < _UNEQUAL:
        return samples
    sample, tasks, sites = _pooled_sites(samples)
    if not sample.varies:
        return samples
    columns, rng = kernel_columns(sample.rows), generator(0)
    kernel = learn_kernel(
        columns, sites.values, rng, precision=sites.precision, tasks=tasks, row_effects=True
    )
    h = kernel.group / kernel.noise * float(sites.precision.sum() / sizes.sum())
    likelihood = replace(likelihood, heterogeneity=h)
    return [replace(one, likelihood=likelihood) if one.comparable else one for one in samples]


def with_correlation(samples: Sequence[Sample]) -> Sequence[Sample]:
    """The comparable ones get their rho, where their rows are to be fitted as independent."""
    rho = 0.0 if all(one.groups is None for one in samples) else _correlation(samples)
    return [replace(one, correlation=rho * one.comparable) for one in samples]


def _correlation(samples: Sequence[Sample]) -> float:
    """0, unless a linear fit with it predicts held-out people better by over a standard error, or
    a person has only one label, which leaves no noise beside an own effect."""
    sample, tasks, sites = _pooled_sites(samples)
    people, rng = sample.people, generator(0)
    firsts = np.unique(people, return_index=True)[1]
    constant = (sample.labels == sample.labels[firsts[people]]).all()
    step = len(firsts) // _MOST_PEOPLE + 1
    some = np.sort(rng.permutation(np.flatnonzero(people % step == 0))[:_MOST_ROWS])
    sample, tasks, z, w = sample[some], tasks[some], sites.values[some], sites.precision[some]
    people, firsts = sample.people, sample.one_each
    if not (z.any() and (3 if constant else _FEWEST_PEOPLE) <= len(firsts) < len(sample)):
        return 0.0
    X, w = kernel_columns(sample.rows).linear, w / w.mean()
    X, few = X @ leading_axes(X, _AXES, rng), firsts[spaced(len(firsts), 300)]
    for task in np.unique(tasks):
        X[tasks == task] -= X[tasks == task].mean(axis=0)
    X /= np.sqrt(X.var(axis=0).sum()) + 1e-300
    signal, noise = linear_fit(X[few], z[few], wary=True)

    def errors(precision: Array, group: float = 0.0) -> Array:
        found = z.copy()
        for held in people % _FOLDS == np.c_[:_FOLDS]:
            block = Block(X[~held, :0], precision[~held], people[~held], group)
            x, y = block.whiten(X[~held]), block.whiten(z[~held])
            ridge = noise / signal * np.eye(x.shape[1])
            found[held] -= X[held] @ np.linalg.solve(x.T @ x + ridge, x.T @ y)
        return np.asarray(found * np.sqrt(w)[:, None])

    sizes, e = np.bincount(people), errors(w)
    squares, sums = (e**2).sum(), np.square([np.bincount(people, one) for one in e.T]).sum()
    rho = float(np.clip((sums / squares - 1) * len(e) / (sizes @ (sizes - 1)), 0, 0.95))
    tied, apart = errors(w / (1 - rho), rho), errors(w / (1 + (sizes[people] - 1) * rho))
    gains = np.bincount(people, (tied**2 - apart**2).sum(axis=1))
    least = max(_LEAST_GAIN * squares, gains.std() * len(gains) ** 0.5)
    return rho if constant or gains.sum() > least else 0.0


def _pooled_sites(samples: Sequence[Sample]) -> tuple[Sample, Array, Sites]:
    """The comparable tasks' rows that count, their tasks, and first sites around each level."""
    sample = Sample.stack(alike := [one[one.weights > 0] for one in samples if one.comparable])
    sizes, observed = [len(one) for one in alike if one], Observed.of(sample)
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    levels = fit_intercepts(observed, 0.0, tasks)[tasks]
    return sample, tasks, observed.shifted(levels).first_sites(tasks)[0]
