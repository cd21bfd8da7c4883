"""Every entry point takes Hugging Face's models and batches."""

import collections
import copy

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader

import taskscope as ts
from taskscope import neural
from taskscope.neural.training.losses import Scorer, mean_loss, predict
from taskscope.neural.training.reading import as_rows
from tests.neural import hub


def one_at_a_time(model, examples):
    """Without any padding, so that no mask is needed."""
    with torch.no_grad():
        return [model(torch.tensor([one["input_ids"]])) for one in examples]


@pytest.mark.parametrize("form", hub.FORMS)
@pytest.mark.parametrize(
    "make", [hub.bert, lambda: hub.gpt(transformers.GPT2ForSequenceClassification)]
)
def test_every_form_of_data_gives_the_outputs_of_unpadded_rows(form, make):
    model, order = make(), torch.tensor([20, 3, 11, 0])
    expected = torch.cat([out.logits for out in one_at_a_time(model, hub.sentences())])

    assert_allclose(predict(model, hub.FORMS[form]()), expected, atol=1e-5)
    assert_allclose(
        predict(model, as_rows(hub.FORMS[form](), "")[order]), expected[order], atol=1e-5
    )


@pytest.mark.parametrize("form", hub.FORMS)
def test_a_shared_trunk_learns_from_every_form_and_averages_under_the_mask(form):
    data = hub.FORMS[form]()
    network = neural.train_shared(
        data, [data], trunk=hub.bert().bert, epochs=3, lr=0.03, validation=0
    )
    states = one_at_a_time(network.module.trunk, hub.sentences())
    logits = network.module.heads[0](torch.cat([s.last_hidden_state.mean(1) for s in states]))

    assert_allclose(network.predict_proba(data), logits.softmax(1).detach(), atol=1e-5)
    assert (network.predict(hub.loader(seed=1)) == np.arange(24) % 2).mean() > 0.9


def test_left_padding_stays_on_the_left():
    batches = [hub.collator(hub.sentences()[k : k + 3], "left") for k in (0, 3, 6)]
    mask = as_rows(batches, "").load()["attention_mask"]

    assert mask[:, -1].all()
    assert mask.sum(1).tolist() == [len(one["input_ids"]) for one in hub.sentences()[:9]]


def calls(model, trunk, data, other):
    """Each entry point, and a function from its result to something that it computed."""
    unlabeled = hub.collator([{"input_ids": one["input_ids"]} for one in hub.sentences()])
    ages = {"age": np.arange(24.0)}
    auxiliary = {"source_auxiliary": ages, "target_auxiliary": ages, "steps": 2}
    prior = {"steps": 2, "particles": 2, "unlabeled_batch_size": 8, "validation": other}
    return {
        "advise": lambda: neural.advise(
            data, [other], trunk=trunk, epochs=1, folds=2
        ).model.predict_proba(data),
        "zoo": lambda: (
            neural.ModelZoo(trunk, steps=2, replay=0.5)
            .add_task("a", data)
            .add_task("b", other)
            .predict_proba("a", data)
        ),
        "few-shot": lambda: neural.fit_few_shot(
            data, unlabeled, model=model, method="transductive", epochs=1
        ).predict_proba(data),
        "episodes": lambda: (
            neural.few_shot_episodes(
                data, trunk=trunk, methods={"a": {"epochs": 1}}, ways=2, queries=3, episodes=2
            ).hardness
        ),
        "hardness": lambda: neural.episode_hardness(data, other, trunk=trunk),
        "pretrain": lambda: predict(neural.pretrain_backbone(data, model=model, steps=2), data),
        "prior": lambda: neural.deep_reference_prior(
            data, unlabeled, source=other, model=model, **prior
        ).predict_proba(data),
        "entropy": lambda: neural.train_local_entropy(
            data, model=model, steps=1, inner_steps=2
        ).outputs(data),
        "fine-tune": lambda: list(neural.fine_tune(model, data, pull=0.1, steps=2).losses.values()),
        "auxiliary": lambda: predict(
            neural.adapt_auxiliary(data, unlabeled, trunk=trunk, **auxiliary).model, data
        ),
        "spectrum": lambda: neural.spectrum(model, data, top=2).eigenvalues,
        "kronecker": lambda: neural.spectrum(model, data, top=2, method="kronecker").eigenvalues[
            :2
        ],
        "activations": lambda: (
            neural.spectrum(model, data, "activations", method="exact").eigenvalues
        ),
        "certify": lambda: (
            neural.certify(model, data, method="axes", steps=1, draws=4, attempts=99).mean_error
        ),
        "imprint": lambda: neural.imprint(model, data, other),
        "rank": lambda: neural.rank_encoders({"a": model, "b": trunk}, data)["logme"],
        "task2vec": lambda: neural.task2vec(model, data),
    }


@pytest.mark.parametrize("name", calls(*[None] * 4))
def test_what_lies_under_the_mask_changes_nothing(name):
    def scrambled(examples):
        batch = hub.collator(examples)
        batch["input_ids"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, 7)
        return batch

    model = hub.bert()
    before = copy.deepcopy(model.state_dict())
    found = [
        calls(model, model.bert, hub.loader(collate=c), hub.loader(seed=1, collate=c))[name]()
        for c in (hub.collator, scrambled)
    ]

    assert np.isfinite(np.asarray(found[0])).all()
    assert_allclose(*found, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(model.state_dict(), before)


def test_a_mask_that_the_model_cannot_take_is_an_error():
    class Deaf(nn.Module):
        def forward(self, input_ids, scale=1):
            return input_ids.float()

    for model in (Deaf(), nn.Sequential(nn.Embedding(30, 2))):
        with pytest.raises(ts.InputError, match="attention_mask"):
            predict(model, hub.loader())


def test_methods_that_blend_inputs_ask_for_embeddings_and_take_one_field():
    images = [{"pixel_values": torch.eye(4)[k % 4] + k, "label": k % 2} for k in range(12)]

    assert neural.dataset_distance(images, DataLoader(images, 5)) == pytest.approx(0, abs=1e-6)
    with pytest.raises(ts.InputError, match="Give embeddings"):
        neural.free_energy(hub.loader())


def test_a_path_at_constant_loss_takes_and_predicts_a_dataset():
    images = [{"pixel_values": torch.eye(4)[k % 4] + k / 9, "label": k % 2} for k in range(12)]
    X = torch.stack([one["pixel_values"] for one in images])
    options = {"source_steps": 2, "stages": 1, "rounds": 1, "steps": 2}
    path = neural.iso_classification(images, images, **options)
    expected = neural.iso_classification(*[(X, np.arange(12) % 2)] * 2, **options)

    assert_allclose(path.predict_proba(images), expected.predict_proba(X), rtol=1e-5)


def test_a_named_tuple_is_unwrapped():
    Output = collections.namedtuple("Output", "loss scores")
    model, X = nn.Linear(3, 2), torch.eye(3)
    expected = predict(model, X)
    model.register_forward_hook(lambda _, __, out: Output(None, out))

    assert_allclose(predict(model, X), expected)


def token_losses(model):
    examples = hub.sentences()
    return [
        nn.functional.cross_entropy(
            out.logits[0, 1:-1], torch.tensor(one["input_ids"][2:]), reduction="none"
        )
        for out, one in zip(one_at_a_time(model, examples), examples, strict=True)
    ]


@pytest.mark.parametrize("route", ["own loss", "logits only", "custom loss"])
def test_a_language_models_loss_is_the_mean_over_the_tokens_with_labels(route):
    class Bare(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, input_ids, attention_mask):
            return self.inner(input_ids, attention_mask=attention_mask).logits

    data, expected = hub.loader(collate=hub.language_collator), token_losses(hub.gpt())
    model = Bare(hub.gpt()) if route == "logits only" else hub.gpt()
    loss = (lambda model, batch: model(**batch).loss) if route == "custom loss" else None
    scores = Scorer(model, next(iter(data)), loss)(model, data)

    assert_allclose(scores.sums, [part.sum() for part in expected], rtol=1e-5)
    assert scores.mean == pytest.approx(float(torch.cat(expected).mean()), rel=1e-5)
    assert mean_loss(model, data) == pytest.approx(scores.mean, rel=1e-5)


def test_a_loss_of_the_models_own_is_used_where_it_is_no_cross_entropy():
    model, batch = hub.bert(3), hub.collator(hub.sentences())
    batch["labels"] = 0.9 * torch.eye(3)[batch["labels"]]  # soft labels, with binary cross-entropy
    own = float(model(**batch).loss.detach())

    assert Scorer(model, batch)(model, [batch]).mean == pytest.approx(own, rel=1e-5)
    assert [w.code for w in neural.spectrum(model, batch, top=1).warnings] == ["other_loss"]


@pytest.mark.parametrize("matrix", ["fisher", "hessian", "custom"])
def test_the_spectrum_of_an_adapter_is_that_of_its_weights_and_tokens(matrix):
    model = hub.lora().double().eval()
    model.set_attn_implementation("eager")
    weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
    start = torch.cos(torch.arange(32.0) ** 2).double()
    nn.utils.vector_to_parameters(start, weights.values())
    batch = hub.language_collator(hub.sentences(6))
    scored = batch["labels"][:, 1:] != -100

    def log_p(vector):
        parts = zip(weights.items(), vector.split([8, 24]), strict=True)
        values = {name: part.view_as(w) for (name, w), part in parts}
        logits = torch.func.functional_call(
            model, values, (), {"input_ids": batch["input_ids"]}
        ).logits
        return logits[:, :-1][scored].log_softmax(1)

    fixed, labels = log_p(start).detach().exp(), batch["labels"][:, 1:][scored]
    # The Fisher is the Hessian of the cross-entropy to the model's own predictions.
    wanted = fixed if matrix == "fisher" else torch.eye(30)[labels]
    dense = torch.autograd.functional.hessian(lambda v: -(wanted * log_p(v)).sum(1).mean(), start)
    data = DataLoader(hub.sentences(6), 4, collate_fn=hub.language_collator)
    options = (
        {"matrix": "hessian", "loss": lambda m, b: m(**b).loss}
        if matrix == "custom"
        else {"matrix": matrix}
    )
    found = neural.spectrum(model, data, top=3, **options)

    assert (found.dimension, found.rows) == (32, int(scored.sum()))
    assert_allclose(found.eigenvalues, torch.linalg.eigvalsh(dense).flip(0)[:3], rtol=1e-4)


def test_kronecker_factors_of_tokens_leave_out_the_padding():
    """With inputs of length 1, the factors' trace is the Fisher's: the mean of 1 - |p|^2."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Linear(30, 30, bias=False)

        def forward(self, input_ids, attention_mask):
            return self.table(torch.eye(30)[input_ids] * (100 - 99 * attention_mask[..., None]))

    data = hub.loader(200, collate=hub.language_collator)
    found = neural.spectrum(Model(), data, method="kronecker")

    assert found.trace == pytest.approx(1 - 1 / 30, rel=0.02)


def test_a_run_with_an_adapter_costs_the_adapter(tmp_path):
    model, data = hub.lora(64), hub.loader(collate=hub.language_collator)
    tuned = neural.fine_tune(model, data, validation=data, pull=0, steps=10, lr=0.01)
    path, run = tuned.save(tmp_path / "tuned"), tmp_path / "run"
    neural.train_local_entropy(data, model=model, steps=1, inner_steps=2, checkpoint=run)
    base = sum(weight.nbytes for weight in model.parameters())

    assert tuned.is_adapted
    for ours, theirs in zip(tuned.model.parameters(), model.parameters(), strict=True):
        assert (ours.data_ptr() == theirs.data_ptr()) != theirs.requires_grad
    assert max(path.stat().st_size, run.stat().st_size) < base / 10
    assert mean_loss(neural.load(path, lambda: hub.lora(64)).model, data) == mean_loss(
        tuned.model, data
    )
    with torch.no_grad():
        model.get_input_embeddings().weight.mul_(1.01)
    with pytest.raises(ts.InputError, match="same pretrained model"):
        neural.load(path, model)
