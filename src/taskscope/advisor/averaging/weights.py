"""How each model weighs the candidates."""

from __future__ import annotations

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import logsumexp, softmax

from taskscope.advisor.averaging.posterior import Posterior
from taskscope.advisor.learners.rows import mix
from taskscope.advisor.preparation.sample import Sample
from taskscope.core.arrays import Array, Mask

STACKING_SPREAD = 0.15  # of a family's share around its posterior probability
# Past this weight on the target alone, the sources add nothing, and the user may be rid of them.
FALL_BACK_AT = 0.8
_LEAST_WEIGHT = 0.02  # of the largest: slighter ones change nothing, and make the model slow


def model_weights(posterior: Posterior, sample: Sample) -> tuple[scipy.sparse.csr_array, Mask]:
    """(models, candidates) weights, and whether each model leaves the target best off alone."""
    weights, alone = posterior.probabilities(), posterior.candidates.alone.astype(float)
    advised = _stacked(posterior, sample)
    advised[advised < _LEAST_WEIGHT * advised.max()] = 0
    last = scipy.sparse.csr_array(advised[None] / advised.sum())
    if (last @ alone).item() > FALL_BACK_AT:
        last = weights[:1]
    weights = scipy.sparse.vstack([weights[:-1], last], format="csr")
    return weights, np.asarray(weights @ alone > FALL_BACK_AT)


def _stacked(posterior: Posterior, sample: Sample) -> Array:
    """The advised model's posterior, with the families' shares moved by stacking.

    Evidence soon gives all weight to one family, although a blend of the target alone, one close
    source and a whole cluster often beats each. So the shares minimize the leave-one-out squared
    error, under a normal prior around the posterior probabilities.
    """
    candidates, likelihood = posterior.candidates, sample.likelihood
    with np.errstate(divide="ignore"):
        logits = np.log(candidates.priors[[-1]].toarray()[0]) + posterior.log_evidence
    families = np.where(
        candidates.field("family") == "relevance", "alone", candidates.field("family")
    )
    logits = np.where(
        families == np.unique(families[np.isfinite(logits)])[:, None], logits, -np.inf
    )
    within, shares = softmax(logits, axis=1), softmax(logsumexp(logits, axis=1))
    root = np.sqrt(sample.response_weights)[:, None]
    means = likelihood.mean(mix(within, posterior.leave_one_out))
    if likelihood.has_dispersion:
        root = root / np.sqrt(likelihood.variance(mix(shares, means)))
    errors = (means - sample.responses) * root
    errors = errors.reshape(len(shares), -1)
    noise = np.linalg.norm(shares @ errors) / np.sqrt(len(sample) * likelihood.degrees) + 1e-100
    pull, sum_to_one = np.eye(len(shares)) / STACKING_SPREAD, np.full(len(shares), 1e3)
    design = np.vstack([np.clip(errors.T / noise, -1e6, 1e6), pull, sum_to_one])
    wanted = np.r_[np.zeros(errors.shape[1]), pull @ shares, 1e3]
    return np.asarray(scipy.optimize.nnls(design, wanted)[0] @ within)
