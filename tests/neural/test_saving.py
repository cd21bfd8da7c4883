import dataclasses
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from numpy.testing import assert_array_equal
from torch import nn

import taskscope as ts
from taskscope import neural
from taskscope.neural.training import predict, seeded
from tests.formats import recipes
from tests.neural import hub

X = torch.sin(torch.arange(240.0) ** 2).reshape(60, 4)
Y = (X[:, 0] > 0).long()
NAMES = np.array(["no", "yes"])[Y]
AGES = {"source_auxiliary": {"age": X[:, 1]}, "target_auxiliary": {"age": X[:, 1]}}
SHORT = {"steps": 2, "source_steps": 2, "stages": 1, "rounds": 1}


def network(seed=0):
    with seeded(seed):
        return nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))


def code(seed=0):
    with seeded(seed):
        return neural.Representation(network(seed), nn.Linear(1, 4), nn.Linear(1, 2))


RESULTS = {
    "few-shot": (lambda m: neural.fit_few_shot((X, NAMES), X, model=m, epochs=2), network),
    "prior": (
        lambda m: neural.deep_reference_prior(
            (X, NAMES), X, model=m, steps=2, validation=(X, NAMES)
        ),
        network,
    ),
    "entropy": (lambda m: neural.train_local_entropy((X, Y), model=m, steps=1), network),
    "auxiliary": (lambda m: neural.adapt_auxiliary((X, Y), X, trunk=m, steps=2, **AGES), network),
    "tuned": (
        lambda m: neural.fine_tune(
            m or nn.Linear(4, 2), (X, Y), pull=0.1, protect=1, reference=(X, Y), steps=2
        ),
        network,
    ),
    "surface": (
        lambda m: neural.free_energy(
            (X, NAMES),
            model=m,
            distortion_weights=1,
            classification_weights=2,
            steps=2,
            probe_steps=0,
        ),
        code,
    ),
    "iso": (lambda m: neural.iso_classification((X, NAMES), (X, Y), model=m, **SHORT), code),
    "distance": (
        lambda m: neural.transfer_distance(
            (X, Y),
            (X, NAMES),
            labels="disjoint",
            model=m,
            repeats=1,
            steps=2,
            checkpoints=1,
            rounds=1,
        ),
        network,
    ),
    "spectrum": (lambda m: neural.spectrum(network(), (X, Y), method="kronecker"), network),
    "episodes": (
        lambda m: neural.few_shot_episodes(
            (X, Y), model=m, methods={"a": {"epochs": 0}}, ways=2, episodes=2
        ),
        network,
    ),
    "evaluation": (
        lambda m: neural.ModelZoo(m, steps=1).add_task(3, X, Y).evaluate({3: (X, Y)}),
        network,
    ),
}


def networks_of(result):
    values = [getattr(result, field.name) for field in dataclasses.fields(result)]
    values += getattr(result, "_models", {}).values()
    return [value for value in values if isinstance(value, nn.Module)]


@pytest.mark.parametrize("own", [False, True], ids=["default", "own"])
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_whole(name, own, tmp_path):
    fit, build = RESULTS[name]
    result = fit(build() if own else None)
    path, state = result.save(tmp_path / "result.safetensors"), torch.get_rng_state()
    back = neural.load(path, build(seed=1) if own else None)

    assert torch.equal(state, torch.get_rng_state())
    assert type(back) is type(result)
    assert back.to_dict() == result.to_dict()
    for ours, theirs in zip(networks_of(back), networks_of(result), strict=True):
        assert_array_equal(predict(ours, X), predict(theirs, X))
    if hasattr(result, "predict"):
        assert_array_equal(back.predict(X), result.predict(X))
    if own and networks_of(result):
        with pytest.raises(ts.InputError, match="Pass the network"):
            neural.load(path)


def test_a_flow_comes_back_whole(tmp_path):
    flow = neural.ConditionalFlow(steps=3).fit(X, Y)

    assert_array_equal(neural.load(flow.save(tmp_path / "flow")).encode(X, Y), flow.encode(X, Y))


def frozen_bert():
    model = hub.bert()
    model.bert.embeddings.requires_grad_(False)
    return model


@pytest.mark.parametrize("name", ["shared", "zoo", "few-shot", "certificate"])
def test_files_leave_out_a_frozen_base_and_find_it_again(name, tmp_path):
    model, data, path = frozen_bert(), hub.loader(), tmp_path / "result"
    given = model.bert if name in ("shared", "zoo") else model
    options = {
        "initial": frozen_bert(),
        "independent": True,
        "method": "axes",
        "steps": 1,
        "draws": 4,
    }
    result = {
        "shared": lambda: neural.train_shared(data, trunk=given, epochs=1),
        "zoo": lambda: neural.ModelZoo(given, steps=2).add_task("a", data),
        "few-shot": lambda: neural.fit_few_shot(data, model=given, epochs=1),
        "certificate": lambda: neural.certify(given, data, attempts=99, **options),
    }[name]()
    result.save(path)
    asked = ("a", data) if name == "zoo" else (data,)

    assert (
        model.bert.embeddings.word_embeddings.weight[:3].numpy().tobytes() not in path.read_bytes()
    )
    assert_array_equal(neural.load(path, given).predict(*asked), result.predict(*asked))


@pytest.mark.parametrize("family", ["bert", "gpt"])
def test_frozen_layers_that_the_checkpoint_lacked_are_saved(family, tmp_path):
    base = hub.bert().bert if family == "bert" else hub.gpt().transformer
    base.pooler = None
    for weight in base.parameters():
        weight.data += 0.01  # as after pretraining, no bias is zero
    base.save_pretrained(tmp_path / "base")

    def build():
        model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
        adapter = peft.LoraConfig(r=1, task_type="SEQ_CLS", fan_in_fan_out=family == "gpt")
        return peft.get_peft_model(model, adapter)

    fit = neural.train_local_entropy(hub.loader(), model=build(), epochs=1, inner_steps=2)
    path = fit.save(tmp_path / "fit")

    assert_array_equal(neural.load(path, build).outputs(hub.loader()), fit.outputs(hub.loader()))
    assert (
        base.get_input_embeddings().weight[:3].detach().numpy().tobytes() not in path.read_bytes()
    )


def test_other_files_are_named(tmp_path):
    path = neural.fit_few_shot((X, Y), model=network(), epochs=1, checkpoint=tmp_path / "run").save(
        tmp_path / "fit"
    )

    with pytest.raises(ts.InputError, match="do not fit this model"):
        neural.load(path, nn.Linear(4, 2))
    with pytest.raises(ts.InputError, match="make the same call again"):
        neural.load(tmp_path / "run")
    with pytest.raises(ts.InputError, match="missing, damaged"):
        neural.load(tmp_path)


def test_a_file_of_format_2_opens():
    path = Path(__file__).parents[1] / "fixtures" / "few-shot-2.safetensors"
    classifier = neural.load(path, recipes.frozen_network)

    assert_array_equal(classifier.predict(recipes.X), recipes.few_shot().predict(recipes.X))
