"""Decide which of the target's columns are features, and of what form."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.formats import images
from taskscope.data.remarks import counted
from taskscope.data.tasks.taskset import Column, Form
from taskscope.data.values.cells import Cells
from taskscope.data.values.numbers import parse_numbers

DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"
_IDENTIFIER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|guid|mrn|identifier)|id[\W_].*|index|idx|row|key|no\.?|nr\.?|#"
    r"|(?:row|record|case|patient|subject|sample|serial|customer|user|student|order|participant)"
    r"[\W_]?(?:id|no\.?|nr\.?|num|number|names?))|.*[a-z](?:Id|ID)"
)
_SAMPLE = 300


def infer_schema(tables: Sequence[Table], names: Sequence[str], rows: Array) -> list[Column]:
    """The features among the columns `names` of the first table, whose `rows` are the target's."""
    target, settings = tables[0], tables[0].settings
    named: dict[str, Form] = {}
    options: dict[Form, tuple[str, ...]] = {
        "number": settings.numeric,
        "category": settings.categorical,
        "text": settings.text,
        "image": settings.image,
    }
    for asked, given in options.items():
        named |= {target.require(name, f"to read as {asked}"): asked for name in given}
    forms = {}
    for name in names:
        if form := named.get(name) or _guess_form(tables, name, rows, alone=len(names) == 1):
            forms[name] = form
    if not forms:
        raise InputError(
            f"{target.origin} has no column to predict from, once the label, identifiers, empty "
            "and ignored columns are set aside. Add features, or name one with numeric=, "
            "categorical= or text=."
        )
    _mention_row_counter(target, forms, rows)
    encoders = _encoders(target, set(forms.values()))
    return [Column(name, form, encoder=encoders.get(form)) for name, form in forms.items()]


def _guess_form(tables: Sequence[Table], name: str, rows: Array, *, alone: bool) -> Form | None:
    """The column's form, or None after saying why it is left out."""
    target = table = tables[0]
    if name in target.vectors:
        return "vector"
    if isinstance(target.dtypes[name], pd.CategoricalDtype):
        return "flag" if target.look(name) == "flag" else _form_of_words(tables, name, rows, alone)
    own_name, look = name, target.look(name)
    for source in tables[1:] if look == "empty" else ():
        if (found := source.find(name)) and source.look(found) != "empty":
            table, own_name, look = source, found, source.look(found)
            break
    if look == "empty":
        target.remarks.add("empty_column", "left out, having no values.", name)
        return None
    if look == "words" and table is target and _measured_in(target.cells(name), rows):
        return "number"
    if look == "words":
        return _form_of_words(tables, name, rows, alone)
    if look == "number" and _IDENTIFIER.fullmatch(name) and _numbers_identify(target, name, rows):
        target.remarks.add("identifier", "left out as an identifier; numeric= keeps it.", name)
        return None
    if look == "date":
        target.remarks.add("dates", "used as a number of days; time= validates by date.", name)
    elif look == "flag" and not is_numeric(table.dtypes[own_name]):
        target.remarks.add("yes_no", "read as yes and no; categorical= overrides.", name)
    return look


def _measured_in(cells: Cells, rows: Array) -> bool:
    """Whether the target's rows hold many numbers, although other tasks in its table have words."""
    own = [cells.words[code] for code in np.setdiff1d(cells.codes[rows], [-1])[:_SAMPLE].tolist()]
    if len(own) <= 10 or np.isnan(parse_numbers(own).values).any():
        return False
    return bool(np.isnan(parse_numbers(cells.words).values).any())


def _numbers_identify(table: Table, name: str, rows: Array) -> bool:
    values = table.numbers(name)[0][rows]
    values = values[~np.isnan(values)]
    if not len(values) or (values != np.round(values)).any():
        return False
    if len(np.unique(values)) >= 0.9 * len(values):
        return True
    text = "is named like an identifier but repeats, so it was kept; see group= and ignore=."
    table.remarks.add("identifier", text, name)
    return False


def _form_of_words(tables: Sequence[Table], name: str, rows: Array, alone: bool) -> Form | None:
    target = tables[0]
    own = target.cells(name)
    parts = [own]
    if 2 * len(own.words) > own.counts().sum() or len(own.words) < 2:
        # A small target says little about how often values repeat.
        parts += [source.cells(found) for source in tables[1:] if (found := source.find(name))]
    words = list(dict.fromkeys(word for cells in parts for word in cells.words))
    filled = sum(int(cells.counts().sum()) for cells in parts)
    if len(words) <= 1 and not alone and (not words or (own.codes >= 0).all()):
        target.remarks.add("constant_column", "left out, being the same in every row.", name)
        return None
    sample = words[:: max(1, len(words) // _SAMPLE)]
    if 2 * sum(word.lower().endswith(images.SUFFIXES) for word in sample) > len(sample):
        if _has_image_files(target, sample):
            target.remarks.add("image", "read as paths of images; ignore= leaves it out.", name)
            return "image"
        alone = False
    varied = len(words) > 100 or (len(words) >= 5 and 2 * len(words) > filled)
    if varied and (_is_prose(sample) or (alone and 2 * len(words) > filled)):
        target.remarks.add("text", "read as free text; categorical= overrides.", name)
        return "text"
    if _IDENTIFIER.fullmatch(name) and _all_differ(own, rows):
        target.remarks.add("identifier", "left out as an identifier; categorical= keeps it.", name)
        return None
    if filled >= 20 and len(words) >= 0.9 * filled:
        text = (
            f"left out as an identifier, having {counted(len(words), 'different value')} such as "
            f"{sample[0][:40]!r}; text= or categorical= keeps it."
        )
        target.remarks.add("unique_values", text, name)
        return None
    return "category"


def _all_differ(cells: Cells, rows: Array) -> bool:
    codes = cells.codes[rows]
    return bool(len(np.unique(codes)) >= 0.9 * len(codes))


def _is_prose(words: Sequence[str]) -> bool:
    """Three words or more on average; Chinese, Japanese and Thai have no spaces to count."""
    spaces = np.mean([word.count(" ") for word in words])
    unspaced = np.mean([sum(letter >= "\u0e00" for letter in word[:50]) for word in words])
    return bool(spaces >= 2 or unspaced >= 6)


def _has_image_files(table: Table, words: Sequence[str]) -> bool:
    return any(images.exists(images.locate(word, table.folder)) for word in words[:20])


def _mention_row_counter(table: Table, forms: dict[str, Form], rows: Array) -> None:
    name = next(iter(forms))
    if forms[name] != "number" or len(rows) < 20 or name in table.settings.numeric:
        return
    if len(forms) > 1 and (np.diff(table.numbers(name)[0][rows]) == 1).all():
        text = "counts up by one a row. If it is only an identifier, leave it out with ignore=."
        table.remarks.add("row_counter", text, name)


def _encoders(table: Table, forms: set[Form]) -> dict[Form, str | None]:
    settings = table.settings
    if "image" in forms:
        return {"image": settings.encoder or DEFAULT_IMAGE_ENCODER, "text": settings.text_encoder}
    encoder = settings.text_encoder or settings.encoder
    if encoder and "text" not in forms:
        raise InputError(
            f"{table.origin} has no column of text or images for the encoder {encoder!r}. "
            "Name one with text= or image=."
        )
    return {"text": encoder}
