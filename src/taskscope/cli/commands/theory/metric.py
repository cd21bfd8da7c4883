"""`taskscope theory metric`."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit


def metric(
    pairs: Path,
    /,
    *,
    target_score: str = "target_score",
    source_score: str = "source_score",
    gain: str | None = None,
    threshold: list[float] | None = None,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.ReadFlags | None = None,
) -> None:
    """Predict the sign of transfer from each task's accuracy when trained alone.

        taskscope theory metric pairs.csv --threshold 0.1 --out calls.csv
        taskscope theory metric pairs.csv --gain gain

    Parameters
    ----------
    pairs
        A table with a row for each pair of a target and a source.
    target_score
        The column of the target's accuracy alone, or of any score where higher is better.
    source_score
        The column of the source's.
    gain
        The column of the measured gains, to get the precision and recall of the calls.
    threshold
        By how much the scores must differ for a call. Repeat for more; by default 0, 0.1 and 0.2.
    out
        Write all numbers (.json), or the table with a column of calls for each threshold (.csv).
    """
    check_out(out, pairs, suffixes=(".json", ".csv"))
    from taskscope.core.checks import numbers
    from taskscope.core.errors import refuse_unknown
    from taskscope.data.columns.reading import read_table
    from taskscope.report.pages.theory.metric import summary, with_calls
    from taskscope.theory import accuracy_metric

    frame, notes = read_table(pairs, **o.keywords(reading))
    names = [target_score, source_score, *filter(None, [gain])]
    refuse_unknown(f"{pairs} has no column", names, frame.columns)
    columns = [numbers(f"The column {name!r}", frame[name]) for name in names]
    gains = columns.pop() if gain else None
    found = accuracy_metric(*columns, gains=gains, thresholds=threshold or (0, 0.1, 0.2))
    emit(found, out, json, summary=summary(found), table=with_calls(found, frame), notes=notes)
