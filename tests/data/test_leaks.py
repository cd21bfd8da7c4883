"""Labels that several columns determine."""

import numpy as np
import pandas as pd
import pytest

import taskscope as ts
from taskscope.data.leaks import formula_columns

RNG = np.random.default_rng(0)
ITEMS = RNG.integers(1, 6, (120, 6)).astype(float)
BODY = np.c_[RNG.normal(80, 12, 120), RNG.normal(1.7, 0.1, 120)]
X = np.c_[ITEMS, BODY, RNG.normal(size=(120, 3))]
TOTAL = ITEMS.sum(axis=1)


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        (TOTAL, range(6)),
        ((TOTAL / 6).round(1), range(6)),
        (TOTAL + 7 * (np.arange(120) < 4), range(6)),
        (BODY[:, 0] - 10 * ITEMS[:, 0], [0, 6]),
        ((BODY[:, 0] / BODY[:, 1] ** 2).round(1), [6, 7]),
        (TOTAL + 0.1 * RNG.normal(size=120), []),
        (np.where(np.arange(120) < 6, TOTAL, 0), []),
    ],
    ids=["total", "rounded mean", "slips", "difference", "ratio", "only easy", "mostly zero"],
)
def test_the_columns_of_a_formula_are_found(labels, columns):
    assert formula_columns(X, labels) == list(columns)


def test_many_columns_hide_no_formula_and_make_none_up():
    wide = np.c_[X, np.random.default_rng(1).normal(size=(120, 300))]
    assert formula_columns(wide, TOTAL) == list(range(6))
    assert formula_columns(wide[:25, 6:], TOTAL[:25]) == []


@pytest.mark.parametrize("labels", [TOTAL, np.where(TOTAL >= 18, "case", "well")])
def test_a_total_of_items_and_a_class_cut_from_it_draw_the_warning(labels):
    table = pd.DataFrame(ITEMS).add_prefix("item").assign(mass=BODY[:, 0], y=labels)
    (leak,) = [w.message for w in ts.advise(table, label="y").warnings if w.code == "label_leak"]
    assert "'item5'" in leak
    assert "mass" not in leak


@pytest.mark.parametrize("form", ["followed", "rate", "status", "ended"])
def test_a_second_form_of_the_outcome_is_a_leak(form):
    rng = np.random.default_rng(0)
    start, followed, cause = rng.uniform(60, 90, 80), rng.exponential(5, 80), rng.choice(3, 80)
    table = pd.DataFrame({"x": rng.normal(size=80), "y": start + followed})
    keywords = {"event": "cause", "event_value": 1, "competing": 2, "entry": "start"}
    if form == "rate":
        table, keywords = table.assign(y=rng.poisson(followed)), {"exposure": "years"}
        table, copy = table.assign(years=followed), (table["y"] / followed).round(2)
    else:
        words = np.array(["well", "relapse", "death"])
        table = table.assign(cause=cause, start=start)
        copy = {"followed": followed, "status": words[cause], "ended": cause > 0}[form]

    for rows, expected in [(table, 0), (table.assign(copy=copy), 1)]:
        warnings = ts.advise(rows, label="y", **keywords).warnings
        assert sum(one.code == "label_leak" for one in warnings) == expected
