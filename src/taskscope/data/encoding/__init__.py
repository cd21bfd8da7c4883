"""Typed columns as arrays: numbers, categories, n-grams and pretrained encoders."""

from taskscope.data.encoding.encoder import Encoded, EncodedColumn, Encoder

# Pickles of the first release find `Encoder` and `EncodedColumn` here.
__all__ = ["Encoded", "EncodedColumn", "Encoder"]
