"""A column's form follows from all tables, however they are given."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from taskscope.data.tasks.loading import load_tasks

RNG = np.random.default_rng(0)
LAB = [f"{value:.2f}" for value in RNG.uniform(1, 99, 300)]
WORDS = ["hemolyzed", "not done", "pending", "clotted", "see note", "QNS", "cancelled"]
DOCTORS = RNG.integers(0, 3000, 4030)
SURNAMES = ["".join(RNG.choice(list("aeioubdklmnrst"), 7)).title() for _ in range(3000)]


def loaded(layout, own, others, saved, name="v"):
    target, source = (
        pd.DataFrame({name: values, "x": np.sin(rows := np.arange(len(values))), "y": rows % 2})
        for values in (own, others)
    )
    if layout == "one table":
        table = pd.concat([target.assign(site="a"), source.assign(site="b")])
        return load_tasks(table, label="y", task="site", target="a")
    if layout == "files":
        target, source = (saved(t.to_csv(), f"{k}.csv") for k, t in enumerate((target, source)))
    return load_tasks(target, [source], label="y")


def split(values):
    return list(values[:30]), list(values[30:])


@pytest.mark.parametrize("layout", ["frames", "files", "one table"])
@pytest.mark.parametrize(
    ("name", "own", "others", "form"),
    [
        ("v", ["Yes", "No"] * 15, ["Yes", "No", "No internet service"] * 50, "category"),
        ("v", ["Yes", "No"] * 15, [True, False] * 50, "flag"),
        ("v", [9, 10, 11] * 10, ["9", "10", "11", "12", "other"] * 50, "category"),
        ("v", [5, 6, 7] * 10, ["<5", "5", "6", "7", "10 or more"] * 50, "number"),
        ("v", ["<5", "5", "10+"] * 10, [5, 6, 7] * 50, "number"),
        ("v", ["18-24", "25-64", "65+"] * 10, ["18-24", "<18"] * 50, "category"),
        ("v", LAB[:6] + WORDS[:3] * 8, LAB, "number"),
        ("v", LAB[:30], LAB + WORDS * 10, "number"),
        ("v", LAB[:30], [*LAB, *(f"V{code}" for code in range(10))], "category"),
        ("v", list(range(45000, 45030)), [f"2023-03-{day}" for day in range(10, 30)], "date"),
        ("v", [2134, 90210] * 15, ["02134", "90210"] * 50, "category"),
        ("v", *split([f"Dr. Anna {SURNAMES[k]}" for k in DOCTORS]), "category"),
        ("doctor_id", *split([f"D{k}" for k in DOCTORS]), "category"),
        ("doctor_id", *split(DOCTORS), "category"),
        ("postcode", *split(10_000 + DOCTORS), "category"),
        ("patient_id", list(range(30)), list(range(40)), None),
        ("v", *split([f"we liked the {SURNAMES[k].lower()} a lot" for k in DOCTORS]), "text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_all_tables_decide_the_form(layout, name, own, others, form, saved):
    tasks = loaded(layout, own, others, saved, name)
    assert {column.name: column.form for column in tasks.schema}.get(name) == form


def test_open_ends_lie_just_past_their_limits(saved):
    ends = ["<0.1", "> 200", "10+", "under 18", "≤5", "65 and over", "<1,000"]

    tasks = loaded("frames", LAB[:30], [*ends, *LAB], saved)

    assert_allclose(tasks.sources[0].features.v[:7], [0.05, 200.5, 10.5, 17.5, 4.5, 65.5, 999.5])
    assert not tasks.warnings


def test_numbered_categories_reach_an_estimator_as_numbers(saved):
    tasks = loaded("files", *split(DOCTORS), saved, "doctor_id")
    assert tasks.target.untouched.doctor_id.tolist() == DOCTORS[:30].tolist()


def test_a_column_that_only_unlabeled_rows_fill_is_left_out_with_a_warning(clinic):
    export = pd.concat([clinic(), pd.DataFrame({"sex": ["f", "m"], "age": [40, 50]})])

    tasks = load_tasks(export, label="ill")

    assert list(tasks.target.features) == ["body mass", "ward"]
    assert "'sex', 'age'" in tasks.warnings[0].message


def test_two_words_that_recur_are_text_and_names_are_not():
    pairs = np.random.default_rng(0).choice(SURNAMES[:25], (400, 2))
    names = np.array([" ".join(pair) for pair in pairs])
    for values, form in (np.char.lower(names), "text"), (names, "category"):
        assert loaded("frames", values[:100], values[100:], None).schema[0].form == form
