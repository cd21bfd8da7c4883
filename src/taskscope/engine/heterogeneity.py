"""How much rows differ by themselves, which limits what many trials or a long exposure can tell.

A row's score has an effect of its own, as in the beta-binomial and negative binomial models. So a
label of size n has a variance in proportion to 1 / n + h, and not to 1 / n (Williams, 1982). Where
sizes differ, the marginal likelihood tells h from the dispersion.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.core.seeds import generator
from taskscope.engine.basis import kernel_columns
from taskscope.engine.hyperparameters import learn_kernel
from taskscope.engine.laplace import pooled_sites
from taskscope.engine.likelihoods.log_link import LogLink
from taskscope.engine.likelihoods.share import Binomial
from taskscope.engine.sample import Sample

_UNEQUAL = 0.7  # the spread of log sizes, below which any h weighs the rows much the same


def with_heterogeneity(samples: Sequence[Sample]) -> Sequence[Sample]:
    """The comparable ones get a likelihood with the h that they show together."""
    likelihood = samples[0].likelihood
    if not isinstance(likelihood, Binomial | LogLink):
        return samples
    sample, tasks, sites = pooled_sites(samples)
    sizes = likelihood.precision(sample.labels)
    if not sample.varies or np.log(sizes).std() < _UNEQUAL:
        return samples
    columns, rng = kernel_columns(sample.rows), generator(0)
    kernel = learn_kernel(
        columns, sites.values, rng, precision=sites.precision, tasks=tasks, row_effects=True
    )
    h = kernel.group / kernel.noise * float(sites.precision.sum() / sizes.sum())
    likelihood = replace(likelihood, heterogeneity=h)
    return [replace(one, likelihood=likelihood) if one.comparable else one for one in samples]
