"""From columns of labels and scores to predictions: their kind, classes and threshold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.checks import number
from taskscope.core.errors import InputError, Notice, counted, listing, suggest
from taskscope.data.names import loose
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.tasks import Kind
from taskscope.data.tasks.kinds import guess_kind
from taskscope.data.tasks.labels import Given, LabelReader, as_amounts, as_classes, target_classes
from taskscope.data.tasks.missing import find_label_codes, without_codes
from taskscope.data.tasks.outcomes import read_amounts
from taskscope.data.tasks.request import Request
from taskscope.data.values.cells import FLAGS, spell, value_key
from taskscope.subgroups.rows.columns import Columns
from taskscope.subgroups.rows.predictions import Form, Predictions

_FEW_VALUES = 12


def read_predictions(
    labels: Columns, scores: Columns, *, kind: Kind | None, classes: Any, positive: Any
) -> tuple[Predictions, Array]:
    """The rows that have a label and all scores, and their places in the input."""
    given = _given(labels)
    request = replace(Request.of(label=given.column, kind=kind), settings=given.table.settings)
    given = without_codes(given, find_label_codes([given], request), request)
    if not given.present.any():
        raise InputError(f"{given.table.origin}, column {given.column!r} has no labels.")
    predicted = _given(scores) if len(scores.names) == 1 else None
    kind = kind or _guess_kind(given, predicted, wanted=classes is not None or positive is not None)
    names: tuple[Any, ...] = ()
    form: Form = "amount"
    truth = np.full(len(given.rows), np.nan)
    if kind == "regression":
        if predicted is None:
            raise InputError(f"Regression has one column of scores, not {len(scores.names)}.")
        known, values = as_amounts(given), _numbers(scores)[:, 0]
    else:
        keyed = _classes(given, predicted, classes)
        codes = {key: code for code, key in enumerate(keyed)}
        known, names = as_classes(given, codes), tuple(keyed.values())
        values, form = _class_scores(scores, predicted, keyed)
    truth[known.rows] = known.values
    rows = np.flatnonzero(np.isfinite(truth + values.reshape(len(truth), -1).sum(axis=1)))
    if not len(rows):
        raise InputError("No row has both a label and a score. Check the columns that hold them.")
    if dropped := len(truth) - len(rows):
        text = f"left out {counted(dropped, 'row')} without a label or a finite score."
        labels.table.remarks.add("rows_dropped", text)
    truth = truth[rows].astype(np.intp) if names else truth[rows]
    found = Predictions(labels=truth, scores=values[rows], classes=names, form=form)
    # One column of numbers is about the positive class, whichever that is.
    as_given = predicted is not None and form != "decision"
    return with_positive(found, positive, labels.table.remarks, flip_scores=not as_given), rows


def with_weights(found: Predictions, rows: Array, column: Columns) -> tuple[Predictions, Array]:
    """Of the input's `rows`, those whose weight is above 0."""
    table, (name,) = column.table, column.names
    weights = read_amounts(table, name, "weights")[rows]
    if not (kept := weights > 0).any():
        raise table.refusal(name, rows, "some row needs a weight above 0. Check row_weight=")
    if lacking := int(np.isnan(weights).sum()):
        table.remarks.add("rows_dropped", f"left out {counted(lacking, 'row')} without a weight.")
    if zeros := int((weights == 0).sum()):
        table.remarks.add("no_weight", f"left out {counted(zeros, 'row')} of weight 0.")
    return replace(found, weights=weights / weights[kept].max()).select(kept), rows[kept]


def with_positive(
    found: Predictions, positive: Any, remarks: Remarks, *, flip_scores: bool
) -> Predictions:
    """Put the positive class second: the one asked for, or yes, or the later in order."""
    if not found.is_binary:
        if positive is not None:
            raise InputError(f"positive= needs two classes, but there are {len(found.classes)}.")
        return found
    keys = [value_key(spell(name)) for name in found.classes]
    if positive is not None:
        if value_key(spell(positive)) not in keys:
            raise InputError(
                f"positive={positive!r} is not among the labels. {suggest(positive, found.classes)}"
            )
        place = keys.index(value_key(spell(positive)))
    elif set(keys) <= FLAGS.keys():
        place = int(FLAGS[keys[1]])
    else:
        place = 1
        text = f"took {str(found.classes[1])!r} for the positive class; positive= overrides."
        remarks.add("positive", text)
    if place == 1:
        return found
    flipped = -found.scores if found.form == "ranking" else 1 - found.scores
    scores = flipped if flip_scores else found.scores
    return replace(found, labels=1 - found.labels, scores=scores, classes=found.classes[::-1])


def with_threshold(found: Predictions, threshold: Any) -> tuple[Predictions, list[Notice]]:
    """Settle the score from which a row is predicted positive, saying so if that is a guess."""
    if threshold is not None:
        if not found.is_binary:
            raise InputError("threshold= applies to two classes only. Leave it out.")
        return replace(found, threshold=number("threshold", threshold)), []
    if not found.is_binary or found.form != "ranking":
        return replace(found, threshold=0.5 if found.is_binary else None), []
    guess = 0.0
    if not found.scores.min() < 0 < found.scores.max():
        guess = float(np.quantile(found.scores, 1 - found.labels.mean(), method="higher"))
    message = (
        "The scores are not probabilities, so calibration is not judged, and rows count as "
        f"predicted positive from {guess:g} on. Give the model's own cut with threshold=."
    )
    return replace(found, threshold=guess), [Notice("threshold", None, message)]


def _given(columns: Columns) -> Given:
    reader = LabelReader(columns.table, columns.names[0])
    return reader.given(columns.names[0], np.arange(len(columns.table.frame)))


def _guess_kind(given: Given, predicted: Given | None, *, wanted: bool) -> Kind:
    """As for any label, except that one column of fractions cannot predict many classes."""
    if wanted or predicted is None or not predicted.numeric:
        return "classification"
    if given.numeric and (distinct := len(pd.unique(given.values[given.present]))) > 2:
        scores = predicted.values[predicted.present]
        if (scores != np.round(scores)).any():
            if distinct <= _FEW_VALUES:
                text = f"took its {distinct} values for amounts; classes need a score for each."
                given.say("kind", text)
            return "regression"
    return guess_kind(given)


def _classes(given: Given, predicted: Given | None, named: Any) -> dict[str, Any]:
    """The classes by their key, in the order of the columns of scores."""
    keyed = target_classes(given)
    if named is not None:
        case = given.table.settings.match_case
        asked = {value_key(spell(name), match_case=case): name for name in named}
        if unknown := [str(name) for key, name in keyed.items() if key not in asked]:
            raise InputError(f"The labels have {quoted(unknown)}, which classes= lacks. Add them.")
        return asked
    if len(keyed) > 1:
        return keyed
    if keyed.keys() <= {"0", "1"}:
        return {"0": 0, "1": 1}
    if predicted is not None and not predicted.numeric:
        keyed = target_classes(predicted) | keyed
    if len(keyed) < 2:
        raise InputError(
            f"Every row has the label {listing(keyed.values())}. Check the labels, or name all "
            "classes with classes=."
        )
    return keyed


def _class_scores(
    scores: Columns, predicted: Given | None, keyed: dict[str, Any]
) -> tuple[Array, Form]:
    """The scores, (rows,) for two classes and else (rows, classes), and their form.

    One column of predicted classes is a "decision". Scores in [0, 1], which over several columns
    sum to about 1, are a "probability". Others are a "ranking", by the difference for two columns.
    """
    count = len(keyed)
    if predicted is not None:
        distinct = pd.unique(predicted.values[predicted.present])
        few = len(distinct) <= count
        if few and predicted.numeric:
            few = {spell(value) for value in distinct} <= keyed.keys()
        if few or count > 2 or scores.table.look(scores.names[0]) != "number":
            return _decisions(predicted, keyed), "decision"
    values = _numbers(scores)
    if predicted is None:
        if values.shape[1] != count:
            raise InputError(
                f"There are {values.shape[1]} columns of scores for the {count} classes "
                f"{listing(keyed.values())}. Give a column for each class, and if the labels lack "
                "some, name all in the order of the columns with classes=."
            )
        values = values[:, _column_order(scores.names, list(keyed.values()))]
    finite = values[np.isfinite(values).all(axis=1)]
    shares = bool(((finite >= 0) & (finite <= 1)).all())
    if predicted is None:
        shares &= bool((np.abs(finite.sum(axis=1) - 1) <= max(0.02, 0.005 * count)).all())
        if count == 2 and not shares:
            values = values[:, 1:] - values[:, :1]
    return values if count > 2 else values[:, -1], "probability" if shares else "ranking"


def _decisions(predicted: Given, keyed: dict[str, Any]) -> Array:
    """Predicted classes one-hot, (rows, classes), or (rows,) for two; NaN where missing."""
    codes = {key: code for code, key in enumerate(keyed)}
    if len(keyed) == 2 and keyed.keys() <= FLAGS.keys():
        truths = {FLAGS[key]: code for key, code in codes.items()}
        codes |= {key: truths[truth] for key, truth in FLAGS.items() if truth in truths}
    known = set(codes)
    fractions = predicted.numeric and (predicted.values % 1 > 0).any()
    found = None if fractions else as_classes(predicted, codes)
    if found is None or codes.keys() - known:
        strays = "fractions" if fractions else quoted(sorted(codes.keys() - known))
        raise InputError(
            f"{predicted.table.origin}, column {predicted.column!r} has {strays}, but the classes "
            f"are {listing(keyed.values())}. Give a column of scores for each class, or one of "
            "predicted classes; classes= names those that the labels lack."
        )
    values = np.full((len(predicted.rows), len(keyed)), np.nan)
    values[found.rows] = np.eye(len(keyed))[found.values]
    return values if len(keyed) > 2 else values[:, 1]


def _numbers(scores: Columns) -> Array:
    """(rows, columns): the scores, with NaN for those that are missing or infinite."""
    columns = []
    for name in scores.names:
        values, strays = scores.table.numbers(name)
        if strays and scores.table.look(name) != "number":
            raise InputError(
                f"{scores.table.origin}, column {name!r} has {quoted(strays)}, but scores must be "
                "numbers. Correct them, or name those that mean 'no score' with missing=."
            )
        columns.append(np.where(np.isfinite(values), values, np.nan))
    return np.column_stack(columns)


def _column_order(columns: Sequence[str], classes: Sequence[Any]) -> list[int]:
    """By name where the columns are the classes, as in p_cat or cat_prob; else as given."""
    names, wanted = [loose(name) for name in columns], [loose(spell(name)) for name in classes]
    for prefix, _, suffix in (cut(wanted[0]) for n in names for cut in (n.rpartition, n.partition)):
        if prefix != "x" and sorted(names) == sorted(own := [prefix + w + suffix for w in wanted]):
            return list(map(names.index, own))
    return list(range(len(columns)))
