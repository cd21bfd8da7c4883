"""Where pickles of the first release find `Ngrams`."""

from taskscope.data.encoding.ngrams import Ngrams

__all__ = ["Ngrams"]
