"""Tell the sources that are fitted models from those that are tables."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from taskscope.core.errors import InputError
from taskscope.data.names import loose, match_names
from taskscope.data.options import Settings, as_pairs
from taskscope.data.tasks.request import Request
from taskscope.data.values.cells import label_key, spell
from taskscope.model.external import FittedSource
from taskscope.model.model import AveragedModel
from taskscope.model.storage.model_file import MODEL_FILE, is_archive, load_model
from taskscope.model.storage.upgrades.centers import without_rows
from taskscope.model.summaries.summary import Summary, is_summary, load_summary

_PICKLES = (".pkl", ".pickle", ".joblib")
_SORTS = {"classification": "classes", "ordinal": "classes", "survival": "times to an event"}


def split_sources(sources: Any, request: Request) -> tuple[Any, list[FittedSource], Request]:
    """The tables as given, the fitted sources, and the request with what those say of the label."""
    named: dict[str | int, Any]
    if isinstance(sources, Mapping):
        named = {str(name): source for name, source in sources.items()}
    else:
        named = dict(enumerate(sources if isinstance(sources, list | tuple) else [sources], 1))
    fitted = {}
    for key, source in named.items():
        stem = Path(source).stem if isinstance(source, str | os.PathLike) else f"source_{key}"
        if found := _fitted(key if isinstance(key, str) else stem, source, request):
            fitted[key] = _recoded(found, request.settings)
    if not fitted:
        return sources, [], request
    tables: Any = {key: source for key, source in named.items() if key not in fitted}
    if not isinstance(sources, Mapping):
        # Paths are named by their stems, and frames by their places, which must not change.
        paths = all(isinstance(table, str | os.PathLike) for table in tables.values())
        tables = list(tables.values()) if paths else {f"source_{k}": t for k, t in tables.items()}
    return tables or None, list(fitted.values()), _informed(request, list(fitted.values()))


def _fitted(name: str, source: Any, request: Request) -> FittedSource | None:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix.lower() in _PICKLES:
            raise InputError(
                f"{path} is a pickle, and opening one can run any code. If you trust it, load it "
                "yourself in Python, and give the model as the source."
            )
        if is_summary(path):
            source = load_summary(path)
        elif is_archive(path) or is_archive(path / MODEL_FILE):
            source = load_model(path)
    if isinstance(source, Summary):
        if loose(source.label) not in map(
            loose, [request.label, *request.settings.old_names([request.label])]
        ):
            raise InputError(
                f"The summary {name!r} is of the label {source.label!r}, not {request.label!r}. If "
                "they mean the same, match them with rename=; else ask for a summary of your label."
            )
        return FittedSource(name, without_rows(source._model), source.rows, source._dispersion)
    if isinstance(source, AveragedModel):
        source = without_rows(source)
    predicts = any(callable(getattr(source, m, None)) for m in ("predict", "predict_proba"))
    return FittedSource(name, source) if predicts else None


def _recoded(source: FittedSource, settings: Settings) -> FittedSource:
    """With `rename`, and with `label_map` if that gives each class of one of ours a new label."""
    renamed = match_names(list(settings.rename), source.columns).items()
    source = replace(source, rename={own: settings.rename[old] for old, own in renamed})
    mapping = {label_key(old): new for old, new in as_pairs(settings.label_map, "label_map")}
    classes = [mapping.get(label_key(old)) for old in getattr(source.model, "_classes", ())]
    if classes and len({*classes} - {None, ""}) == len(classes):
        return replace(source, model=replace(source.model, _classes=tuple(classes)))
    return source


def _informed(request: Request, fitted: Sequence[FittedSource]) -> Request:
    """A model of ours knows its kind of label, which is a better guide than a few labels are."""
    ours = [source for source in fitted if source.is_ours]
    kind = request.kind or (ours[0].model.kind if ours else None)
    for source in ours:
        own, wanted = (_SORTS.get(str(one), "numbers") for one in (source.model.kind, kind))
        if own != wanted or (kind == "survival" and request.event is None):
            events = "Name the column of events with event="
            remedy = events if own == wanted else "Check label= and kind="
            other = "" if own == wanted else f", but the labels here are {wanted}"
            raise InputError(f"{source.name!r} predicts {own}{other}. {remedy}.")
    stated: list[Any] = [getattr(source.model, "classes_", ()) for source in (*ours, *fitted)]
    classes = tuple(np.array(next(filter(len, stated), ()), dtype=object).tolist())
    if request.settings.label_map and all(spell(one).isdecimal() for one in classes):
        classes = tuple(sorted(classes, key=float))  # recoded grades may run the other way
    order = request.order or (
        classes if kind == "ordinal" and ours and ours[0].model.kind == kind else ()
    )
    return replace(request, kind=kind, order=order, fitted_classes=classes)
