"""Find the numbers that stand for a missing label or feature, from the rows of all tasks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError
from taskscope.data.remarks import quoted
from taskscope.data.tasks.features import Part
from taskscope.data.tasks.labels import Given, label_maps
from taskscope.data.tasks.request import Request
from taskscope.data.tasks.taskset import Column
from taskscope.data.values.cells import spell
from taskscope.data.values.codes import is_code, missing_codes, read_as_missing, scale_of, spike
from taskscope.data.values.numbers import parse_numbers

_RARE = 0.2  # a commoner 9 beside the classes 0 and 1 may be a class, such as a digit
_ENDS = (np.fmin, np.fmax)


def find_label_codes(given: Sequence[Given], request: Request) -> tuple[float, ...]:
    """The codes among the labels. Where a number may as well be a label, the user has to say."""
    numeric = [one for one in given if one.numeric]
    if not numeric or request.order:
        return ()
    maps = label_maps(request.settings.label_map, [one.task for one in given]).values()
    kept = parse_numbers([*request.settings.not_missing, *set().union(*maps)]).values
    values = np.concatenate([one.values for one in numeric])
    if not any(is_code(x.reduce(o.values, initial=np.nan)) for o in numeric for x in _ENDS):
        return ()
    codes = missing_codes(values, grades=request.kind == "ordinal")
    for one in numeric[:50]:  # a source in other units may span the code
        if one.present.sum() >= 20:
            large = (code for code in missing_codes(one.values) if abs(code) > 900)
            codes += [code for code in large if (one.values == code).sum() > 2]
    codes = np.setdiff1d(codes, kept).tolist()
    doubts = [spike(values[~np.isin(values, codes)])]
    if request.kind == "survival":  # as for a row whose event never came
        doubts += [code for code in codes if code > 0]
    elif request.kind in (None, "classification"):
        doubts += [code for code in codes if 0 < code < 10 and np.mean(values == code) > _RARE]
    for code in doubts:
        if code is not None and code not in kept:
            one = next(one for one in numeric if code in one.values)
            raise InputError(
                f"{one.where} is {code:.10g} in "
                f"{(one.values == code).sum():,} rows, which may be a label or a code for a "
                f"missing one. Say which with not_missing={code:.10g} or missing={code:.10g}."
            )
    return tuple(codes)


def without_codes(given: Given, codes: Sequence[float], request: Request) -> Given:
    """The labels without these numbers, and grades without a file's labels for no answer."""
    table = given.table
    if given.numeric:
        gone = np.isin(given.values, codes)
        text = read_as_missing(np.unique(given.values[gone]).tolist())
    elif request.kind == "ordinal" and not request.order and given.column in table.codes:
        scale = scale_of(table.value_labels[given.column], table.settings.not_missing)
        gone = given.present & ~pd.Series(given.values).isin(list(map(spell, scale))).to_numpy()
        text = f"read {quoted(sorted(set(given.values[gone])))} as no grade; order= overrides."
    else:
        return given
    if not gone.any():
        return given
    given.say("missing_code", text)
    values = given.values.copy()
    values[gone] = None
    return replace(given, values=values)


def with_codes(
    parts: Sequence[Part], schema: tuple[Column, ...], features: pd.DataFrame
) -> tuple[Column, ...]:
    """The schema with the codes that its numbers show. `features` are those of the `parts`."""
    names = [column.name for column in schema if column.form == "number"]
    numbers = (features if len(names) == len(schema) else features[names]).to_numpy(float)
    kept, found = parse_numbers(parts[0].table.settings.not_missing).values, {}
    ends = [end.reduce(numbers, initial=np.nan).tolist() for end in _ENDS]
    looks_so = cache(is_code)
    for place, (low, high) in enumerate(zip(*ends, strict=True)):
        if not (looks_so(low) or looks_so(high)):
            continue
        values, name, end = numbers[:, place], names[place], 0
        found[name] = tuple(np.setdiff1d(missing_codes(values), kept).tolist())
        for part in parts if found[name] else ():
            rows = slice(end, end := end + len(part.rows))
            if own := np.intersect1d(found[name], values[rows]).tolist():
                part.table.remarks.add("missing_code", read_as_missing(own), part.names[name])
    return tuple(replace(c, codes=found[c.name]) if c.name in found else c for c in schema)
