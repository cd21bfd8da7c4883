"""The files of Stata, SPSS and SAS, with their value labels and their own missing values."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.unpacking import damage_explained
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.cells import spell
from taskscope.data.values.numbers import parse_numbers

# Each of pyreadstat's readers, with the program's name and how its files start.
_FORMATS = {
    "dta": ("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
    "sav": ("SPSS", rb"\$FL[23]"),
    "por": ("SPSS", rb"(?s).{40}ASCII SPSS PORT FILE"),
    "sas7bdat": ("SAS", rb"\x00{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf"),
    "xport": ("SAS", rb"HEADER RECORD\*{7}LIB"),
}
# A scale that names only its ends stays numbers, and one stray code does not undo a category.
_LABELED_SHARE = 0.75


def recognize(start: bytes) -> str | None:
    """The format of a file that starts so, if it is one of these."""
    return next((kind for kind, (_, mark) in _FORMATS.items() if re.match(mark, start)), None)


def read(
    content: bytes, kind: str, path: Path, settings: Settings, remarks: Remarks
) -> tuple[pd.DataFrame, dict[str, dict[Any, str]]]:
    """The frame, and each column's value labels. Values declared missing are NaN."""
    library = require("pyreadstat", extra="formats")
    reader = getattr(library, f"read_{kind}")
    options = {"encoding": settings.encoding} if settings.encoding and kind != "por" else {}
    with damage_explained(remarks.origin, f"{_FORMATS[kind][0]} file"):
        declared = {"user_missing": True} if kind == "sav" else {}
        _, about = reader(io.BytesIO(content), metadataonly=True, **declared, **options)
        limits.enforce_shape(about.number_rows or 0, about.number_columns, remarks.origin)
        frame, _ = reader(io.BytesIO(content), **options)
        sets = dict(about.value_labels)
        # SAS keeps value labels in a catalog beside the file.
        for catalog in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if kind in ("sas7bdat", "xport") and catalog.is_file():
                sets |= library.read_sas7bcat(catalog)[1].value_labels
    if about.missing_ranges:
        text = "read the codes that the file declares missing as missing."
        remarks.add("missing", text, *about.missing_ranges)
    labels = {name: sets[own] for name, own in about.variable_to_label.items() if own in sets}
    named = [*settings.missing, *parse_numbers(settings.missing).values.tolist()]
    for name, own in labels.items():
        ordered = about.variable_measure.get(name) == "ordinal"
        codes = frame[name].mask(frame[name].isin(named))
        frame[name] = _labeled(codes, own, remarks, ordered=ordered)
    return frame, labels


def _labeled(codes: pd.Series, labels: dict[Any, str], remarks: Remarks, *, ordered: bool) -> Any:
    """Categories in the order of their codes, if most have a label."""
    seen = sorted(codes.dropna().unique())
    labeled = [code for code in seen if code in labels]
    if len(labels) < 2 or len(labeled) < _LABELED_SHARE * len(seen):
        if shown := [f"{spell(code)} = {labels[code]}" for code in labeled]:
            text = f"kept its codes, since few have a label: {quoted(shown)}; see missing=."
            remarks.add("value_labels", text, str(codes.name))
        return codes
    remarks.add("value_labels", "read as the labels of its codes; see numeric=.", str(codes.name))
    words = {code: labels.get(code, spell(code)) for code in seen}
    return pd.Categorical(codes.map(words), list(dict.fromkeys(words.values())), ordered=ordered)
