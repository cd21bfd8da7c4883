"""`taskscope advise`: the main job."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.advising import hand_over
from taskscope.cli.labels import LabelFlags
from taskscope.cli.output import Flag, check_out
from taskscope.cli.reading import DataFlags
from taskscope.core.errors import InputError


def advise(
    data: Path,
    /,
    *sources: Path,
    label: o.Label,
    task: o.Task = None,
    target: o.Target = None,
    out: Path | None = None,
    weights: Path | None = None,
    json: o.Json = False,
    forecast: Flag = False,
    shareable: Flag = False,
    min_rows: int = 10,
    unlabeled: Flag = False,
    metric: o.Metric = None,
    group: o.Group = None,
    time: o.Time = None,
    ignore: o.Ignore = None,
    auxiliary: list[str] | None = None,
    source_label: list[str] | None = None,
    confidence: o.Confidence = 0.95,
    margin: o.Margin = 0.01,
    seed: o.Seed = 0,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    labels: LabelFlags | None = None,
    reading: DataFlags | None = None,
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
            raise InputError(
                f"{weights} cannot be both a folder and the weights' file. Rename one."
            )
    if source_label:
        options["source_label"] = dict(pair.split("=", 1) for pair in source_label)
    advice = ts.advise(data, list(sources) or None, **options)
    tables = {weights: pd.DataFrame({"sample_weight": advice.sample_weight})} if weights else {}
    hand_over(advice, out=out, tables=tables, json=json, shareable=shareable, min_rows=min_rows)
