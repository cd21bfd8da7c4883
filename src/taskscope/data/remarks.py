"""Collect what was guessed, aligned or left out, one notice for all columns that it concerns."""

from __future__ import annotations

from taskscope.core.errors import Notice, first_few, listing

# These may change the user's mind about the advice; every other code is a note.
WARNING_CODES = frozenset(
    {
        "categories_differ",
        "column_unusable",
        "currencies",
        "damaged_images",
        "event_codes",
        "exposure_lacking",
        "extrapolated",
        "label_codes",
        "labels_unrelated",
        "missing_code",
        "no_groups",
        "not_numbers",
        "one_class",
        "out_of_range",
        "outlier",
        "row_counter",
        "rows_dropped",
        "short_rows",
        "source_skipped",
        "time_lacking",
        "unique_values",
        "unseen_category",
        "unseen_task",
    }
)


class Remarks:
    """The notices about one input. `origin` is how messages name it, and `source` is its task."""

    def __init__(self, origin: str, source: str | None = None) -> None:
        self.origin = origin
        self.source = source
        self._columns: dict[tuple[str, str | None, str], dict[str, None]] = {}

    def add(self, code: str, text: str, *columns: str, source: str | None = None) -> None:
        """Record `text`, a sentence about the input or, if any are given, about `columns`."""
        about = self._columns.setdefault((code, source or self.source, text), {})
        about.update(dict.fromkeys(columns))

    def columns(self, code: str) -> list[str]:
        """Those with a remark of this code."""
        return [name for key, names in self._columns.items() if key[0] == code for name in names]

    def extend(self, other: Remarks) -> None:
        """Take over what `other` recorded."""
        self._columns |= other._columns

    def notices(self) -> list[Notice]:
        """Everything recorded, in order."""
        found = []
        for (code, source, text), columns in self._columns.items():
            about = f", column{'s' * (len(columns) > 1)} {listing(columns)}" if columns else ""
            found.append(Notice(code, source, f"{self.origin}{about}: {text}"))
        return found


def quoted(values: list[str], most: int = 4) -> str:
    """A few of the user's values for a message, each cut short."""
    return first_few([repr(one if len(one) <= 60 else f"{one[:57]}...") for one in values], most)
