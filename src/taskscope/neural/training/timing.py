"""Say how long many runs will take, before the user has waited for them."""

from __future__ import annotations

import sys


def announce(runs: int, length: str, seconds_each: float) -> None:
    """Print the expected time of `runs` runs on stderr."""
    seconds = runs * seconds_each
    if seconds < 100:
        duration = f"{max(seconds, 1):.0f} s"
    else:
        duration = f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
    print(f"Up to {runs:,} runs of {length}: about {duration}.", file=sys.stderr, flush=True)
