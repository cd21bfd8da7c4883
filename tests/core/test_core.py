import io
import time

import numpy as np
import pytest

from taskscope import InputError
from taskscope.core.extras import require
from taskscope.core.progress import track
from taskscope.core.search import forward_selection
from taskscope.core.verdicts import Interval, verdict


@pytest.mark.parametrize(
    ("gain", "pooled", "expected"),
    [
        ((0.005, 0.001, 0.009), (0, -0.009, 0.009), "negligible"),
        ((0.1, 0.01, 0.2), (-0.5, -0.9, -0.1), "helps"),
        ((0, 0, 0), (-0.5, -0.9, -0.1), "hurts"),
        ((0.1, 0, 0.2), (-0.1, -0.2, 0), "unclear"),
        ((-0.1, -0.2, -0.05), None, "unclear"),
    ],
)
def test_the_first_verdict_that_applies_is_given(gain, pooled, expected):
    assert verdict(Interval(*gain), pooled and Interval(*pooled), margin=0.01) == expected


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(InputError, match=r'pip install "\.\[neural\]"'):
        require("no_such_package", extra="neural")


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_a_bar_on_a_terminal_only(monkeypatch, terminal):
    screen, clock = io.StringIO(), iter(range(10**6))
    screen.isatty = lambda: terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    assert list(track([1, 2, 3], "Working [hard]")) == [1, 2, 3]
    assert ("Working [hard]" in screen.getvalue()) == terminal


def test_forward_selection_takes_the_column_whose_refit_gains_most():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(30, 5)) @ rng.normal(size=(5, 5)), rng.normal(size=(30, 2))
    X, chosen = np.c_[X, X[:, 0] - X[:, 1], np.zeros(30)], []

    def misfit(columns):
        return ((Y - X[:, columns] @ np.linalg.lstsq(X[:, columns], Y)[0]) ** 2).sum()

    for place, gain in forward_selection(X, Y):
        gains = [misfit(chosen) - misfit([*chosen, k]) for k in range(7)]
        assert gain == pytest.approx(gains[place]) == pytest.approx(max(gains))
        chosen.append(place)
    assert len(chosen) == 5
