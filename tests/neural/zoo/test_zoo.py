import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import taskscope as ts
from taskscope.neural import ModelZoo
from taskscope.neural.training.loop import train
from taskscope.neural.training.mixing import UnionBatches
from taskscope.neural.training.tasks import Task, read_task
from taskscope.neural.zoo import ensemble, members
from tests.neural.sharing.related import FEATURES, narrow, task

FIXTURE = Path(__file__).parents[2] / "fixtures" / "zoo-1.safetensors"
QUICK = {"epochs": 4, "lr": 0.02}
TASKS = {name: task(60, k, "grade" if k == 1 else "sign", k) for k, name in enumerate("abcd")}
TESTS = {name: task(200, 9, "grade" if k == 1 else "sign", k) for k, name in enumerate("abcd")}
X = TESTS["a"][0]


def grown(names="abcd", zoo=None, **options):
    zoo = zoo or ModelZoo(**QUICK | options)
    for name in names:
        zoo.add_task(name, *TASKS[name])
    return zoo


def test_the_default_zoo_learns_tasks_with_classes_of_their_own():
    zoo = ModelZoo(seed=0).add_task("a", *task(200, 0)).add_task("b", *task(200, 1, "grade", 1))

    assert (zoo.predict("a", X) == TESTS["a"][1]).mean() > 0.85
    assert zoo.predict_proba("b", X).shape == (200, 3)
    assert_allclose(zoo.predict_proba("b", X).sum(axis=1), 1)
    assert zoo.members == (("a",), ("b", "a"))  # the second episode does not train alone


def test_the_chances_and_the_draws_have_their_reference_values():
    chances = members.chances(np.array([0.1, 0.2, 0.6]))
    rng = np.random.default_rng(0)
    drawn = np.bincount(np.ravel([members.draw(chances, 2, rng) for _ in range(20_000)]))

    assert_allclose(chances, [0.130037, 0.181482, 0.688481], atol=1e-6)
    assert_allclose(members.chances(np.array([1e-4, 2e-4, 6e-4])), chances)
    assert_allclose(drawn / 20_000, [0.446262, 0.609697, 0.944041], atol=0.011)
    assert_allclose(members.chances(np.zeros(4)), 0.25)
    assert_allclose(np.ptp(np.log(members.chances(np.eye(2000)[0]))), np.log(1e3) + 1)


def test_counting_unseen_tasks_would_flatten_the_chances():
    flat = members.chances(np.r_[0.1, 0.2, 0.6, np.full(17, np.log(5))])[:3]

    assert_allclose(flat / flat.sum(), [0.286, 0.307, 0.407], atol=5e-4)


def test_tasks_are_drawn_by_the_ensembles_loss_on_the_kept_rows_of_seen_tasks(monkeypatch):
    zoo, seen = grown("abc", tasks_per_member=2, replay=0.2), []
    kept = [zoo._memories[name].train for name in "abc"]
    losses = [log_loss(rows.y, zoo.predict_proba(rows.name, rows.X)) for rows in kept]
    monkeypatch.setattr(ensemble, "draw", lambda chances, *_: seen.append(chances) or [1])

    assert grown("d", zoo).members[-1] == ("d", "b")
    assert_allclose(seen, [members.chances(np.array(losses))])
    assert all(len(rows) <= 0.2 * 60 + 3 for rows in kept)


@pytest.mark.parametrize(("apart", "pooled"), [(0, 0.05), (0.4, 0.09), (0.8, 0.21)])
def test_two_tasks_compete_as_the_closed_form_says(apart, pooled):
    """Each of 20,000 columns is a repeat, in which a shared weight estimates two tasks' means."""
    noise = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 10, 20_000)))
    tasks = [Task(k, noise[k] + k * apart, torch.zeros(10), ()) for k in range(2)]

    def loss(model, parts):
        return sum(share * (u - model.bias).square().sum(1).mean() / 2 for _, u, _, share in parts)

    def error(weights):
        model, batches = nn.Linear(1, 20_000), UnionBatches(tasks, weights, 20)
        train(model, batches, loss=loss, optimizer=torch.optim.SGD([model.bias], lr=1), steps=1)
        return model.bias.detach().square().mean()

    assert_allclose([error([1, 0]), error([1, 1])], [0.1, pooled], rtol=0.04)
    assert (error([1, 1]) < error([1, 0])) == (apart**2 < 2 / 10)


def test_a_task_that_is_not_drawn_keeps_exactly_its_predictions():
    zoo = grown("abc", tasks_per_member=2)
    before = {name: zoo.predict_proba(name, X) for name in zoo.tasks}
    drawn = grown("d", zoo).members[-1]

    for name, old in before.items():
        assert np.array_equal(zoo.predict_proba(name, X), old) == (name not in drawn)


def test_one_task_per_member_is_isolation():
    zoo = grown("ab", tasks_per_member=1)
    other = (
        ModelZoo(tasks_per_member=1, **QUICK).add_task("a", *TASKS["c"]).add_task("b", *TASKS["b"])
    )
    result = zoo.evaluate({name: TESTS[name] for name in "ab"})

    assert_array_equal(zoo.predict_proba("b", X), other.predict_proba("b", X))
    assert result.forward_transfer == result.sharing_gain == result.forgetting == 0


@pytest.mark.parametrize("replay", [1, 0.25])
def test_the_ensemble_averages_probabilities_and_so_beats_its_mean_member(replay):
    zoo, y = grown("abc", replay=replay), TESTS["a"][1]
    each = [m.network.respond(torch.tensor(X), m.tasks.index("a")).numpy() for m in zoo._members]
    votes = [1 / replay, 1, 1]

    assert_allclose(zoo.predict_proba("a", X), np.average(each, axis=0, weights=votes))
    assert log_loss(y, zoo.predict_proba("a", X)) < np.average(
        [log_loss(y, p) for p in each], weights=votes
    )


def test_limited_replay_keeps_the_first_rows_of_each_class_and_repeats_them(monkeypatch):
    labels = np.r_[np.zeros(30), np.ones(10), 2]
    kept = members.remembered(read_task("", (np.arange(41.0), labels), kind="classification"), 0.1)
    sizes, union = [], members.UnionBatches
    monkeypatch.setattr(
        members,
        "UnionBatches",
        lambda tasks, *rest: sizes.append(list(map(len, tasks))) or union(tasks, *rest),
    )
    zoo = ModelZoo(replay=0.1, epochs=1)
    for name in "abc":
        zoo.add_task(name, X, np.arange(200) % 2)

    assert kept.X[:, 0].tolist() == [0, 1, 2, 30, 40]
    assert sizes == [[200], [200, 200], [200, 100, 100]]
    assert members.recurrences(1, 4) == 1


def test_members_start_from_weights_of_their_own():
    zoo = grown("ab", trunk=narrow, lr=1e-9)

    assert not torch.allclose(*(member.network.trunk.weight for member in zoo._members), atol=1e-3)


def test_the_multi_task_form_covers_every_task_and_then_revisits():
    zoo = ModelZoo(tasks_per_member=3, optimizer="sgd", **QUICK).add_tasks(TASKS, members=3)
    result = zoo.evaluate(TESTS, isolated=False)

    assert {*zoo.members[0], *zoo.members[1]} == set(TASKS)
    assert [len(set(tasks)) for tasks in zoo.members] == [3, 3, 3]
    assert len(result.history) == 1
    assert np.isnan(result.forgetting)


def test_the_evaluation_equals_scoring_the_zoo_as_it_grew(tmp_path):
    zoo, seen = ModelZoo(tasks_per_member=3, **QUICK), np.full((4, 4), np.nan)
    for episode, name in enumerate(TASKS):
        for k, old in enumerate(grown(name, zoo).tasks):
            seen[episode, k] = (zoo.predict(old, X) == TESTS[old][1]).mean()
    result = zoo.evaluate(dict(reversed(TESTS.items())))
    isolated = grown(tasks_per_member=1)
    alone = [(isolated.predict(name, X) == TESTS[name][1]).mean() for name in TASKS]

    assert_allclose(result.history, seen)
    assert_allclose(result.accuracy, seen[-1].mean())
    assert_allclose(result.forgetting, (np.nanmax(seen, axis=0) - seen[-1])[:3].mean())
    assert_allclose(result.backward_transfer, (seen[-1] - seen.diagonal())[:3].mean(), atol=1e-12)
    assert_allclose(result.forward_transfer, (seen.diagonal() - alone)[1:].mean(), atol=1e-12)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["tasks"][0]["name"] == "a"
    assert "Forward transfer" in ts.write_report(result, tmp_path / "zoo.html").read_text()


def test_a_small_task_gains_from_a_large_related_one():
    zoo = ModelZoo(narrow, lr=0.05, epochs=15).add_task("large", *task(400, 1, "grade"))
    result = zoo.add_task("small", *task(16, 0)).evaluate({"small": task(500, 2)})

    assert result.forward_transfer > 0.1 > 3 * result.errors["forward_transfer"] > 0


def test_with_limited_replay_the_baseline_needs_the_training_rows_again():
    zoo, tests = grown("ab", replay=0.2, validation=0.2), {"b": TESTS["b"]}
    without, given = zoo.evaluate(tests), zoo.evaluate(tests, train={"b": TASKS["b"]})

    assert np.isnan(without.forward_transfer)
    assert [warning.code for warning in without.warnings] == ["no_baseline"]
    assert np.isfinite(given.forward_transfer)
    with pytest.raises(ts.InputError, match="learned from 60 rows"):
        zoo.evaluate(tests, train=tests)


def test_held_out_loss_exposes_a_task_that_was_only_memorized():
    noise = task(60, 0, "noise")
    trained, held = (
        ModelZoo(validation=share, epochs=60, lr=0.02).add_task("noise", *noise)
        for share in (0, 0.3)
    )

    assert trained.losses["noise"] < 0.1 < 0.5 < held.losses["noise"] < 0.9


@pytest.mark.parametrize("options", [{"replay": 0.3, "validation": 0.2}, {"trunk": narrow}])
def test_a_loaded_zoo_grows_as_the_original_does(options, tmp_path):
    options = options | {"tasks_per_member": 2, "seed": 3}
    path = grown("abc", **options).save(tmp_path / "zoo.safetensors")
    loaded, whole = grown("d", ModelZoo.load(path, options.get("trunk"))), grown(**options)

    assert loaded.members == whole.members
    for name in TASKS:
        assert_array_equal(loaded.predict_proba(name, X), whole.predict_proba(name, X))


def test_a_zoo_of_format_1_predicts_as_it_did_and_takes_another_task():
    zoo, rows = ModelZoo.load(FIXTURE), np.array([[0.5, 1.0], [0.0, -2.0]])

    assert_allclose(zoo.predict_proba("first", rows)[:, 1], [0.740394, 0.248455], atol=1e-5)
    assert list(zoo.classes(2)) == [False, True]
    assert set(zoo.add_task("third", X[:, :2], X[:, 0] > 0).members[-1]) == {"first", 2, "third"}


def test_an_interrupt_leaves_the_zoo_whole_and_the_checkpoints_resume(tmp_path, monkeypatch):
    def counted(network, parts):
        steps.append(None)
        if len(steps) == stop:
            raise KeyboardInterrupt
        return loss(network, parts)

    whole, steps, stop, loss = grown("ab"), [], 4 + 6, members.summed_loss
    monkeypatch.setattr(members, "summed_loss", counted)
    zoo = grown("a", checkpoint=tmp_path / "runs")
    with pytest.raises(KeyboardInterrupt):
        grown("b", zoo)
    resumed = grown("ab", checkpoint=tmp_path / "runs")

    assert (zoo.tasks, zoo.members) == (("a",), (("a",),))
    assert len(steps) == stop + 4
    assert_array_equal(resumed.predict_proba("a", X), whole.predict_proba("a", X))


def test_a_loader_gives_what_its_arrays_do_and_the_rows_are_copied():
    u, v = task(60, 0, "grade")
    loader = DataLoader(TensorDataset(torch.tensor(u), torch.tensor(v)), 16)
    one, other = ModelZoo(**QUICK).add_task(0, loader), ModelZoo(**QUICK).add_task(0, u, v)
    u[:] = 0

    assert_array_equal(one.predict_proba(0, X), other.predict_proba(0, X))
    assert one.losses == other.losses


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda zoo: zoo.add_task("a", *TASKS["b"]), "already has a task 'a'"),
        (lambda zoo: zoo.add_task("b", X[:, :3], TESTS["a"][1]), "same features"),
        (lambda zoo: zoo.add_task("b", X, X[:, 0]), "no classes"),
        (lambda zoo: zoo.add_task("b", X), "has no labels"),
        (lambda zoo: zoo.add_task(X, *TASKS["b"]), "name must be text"),
        (lambda zoo: zoo.predict("aa", X), "Did you mean 'a'"),
        (lambda zoo: zoo.predict("a", X[0]), "a row per example"),
        (lambda zoo: zoo.evaluate({"a": TESTS["b"]}), "but the classes are"),
        (lambda zoo: ModelZoo().predict("a", X), "no tasks yet"),
        (lambda zoo: ModelZoo(replay=0), "replay must be above 0"),
        (lambda zoo: ModelZoo(patience=3), "Set validation"),
        (lambda zoo: ModelZoo(tasks_per_member=1).add_tasks(TASKS, members=3), "at least 4"),
        (lambda zoo: ModelZoo.load(FIXTURE, nn.Linear(2, FEATURES)), "do not fit"),
        (lambda zoo: ModelZoo.load(__file__), "was not saved by taskscope"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(call, message):
    zoo = grown("a", epochs=1)
    with pytest.raises(ts.InputError, match=message):
        call(zoo)

    assert zoo.members == (("a",),)
    assert zoo.tasks == ("a",)
