"""Find the row that names the columns, below any titles, or see that there is none."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from taskscope.data.names import loose
from taskscope.data.values.cells import ANY_MISSING
from taskscope.data.values.dates import parse_dates
from taskscope.data.values.numbers import parse_numbers, split_open_ends

_TOP_ROWS = 50
_BODY_ROWS = 20
_COLUMNS = 100  # judged at each end of a wide table
_RULE = re.compile(r"[-=+:|_ ]*[-=_]{3}[-=+:|_ ]*")
COMMENT = re.compile(r"[#%!]|//")


@dataclass(frozen=True)
class Top:
    """The place of the header among the rows, if any, and of the first row of data."""

    header: int | None
    start: int


def filled(row: list[str]) -> int:
    """How many cells of a row hold something."""
    return sum(map(bool, map(str.strip, row)))


def is_rule(row: list[str]) -> bool:
    """Whether a row only draws a line."""
    drawn = "---" in row[0] or (len(row) > 1 and "---" in row[1] and "---" in row[-2])
    return drawn and all(_RULE.fullmatch(cell) for cell in row if cell.strip())


def kinds(row: list[str]) -> list[str]:
    """For each cell: "number", "date", "word", or "" if it is missing."""
    words = [cell.strip() for cell in row]
    numbers = ~np.isnan(parse_numbers(words).values)
    others = [word for word, number in zip(words, numbers, strict=True) if not number]
    dates = np.zeros(len(words), dtype=bool)
    dates[~numbers] = np.isfinite(list(parse_dates(others).values())).any(axis=0)
    return [
        "" if word.lower() in ANY_MISSING else "number" if number else "date" if date else "word"
        for word, number, date in zip(words, numbers, dates, strict=True)
    ]


def find_top(rows: list[list[str]], lines: list[int], expected: Collection[str]) -> Top:
    """Judge non-empty rows by the body below them. `expected` are names that a header may have."""
    # A comment is the header only if none follows it.
    skipped = next((k for k, row in enumerate(rows[:-2]) if not COMMENT.match(row[0])), 0)
    if skipped:
        top = find_top(rows[skipped:], lines[skipped:], expected)
        if top.header is not None:
            names = {loose(name) for name in expected}
            known = [not names.isdisjoint(loose(c.lstrip("# ")) for c in row) for row in rows[:60]]
            if any(known[skipped:][: top.start]) or (skipped > 1 and not any(known)):
                return Top(skipped + top.header, skipped + top.start)
    for place, row in enumerate(rows[1:_TOP_ROWS], 1):
        if _is_import_row(row):
            return Top(max(place - 2, 0), place + 1)
    # In three rows, the second may describe the columns.
    body = _Body(rows[2 if len(rows) == 3 else min(len(rows) // 2, _TOP_ROWS) :][:_BODY_ROWS])
    names = {loose(name) for name in expected}
    candidates: list[int] = []
    data = None
    for place, row in enumerate(rows[:_TOP_ROWS]):
        if is_rule(row) or not body.spans(row):
            if candidates and not is_rule(row):
                break
            continue
        after_gap = place > 0 and lines[place] > lines[place - 1] + 1
        named = sum(loose(cell.lstrip("# ")) in names for cell in row)
        if named and (data is None or (place <= 10 and body.is_headed_by(row))):
            return Top(place, _after_units(rows, place, body))
        if data is not None:
            # Lines such as "Year,2024" look like data, but a gap and a header follow them.
            if place <= 10 and after_gap and body.typed and body.is_headed_by(row, wholly=True):
                return Top(place, place + 1)
        elif body.is_headed_by(row, wholly=bool(candidates)) and (body.typed or not candidates):
            candidates = [place] if after_gap else [*candidates, place]
        elif candidates:
            break
        else:
            data = place
    if not candidates:
        return Top(None, _first_data(rows, data, body)) if data is not None else Top(0, 1)
    # Of a row of group titles, the names and a row of units, the names differ most.
    header = max(candidates, key=lambda place: _merit(rows[place]))
    return Top(header, _after_units(rows, header, body))


def after_descriptions(rows: list[list[str]], header: int) -> int:
    """The first row below a header and the rows that survey tools put under theirs."""
    for place, row in enumerate(rows[header + 1 : header + 3], header + 1):
        monkey = not row[0].strip() and not {"Response", "Open-Ended Response"}.isdisjoint(row)
        if _is_import_row(row) or (monkey and place == header + 1):
            return place + 1
    return header + 1


def _is_import_row(row: list[str]) -> bool:
    """Qualtrics writes the names, the questions, and then this."""
    return any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in row[:20])


class _Body:
    """What the rows of data look like."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        self.width = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])[0]
        self.fill = float(np.median([filled(row) for row in rows]))
        whole = [self._ends(row) for row in rows if len(row) == self.width]
        # For each column of numbers or dates: its kind, and whether no word strays into it.
        self.typed: dict[int, tuple[str, bool]] = {}
        for place, column in enumerate(zip(*whole, strict=True)):
            seen = Counter(kind for kind in kinds(list(column)) if kind)
            if seen and (kind := seen.most_common(1)[0][0]) != "word":
                self.typed[place] = (kind, "word" not in seen)

    def spans(self, row: list[str]) -> bool:
        """Whether a row is too full to be a title."""
        enough = filled(row) >= max(0.6 * self.fill, min(2, self.fill))
        return enough and len(row) >= self.width - (1 if self.width > 2 else 0)

    def is_headed_by(self, row: list[str], *, wholly: bool = False) -> bool:
        """Whether a row has words where the body has numbers; `wholly` asks for no number."""
        if not self.typed:
            others = [other for other in self.rows if other != row]
            return not any(
                mine.strip() and mine == theirs
                for other in others
                for mine, theirs in zip(row, other, strict=False)
            )
        if len(row) == self.width - 1 and any(other[-1].strip() for other in self.rows):
            row = ["", *row]
        own = kinds(self._ends(row + [""] * (self.width - len(row))))
        words = [pure for place, (_, pure) in self.typed.items() if own[place] == "word"]
        alike = sum(own[place] in ("number", "date") for place in self.typed)
        if wholly or not words:
            return not alike and bool(words) if wholly else _counts_up(row, self.rows)
        return any(words) or len(words) >= alike

    def _ends(self, row: list[str]) -> list[str]:
        row = row[: self.width]
        return row if len(row) <= 2 * _COLUMNS else row[:_COLUMNS] + row[-_COLUMNS:]


def _counts_up(row: list[str], body: list[list[str]]) -> bool:
    """Names such as 0, 1, 2 from pandas, years, or wavelengths above fractions."""
    places = [place for place, cell in enumerate(row) if cell.isdecimal() and len(cell) < 9]
    steps = set(np.diff([int(row[place]) for place in places]).tolist())
    if len(places) < 3 or len(steps) > 1 or min(steps) < 1:
        return False
    first = int(row[places[0]])
    counting = steps == {1} and (first > 1800 or (first == 0 and len(places) > 5))
    whole = [all(other[at].isdecimal() for at in places if at < len(other)) for other in body]
    return (counting and row not in body) or not any(whole)


def _merit(row: list[str]) -> tuple[bool, int]:
    return not row[0].startswith("#"), len({cell.strip() for cell in row} - {""})


def _after_units(rows: list[list[str]], header: int, body: _Body) -> int:
    """The first row of data, which may follow a row of units or descriptions."""
    start = after_descriptions(rows, header)
    while start < min(len(rows) - 1, header + 3):
        row = split_open_ends([cell.strip() for cell in rows[start]], range(len(rows[start])))[0]
        dashes = set(row) <= {"", "-", "[-]"} and filled(row) > 1
        units = len(body.typed) > 1 and kinds(row).count("word") > 1
        if not dashes and not (units and body.is_headed_by(row, wholly=True)):
            break
        start += 1
    return start


def _first_data(rows: list[list[str]], first_full: int, body: _Body) -> int:
    """Without a header, sparse rows above the first full one are data if they hold numbers."""
    start = first_full
    while start and len(rows[start - 1]) == body.width and "word" not in kinds(rows[start - 1]):
        start -= 1
    return start
