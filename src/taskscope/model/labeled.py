"""Newly labeled rows for a fitted model, read as its own rows were."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError, Notice, listing
from taskscope.data.encoding import Encoded
from taskscope.data.encoding.opening import encode_new, with_names
from taskscope.data.encoding.ranges import MOST_LONE, amounts, beyond
from taskscope.data.options import ReadOptions, settle
from taskscope.data.tasks import Task, TaskSet
from taskscope.data.tasks.inputs import task_key
from taskscope.data.tasks.request import LabelOptions
from taskscope.data.values.cells import spell, value_key

if TYPE_CHECKING:
    from taskscope.model.model import Model


@dataclass(frozen=True, eq=False)
class Labeled:
    """The rows that have a label."""

    tasks: TaskSet  # with those rows as the target, and no feature
    encoded: Encoded
    owners: Array  # each one's place among the model's tasks, or -1; 0 without a task column
    names: Array  # of each one's task, if the model is a survey's; else empty text
    outlying: Mask  # the lone labels that lie far beyond all fitted ones
    notices: tuple[Notice, ...]

    @property
    def task(self) -> Task:
        return self.tasks.target

    def take(self, rows: Array) -> Labeled:
        tasks, encoded = replace(self.tasks, target=self.task.take(rows)), self.encoded.take(rows)
        owners, names, outlying = self.owners[rows], self.names[rows], self.outlying[rows]
        return Labeled(tasks, encoded, owners, names, outlying, self.notices)


def read_labeled(model: Model, data: Any, label: str | None, options: ReadOptions) -> Labeled:
    """The features are read as for `predict`, and the labels by the options of the fit."""
    from taskscope.data.tasks.labeling import Coding
    from taskscope.data.tasks.labels import LabelReader
    from taskscope.data.tasks.loading import Plan, Request, plan_tasks

    encoder, fitted = model._encoder, (model.provenance or {}).get("options", {})
    roles = {"label", "group", *LabelOptions.__annotations__}
    given = {key: value for key, value in fitted.items() if key in roles}
    given.update(exposure=encoder.exposure, kind=model.kind, label=label or given.get("label"))
    given["order"] = model._classes if "order" in given else None
    if given["label"] is None:
        raise InputError("This model does not say which column its label is. Name it with label=.")
    if model.kind == "survival" and not given.get("event"):
        raise InputError(
            "This model does not say which column its events are in, as it is old, or shareable "
            "with several named causes. It must be fitted again, with numbers for the causes."
        )
    settle(options, ReadOptions.__annotations__)
    data = with_names(encoder, data, options)
    request = Request.of(**given, **(encoder.conventions.get("given", {}) | dict(options)))
    inputs = request.split(data, None)[0][:1]
    inputs[0].table.assumed = encoder.conventions.get("learned", {})
    table, name = inputs[0].table, request.label
    column = table.require(name, "to use as the label", "Add the labels, or give label=.")
    for role in ("group", "event", "entry", "exposure", "trials"):
        if given.get(role):
            table.require(str(given[role]), f"to take as its {role}", "Add it, as in the fit.")
    if not (found := LabelReader(table, column).given("", inputs[0].rows)).present.any():
        raise InputError(f"{table.origin}, column {column!r}: no row has a label. Add the labels.")
    # A shareable model has merged each rare grade with the nearest, which numbers can tell.
    merged = model.kind == "ordinal" and getattr(model, "_disclosure", None) and found.numeric
    merged = merged and model.classes_.dtype.kind in "if"
    values = np.union1d(model.classes_, found.distinct) if merged else model._classes
    classes = {value_key(spell(v), match_case=request.settings.match_case): v for v in values}
    tasks = plan_tasks(inputs, None, request, Plan(Coding(model.kind, classes, {}), ()))[0]
    if merged:
        codes = np.abs(np.c_[values] - model.classes_).argmin(axis=1)[tasks.target.labels]
        tasks = replace(tasks, target=replace(tasks.target, labels=codes), classes=model._classes)
    task = tasks.target
    if not len(task.labels):
        raise InputError(f"{table.origin}: each labeled row lacks a part, like its weight. Add it.")
    if classes and (unknown := task.labels >= len(classes)).any():
        rule = f"the model knows only the classes {listing(model._classes)}. Correct it, or refit"
        raise table.refusal(column, task.positions[unknown], rule)
    if model._metric == "gamma_deviance" and not task.labels.all():
        rule = "the model was fitted on amounts above 0. Leave out such rows, or refit with them"
        raise table.refusal(column, task.positions[task.labels == 0], rule)

    keep = [str(encoder.task)] if model._serves_all and table.find(str(encoder.task)) else []
    every = encode_new(encoder, data, options, untouched=model._reads_untouched, keep=keep)
    encoded = every.take(task.positions)
    owners = model._owners(encoded)
    names = np.array([*encoder.tasks, ""] if keep else [""], dtype=object)[owners * bool(keep)]
    if encoded.kept is not None:
        cells, first = encoded.kept.iloc[:, 0].to_numpy(object)[owners < 0], dict[str, str]()
        words = ("" if pd.isna(one) else spell(one).strip() for one in cells)
        names[owners < 0] = [first.setdefault(task_key(w, request.settings), w) for w in words]
    if task.weights is not None:  # only their ratios within a task matter
        means = pd.Series(task.weights).groupby([owners, names]).transform("mean").to_numpy()
        tasks = replace(tasks, target=replace(task, weights=task.weights / means))
    notices = [replace(n, source=None) for n in (*tasks.warnings, *tasks.notes, *every.notices)]
    if (outlying := _outlying(model, task, owners)).any():
        rule = "that lies far beyond all fitted labels, and an update leaves it out. Correct it, "
        rule += "name it with missing=, or refit"
        refusal = table.refusal(column, task.positions[outlying], rule)
        notices.append(Notice("outlier", None, str(refusal)))
    distinct = tuple({one.message: one for one in notices}.values())
    return Labeled(tasks, encoded, owners, names, outlying, distinct)


def _outlying(model: Model, task: Task, owners: Array) -> Mask:
    """As in a fit, a tail that recurs is part of the mean, and a censored time is no error."""
    if not (posterior := getattr(model, "_posterior", None)):
        return np.zeros(len(owners), bool)
    values = amounts(task, getattr(model._with_terms()._predictor.likelihood, "unit", None))
    far = beyond(values, *posterior.ranges[owners * model._serves_all].T)
    far &= (owners == 0) | model._serves_all
    lone = len(np.unique(task.labels[far])) <= MOST_LONE
    return far & lone & (True if task.events is None else task.events)
