"""`taskscope survey`."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, tell
from taskscope.core.errors import InputError


def survey(
    data: Path,
    /,
    *others: Path,
    label: o.Label,
    columns: o.ColumnFlags | None = None,
    out: Path | None = None,
    shareable: o.Flag = False,
    min_rows: int = 10,
    json: o.Json = False,
    gains: o.GainFlags | None = None,
    labels: o.LabelFlags | None = None,
    reading: o.DataFlags | None = None,
) -> None:
    """Fit one model for every task, validate it by site, and say who gains from whom.

    Give one table with a column that names the task, or a file for each task:

        taskscope survey all.csv --task site --label disease --out sites
        taskscope survey bern.csv leeds.csv york.csv --label disease

    Parameters
    ----------
    data
        The table of all tasks, a workbook with a sheet for each, or the first task's table.
    others
        The other tasks' tables. Each is named by its file's stem.
    out
        A folder for the model, the report and the numbers. Or a file for just the report (.html),
        all numbers (.json) or the matrix of gains (.csv).
    shareable
        Write a folder that may be handed on.
    min_rows
        Nothing in a shareable folder rests on fewer rows, or with --group on fewer people.
    """
    given = o.passed_on(locals(), "data", "others", "shareable", "min_rows")
    from taskscope.advice.folder import check_folder
    from taskscope.advice.survey.surveying import survey as run_survey

    folder = out if out and (out.is_dir() or not out.suffix[1:].isalpha()) else None
    if folder:
        check_folder(folder, survey=True)
    elif shareable:
        raise InputError("Only a folder can be shareable. Name one with --out.")
    else:
        check_out(out, data, *others)
    result = run_survey([data, *others] if others else data, **given)
    if folder:
        result.save(folder, shareable=shareable, min_rows=min_rows)
    saved = folder / "survey.json" if folder and shareable else None
    emit(result, None if folder else out, json, notes=result.notes, saved=saved)
    if folder:
        tell(f"Wrote {folder}")
