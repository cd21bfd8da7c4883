import json

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn

import taskscope as ts
from taskscope.neural import SharedNetwork, advise
from taskscope.neural.mixtures.heads import in_terms_of, split_tasks
from taskscope.neural.sharing.recipe import Recipe
from taskscope.neural.training.tasks import read_task
from tests.neural.sharing.related import narrow, task

QUICK = {"trunk": narrow, "lr": 0.05, "epochs": 12, "folds": 3}
TINY = QUICK | {"epochs": 2, "folds": 2}


def planted(seed):
    """A source that depends on the target's direction, and a larger one that needs another."""
    good, rival = task(600, 3 * seed + 1, "grade"), task(3000, 3 * seed + 2, direction=1)
    settings = QUICK | {"epochs": 20, "folds": 4, "seed": seed}
    return advise(task(60, 3 * seed), {"good": good, "rival": rival}, name="bern", **settings)


@pytest.fixture(scope="module")
def advice():
    return planted(0)


def test_the_advice_follows_the_planted_truth_on_most_seeds(advice):
    # On 20 seeds, the rival was found to hurt in 12, and all else was right in 20
    # (benchmarks/neural/verdicts.py). The seeds from 20 on are not among those.
    X, y = task(1000, 999)
    runs = [advice, *map(planted, range(20, 25))]
    verdicts = pd.DataFrame([one.sources["verdict"] for one in runs])

    assert (verdicts["good"] == "helps").sum() >= 5
    assert (verdicts["rival"] == "hurts").sum() >= 2
    assert not (verdicts == ["hurts", "helps"]).any(axis=None)
    assert sum(list(one.sources["action"]) == ["use", "drop"] for one in runs) >= 5
    assert sum(one.gain[1] > 0 for one in runs) >= 5
    assert min((one.model.predict(X) == y).mean() for one in runs) > 0.92


def test_rows_have_their_sources_weights_and_other_labels_are_noted(advice):
    assert advice.sources.loc["good", "weight"] > 0 == advice.sources.loc["rival", "weight"]
    assert_array_equal(advice.sample_weight[[0, 60, 660]], [1, *advice.sources["weight"]])
    assert [note.source for note in advice.notes] == ["good"]


def test_it_has_the_tables_and_the_report_of_advise(advice, tmp_path):
    frames = [
        pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(y=y)
        for X, y in (task(30, k) for k in (0, 1))
    ]
    usual = ts.advise(frames[0], frames[1:], label="y")
    page = ts.write_report(advice, tmp_path / "report.html").read_text()

    assert isinstance(advice, ts.Advice)
    assert list(advice.sources.columns) == list(usual.sources.columns)
    assert list(advice.scores.index) == list(usual.scores.index)
    assert advice.to_dict().keys() >= usual.to_dict().keys()
    assert "Which mixture trains best for bern?" in page
    assert (advice.held_out["label"] == advice.held_out["prediction"]).mean() > 0.85
    with pytest.raises(ts.InputError, match="advise with model="):
        advice.dataset(task(60, 0), {"good": None, "rival": None})


def test_the_saved_folder_holds_the_network_and_spares_a_strangers(advice, tmp_path):
    folder, X = advice.save(advice.save(tmp_path / "out")), task(5, 3)[0]

    assert json.loads((folder / "advice.json").read_text())["target"] == "bern"
    assert_array_equal(
        SharedNetwork.load(folder, narrow).predict_proba(X), advice.model.predict_proba(X)
    )
    with pytest.raises(ts.InputError, match=r"SharedNetwork\.load"):
        ts.load_model(folder)
    (tmp_path / "network.safetensors").write_text("mine")
    with pytest.raises(ts.InputError, match="not written by taskscope"):
        advice.save(tmp_path)


def test_a_copy_of_a_target_with_random_labels_earns_nothing():
    target = task(40, 0, "noise")
    advice = advise(target, {"copy": target}, **QUICK | {"trunk": None, "lr": 0.01, "epochs": 6})

    assert [warning.code for warning in advice.warnings] == ["overlap", "no_skill", "unsettled"]
    assert advice.sources.loc["copy", "verdict"] != "helps"
    assert advice.scores.loc["pooled", "value"] > 0.4


def test_no_task_trains_on_a_held_out_group_or_row():
    (X, y), (u, v) = task(30, 0), task(40, 1)
    u[0] = X[7]
    tasks = [read_task("t", (X, y)), read_task("s", (u, v))]
    people = {"t": np.arange(30) // 3, "s": np.r_[-1, np.arange(39)]}
    folds, _, _ = split_tasks(tasks, people, 3, 0)

    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(30))
    for fold in folds:
        held = people["t"][fold.test]
        assert not np.isin(people["t"][fold.train], held).any()
        assert_array_equal(fold.allowed[0][1:], ~np.isin(people["s"][1:], held))
        assert fold.allowed[0][0] == (7 not in fold.test)


def test_finished_runs_are_not_repeated_after_an_interrupt(tmp_path, monkeypatch):
    def counted(*arguments, **settings):
        calls.append(None)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return train(*arguments, **settings)

    def run(**options):
        calls.clear()
        return advise(task(20, 0, "number"), [task(30, 1, "number")], **TINY | options)

    calls, stop, train, path = [], None, Recipe.train, tmp_path / "runs.safetensors"
    monkeypatch.setattr(Recipe, "train", counted)
    whole, needed, stop = run(), len(calls), 6
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=path)
    stop = None

    assert run(checkpoint=path).to_dict() == whole.to_dict()
    assert len(calls) == needed - 5
    assert needed <= 2 * (4 + 4) + 1
    with pytest.raises(ts.InputError, match="other data or other settings"):
        run(checkpoint=path, lr=0.01)


@pytest.mark.parametrize("metric", ["auc", "accuracy", "log_loss"])
def test_without_sources_the_model_is_the_target_alone(metric):
    advice = advise(task(16, 0), metric=metric, **TINY)

    assert advice.sources.empty
    assert advice.scores["value"].nunique() == 1
    assert "few_labels" in [warning.code for warning in advice.warnings]


def test_plain_pooling_matches_classes_by_name():
    X = np.zeros((3, 1))
    target, source = (read_task("", (X, y)) for y in (["b", "c", "b"], ["c", "a", "b"]))

    assert torch.equal(in_terms_of(target, source).y, torch.tensor([1, 0]))
    assert len(in_terms_of(target, read_task("", (X, [0.5, 1, 2])))) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be at least 2"),
        ({"group": np.arange(20) % 3}, "3 independent rows or groups"),
        ({"group": [1, 2]}, "one group per row"),
        ({"metric": "mse"}, "For classification, metric cannot be"),
        ({"align": "auto"}, "align cannot be"),
        ({"trunk": nn.Linear(2, 2)}, "cannot take inputs"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(ts.InputError, match=message):
        advise(task(20, 0), [task(20, 1)], **options)
