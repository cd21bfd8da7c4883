"""`taskscope mixture`: which mixture of corpora to train on, from a log of runs."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, warn
from taskscope.core.errors import InputError, explained


def mixture(
    runs: Path,
    losses: Path | None = None,
    /,
    *,
    loss: Annotated[list[str], Parameter(consume_multiple=True)],
    corpus: o.Several = None,
    size: o.Several = None,
    length: float | None = None,
    repeats: float = 4.0,
    ask: int = 0,
    confidence: o.Confidence = 0.95,
    margin: float = 0.001,
    seed: o.Seed = 0,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.ReadFlags | None = None,
) -> None:
    """Advise a mixture of corpora from a log of training runs, and propose the next runs.

        taskscope mixture runs.csv --loss val_loss --ask 4 --out mixture.html

    Parameters
    ----------
    runs
        A table with a row for each run: each corpus's share, and the loss.
    losses
        A second table, if the losses are apart. It is joined by the columns that both have.
    loss
        The column of the validation loss. Several are averaged, or weighted as COLUMN=WEIGHT.
    corpus
        The columns of the shares. By default, those that add up to 1 or 100.
    size
        Each corpus's rows or tokens, as NAME=SIZE. A new name adds a corpus that no run had.
    length
        The rows or tokens of a run. With it, no corpus is passed over more than --repeats times.
    repeats
        The most passes over a corpus.
    ask
        How many mixtures to propose for the next runs.
    margin
        The share of the loss below which a corpus's effect is negligible.
    out
        Write a report (.html), all numbers (.json), or the advised and proposed mixtures (.csv).
    """
    from taskscope.data.columns.reading import read_table
    from taskscope.planning.mixtures.logs import search_of

    check_out(out, runs, losses)
    table, notes = read_table(runs, **o.keywords(reading))
    if losses is not None:
        more, remarks = read_table(losses, **o.keywords(reading))
        shared = f"{runs} and {losses} must share a column that names each run once"
        with explained(shared, "Add one.", ValueError):
            table, notes = table.merge(more, how="left", validate="1:1"), notes + remarks
    weights, sizes = _numbers(loss, table.columns), _numbers(size or (), ())
    options = {"length": length, "repeats": repeats, "seed": seed}
    search, unfinished = search_of(table, weights, corpus or (), sizes, **options)
    if ask:
        search.ask(ask)
    plan = search.advise(confidence=confidence, margin=margin)
    warn(unfinished)
    emit(plan, out, json, notes=notes)


def _numbers(entries: Sequence[str], plain: Collection[str]) -> dict[str, float]:
    """From NAME=NUMBER. Where there are `plain` names, a name alone stands for NAME=1."""
    found = {}
    for entry in entries:
        bare = entry in plain or (len(plain) and "=" not in entry)
        name, _, number = f"{entry}=1".rpartition("=") if bare else entry.rpartition("=")
        try:
            found[name] = float(number if name else "")
        except ValueError:
            raise InputError(f"Write {entry!r} as a name and a number, such as web=9e9.") from None
    return found
