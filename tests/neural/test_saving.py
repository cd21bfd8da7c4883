import dataclasses
import json
from pathlib import Path

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import taskscope as ts
from taskscope import neural
from taskscope.neural.training.context import seeded
from taskscope.neural.training.losses import predict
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


def answers(result):
    """What the result's networks say about a few rows."""
    if isinstance(result, neural.ConditionalFlow):
        return result.encode(X[:3], Y[:3]).tolist()
    if isinstance(result, neural.ModelZoo):
        return result.predict_proba("a", X[:3]).tolist()
    if isinstance(result, neural.Certificate):
        return [predict(result.mean_network(), X[:3]).tolist()]
    return [predict(one, X[:3]).tolist() for one in networks_of(result)]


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


STORED = Path(__file__).parents[1] / "fixtures" / "neural-2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
KEPT = [*RESULTS, "flow", "shared", "zoo", "certificate", "fitted"]


def reopened(name, path):
    return neural.load(path, RESULTS.get(name, (None, network))[1]())


@pytest.mark.parametrize("name", KEPT)
def test_every_kind_of_result_of_release_2_opens_whole(name):
    result, expected = reopened(name, STORED / f"{name}.safetensors"), EXPECTED[name]

    if expected["figures"] is not None:
        assert result.to_dict().items() >= expected["figures"].items()
    for ours, theirs in zip(answers(result), expected["outputs"], strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def rewritten(name, path, change):
    """A valid safetensors file, whose header or tensors `change` has edited."""
    with safetensors.safe_open(STORED / f"{name}.safetensors", "pt") as file:
        header = json.loads(file.metadata()["taskscope"])
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    change(header, tensors)
    safetensors.torch.save_file(tensors, path, {"taskscope": json.dumps(header)})
    return path


def places(value):
    """Each container in some JSON, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("name", KEPT)
def test_wrong_content_anywhere_is_a_clear_error_or_harmless(name, tmp_path):
    rng, refused = np.random.default_rng(0), 0

    def change(header, _):
        found = list(places(header))
        holder, key = found[rng.integers(len(found))]
        holder[key] = [None, "U999999999", 10**11, -1, {"list": []}][rng.integers(5)]

    for _ in range(25):
        try:
            reopened(name, rewritten(name, tmp_path / "file", change))
        except ts.InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("prior", "in_features", 10**11, "describes [0-9,]+ weights, and holds fewer"),
        ("flow", "hidden", 10**10, "describes [0-9,]+ weights, and holds fewer"),
        ("entropy", "gradients", "many", "gradients: Input should be a valid integer"),
        ("fitted", "kind", "ranking", "kind: Input should be 'classification'"),
        ("zoo", "episode", 10**10, "episode do not fit"),
        ("shared", "kept", None, "kept: Input should be"),
    ],
)
def test_a_file_is_checked_against_its_schema_and_its_size(name, key, value, message, tmp_path):
    def change(header, _):
        for holder, place in places(header):
            if isinstance(holder, list) and holder[place] == key:
                holder[1] = value

    with pytest.raises(ts.InputError, match=message):
        reopened(name, rewritten(name, tmp_path / "file", change))


def test_weights_that_are_not_numbers_are_refused(tmp_path):
    path = rewritten("fitted", tmp_path / "file", lambda _, tensors: tensors["0"].fill_(np.nan))

    with pytest.raises(ts.InputError, match="infinite or NaN"):
        neural.load(path, network)
