"""Adapt to one group that has a few labels: it is the target, and everyone else its sources."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from taskscope.advice.advising import advise
from taskscope.advice.decision.advice import Advice
from taskscope.core.checks import check_settings, choice
from taskscope.core.errors import InputError, suggest
from taskscope.core.plain import Result
from taskscope.core.verdicts import Interval
from taskscope.data.names import distinct_names, match_names
from taskscope.data.options import DataOptions, settle
from taskscope.data.tasks import Kind
from taskscope.data.tasks.loading import load_tasks
from taskscope.data.values.cells import spell
from taskscope.model.model import Model
from taskscope.subgroups.adapting import gains
from taskscope.subgroups.adapting.shared_model import fit_shared, out_of_fold, steadily
from taskscope.subgroups.rows.attributes import BANDS, Attribute, Bins, intersect, read_attributes
from taskscope.subgroups.rows.columns import locate
from taskscope.subgroups.rows.predictions import KINDS

_FILE_OPTIONS = ("sheet", "table", "database", "separator", "encoding", "header", "footer", "names")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Adaptation(Result):
    """A model for one group, and whether adapting to the group was worth it.

    Attributes
    ----------
    model
        The advised model if `is_adapted`, and else one model fitted to everyone.
    unadapted, adapted
        The two models' squared error (for classes, the Brier score) on held-out rows of the group.
    gain, verdict
        The share of that error which adapting saves, with its interval; and "helps", "hurts",
        "negligible" or "unclear".
    advice
        What `advise` says about the other groups as sources.
    """

    _page = "subgroups.audit_adaptation"
    _left_out = ("model", "advice")

    recommendation: str
    target: str
    is_adapted: bool
    unadapted: float
    adapted: float
    gain: Interval
    verdict: str
    advice: Advice
    model: Model

    def to_dict(self) -> dict[str, Any]:
        """Everything but the model, as plain data."""
        return self._plain(gain=self.gain._asdict(), advice=self.advice.to_dict())


def adapt(
    data: Any,
    /,
    *,
    label: str,
    by: str | Sequence[str],
    target: Any,
    bins: Bins = BANDS,
    kind: Kind | None = None,
    group: str | None = None,
    ignore: str | Sequence[str] = (),
    confidence: float = 0.95,
    seed: int = 0,
    jobs: int | None = None,
    **options: Unpack[DataOptions],
) -> Adaptation:
    """Fit a model for one group through `advise`, unless one model for everyone does as well.

    Parameters
    ----------
    data
        One table of all groups. Rows without a label are left out.
    by, target
        The attributes, and the group as `audit` names it: "female", "65 and over", or for several
        attributes a value of each, as in ("bern", "female").

    The other parameters are those of `audit`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> table = {"x": X[:, 0], "site": ["bern"] * 40 + ["leeds"] * 160}
    >>> table["y"] = np.r_[-X[:40, 0], X[40:, 0]] + X[:, 1] / 10
    >>> ts.subgroups.adapt(table, label="y", by="site", target="bern", ignore="site").is_adapted
    True
    """
    check_settings(confidence=confidence, seed=seed, jobs=jobs)
    if kind is not None:
        choice("kind", kind, KINDS)
    if data is None or label is None or by is None:
        raise InputError("Adapting needs a table, label= and by=.")
    settings = settle(options, DataOptions.__annotations__)
    columns = locate({"labels": label, "by": by}, data, settings)["by"]
    tasks = load_tasks(data, label=label, kind=kind, group=group, ignore=ignore, **options)
    rows = tasks.target.positions
    attribute = intersect(read_attributes(columns.table, columns.names, rows, bins))
    code = _find(attribute, target)
    shared, _ = out_of_fold(tasks, None, seed=seed, jobs=jobs)
    own = shared.select(attribute.codes == code)
    gains.require_enough(own)
    with steadily():
        adapted = own.as_scores(gains.advised_scores(tasks, attribute, code, seed))
    found = gains.compare(own, adapted, confidence, seed)

    homes = gains.source_names(attribute, code)
    frame = columns.table.frame.iloc[rows].reset_index(drop=True)
    for column in tasks.schema:
        if column.form == "image":  # a frame has no folder for its paths to start from
            frame[column.name] = tasks.target.features[column.name]
    task = distinct_names([*frame.columns, *settings.rename, "subgroup"])[-1]
    for_frames: Any = {key: value for key, value in options.items() if key not in _FILE_OPTIONS}
    frame[task] = homes[attribute.codes]
    given = {"label": label, "group": group, "ignore": ignore, "kind": tasks.target.kind}
    for_frames |= given | {"confidence": confidence, "seed": seed, "jobs": jobs}
    # `advise` renames again, so that its model takes rows under the names that they came with.
    frame = frame.rename(columns={new: old for old, new in settings.rename.items()})
    advice = advise(frame, task=task, target=homes[code], **for_frames)
    is_adapted = found.gain.value > gains.NEGLIGIBLE
    with steadily():
        model = advice.model if is_adapted else fit_shared(tasks, np.arange(len(rows)), seed)
    return Adaptation(
        recommendation=_recommend(homes[code], found.gain, is_adapted=is_adapted),
        target=homes[code],
        is_adapted=is_adapted,
        **found._asdict(),
        advice=advice,
        model=model,
    )


def _find(attribute: Attribute, target: Any) -> int:
    parts = target if isinstance(target, list | tuple) else [target]
    wanted = " & ".join(map(spell, parts))
    found = match_names([wanted], attribute.names).get(wanted)
    if found is None:
        raise InputError(
            f"No labeled row has {attribute.name} = {wanted!r}. {suggest(wanted, attribute.names)}"
        )
    if len(attribute.names) == 1:
        raise InputError(f"Every labeled row is in {wanted!r}, so there is no one to learn from.")
    return attribute.names.index(found)


def _recommend(target: str, gain: Interval, *, is_adapted: bool) -> str:
    if not is_adapted:
        return f"Keep one model for everyone: adapting to {target} shows no gain on held-out rows."
    doubt = "" if gain.low > 0 else ", though that could be chance"
    return f"Adapt to {target}: that has {gain.value:.0%} less error than one model for all{doubt}."
