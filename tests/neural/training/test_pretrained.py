"""Frozen weights, default rates, half precision and devices."""

import copy
import types

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from torch import nn

import taskscope as ts
from taskscope import neural
from taskscope.neural.training import context
from taskscope.neural.training.context import seeded
from taskscope.neural.training.features import Probe
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import predict
from taskscope.neural.training.optimizers import slowdown


def rows(count=64, features=8):
    with seeded(0):
        X = torch.randn(count, features)
    return X, (X[:, 0] > 0).long()


@pytest.mark.parametrize(
    "run",
    [
        lambda net: neural.train_shared(rows(), trunk=net, epochs=1).module,
        lambda net: neural.train_local_entropy(rows(), model=net, steps=1, inner_steps=2).model,
        lambda net: neural.pretrain_backbone(rows(), model=net, epochs=1),
        lambda net: neural.deep_reference_prior(rows(), model=net, steps=2, particles=1).model,
        lambda net: neural.fit_few_shot(rows(), trunk=net, epochs=1, training_mode=True).model,
    ],
)
def test_a_frozen_part_keeps_its_weights_and_batch_statistics(run):
    frozen = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4, affine=False)).requires_grad_(False)
    frozen[1].running_mean += 3
    before = copy.deepcopy(frozen.state_dict())
    trained = run(nn.Sequential(frozen, nn.BatchNorm1d(4), nn.Linear(4, 2)))
    first, second = (m for m in trained.modules() if isinstance(m, nn.BatchNorm1d))

    assert (first.running_mean == 3).all()
    assert second.running_mean.any()
    torch.testing.assert_close(frozen.state_dict(), before)


def wide(trained):
    with seeded(0):
        network = nn.Sequential(*(nn.Linear(500, 500) for _ in range(8)))
        for layer in network if trained else ():  # training adds structure of low rank
            layer.weight.data += torch.outer(torch.randn(500), torch.randn(500)) / 100
    return network


def test_only_a_large_pretrained_network_is_slowed():
    small = nn.Linear(500, 500)
    small.weight.data += 1

    assert slowdown(wide(trained=False)) == slowdown(small) == 1
    assert slowdown(wide(trained=True)) == 1000 / 4000


@pytest.mark.parametrize(("lr", "rates"), [(None, [5e-4, 2e-3]), (2e-3, [2e-3, 2e-3])])
def test_by_default_a_pretrained_trunk_moves_slower_than_its_head(lr, rates):
    """The first step of Adam moves a weight by the rate. The head starts at 0, so it goes first."""
    trunk, options = wide(trained=True), {"lr": lr, "validation": 0, "weight_decay": 0}
    one, two = (neural.train_shared(rows(16, 500), trunk=trunk, steps=k, **options) for k in (1, 2))
    moved = (two.module.trunk[-1].weight - trunk[-1].weight).detach().abs().max()
    second_step = (0.1 / 0.19) / (0.001 / (1 - 0.999**2)) ** 0.5

    assert float(moved) == pytest.approx(rates[0] * second_step, rel=0.01)
    assert float(one.module.heads[0].weight.detach().abs().max()) == pytest.approx(
        rates[1], rel=0.01
    )


def test_training_that_wrecks_the_features_is_reported():
    def warned(lr):
        trunk = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(4)))
        for layer, _ in trunk:  # passes its inputs on
            layer.weight.data, layer.bias.data = torch.eye(8), torch.zeros(8)
        options = {"trunk": trunk, "lr": lr, "epochs": 10}
        return [w.code for w in neural.train_shared(rows(300), validation=0, **options).warnings]

    assert warned(3.0) == ["worse_than_probe"]
    assert warned(0.01) == []


def test_fine_tuning_that_ends_below_a_probe_is_reported():
    with seeded(0):
        model = nn.Sequential(nn.Identity(), nn.Linear(8, 2))
    tuned = neural.fine_tune(model, rows(200), pull=1, steps=1, lr=1e-6)

    assert [w.code for w in tuned.warnings] == ["worse_than_probe"]


@pytest.mark.parametrize(
    "run",
    [
        lambda data, net: neural.train_local_entropy(
            data, model=net, steps=1, inner_steps=1, lr=1e-9
        ),
        lambda data, net: neural.deep_reference_prior(data, model=net, particles=1, steps=1, lr=0),
    ],
)
def test_a_pretrained_network_that_has_not_caught_up_with_its_probe_is_reported(run):
    X, y = rows(100, 500)
    X[:, :250] += 20 * y[:, None]
    with seeded(0):
        network = nn.Sequential(wide(trained=True)[:3], nn.Linear(500, 2))
        # Labels that the untrained head gets wrong, and a probe gets right.
        y = 1 - y if (predict(network, X).argmax(1) == y).double().mean() > 0.5 else y

    assert "worse_than_probe" in [w.code for w in run((X, y), network).warnings]


def test_the_probe_is_leave_one_out_ridge_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 40))
    y = X[:, 0] + rng.normal(size=30)
    penalties = np.geomspace(1e-4, 10, 11) * np.linalg.norm(X - X.mean(0), 2) ** 2

    assert Probe.fit(X, y).errors.mean() == pytest.approx(-RidgeCV(penalties).fit(X, y).best_score_)


def test_small_steps_add_up_in_bfloat16_and_resume(tmp_path):
    def run(epochs, checkpoint=None):
        model = nn.Linear(8, 2, bias=False).bfloat16()
        nn.init.ones_(model.weight)  # where the spacing is at least 0.004
        train(model, rows(), lr=1e-3, epochs=epochs, checkpoint=checkpoint)
        return model.weight.detach().float()

    run(7, tmp_path / "run")

    assert float((run(30) - 1).abs().max()) == pytest.approx(0.03, abs=0.005)
    assert torch.equal(run(30, tmp_path / "run"), run(30))


@pytest.mark.parametrize("how", ["autocast", "weights"])
@pytest.mark.parametrize(
    "run",
    [
        lambda net: neural.train_local_entropy(rows(), model=net, steps=3, inner_steps=5).outputs(
            rows()[0]
        ),
        lambda net: neural.train_local_entropy(
            rows(), model=net, replicas=2, steps=8, inner_steps=5
        ).outputs(rows()[0]),
        lambda net: neural.train_shared(
            rows(), trunk=net, epochs=8, lr=0.03, validation=0
        ).predict_proba(rows()[0]),
        lambda net: predict(
            neural.fine_tune(net, rows(), pull=0, steps=20, lr=0.1).model, rows()[0]
        ),
    ],
)
def test_half_precision_follows_single_precision(run, how):
    with seeded(1):
        network = nn.Linear(8, 2)
    expected = np.asarray(run(network))
    with torch.autocast("cpu", torch.bfloat16, enabled=how == "autocast"):
        outputs = np.asarray(run(network.bfloat16() if how == "weights" else network))

    assert_allclose(outputs, expected, atol=0.03 * np.abs(expected).max())


class OnceOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, slope):
        return slope * ctx.saved_tensors[0].cos()


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("hard", "same"),
    [(nn.functional.hardsigmoid, lambda x: (x / 6 + 0.5).clamp(0, 1)), (OnceOnly.apply, torch.sin)],
)
def test_the_fisher_needs_no_second_derivative(hard, same):
    def network(function):
        with seeded(0):
            return nn.Sequential(nn.Linear(8, 4), Applying(function), nn.Linear(4, 3))

    found, expected = (neural.spectrum(network(f), rows(12), top=4) for f in (hard, same))

    assert_allclose(found.eigenvalues, expected.eigenvalues, rtol=1e-4)
    with pytest.raises(ts.InputError, match="no second derivative"):
        neural.spectrum(network(hard), rows(12), "hessian")


@pytest.mark.parametrize("method", ["lanczos", "kronecker"])
def test_a_device_without_double_precision_gives_the_same_spectrum(method, monkeypatch):
    model = nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 2))
    expected = neural.spectrum(model, rows(), top=3, method=method).eigenvalues[:3]
    monkeypatch.setattr(context, "precise_type", lambda _: torch.float32)

    assert_allclose(
        neural.spectrum(model, rows(), top=3, method=method).eigenvalues[:3], expected, 1e-4
    )


def test_the_generators_of_all_devices_are_restored(monkeypatch):
    states = [1, 2]

    def seed_all(seed):
        states[:] = seed, seed

    fake = types.SimpleNamespace(
        device_count=lambda: 2,
        get_rng_state=states.__getitem__,
        set_rng_state=lambda state, device: states.__setitem__(device, state),
    )
    monkeypatch.setattr(torch, "xpu", fake)
    monkeypatch.setattr(torch, "get_device_module", lambda _: fake)
    monkeypatch.setattr(torch, "manual_seed", seed_all)
    with seeded(0, device=torch.device("xpu:1")):
        assert states[0] == states[1]

    assert states == [1, 2]


@pytest.mark.parametrize(
    "run",
    [
        lambda **k: (
            neural.free_energy(
                rows(),
                distortion_weights=1,
                classification_weights=1,
                probe_steps=0,
                batch_size=13,
                **k,
            ).rate
        ),
        lambda **k: (
            neural.iso_classification(
                rows(), rows(), source_steps=1, stages=1, rounds=1, batch_size=13, **k
            ).rate
        ),
        lambda **k: (
            neural.transfer_distance(
                rows(),
                rows(),
                labels="shared",
                repeats=1,
                checkpoints=1,
                rounds=1,
                batch_size=5,
                **k,
            ).coupled.values
        ),
        lambda **k: neural.certify(nn.Linear(8, 2), rows(1000), draws=10, attempts=99, **k).kl,
    ],
)
def test_an_epoch_is_as_many_steps_as_pass_over_the_rows(run):
    assert_allclose(run(epochs=1), run(steps=4))


def test_the_length_of_training_is_given_once():
    network = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 2))

    with pytest.raises(ts.InputError, match="Give one of them"):
        neural.fine_tune(network, rows(), epochs=1, steps=1)
