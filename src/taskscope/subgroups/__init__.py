"""Find the groups that a model fails, adapt it to them, and harmonize features across sites."""

import sys

from taskscope.subgroups.adapting import adapt
from taskscope.subgroups.auditing import audit, distributions, result
from taskscope.subgroups.harmonizing import Harmonizer, location_scale

__all__ = ["Harmonizer", "adapt", "audit"]

# Where pickles of the first release look for their classes.
sys.modules[f"{__name__}.distributions"] = distributions
sys.modules[f"{__name__}.location_scale"] = location_scale
sys.modules[f"{__name__}.result"] = result
