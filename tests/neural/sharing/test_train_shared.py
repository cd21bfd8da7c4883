import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import taskscope as ts
from taskscope.neural import SharedNetwork, train_shared
from taskscope.neural.sharing.recipe import projected_loss, without_conflicts
from taskscope.neural.training.context import seeded
from taskscope.neural.training.heads import MultiHead
from taskscope.neural.training.mixing import SideBySideBatches, UnionBatches
from taskscope.neural.training.tasks import read_task
from tests.neural.sharing.related import FEATURES, narrow, task

FIXTURE = Path(__file__).parents[2] / "fixtures" / "shared-network-1.safetensors"
QUICK = {"trunk": narrow, "lr": 0.03, "epochs": 25}


def accuracy(model, rows, name=None):
    return (model.predict(rows[0], name) == rows[1]).mean()


def test_sources_with_other_label_sets_help_and_are_predicted_in_their_own_terms():
    sources = {"grades": task(400, 1, "grade"), "numbers": task(400, 2, "number")}
    shared = train_shared(task(16, 0), sources, validation=0, **QUICK)
    alone = train_shared(task(16, 0), validation=0, **QUICK)
    X, numbers = task(500, 3, "number")

    assert accuracy(shared, task(500, 3)) > max(0.9, accuracy(alone, task(500, 3)) + 0.1)
    assert accuracy(shared, task(500, 3, "grade"), "grades") > 0.85
    assert np.abs(shared.predict(X, "numbers") - numbers).mean() < 0.2 * numbers.std()
    assert list(shared.classes_) == ["no", "yes"]


def test_a_source_at_weight_zero_changes_nothing():
    with_source = train_shared(task(30, 0), [task(50, 1)], weights=0, epochs=3)
    X = task(9, 2)[0]

    assert_array_equal(
        with_source.predict_proba(X), train_shared(task(30, 0), epochs=3).predict_proba(X)
    )
    with pytest.raises(ts.InputError, match="No row of 'source 1' was trained on"):
        with_source.predict(X, "source 1")


def test_the_coding_of_a_sources_labels_does_not_matter():
    X, y = task(100, 1, "grade")
    one, other = (train_shared(task(30, 0), [(X, codes)], **QUICK) for codes in (y, (y + 1) % 3))

    assert_allclose(one.predict_proba(X), other.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("kind", [UnionBatches, SideBySideBatches])
def test_batches_give_each_row_its_tasks_weight(kind):
    tasks = [read_task(k, task(rows, k)) for k, rows in enumerate((8, 32, 16))]
    batches = kind(tasks, [1, 0.5, 0], 8, *([4] if kind is SideBySideBatches else []))
    estimates = [sum(share * X[:, 0].mean() for _, X, _, share in parts) for parts in batches]
    exact = (tasks[0].X[:, 0].sum() + 0.5 * tasks[1].X[:, 0].sum()) / (8 + 0.5 * 32)

    assert_allclose(np.mean(estimates), exact)


def test_the_targets_batches_are_the_same_with_and_without_a_source():
    tasks = [read_task(k, task(30, k)) for k in range(2)]
    seen = []
    for weight in (0, 1):
        with seeded(0):
            seen.append(torch.cat([p[0][1] for p in SideBySideBatches(tasks, [1, weight], 8, 6)]))

    assert torch.equal(*seen)


def test_projection_equals_the_rule_applied_to_the_vectors():
    gradients = torch.from_numpy(np.random.default_rng(0).normal(size=(5, 3)))
    expected = gradients.clone()
    with seeded(0):
        for i, own in enumerate(expected):
            for j in torch.randperm(5):
                if j != i and own @ gradients[j] < 0:
                    own -= own @ gradients[j] / gradients[j].square().sum() * gradients[j]
    with seeded(0):
        assert_allclose(without_conflicts(gradients), expected.sum(dim=0))
    assert_allclose(without_conflicts(torch.tensor([[1.0, 0], [-1, 1]])), [0.5, 1.5])
    assert_allclose(without_conflicts(torch.tensor([[1.0, 0], [1, 1], [0, 0]])), [2, 1])


@pytest.mark.parametrize("normalized", [False, True])
def test_projection_changes_the_trunks_gradient_and_no_heads(normalized):
    X, y = task(20, 0)
    tasks = [read_task(0, (X, y == "yes")), read_task(1, (X + 0.1, y == "no"))]
    trunk = nn.Sequential(nn.Linear(FEATURES, 3), *[nn.BatchNorm1d(3)] * normalized).double()
    network = MultiHead(trunk, tasks, tasks[0].X, 0)
    for head in network.heads:
        head.weight.data[0] = 0.1
    parts = [(k, one.X, one.y, 0.5) for k, one in enumerate(tasks)]
    shared, heads = list(network.trunk.parameters()), list(network.heads.parameters())

    def gradient(loss, weights):
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])

    a, b = (gradient(network.losses(parts)[k], shared) for k in range(2))
    plain = gradient(network.losses(parts).sum(), heads)
    projected_loss(network, parts)

    assert a @ b < 0
    expected = a + b - a @ b * (a / (a @ a) + b / (b @ b))
    assert_allclose(torch.cat([w.grad.flatten() for w in shared]), expected, atol=1e-10)
    assert_allclose(torch.cat([w.grad.flatten() for w in heads]), plain, atol=1e-10)


def test_covariance_alignment_gives_a_source_the_targets_moments():
    (X, y), (u, v) = task(9000, 0), task(9000, 1)
    stretched = 3 + u * np.linspace(0.5, 2, FEATURES)
    model = train_shared(
        (X, y), [(stretched, v)], trunk=narrow, align="covariance", epochs=1, batch_size=2000
    )
    aligned = model.module.aligners[1](torch.tensor(stretched).float()).numpy()

    assert_allclose(np.cov(aligned.T), np.cov(X.T), atol=0.12)
    assert_allclose(aligned.mean(axis=0), X.mean(axis=0), atol=0.05)


def test_free_learned_alignment_gives_each_task_its_own_least_squares():
    rng = np.random.default_rng(0)
    tasks = [(X, X @ rng.normal(size=3) + rng.normal(size=40)) for X in rng.normal(size=(2, 40, 3))]
    options = {"lr": 0.03, "weight_decay": 0, "validation": 0, "epochs": 80}
    model = train_shared(
        tasks[0], tasks[1:], trunk=lambda: nn.Linear(3, 1), align="learned", **options
    )

    for name, (X, y) in zip(model.weights, tasks, strict=True):
        design = np.c_[X, np.ones(40)]
        assert_allclose(model.predict(X, name), design @ np.linalg.lstsq(design, y)[0], atol=0.02)


@pytest.mark.parametrize("shifted", [False, True])
def test_alignment_is_kept_only_if_it_wins_on_validation_rows(shifted):
    scale = np.tile([5, 0.2], FEATURES // 2)
    X, y = task(600, 1, "number")
    # The source either agrees with the target after whitening, or as it stands.
    direction = np.linalg.lstsq(X, y - 1e9)[0]
    source = (X * scale, y if shifted else X * scale @ direction)
    options = QUICK | {"epochs": 12, "validation": task(200, 2, "number")}
    model = train_shared(task(8, 0, "number"), [source], align="auto", **options)

    assert (model.align == "covariance") == shifted


def test_the_schedule_rolls_back_when_a_source_does_harm():
    options = {"trunk": narrow, "lr": 0.05, "validation": task(300, 2), "stage_epochs": 10}
    model = train_shared(task(100, 0), [task(2000, 1, direction=1)], incremental=5, **options)

    assert model.kept == 0
    assert model.rows == {"target": 100, "source 1": 0}
    assert model.validation_loss[1] > model.validation_loss[0]
    assert model.rows_processed == 10 * (100 + 500)
    assert 1 - accuracy(model, task(300, 2)) == pytest.approx(model.validation_loss[0])


def test_each_source_follows_its_shares_until_the_goal():
    sources = [task(400, 1, "number"), task(200, 3, "number")]
    options = {"trunk": narrow, "lr": 0.01, "validation": task(300, 2, "number"), "batch_size": 16}
    options["incremental"] = [[0.05, 0.5], [0.24, 0.55], [1, 1]]
    whole = train_shared(task(20, 0, "number"), sources, **options)
    early = train_shared(task(20, 0, "number"), sources, goal=whole.validation_loss[2], **options)

    assert whole.rows_processed == 2 * (4 * 20 + 120 + 206 + 600)
    assert list(early.rows.values()) == [20, 96, 110]
    assert early.validation_loss == whole.validation_loss[:3]


class Interrupting(nn.Linear):
    steps_left = np.inf

    def forward(self, X):
        Interrupting.steps_left -= self.training
        if Interrupting.steps_left < 0:
            raise KeyboardInterrupt
        return super().forward(X)


@pytest.mark.parametrize("options", [{"project": True, "align": "learned"}, {"incremental": 4}])
def test_an_interrupted_run_resumes_to_the_same_network(options, tmp_path, monkeypatch):
    def run(steps, **more):
        monkeypatch.setattr(Interrupting, "steps_left", steps)
        fixed = {"trunk": lambda: Interrupting(FEATURES, 2), "epochs": 4, "lr": 0.01}
        fixed["validation"] = task(99, 2, "number")
        return train_shared(
            task(30, 0, "number"), [task(300, 1, "number")], **fixed | options | more
        )

    whole = run(1000)
    needed, path = 1000 - Interrupting.steps_left, tmp_path / "run.safetensors"
    with pytest.raises(KeyboardInterrupt):
        run(needed - 2, checkpoint=path)
    resumed = run(needed // 2, checkpoint=path)

    assert resumed.to_dict() == whole.to_dict()
    assert_array_equal(resumed.predict(task(9, 5)[0]), whole.predict(task(9, 5)[0]))
    with pytest.raises(ts.InputError, match="different data set"):
        run(1000, checkpoint=path, weights=0.5)


def test_frames_loaders_and_arrays_give_the_same_network():
    X, y = task(40, 0, "grade")
    frame = pd.DataFrame(X).add_prefix("x")
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 7)
    plain = train_shared((X, y), [(X, y)], epochs=2)
    named = train_shared((frame, pd.Series(y)), [(frame.iloc[:, ::-1], list(y))], epochs=2)
    loaded = train_shared(loader, [loader.dataset], epochs=2)

    assert_allclose(named.predict_proba(frame.iloc[:, ::-1]), plain.predict_proba(X))
    assert_allclose(loaded.predict_proba(loader), plain.predict_proba(X))


def test_a_users_trunk_may_take_tokens_and_is_left_unchanged():
    tokens = np.random.default_rng(0).integers(6, size=(60, 3))
    trunk = nn.Embedding(6, 4)
    before = copy.deepcopy(trunk)
    model = train_shared((tokens, tokens[:, 0] > 2), trunk=trunk, lr=0.05, epochs=10)

    assert accuracy(model, (tokens, tokens[:, 0] > 2)) == 1
    assert torch.equal(trunk.weight, before.weight)


def test_images_of_bytes_get_a_convolutional_trunk_that_saves_and_loads(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8)
    model = train_shared(
        (images, np.arange(20) % 2), [(images, np.arange(20.0))], align="learned", epochs=2
    )
    loaded = SharedNetwork.load(model.save(tmp_path / "net.safetensors"))

    assert any(isinstance(module, nn.Conv2d) for module in loaded.module.modules())
    assert_array_equal(loaded.predict(images, "source 1"), model.predict(images, "source 1"))
    assert json.dumps(loaded.to_dict()) == json.dumps(model.to_dict())
    assert "A shared trunk" in ts.write_report(loaded, tmp_path / "report.html").read_text()


def test_a_network_of_format_1_predicts_as_it_did():
    model = SharedNetwork.load(FIXTURE)
    X = pd.DataFrame({"b": [1.0, -2.0], "a": [0.5, 0.0]})

    assert_allclose(model.predict_proba(X)[:, 1], [0.752534, 0.246352], atol=1e-5)
    assert_allclose(model.predict(X, "price"), [101.895, 97.5807], atol=1e-3)
    assert list(model.classes_) == ["no", "yes"]


def test_loading_asks_for_the_trunk_that_was_trained(tmp_path):
    path = train_shared(task(20, 0), trunk=narrow, epochs=1).save(tmp_path / "net.safetensors")

    with pytest.raises(ts.InputError, match="weights but no code"):
        SharedNetwork.load(path)
    with pytest.raises(ts.InputError, match="do not fit this trunk"):
        SharedNetwork.load(path, nn.Linear(FEATURES, 2))


X, Y = task(30, 0)


@pytest.mark.parametrize(
    ("target", "sources", "options", "message"),
    [
        ((X, Y), [(X[:, :3], Y)], {}, r"'source 1' has rows of shape \(3,\)"),
        ((X, Y), (X, Y), {}, "dict by name"),
        ((X, Y), {"target": (X, Y)}, {}, "Two tasks are called"),
        ((X, Y[:5]), [], {}, "one label per row"),
        ((X, [None, *Y[1:]]), [], {}, "no label in row 0"),
        ((X, ["a"] * 30), [], {}, "Every row"),
        ((X, np.arange(30)), [], {}, "kind='regression'"),
        (X, [], {}, r"as a pair \(X, y\)"),
        ((pd.DataFrame(X).convert_dtypes().mask(X > 2), Y), [], {}, "missing or infinite"),
        ((scipy.sparse.csr_array(X), Y), [], {}, "sparse matrix"),
        ((X, Y), [], {"trunk": nn.Linear}, "without arguments"),
        ((X, Y), [], {"epochs": 2.5}, "whole number"),
        ((X, Y), {"york": (X, Y)}, {"weights": {"yrok": 1}}, "Did you mean 'york'"),
        ((X, Y), [(X, Y)], {"weights": -1}, "at least 0"),
        ((X, Y), [], {"validation": (X, ["maybe"] * 30)}, "has the labels 'maybe'"),
        ((X, Y), [(X, Y)], {"incremental": 3, "validation": 0}, "Give validation rows"),
        ((X, Y), [], {"align": "covarience"}, "Did you mean 'covariance'"),
        ((X, Y), [], {"trunk": nn.Linear(3, 2)}, "cannot take inputs of shape"),
        ((X, Y), [], {"trunk": "resnet"}, "torch.nn.Module"),
        ((X * 1e30, Y), [], {"trunk": narrow, "lr": 1e9}, "became"),
    ],
)
def test_mistakes_are_explained(target, sources, options, message):
    with pytest.raises(ts.InputError, match=message):
        train_shared(target, sources, **options)
