"""Recorded predictions, for maps."""
