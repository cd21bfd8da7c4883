"""`taskscope survey`."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, tell


def survey(
    data: Path,
    /,
    *others: Path,
    label: o.Label,
    columns: o.ColumnFlags | None = None,
    out: Path | None = None,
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
    """
    given = o.passed_on(locals(), "data", "others")
    from taskscope.advice.folder import check_folder
    from taskscope.advice.survey.surveying import survey as run_survey

    folder = out if out and (out.is_dir() or not out.suffix[1:].isalpha()) else None
    if folder:
        check_folder(folder, survey=True)
    else:
        check_out(out, data, *others)
    result = run_survey([data, *others] if others else data, **given)
    if folder:
        result.save(folder)
    emit(result, None if folder else out, json)
    if folder:
        tell(f"Wrote {folder}")
