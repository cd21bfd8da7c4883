"""`taskscope audit`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit
from taskscope.core.errors import InputError


def audit(
    table: Path,
    /,
    *,
    label: str,
    by: Annotated[list[str], Parameter(consume_multiple=True)],
    scores: o.Several = None,
    out: Path | None = None,
    json: o.Json = False,
    group: str | None = None,
    row_weight: str | None = None,
    kind: Literal["regression", "classification"] | None = None,
    classes: o.Several = None,
    positive: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    threshold: float | None = None,
    bins: list[str] | None = None,
    intersections: int = 2,
    min_rows: int = 1,
    measures: o.Several = None,
    confidence: float = 0.95,
    margin: float = 0.05,
    adapt: bool = True,
    ignore: list[str] | None = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = None,
    reading: o.DataFlags | None = None,
) -> None:
    """Find the groups that a model fails, and say what adapting to them would gain.

    Give any model's predictions, or a table of features to make them from by cross-validation:

        taskscope audit predictions.csv --label disease --scores risk --by sex age --out audit.html
        taskscope audit patients.csv --label disease --by hospital sex

    Parameters
    ----------
    table
        A table with a row per case.
    label
        The column of true classes or numbers.
    by
        The columns that split the rows into groups.
    scores
        The column of predictions, or one column for each class.
    out
        Write the report (.html), all numbers (.json) or the table of groups (.csv) to this file.
    group
        A column that names the person. All rows of one person count as one.
    row_weight
        A column of survey or frequency weights.
    kind
        Whether the label is a number or a class. Guessed if absent.
    classes
        The classes, in the order of the columns of scores.
    positive
        The positive one of two classes.
    threshold
        The score from which a row is predicted positive; 0.5 for probabilities.
    bins
        How many bands to cut numbers into, or `COLUMN=40,65` for where to cut. Repeat for more.
    intersections
        How many attributes to cross at most; 1 crosses none.
    min_rows
        Smaller groups are listed but not compared.
    measures
        Test only these, such as auc or equalized_odds. Fewer tests have more power.
    confidence
        The level of the intervals, and of all tests together.
    margin
        The largest gap that does not matter; for numbers, in standard deviations of the label.
    adapt
        Estimate what adapting would gain for each weak group.
    ignore
        Without --scores: a column that is no feature. Repeat for more.
    """
    options = o.passed_on(locals(), "table", "label", "scores", "by", "bins")
    from taskscope import subgroups

    check_out(out, table)
    result = subgroups.audit(label, scores, by, data=table, bins=_bins(bins or []), **options)
    emit(result, out, json, notes=result.notes)


def _bins(given: list[str]) -> int | dict[str, list[float]]:
    if len(given) == 1 and given[0].isdecimal():
        return int(given[0])
    cuts = {}
    for text in given:
        column, _, edges = text.rpartition("=")
        try:
            cuts[column] = [float(edge) for edge in edges.split(",")]
        except ValueError:
            column = ""
        if not column:
            raise InputError(
                f"--bins {text!r} is not understood. Give one number of bands, as in --bins 3, or "
                "for each column the values to cut at, as in --bins age=40,65."
            )
    return cuts
