"""`taskscope advise`: the main job."""

from pathlib import Path
from typing import Any

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, tell
from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError
from taskscope.report.spreadsheet import csv_parts

_ABOUT_THE_REPORT = ("positive", "nearest_sources")  # notes on what the terminal does not show


def advise(
    data: Path,
    /,
    *sources: Path,
    label: o.Label,
    columns: o.ColumnFlags | None = None,
    target: o.Target = None,
    out: Path | None = None,
    weights: Path | None = None,
    json: o.Json = False,
    forecast: o.Flag = False,
    shareable: o.Flag = False,
    min_rows: int = 10,
    unlabeled: o.Flag = False,
    auxiliary: list[str] | None = None,
    source_label: list[str] | None = None,
    gains: o.GainFlags | None = None,
    labels: o.LabelFlags | None = None,
    reading: o.DataFlags | None = None,
) -> None:
    """Say which sources help a target and how much of each to use, and fit the model.

    Give a file for each task, the target's first, or one table with a column that names the task:

        taskscope advise bern.csv leeds.csv york.csv --label disease --out advice
        taskscope advise all.csv --task site --target bern --label disease

    Parameters
    ----------
    data
        The target's table, or with --task, the table of all tasks.
    sources
        Related files, Parquet folders, summaries or saved models. Each is named by its stem.
    out
        A folder for advice.json, report.html and the model.
    weights
        A CSV file for the weight of each input row, to use in a model of your own.
    forecast
        Also forecast the error with more target labels.
    shareable
        Save files that may be handed on: they quote no cell, and the model is a smaller one.
    min_rows
        Nothing in a shareable folder rests on fewer rows, or with --group on fewer people.
    unlabeled
        The target has no labels yet, and may lack their column.
    auxiliary
        Another label column of the same rows, to try as a source. Repeat for more.
    source_label
        SOURCE=COLUMN, for a source whose label has another name and meaning. Repeat for more.
    """
    options = o.passed_on(locals(), "data", "sources", "weights", "shareable", "min_rows")
    import pandas as pd

    import taskscope as ts
    from taskscope.advice.folder import check_folder

    check_out(weights, data, *sources, suffixes=[".csv"])
    if any("=" not in pair for pair in source_label or ()):
        raise InputError("--source-label takes SOURCE=COLUMN, such as lab=water.")
    if out is not None:
        check_folder(out)
        if weights is not None and out.resolve().is_relative_to(weights.resolve()):
            clash = f"{weights} cannot be both a folder and the weights' file."
            raise InputError(f"{clash} Rename one.")
    elif shareable:
        raise InputError("Only a folder can be shareable. Name one with --out.")
    if source_label:
        options["source_label"] = dict(pair.split("=", 1) for pair in source_label)
    advice = ts.advise(data, list(sources) or None, **options)
    # Save, and only then print: an error prints no result, and a closed pipe loses no file.
    if out is not None:
        advice.save(out, shareable=shareable, min_rows=min_rows)
    if weights is not None:
        write_atomically(weights, csv_parts(pd.DataFrame({"sample_weight": advice.sample_weight})))
        tell(f"Wrote {weights}")
    hand_over(advice, out, json, shareable=shareable)


def hand_over(advice: Any, out: Path | None, json: bool, *, shareable: bool = False) -> None:
    """Print the advice, and say where its files are."""
    saved = out / "advice.json" if out and shareable else None
    notes = [note for note in advice.notes if note.code not in _ABOUT_THE_REPORT]
    emit(advice, None, json, notes=notes, saved=saved)
    if out is not None:
        tell(f"Saved the model in {out}. Report: {out / 'report.html'}")
    elif not json:
        tell("Add --out FOLDER to keep the report and the model.")
