"""A source's summary: what a site sends in place of its rows."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError, Notice, counted, explained
from taskscope.core.plain import plain
from taskscope.data.tasks import Kind
from taskscope.model.model import AveragedModel
from taskscope.model.storage.model_file import archive_bytes, is_archive, read_archive
from taskscope.model.storage.schema import Document, read_model, write_model
from taskscope.model.summaries.statement import holdings

SUMMARY_FORMAT = 2
SUFFIX = ".summary"
_ENTRY = "taskscope_summary"
_FIGURES = ("signal", "correlation", "uncertainty", "noise", "label_spread", "importance")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary:
    """A model of one source and a few figures on its fit, which `advise` takes as a source.

    It holds no row, and nothing of fewer than `min_rows` people. Print it to see what it holds.

    Attributes
    ----------
    label, min_rows
        As given to `summarize`.
    rows
        How many it was fitted to.
    warnings, notes
        What was noticed or left out while summarizing. They are not saved.
    """

    label: str
    min_rows: int
    rows: int
    _model: AveragedModel
    _dispersion: float
    _figures: dict[str, Any] = field(default_factory=dict)  # those that only format 1 has
    warnings: tuple[Notice, ...] = ()
    notes: tuple[Notice, ...] = ()

    @property
    def kind(self) -> Kind:
        return self._model.kind

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one file, which `load_summary` opens and `advise` takes by its path."""
        if Path(path).exists() and not is_summary(Path(path)):
            raise InputError(
                f"{path} is no summary, and saving would replace it. Choose another name."
            )
        return write_atomically(path, archive_bytes(_ENTRY, self._document()))

    def to_dict(self) -> dict[str, Any]:
        """All that the file holds, down to the last number."""
        return dict(plain(self._document()))

    def __repr__(self) -> str:
        rows = counted(self.rows, "row")
        title = f"A summary of {rows} for the label {self.label!r} ({self.kind})."
        return f"{title}\n\n{holdings(self._model)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._document(), self.warnings, self.notes)

    def _document(self) -> Document:
        described = {"format": SUMMARY_FORMAT, "label": self.label, "min_rows": self.min_rows}
        fit = {"rows": self.rows, "dispersion": self._dispersion, "model": write_model(self._model)}
        return described | self._figures | fit


def load_summary(path: str | os.PathLike[str]) -> Summary:
    """Open the file that `Summary.save` or `taskscope summarize` wrote. No code is run."""
    if not Path(path).is_file():
        raise InputError(f"There is no summary at {path}. Name a file that `summarize` wrote.")
    remedy = "Ask its site for a new copy."
    with explained(f"{path} is damaged, or is not a taskscope summary", remedy):
        return read_summary(read_archive(Path(path), _ENTRY, SUMMARY_FORMAT))


def read_summary(document: Document) -> Summary:
    """The inverse of `Summary._document`. A figure that is out of range raises `ValueError`."""
    rows, min_rows, dispersion = (float(document[k]) for k in ("rows", "min_rows", "dispersion"))
    figures = {key: document[key] for key in _FIGURES if key in document}
    sizes = [figures.get(key, 0) for key in ("noise", "uncertainty", "label_spread")]
    positive = all(0 < one < math.inf for one in (rows, min_rows, dispersion))
    if not (positive and all(one >= 0 for one in sizes)):
        raise ValueError("a figure of the fit is out of range")
    model = read_model(document["model"], 3 if document["format"] > 1 else 2)
    return Summary(
        label=str(document["label"]),
        min_rows=int(min_rows),
        rows=int(rows),
        _model=model,
        _dispersion=dispersion,
        _figures=figures,
    )


def _unpickle(
    document: Document, warnings: tuple[Notice, ...], notes: tuple[Notice, ...]
) -> Summary:
    return replace(read_summary(document), warnings=warnings, notes=notes)


def is_summary(path: Path) -> bool:
    """By its ending, or by its entry."""
    return path.suffix.lower() == SUFFIX or (path.is_file() and is_archive(path, _ENTRY))
