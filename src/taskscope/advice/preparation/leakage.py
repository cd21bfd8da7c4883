"""Rows that a source shares with the target, source rows from the future, and copied labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special

from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice, counted, listing
from taskscope.data.encoding import Encoded, EncodedColumn
from taskscope.data.fingerprints import (
    CHANCE,
    MOST_ROWS_CHECKED,
    are_copies,
    by_name,
    distinctive,
    fingerprints,
    hash_rows,
    rarities,
    whole_rows,
    with_labels,
)
from taskscope.data.leaks import formula_columns, scales
from taskscope.data.tasks import Task, TaskSet

_SAME_LABELS = 0.9
_WORTH_KEEPING = 0.3  # of a source: fewer shared rows than this are simply left out
_COPY_CORRELATION = 0.99
_MOST_DECIMALS = 7
_PROBED_COLUMNS = 4
_MOST_HOLDERS = 10  # a row that more sources have is a common one


@dataclass(frozen=True, eq=False)
class Screening:
    """For the target and then each source: the rows to keep, and the groups to validate by."""

    kept: tuple[Mask, ...]
    groups: tuple[Array | None, ...]
    warnings: tuple[Notice, ...]


def screen(
    tasks: TaskSet, encoded: Sequence[Encoded], columns: Sequence[EncodedColumn]
) -> Screening:
    """Drop copies of target rows and rows from the future, and tie repeated rows together."""
    target, own = tasks.target, encoded[0]
    kept = [np.ones(len(task.labels), dtype=bool) for task in (target, *tasks.sources)]
    groups = [task.groups for task in (target, *tasks.sources)]
    if not len(target.labels):
        return Screening(tuple(kept), tuple(groups), ())
    person, warnings = target.groups, []
    if person is None:
        person = np.arange(len(own.dense)) if tasks.counted else _repeats(target, own, columns)
        if repeats := len(person) - int(person.max()) - 1:
            groups[0] = person
            message = f"{target.name} repeats {counted(repeats, 'row')}. Copies stay in one fold."
            warnings.append(Notice("repeated_rows", target.name, message))
    # A column that never varies in the target, such as the site's name, hides no copy.
    telling = np.asarray((np.nan_to_num(own.dense) != np.nan_to_num(own.dense[0])).any(axis=0))
    decimals = _decimals(own)
    by_variety = np.argsort(-(np.diff(np.sort(own.dense[:200], axis=0), axis=0) > 0).sum(axis=0))
    for k, (source, rows) in enumerate(zip(tasks.sources, encoded[1:], strict=True), start=1):
        if target.times is not None and source.times is not None:
            kept[k] = source.times <= target.times.max()
            if late := int((~kept[k]).sum()):
                message = f"{late:,} rows of {source.name} are later than all of the target's"
                warnings.append(Notice("future_rows", source.name, f"{message}, and are left out."))
        if tasks.counted or (not source.comparable and source.groups is not None):
            continue
        present = telling & ~_blank_columns(rows.dense)
        compared, rows = _to_common_digits(own, rows, decimals)
        # A few varied columns rule out most sources, at a fraction of the cost.
        probe = by_variety[present[by_variety]][:_PROBED_COLUMNS]
        if not np.isin(hash_rows(rows.dense[:, probe]), hash_rows(compared.dense[:, probe])).any():
            continue
        ours, theirs = fingerprints(compared, present), fingerprints(rows, present)
        matched = np.isin(theirs, ours)
        if not matched.any():
            continue
        ours_labeled, theirs_labeled = with_labels(ours, target), with_labels(theirs, source)
        shared = np.isin(theirs_labeled, ours_labeled) & source.comparable
        order = np.argsort(ours)
        twin = order[np.searchsorted(ours[order], theirs[matched])]
        # Labels that differ only by rounding are the same.
        alike = np.abs(source.labels[matched] - target.labels[twin]) <= 0.01 * target.labels.std()
        rarity, label_rarity = rarities(compared, target, columns, present)
        pairs = len(ours) * len(theirs)
        if not distinctive(rarity, own, pairs):
            sure = distinctive(rarity + label_rarity, own, pairs)
            if not (shared.any() and (sure or _beyond_chance(ours_labeled, theirs_labeled))):
                continue
        elif matched.mean() < _WORTH_KEEPING or alike.mean() >= _SAME_LABELS:
            shared = matched
        else:
            linked = np.full(len(theirs), -1) if source.groups is None else source.groups.copy()
            linked[matched] = person[twin]
            groups[0], groups[k] = person, linked
            message = (
                f"{source.name} has {matched.sum():,} of the target's rows under labels of its "
                "own. A row that is held out of the target is held out of this source too."
            )
            warnings.append(Notice("overlap", source.name, message))
            continue
        kept[k] &= ~shared
        message = (
            f"{source.name} shares {shared.sum():,} of its {len(shared):,} rows with the target. "
            "They are left out of it, so that it earns no credit for them."
        )
        warnings.append(Notice("overlap", source.name, message))
    return Screening(tuple(kept), tuple(groups), tuple(warnings))


def contained(tasks: Sequence[Task], rows: Sequence[Encoded]) -> Iterator[tuple[int, Mask, Notice]]:
    """Each source that has all rows of a smaller or an earlier one, with those rows. Twice, they
    would pass for a rule without noise. Fewer rows in common may be a panel's unchanged ones."""
    weights = (hash_rows(np.c_[1.0 if task.weights is None else task.weights]) for task in tasks)
    prints = list(map(np.add, map(whole_rows, tasks, rows), weights))
    every, owners = np.concatenate(prints), np.repeat(range(len(prints)), list(map(len, prints)))
    for k, own in enumerate(prints):
        holders = np.unique(owners[every == own[0]]) if tasks[k].comparable and len(own) else ()
        for j in holders if len(holders) <= _MOST_HOLDERS else ():
            larger = (len(prints[j]), j) > (len(own), k)
            if larger and np.isin(own, prints[j]).all() and _beyond_chance(own, prints[j]):
                text = f"{tasks[j].name} repeats all of {tasks[k].name}. The repeats are left out."
                yield j, np.isin(prints[j], own), Notice("duplicate", tasks[j].name, text)


def label_leaks(target: Task, rows: Encoded, columns: Sequence[EncodedColumn]) -> list[Notice]:
    """Columns of the target that give its label away."""
    step = len(target.labels) // MOST_ROWS_CHECKED + 1
    X, labels = rows.dense[::step], target.labels[::step]
    # Files often hold the outcome in a second form: the time followed, a rate, or another status.
    found, forms = [], [target.labels]
    if target.entries is not None:
        forms.append(target.labels - target.entries)
    if target.exposure is not None:
        forms.append(target.labels / target.exposure)
    if target.events is not None:
        forms.append(1 * target.events)
    if target.competing is not None:
        forms += [forms[-1] + 2 * target.competing, forms[-1] + target.competing]
    for name, places in by_name(columns).items():
        numeric = columns[places[0]].role == "number"
        values = (
            X[:, places[0]] if numeric else np.nan_to_num(X[:, places]) @ (1 + np.array(places))
        )
        known = ~np.isnan(values)
        copied = (_copies(values[known], form[::step][known], numeric) for form in forms)
        if known.sum() >= 10 and any(copied):
            message = (
                f"The column {name!r} all but copies the label. If it is not known when you "
                f"predict, every score here is too good: leave it out with ignore={name!r}."
            )
            found.append(Notice("label_leak", target.name, message))
    if found:
        return found
    plain = [place for places in by_name(columns).values() for place in places]
    X, names = X[:, plain], [columns[place].name for place in plain]
    totals = (s for s in scales(X, names) if _copies(np.nansum(X[:, s], axis=1), labels, True))
    if terms := formula_columns(X, labels) or next(totals, []):
        message = (
            f"The label can be computed from {listing(dict.fromkeys(names[k] for k in terms))}. If "
            "they are not known when you predict, every score here is too good: leave them out "
            "with ignore=."
        )
        found.append(Notice("label_leak", target.name, message))
    return found


def _blank_columns(values: Array) -> Mask:
    blank = np.asarray(np.isnan(values[:1]).all(axis=0))
    blank[blank] = np.isnan(values[:, blank]).all(axis=0)
    return blank


def _copies(values: Array, labels: Array, numeric: bool) -> bool:
    """Whether the (n,) `values` of a column give the labels away.

    Numbers do if their Pearson correlation, or that of their ranks, exceeds `_COPY_CORRELATION` in
    size. Otherwise each value must have one label, and the values must match the labels one to one
    or, if numeric, sort them into one run each, which is unlikely by chance.
    """
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) < 2 or not np.ptp(labels):
        return False
    if labels.dtype.kind == "f" and numeric:
        pairs = (values, labels), (codes, np.unique(labels, return_inverse=True)[1])
        return bool(max(abs(np.corrcoef(a, b)[0, 1]) for a, b in pairs) > _COPY_CORRELATION)
    classes, counts = np.unique(labels, return_counts=True)
    # How often the label changes as the column's value rises; a copy changes it least.
    in_order = labels[np.lexsort((labels, codes))]
    pure = len(np.unique(codes * len(classes) + np.searchsorted(classes, labels))) == len(levels)
    if not pure or (len(levels) > len(labels) / 3 and not numeric):
        return False
    if len(levels) == len(classes):
        return bool(len(labels) - counts.max() >= 3)
    orders = scipy.special.gammaln(len(labels) + 1) - scipy.special.gammaln(counts + 1).sum()
    return bool(numeric and np.count_nonzero(np.diff(in_order)) < len(classes) and orders > 15)


def _repeats(target: Task, rows: Encoded, columns: Sequence[EncodedColumn]) -> Array:
    """A code for each row, shared by rows too alike to be so by chance."""
    prints = fingerprints(rows)
    if not distinctive(rarities(rows, target, columns)[0], rows, len(prints) ** 2):
        if not are_copies(target, rows, columns):
            return np.arange(len(prints))
        prints = with_labels(prints, target)
    return np.unique(prints, return_inverse=True)[1]


def _decimals(rows: Encoded) -> Array:
    """The decimals that each column is written with, as far as `_MOST_DECIMALS`."""
    X = np.nan_to_num(rows.dense[:50])[None] * 10.0 ** np.arange(_MOST_DECIMALS)[:, None, None]
    return np.asarray((np.abs(X - np.rint(X)) > 1e-6).any(axis=1).sum(axis=0))


def _to_common_digits(own: Encoded, rows: Encoded, decimals: Array) -> tuple[Encoded, Encoded]:
    """Round both tables where one was saved with fewer decimals, though still with some."""
    theirs = _decimals(rows)
    coarser = np.minimum(decimals, theirs)
    differ = (decimals != theirs) & (coarser >= 2)
    if not differ.any():
        return own, rows
    unit = 10.0**coarser
    first, second = (
        Encoded(np.where(differ, np.rint(part.dense * unit) / unit, part.dense), part.sparse)
        for part in (own, rows)
    )
    return first, second


def _beyond_chance(ours: Array, theirs: Array) -> bool:
    """Whether more target rows recur in the source than each table's own repeats would explain."""
    counts = [np.unique(prints, return_counts=True)[1] for prints in (ours, theirs)]
    repeats = sum((c * (c - 1)).sum() for c in counts)
    pair_chance = (repeats + 4) / max(sum(c.sum() * (c.sum() - 1) for c in counts), 1)
    row_chance = 1 - (1 - min(pair_chance, 1)) ** len(theirs)
    recurring = len(np.intersect1d(ours, theirs))
    return bool(scipy.special.bdtrc(recurring - 1, len(counts[0]), row_chance) < CHANCE / 100)
