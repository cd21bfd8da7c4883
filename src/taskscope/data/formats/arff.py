"""Weka's ARFF files, dense or sparse, with their dates and weights.

liac-arff splits the rows. It knows no dates, weights, trailing comments or KEEL's ranges, so it is
given a plain header, and the rows without their weights and comments.
"""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, cause_of
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.frames import from_objects
from taskscope.data.formats.unpacking import damage_explained
from taskscope.data.remarks import Remarks
from taskscope.data.values.dates import as_days, century_end

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BEFORE_COMMENT = re.compile(rf"""(?:[^%'"]++|{_QUOTED}|['"])*+""")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)\s*(.*)")
_WEIGHT = re.compile(r"\{\s*([\d.]+(?:[eE][-+]?\d+)?)\s*\}")
# The letters of Java's SimpleDateFormat, longest first.
_JAVA = {"yyy": "%Y", "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A"}
_JAVA |= dict(zip("MdDHkhKmsSaEZXz", (f"%{c}" for c in "mdjHHIIMSfpazzZ"), strict=True))


def read_arff(text: str, remarks: Remarks) -> tuple[pd.DataFrame, Array | None]:
    """The frame, whose nominal attributes are categories, and the rows' weights if any has one."""
    arff, origin = require("arff", extra="formats"), remarks.origin
    lines = map(_without_comment, re.split(r"\r\n?|\n", text))
    header, patterns, weights = ["@relation table"], {}, []
    for line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.fullmatch(line):
            name, kind, more = attribute.groups()
            if kind.lower() == "date":
                patterns[len(header) - 1] = re.sub(r"""^(['"])(.*)\1$""", r"\2", more)
            plain = {"date": "string", "integer": "numeric"}  # which would cut fractions
            header.append(f"@attribute {name} {plain.get(kind.lower(), kind)}")

    def unweighted() -> Iterator[str]:
        for line in filter(None, lines):
            start = line.rfind("{")
            weight = _WEIGHT.fullmatch(line, start) if start > 0 else None
            weights.append(float(weight[1]) if weight else 1.0)
            yield (line[:start] if weight else line).rstrip(" \t,")

    with damage_explained(origin, "ARFF file"):
        loaded = arff.load(chain(header, ["@data"], unweighted()), return_type=arff.DENSE_GEN)
        rows, (names, kinds) = [], zip(*loaded["attributes"], strict=True)
        for row in loaded["data"]:
            rows.append(row)
            if len(rows) % 100 == 1:  # sparse rows are far smaller in the file
                limits.enforce_shape(len(rows), len(names), origin)
        frame = from_objects(pd.DataFrame(rows, columns=names, dtype=object))
    nominal = [name for name, kind in zip(names, kinds, strict=True) if isinstance(kind, list)]
    frame = frame.astype(dict.fromkeys(nominal, "category"))
    for place, pattern in patterns.items():
        if pattern:  # else it is ISO 8601, and typed later
            frame[names[place]] = _dates(frame[names[place]], pattern, origin)
    if set(weights) <= {1.0}:
        return frame, None
    remarks.add("weights", "its rows have weights, which count unless row_weight= names others.")
    return frame, np.array(weights)


def _without_comment(line: str) -> str:
    found = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (found[0] if found else line).strip()


def _dates(words: pd.Series, pattern: str, origin: str) -> pd.Series:
    def translated(part: re.Match[str]) -> str:
        if part[1] is not None:
            return part[1] or "'"
        return next((code for java, code in _JAVA.items() if part[0].startswith(java)), part[0])

    form = re.sub(r"\\?'(.*?)\\?'|([a-zA-Z])\2*", translated, pattern)
    try:
        dates = pd.to_datetime(words, format=form, utc=True).dt.tz_localize(None)
    except (ValueError, re.error) as error:
        raise InputError(
            f"{origin}, column {words.name!r} does not follow its date pattern {pattern!r}: "
            f"{cause_of(error).partition('. You might')[0]}. Correct one of them."
        ) from error
    days = as_days(dates)
    end = century_end(days, str(words.name)) if "%y" in form else np.inf
    return dates.mask(days > end, dates - pd.DateOffset(years=100)) if end < np.inf else dates
