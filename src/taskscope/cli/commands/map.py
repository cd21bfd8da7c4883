"""`taskscope map`."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit


def map(
    *runs: Path,
    labels: Path | None = None,
    logits: o.Flag = False,
    out: Path | None = None,
    json: o.Json = False,
) -> None:
    """Put models and training runs on one map, from their predictions.

    Parameters
    ----------
    runs
        Recorder folders, or .npy and .npz files of shape (checkpoints, samples, classes).
    labels
        A file with each sample's true class, numbered from 0. Recordings bring their own.
    logits
        The files hold logits or log-probabilities.
    out
        Write the report (.html), all numbers (.json) or the checkpoints (.csv) to this file.
        Without it or --json, the report goes to map.html.
    """
    from taskscope.data.runs.reading import map_runs

    if out is None and not json:
        out = Path("map.html")
    check_out(out, *runs, labels)
    emit(map_runs(runs, labels, logits=logits), out, json)
