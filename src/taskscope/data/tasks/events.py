"""Which rows ended in the event, in a competing one or in neither, and when each was followed."""

import re
from collections.abc import Sequence

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.data.columns.table import Table
from taskscope.data.remarks import quoted
from taskscope.data.tasks.request import Request
from taskscope.data.values.cells import FLAGS, label_key, spell

CENSORED, EVENT, COMPETING = 0.0, 1.0, 2.0
_WORDS = dict.fromkeys(["dead", "died", "death", "deceased", "event", "failed", "failure"], EVENT)
_WORDS |= dict.fromkeys(["alive", "living", "censored", "censor"], CENSORED)
_CODE_AND_WORD = re.compile(r"(\d+) ?[:=_-] ?(\D.*)")
# In a column of such a name, 1 or yes may well mean that there was no event.
_CENSORING = re.compile("cnsr|cens", re.IGNORECASE)
_DOUBTFUL = re.compile(
    r"(?i)cnsr|cens|lost|ltfu|alive|living|surviv(?!al.)|free|^(no[nt]?|still)[\W_]"
)
_LEFT = re.compile("lost|cens")


def read_events(columns: Sequence[tuple[Table, str]], request: Request, fresh: bool) -> list[Array]:
    """For each table's column: `EVENT`, `COMPETING` or `CENSORED` by row, and NaN where it is
    empty. A value means the same in all tables. Unless these are a fit's `fresh` rows, they may
    lack a value that an option names."""
    values = [_spellings(table, name) for table, name in columns]
    every = [one for own in values for one in own]
    choices = quoted(sorted({word for one, name in columns for word in one.cells(name).words}), 12)
    keys, absent = {key for value in every for key in value}, ""
    for option in ("competing", "event_value"):
        for one in getattr(request, option) if fresh and every else ():
            if label_key(one) not in keys:
                absent = f"{option}= names {spell(one)!r}, which is in no row of column "
                absent += f"{columns[0][1]!r}. Choose from {choices}"
    if request.event_value:
        meanings = _as_named(every, request, columns[0][1])
        rule = "no option says what that means. " + (
            absent
            or "Correct it, or name it in the fit: with event_value= if it is the event, or with "
            "competing= if it rules the event out. Censored rows all need the same value"
        )
    else:
        meanings = _as_usual(every, *columns[0])
        rule = (
            "an event column has 1 or yes where the event was observed, and 0 or no where the time "
            "is censored. Else name the event with event_value=, and other causes with competing=. "
            f"Choose from {choices}"
        )
    found = []
    for (table, name), own in zip(columns, values, strict=True):
        cells, codes = table.cells(name), np.array([meanings[one] for one in own], dtype=float)
        if (wrong := cells.spread(np.isnan(codes), False)).any():
            raise table.refusal(name, np.flatnonzero(wrong), rule)
        found.append(cells.spread(codes))
    if absent:
        # The value that was meant may have been taken for censoring. Beside a fitted source, a few
        # rows need not show every cause.
        guessed = any(code == CENSORED != _usual(value) for value, code in meanings.items())
        if request.fitted_classes is None and (guessed or EVENT not in meanings.values()):
            raise InputError(f"{absent}.")
        columns[0][0].remarks.add("event_codes", f"{absent}.")
    return found


def _spellings(table: Table, name: str) -> list[tuple[str, ...]]:
    """For each distinct value: itself, then its word and its code if it has both, as in
    "1:DECEASED" or under a file's value labels."""
    cells, found = table.cells(name), []
    numbers = table.numbers(name)[0] if name in table.value_labels else None
    for place, word in enumerate(cells.words):
        parts = [word]
        if both := _CODE_AND_WORD.fullmatch(word):
            parts += [both[2], both[1]]
        elif numbers is not None:
            parts += numbers[cells.codes == place][:1].tolist()
        found.append(tuple(map(label_key, parts)))
    return found


def _usual(value: tuple[str, ...]) -> float:
    """A word decides before a code does."""
    known = [_WORDS.get(key, FLAGS.get(key)) for key in value]
    return next((one for one in known if one is not None), np.nan)


def _as_usual(
    values: Sequence[tuple[str, ...]], table: Table, name: str
) -> dict[tuple[str, ...], float]:
    coded = [value for value in values if _WORDS.keys().isdisjoint(value)]
    if coded and _DOUBTFUL.search(name):
        raise InputError(
            f"{table.origin}, column {name!r}: by its name, it may mark the rows without the "
            f"event, or those with it. Say which of {quoted(sorted({v[0] for v in values}))} is "
            "the event, with event_value=0 for example."
        )
    # Later rows may all be censored, or all have had the event.
    codes, known = {value[0] for value in values}, table.assumed.get("event") == "2"
    if codes <= {"1", "2"} and (known or (len(codes) == 2 and name.casefold() == "status")):
        text = "read 2 as the event and 1 as censored, as R does; event_value= overrides."
        table.learned["event"] = "2"
        if not known:
            table.remarks.add("event_codes", text, name)
        return {value: float(value[0] == "2") for value in values}
    return {value: _usual(value) for value in values}


def _as_named(
    values: Sequence[tuple[str, ...]], request: Request, name: str
) -> dict[tuple[str, ...], float]:
    """What no option names is censored if it says so, or if no other value can be."""
    events, competing = (
        set(map(label_key, one)) for one in (request.event_value, request.competing)
    )
    if both := events & competing:
        raise InputError(f"event_value= and competing= both name {quoted(sorted(both))}. Drop one.")
    found = {
        value: EVENT if events & {*value} else COMPETING if competing & {*value} else np.nan
        for value in values
    }
    rest = [value for value, meaning in found.items() if np.isnan(meaning)]
    if events == {"0"} and _CENSORING.search(name):  # CDISC numbers the reasons for censoring
        return found | dict.fromkeys(rest, CENSORED)
    censored = [v for v in rest if _usual(v) == CENSORED or any(map(_LEFT.match, v))]
    if not censored and len(rest) == 1 and EVENT not in map(_WORDS.get, rest[0]):
        censored = rest
    return found | dict.fromkeys(censored, CENSORED)


def read_follow_up(table: Table, label: str, entry: str) -> tuple[Array, Array]:
    """Each row's times of entry and of exit. Between two dates, time runs in days from entry."""
    names = [table.require(entry, "to take the entries from"), table.find(label)]
    dated = "date" in [table.look(name) for name in names if name]
    found = []
    for name in names:
        values, strays = np.full(len(table.frame), np.nan), list[str]()
        if name and table.look(name) != "empty":
            values, strays = table.dates(name) if dated else table.numbers(name)
            wrong = table.cells(name).holds(strays) if strays else np.zeros(len(values), bool)
            wrong |= ~np.isnan(values) & (table.look(name) != "date") if dated else values < 0
            if wrong.any() and (dated or name == names[0]):
                rule = (
                    "entry and exit are both dates, or both numbers from 0 up. Correct it, or name "
                    "it with missing="
                )
                raise table.refusal(name, np.flatnonzero(wrong), rule)
        found.append(values)
    entries, exits = found
    if (late := (entries > exits) & (dated | (exits >= 0))).any():
        rule = f"that is after its exit in {names[1]!r}. Correct one of them"
        raise table.refusal(str(names[0]), np.flatnonzero(late), rule)
    return (0 * entries, exits - entries) if dated else (entries, exits)
