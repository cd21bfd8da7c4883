"""Where pickles of the first release find `Pretrained`."""

from taskscope.data.encoding.pretrained import Pretrained

__all__ = ["Pretrained"]
