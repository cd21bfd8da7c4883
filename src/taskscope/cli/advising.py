"""How `advise` and `demo` end."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from taskscope.cli.output import emit, tell
from taskscope.core.atomic import write_atomically
from taskscope.report.spreadsheet import csv_parts

if TYPE_CHECKING:
    import pandas as pd

    from taskscope.advice.decision.advice import Advice


def hand_over(
    advice: Advice,
    *,
    out: Path | None,
    tables: Mapping[Path, pd.DataFrame],
    json: bool,
    shareable: bool = False,
    min_rows: int = 10,
) -> None:
    """Save, and only then print: an error prints no result, and a closed pipe loses no file."""
    from taskscope.report.pages.advice.advice import summary

    if out is not None:
        advice.save(out, shareable=shareable, min_rows=min_rows)
    for path, table in tables.items():
        write_atomically(path, csv_parts(table))
    emit(advice, None, json, summary=summary(advice, warnings=False), notes=advice.notes)
    for path in tables:
        tell(f"Wrote {path}")
    if out is not None:
        tell(f"Saved the model in {out}. Report: {out / 'report.html'}")
    elif not json:
        tell("Add --out FOLDER to keep the report and the model.")
