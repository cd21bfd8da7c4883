import copy
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import brentq
from torch import nn

import taskscope as ts
from taskscope.neural import EntropySGD, Parle
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import train
from taskscope.neural.training.networks import perceptron

PLAIN = {"noise": 0.0, "momentum": 0.0, "outer_momentum": 0.0, "scoping": 0.0}


def point(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def closure_of(loss):
    def closure():
        value = loss()
        value.backward()
        return value.detach()

    return closure


def gap(f, at, **options):
    """x - mu, read off a step at the outer rate 1."""
    x = point(*np.atleast_1d(at))
    EntropySGD([x], **PLAIN | options).step(closure_of(lambda: f(x).sum()))
    return at - x.detach().numpy()


def local_entropy(density, x, coupling):
    def integrand(y):
        return density(y) * math.exp(-coupling * (x - y) ** 2 / 2)

    return math.log(quad(integrand, -30, 30, points=[-2, 0, 2], limit=200)[0])


def bowl(h):
    return lambda y: math.exp(-h * y * y / 2)


def two_wells(y):
    return np.e ** (1 - 50 * (y + 2) ** 2) + np.e ** (-((y - 2) ** 2) / 2)


def test_the_inner_loop_has_its_reference_values_and_tends_to_the_gibbs_mean():
    x, visited = point(1.0), []

    def loss():
        visited.append(x.item())
        return x.square().sum()

    EntropySGD([x], coupling=1.0, inner_steps=21, **PLAIN).step(closure_of(loss))
    assert visited[20] == pytest.approx(0.333865, abs=1e-6)
    assert 1 - gap(torch.square, 1.0, coupling=1.0) == pytest.approx(0.340985, abs=1e-6)
    assert gap(torch.square, 1.0, coupling=1.0, inner_steps=80) == pytest.approx(2 / 3)


def test_the_steps_integrate_to_the_local_entropy():
    exact = [local_entropy(bowl(h), x, 1.0) for h, x in ((2, 0), (2, 1), (0.1, 0), (100, 0))]
    assert_allclose(exact, [0.369632, 0.036299, 0.871283, -1.388622], atol=1e-6)
    slopes = gap(torch.square, np.linspace(0, 1, 5), coupling=1.0, inner_steps=80)
    assert np.trapezoid(slopes, dx=0.25) == pytest.approx(exact[0] - exact[1])


@pytest.mark.parametrize("coupling", [0.5, 4.0])
def test_each_curvature_is_smoothed_below_itself_and_the_coupling(coupling):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    curvatures = np.array([0.1, 2.0, 8.0])
    hessian = torch.tensor(axes * curvatures @ axes.T)
    moved = gap(lambda x: x @ hessian @ x / 2, axes.sum(1), coupling=coupling, inner_steps=300)
    smoothed = coupling * moved @ axes
    assert_allclose(smoothed, curvatures * coupling / (curvatures + coupling), rtol=1e-6)
    assert (smoothed < np.minimum(curvatures, coupling)).all()


def test_at_unit_noise_the_inner_loop_samples_the_integrand():
    x, seen = point(*np.ones(4000)), []

    def loss():
        seen[:] = [x.detach().clone()]
        return x.square().sum()

    options = {"noise": 1.0, "averaging": None, "inner_lr": 0.02, "inner_steps": 600}
    EntropySGD([x], coupling=1.0, **PLAIN | options).step(closure_of(loss))
    # The start at y = 1 adds (2/3) (1 - 3 rate) / (3 rate steps) to the mean.
    assert x.mean().item() == pytest.approx(1 / 3 + 0.0174, abs=0.008)
    assert seen[0].var().item() == pytest.approx(1 / 3, rel=0.08)


def test_the_wide_well_wins_at_a_weak_coupling_and_the_sampler_leaves_the_narrow_one():
    table = [[local_entropy(two_wells, x, g) for g in (1, 10, 100)] for x in (-2, 2)]
    expected = [[-0.341851, -0.430494, -0.730032], [0.572504, -0.280009, -1.388622]]
    assert_allclose(table, expected, atol=1e-6)
    tie = brentq(lambda g: local_entropy(two_wells, -2, g) - local_entropy(two_wells, 2, g), 1, 100)
    assert tie == pytest.approx(14.475, abs=1e-3)

    def ends(coupling):
        x = point(*np.full(200, -2.0))
        options = {"noise": 1.0, "averaging": None, "inner_lr": 0.008, "inner_steps": 250}
        optimizer = EntropySGD([x], coupling=coupling, **PLAIN | options)
        for _ in range(5):
            optimizer.step(closure_of(lambda: -two_wells(x).log().sum()))
        return (x > 0).double().mean().item()

    assert ends(0.3) > 0.1
    assert ends(100.0) == 0


def by_the_equations(start, slope, steps, *, replicas, attraction, outer_momentum, scoping):
    """Parle in plain NumPy, with the replicas' own positions."""
    x, outer = np.tile(start, (replicas, 1)), 0
    for step in range(steps):
        growth = (1 + scoping) ** step
        y, mu, inner = x, x, 0
        for _ in range(4):
            gradient = np.array([slope(row, a) for a, row in enumerate(y)]) + 0.01 * y
            inner = 0.9 * inner + gradient
            y = y - 0.1 * (gradient + 0.9 * inner + min(0.5 * growth, 1) * (y - x))
            mu = 0.75 * mu + 0.25 * y
        direction = x - mu + attraction * growth * (x - x.mean(0))
        outer = outer_momentum * outer + direction
        x = x - 0.3 * (direction + outer_momentum * outer)
    return x


@pytest.mark.parametrize("outer_momentum", [0.0, 0.9])
@pytest.mark.parametrize("replicas", [None, 1, 3], ids=["entropy-sgd", "one", "three"])
def test_steps_follow_the_equations_with_scoping_once_a_step(replicas, outer_momentum):
    parts = point(1.0), point(-2.0, 0.5)
    shared = {"outer_momentum": outer_momentum, "scoping": 0.3}
    options = {"inner_steps": 4, "coupling": 0.5, "max_coupling": 1.0, "weight_decay": 0.01}
    options |= {"lr": 0.3, "noise": 0.0, **shared}
    if replicas is None:
        optimizer = EntropySGD(parts, **options)
    else:
        optimizer = Parle(parts, replicas=replicas, attraction=0.4, **options)

    def loss():
        return (torch.cat(parts) - getattr(optimizer, "replica", 0)).cosh().log().sum()

    for _ in range(5):
        optimizer.step(closure_of(loss))
    shared |= {"replicas": replicas or 1, "attraction": 0.4}
    x = by_the_equations([1.0, -2.0, 0.5], lambda y, a: np.tanh(y - a), 5, **shared)
    assert_allclose(torch.cat(parts).detach(), x.mean(0), rtol=1e-12)
    if replicas:
        assert optimizer.spread() == pytest.approx(math.sqrt(x.var(0).sum()), rel=1e-5)


def test_one_inner_step_without_coupling_is_elastic_sgd():
    x, centers = point(0.0), np.array([-1.0, 4.0])
    options = {"inner_steps": 1, "coupling": 0.0, "averaging": 0.0, "inner_lr": 1.0}
    optimizer = Parle([x], 0.2, replicas=2, attraction=1.5, **PLAIN | options)
    elastic = np.zeros(2)
    for _ in range(6):
        optimizer.step(closure_of(lambda: (x - centers[optimizer.replica]).pow(4).sum() / 100))
        elastic -= 0.2 * (4 * (elastic - centers) ** 3 / 100 + 1.5 * (elastic - elastic.mean()))
    assert x.item() == pytest.approx(elastic.mean())


@pytest.mark.parametrize("kind", [EntropySGD, Parle])
class TestAsAnyOptimizer:
    def test_groups_have_their_own_settings_and_idle_weights_stay(self, kind):
        a, b, unused, frozen = point(1.0), point(1.0), point(1.0), point(1.0).detach()
        groups = [{"params": [a, unused, frozen]}, {"params": [b], "lr": 0.1}]
        optimizer = kind(groups, lr=0.4, noise=1e-9, weight_decay=0.1)
        first = optimizer.step(closure_of(lambda: (a * a + b * b).sum() * frozen[0]))
        assert first == 2
        assert 1 - a.item() == pytest.approx(4 * (1 - b.item()))
        assert a < 1
        assert unused == frozen == 1

    def test_a_scheduler_sets_the_outer_rate(self, kind):
        x = point(0.0)
        optimizer = kind([x], lr=1.0, **PLAIN)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        places = [0.0]
        for _ in range(3):
            optimizer.step(closure_of(x.sum))
            scheduler.step()
            places.append(x.item())
        assert_allclose(np.diff(places) / places[1], [1, 0.5, 0.25])

    def test_a_saved_state_goes_on_as_the_unbroken_run(self, kind, tmp_path):
        def run(x, optimizer):
            for _ in range(2):
                optimizer.step(closure_of(lambda: x.cosh().sum()))

        x = point(1.0, -1.0)
        optimizer = kind([x], noise=0.1, outer_momentum=0.5, scoping=0.5, inner_steps=3, seed=4)
        run(x, optimizer)
        torch.save(optimizer.state_dict(), tmp_path / "state.pt")
        y, (z, copied) = point(*x.tolist()), copy.deepcopy((x, optimizer))
        loaded = kind([y])
        loaded.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
        for pair in ((x, optimizer), (y, loaded), (z, copied)):
            run(*pair)
        assert x.tolist() == y.tolist() == z.tolist()

    def test_a_failing_closure_leaves_the_weights_and_the_global_generator(self, kind):
        x, losses = point(1.0), iter(range(7))
        optimizer, before = kind([x], noise=1.0), torch.get_rng_state()
        with pytest.raises(StopIteration):
            optimizer.step(closure_of(lambda: x.sum() + next(losses)))
        assert x == 1
        assert optimizer.param_groups[0]["step"] == 0
        assert torch.equal(torch.get_rng_state(), before)

    def test_endless_scoping_stays_stable(self, kind):
        x = point(1.0)
        optimizer = kind([x], lr=1.0, scoping=1.0, noise=0.01, inner_steps=3, max_coupling=None)
        optimizer.param_groups[0]["step"] = 10**6
        for _ in range(30):
            optimizer.step(closure_of(lambda: x.square().sum()))
        assert abs(x) < 0.1

    def test_it_trains_in_the_loop_with_a_batch_for_each_gradient(self, kind):
        X = np.random.default_rng(0).normal(size=(200, 4))
        data, model = (X, (X[:, 0] > 0).astype(int)), perceptron(4, 2)
        optimizer = kind(model.parameters(), inner_steps=4)
        history = train(model, data, optimizer=optimizer, steps=8, batch_size=20)
        assert history.batches == 8 * 4 * (3 if kind is Parle else 1)
        assert history.train_loss[-1] < history.train_loss[0] / 2

    def test_sparse_gradients_act_as_dense_ones(self, kind):
        def trained(sparse):
            with seeded(0):
                table = nn.Embedding(4, 2, sparse=sparse)
            kind(table.parameters()).step(closure_of(lambda: table(torch.tensor(1)).square().sum()))
            return table.weight

        assert torch.equal(trained(True), trained(False))

    def test_mistakes_are_named(self, kind):
        with pytest.raises(ts.InputError, match=r"step\(closure\)"):
            kind([point(1.0)]).step()
        for name, value in (("lr", -1), ("inner_steps", 0), ("momentum", 1), ("noise", math.nan)):
            with pytest.raises(ts.InputError, match=f"{name} must be"):
                kind([point(1.0)], **{name: value})
        with pytest.raises(ts.InputError, match="same in all parameter groups"):
            kind([{"params": point(1.0)}, {"params": point(1.0), "inner_steps": 2}])
