"""Remove the differences between sites from features."""

from taskscope.subgroups.harmonizing.harmonizer import Harmonizer

__all__ = ["Harmonizer"]  # pickles of 0.1.0 look for it here
