"""The settings that every judging function shares, checked before any long work."""

from __future__ import annotations

import numbers
from typing import Any

from taskscope.core.errors import InputError


def check_settings(*, confidence: Any, seed: Any, jobs: Any, margin: Any = 0.0) -> None:
    """Raise an InputError for the first setting that is out of range."""
    if not (isinstance(confidence, numbers.Real) and 0.5 <= float(confidence) < 1):
        raise InputError(f"confidence={confidence!r} must be from 0.5 to below 1, such as 0.95.")
    if not (isinstance(margin, numbers.Real) and 0 <= float(margin) < 1):
        raise InputError(f"margin={margin!r} must be a share from 0 to below 1, such as 0.01.")
    if not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32):
        raise InputError(f"seed={seed!r} must be a whole number from 0 to {2**32 - 1}.")
    if jobs is not None and not (isinstance(jobs, numbers.Integral) and jobs != 0):
        raise InputError(f"jobs={jobs!r} must be a number of workers, or -1 for every core.")
