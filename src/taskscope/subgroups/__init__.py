"""Find the groups that a model fails, adapt it to them, and harmonize features across sites."""

from taskscope.subgroups.adapting.adaptation import adapt
from taskscope.subgroups.auditing.running import audit
from taskscope.subgroups.harmonizing import Harmonizer

__all__ = ["Harmonizer", "adapt", "audit"]
