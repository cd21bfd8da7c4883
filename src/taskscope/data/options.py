"""The options for reading tables and for turning them into tasks."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from taskscope.core.errors import InputError, listing, refuse_unknown

Names = str | Sequence[str]


class ReadOptions(TypedDict, total=False):
    """Overrides for what the reader would guess. None means the same as leaving one out."""

    sheet: str | int | None  # by name, or counted from 1
    table: str | None  # of a SQLite file
    database: Any  # a URL, SQLAlchemy engine or SQLite file, whose tables or queries are the inputs
    separator: str | None
    encoding: str | None
    header: int | bool | None  # the line with the column names, counted from 1; 0 or False: none
    footer: int | None  # rows to drop at the end
    names: Sequence[str] | None  # for the columns of a file without a header
    rename: Mapping[str, str] | Sequence[str] | None  # {old: new}, or "old=new"
    decimal: Literal[".", ","] | None  # settles numbers such as 1,234
    percent: Literal["fraction", "number"] | None  # whether 45% is 0.45 or 45
    date_order: Literal["dmy", "mdy", "ymd"] | None
    missing: Any  # further values that mean "missing"
    not_missing: Names | None  # usual spellings of "missing" that are real values here


class DataOptions(ReadOptions, total=False):
    """Everything optional about turning tables into tasks."""

    text: Names | None
    image: Names | None
    numeric: Names | None
    categorical: Names | None
    encoder: str | os.PathLike[str] | None  # for the images if there are any, or else the text
    text_encoder: str | os.PathLike[str] | None  # for text beside images
    label_map: Mapping[Any, Any] | Sequence[str] | None  # {old: new} or {source: {old: new}}
    match_case: bool | None  # keep categories and labels apart that differ only in case


_CHOICES = {
    "decimal": (".", ","),
    "percent": ("fraction", "number"),
    "date_order": ("dmy", "mdy", "ymd"),
}
_LISTS = ("names", "missing", "not_missing", "text", "image", "numeric", "categorical")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
CONVENTIONS = ("decimal", "percent", "date_order", "missing", "not_missing", "rename", "match_case")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`DataOptions`, checked and in one spelling."""

    sheet: str | int | None = None
    table: str | None = None
    database: Any = field(default=None, repr=False)  # a URL may hold a password
    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    footer: int | None = None
    names: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    percent: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    encoder: str | None = None
    text_encoder: str | None = None
    label_map: Any = None
    match_case: bool = False
    verbatim: tuple[str, ...] = ()  # no option: columns of a text file that are to stay text

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"database": None}  # a cluster's workers have no use for it

    def old_names(self, names: Collection[str]) -> list[str]:
        """The columns that `rename` turns into one of `names`."""
        return [old for old, new in self.rename.items() if new in names]


def settle(options: Mapping[str, Any], known: Iterable[str]) -> Settings:
    """Check the user's options, of which only the `known` ones are allowed."""
    refuse_unknown("There is no option", options, sorted(known))
    given = {key: value for key, value in options.items() if value is not None}
    for key, value in given.items():
        if key in _CHOICES and value not in _CHOICES[key]:
            raise InputError(f"{key}={value!r} is not known. Choose from {listing(_CHOICES[key])}.")
        if key in _LISTS:
            given[key] = as_names(value)
        elif key in ("header", "footer"):
            if not isinstance(value, int) or value < 0:
                raise InputError(f"{key}={value!r} must be a whole number, 0 for no {key}.")
            given[key] = int(value)
        elif key in ("encoder", "text_encoder"):
            if not isinstance(value, str | os.PathLike):
                raise InputError(f"{key}= takes a pretrained model's name or folder.")
            given[key] = os.fspath(value)
        elif key == "rename":
            given[key] = {str(old): str(new) for old, new in as_pairs(value, key)}
        elif key == "separator":
            given[key] = _separator(value)
    return Settings(**given)


def as_names(value: Any) -> tuple[str, ...]:
    """One name, several or none, as a tuple of str."""
    if value is None:
        return ()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (str(value),)
    return tuple(str(item) for item in value)


def as_pairs(value: Any, option: str) -> list[tuple[Any, Any]]:
    """The items of a mapping, or of texts such as "old=new"."""
    if isinstance(value, Mapping):
        return list(value.items())
    pairs = [text.rpartition("=") for text in as_names(value)]
    for old, _, new in pairs:
        if not old:
            raise InputError(f"{option} takes pairs such as old=new, but got {new!r}.")
    return [(old, new) for old, _, new in pairs]


def _separator(value: Any) -> str:
    mark = _SEPARATOR_NAMES.get(str(value).lower(), str(value))
    if len(mark) != 1 or mark in '\r\n"':
        raise InputError(f"separator={value!r} must be one character, 'tab' or 'space'.")
    return mark
