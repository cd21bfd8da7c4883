"""Where to measure next: routes over a field, with earlier surveys as the sources."""

from taskscope.advisor.exploration.exploring import explore
from taskscope.advisor.exploration.plan import Plan

__all__ = ["Plan", "explore"]
