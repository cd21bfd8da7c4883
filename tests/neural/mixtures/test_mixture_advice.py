import copy
import dataclasses
import json
import shutil

import datasets
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader

import taskscope as ts
from taskscope import neural
from taskscope.neural.mixtures import runs
from taskscope.neural.mixtures.corpora import Corpus, mixed_batches, mixed_loss
from taskscope.neural.training.losses import mean_loss, predict, supervised_loss
from taskscope.neural.training.optimizers import Training
from taskscope.neural.training.reading import as_rows
from tests.neural import hub
from tests.neural import test_saving as stored
from tests.neural.sharing.related import narrow, task

QUICK = {"model": lambda: nn.Linear(20, 2), "steps": 24, "lr": 0.1}


def signs(rows, seed, direction=0):
    X, y = task(rows, seed, direction=direction)
    return X, (y == "yes").astype(int)


@pytest.fixture(scope="module")
def advice():
    X, y = signs(400, 2)
    sources = {"same": signs(400, 1), "<flipped>": (X, 1 - y)}
    return neural.advise(signs(40, 0), sources, validation=signs(200, 3), **QUICK)


def test_a_sound_source_is_used_and_a_spoiled_one_dropped(advice):
    test = signs(1000, 9)
    alone = neural.advise(signs(40, 0), validation=signs(200, 3), **QUICK).model
    gain = 1 - mean_loss(advice.model.module, test) / mean_loss(alone.module, test)

    assert isinstance(advice, ts.Advice)
    assert advice.sources[["action", "verdict"]].to_numpy().tolist() == [
        ["use", "helps"],
        ["drop", "hurts"],
    ]
    assert advice.mixture.sum() == pytest.approx(1)
    assert 0 < advice.gain[1] < gain < advice.gain[2]
    assert (advice.model.predict(test[0]) == test[1]).mean() > 0.9
    assert len(advice.runs) == 2 * 2 + 4 - 1


def without_dropout(model):
    for module in model.modules():
        module.p = 0.0
    return model


def by_the_trainer(model, advice, rows, collator, folder):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, **quiet, **advice.training_arguments)
    transformers.Trainer(model, arguments, collator, rows).train()
    return model.eval()


@pytest.mark.parametrize("form", ["hub dataset", "loader", "encoding", "stream"])
def test_the_trainer_reproduces_the_advised_model_also_from_a_sorted_source(form, tmp_path):
    rows = hub.sentences(6, 0), sorted(hub.sentences(300, 1), key=lambda row: row["label"])
    target, source = {
        "hub dataset": lambda: map(datasets.Dataset.from_list, rows),
        "loader": lambda: (DataLoader(one, 8, True, collate_fn=hub.collator) for one in rows),
        "encoding": lambda: map(hub.collator, rows),
        "stream": lambda: (rows[0], hub.Stream(hub.sentences(100, 1))),
    }[form]()
    model, test = without_dropout(hub.bert()), hub.collator(hub.sentences(40, 2))
    options = {"steps": 40, "batch_size": 8, "lr": 0.02}
    advice = neural.advise(target, {"s": source}, model=model, runs=4, validation=test, **options)
    mixed = advice.dataset(target, {"s": source})
    collator = None if form == "encoding" else hub.collator
    again = by_the_trainer(copy.deepcopy(model), advice, mixed, collator, tmp_path)

    assert advice.mixture["s"] > 0.3
    assert isinstance(mixed, datasets.Dataset) == (form == "hub dataset")
    assert_allclose(predict(again, test), predict(advice.model.module, test), atol=2e-3)
    with pytest.raises(ts.InputError, match="must be the 6 rows"):
        advice.dataset(rows[0][:5], {"s": source})

    # Stopping early leaves the rate above 0, which the Trainer must follow too, in any one form.
    if form == "loader":
        tasks, early = {"target": target, "s": source}, dataclasses.replace(advice, steps=20)
        ours = runs.MixtureRuns(tasks, model, Training(**options), validation=test).final
        expected = ours(advice.mixture.to_numpy(), 20, None)["model"].module
        mixed = early.dataset(target, {"s": source})
        theirs = by_the_trainer(model, early, mixed, collator, tmp_path)
        assert_allclose(predict(theirs, test), predict(expected, test), atol=2e-3)


def test_networks_that_do_not_train_show_no_gain_and_use_no_source():
    advice = neural.advise(signs(40, 0), {"s": signs(400, 1)}, **QUICK | {"lr": 1e-9})
    row = advice.sources.loc["s"]

    assert (row.action, row.verdict, advice.uses_sources) == ("drop", "negligible", False)
    assert_allclose([row.low, row.high], 0, atol=1e-5)


@pytest.mark.parametrize(("steps", "lr", "warned"), [(8, 0.01, True), (200, 0.3, False)])
def test_a_best_step_that_is_the_last_is_warned_of(steps, lr, warned):
    data = {"validation": task(200, 1, "noise") if steps > 8 else signs(200, 1)}
    advice = neural.advise(signs(40, 0), **data, **QUICK | {"steps": steps, "lr": lr})

    assert ("still_improving" in [warning.code for warning in advice.warnings]) == warned


def test_prompts_and_completions_are_mixed():
    def rows(answer, count, first):
        made = [
            {"prompt": f"{k % 20} {k // 20}", "completion": f" {answer} "} for k in range(count)
        ]
        return datasets.Dataset.from_list(made[first:])

    sources = {"same": rows(7, 200, 100), "other": rows(9, 300, 200)}
    options = {"tokenizer": hub.tokenizer(), "steps": 10, "lr": 0.05, "runs": 5}
    advice = neural.advise(rows(7, 24, 0), sources, model=hub.gpt(), **options)

    assert advice.sources.loc["other", ["action", "verdict"]].to_list() == ["drop", "hurts"]
    assert advice.dataset(rows(7, 24, 0), sources).column_names == ["prompt", "completion"]


def test_the_runs_of_a_checkpoint_of_release_2_are_not_made_again(tmp_path):
    path = shutil.copy(stored.STORED / "mixture-runs.safetensors", tmp_path)
    X, y, options = stored.X, stored.Y, {"steps": 8, "lr": 0.05, "runs": 5, "checkpoint": path}
    advice = neural.advise((X[:30], y[:30]), [(X[30:], y[30:])], model=stored.network(), **options)

    assert advice.run_losses[:2].to_numpy().tolist() == stored.EXPECTED["mixture-runs"][:2]


def test_it_prints_saves_and_loads(advice, tmp_path, run_cli):
    folder, X = advice.save(tmp_path / "advice"), signs(5, 3)[0]
    (tmp_path / "new.csv").write_text("a\n1\n")
    saved = json.loads((folder / "advice.json").read_text())

    assert "<flipped>" in repr(advice)
    assert "&lt;flipped&gt;" in advice._repr_html_()
    assert "All runs" in (folder / "report.html").read_text("utf-8")
    assert saved["provenance"]["options"]["lr"] == QUICK["lr"]
    assert len({saved["provenance"]["inputs"][name] for name in advice.mixture.index}) == 3
    assert saved["card"]["metrics"][advice.metric]["value"] == advice.scores["value"]["advised"]
    assert saved["mixture"] == advice.mixture.to_dict()
    assert saved["runs"]["losses"] == advice.run_losses.to_numpy().tolist()
    assert_array_equal(neural.load(folder).predict_proba(X), advice.model.predict_proba(X))
    assert "neural.load" in run_cli("predict", str(folder), str(tmp_path / "new.csv"))[2]


def counting(rows, seed, first=1):
    """Sequences that count round ten tokens, from `first` on."""
    rng = np.random.default_rng(seed)
    made = [(rng.integers(10) + np.arange(rng.integers(5, 10))) % 10 for _ in range(rows)]
    examples = [{"input_ids": (ids + first).tolist()} for ids in made]
    return DataLoader(examples, 16, shuffle=True, collate_fn=hub.language_collator)


def test_a_language_model_with_an_adapter_learns_from_the_corpus_like_its_own(tmp_path, capsys):
    model = hub.lora(32)
    sources = {"same": counting(60, 1), "foreign": counting(60, 2, first=15)}
    options = {"validation": counting(40, 3), "steps": 40, "lr": 0.03, "runs": 5}
    advice = neural.advise(counting(2, 0), sources, model=model, **options)
    folder, test = advice.save(tmp_path), counting(40, 4)

    assert capsys.readouterr().err.startswith("Up to 5 runs of 40 steps at a rate of 0.03: ")
    assert advice.sources["action"].to_dict() == {"same": "use", "foreign": "drop"}
    assert mean_loss(advice.model.module, test) < 0.95 * mean_loss(model, test)
    assert (folder / "network.safetensors").stat().st_size < 8000
    assert mean_loss(neural.load(folder, model).module, test) == pytest.approx(
        mean_loss(advice.model.module, test)
    )


@pytest.mark.parametrize("form", hub.FORMS)
def test_every_form_of_data_gives_the_same_held_out_losses(form):
    def losses(data):
        training = Training(steps=1, batch_size=48, lr=0.01)
        model = without_dropout(hub.bert())  # its masks would depend on the padding
        tasks = {"target": data, "source": hub.FORMS[form]()}
        made = runs.MixtureRuns(tasks, model, training, validation=hub.loader(seed=1))
        return made.losses(np.array([0.5, 0.5])).scoring

    assert_allclose(losses(hub.FORMS[form]()), losses(hub.loader()), atol=2e-3)


def test_batches_have_the_shares_and_their_loss_is_the_mean_over_tokens():
    corpora = [Corpus(str(k), as_rows((np.full((9, 1), k),) * 2, ""), 9) for k in range(3)]
    batches = mixed_batches(corpora, np.array([0.7, 0.25, 0.05]), 8, 5, 0)
    model, parts = hub.gpt(), [hub.language_collator(hub.sentences(n, n)) for n in (2, 5)]
    whole = hub.language_collator(hub.sentences(2, 2) + hub.sentences(5, 5))

    assert torch.cat([X for ((X, _),) in batches]).flatten().bincount().tolist() == [28, 10, 2]
    assert_allclose(
        mixed_loss(supervised_loss)(model, parts).item(), model(**whole).loss.item(), 1e-5
    )


def test_a_copy_of_a_target_with_random_labels_earns_nothing():
    X, y = task(60, 0, "noise")
    advice = neural.advise((X, y), {"copy": (X, y)}, **QUICK | {"runs": 4})

    assert "overlap" in [warning.code for warning in advice.warnings]
    assert advice.run_losses.min(axis=None) > 0.55


def test_no_run_trains_on_a_held_out_group():
    trained, scored = set(), set()

    def loss(model, batch):
        (trained if model.training else scored).update(batch[0][:, 0].long().tolist())
        return supervised_loss(model, batch)

    data = {"target": signs(40, 0), "source": signs(40, 1)}
    for X, _ in data.values():
        X[:, 0] = np.arange(40) // 2
    group = dict.fromkeys(data, np.arange(40) // 2)
    made = runs.MixtureRuns(data, nn.Linear(20, 2), Training(steps=3), group, loss=loss)
    made.losses(np.ones(2) / 2)

    assert len(scored) == 5
    assert trained == set(range(20)) - scored


def test_a_stream_is_read_only_as_far_as_a_run_needs():
    stream = hub.Stream(list(zip(*map(torch.tensor, signs(5000, 1)), strict=True)))
    options = QUICK | {"runs": 4, "steps": 4, "batch_size": 8}
    advice = neural.advise(signs(40, 0), {"long": DataLoader(stream, 8)}, **options)

    assert stream.read < 200
    assert [note.code for note in advice.notes] == ["long_stream"]


def test_finished_runs_are_not_made_again(tmp_path, monkeypatch):
    def advised(**options):
        options = QUICK | {"steps": 8, "checkpoint": tmp_path / "runs"} | options
        return neural.advise(signs(40, 0), [signs(40, 1)], **options).to_dict()

    first, lengths, train = advised(), [], runs.train
    monkeypatch.setattr(runs, "train", lambda *a, **k: lengths.append(k["steps"]) or train(*a, **k))

    assert advised() == first
    assert lengths == [1, 1, 4, first["steps"]]  # to check and time the tasks, and the final model
    with pytest.raises(ts.InputError, match="other data or other settings"):
        advised(lr=0.2)


def test_a_rate_that_only_does_harm_is_reported():
    model = neural.advise(signs(400, 5), **QUICK).model.module
    advice = neural.advise(signs(40, 0), model=model, lr=30, steps=2, weight_decay=0)

    assert "no_progress" in [warning.code for warning in advice.warnings]


def test_a_budget_also_serves_a_trunk_with_a_head_for_each_task(capsys):
    sources = {"good": task(600, 1, "grade"), "rival": task(3000, 2, direction=1)}
    advice = neural.advise(task(60, 0), sources, trunk=narrow, runs=6, lr=0.05, epochs=12, folds=3)
    X, y = task(1000, 9)

    assert capsys.readouterr().err.startswith("Up to 6 runs of 12 epochs")
    assert advice.sources.loc["good", "action"] == "use"
    assert list(advice.provenance["inputs"]) == ["target", "good", "rival"]
    assert advice.model.weights["good"] == pytest.approx(advice.sources.loc["good", "weight"])
    assert (advice.model.predict(X) == y).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 3}, "runs must be at least 4"),
        ({"trunk": narrow}, "trunk is for a trunk with a head per task"),
        ({"model": None, "loss": supervised_loss}, "loss needs a whole network"),
        ({"loss": "mse"}, "loss must be a function"),
        ({"loss": lambda model, batch: supervised_loss(model, batch) - 9}, "loss is negative"),
        ({"group": np.arange(40) % 4}, "independent rows or groups to hold out"),
        ({"model": nn.Linear(3, 2)}, "cannot take inputs"),
        ({"sources": {"wide": (np.ones((9, 21)), [0, 1, 0] * 3)}}, "In 'wide': .*cannot take"),
        ({"sources": {"none": (np.ones((0, 20)), [])}}, "In 'none': X has no rows"),
        ({"sources": {"many": (np.ones((9, 20)), [7] * 9)}}, "In 'many': There is a label 7"),
    ],
)
def test_mistakes_are_explained(options, message):
    options = {**QUICK, "sources": [signs(40, 1)], **options}
    with pytest.raises(ts.InputError, match=message):
        neural.advise(signs(40, 0), options.pop("sources"), **options)
