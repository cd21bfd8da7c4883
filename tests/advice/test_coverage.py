"""Where the model is true, its intervals need no calibration."""

from dataclasses import replace

import numpy as np

from taskscope.advice.decision.engine import judge
from taskscope.engine.basis import Basis
from taskscope.engine.fitting import fit_target
from taskscope.engine.folds import make_folds
from taskscope.engine.kernel import Columns, Kernel
from taskscope.engine.likelihoods.metrics import METRICS
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.prior import Prior
from taskscope.engine.relations import Relations
from taskscope.engine.sample import Sample
from taskscope.engine.sources import Sources, Tasks
from tests.advice.made import plain_rows

LEVELS = np.array([0.95, 0.8, 0.5])


def covered(seed):
    """For three sources and a target from a known kernel: whether each interval holds the gain of
    the fitted model on new rows."""
    rng = np.random.default_rng(seed)
    rows, each, own = rng.choice([30, 60, 100]), rng.choice([30, 100]), rng.choice([0.1, 0.2, 0.5])
    X, shared, ones = (
        rng.normal(size=(3 * each + rows + 1000, 4)),
        np.array([0.3, 0.5, 1]),
        np.ones(3),
    )
    kernel = Kernel(np.full(4, 0.5), np.full(4, 0.7), shared, own * shared, noise=1.0)
    basis = Basis.of(kernel, Columns.plain(X), rng, centers=30)
    features, parts = basis.features(Columns.plain(X)), basis.parts
    weights = rng.normal(
        rng.normal(0, shared[parts] ** 0.5), kernel.own[parts] ** 0.5, (4, len(parts))
    )
    means = (features * weights[np.minimum(np.arange(len(X)) // each, 3)]).sum(axis=1)
    every = Sample(plain_rows(X), rng.normal(means)[:, None], Normal(0.0), np.ones(len(X)))
    given, target, new = slice(3 * each), every[3 * each : -1000], every[-1000:]

    spans, none = [slice(each * k, each * (k + 1)) for k in range(3)], np.zeros((3, 1))
    agree = Relations(
        np.zeros(3, int), ones, ones[:, None, None], ones, ones, each * ones, 9 * ones
    )
    levels = kernel.own[0] * ones
    tasks = Tasks(every[given], spans, basis, features[given], agree, none, levels, [None] * 3)
    sources = Sources.of(tasks, np.zeros((3 * each, 1)))
    prior = Prior.of(target.likelihood, sources, [], [], np.arange(3), target.rows)
    folds = make_folds(target, (), seed=seed)
    fitted = fit_target(target, folds, [prior] * 6, [prior.at(target.rows)] * 6, seed, quick=True)

    errors = [one.predict(new.rows)[:, 0] - means[-1000:] for one in fitted.functions()]
    alone, advised = 1 + np.mean(np.square(errors), axis=1)
    raw = replace(
        judge(fitted, METRICS["mse"], 0.95, seed, np.arange(rows), None), calibration=None
    )
    ends = [replace(raw, confidence=one).gains(fitted.advised[None])[0, 1:3] for one in LEVELS]
    return [low <= 1 - advised / alone <= high for low, high in ends]


def test_a_gain_is_covered_at_the_stated_levels_on_data_drawn_from_the_model():
    found = np.array([covered(seed) for seed in range(150)])
    errors = np.sqrt(LEVELS * (1 - LEVELS) / len(found))
    assert (np.abs(found.mean(axis=0) - LEVELS) < 3 * errors).all()
