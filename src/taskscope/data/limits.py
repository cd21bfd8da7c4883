"""How much input is accepted. Each limit can be raised by an environment variable."""

import os

from taskscope.core.errors import InputError

_DEFAULTS = {
    "rows": 50_000_000,
    "columns": 100_000,
    "cells": 500_000_000,
    "sheet_cells": 50_000_000,
    "classes": 1_000,
    "sources": 10_000,
    "cell_length": 1_000_000,
    "bytes": 2_000_000_000,
    "pixels": 150_000_000,
}
_UNITS = {
    "cell_length": "characters in one cell",
    "bytes": "bytes once unpacked",
    "sheet_cells": "cells in one sheet",
}


def limit(name: str) -> int:
    """The limit in force."""
    text = os.environ.get(_variable(name))
    if text is None:
        return _DEFAULTS[name]
    if not text.isdecimal():
        raise InputError(f"{_variable(name)} is {text!r}. Set it to a whole number, or unset it.")
    return int(text)


def enforce(name: str, amount: int, origin: str) -> None:
    """Refuse `origin` if it has more of `name` than the limit."""
    if amount > limit(name):
        raise InputError(
            f"{origin} is over the limit of {limit(name):,} {_UNITS.get(name, name)}. Use a part "
            f"of it, or set {_variable(name)} higher if this machine has the memory."
        )


def enforce_shape(rows: int, columns: int, origin: str) -> None:
    """Refuse a table that is too long, too wide or too large."""
    enforce("rows", rows, origin)
    enforce("columns", columns, origin)
    enforce("cells", rows * columns, origin)


def _variable(name: str) -> str:
    return f"TASKSCOPE_MAX_{name.upper()}"
