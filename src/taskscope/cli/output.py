"""How a command hands over its result: a summary, JSON on stdout, or a file.

    def survey(table: Path, *, out: Path | None = None, json: o.Json = False) -> None:
        options = o.passed_on(locals(), "table")
        check_out(out, table)  # before the long work
        emit(ts.survey(table, **options), out, json)

This module imports nothing heavy, so commands may import it at the top.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from json import dumps, loads
from pathlib import Path
from typing import TYPE_CHECKING, Any

from taskscope.cli import options as o
from taskscope.core.atomic import check_replaceable, write_atomically
from taskscope.core.errors import InputError, Notice, explained
from taskscope.core.plain import plain
from taskscope.report.spreadsheet import csv_parts
from taskscope.report.terminal import notices, show
from taskscope.report.writing import page_module, rendered, write_report

if TYPE_CHECKING:
    import pandas as pd

_SUFFIXES = (".html", ".json", ".csv")
_SAVED = ("report.html", "advice.json", "survey.json")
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


def check_out(out: Path | None, *inputs: Path | None, suffixes: Sequence[str] = _SUFFIXES) -> None:
    """Refuse a file that has none of `suffixes`, cannot be written, or may not be replaced."""
    if out is None:
        return
    if out.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell what to write to {out}. End it in {' or '.join(suffixes)}.")
    with explained(f"Cannot write {out}", "Choose another place.", OSError):
        if out.is_dir():
            raise InputError(f"{out} is a folder. Name a file to write.")
        if out.name in _SAVED and out.exists() and out.with_name("model.npz").exists():
            raise InputError(f"{out} belongs to the model beside it. Choose another name.")
        check_replaceable(out, inputs=filter(None, inputs))
        folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {out}: {folder} is no writable folder. Choose another.")


def emit(
    result: Any,
    out: Path | None,
    json: bool,
    *,
    summary: str | None = None,
    table: pd.DataFrame | None = None,
    notes: Sequence[Notice] = (),
    saved: Path | None = None,
) -> None:
    """Write `out`, then print the result's summary, or with `json` its `to_dict()`.

    The suffix of `out` chooses the report (.html), `to_dict()` (.json) or a table (.csv). What is
    not given comes from the result and its page. All but the result goes to stderr. A JSON file
    that was `saved` shareable is printed in place of `to_dict()`.
    """
    if out and out.suffix.lower() == ".csv":
        table = page_module(result).table(result) if table is None else table
        write_atomically(out, csv_parts(table))
    elif out and out.suffix.lower() == ".json":
        write_atomically(out, _json_text(result) + "\n")
    elif out:
        write_report(result, out)
    text = saved.read_text().rstrip() if saved else ""
    if json:
        show(text or _json_text(result))
    else:
        show(summary or rendered(result, "text", warnings=False))
    warn(getattr(result, "warnings", ()))
    warn(notes, kind="note")
    for kind in ("warning", "note") if saved else ():  # what the folder leaves out, and its cost
        told = [Notice(**one) for one in loads(text)[f"{kind}s"]]
        warn([one for one in told if one.code == "shareable"], kind=kind)
    if out is not None:
        tell(f"Wrote {out}")


def print_csv(table: pd.DataFrame) -> None:
    """Put `table` on stdout: exactly and as UTF-8 for a pipe, without control codes on screen."""
    for text in csv_parts(table):
        if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
            show(text.removesuffix("\n"))
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
            sys.stdout.buffer.flush()


def tell(text: str) -> None:
    """Say something on stderr, where it does not mix with the result."""
    show(text, stream=sys.stderr)


def warn(warnings: Sequence[Notice], *, kind: str = "warning") -> None:
    """Put warnings, or with `kind="note"` notes, on stderr."""
    respelled = [replace(notice, message=as_flags(notice.message)) for notice in warnings]
    for line in notices(respelled, kind=kind):
        tell(line)


def _json_text(result: Any) -> str:
    return dumps(plain(result.to_dict()), indent=2, allow_nan=False)


def as_flags(message: str) -> str:
    """Turn `date_order='dmy'` into `--date-order 'dmy'`."""

    def respell(found: re.Match[str]) -> str:
        keyword, value = found.groups()
        return "--" + keyword.replace("_", "-") + " " * bool(value) if keyword else found[0]

    return _MENTION.sub(respell, message).replace(" unlabeled=True", " --unlabeled")
