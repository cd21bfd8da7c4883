"""Plain text for the terminal, in which users' text is never markup or a control code.

lines = [wrap(result.finding), "", table(["task", "gain"], rows), *notices(result.warnings)]
show("\\n".join(lines))
"""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len, set_cell_size

from taskscope.core.errors import Notice, first_few
from taskscope.report.numbers import numeric_columns

# Control codes, line separators, overrides of the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_LINE = 100


def printable(text: object) -> str:
    """`text` on one line, with each control code spelled out as Python would write it."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def shorten(text: object, width: int) -> str:
    """`printable(text)` in `width` cells. The middle goes, as long names often differ last."""
    whole = printable(text)
    if cell_len(whole) <= width:
        return whole
    tail = (width - 3) // 3
    ending = set_cell_size(whole[::-1], tail)[::-1]
    return f"{set_cell_size(whole, width - 3 - tail)}...{ending}"


def wrap(text: str, *, prefix: str = "") -> str:
    """A paragraph. Only a terminal gets it wrapped, so that a pipe can match a whole sentence."""
    if not (sys.stdout and sys.stdout.isatty()):
        return prefix + printable(text)
    return textwrap.fill(
        printable(text),
        min(shutil.get_terminal_size().columns, _WIDEST_LINE),
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(header: Sequence[str], rows: Sequence[Sequence[object]], *, widest: int = 32) -> str:
    """Formatted cells in aligned columns, numbers to the right, none wider than `widest`."""
    lines = [[shorten(cell, widest) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = numeric_columns(lines[1:]) or [False] * len(header)

    def pad(text: str, width: int, right: bool) -> str:
        room = " " * (width - cell_len(text))
        return room + text if right else text + room

    return "\n".join("  ".join(map(pad, line, widths, numeric)).rstrip() for line in lines)


def attributed(notice: Notice) -> str:
    """The notice's message, led by the name of its source unless it says that itself."""
    name = rf"(?<!\w){re.escape(printable(notice.source))}(?!\w)"
    if not notice.source or re.search(name, printable(notice.message)):
        return notice.message
    return f"{notice.source}: {notice.message}"


def some_names(names: Sequence[str]) -> str:
    """Up to three shortened names, or the first two and how many more there are. A number is
    quoted, lest it be read as that count."""
    shown = [repr(name) if name.isdecimal() else shorten(name, 20) for name in names]
    return first_few(shown, 3 if len(names) <= 3 else 2)


def by_kind(items: Sequence[Notice]) -> list[tuple[str, list[Notice]]]:
    """One line for each code, with the notices that the line only counts.

    It spells out what is said of the first source, and names the other sources.
    """
    lines = []
    for code in dict.fromkeys(notice.code for notice in items):
        alike = list(dict.fromkeys(notice for notice in items if notice.code == code))
        said = [notice for notice in alike if notice.source in (alike[0].source, None)][:3]
        line = " ".join(map(attributed, said))
        if rest := [notice for notice in alike if notice not in said]:
            names = list(dict.fromkeys(notice.source for notice in rest if notice.source))
            about = f", for {some_names(names)}" if names else ""
            line += f" ({len(rest):,} more of this kind{about}.)"
        lines.append((line, rest))
    return lines


def notices(items: Sequence[Notice], *, kind: str = "warning") -> list[str]:
    """A paragraph for each code."""
    return [wrap(line, prefix=f"{kind}: ") for line, _ in by_kind(items)]


def show(text: str, *, stream: TextIO | None = None) -> None:
    """Print lines without control codes, spelling out what the stream's encoding lacks."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    safe = "\n".join(map(printable, text.split("\n")))
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
