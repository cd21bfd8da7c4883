import datasets
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import taskscope as ts
from taskscope import neural
from taskscope.neural.training.language import language_rows
from taskscope.neural.training.reading import as_rows
from tests.neural import hub

_ = -100
ASKED, ANSWERED = [{"role": "user", "content": "1 2"}], [{"role": "assistant", "content": "3"}]


@pytest.mark.parametrize(
    ("row", "ids", "labels"),
    [
        ({"prompt": "1 2", "completion": " 3 "}, [[1, 2, 3, 29]], [[_, _, 3, 29]]),
        ({"prompt": "1 2", "completion": "3 "}, [[1, 23, 29]], [[_, 23, 29]]),
        ({"prompt": ASKED, "completion": ANSWERED}, [[27, 1, 2, 28, 3]], [[_, _, _, _, 3]]),
        ({"text": "1 2 ", "label": 0}, [[1, 2, 29]], [[1, 2, 29]]),
        ({"messages": ASKED}, [[27, 1, 2]], [[27, 1, 2]]),
        ({"input_ids": [1, 2, 3], "completion_mask": [0, 0, 1]}, [[1, 2, 3]], [[_, _, 3]]),
        ({"input_ids": [1, 2, 3], "seq_lengths": [2, 1]}, [[1, 2], [3, 0]], [[1, 2], [3, _]]),
    ],
)
def test_the_rows_of_trl_are_tokenized_and_only_a_completion_is_scored(row, ids, labels):
    data = language_rows(datasets.Dataset.from_list([row]), hub.gpt(), hub.tokenizer())
    batch = as_rows(data, "rows").load()

    assert (batch["input_ids"].tolist(), batch["labels"].tolist()) == (ids, labels)


@pytest.mark.parametrize("build", [hub.lora, lambda: hub.encoder_decoder("t5")])
def test_prompts_and_completions_are_fine_tuned_on(build):
    rows = [{"prompt": f"{k} {k + 1}", "completion": " 7 8 "} for k in range(20)]
    options = {"pull": 0, "validation": rows[:5], "steps": 20, "lr": 0.05}
    tuned = neural.fine_tune(build, rows[5:], tokenizer=hub.tokenizer(), **options)

    assert tuned.losses[tuned.chosen] < 0.9 * tuned.losses["no adaptation"]
    with pytest.raises(ts.InputError, match="Give a tokenizer"):
        neural.fine_tune(build, rows)


def corpus(first, seed):
    """Sequences that count round ten tokens, from `first` on."""
    starts = np.random.default_rng(seed).integers(10, size=40)
    return [{"input_ids": ((k + np.arange(5 + k % 4)) % 10 + first).tolist()} for k in starts]


@pytest.fixture(scope="module")
def counter():
    options = {"pull": 0, "validation": corpus(1, 1), "steps": 30, "lr": 0.03}
    return neural.fine_tune(hub.gpt(), corpus(1, 0), **options).model


def test_the_language_model_that_knows_a_corpus_ranks_first(counter):
    ranks = neural.rank_encoders({"untrained": hub.gpt(), "trained": counter}, corpus(1, 2))

    assert (ranks.loc["trained"] > ranks.loc["untrained"]).all()


def test_a_language_model_is_ranked_for_classes_by_its_mean_state():
    model, batch = hub.gpt(), hub.collator(hub.sentences())
    mask = batch["attention_mask"]
    states = model.transformer(batch["input_ids"], attention_mask=mask).last_hidden_state
    means = ((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).detach()
    found = neural.rank_encoders({"gpt": model}, hub.loader()).loc["gpt", "logme"]

    assert found == pytest.approx(neural.logme(means, batch["labels"]), rel=1e-4)


def test_task2vec_puts_samples_of_one_corpus_together(counter):
    first, again, other = (
        neural.task2vec(counter, corpus(*one)) for one in ((1, 2), (1, 3), (15, 4))
    )

    assert neural.task2vec_distance(first, again) < neural.task2vec_distance(first, other) / 2


@pytest.mark.parametrize("form", ["encoding", "rows", "loader"])
def test_a_language_model_is_recorded_and_mapped_by_its_next_tokens(counter, form, tmp_path):
    rows = corpus(1, 5)[:6]
    inputs = {
        "encoding": hub.collator(rows, "left"),
        "rows": datasets.Dataset.from_list(rows),
        "loader": torch.utils.data.DataLoader(rows, 4, collate_fn=hub.collator),
    }[form]
    recorder = ts.Recorder(tmp_path / "run", inputs)
    recorder.record(hub.lora())
    neural.RecordingCallback(recorder)._record(counter, 1, writes=True)
    run, each = ts.read_run(tmp_path / "run"), [torch.tensor([row["input_ids"]]) for row in rows]
    own = sum(counter(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in each)

    assert_array_equal(run.steps, [0, 1])
    true = run.probabilities[1, np.arange(len(run.labels)), run.labels]
    assert_allclose(-np.log(true).sum(), own, rtol=1e-3)
    assert "progress" in repr(ts.map_runs([tmp_path / "run"]).to_dict())
