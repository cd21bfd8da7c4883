"""`taskscope estimate`."""

from pathlib import Path
from typing import Literal

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit


def estimate(
    data: Path,
    /,
    *sources: Path,
    label: str | None = None,
    effect: str | None = None,
    adjust: o.Several = None,
    no_target: o.Flag = False,
    task: str | None = None,
    target: str | None = None,
    kind: Literal["regression", "classification", "count", "survival"] | None = None,
    event: str | None = None,
    event_value: list[str] | None = None,
    competing: list[str] | None = None,
    entry: str | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    frequency: str | None = None,
    positive: str | None = None,
    control: str | None = None,
    robust: float | None = None,
    confidence: o.Confidence = 0.95,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.DataFlags | None = None,
) -> None:
    """Estimate a mean, a rate or a treatment effect, borrowing from other studies.

        taskscope estimate trial.csv earlier.csv --label cured --effect treated --adjust age
        taskscope estimate published.csv --no-target

    Parameters
    ----------
    data
        The target's table, or one table of all studies with `--task`.
    sources
        Tables of rows, or of published lines with the columns `successes` and `trials`, or
        `estimate` and `standard_error`.
    label
        The outcome's column.
    effect
        The column of the two arms. Without it, the mean or rate is estimated.
    adjust
        The columns of covariates.
    no_target
        Take every table for a source, and give the prior for a new study.
    task
        The column that says which study a row belongs to.
    target
        The study in that column that matters.
    kind
        The kind of label. Numbers and two classes are guessed.
    event
        For survival: the column that is true where the label's time ended in the event.
    event_value
        That column's value for the event, if not 1 or yes.
    competing
        Its value for an event that rules this one out. It counts as censoring.
    entry
        The column of the time or date from which each row was followed.
    exposure
        For counts: the column of the time or size over which each was counted.
    trials
        The column of the trials, if the label counts successes.
    frequency
        The column of how many equal rows each row stands for.
    positive
        The class to count.
    control
        The value of `--effect` that marks controls.
    robust
        The weight of the vague prior. By default it is chosen to bound the loss of coverage.
    out
        Write the report (.html), all numbers (.json) or the sources' table (.csv) to this file.
    """
    options = o.passed_on(locals(), "data", "sources", "no_target")
    from taskscope.advice.estimate.estimating import estimate as borrow

    check_out(out, data, *sources)
    studies = (None, [data, *sources]) if no_target and task is None else (data, sources)
    result = borrow(*studies, **options)
    emit(result, out, json, notes=result.notes)
