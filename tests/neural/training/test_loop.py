import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from taskscope import InputError
from taskscope.neural.training.checkpoints import opened, state_bytes
from taskscope.neural.training.context import seeded
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.losses import mean_loss, predict
from taskscope.neural.training.networks import default_network, perceptron


def blobs(rows=96, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 4))
    return X, (X[:, 0] + X[:, 1] > 0).astype(int)


def noisy_network():
    with seeded(0):
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 2))


def same_state(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def test_a_linear_model_reaches_least_squares():
    X, _ = blobs()
    y = X @ [1, -2, 0, 3] + np.random.default_rng(1).normal(size=len(X))
    model = nn.Linear(4, 1, bias=False).double()
    train(model, (X, y), optimizer=lambda weights: torch.optim.SGD(weights, lr=0.3), steps=80)

    assert_allclose(model.weight.detach()[0], np.linalg.lstsq(X, y)[0], atol=1e-8)


@pytest.mark.parametrize("form", ["arrays", "dataset", "loader", "images"])
def test_default_networks_learn_from_every_form_of_data(form):
    X, y = blobs()
    X = X.reshape(-1, 2, 2).repeat(2, 1).repeat(2, 2) if form == "images" else X
    rows = TensorDataset(torch.tensor(X), torch.tensor(y))
    data = {"dataset": rows, "loader": DataLoader(rows, 32, shuffle=True)}.get(form, (X, y))
    model = default_network(X.shape[1:], 2)
    train(model, data, lr=0.01, epochs=12, batch_size=32)

    assert (predict(model, X).argmax(1).numpy() == y).mean() > 0.9


def test_the_seed_decides_the_run_and_the_global_generator_is_untouched():
    models = [noisy_network().eval() for _ in range(3)]
    before = torch.get_rng_state()
    for model, seed in zip(models, [1, 1, 2], strict=True):
        train(model, blobs(33), epochs=2, batch_size=16, seed=seed)

    assert same_state(models[0], models[1])
    assert not same_state(models[0], models[2])
    assert torch.equal(before, torch.get_rng_state())
    assert not models[0].training


def test_early_stopping_ends_on_the_best_weights():
    X, y = blobs()
    model = perceptron(4, 2)
    history = train(model, (X, y), validation=(X, 1 - y), patience=3, lr=0.01, epochs=50)

    assert history.stopped_early
    assert len(history.validation_loss) == history.best_epoch + 4
    assert mean_loss(model, (X, 1 - y)) == min(history.validation_loss)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    def interrupt(history):
        if history.steps == 8:
            raise KeyboardInterrupt

    options = {"epochs": 5, "batch_size": 32, "schedule": cosine, "validation": blobs(seed=1)}
    whole, resumed, path = noisy_network(), noisy_network(), tmp_path / "run.safetensors"
    expected = train(whole, blobs(), **options)
    with pytest.raises(KeyboardInterrupt):
        train(noisy_network(), blobs(), checkpoint=path, on_step=interrupt, **options)
    seen = []
    history = train(resumed, blobs(), checkpoint=path, on_step=seen.append, **options)

    assert len(seen) == 9
    assert history == expected
    assert same_state(whole, resumed)


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.safetensors"
    train(perceptron(4, 2), blobs(), epochs=1, checkpoint=path)
    before = path.read_bytes()

    with pytest.raises(InputError, match="different data set"):
        train(perceptron(4, 2), blobs(seed=1), checkpoint=path)
    with pytest.raises(InputError, match="different model"):
        train(perceptron(4, 3), blobs(), checkpoint=path)
    assert path.read_bytes() == before
    path.write_bytes(before[:200])
    with pytest.raises(InputError, match="damaged"):
        train(perceptron(4, 2), blobs(), checkpoint=path)


def test_state_with_shared_and_strided_tensors_comes_back_whole(tmp_path):
    weight = torch.arange(6.0).reshape(2, 3)
    (tmp_path / "s").write_bytes(state_bytes({0: weight, "t": (weight.T, [None, 0.5])}, kind="a"))
    with opened(tmp_path / "s", "a") as (_, state):
        pass

    assert torch.equal(state[0], weight)
    assert torch.equal(state["t"][0], weight.T)
    assert state["t"][1] == [None, 0.5]


def test_each_call_of_the_closure_takes_a_new_batch():
    class InnerLoop(torch.optim.SGD):
        def step(self, closure):
            return [closure() for _ in range(3)]

    def loss(model, batch):
        seen.append(int(batch[0]))
        return model.weight.sum()

    seen, model = [], nn.Linear(1, 1)
    batches = [(torch.tensor([index]),) for index in range(4)]
    history = train(model, batches, loss=loss, optimizer=InnerLoop(model.parameters()), epochs=1)

    assert seen == [0, 1, 2, 3, 0, 1]
    assert (history.steps, history.batches) == (2, 6)


def test_schedule_and_callbacks_steer_the_run():
    def watch(_):
        rates.append(optimizer.param_groups[0]["lr"])
        return len(rates) == 3

    rates, model = [], perceptron(4, 2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    train(model, blobs(), optimizer=optimizer, steps=4, schedule=lambda t: 1 - t, on_step=watch)

    assert_allclose(rates, [0.1, 0.075, 0.05])


def test_a_non_finite_loss_stops_before_it_spoils_the_weights():
    model = perceptron(4, 2)
    before = copy.deepcopy(model)
    with pytest.raises(InputError, match="became nan at step 1"):
        train(model, blobs(), loss=lambda model, batch: model(batch[0]).log().mean())

    assert same_state(model, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:, :3], y), r"inputs of shape \(96, 3\)"),
        (lambda X, y: (X, y[:5]), "96 and 5 rows"),
        (lambda X, y: (X, y + 1), "label 2, but the model has 2 classes"),
        (lambda X, y: (X, y / 1), "for classes, give integers"),
        (lambda X, y: (X, y.astype(str)), "y must be an array of numbers"),
        (lambda X, y: (np.where(X > 2, np.nan, X), y), "X has a missing or infinite value"),
        (lambda X, y: iter([(X, y)]), "only once"),
        (lambda X, y: [], "no batches"),
    ],
)
def test_bad_data_is_named(change, message):
    with pytest.raises(InputError, match=message):
        train(nn.Linear(4, 2), change(*blobs()))


def test_an_unknown_device_is_named():
    with pytest.raises(InputError, match="Cannot use device 'gpu'"):
        train(nn.Linear(4, 2), blobs(), device="gpu")
