"""The levels of a category: which get a column each, and where a value stands among them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.data.tasks.taskset import MAX_LEVELS
from taskscope.data.values.cells import ANY_MISSING, factorized, flag_spellings

FREQUENT_LEVELS = 20  # of a category with more than MAX_LEVELS, those that also get a column


class Levels:
    """Looks values up among levels, of which None stands for missing."""

    def __init__(self, levels: Sequence[str | None]) -> None:
        self.known = {level: place for place, level in enumerate(levels)}

    def places(self, values: pd.Series) -> Array:
        """Each value's place, or -1 if it has none."""
        codes, words = factorized(values)
        missing = self.known.get(None, -1)
        found = [missing if place is None else place for place in self._find(words.tolist())]
        return np.asarray(np.array([*found, missing])[codes])

    def unseen(self, values: pd.Series) -> dict[str, int]:
        """The values that are no level and no spelling of missing, with how often each occurs."""
        codes, words = factorized(values)
        counts = np.bincount(codes + 1, minlength=len(words) + 1)[1:].tolist()
        found = zip(words.tolist(), counts, self._find(words.tolist()), strict=True)
        return {word: count for word, count, place in found if place == -1}

    def _find(self, words: list[str]) -> list[int | None]:
        """None for a spelling of missing that is no level."""
        filled = [word for word in words if word.lower() not in ANY_MISSING]
        respelled = flag_spellings(filled, self.known)
        return [
            self.known.get(respelled.get(word, word), None if word.lower() in ANY_MISSING else -1)
            for word in words
        ]


def choose_levels(values: pd.Series) -> tuple[list[str | None], list[str]]:
    """The levels that get a column, with None last if a value is missing, and all levels.

    Only counts over all tasks decide, so that no choice depends on which rows are held out.
    """
    codes, words = factorized(values, sort=True)
    kept = np.arange(len(words))
    if len(words) > MAX_LEVELS:
        counts = np.bincount(codes + 1, minlength=len(words) + 1)[1:]
        kept = np.sort(np.argsort(-counts, kind="stable")[:FREQUENT_LEVELS])
    return [*words.take(kept).tolist(), *([None] if (codes < 0).any() else [])], words.tolist()


def fill_levels(
    block: Array, values: pd.Series, levels: list[str | None], bounds: Sequence[int]
) -> None:
    """Set the ones of a one-hot block. A task between `bounds` without any value gets NaN."""
    columns = Levels(levels).places(values)
    known = np.flatnonzero(columns >= 0)
    block[known, columns[known]] = 1.0
    if (absent := values.isna().to_numpy()).any():
        for rows in map(slice, bounds, bounds[1:]):
            if absent[rows].all():
                block[rows] = np.nan
