"""Metrics by group, their gaps and ratios, and how sure each is."""
