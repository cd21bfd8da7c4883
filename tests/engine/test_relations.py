"""Which tasks are found to share a rule."""

import numpy as np
import pytest
from scipy.special import softmax

from taskscope.engine.laplace import Sites
from taskscope.engine.likelihoods import Normal
from taskscope.engine.likelihoods.categorical import Categorical
from taskscope.engine.relations import relate
from taskscope.engine.sample import Sample
from taskscope.engine.sources import fit_sources
from tests.advice.made import plain_rows


@pytest.mark.parametrize("classes", [3, 8, 14])
def test_tasks_of_one_rule_agree_though_most_classes_are_rare(classes):
    rng = np.random.default_rng(0)
    slopes, levels = rng.normal(0, 0.7, (4, classes)), np.where(np.arange(classes) < 2, 6, 0)
    samples = []
    for X in rng.normal(size=(4, 400, 4)):
        chances = softmax(X @ slopes + levels, axis=1)
        labels = rng.multinomial(1, chances).astype(float)
        samples.append(Sample(plain_rows(X), labels, Categorical(classes), np.ones(len(X))))
    relations = fit_sources(samples, 0).tasks.relations
    assert not relations.cluster.any()
    assert not relations.recoded.any()
    assert relations.loading == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("over_noise", [1, 1e3])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_rule_is_seen_however_little_noise_it_has(over_noise, shuffled):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 48))
    z = X @ rng.normal(size=(48, 1))
    sites = Sites(rng.permutation(z) if shuffled else z, np.ones(200))
    found = relate(over_noise * X, sites, [slice(0, 200)], Normal(0.0), np.zeros((1, 1)))
    assert found.signal.item() != shuffled
