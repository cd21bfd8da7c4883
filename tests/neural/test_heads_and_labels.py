"""Labels mean what the model's own library says. Its own loss and logits are the oracle."""

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import taskscope as ts
from taskscope import neural
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import Scorer, mean_loss
from taskscope.neural.training.reading import as_rows
from tests.neural import hub

QUICK = {"steps": 4, "lr": 0.02, "runs": 4}


def tokens(labels, rows=24, seed=0):
    with seeded(seed):
        ids = torch.randint(4, 20, (rows, 6))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels(ids)}


def own_hessian_top(model, batch):
    return neural.spectrum(model, batch, "hessian", 1, loss=lambda m, b: m(**b).loss).eigenvalues


@pytest.mark.parametrize("family", ["bart", "t5"])
@pytest.mark.parametrize(
    "labels",
    [lambda ids: ids.flip(1), lambda ids: ids[:, 2:] + 1, torch.clone],
    ids=["as long", "shorter", "copied"],
)
def test_an_encoder_decoder_is_scored_by_its_own_loss(family, labels):
    model, batch = hub.encoder_decoder(family), tokens(labels)
    own = model(**batch).loss.item()

    assert Scorer(model, batch)(model, [batch]).mean == pytest.approx(own, rel=1e-5)
    assert mean_loss(model, tuple(batch.values())) == pytest.approx(own, rel=1e-5)


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_an_encoder_decoder_is_advised_and_predicts_from_the_earlier_labels(family):
    target, source, held = (tokens(lambda ids: ids[:, :4].flip(1), seed=k) for k in range(3))
    model = hub.encoder_decoder(family)
    fitted = neural.advise(target, [source], model=model, validation=held, **QUICK).model

    assert_array_equal(fitted.predict(held), fitted.module(**held).logits.argmax(-1))
    with pytest.raises(ts.InputError, match="call its generate"):
        fitted.predict({"input_ids": held["input_ids"]})
    found = neural.spectrum(model, held, "hessian", 1).eigenvalues
    assert_allclose(found, own_hessian_top(model, held), rtol=1e-3)


def test_one_output_is_a_regression_also_for_whole_ratings():
    target, source = (tokens(lambda ids: 1 + ids[:, 0] % 5, seed=k) for k in range(2))
    advice = neural.advise(target, [source], model=hub.bert(1), **QUICK)
    outputs = advice.model.module(**target).logits.detach().ravel()
    tuned = neural.fine_tune(advice.model.module, source, pull=1, validation=target, steps=1)

    assert (advice.kind, advice.metric) == ("regression", "mse")
    assert_allclose(advice.model.predict(target), outputs, atol=1e-5)
    squares = (outputs - target["labels"]).square().mean().item()
    assert tuned.losses["no adaptation"] == pytest.approx(squares / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("dtype", "declared"), [(torch.float, None), (torch.long, "multi_label_classification")]
)
def test_a_multi_label_head_says_yes_or_no_to_each_label(dtype, declared, tmp_path):
    target, source = (tokens(lambda ids: (ids[:, :3] % 2).to(dtype), seed=k) for k in range(2))
    model = hub.bert(3, problem_type=declared)
    advice = neural.advise(target, [source], model=model, **QUICK)
    fitted = neural.load(advice.save(tmp_path), model)
    floats = target | {"labels": target["labels"].float()}
    own = advice.model.module(**floats)

    assert_allclose(fitted.predict_proba(target), own.logits.sigmoid().detach(), atol=1e-6)
    assert_array_equal(fitted.predict(target), own.logits > 0)
    scores = Scorer(fitted.module, target)(fitted.module, [target])
    assert scores.mean == pytest.approx(own.loss.item(), rel=1e-5)
    found = neural.spectrum(model, target, "hessian", 1).eigenvalues
    assert_allclose(found, own_hessian_top(model, floats), rtol=1e-3)


@pytest.mark.parametrize("kind", [transformers.GPT2LMHeadModel, transformers.BertForMaskedLM])
def test_a_language_model_is_no_regression_for_having_one_label_in_its_config(kind):
    config = hub.gpt().config if kind is transformers.GPT2LMHeadModel else hub.bert().config
    config.num_labels = 1
    model, batch = kind(config).eval(), tokens(torch.clone)

    assert Scorer(model, batch)(model, [batch]).mean == pytest.approx(model(**batch).loss.item())


def test_whole_numbers_for_each_output_of_a_plain_network_are_several_labels():
    with seeded(0):
        model, X = nn.Linear(4, 3), torch.randn(30, 4)
    y = (X[:, :3] > 0).long()
    own = functional.binary_cross_entropy_with_logits(model(X), y.float()).item()

    assert mean_loss(model, (X, y)) == pytest.approx(own)
    assert neural.advise((X, y), model=model, steps=2).model.predict(X).shape == (30, 3)


@pytest.mark.parametrize("form", [tuple, lambda pair: {"x": pair[0], "labels": pair[1]}])
def test_labels_keep_their_precision_beside_bfloat16_weights(form):
    model = nn.Linear(1, 1).bfloat16()
    nn.init.constant_(model.bias, 1000)
    data = form((torch.zeros(4, 1), torch.tensor([[998.5], [999.0], [1001.0], [1001.5]])))

    assert mean_loss(model, data) == pytest.approx(1.625)
    assert train(model, data, steps=1).train_loss == pytest.approx([1.625])


@pytest.mark.parametrize("flash", [False, True])
@pytest.mark.parametrize("ready", [False, True], ids=["loader", "list"])
def test_packed_sequences_score_as_each_does_alone(flash, ready):
    rows = [{"input_ids": one["input_ids"]} for one in hub.sentences()]
    packer = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=flash, return_seq_idx=flash
    )
    loader, model = DataLoader(rows, 8, collate_fn=packer), hub.gpt()
    data = list(loader) if ready else loader
    batches = list(as_rows(data, "rows").batches())
    each = [torch.tensor([one["input_ids"]]) for one in rows]
    alone = [model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in each]

    assert_allclose(Scorer(model, batches[0])(model, batches).sums, alone, rtol=1e-4)
    advice = neural.advise(data, [data], model=model, **QUICK)
    assert advice.rows == 24
    assert np.isfinite(advice.scores["value"]).all()


def test_floats_of_0_and_1_are_not_regressed_on_in_silence():
    with seeded(0):
        X, network = torch.randn(60, 4), nn.Linear(4, 3)
    data = X, (X[:, :3] > 0).float()
    with pytest.raises(ts.InputError, match="Give integers"):
        neural.fine_tune(network, data, steps=2)
    with pytest.raises(ts.InputError, match="Give integers"):
        neural.advise(data, {"more": (-X, 1 - data[1])}, model=network, **QUICK)
