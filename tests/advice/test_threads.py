"""Large fits and predictions use several threads, and give what one thread gives."""

import threading

import pandas as pd
import pytest
from joblib import cpu_count
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import taskscope as ts
from taskscope.core.blas import one_blas_thread, spare_threads
from taskscope.data.tasks import sampling
from taskscope.engine import fitting
from taskscope.engine.summing import Summing
from tests.advice.made import table


def record_threads(monkeypatch, owner, name):
    """The threads in which `name` is called from now on."""
    seen, original = set(), getattr(owner, name)

    def recorded(*args, **options):
        seen.add(threading.get_ident())
        return original(*args, **options)

    monkeypatch.setattr(owner, name, recorded)
    return seen


@pytest.mark.parametrize("step", [(fitting.Fit, "designs"), (Summing, "__call__")])
def test_two_threads_give_the_advice_of_one(monkeypatch, step):
    monkeypatch.setattr(sampling, "_ROWS_OF_ALL_SOURCES", 600)
    monkeypatch.setattr(sampling, "_CHUNK_CELLS", 3000)
    target, sources, unseen = table(520, 0), [table(2500, 1)], table(100, 2)
    seen = record_threads(monkeypatch, *step)
    one = ts.advise(target, sources, label="y", jobs=1)
    assert len(seen) == 1
    two = ts.advise(target, sources, label="y", jobs=2)
    assert len(seen) > 1
    pd.testing.assert_frame_equal(two.sources, one.sources, check_exact=True)
    assert_array_equal(two.model.predict(unseen), one.model.predict(unseen))


def test_many_rows_are_predicted_as_few_are_on_any_number_of_threads():
    model, rows = ts.advise(table(40, 0), [table(300, 1)], label="y").model, table(12_000, 2)
    with threadpool_limits(1):
        alone = model.predict(rows)
    with threadpool_limits(2):
        assert_array_equal(model.predict(rows), alone)
    assert_allclose(alone[::40], model.predict(rows[::40]), atol=1e-4)


@pytest.mark.parametrize(
    ("limit", "jobs", "expected"), [(1, None, 1), (2, None, min(2, cpu_count())), (1, 3, 3)]
)
def test_the_default_keeps_to_the_limit_on_linear_algebra(limit, jobs, expected):
    with threadpool_limits(limit), one_blas_thread(jobs):
        assert spare_threads.get() == expected
    assert spare_threads.get() == 1
