"""The library's messages name keywords, and the command line's name flags."""

from __future__ import annotations

import re
from dataclasses import fields

from taskscope.cli import options as o

_GROUPS = o.ColumnFlags, o.GainFlags, o.LabelFlags, o.DataFlags
_KEYWORDS = (
    *("by", "scores", "classes", "threshold", "bins", "intersections", "measures"),
    *("label", "target", "min_rows", "auxiliary", "effect", "adjust", "control"),
    *("agents", "reading_cost", "within", "calls", "spins", "count", "random_share"),
    *(field.name for flags in _GROUPS for field in fields(flags)),
)
# Quoted text is the user's and is matched only to be passed over, as is a path like task=a/b.csv.
_MENTION = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|"""
    rf"""(?<![^\s(])({"|".join(_KEYWORDS)})=(?![^\s'"]*(?:/|\.[a-z]))(?=([.,]?[\w'"-])?)"""
)


def as_flags(message: str) -> str:
    """Turn `date_order='dmy'` into `--date-order 'dmy'`."""

    def respell(found: re.Match[str]) -> str:
        keyword, value = found.groups()
        return "--" + keyword.replace("_", "-") + " " * bool(value) if keyword else found[0]

    return _MENTION.sub(respell, message).replace(" unlabeled=True", " --unlabeled")
