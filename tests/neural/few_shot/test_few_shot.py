import copy
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import taskscope as ts
from taskscope.neural import episode_hardness, fit_few_shot, pretrain_backbone
from taskscope.neural.training.context import seeded

SUPPORT = np.eye(2), [0, 1]
QUERIES = np.array([[3.0, 4.0], [1.0, 0.0]]), [1, 0]
FAST = {"scale": 10, "lr": 0.01, "epochs": 6}


def blobs(rows, seed=0, classes=3):
    y = np.arange(rows) % classes
    return 2 * np.eye(6)[y] + np.random.default_rng(seed).normal(size=(rows, 6)), y


def network(*middle):
    with seeded(0):
        return nn.Sequential(nn.Linear(6, 12), *middle, nn.ReLU(), nn.Linear(12, 4)).double()


def test_the_reference_episode():
    p = fit_few_shot(SUPPORT, method="initial").predict_proba(QUERIES[0])

    assert_allclose(p[[0, 1], QUERIES[1]], [0.549834, 0.731059], atol=1e-6)
    assert entropy(p, axis=1).mean() == pytest.approx(0.635188, abs=1e-6)
    assert episode_hardness(SUPPORT, QUERIES) == pytest.approx(-0.6)


@pytest.mark.parametrize("factor", [1e-30, 1, 1e30])
def test_the_initial_rule_is_the_nearest_mean_by_cosine_at_any_scale(factor):
    (X, y), (U, _) = blobs(12), blobs(200, 1)
    X *= np.arange(1, 13)[:, None]  # so that normalizing before averaging would differ
    means = [X[y == c].mean(axis=0) for c in range(3)]
    names = np.array(["ant", "bee", "cow"])
    fit = fit_few_shot((factor * X, names[y]), method="initial")

    assert_array_equal(fit.predict(factor * U), names[cosine_similarity(U, means).argmax(axis=1)])


def test_one_shot_support_rows_are_all_classified_correctly():
    X = np.random.default_rng(0).normal(size=(40, 3))

    assert_array_equal(fit_few_shot((X, np.arange(40)), method="initial").predict(X), range(40))


def test_non_negative_features_bound_confidence_and_a_zero_row_is_harmless():
    U = np.vstack([np.eye(5), np.random.default_rng(0).random((300, 5)) ** 4, np.zeros(5)])
    p = fit_few_shot((np.eye(5), np.arange(5)), method="initial").predict_proba(U)
    tuned = fit_few_shot((U[-5:], np.arange(5)), U, method="transductive", **FAST)

    assert p.max() == pytest.approx(0.404610, abs=1e-6)
    assert entropy(p, axis=1).min() == pytest.approx(1.500223, abs=1e-6)
    assert_allclose(p[-1], 0.2)
    assert np.isfinite(tuned.predict_proba(U)).all()


def test_hardness_stays_near_the_log_of_the_other_classes():
    y, center = np.arange(5), np.log(4)
    for X in np.random.default_rng(0).normal(size=(20, 2, 5, 2)):
        assert abs(episode_hardness((X[0], y), (X[1], y)) - center) <= 2
        assert abs(episode_hardness((abs(X[0]), y), (abs(X[1]), y)) - center) <= 1
    same, opposed = np.ones((5, 3)), np.array([[1.0], [-1.0]])

    assert episode_hardness((same, y), (same, y)) == pytest.approx(center)
    assert episode_hardness((opposed, [0, 1]), (opposed, [1, 0])) == pytest.approx(2)


@pytest.mark.parametrize("batch_size", [75, 4])
@pytest.mark.parametrize(
    ("method", "balance"), [("fine_tune", 0), ("transductive", 0), ("transductive", 0.7)]
)
def test_tuning_equals_the_algorithm_written_out(method, balance, batch_size):
    (X, y), (U, _), backbone = blobs(9), blobs(21, 1), network()
    before = copy.deepcopy(backbone.state_dict())
    settings = {"method": method, "balance": balance, "batch_size": batch_size, "entropy": 0.5}
    fit = fit_few_shot((X, y), U, model=backbone, **settings, **FAST)

    trunk, (X, y, U) = copy.deepcopy(backbone[:-1]), map(torch.tensor, (X, y, U))
    means = torch.stack([trunk(X[y == c]).mean(0) for c in range(3)]).detach()
    W, b = functional.normalize(means).requires_grad_(), torch.zeros(3).double().requires_grad_()
    adam = torch.optim.Adam([*trunk.parameters(), W, b], lr=0.01)

    def predicted(rows):
        return (10 * functional.normalize(trunk(rows)) @ W.T + b).softmax(1)

    def on_queries():
        p = predicted(U)
        return (
            0.5 * torch.special.entr(p).sum(1).mean()
            - balance * torch.special.entr(p.mean(0)).sum()
        )

    steps = [lambda: functional.nll_loss(predicted(X).log(), y), on_queries]
    for loss in 6 * steps[: 1 + (method == "transductive")]:
        adam.zero_grad()
        loss().backward()
        adam.step()

    assert_allclose(fit.predict_proba(U), predicted(U).detach(), atol=1e-7)
    torch.testing.assert_close(backbone.state_dict(), before)


@pytest.mark.parametrize("representation", ["hidden", "logits", "outputs"])
def test_a_frozen_backbone_equals_its_embeddings(representation):
    (X, y), (U, _), backbone = blobs(9), blobs(30, 1), network().append(nn.Tanh())
    part = {"hidden": backbone[:2], "logits": nn.Sequential(backbone, nn.ReLU())}
    embed = part.get(representation, backbone)
    E, F = (embed(torch.tensor(rows)).detach() for rows in (X, U))
    settings = {"method": "transductive", "representation": representation, **FAST}
    frozen = fit_few_shot((X, y), U, model=backbone, freeze=True, **settings)

    assert_allclose(
        frozen.predict_proba(U), fit_few_shot((E, y), F, **settings).predict_proba(F), atol=1e-4
    )


def test_queries_reach_batch_norm_only_in_training_mode():
    backbone, support, (U, _) = network(nn.BatchNorm1d(12)), blobs(9), blobs(30, 1)

    def moved(**more):
        fit = fit_few_shot(support, U + 3, model=backbone, method="transductive", lr=0, **more)
        return np.abs(fit.predict_proba(U) - fit.predict_proba(U, initial=True)).max()

    assert moved(epochs=2) == 0
    assert moved(epochs=2, training_mode=True) > 0.01


def test_a_collapse_is_reported_and_balance_or_validation_prevents_it(tmp_path):
    (X, y), (U, truth) = blobs(3), blobs(90, 1)
    support, U = (X + 5, y), U + 5
    settings = {"method": "transductive", "scale": 10, "lr": 0.02, "entropy": 20}
    fit = fit_few_shot(support, U, **settings)
    balanced = fit_few_shot(support, U, **settings, balance=40)
    guarded = fit_few_shot(support, U, **settings, validation=(U, truth))

    assert [warning.code for warning in fit.warnings] == ["collapsed"]
    assert fit.shares.max() > 0.9 > balanced.shares.max()
    assert [warning.code for warning in guarded.warnings] == ["kept_initial"]
    assert_array_equal(guarded.predict(U), fit.predict(U, initial=True))
    assert json.loads(json.dumps(fit.to_dict()))["shares"] == fit.shares.tolist()
    assert "initial=True" in ts.write_report(fit, tmp_path / "a.html").read_text()


def test_loaders_equal_arrays():
    (X, y), (U, truth) = blobs(9), blobs(30, 1)
    loaders = [
        DataLoader(TensorDataset(*map(torch.tensor, rows)), 4) for rows in ((X, y), (U, truth))
    ]
    loaded = fit_few_shot(*loaders, method="transductive", **FAST)

    assert_array_equal(
        loaded.predict_proba(loaders[1]),
        fit_few_shot((X, y), U, method="transductive", **FAST).predict_proba(U),
    )


def test_a_checkpoint_resumes_its_own_run_and_no_other(tmp_path):
    (U, _), path = blobs(30, 1), tmp_path / "run.safetensors"
    settings = {"model": network(), "method": "transductive", "lr": 0.01}
    settings["augment"] = lambda rows: rows + torch.randn_like(rows)
    fit_few_shot(blobs(9), U, epochs=2, checkpoint=path, **settings)
    resumed = fit_few_shot(blobs(9), U, epochs=4, checkpoint=path, **settings)

    assert_array_equal(
        resumed.predict_proba(U), fit_few_shot(blobs(9), U, epochs=4, **settings).predict_proba(U)
    )
    with pytest.raises(ts.InputError, match="different data set"):
        fit_few_shot(blobs(9), U + 1, checkpoint=path, **settings)


def test_pretraining_learns_the_base_classes_and_smoothing_caps_its_confidence():
    X, y = blobs(300)
    X += 6 * np.eye(6)[y]
    trained = pretrain_backbone((X, y), mixup=0, label_smoothing=0.3, lr=0.01, epochs=30)
    mixed = pretrain_backbone((X, y), validation=(X, y), lr=0.01, epochs=8)
    p = trained(torch.tensor(X).float()).softmax(1).detach().numpy()

    assert p[np.arange(300), y].mean() == pytest.approx(1 - 0.3 + 0.3 / 3, abs=0.02)
    assert_array_equal(mixed(torch.tensor(X).float()).argmax(1), y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "transductive"}, "Give them too"),
        ({"method": "finetune"}, "Did you mean 'fine_tune'"),
        ({"balance": 1}, "method='transductive'"),
        ({"queries": np.ones((4, 5))}, "same features"),
        ({"queries": blobs(4)}, "without labels"),
        ({"validation": blobs(8, classes=4)}, "labels '3'"),
        ({"model": nn.Flatten()}, "representation='outputs'"),
        ({"model": nn.Linear(2, 2)}, "cannot take inputs"),
        ({"scale": 0}, "above 0"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ts.InputError, match=message):
        fit_few_shot(blobs(9), **arguments)


def test_unequal_shots_do_not_collapse_onto_the_largest_class():
    X, y = load_digits(n_class=5, return_X_y=True)
    X, place = X / 16 + 1, np.arange(len(y))  # embeddings often share an offset
    some = place < np.where(y == 0, 100, 20)
    tuned, initial = (
        fit_few_shot((X[some], y[some]), **how) for how in ({}, {"method": "initial"})
    )
    hits = [np.mean(one.predict(X[100:]) == y[100:]) for one in (tuned, initial)]
    assert hits[0] > hits[1] - 0.05
