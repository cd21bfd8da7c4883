"""Text as tf-idf over hashed word and character n-grams, which needs no download.

The n-grams are words, word pairs and 2 to 5 characters. They fall in up to 262,144 buckets, of
which those that occur in two texts or more are kept.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from taskscope.core.arrays import Array

MAX_WIDTH = 2**18
_BUCKETS = 2**20  # for words, and as many again for characters
_TOKEN = re.compile(r"\w+(?:'\w+)?|[^\w\s]")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_CHARACTER_LENGTHS = (2, 3, 4, 5)
_MIN_TEXTS = 2


@dataclass(frozen=True, eq=False)
class Ngrams:
    """The hash buckets in use and their weights. No n-gram itself is kept."""

    buckets: Array
    weights: Array

    @classmethod
    def fit(cls, counts: sparse.csr_array, width: int) -> Ngrams:
        """Keep at most `width` buckets, of those that several texts share.

        `counts` is (texts, buckets). A bucket in d of n texts weighs 1 + log((1 + n) / (1 + d)).
        """
        texts = np.bincount(counts.indices, minlength=counts.shape[1])
        shared = np.flatnonzero(texts >= _MIN_TEXTS)
        buckets = np.sort(shared[np.argsort(-texts[shared], kind="stable")[:width]])
        buckets = buckets if len(buckets) else np.zeros(1, dtype=int)
        weights = 1 + np.log((1 + counts.shape[0]) / (1 + texts[buckets]))
        return cls(buckets.astype(np.int32), weights.astype(np.float32))

    def weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """(1 + log count) x weight, with words and characters each scaled to unit length."""
        values = counts[:, self.buckets].astype(np.float64)
        values.data = (1 + np.log(values.data)) * self.weights[values.indices]
        words = int(np.searchsorted(self.buckets, _BUCKETS))
        halves = [unit_rows(values[:, :words]), unit_rows(values[:, words:])]
        return sparse.hstack(halves, format="csr")


def count_ngrams(texts: Sequence[str]) -> sparse.csr_array:
    """Hashed counts of words, pairs of words, and runs of 2 to 5 characters within words."""
    from sklearn.feature_extraction import FeatureHasher

    hasher = FeatureHasher(_BUCKETS, input_type="string", alternate_sign=False, dtype=np.float32)
    tokens = [_TOKEN.findall(_plain(text)) for text in texts]
    words = hasher.transform([*row, *map(" ".join, pairwise(row))] for row in tokens)
    # Characters are hashed once for each distinct word, and summed by a product.
    known: dict[str, int] = {}
    places = [known.setdefault(token, len(known)) for row in tokens for token in row]
    starts = np.cumsum([0, *map(len, tokens)])
    shape = (len(texts), len(known) + 1)
    usage = sparse.csr_array((np.ones(len(places), np.float32), places, starts), shape=shape)
    characters = usage @ sparse.csr_array(hasher.transform(map(_runs, [*known, ""])))
    return sparse.hstack([sparse.csr_array(words), characters], format="csr")


def unit_rows(values: sparse.csr_array) -> sparse.csr_array:
    """Scale each row that is not empty to length 1, in place."""
    lengths = np.sqrt(values.power(2).sum(axis=1))
    values.data /= np.repeat(lengths, np.diff(values.indptr))
    return values


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY)
    return text.encode(errors="replace").decode()


def _runs(word: str) -> list[str]:
    padded = f" {word} "
    return [
        padded[start : start + length]
        for length in _CHARACTER_LENGTHS
        for start in range(len(padded) - length + 1)
    ]
