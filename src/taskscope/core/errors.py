"""The one error for mistakes in the input, and the remarks that do not stop the work."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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


@contextmanager
def explained(what: str, remedy: str, *kinds: type[BaseException]) -> Iterator[None]:
    """Turn a library's error, of these `kinds` if any are given, into "what: its cause. remedy"."""
    try:
        yield
    except InputError:
        raise
    except kinds or Exception as error:  # noqa: B030
        raise InputError(f"{what}: {cause_of(error)}. {remedy}") from error


def cause_of(error: BaseException) -> str:
    """A library's own words for what went wrong, on one line."""
    words = str(getattr(error, "strerror", None) or error).strip() or type(error).__name__
    return words.splitlines()[0][:200].rstrip(".")


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    return first_few([repr(str(name)) for name in names], _NAMES_SHOWN)


def first_few(texts: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def in_words(texts: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return texts[0] if len(texts) == 1 else f"{', '.join(texts[:-1])} and {texts[-1]}"


def suggest(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    known = [str(choice) for choice in choices]
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known)}."


def refuse_unknown(complaint: str, names: Iterable[object], choices: Collection[object]) -> None:
    """Raise "complaint 'name'. Did you mean ...?" for the first name that is not in `choices`."""
    for name in names:
        if name not in choices:
            raise InputError(f"{complaint} {name!r}. {suggest(name, choices)}")
