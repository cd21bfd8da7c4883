import copy
import json
import math
from typing import get_args

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from torch import nn
from torch.distributions import MultivariateNormal, kl_divergence
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from taskscope import InputError
from taskscope.neural import Certificate, certify
from taskscope.neural.curvature.bounds import sample
from taskscope.neural.curvature.bounds.certification import Method
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import predict
from tests.neural.curvature.networks import NETWORKS, example

METHODS = get_args(Method)
FLIPS = 0.1
QUICK = {"steps": 10, "draws": 200, "method": "axes"}


@pytest.fixture(autouse=True)
def no_earlier_attempts():
    sample._tried.clear()


def task(rows=300, seed=0):
    """The class is the sign of the first input, and a tenth of the labels are flipped."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, 3)) * [3, 1, 1]).astype(np.float32)
    return X, ((X[:, 0] > 0) ^ (rng.random(rows) < FLIPS)).astype(int)


def build(norm=False):
    return nn.Sequential(nn.Linear(3, 4), *[nn.BatchNorm1d(4)] * norm, nn.Tanh(), nn.Linear(4, 2))


def network(seed=0, norm=False):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build(norm)


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


@pytest.mark.parametrize("method", METHODS)
def test_bounds_hold_over_repeated_draws_of_a_task_with_known_error(method):
    """A linear classifier at the angle a to the truth errs on f + (1 - 2 f) a / pi."""
    bounds = []
    for repeat in range(5):
        options = {"method": method, "steps": 40, "draws": 5000, "attempts": 1, "seed": repeat}
        with seeded(repeat):  # or its start would depend on the tests that ran before
            model = nn.Linear(3, 1, bias=False)
        found = certify(model, task(seed=repeat), **options)
        block, posterior = found._posterior.blocks[0], found._posterior
        noise = np.random.default_rng(0).normal(size=(5000, 3))
        offsets = noise * posterior.variance(block).sqrt().detach().numpy()
        turned = offsets if block.right is None else offsets @ block.right.T.numpy()
        weights = (flat(found.mean_network()).numpy() + turned) * [3, 1, 1]
        angles = np.arccos(weights[:, 0] / np.linalg.norm(weights, axis=1))
        assert FLIPS + (1 - 2 * FLIPS) * angles.mean() / math.pi <= found.bound
        bounds.append(found.bound)
    assert np.median(bounds) < 0.35


def test_memorized_random_labels_are_not_certified():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(60, 100)), rng.integers(2, size=60)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Linear(100, 2)
    train(model, data, lr=0.1, steps=50)
    found = certify(model, data, steps=0, draws=2000)

    assert found.mean_error == 0
    assert found.bound > 0.5
    assert found.warnings[-1].code == "uninformative"


@pytest.fixture(scope="module", params=METHODS)
def certified(request):
    return certify(network(), task(), method=request.param, steps=16, draws=30_000)


def test_the_kl_is_that_of_dense_gaussians_around_the_seeded_start(certified):
    posterior, total = certified._posterior, 0.0
    mean, start = certified.mean_network(), network()
    for block in posterior.blocks:
        sides = zip((block.left, block.right), block.shift.shape, strict=True)
        basis = torch.kron(*((torch.eye(n) if u is None else u).contiguous() for u, n in sides))
        prior = torch.full_like(block.shift, 1 / certified.precision)
        prior += 0 if block.fisher is None else posterior.log_gain.exp() * block.fisher
        Q, P = (
            MultivariateNormal(
                block.gather(center).flatten().double(),
                (basis.double() * variance.flatten()) @ basis.double().T,
            )
            for center, variance in [(mean, posterior.variance(block)), (start, prior)]
        )
        total += kl_divergence(Q, P).item()

    assert certified.kl == pytest.approx(total, rel=1e-4)


def test_the_bound_pays_for_the_grids_the_attempts_and_the_draws(certified):
    def invert(q, budget):
        kl = lambda p: q * math.log(q / p) + (1 - q) * math.log((1 - q) / (1 - p))  # noqa: E731
        return brentq(lambda p: kl(p) - budget, q, 1 - 1e-12)

    indices = [10 * math.log(certified.precision / 0.1)]
    if certified.method == "fisher_prior":
        indices.append(10 * (math.log(1000) - certified._posterior.log_gain.item()))
    grids = sum(math.log(math.pi**2 * index**2 / 6) for index in indices)
    n, delta = certified.rows, 0.05 / 20
    ceiling = invert(certified.sampled_error, math.log(3.5 / delta) / certified.draws)
    budget = (certified.kl + grids + math.log(1.4 * 2 * math.sqrt(n) / delta)) / n

    assert_allclose(indices, np.round(indices), atol=1e-4)
    assert (n, certified.prior_rows) == ((275, 25) if len(indices) == 2 else (300, 0))
    assert certified.bound == pytest.approx(invert(ceiling, budget), rel=1e-6)
    assert f"at most {math.ceil(1000 * certified.bound) / 10}%" in certified.statement
    assert "95% confidence" in certified.statement


def test_a_draw_for_each_row_equals_drawing_whole_networks(certified):
    X = torch.tensor(task(3)[0])
    with seeded(0), torch.no_grad():
        whole = torch.stack([certified.draw(seed=seed)(X) for seed in range(150)])
        local = certified._posterior(X.repeat(20_000, 1)).reshape(-1, 3, 2)

    assert ((whole.mean(0) - local.mean(0)).abs() < 4 * local.std(0) / 150**0.5).all()
    assert_allclose(whole.std(0), local.std(0), rtol=0.25)


def test_the_sampled_error_of_shared_draws_matches_whole_networks():
    X, y = task()
    with seeded(0):
        model = nn.Sequential(nn.Unflatten(1, (1, 3)), nn.Conv1d(1, 2, 2), nn.Flatten())
        model.append(nn.Linear(4, 2))
    found = certify(model, (X, y), method="initial_fisher", steps=30, draws=300)
    drawn = [predict(found.draw(seed=seed), X).argmax(1).numpy() != y for seed in range(100)]

    assert found.draws == 300  # a convolution's rows share a draw, and do not count singly
    assert found.sampled_error == pytest.approx(np.mean(drawn), abs=0.04)


@pytest.mark.parametrize("name", NETWORKS)
def test_any_module_is_certified_in_all_its_weights_and_left_as_found(name):
    model, X, y = example(name, 40)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    found = certify(model, (X, y), method="fisher_prior", steps=2, draws=5, repeats="keep")

    assert found.sloppiness.dimension == len(flat(model))
    assert (flat(found.draw()) != flat(found.mean_network())).all()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert model.training


def test_a_layer_used_twice_and_a_tied_weight_share_one_draw():
    twice, tied = nn.Linear(3, 3), nn.Linear(3, 3)
    tied.weight = twice.weight
    found = certify(nn.Sequential(twice, nn.Tanh(), twice, tied), task(), **QUICK)
    X = torch.tensor(task(5)[0])

    with seeded(4):
        assert_allclose(predict(found._posterior, X), predict(found.draw(seed=4), X), atol=1e-6)


@pytest.mark.parametrize("pretrain", [False, True])
def test_the_prior_does_not_change_with_the_counted_rows_or_the_trained_weights(pretrain):
    def prior_state(data):
        model = network(norm=True)
        train(model, data, epochs=3)
        options = {**QUICK, "method": "fisher_prior", "standardize": True, "pretrain": pretrain}
        state = certify(model, data, **options)._posterior.state_dict()
        return {k: v for k, v in state.items() if "shift" not in k and "log_" not in k}

    X, y = task(100)
    _, counted, _ = sample.split_rows(np.arange(100), 0.5 if pretrain else 1 / 12, None, "keep", 0)
    other_X, other_y = X.copy(), y.copy()
    other_X[counted], other_y[counted] = 2 * X[counted] + 1, 1 - y[counted]
    one, other = prior_state((X, y)), prior_state((other_X, other_y))

    assert {"center.0.origin", "center.1.1.running_mean", "blocks.0.fisher"} <= one.keys()
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_with_no_steps_the_mean_is_the_given_function_even_with_batch_norm():
    model, (X, y) = network(norm=True), task()
    train(model, (X, y), lr=0.02, epochs=10)
    found = certify(model, (X, y), **{**QUICK, "steps": 0})

    assert_allclose(predict(found.mean_network(), X), predict(model, X), atol=1e-5)
    assert not torch.equal(found.mean_network()[1].running_mean, model[1].running_mean)


def test_weights_from_another_start_are_reported():
    with torch.random.fork_rng():
        torch.manual_seed(7)
        model = nn.Sequential(nn.Linear(3, 50), nn.ReLU(), nn.Linear(50, 2))
    train(model, task(), lr=0.01, epochs=5)

    for seed, related in [(7, True), (0, False)]:
        found = certify(model, task(), seed=seed, **{**QUICK, "steps": 1})
        likeness = np.corrcoef(flat(found.mean_network()), flat(model))[0, 1]
        assert (likeness > 0.95) == related
        assert ("unrelated_weights" not in [notice.code for notice in found.warnings]) == related


def test_stored_weights_need_a_declaration_which_the_certificate_repeats():
    model = network(5)
    first = copy.deepcopy(model.state_dict())
    model[0].requires_grad_(False)
    for initial in (first, lambda: network(5)):
        with pytest.raises(InputError, match="turn on independent"):
            certify(model, task(), initial=initial)
    with pytest.raises(InputError, match="shares its memory"):
        certify(model, task(), initial=model.state_dict(), independent=True)
    found = certify(model, task(), initial=first, independent=True, **QUICK)

    assert "On your word, '0.weight'" in found.assumptions[-1]
    assert found.sloppiness.dimension == 10
    assert torch.equal(found.draw()[0].weight, model[0].weight)


def test_a_function_that_draws_its_weights_needs_no_declaration():
    found = certify(network(), task(), initial=build, seed=3, **QUICK)

    assert torch.equal(flat(found._posterior.center), flat(network(3)))


@pytest.mark.parametrize("registered", [True, False])
def test_statistics_kept_in_the_model_are_refused(registered):
    model, (X, y) = network(), task()
    (model.register_buffer if registered else model.__setattr__)("origin", torch.tensor(X.mean(0)))

    with pytest.raises(InputError, match="'origin'"):
        certify(model, (X, y))


@pytest.mark.parametrize(
    "scale",
    [
        lambda X: (X - X.mean(0)) / X.std(0),
        lambda X: (X - X.mean()) / X.std(),
        lambda X: (X - X.min(0)) / np.ptp(X, axis=0),
    ],
    ids=["columns", "whole", "range"],
)
def test_inputs_scaled_by_their_own_statistics_are_refused(scale):
    X, y = task()
    with pytest.raises(InputError, match="scaled by their own"):
        certify(network(), (scale(X), y))


def test_copies_are_not_counted_as_samples():
    X, y = task(50)
    doubled, jittered = (np.r_[X, X], np.r_[y, y]), (np.r_[X, X + 0.01], np.r_[y, y])
    with pytest.raises(InputError, match="50 of 100 rows repeat"):
        certify(network(), doubled)

    assert certify(network(), doubled, repeats="merge", **QUICK).rows == 50
    assert certify(network(), jittered, group=np.arange(100) % 50, **QUICK).rows == 50


def test_a_resampling_loader_is_refused_and_a_shuffling_one_is_not():
    rows = TensorDataset(*map(torch.tensor, task(50)))
    with pytest.raises(InputError, match="different rows"):
        certify(network(), DataLoader(rows, 8, sampler=WeightedRandomSampler([1] * 50, 50)))

    assert certify(network(), DataLoader(rows, 8, shuffle=True), **QUICK).rows == 50


def test_prior_data_must_have_other_inputs():
    X, y = task()
    with pytest.raises(InputError, match="10 rows are in both"):
        certify(network(), (X[40:], y[40:]), prior_data=(X[:50], 1 - y[:50]))


def test_no_more_attempts_are_made_than_are_paid_for():
    options = {**QUICK, "attempts": 2, "method": ["axes", "initial_fisher"]}
    found = certify(network(), task(), **options)

    assert found.bound == min(found.bounds.values()) < max(found.bounds.values())
    assert certify(network(), task(), **options).bounds == found.bounds
    with pytest.raises(InputError, match="3 different attempts"):
        certify(network(), task(), **QUICK, attempts=2, seed=1)


def test_a_saved_certificate_predicts_as_before(tmp_path):
    X, y = task()
    options = {**QUICK, "method": "fisher_prior", "standardize": True}
    found, path = certify(network(norm=True), (X, y), **options), tmp_path / "c.safetensors"
    found.save(path)
    loaded = Certificate.load(path, network(1, norm=True))

    assert loaded.to_dict() == json.loads(json.dumps(found.to_dict()))
    assert_array_equal(loaded.predict(X[:40], seed=4), found.predict(X[:40], seed=4))
    assert torch.equal(flat(loaded.draw()), flat(found.draw()))
    with pytest.raises(InputError, match="another architecture"):
        Certificate.load(path, network())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "analytic"}, "Did you mean 'analytical'"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"attempts": 0}, "at least 1"),
        ({"prior_share": 0}, "between 0 and 1"),
        ({"prior_share": 0.99}, "at least 8"),
        ({"repeats": "drop"}, "repeats cannot be"),
        ({"group": [1, 2]}, "300 rows"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        certify(network(), task(), **options)


def test_regression_is_refused():
    X, _ = task()
    with pytest.raises(InputError, match="integer label"):
        certify(network(), (X, X[:, 0]))
