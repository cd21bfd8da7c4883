import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import taskscope as ts
from benchmarks.subgroups_adaptation import mixed_factors
from taskscope.neural.groups.auxiliary import adapt_auxiliary
from taskscope.neural.groups.flow import ConditionalFlow
from taskscope.neural.groups.tuning import fine_tune
from taskscope.neural.training.losses import predict


def linear(weights):
    layer = nn.Linear(len(weights), 1, bias=False).double()
    layer.weight.data = torch.tensor(np.array([weights]))
    return layer


def test_a_linear_model_reaches_the_pulled_solution(tmp_path):
    rng = np.random.default_rng(0)
    X, start = rng.normal(size=(30, 3)), np.array([1.0, -1.0, 0.5])
    y, model = X @ [0.0, 1.0, 1.0] + 0.1 * rng.normal(size=30), linear(start)
    result = fine_tune(model, (X, y), pull=0.5, validation=(X, y), steps=200, lr=0.05)
    expected = start + np.linalg.solve(X.T @ X / 30 + 0.5 * np.eye(3), X.T @ (y - X @ start) / 30)

    assert_allclose(result.model.weight.detach()[0], expected, atol=1e-3)
    assert_allclose(model.weight.detach()[0], start)
    assert result.to_dict()["chosen"] == "pull 0.5"
    assert "no adaptation" in ts.write_report(result, tmp_path / "page.html").read_text("utf-8")


def test_a_model_that_is_right_already_is_left_alone():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(24, 10)), rng.normal(size=10)
    y = X @ weights + rng.normal(size=24)
    result = fine_tune(linear(weights), (X, y), pull=0.01, steps=30, lr=0.1)

    assert not result.is_adapted
    assert_allclose(result.model.weight.detach()[0], weights)


def test_frozen_weights_and_batch_statistics_stay_as_they_are():
    X = torch.from_numpy(np.random.default_rng(0).normal(2, 1, (40, 2))).float()
    model = nn.Sequential(nn.BatchNorm1d(2).requires_grad_(False), nn.Linear(2, 2))
    for weight in model[1].parameters():
        nn.init.zeros_(weight)
    before = copy.deepcopy(model[0].state_dict())
    loader = DataLoader(TensorDataset(X, (X[:, 0] > X[:, 1]).long()), batch_size=16)
    result = fine_tune(model, loader, pull=0.01, steps=20, lr=0.1)

    assert result.is_adapted
    torch.testing.assert_close(result.model[0].state_dict(), before)


def auc_after(case, **settings):
    result = adapt_auxiliary(**case["given"], steps=120, lr=0.01, **settings)
    X, y = case["test"]
    return result, roc_auc_score(y, predict(result.model, X).softmax(dim=1)[:, 1])


def test_auxiliary_labels_undo_a_large_change_of_the_features():
    case = mixed_factors(0, change=2.0, related=True)
    result, auc = auc_after(case)
    _, unadapted = auc_after(case, pull=1e6)

    assert result.is_adapted
    assert auc > unadapted + 0.05
    assert [warning.code for warning in result.warnings] == ["unverified"]


def test_a_changed_rule_is_beyond_auxiliary_labels():
    case = mixed_factors(0, change=0.5, same_rule=False)
    result, auc = auc_after(case, validation=case["validation"])

    assert auc == pytest.approx(0.51, abs=0.1)
    assert (len(result.losses), result.judged_by, result.warnings) == (3, "labels", ())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": np.zeros((300, 3))}, "shape"),
        ({"target_auxiliary": {"height": np.arange(300)}}, "same for both"),
        ({"target_auxiliary": {"age": np.arange(5)}}, "each of the 300 rows"),
        ({"target_auxiliary": {"age": np.arange(300), "sex": ["x"] * 300}}, "source lacks"),
        ({"pull": -1}, "pull must be at least 0"),
    ],
)
def test_mistakes_get_a_message(change, message):
    with pytest.raises(ts.InputError, match=message):
        adapt_auxiliary(**mixed_factors(0)["given"] | change)


def test_the_flow_is_invertible_and_its_density_is_that_of_its_jacobian():
    rng = np.random.default_rng(0)
    context = rng.integers(2, size=200)
    X = np.cumsum(rng.gamma(3, size=(200, 3)), axis=1) * (1 + context[:, None])
    flow = ConditionalFlow(steps=100).fit(X, context)
    noise = flow.encode(X, context)
    steps = 1e-5 * np.eye(3)
    ahead, behind = (flow.encode(X[0] + sign * steps, context[[0] * 3]) for sign in (1, -1))
    volume = np.linalg.slogdet((ahead - behind) / 2e-5)[1]
    expected = volume - (noise[0] ** 2 + np.log(2 * np.pi)).sum() / 2

    assert_allclose(flow.decode(noise, context), X, rtol=1e-8)
    assert flow.log_density(X, context)[0] == pytest.approx(expected, abs=1e-6)
    assert abs(np.corrcoef(noise.T)[1, 2]) < 0.4 < np.corrcoef(X.T)[1, 2]
