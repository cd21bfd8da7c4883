"""The one error for mistakes in the input, and the remarks that do not stop the work."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

_NAMES_SHOWN = 12


class InputError(ValueError):
    """A mistake in the input. The message names the cause and the remedy."""


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning or a note. `code` is stable, and `source` names the task that it is about."""

    code: str
    source: str | None
    message: str


def notices(texts: Mapping[str, object]) -> tuple[Notice, ...]:
    """A notice for each code that has a text. `condition and text` thus gives one or none."""
    return tuple(Notice(code, None, str(text)) for code, text in texts.items() if text)


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    more = len(quoted) - _NAMES_SHOWN
    return ", ".join(quoted[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def suggest(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    known = [str(choice) for choice in choices]
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known)}."
