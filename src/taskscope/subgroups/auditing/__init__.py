"""Metrics by group, their gaps and ratios, and how sure each is."""

from taskscope.subgroups.auditing.running import audit

__all__ = ["audit"]
