import copy
import itertools
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import taskscope as ts
from taskscope.neural import deep_reference_prior
from taskscope.neural.priors import objective
from taskscope.neural.priors.objective import (
    Averaged,
    Ensemble,
    Objective,
    label_entropy,
    mutual_information,
    particle_entropy,
)
from taskscope.neural.training.context import seeded

SMALL = {"particles": 2, "batch_size": 8, "unlabeled_batch_size": 32}


def logs(values):
    return torch.tensor(values, dtype=torch.float64).log()


def stripes(rows, seed=0):
    """Two classes that a gap in the first feature parts. The second feature is noise."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    return np.c_[2 * y - 1 + 0.1 * rng.normal(size=rows), rng.uniform(-2, 2, rows)], y


# Two labels from which the noise looks like the better feature.
MISLEADING = np.array([[-1.0, -1.5], [1.0, 1.5]]), np.array([0, 1])


def redraw_noise(rows):
    return torch.stack([rows[:, 0], rows[torch.randperm(len(rows)), 1]], dim=1)


@pytest.mark.parametrize(("order", "expected"), [(1, 0.368064), (2, 0.514375)])
def test_two_opposed_particles_have_the_reference_information(order, expected):
    opposed = logs([[[0.9, 0.1]] * 4, [[0.1, 0.9]] * 4])

    assert mutual_information(opposed, order) == pytest.approx(expected, abs=1e-6)
    assert mutual_information(opposed[[0, 0]], order) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("particles", "classes", "order"), [(4, 3, 2), (2, 5, 3), (30, 2, 1)])
def test_information_equals_enumeration_and_keeps_its_bounds(particles, classes, order):
    p = np.random.default_rng(0).dirichlet([0.2] * classes, (particles, order))
    combinations = itertools.product(range(classes), repeat=order)
    table = np.array([p[:, range(order), labels].prod(axis=1) for labels in combinations]).T
    found = mutual_information(logs(p), order)

    assert found == pytest.approx(entropy(table, table.mean(axis=0), axis=1).mean())
    assert 0 < found <= min(np.log(particles), order * np.log(classes))


def test_certain_particles_keep_the_entropy_and_its_gradient_finite():
    logits = torch.tensor([[[900.0, 0]] * 2, [[0, 900.0]] * 2], requires_grad=True)
    value = label_entropy(logits.log_softmax(2), 2)
    value.backward()

    assert value.item() == pytest.approx(np.log(2) / 2)
    assert logits.grad.isfinite().all()


def test_the_particle_entropy_has_the_reference_value_and_counts_doubtful_rows_as_zero():
    weak = logs([[[0.96, 0.04], [0.94, 0.06]]]).requires_grad_()
    strong = logs([[[0.6, 0.4]] * 2]).requires_grad_()
    value = particle_entropy(weak, strong, 1 / 3, 0.95)
    value.backward()

    assert value.item() == pytest.approx(0.726463 / 2, abs=1e-6)
    assert weak.grad is None
    assert strong.grad[0].any(dim=1).tolist() == [True, False]


def test_the_loss_is_the_sum_of_its_published_terms():
    # The particle passes its inputs on: two logits of the target, then two of the source.
    model = Averaged(Ensemble([nn.Identity()], 2), 0)
    terms = {"order": 2, "diversity": 0.05, "weak_share": 1 / 3, "threshold": 0.95}
    weights = {"unlabeled_weight": 0.4, "source_weight": 0.3, "shared_labels": False}
    seen = {"weak": objective.unchanged, "strong": lambda _: logs([[0.6, 0.4, 1, 1]] * 2)}
    batch = {
        "labeled": (logs([[0.8, 0.2, 0.5, 0.5]]), torch.tensor([0])),
        "source": (logs([[0.5, 0.5, 0.3, 0.7]]), torch.tensor([1])),
        "unlabeled": (logs([[0.96, 0.04, 1, 1]] * 2),),
    }
    information = (0.726463 - 0.05 * entropy([0.96, 0.04])) / (8 / 9)

    assert Objective(**terms, **weights, **seen)(model, batch).item() == pytest.approx(
        -np.log(0.8) - 0.3 * np.log(0.7) + 0.4 * information, abs=1e-6
    )


def test_unlabeled_rows_mend_misleading_labels_and_the_report_says_so(tmp_path):
    (U, _), held_out = stripes(300), stripes(300, 1)
    fit = deep_reference_prior(
        MISLEADING, U, strong=redraw_noise, validation=held_out, steps=150, **SMALL
    )
    scores, inputs = fit.validation, torch.tensor(held_out[0]).float()
    mean_logits = sum(particle(inputs) for particle in fit.model.particles) / 2

    assert scores.accuracy == np.mean(fit.predict(held_out[0]) == held_out[1]) > 0.95
    assert scores.labels_only < 0.8
    assert not fit.warnings
    assert_allclose(fit.predict_proba(inputs), mean_logits.softmax(1).detach(), atol=1e-6)
    assert json.loads(json.dumps(fit.to_dict()))["rows"] == {"labeled": 2, "unlabeled": 300}
    assert "points against the labels" in ts.write_report(fit, tmp_path / "a.html").read_text()


def test_particles_disagree_more_as_diversity_rises():
    low, high = (
        deep_reference_prior(MISLEADING, stripes(300)[0], diversity=weight, steps=100, **SMALL)
        for weight in (0, 1)
    )

    assert high.information > low.information + 0.1
    assert {warning.code for warning in low.warnings} == {"not_compared", "no_natural_view"}


def test_a_source_teaches_through_shared_labels_and_one_that_misleads_is_reported():
    (X, y), names = stripes(200), np.array(["no", "yes"])
    held_out = stripes(200, 1)[0], names[y]
    target = MISLEADING[0], names
    settings = {"labels": "shared", "validation": held_out, "steps": 80, **SMALL}
    sound = deep_reference_prior(target, source=(X, names[y]), **settings)
    opposed = deep_reference_prior(target, source=(X, names[1 - y]), **settings)

    assert sound.validation.accuracy > 0.95
    assert [warning.code for warning in opposed.warnings] == ["no_gain"]


def test_a_source_with_other_labels_trains_a_head_of_its_own():
    X, _ = stripes(200)
    thirds = np.digitize(X[:, 1], [-0.7, 0.7])
    fit = deep_reference_prior(stripes(20), X, source=(X, thirds + 10), steps=100, **SMALL)
    source_logits = fit.model.each(torch.tensor(X).float())[..., 2:].mean(dim=0)

    assert fit.predict_proba(X).shape == (200, 2)
    assert np.mean(source_logits.argmax(1).numpy() == thirds) > 0.85


def test_a_network_lends_its_trunk_and_a_function_makes_new_ones():
    def make():
        return nn.Sequential(nn.Linear(2, 8).requires_grad_(False), nn.Tanh(), nn.Linear(8, 7))

    given = make()
    before = copy.deepcopy(given.state_dict())
    copies, fresh = (
        [next(p.parameters()) for p in fit.model.particles]
        for model in (given, make)
        for fit in [deep_reference_prior(stripes(20), model=model, steps=3, **SMALL)]
    )

    torch.testing.assert_close(given.state_dict(), before)
    torch.testing.assert_close(copies, [given[0].weight] * 2)
    assert not torch.equal(*fresh)


def test_a_killed_run_resumes_to_the_same_ensemble_and_loaders_equal_arrays(tmp_path):
    (X, y), calls = stripes(40), itertools.count()
    settings = {**SMALL, "steps": 110, "particles": 1, "checkpoint": tmp_path / "a.safetensors"}

    def dying(rows):
        if next(calls) == 105:
            raise KeyboardInterrupt
        return redraw_noise(rows)

    with pytest.raises(KeyboardInterrupt):
        deep_reference_prior((X, y), X, strong=dying, **settings)
    resumed = deep_reference_prior((X, y), X, strong=dying, **settings)
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 7)
    whole = deep_reference_prior(
        loader, loader, strong=redraw_noise, **settings | {"checkpoint": None}
    )

    assert next(calls) == 116
    assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))
    with pytest.raises(ts.InputError, match="different data set"):
        deep_reference_prior((X, y), X + 1, **settings)


def test_the_average_forgets_at_its_decay_once_warm():
    pair = Averaged(Ensemble([nn.BatchNorm1d(1)], 1), 0.9)
    pair.live.particles[0].running_mean.fill_(1)
    nn.init.zeros_(pair.live.particles[0].weight)
    pair.follow(1000)
    average = pair.average.particles[0]

    assert (average.weight.item(), average.running_mean.item()) == pytest.approx((0.9, 0.1))


def test_the_weak_view_only_flips_and_shifts():
    image = torch.arange(8 * 16.0).reshape(1, 1, 8, 16)
    padded = [functional.pad(one, (2, 2, 1, 1), "replicate") for one in (image, image.flip(3))]
    crops = [p[0, :, i : i + 8, j : j + 16] for p in padded for i in range(3) for j in range(5)]
    with seeded(0):
        seen = objective.shifted(image.expand(500, -1, -1, -1))

    assert torch.equal(seen.unique(dim=0), torch.stack(crops).unique(dim=0))


@pytest.mark.parametrize("shape", [(12, 8, 8), (12, 3, 8, 6)])
def test_images_train_with_the_default_views_and_network(shape):
    y = np.arange(12) % 2
    X = np.random.default_rng(0).integers(0, 2, shape, np.uint8)
    X[y == 1] += 3
    fit = deep_reference_prior((X, y), X, steps=40, lr=0.01, **SMALL)

    assert_array_equal(fit.predict(X), y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unlabeled": np.ones((5, 3))}, "same features"),
        ({"source": (np.ones((2, 2)), [0, 5]), "labels": "shared"}, "labels '5'"),
        ({"unlabeled": np.ones((5, 2)), "order": 30}, "Lower order"),
        ({"unlabeled": np.ones((5, 2)), "strong": lambda rows: rows[:1]}, "same shape"),
        ({"model": lambda: "net"}, "must be a torch.nn.Module"),
        ({"lr": 1e30}, "Lower the learning rate"),
        ({"particles": 0}, "at least 1"),
        ({"seed": -1}, "seed"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ts.InputError, match=message):
        deep_reference_prior(stripes(8), steps=5, **arguments)
