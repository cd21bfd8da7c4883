"""`taskscope update`: teach a saved model new labels."""

import os
from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import warn
from taskscope.core.atomic import write_together
from taskscope.core.errors import InputError
from taskscope.report.terminal import show


def update(
    folder: Path,
    rows: Path,
    /,
    *,
    out: Path,
    label: str | None = None,
    reading: o.ReadFlags | None = None,
) -> None:
    """Write a new model that has also learned these labeled rows. It needs no source.

    Parameters
    ----------
    folder
        The folder that `advise`, `survey` or an earlier `update` wrote.
    rows
        A table of rows with their labels.
    out
        A new or empty folder for the new model.
    label
        The label's column, if it has another name than in the fit.
    """
    from taskscope.model.storage.model_file import MODEL_FILE, load_model, model_bytes
    from taskscope.model.updating import updated
    from taskscope.report.numbers import count

    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists, and an update replaces nothing. Name a new folder.")
    model, warnings = updated(load_model(folder), rows, label, o.keywords(reading))
    write_together(out, {MODEL_FILE: model_bytes(model)})
    assert model.provenance is not None
    show(f"Learned {count(model.provenance['updates'][-1]['rows'], 'row')}. Wrote {out}")
    warn(warnings)
