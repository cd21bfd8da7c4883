"""Where taskscope adds the head, a frame's columns are matched by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from torch import nn

import taskscope as ts
from taskscope import neural
from taskscope.neural.training.context import seeded

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
Y = (X["a"] > X["b"]).to_numpy().astype(int)
SWAPPED = X[["b", "a"]]
FITS = {
    "few-shot": lambda: neural.fit_few_shot((X, Y), method="initial"),
    "prior": lambda: neural.deep_reference_prior((X, Y), steps=20, particles=1),
    "iso": lambda: neural.iso_classification(
        (X, Y), (X, Y), source_steps=20, steps=2, stages=1, rounds=1
    ),
    "distance": lambda: neural.transfer_distance(
        (X, Y), (X, Y), labels="shared", repeats=1, steps=10, checkpoints=1, rounds=1
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_saved_result_predicts_a_frame_by_its_names(name, tmp_path):
    result = neural.load(FITS[name]().save(tmp_path / "result.safetensors"))
    right = result.predict(X.to_numpy())

    assert (result.predict(SWAPPED.to_numpy()) != right).any()
    assert_array_equal(result.predict(SWAPPED.assign(label=Y)), right)
    with pytest.raises(ts.InputError, match="lacks the columns 'b'"):
        result.predict(X.rename(columns={"b": "c"}))


def test_imprinting_matches_its_inputs_with_the_reference():
    with seeded(0):
        model = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 3))

    assert_array_equal(neural.imprint(model, (X, Y), SWAPPED), neural.imprint(model, (X, Y), X))


def test_adapting_matches_the_target_and_the_validation_with_the_source():
    options = {"source_auxiliary": X["a"], "target_auxiliary": X["a"], "steps": 3}
    plain, swapped = (
        neural.adapt_auxiliary((X, Y), rows, validation=(rows, Y), **options)
        for rows in (X, SWAPPED)
    )

    assert swapped.losses == plain.losses
