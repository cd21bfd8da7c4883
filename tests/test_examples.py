"""The examples in the docstrings of public names run, and print what they show."""

import doctest
import inspect

import numpy as np
import pytest

import taskscope as ts

PACKAGES = ts, ts.geometry, ts.neural, ts.subgroups, ts.theory
PUBLIC = [getattr(package, name) for package in PACKAGES for name in package.__all__]


@pytest.mark.parametrize(
    "named", [one for one in PUBLIC if ">>>" in (one.__doc__ or "")], ids=lambda one: one.__name__
)
def test_the_example_runs(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "ts": ts, named.__name__: named}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(named), names, "example", None, 0)

    assert not doctest.DocTestRunner().run(example).failed
