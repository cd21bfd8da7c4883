"""Decide which of the target's columns are features, and from all tables of what form.

Identifiers hardly repeat. They are words that are not prose, whole numbers under a name such as
`patient_id` or `SEQN`, or ones above 2100 that lie too densely to be measurements and are not named
as a time.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, counted
from taskscope.data.columns import looks
from taskscope.data.columns.table import Table, is_numeric
from taskscope.data.formats import images
from taskscope.data.names import match_names
from taskscope.data.tasks.inputs import Input
from taskscope.data.tasks.taskset import Column, Form
from taskscope.data.values.cells import FLAGS, split_cells, value_key
from taskscope.data.values.dates import numbered_day

DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"
_IDENTIFIER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|guid|mrn|identifier)|id[\W_].*|index|idx|row|key|no\.?|nr\.?|#"
    r"|(?:row|record|case|patient|u?subj(?:ect)?|sample|serial|customer|user|student|order|id|pt"
    r"|participant|resp(?:ondent)?|person|household|hh)[\W_]?(?:id|no\.?|nr\.?|num|number|names?)"
    r"|seqn)|.*[a-z](?:Id|ID)"
)
# These are identifiers only if their values are.
_MAYBE_IDENTIFIER = re.compile(
    r"(?i:(?:.|fam|ind|pers|pat|sub|obs|rec|emp|cust)idp?|case|patient|person|record|obs"
    r"|.*(?:seq|serial|resp|subj|particip|rownames).*|.*[\W_](?:no|nr|key))"
)
_TIME = re.compile(r"(?i)time|date|day|week|month|year|hour|min|sec|step|epoch|period|^(t|ts|yr)$")
_POSTCODE = re.compile(r"(?i:(?:.*[\W_])?(?:(?:zip|post|postal)[\W_]?code|zip|plz))")
_DATED = re.compile(r"(?:(?<![A-Za-z])(?i:date|datum|fecha|dob)|(?<=[a-z])Date)(?![a-z])")
# These count rows or steps, so where they repeat, their order means something.
_COUNTERS = re.compile(r"(?i:index|idx|row|no\.?|nr\.?|#)")
_NAMED_FORMS: tuple[Form, ...] = ("number", "category", "text", "image")
_SAMPLE = 300
_TIES = 12  # measurements avoid so many ties with chance exp(-12)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """One of the target's columns, in every table that has it."""

    name: str
    inputs: Sequence[Input]
    own_names: dict[Table, str]

    @property
    def target(self) -> Table:
        return self.inputs[0].table

    def say(self, code: str, text: str) -> None:
        self.target.remarks.add(code, text, self.name)

    @cached_property
    def words(self) -> Counter[str]:
        """How many rows of all tables hold each word."""
        return _count_words(self.own_names)

    def repeats_within_a_task(self) -> bool:
        """Row numbers may start again in each table, but within a task they hardly repeat."""
        distinct = filled = 0
        for found in self.inputs:
            if name := self.own_names.get(found.table):
                codes = found.table.cells(name).codes[found.rows]
                distinct += len(np.unique(codes[codes >= 0]))
                filled += int((codes >= 0).sum())
        return distinct < 0.99 * filled


def infer_schema(
    inputs: Sequence[Input],
    names: Sequence[str],
    labeled: Mapping[Table, Array],
    *,
    keep_constant: bool = False,
    timed: bool = False,
) -> list[Column]:
    """The features among the target's columns `names`. `labeled` are the rows that teach."""
    target, settings = inputs[0].table, inputs[0].table.settings
    named: dict[str, Form] = {}
    options = settings.numeric, settings.categorical, settings.text, settings.image
    for asked, given in zip(_NAMED_FORMS, options, strict=True):
        named |= {target.require(name, f"to read as {asked}"): asked for name in given}
    tables = dict.fromkeys(found.table for found in inputs)
    matched = {table: match_names(list(target.dtypes), list(table.dtypes)) for table in tables}
    columns, serial = [], _serial_numbers(target, inputs[0].rows)
    for name in names:
        if form := named.get(name, "vector" if name in target.vectors else None):
            columns.append(Column(name, form, numbered=form == "number" and name in target.codes))
            continue
        own_names = {table: own[name] for table, own in matched.items() if name in own}
        candidate = _Candidate(name, inputs, own_names)
        if name in serial and len(names) > 1 and _numbers_rows(candidate):
            candidate.say("identifier", "left out as an identifier; numeric= keeps it.")
            continue
        columns += _guess(candidate, labeled, alone=len(names) == 1, keep_constant=keep_constant)
    if not columns and timed:  # the trend and the season are features
        return []
    if not columns:
        raise InputError(
            f"{target.origin} has no column to predict from, once the label, identifiers, empty "
            "and ignored columns are set aside. Add features, or name one with numeric=, "
            "categorical= or text=."
        )
    _mention_row_counter(target, columns, inputs[0].rows)
    encoders = _encoders(target, {column.form for column in columns})
    return [replace(c, encoder=encoders[c.form]) if c.form in encoders else c for c in columns]


def _guess(
    column: _Candidate, labeled: Mapping[Table, Array], *, alone: bool, keep_constant: bool
) -> list[Column]:
    """The features that the column gives, or none after saying why."""
    name, look = column.name, _look_in_all_tables(column)
    if look == "empty":
        column.say("empty_column", "left out, having no values.")
        return []
    teaching = ((table, own) for table, own in column.own_names.items() if table in labeled)
    if not any(table.has_values(own, labeled[table]) for table, own in teaching):
        text = (
            "left out, being empty in every row that has a label. If its values stand in other "
            "rows of the same person, copy them into the labeled ones."
        )
        column.say("column_unusable", text)
        return []
    if look == "words":
        return _guess_words(column, alone=alone, keep_constant=keep_constant)
    if look == "number" and (_IDENTIFIER.fullmatch(name) or _POSTCODE.fullmatch(name)):
        return _guess_numbered(column)
    if look == "number" and _DATED.search(name) and _are_day_numbers(column):
        column.say("dates", "used as a number of days; numeric= overrides.")
        return [Column(name, "date", numbered=True)]
    if look == "date":
        column.say("dates", "used as a number of days; time= validates by date.")
    elif look == "flag" and not is_numeric(column.target.dtypes[name]):
        column.say("yes_no", "read as yes and no; categorical= overrides.")
    elif look == "number":
        # Where 2 may be the code for no, another table's yes and no must not become 1 and 0.
        some = column.target.numbers(name, open_ends=True)[0][:_SAMPLE]
        return [Column(name, look, numbered={*some[~np.isnan(some)].tolist()} == {1, 2})]
    return [Column(name, look)]


def _look_in_all_tables(column: _Candidate) -> looks.Look:
    """A source whose values have nothing in common with the target's is not asked."""
    by_table = {table: table.look(own, open_ends=True) for table, own in column.own_names.items()}
    filled = {table: own for table, own in column.own_names.items() if by_table[table] != "empty"}
    if not filled:
        return "empty"
    first, seen = next(iter(filled)), {by_table[table] for table in filled}
    look = by_table[first]
    if first.is_categorical(filled[first]) and look != "flag":
        return "words"
    if (len(seen) == 1 and look != "words") or seen == {"number", "flag"}:
        return look
    samples = {table: _sample(table, own) for table, own in filled.items()}
    if look == "flag" or set(samples[first]) <= {"0", "1"}:
        worded = (word for table in filled if by_table[table] == "words" for word in samples[table])
        if any(value_key(word) in FLAGS for word in worded):
            return "words"
    typed = (
        t for t, w in samples.items() if looks.are_numbers(w).any() or looks.are_dates(w).any()
    )
    asked = {table: filled[table] for table in typed}
    if look == "flag" or first not in asked:
        return look
    if any(by_table[table] == "words" and looks.are_codes(samples[table]) for table in asked):
        return "words"
    words = _count_words(asked, numbers=10 * _SAMPLE)
    pooled = looks.look_of(list(words), np.array(list(words.values())), open_ends=True)
    if pooled == "words" and look == "date":
        return "date"
    return "number" if pooled == "words" and _is_measured_in_target(column) else pooled


def _sample(table: Table, name: str) -> list[str]:
    words = list(_count_words({table: name}, numbers=_SAMPLE))
    return words[:: max(1, len(words) // _SAMPLE)]


def _count_words(names: Mapping[Table, str], numbers: int | None = None) -> Counter[str]:
    """Of a typed column of numbers, about as many rows as `numbers` stand for all."""
    words = Counter[str]()
    for table, name in names.items():
        step = len(table.frame) // numbers if numbers and table.dtypes[name].kind in "fiuM" else 0
        cells = table.cells(name) if step < 2 else split_cells(table.frame[name].iloc[::step])
        words.update(dict(zip(cells.words, (cells.counts() * max(step, 1)).tolist(), strict=True)))
    return words


def _is_measured_in_target(column: _Candidate) -> bool:
    """Whether the target's own rows hold many numbers and nothing else."""
    cells = column.target.cells(column.name)
    codes = np.setdiff1d(cells.codes[column.inputs[0].rows], [-1])[:_SAMPLE]
    own = [cells.words[code] for code in codes.tolist()]
    return len(own) > looks.FEW_VALUES and bool(looks.are_numbers(own).all())


def _are_day_numbers(column: _Candidate) -> bool:
    """Whether every value is a date as a spreadsheet numbers it, or like 20240201."""
    return not any(np.isnan(numbered_day(word)) for word in column.words)


def _guess_numbered(column: _Candidate) -> list[Column]:
    """Numbers under a name such as doctor_id or zip: a row's identifier, or a category's codes."""
    name = column.name
    if any(np.nansum(table.numbers(own)[0] % 1) for table, own in column.own_names.items()):
        return [Column(name, "number")]
    if not _POSTCODE.fullmatch(name) and _identifies_rows(column):
        column.say("identifier", "left out as an identifier; numeric= keeps it.")
        return []
    if _COUNTERS.fullmatch(name):
        text = "is named like an identifier but repeats, so it was kept; see group= and ignore=."
        column.say("identifier", text)
        return [Column(name, "number")]
    text = "is named like a code, so it was read as categories; see numeric=, group= and ignore=."
    column.say("identifier", text)
    return [Column(name, "category", numbered=True)]


def _serial_numbers(table: Table, rows: Array) -> set[str]:
    """The columns whose first values are whole numbers that all differ."""
    head = table.frame.iloc[rows[:20]].select_dtypes(["integer", "floating"])
    values = np.sort(head.to_numpy(float, na_value=np.nan), axis=0)
    serial = (values == values.round()).all(axis=0) & (np.diff(values, axis=0) > 0).all(axis=0)
    return set(head.columns[serial])


def _numbers_rows(column: _Candidate) -> bool:
    """Whether whole numbers were dealt out, and not measured: n measurements over a range R would
    tie in n^2 / 2R pairs or more. Times, years and the steps of a sweep do not tie either."""
    dated = any(table.look(own) == "date" for table, own in column.own_names.items())
    if dated or _TIME.search(column.name) or _DATED.search(column.name):
        return False
    tasks = [
        one.table.numbers(own)[0][one.rows]
        for one in column.inputs
        if (own := column.own_names.get(one.table)) and one.table.look(own) == "number"
    ]
    gaps = [np.diff(np.sort(values)) for values in tasks if len(values) > 1]
    if not gaps or not all(((own >= 1) & (own % 1 == 0)).all() for own in gaps):
        return False
    ties = sum(len(own) ** 2 / (2 * own.sum()) for own in gaps)
    if _MAYBE_IDENTIFIER.fullmatch(column.name):
        return bool(ties > _TIES or all((np.diff(v) > 0).all() and len(v) >= 20 for v in tasks))
    swept = np.ptp(gaps[0]) == 0 and gaps[0][0] > 1
    return bool(ties > _TIES and tasks[0].min() > 2100 and not swept)


def _identifies_rows(column: _Candidate) -> bool:
    words = column.words
    return len(words) >= 0.9 * words.total() or not column.repeats_within_a_task()


def _guess_words(column: _Candidate, *, alone: bool, keep_constant: bool) -> list[Column]:
    """The features in a column of words: an image, a text, a category, two numbers as in 120/80, or
    none for a constant or an identifier."""
    name, target = column.name, column.target
    words, filled = list(column.words), column.words.total()
    if len(words) <= 1 and not (alone or keep_constant) and (target.cells(name).codes >= 0).all():
        column.say("constant_column", "left out, being the same in every row.")
        return []
    if looks.are_pairs(words, np.array(list(column.words.values()))):
        first, second = f"{name}[0]", f"{name}[1]"
        text = f"read values such as 120/80 as two numbers, {first!r} and {second!r}"
        column.say("pairs", f"{text}; categorical= overrides.")
        return [Column(first, "number"), Column(second, "number")]
    sample = words[:: max(1, len(words) // _SAMPLE)]
    if 2 * sum(word.lower().endswith(images.SUFFIXES) for word in sample) > len(sample):
        if any(images.exists(images.locate(word, target.folder)) for word in sample[:20]):
            column.say("image", "read as paths of images; ignore= leaves it out.")
            return [Column(name, "image")]
        alone = False
    varied = len(words) > 100 or (len(words) >= 5 and 2 * len(words) > filled)
    share = len(words) / filled
    prose = varied and (_is_prose(sample, share < 0.9) or (alone and share > 0.5))
    if prose and not _are_names(sample, share):
        column.say("text", "read as free text; categorical= overrides.")
        return [Column(name, "text")]
    if _IDENTIFIER.fullmatch(name) and _identifies_rows(column):
        column.say("identifier", "left out as an identifier; categorical= keeps it.")
        return []
    if filled >= 20 and len(words) >= 0.9 * filled and not _POSTCODE.fullmatch(name):
        text = (
            f"left out as an identifier, having {counted(len(words), 'different value')} such as "
            f"{sample[0][:40]!r}; text= or categorical= keeps it."
        )
        column.say("unique_values", text)
        return []
    return [Column(name, "category")]


def _is_prose(words: Sequence[str], recurring: bool) -> bool:
    """Three words or more on average, or two if they are `recurring` as people's names are not.
    Chinese, Japanese and Thai have no spaces to count."""
    spaces = np.mean([word.count(" ") for word in words])
    unspaced = np.mean([sum(letter >= "\u0e00" for letter in word[:50]) for word in words])
    return bool(spaces >= (0.8 if recurring else 2) or unspaced >= 6)


def _are_names(values: Sequence[str], distinct_share: float) -> bool:
    """Names of doctors or products are short and recur, and most have capitals or digits."""
    phrases = [value.split() for value in values]
    length = np.mean([len(phrase) for phrase in phrases])
    if distinct_share >= 0.9 or length > 6 or np.mean([len(value) for value in values]) > 50:
        return False
    marked = np.mean([w[0].isupper() or any(map(str.isdigit, w)) for p in phrases for w in p])
    return bool(marked >= 0.5 or (length <= 4 and distinct_share <= 1 / 3))


def _mention_row_counter(table: Table, columns: Sequence[Column], rows: Array) -> None:
    """Remark if the first of several features rises by 1 a row, as an identifier would."""
    name = columns[0].name
    if columns[0].form != "number" or len(rows) < 20 or name in table.settings.numeric:
        return
    if len(columns) > 1 and name in table.dtypes:
        steps = np.diff(table.numbers(name)[0][rows])
        if (steps == 1).all():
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
