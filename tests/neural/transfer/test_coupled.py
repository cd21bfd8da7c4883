import copy
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.ndimage import rotate
from scipy.optimize import minimize
from sklearn.datasets import load_digits

from benchmarks.neural import two_points
from taskscope import InputError, geometry, neural, write_report
from taskscope.neural.training.networks import perceptron
from taskscope.neural.transfer import lengths

X, Y = load_digits(return_X_y=True)
LOW, HIGH = ((X[rows] / 16, Y[rows]) for rows in (Y < 5, Y >= 5))
QUICK = {"steps": 12, "checkpoints": 3, "rounds": 2, "samples": 20, "block_size": 5, "repeats": 1}


def logit_path(steps):
    return torch.nn.functional.pad(torch.linspace(-2, 2, steps + 1).double()[:, None], (1, 0))


@pytest.mark.parametrize(
    ("steps", "length"), [(10, 1.7319510), (100, 1.7315431), (10**4, 1.7315390)]
)
def test_step_lengths_approach_the_length_of_a_moving_logit(steps, length):
    path = logit_path(steps)
    assert float(lengths.step_lengths(path[:-1], path[1:]).sum()) == pytest.approx(length, abs=1e-7)


def test_summed_angles_give_the_fisher_rao_distance_in_any_number_of_steps():
    def angles(coins):
        return 2 * np.arccos(np.exp(-geometry.distances(coins).diagonal(1))).sum()

    assert angles([[[0.1, 0.9]], [[0.9, 0.1]]]) == pytest.approx(1.8545904360, abs=1e-9)
    for steps in (1, 7):
        assert angles(logit_path(steps).softmax(1)[:, None]) == pytest.approx(
            1.7315389665, abs=1e-9
        )


def test_plans_reference_values():
    identity = np.eye(2)[None]
    assert_allclose(lengths.proximal_plan(identity, identity / 2, 4)[0, 0], [0.375, 0.125])
    assert lengths.entropic_plan(1 - identity, 1)[0, 0, 0] == pytest.approx(0.3655292893)


@pytest.mark.parametrize("rho", [0.05, 3])
def test_the_proximal_plan_agrees_with_a_general_solver(rho):
    costs, previous = np.random.default_rng(0).random((2, 4, 4)), np.full((2, 4, 4), 1 / 16)
    sums = np.vstack([np.kron(np.eye(4), np.ones(4)), np.kron(np.ones(4), np.eye(4))[1:]])
    for cost, found in zip(costs, lengths.proximal_plan(costs, previous, rho), strict=True):
        expected = minimize(
            lambda g, c=cost: g @ c.ravel() + rho / 2 * np.sum((g - 1 / 16) ** 2),
            previous[0].ravel(),
            bounds=[(0, 1)] * 16,
            constraints={"type": "eq", "fun": lambda g: sums @ g - 1 / 4},
            tol=1e-13,
        )
        assert_allclose(found.ravel(), expected.x, atol=1e-5)


def test_a_sharp_entropic_plan_on_large_costs_keeps_its_mass():
    plan = lengths.entropic_plan(1e4 + np.random.default_rng(0).random((3, 8, 8)), 0.01)
    assert_allclose(plan.sum(axis=2), 1 / 8)
    assert_allclose(plan.sum(axis=1), 1 / 8, rtol=0.01)


def test_with_a_forced_plan_one_checkpoint_is_the_move_on_the_source_inputs():
    start = perceptron(64, 10, hidden=[8])
    inputs = torch.tensor(X / 16).float()
    everything = lengths.Sample(inputs, torch.tensor(Y), inputs)
    source, target = everything.rows(np.arange(9)), everything.rows(np.arange(9, 18))
    schedule = lengths.Schedule(
        steps=5, checkpoints=1, rounds=1, block_size=1, batch_size=4, lr=0.1, seed=0
    )
    length, model = lengths.coupled_path(start, source, target, schedule)
    before, after = (
        torch.distributions.Categorical(logits=m(source.inputs).double()) for m in (start, model)
    )
    expected = (2 * torch.distributions.kl_divergence(before, after)).sqrt().mean().item()
    assert length == pytest.approx(expected, rel=1e-4)


def test_other_digits_are_further_than_resampled_ones_and_the_model_learns_them():
    given = perceptron(64, 3, hidden=[32])
    before = copy.deepcopy(given.state_dict())
    settings = {"steps": 250, "checkpoints": 10, "rounds": 2, "samples": 120, "repeats": 2}
    result = neural.transfer_distance(
        LOW, HIGH, labels="disjoint", model=given, lr=0.03, **settings
    )

    assert min(result.coupled.values) > 1.3 * max(result.baseline.values)
    assert result.coupled.spread > 0
    assert np.mean(result.predict(HIGH[0]) == HIGH[1]) > 0.85
    assert result.outputs == {label: label for label in range(5, 10)}
    assert [warning.code for warning in result.warnings] == ["fragile"]
    assert all(torch.equal(before[name], value) for name, value in given.state_dict().items())
    assert json.loads(json.dumps(result.to_dict()))["coupled"]["mean"] == result.coupled.mean


def test_the_distance_grows_with_a_rotation_and_is_near_zero_without_one():
    settings = {"steps": 100, "checkpoints": 10, "rounds": 1, "samples": 200, "repeats": 1}
    images, model = LOW[0][1::2].reshape(-1, 8, 8), perceptron(64, 5, hidden=[32])
    found = []
    for angle in (0, 20, 45):
        turned = rotate(images, angle, axes=(1, 2), reshape=False, order=1).reshape(-1, 64)
        tasks = (LOW[0][::2], LOW[1][::2]), (turned, LOW[1][1::2])
        result = neural.transfer_distance(*tasks, labels="shared", model=model, lr=0.1, **settings)
        found.append(result.coupled.mean)
    assert 3 * found[0] < 1.5 * found[1] < found[2]


def test_a_path_that_never_learns_the_target_says_so_and_repeats_exactly(tmp_path):
    first, second = (
        neural.transfer_distance(LOW, HIGH, labels="disjoint", lr=1e-5, **QUICK) for _ in "12"
    )
    assert "target_not_learned" in [warning.code for warning in first.warnings]
    assert first.to_dict() == second.to_dict()
    assert "too short" in write_report(first, tmp_path / "distance.html").read_text()


def test_both_lengths_are_those_of_a_case_that_is_solved_exactly():
    """There the published order of the two does not hold: they tie, or it is reversed."""
    coupled, uncoupled = two_points.solved(90)

    assert_allclose(two_points.trained(90, steps=1500), [coupled, uncoupled], rtol=0.1)
    assert coupled > 5 * uncoupled
    assert_allclose(two_points.solved(0), np.pi, rtol=0.05)  # from one certain class to another


def test_shared_labels_share_outputs():
    target = LOW[0], LOW[1] + 3
    shared = neural.transfer_distance(LOW, target, labels="shared", **QUICK)
    disjoint = neural.transfer_distance(LOW, target, labels="disjoint", **QUICK)
    assert list(shared.outputs.values()) == [3, 4, 5, 6, 7]
    assert list(disjoint.outputs.values()) == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (HIGH, {"labels": "same"}, "labels cannot be 'same'"),
        ((HIGH[0][:, :9], HIGH[1]), {}, "same features"),
        ((HIGH[0][:6], HIGH[1][:6]), {}, "at least 10"),
        (HIGH, {"steps": 5}, "more checkpoints than steps"),
        (HIGH, {"repeats": 0}, "repeats must be"),
        (HIGH[0], {}, "pair"),
    ],
)
def test_mistakes_are_explained(target, options, message):
    with pytest.raises(InputError, match=message):
        neural.transfer_distance(LOW, target, **{"labels": "shared", **options})
