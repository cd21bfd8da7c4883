"""The values that `--vary` gives each setting."""

from __future__ import annotations

import math
from typing import Any

from taskscope.core.errors import InputError

_MOST_VALUES = 10_000


def read_sweeps(texts: list[str]) -> dict[str, list[Any]]:
    """Each text is NAME=A,B,C or NAME=LOW:HIGH:COUNT, the latter perhaps with :log."""
    sweeps: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        name = name.strip().replace("-", "_")
        if name in sweeps:
            raise InputError(f"--vary names {name} twice. List all of its values at once.")
        try:
            sweeps[name] = _range(values) if ":" in values else list(map(_value, values.split(",")))
        except ValueError:
            raise InputError(
                f"Cannot read --vary {text!r}. Write it as lr=0.1,0.2,0.4, or as lr=0.1:1:10 for "
                "10 evenly spaced values, or as lr=0.01:1:10:log between two positive ends."
            ) from None
        if name in ("steps", "pretrain_steps", "dimension", "paths", "seed") and ":" in values:
            sweeps[name] = list(dict.fromkeys(map(round, sweeps[name])))
    return sweeps


def _range(text: str) -> list[float]:
    """The values of first:last:count, evenly spaced, or geometrically with a final :log.

    Both ends are included, and values are rounded to 12 digits. Bad text raises ValueError.
    """
    first, last, count, *spacing = text.split(":")
    low, high, gaps = float(first), float(last), int(count) - 1
    if not (0 < gaps < _MOST_VALUES and math.isfinite(high - low)) or spacing not in ([], ["log"]):
        raise ValueError(text)
    if spacing:
        low, high = math.log(low), math.log(high)
    values = [(low * (gaps - i) + high * i) / gaps for i in range(gaps + 1)]
    return [float(f"{math.exp(value) if spacing else value:.12g}") for value in values]


def _value(text: str) -> Any:
    word = text.strip()
    if word.isalpha():
        return None if word.lower() == "none" else word
    return int(word) if word.isdecimal() else float(word)
