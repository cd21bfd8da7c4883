"""A model for one group, and what it gains over one model for everyone."""

from taskscope.subgroups.adapting.adaptation import Adaptation

__all__ = ["Adaptation"]  # pickles of 0.1.0 look for it here
