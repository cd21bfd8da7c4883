"""A model for one group, and what it gains over one model for everyone."""

from taskscope.subgroups.adapting.adaptation import Adaptation, adapt

__all__ = ["Adaptation", "adapt"]
