"""The files of Stata, SPSS and SAS, with their value labels and their own missing values."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.raw import RawTable
from taskscope.data.formats.unpacking import damage_explained
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks, quoted
from taskscope.data.values.cells import spell
from taskscope.data.values.codes import NO_ANSWER
from taskscope.data.values.numbers import parse_numbers

# Each of pyreadstat's readers, with the program's name and how its files start.
_FORMATS = {
    "dta": ("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
    "sav": ("SPSS", rb"\$FL[23]"),
    "por": ("SPSS", rb"(?s).{40}ASCII SPSS PORT FILE"),
    "sas7bdat": ("SAS", rb"\x00{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf"),
    "xport": ("SAS", rb"HEADER RECORD\*{7}LIB"),
}
# How a file starts that declares its encoding. SPSS's codes 1 to 4 and SAS's 0 name none.
_DECLARES_ENCODING = {
    "dta": rb"<stata_dta><header><release>1(?!17)",
    "sav": rb"(?s).*?\x07\0\0\0\x03\0\0\0\x04\0\0\0\x08\0\0\0.{28}(?![\0-\4]\0\0\0)",
    "por": rb"",
    "sas7bdat": rb"(?s).{70}[^\0]",
}
# The display formats of times, each with what its numbers count, and from when; a duration has no
# start. pyreadstat converts only a few of them.
_TIMES = {
    "Stata": [
        (r"%-?t[cC](?!.*(YY|yy|NN|nn|[Mm]on|DD|dd)).+", "ms", None),
        (r"%-?t[cC].*", "ms", "1960"),
        (r"%-?t?d.*", "D", "1960"),
        (r"%-?tw.*", "W", "1960"),
        (r"%-?tm.*", "M", "1960"),
        (r"%-?tq.*", "3M", "1960"),
        (r"%-?th.*", "6M", "1960"),
    ],
    "SPSS": [
        (r"[DM]?TIME", "s", None),
        (r"[AEJS]?DATE|DATETIME|YMDHMS|(Q|MO|WK)YR", "s", "1582-10-14"),
    ],
    "SAS": [
        (r"TIME(AMPM)?|TOD|HHMM|HOUR|MMSS|NLTIM\w+|\w+8601(TM|TZ|LZ|TX)", "s", None),
        (r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM\w*", "s", "1960"),
        (r"\w+8601(D[NTXZ]|LX)|EURDFDT", "s", "1960"),
        (r"(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]", "D", "1960"),
        (r"DATE|DAY|MONTH|QTRR?|YEAR|MONYY|YYMON|(MON|DOW)NAME|JUL(DAY|IAN)", "D", "1960"),
        (r"(YY)?WEEK([UVW]|DAY)|NLDATE\w*|EURDF\w+|\w+8601DA|MINGUO|NENGO", "D", "1960"),
    ],
}
# A scale that names only its ends stays numbers, and one stray code does not undo a category.
_LABELED_SHARE = 0.75


def recognize(start: bytes) -> str | None:
    """The format of a file that starts so, if it is one of these."""
    return next((kind for kind, (_, mark) in _FORMATS.items() if re.match(mark, start)), None)


def read(content: bytes, kind: str, path: Path, settings: Settings, remarks: Remarks) -> RawTable:
    """Values that the file declares missing are NaN."""
    library, program = require("pyreadstat", extra="formats"), _FORMATS[kind][0]
    reader = getattr(library, f"read_{kind}")
    options: dict[str, Any] = {"disable_datetime_conversion": True}
    if settings.encoding and not re.match(_DECLARES_ENCODING.get(kind, rb"(?!)"), content):
        options["encoding"] = settings.encoding
    with damage_explained(remarks.origin, f"{program} file"):
        declared = {"user_missing": True} if kind == "sav" else {}
        _, about = reader(io.BytesIO(content), metadataonly=True, **declared, **options)
        limits.enforce_shape(about.number_rows or 0, about.number_columns, remarks.origin)
        frame, _ = reader(io.BytesIO(content), **options)
        sets = dict(about.value_labels)
        # SAS keeps value labels in a catalog beside the file.
        for catalog in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if program == "SAS" and catalog.is_file():
                sets |= library.read_sas7bcat(catalog)[1].value_labels
    if about.missing_ranges:
        text = "read the codes that the file declares missing as missing."
        remarks.add("missing", text, *about.missing_ranges)
    raw = RawTable(path.stem, frame, remarks, path.parent)
    named = [*settings.missing, *parse_numbers(settings.missing).values.tolist()]
    for name, shown in about.original_variable_types.items():
        worded = about.readstat_variable_types[name] == "string"
        gaps = about.missing_ranges.get(name, ())
        if labels := sets.get(about.variable_to_label.get(name)):
            labels = {
                code: label
                for code, label in labels.items()
                if isinstance(code, str) == worded and code == code and code not in named
                if not any(gap["lo"] <= code <= gap["hi"] for gap in gaps)
            }
            frame[name] = frame[name].mask(frame[name].isin(named))
        if labels:
            _label(raw, name, labels, ordered=about.variable_measure.get(name) == "ordinal")
        if not worded and name not in raw.codes:
            style = shown or ""
            style = style if program == "Stata" else style.upper().rstrip("0123456789.")
            if time := next((t for t in _TIMES[program] if re.fullmatch(t[0], style)), None):
                frame[name] = _times(frame[name].to_numpy(float, na_value=np.nan), *time[1:])
    return raw


def _times(counts: Any, unit: str, start: str | None) -> Any:
    if unit == "W":  # Stata's years have 52 weeks, of which the last is longer
        return _times(counts // 52, "Y", start) + _times(counts % 52 * 7, "D", None)
    if microseconds := {"ms": 1e3, "s": 1e6, "D": 86_400e6}.get(unit):  # these may have fractions
        counts, unit = counts * microseconds, "us"
    steps = np.where(np.abs(counts) < 2**62, counts, np.nan).round().astype(f"m8[{unit}]")
    return steps if start is None else (np.datetime64(start) + steps).astype("M8[us]")


def _label(raw: RawTable, name: str, labels: dict[Any, str], *, ordered: bool) -> None:
    """Make the column categories in the order of their codes, if most of those have a label."""
    codes, seen = raw.frame[name], set(raw.frame[name].dropna().unique())
    amounts = codes.mask(codes.isin([c for c, label in labels.items() if NO_ANSWER.match(label)]))
    labeled = sorted(seen & labels.keys())
    if len(labels) < 2 or len(labeled) < _LABELED_SHARE * len(seen):
        if shown := [f"{spell(code)} = {labels[code]}" for code in labeled]:
            text = f"kept its codes, since few have a label: {quoted(shown)}; see missing=."
            raw.remarks.add("value_labels", text, name)
        if gone := sorted(seen.difference(amounts)):
            text = f"read the codes of {quoted([labels[code] for code in gone])} as missing."
            raw.remarks.add("missing", text, name)
        raw.frame[name], raw.value_labels[name] = amounts, labels
        return
    raw.remarks.add("value_labels", "read as the labels of its codes; see numeric=.", name)
    words = {code: labels.get(code, spell(code)) for code in sorted(seen | labels.keys())}
    levels = list(dict.fromkeys(words.values()))
    raw.frame[name] = pd.Categorical(codes.map(words), levels, ordered=ordered)
    raw.value_labels[name] = words
    raw.codes[name] = pd.to_numeric(amounts, errors="coerce").to_numpy(float)
