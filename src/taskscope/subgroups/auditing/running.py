"""Labels, scores and attributes in, an audit out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from taskscope.advice.preparation.leakage import label_leaks
from taskscope.core.checks import check_settings, choice, count
from taskscope.core.errors import InputError, Notice, refuse_unknown
from taskscope.data.encoding import Encoder
from taskscope.data.options import DataOptions, as_names, settle
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks import Kind, TaskSet
from taskscope.data.tasks.loading import load_tasks
from taskscope.data.tasks.structure import read_groups
from taskscope.subgroups.adapting.gains import adaptation_table
from taskscope.subgroups.adapting.shared_model import out_of_fold
from taskscope.subgroups.auditing import reading
from taskscope.subgroups.auditing.distributions import distributions
from taskscope.subgroups.auditing.gaps import EQUALIZED_ODDS, GAP, four_fifths, gap_table
from taskscope.subgroups.auditing.groups import MEASURES, Split, parts_of
from taskscope.subgroups.auditing.result import Audit, finding, overall_warnings
from taskscope.subgroups.rows import attributes as splitting
from taskscope.subgroups.rows.attributes import BANDS, Attribute, Bins
from taskscope.subgroups.rows.columns import locate
from taskscope.subgroups.rows.predictions import KINDS, Predictions


def audit(
    labels: Any,
    scores: Any = None,
    by: Any = None,
    *,
    data: Any = None,
    group: Any = None,
    row_weight: Any = None,
    kind: Kind | None = None,
    classes: Sequence[Any] | None = None,
    positive: Any = None,
    threshold: float | None = None,
    bins: Bins = BANDS,
    intersections: int = 2,
    min_rows: int = 1,
    measures: str | Sequence[str] | None = None,
    confidence: float = 0.95,
    margin: float = 0.05,
    adapt: bool = True,
    estimator: Any = None,
    ignore: str | Sequence[str] = (),
    seed: int = 0,
    jobs: int | None = None,
    **options: Unpack[DataOptions],
) -> Audit:
    """Say how a model does in each group, whether groups differ, and how sure that is.

    Without `scores`, each of five folds encodes, imputes, scales and chooses among three linear
    models and boosted trees. A person's rows stay in one fold. For scores that are no
    probabilities, the default `threshold` is a guess, with a warning. By default, numbers with over
    12 values are cut at their quartiles, a code such as -9999 is missing, and two attributes are
    crossed. Each may have 1,000 groups.

    Parameters
    ----------
    labels
        The true classes or numbers. Arrays are matched by position.
    scores
        Predictions for rows that the model was not trained on: the positive class's score, a
        column for each class, the predicted class, or the predicted number. If left out, they are
        made by cross-validation on the other columns of `data`.
    by
        The attributes that split the rows: an array, or a frame or dict of several.
    data
        A frame or a file. `labels`, `scores`, `by`, `group` and `row_weight` then name its columns.
    group
        The person of each row. All rows of one person count as one.
    row_weight
        Each row's survey or frequency weight. Only their ratios matter: intervals and tests rest
        on the effective number of people, never on the sum of the weights.
    kind
        "regression" or "classification"; guessed if absent.
    classes
        The classes in the order of the columns of `scores`; by default, sorted or matched by name.
    positive, threshold
        For two classes: the positive one, and the score from which it is predicted (0.5).
    bins
        How many bands of equal size a numeric attribute is cut into; or by attribute, that number
        or the values to cut at, as in {"age": [40, 65]}.
    intersections
        How many attributes to cross at most; 1 crosses none.
    min_rows
        Smaller groups are listed but not compared.
    measures
        What to test, of "auc", "accuracy", "calibration", "parity", "equal_opportunity",
        "false_positive_rate", "equalized_odds", "mae" and "bias". Fewer tests have more power.
    confidence
        The level of the intervals. If all groups are alike, the chance of any "gap" in the whole
        audit is at most 1 - confidence.
    margin
        The largest gap that does not matter; for regression, in standard deviations of the label.
    adapt
        Whether to estimate what adapting would gain for each weak group.
    estimator, ignore
        Without `scores`: a scikit-learn estimator or Pipeline to audit in place of our own model,
        and columns that are no features. Attributes are features unless they are ignored.
    seed, jobs
        The same seed gives the same audit at any number of jobs.
    **options
        How to read `data`, such as `sheet`, `missing` or `categorical`.

    Raises
    ------
    InputError
        For any mistake in the input.

    Examples
    --------
    >>> labels, site = np.tile([0, 1], 200), np.repeat(["bern", "leeds"], 200)
    >>> scores = np.where(site == "bern", labels, 0.5)  # blind at one site
    >>> ts.subgroups.audit(labels, scores, site).groups["verdict"].to_dict()
    {'bern': 'within_margin', 'leeds': 'gap'}
    """
    check_settings(confidence=confidence, margin=margin, seed=seed, jobs=jobs)
    if kind is not None:
        choice("kind", kind, KINDS)
    if labels is None or by is None:
        raise InputError("An audit needs the labels, and with by= the attributes to split rows by.")
    if scores is None and data is None:
        raise InputError("Give a model's scores, or with data= a table to make predictions from.")
    if scores is not None and (estimator is not None or as_names(ignore)):
        raise InputError(
            "An estimator and ignore= are for making predictions, but scores= gives them. Leave "
            "out one or the other."
        )
    if scores is None and classes is not None:
        raise InputError("classes= orders the columns of scores=. Give both, or neither.")
    intersections = count("intersections", intersections, low=0)
    min_rows = count("min_rows", min_rows, low=0)
    arguments = {"labels": labels, "scores": scores, "by": by, "group": group}
    arguments["row_weight"] = row_weight
    found = locate(arguments, data, settle(options, DataOptions.__annotations__))
    label, table = found["labels"].names[0], found["by"].table
    tasks, model = None, None
    if scores is None:
        roles: Any = {one: found[one].names[0] for one in ("group", "row_weight") if one in found}
        tasks = load_tasks(data, label=label, kind=kind, ignore=ignore, **roles, **options)
        rows = tasks.target.positions
    else:
        predictions, rows = reading.read_predictions(
            found["labels"], found["scores"], kind=kind, classes=classes, positive=positive
        )
        if group is not None:
            people = read_groups([found["group"].table], found["group"].names[0])
            predictions = replace(predictions, people=people[rows])
        if row_weight is not None:
            predictions, rows = reading.with_weights(predictions, rows, found["row_weight"])
    attributes = splitting.read_attributes(table, found["by"].names, rows, bins)
    attributes += splitting.intersections(table, attributes, intersections)
    if tasks is None:
        judged = predictions
    else:
        predictions, model = out_of_fold(tasks, estimator, seed=seed, jobs=jobs)
        judged = reading.with_positive(predictions, positive, table.remarks, flip_scores=True)
    judged, warnings = reading.with_threshold(judged, threshold)

    level = 1 - confidence
    everyone = Attribute("", np.zeros(len(rows), dtype=np.intp), ("everyone",), (False,))
    whole = Split.of(judged, everyone, 1)
    overall = pd.Series({name: values[0] for name, values in whole.numbers(level).items()})
    tested = _measures(measures, whole)
    if not judged.classes:
        margin *= _spread(judged)
    splits = [Split.of(judged, attribute, min_rows) for attribute in attributes]
    groups, gaps = _tables(splits, tested, level, margin)
    every = [(one, code) for one in attributes for code in range(len(one.names))]
    weak = [every[place] for place in np.flatnonzero(groups["verdict"] == GAP) if adapt]
    adaptation = adaptation_table(predictions, weak, tasks, confidence, seed, jobs)

    read = [notice for columns in found.values() for notice in columns.table.remarks.notices()]
    warnings += overall_warnings(overall, judged.classes)
    if tasks is not None:
        warnings += [*_leaks(tasks), *tasks.warnings]
        read += tasks.notes
    warnings += [notice for notice in read if notice.code in WARNING_CODES]
    warnings += [notice for split in splits for notice in split.warnings()]
    return Audit(
        finding=finding(gaps, groups, [one.name for one in attributes if one.crossed], margin),
        label=label,
        kind="classification" if judged.classes else "regression",
        classes=judged.classes,
        threshold=judged.threshold,
        confidence=confidence,
        margin=margin,
        attributes=tuple(one.name for one in attributes),
        model=model,
        overall=overall,
        warnings=_distinct(warnings),
        notes=_distinct([notice for notice in read if notice.code not in WARNING_CODES]),
        _groups=groups,
        _gaps=gaps,
        _adaptation=adaptation,
        _distributions=distributions(judged, attributes),
    )


def _measures(asked: str | Sequence[str] | None, whole: Split) -> list[str]:
    offered = [name for name in MEASURES if parts_of(name, whole.metrics)]
    choices = offered + ["equalized_odds"] * ("equal_opportunity" in offered)
    names = set(as_names(asked) or offered)
    refuse_unknown("These predictions have no measure", sorted(names), choices)
    names |= set(EQUALIZED_ODDS if "equalized_odds" in names else ())
    return [name for name in offered if name in names]


def _spread(predictions: Predictions) -> float:
    """The standard deviation of the labels, each person counting once."""
    weights = predictions.partition().weights()
    return float(np.sqrt(np.cov(predictions.labels, aweights=weights, ddof=0)))


def _tables(
    splits: Sequence[Split], measures: Sequence[str], level: float, margin: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    compared = {(s.attribute.name, name): s.gap(name, level) for s in splits for name in measures}
    gaps = gap_table(compared, level, margin)
    if "selection_rate" in splits[0].metrics:  # two classes
        ruled = gaps.index.get_level_values("measure") == "parity"
        rule = map(four_fifths, gaps["ratio"].where(ruled), gaps["ratio_low"], gaps["ratio_high"])
        gaps["four_fifths"] = list(rule)
    with_gap = set(gaps.index[gaps["verdict"] == GAP])
    tables = [split.table(measures, with_gap, level, margin) for split in splits]
    keys = [(split.attribute.name, name) for split in splits for name in split.attribute.names]
    index = pd.MultiIndex.from_tuples(keys, names=["attribute", "group"])
    return pd.concat(tables).set_axis(index), gaps


def _leaks(tasks: TaskSet) -> list[Notice]:
    encoder = Encoder.fit(tasks)
    return list(label_leaks(tasks.target, encoder.encode(tasks.target.features), encoder.columns))


def _distinct(notices: Sequence[Notice]) -> tuple[Notice, ...]:
    """One table may have been read for several arguments, and has then said everything twice."""
    return tuple({notice.message: notice for notice in notices}.values())
