"""`taskscope choose`: which rows to label next."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, tell


def choose(
    data: Path,
    /,
    *sources: Path,
    label: o.Label,
    columns: o.ColumnFlags | None = None,
    count: int = 20,
    out: Path | None = None,
    all_rows: o.Flag = False,
    json: o.Json = False,
    random_share: float = 0.2,
    target: o.Target = None,
    unlabeled: o.Flag = False,
    seed: o.Seed = 0,
    jobs: o.Jobs = None,
    labels: o.LabelFlags | None = None,
    reading: o.DataFlags | None = None,
) -> None:
    """Choose the rows of the target whose labels will most lower its loss.

        taskscope choose bern.csv leeds.csv york.csv --label disease --count 20 --out to_label.csv

    Parameters
    ----------
    data
        The target's table, or with --task, the table of all tasks. Rows with an empty label can be
        chosen.
    sources
        Related files, Parquet folders, summaries or saved models.
    count
        How many rows can be labeled.
    out
        A CSV file for the chosen rows. Fill in its labels, and give it to `taskscope advise`.
    all_rows
        Write the table's other rows below the chosen ones, so that the file can take its place.
    random_share
        The share of the rows to draw at random, which keeps the labeled rows like the others.
    unlabeled
        No table has the label's column yet.
    """
    options = o.passed_on(locals(), "data", "sources", "all_rows")
    import taskscope as ts
    from taskscope.planning.labeling.result import check_unfilled

    if out is not None:
        check_unfilled(out, label)
    check_out(out, data, *sources, suffixes=[".csv"])
    choice = ts.choose_labels(data, list(sources) or None, **options)
    if out is not None:
        choice.save(out, all_rows=all_rows)
    emit(choice, None, json, notes=choice.notes)
    if out is not None:
        which = f"the first {count} rows of " * all_rows
        tell(f"Fill in {choice.label!r} in {which}{out}, and give that file to taskscope advise.")
        if not all_rows and (choice.labeled or "task" in options):
            tell("It lacks the rows that have labels already. --all-rows keeps them.")
    elif not json:
        tell("Add --out FILE.csv for a file to fill in.")
