"""`taskscope predict`: apply a saved model to new rows."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, print_csv, tell, warn
from taskscope.core.atomic import write_atomically
from taskscope.report.spreadsheet import csv_parts


def predict(
    folder: Path,
    new: Path,
    /,
    *,
    out: Path | None = None,
    interval: o.Flag = False,
    confidence: float | None = None,
    of: str | None = None,
    explain: o.Flag = False,
    times: list[float] | None = None,
    keep: list[str] | None = None,
    reading: o.ReadFlags | None = None,
) -> None:
    """Predict the label of new rows with a saved model.

    Prints CSV with a line for each row: `prediction`, then for classes a probability for each.

    Parameters
    ----------
    folder
        The folder that `advise`, `survey` or `update` wrote.
    new
        A table of rows to predict. Columns are matched by name, and others are ignored.
    out
        Write the CSV to this file, in place of printing it.
    interval
        Add `low` and `high`, which hold a new label 90% of the time.
    confidence
        Another level for that interval, such as 0.8.
    of
        What that interval holds: `label` for a new label, or `mean` for the mean or a class's
        probability. With `--explain` it may instead name the class to explain.
    explain
        Add the `baseline` and what comes `from_` each input. They sum to the row's score: the
        prediction, its logarithm for counts and costs, or the log odds; among over two classes,
        the centered log probability. For grades and survival, it rises with grade and time.
    times
        For survival: add the probability of no event until this time, and with competing risks
        the event's incidence. Repeat for a curve.
    keep
        A column to copy into the output, such as an ID. Repeat for more.
    """
    from taskscope.model.storage.model_file import load_model
    from taskscope.model.table import prediction_table

    check_out(out, new, suffixes=[".csv"])
    interval = interval or (of in ("label", "mean") if explain else bool(of))
    table, guesses = prediction_table(
        load_model(folder),
        new,
        confidence=0.9 if interval and confidence is None else confidence,
        of=of or "label",
        explain=explain,
        times=times or (),
        keep=keep or (),
        **o.keywords(reading),
    )
    if out is None:
        print_csv(table)
    else:
        tell(f"Wrote {write_atomically(out, csv_parts(table))}")
    warn(guesses, kind="note")
