import numpy as np
import pytest
import scipy.linalg
import torch
from numpy.testing import assert_allclose
from torch import nn

import taskscope as ts
from taskscope.neural.groups.tuning import fisher_diagonal
from taskscope.neural.training.reading import as_rows
from tests.neural import hub

RNG = np.random.default_rng(0)
TURN = np.linalg.qr(RNG.normal(size=(5, 5)))[0]
OLD = RNG.normal(size=(400, 5)) * [3, 2, 0.1, 0.1, 0.1] @ TURN  # two stiff directions
NEW = RNG.normal(size=(60, 5))
START, WANTED = RNG.normal(size=(2, 5))


def linear():
    model = nn.Linear(5, 1, bias=False).double()
    model.weight.data = torch.tensor(START[None])
    return model


@pytest.fixture(scope="module")
def tuned():
    data, options = (NEW, NEW @ WANTED), {"steps": 150, "lr": 0.1, "pull": 0.1}
    return ts.neural.fine_tune(
        linear(), data, protect=2, reference=(OLD, OLD @ START), validation=data, **options
    )


def test_a_linear_model_reaches_the_best_weights_outside_the_stiff_directions(tuned):
    sloppy = scipy.linalg.eigh(OLD.T @ OLD)[1][:, :3]
    Z = NEW @ sloppy
    step = np.linalg.solve(Z.T @ Z / 60 + 0.1 * np.eye(3), Z.T @ NEW @ (WANTED - START) / 60)
    moved = tuned.model.weight.detach().numpy()[0] - START

    assert_allclose(moved, sloppy @ step, atol=2e-3)
    assert_allclose(moved, sloppy @ sloppy.T @ moved, atol=1e-6)


def test_the_trade_off_has_the_losses_of_each_methods_closed_form(tuned, tmp_path):
    table = tuned.trade_off.set_index("method")
    diagonal = (OLD**2).mean(axis=0) / (OLD**2).mean()
    for method, penalty in {"plain": np.zeros(5), "pull": np.ones(5), "EWC": diagonal}.items():
        gram = NEW.T @ NEW / 60
        moved = np.linalg.solve(gram + 0.1 * np.diag(penalty), gram @ (WANTED - START))
        assert table.loc[method, "old_loss"] == pytest.approx(np.mean((OLD @ moved) ** 2) / 2, 0.01)

    assert table.loc["protected", "old_loss"] < 0.05 * table.loc["EWC", "old_loss"]
    assert "Diagonal EWC" in ts.write_report(tuned, tmp_path / "page.html").read_text("utf-8")


def test_the_diagonal_of_a_classifiers_fisher():
    X = torch.tensor(NEW[:, :2] * [1, 3]).repeat(8, 1)
    model = nn.Linear(2, 3, bias=False).double()
    model.weight.data = torch.tensor([[1.0, 0], [0, 0.3], [-1, 0]]).double()
    p = model(X).softmax(1).detach()
    expected = ((p * (1 - p)).T @ X**2).flatten()
    found = fisher_diagonal(model, as_rows((X, torch.zeros(480).long()), ""), 0)

    assert_allclose(found, expected / expected.mean(), rtol=0.3)


def test_an_adapter_of_a_language_model_stays_out_of_the_stiff_directions():
    model = hub.lora()
    new, old = (hub.loader(8, seed, hub.language_collator) for seed in (0, 1))
    options = {"validation": new, "pull": 0.01, "steps": 5, "lr": 0.01}
    tuned = ts.neural.fine_tune(model, new, protect=3, reference=old, **options)
    before, after = (
        torch.cat([w.detach().flatten() for w in m.parameters() if w.requires_grad])
        for m in (model, tuned.model)
    )

    assert tuned.is_adapted
    assert ts.neural.spectrum(model, old, top=3).overlap((after - before).numpy()).value < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protect": 2}, "Give them as reference"),
        ({"protect": 5, "reference": (OLD, OLD[:, 0])}, "leaves none to learn in"),
        ({"protect": 0, "reference": (OLD, OLD[:, 0])}, "protect must be at least 1"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ts.InputError, match=message):
        ts.neural.fine_tune(linear(), (NEW, NEW @ WANTED), **options)
