"""`taskscope summarize`: write what another site may use in place of this table's rows."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, tell
from taskscope.core.errors import InputError
from taskscope.report.terminal import show


def summarize(
    source: Path,
    /,
    *,
    label: str | None = None,
    out: Path | None = None,
    json: o.Flag = False,
    min_rows: int = 10,
    group: str | None = None,
    ignore: o.Ignore = None,
    seed: o.Seed = 0,
    labels: o.LabelFlags | None = None,
    reading: o.DataFlags | None = None,
) -> None:
    """Summarize a table for a site that may not see its rows, or show what a file holds.

        taskscope summarize leeds.csv --label disease --out leeds.summary
        taskscope summarize leeds.summary

    Parameters
    ----------
    source
        The table to summarize. For a summary or a saved model, a page to sign is printed.
    label
        The column to predict.
    out
        The file to write, ending in .summary. Give it to `taskscope advise` as a source.
    json
        Print all that the summary holds, down to the last number.
    min_rows
        Nothing in the summary rests on fewer rows than this.
    group
        A column that names a person. People are then counted, and not rows.
    """
    options = o.passed_on(locals(), "source")
    import taskscope as ts
    from taskscope.model.storage.model_file import MODEL_FILE, is_archive
    from taskscope.model.summaries.statement import saved_page, to_sign
    from taskscope.model.summaries.summary import SUFFIX, is_summary

    check_out(out, source, suffixes=[SUFFIX])
    if is_archive(saved := source / MODEL_FILE if source.is_dir() else source):
        if out or json:
            raise InputError(f"{source} is a saved model, not a table. Omit --out and --json.")
        show(saved_page(saved, whole=source.is_dir()))
        return
    shown = is_summary(source)
    if shown and out:
        raise InputError(f"{source} is a summary already. For a new one, give its table.")
    if not shown and label is None:
        raise InputError("Name the column to predict with label=.")
    summary = ts.load_summary(source) if shown else ts.summarize(source, **options)
    if out is not None:
        summary.save(out)
    file = source if shown else out
    page = to_sign([file], repr(summary)) if file else repr(summary)
    emit(summary, None, json, summary=page, notes=summary.notes)
    if out is not None:
        tell(f"Wrote {out}")
    elif not json and not shown:
        tell("Add --out FILE.summary to keep it.")
