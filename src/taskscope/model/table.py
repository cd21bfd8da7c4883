"""All that a model says of new rows, as the table that `taskscope predict` writes."""

from collections.abc import Sequence
from typing import Any, Unpack

import pandas as pd

from taskscope.core.errors import InputError, Notice, listing
from taskscope.data.options import ReadOptions
from taskscope.model.explaining import explanation
from taskscope.model.model import AveragedModel


def prediction_table(
    model: AveragedModel,
    data: Any,
    /,
    *,
    confidence: float | None = None,
    of: str = "label",
    explain: bool = False,
    times: Sequence[float] = (),
    keep: Sequence[str] = (),
    **options: Unpack[ReadOptions],
) -> tuple[pd.DataFrame, tuple[Notice, ...]]:
    """The columns to `keep` and the predictions, and what reading had to guess."""
    explained, of = (of, "mean") if explain and of not in ("label", "mean") else (None, of)
    if confidence is not None:
        model._check_interval(confidence, of)
    at, notices = model._read_times(times) if times else (None, ())
    if explain and explained is None and model.kind == "classification":
        about = "each row's likeliest class"
        about = about if model._about is None else repr(model._classes[model._about])
        notices = [Notice("positive", None, f"The score of {about} is explained. See --of.")]
    tables, keep = [], list(dict.fromkeys(keep))
    for rows in model._chunks(data, options, of if confidence else "mean", keep=keep):
        responses = model._responses(rows)
        found = {"prediction": model._decide(responses)}
        if confidence is not None:
            ends = model._interval(rows, confidence, of)
            suffixes = [f"_{c}" for c in model._classes]
            if ends.ndim == 2:
                timed = of == "label" and model.kind == "survival"
                own = "_any_event" * (timed and model._survival.competing is not None)
                suffixes = [own if model._about is None else suffixes[model._about]]
            names = [f"{end}{suffix}" for suffix in suffixes for end in ("low", "high")]
            found |= zip(names, ends.reshape(len(ends), len(names)).T, strict=True)
        if model._classes:
            names = [f"probability_{name}" for name in model.classes_]
            found |= zip(names, model._probabilities(responses).T, strict=True)
        if at is not None:
            for curve in ("survival", "incidence")[: 1 if model._survival.competing is None else 2]:
                names = [f"{curve}_{time:.12g}" for time in at]
                found |= zip(names, getattr(model._survival, curve)(responses, at).T, strict=True)
        if explain:
            for name, values in explanation(model, rows, None, explained).items():
                found[name if name == "baseline" else f"from_{name}"] = values.to_numpy()
        kept = [] if rows.kept is None else [rows.kept.reset_index(drop=True)]
        if clashes := [name for one in kept for name in one if name in found]:
            raise InputError(
                f"The output has its own column {listing(clashes)}. Rename yours with rename=."
            )
        tables.append(pd.concat([*kept, pd.DataFrame(found)], axis=1))
    return pd.concat(tables, ignore_index=True), (*rows.notices, *notices)
