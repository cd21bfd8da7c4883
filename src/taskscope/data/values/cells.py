"""A column as its distinct spellings, and the spellings of "missing", "yes" and "no"."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array, Mask

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "(null)", "<na>", "nat", "?", "\\n", "(blank)"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
    | {"-", "--", "---", "\u2013", "\u2014", "."}
)
# Among words, these can be real values. Among numbers, dates or yes and no, they cannot.
MISSING_AMONG_NUMBERS = frozenset(
    {"none", "nil", "missing", "unknown", "undefined", "blank", "empty", "no data", "n.a", "nd"}
    | {"n.d.", "n/d", "k.a.", "not available", "not applicable", "tbd", "..", "...", "??", "*"}
)
ANY_MISSING = MISSING | MISSING_AMONG_NUMBERS
YES = frozenset({"yes", "y", "true", "t", "on", "ja", "wahr", "oui", "vrai", "sí", "si", "sim"})
NO = frozenset({"no", "n", "false", "f", "off", "nein", "falsch", "non", "faux", "não", "falso"})
FLAGS = dict.fromkeys([*YES, "verdadero", "1"], 1.0) | dict.fromkeys([*NO, "0"], 0.0)

# Before pandas 3, "str" would spell a missing value out.
TEXT: Any = object if pd.Series([""]).dtype == object else "str"

_PLAIN_NUMBER = re.compile(r"\+?(-?)0*(\d+?)(?:[.,]0{1,2}|\.0+|(\.\d*[1-9])0*)?")
_THREE_DECIMALS = re.compile(r"-?\d{1,3}\.\d{3}")
_PADDING = "\x00 \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff"
_PROTECTED = re.compile(r"'(?:[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]).*[^']", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Cells:
    """Row i holds `words[codes[i]]`, or nothing where the code is -1."""

    codes: Array
    words: list[str]

    def counts(self) -> Array:
        """How many rows hold each word."""
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    def spread(self, values: Any, fill: Any = np.nan) -> Array:
        """From one value for each word to one for each row."""
        return np.append(values, fill)[self.codes]

    def holds(self, words: Collection[str]) -> Mask:
        """Which rows hold one of these words."""
        wanted = set(words)
        return self.spread(np.array([word in wanted for word in self.words], dtype=bool), False)

    def as_text(self) -> Any:
        """The rows as a pandas array of str."""
        return pd.array(self.words, dtype=TEXT).take(self.codes, allow_fill=True)

    def respelled(self, words: Sequence[str | None]) -> Cells:
        """Replace each word, merging those that become equal. None stands for missing."""
        codes, merged = pd.factorize(np.array(words, dtype=object))
        return Cells(self.spread(codes, -1), merged.tolist())


def factorized(values: pd.Series, *, sort: bool = False) -> tuple[Array, Any]:
    """Codes and the distinct values, as an array of the column's own kind."""
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind not in "Mm"
    codes, distinct = pd.factorize(values.to_numpy() if plain else values.array, sort=sort)
    return codes, distinct


def split_cells(values: pd.Series) -> Cells:
    """Any column as text without padding."""
    try:
        codes, distinct = factorized(values)
    except (TypeError, NotImplementedError):  # lists and dicts have no hash
        codes, distinct = factorized(values.astype(object).map(str, na_action="ignore"))
    return Cells(codes, [spell(value) for value in distinct.tolist()])


def unprotected(text: str) -> str:
    """Without the apostrophe that we and other writers put before what looks like a formula."""
    return text[1:].strip(_PADDING) if _PROTECTED.fullmatch(text) else text


def spell(value: Any) -> str:
    """A value as text that reads back as the same value."""
    if isinstance(value, str):
        word = value.strip(_PADDING)
        word = unprotected(word) if word[:1] == "'" else word
        return word if word.isascii() else unicodedata.normalize("NFC", word)
    if isinstance(value, float | np.floating):
        if float(value).is_integer() and abs(float(value)) < 1e16:
            return str(int(value))
        text = str(value)
        # A further digit tells 1.234 from a thousands mark.
        return f"{text}0" if _THREE_DECIMALS.fullmatch(text) else text
    if isinstance(value, Decimal) and value.is_finite():
        return str(int(value)) if value == value.to_integral_value() else spell(float(value))
    if isinstance(value, bytes):
        return spell(value.decode(errors="backslashreplace"))
    return spell(str(value))


def value_key(word: str, *, match_case: bool = False) -> str:
    """What two spellings of one category have in common: " Male" and "male", 1.0 and "1"."""
    if number := _PLAIN_NUMBER.fullmatch(word):
        return "".join(number.groups(""))
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    if word.endswith(".") and word[-2:-1].isalpha():
        word = word[:-1]
    return word if match_case else word.casefold()


def label_key(value: Any) -> str:
    """The value's key, with every yes as "1" and every no as "0"."""
    key = value_key(spell(value))
    return f"{FLAGS[key]:.0f}" if key in FLAGS else key


def are_flags(words: Sequence[str]) -> bool:
    """Whether these are all spellings of yes and no, other than just 1 and 0."""
    if len(words) > len(FLAGS):
        return False
    keys = {value_key(word) for word in words}
    # A lone "F" or "N" is more likely a sex or a direction.
    lone_letter = len(keys) == 1 and len(next(iter(keys))) == 1
    return keys <= FLAGS.keys() and not keys <= {"0", "1"} and not lone_letter


def flag_spellings(own: Collection[str], others: Collection[str | None]) -> dict[str, str]:
    """Keys that are all yes or no, such as True and False, in the spelling that `others` have."""
    if not all(key.casefold() in FLAGS for key in own) or any(key in others for key in own):
        return {}
    theirs = [key for key in others if key and key.casefold() in FLAGS]
    by_truth = {FLAGS[key.casefold()]: key for key in theirs}
    both = len(theirs) == len(by_truth) == 2
    return {key: by_truth[FLAGS[key.casefold()]] for key in own if both}
