"""`taskscope evaluate`: score a saved model on newly labeled rows."""

import sys
from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit

_BROKEN, _NOT_JUDGED = 1, 3


def evaluate(
    folder: Path,
    rows: Path,
    /,
    *,
    out: Path | None = None,
    json: o.Json = False,
    label: str | None = None,
    confidence: o.Confidence = 0.95,
    reading: o.ReadFlags | None = None,
) -> None:
    """Score a saved model on newly labeled rows.

    The exit status is 0 if the error is within what was promised, 1 if it is higher, 2 for a
    mistake in the input, and 3 if the model promised nothing.

    Parameters
    ----------
    folder
        The folder that `advise`, `survey` or `update` wrote.
    rows
        A table of rows with their labels.
    out
        Write the report (.html), all numbers (.json) or the metrics (.csv) to this file.
    label
        The label's column, if it has another name than in the fit.
    """
    from taskscope.advice.evaluating import evaluate as score

    check_out(out, rows)
    result = score(folder, rows, label=label, confidence=confidence, **o.keywords(reading))
    emit(result, out, json, notes=result.notes)
    if not result.within_promise:
        sys.exit(_NOT_JUDGED if result.within_promise is None else _BROKEN)
