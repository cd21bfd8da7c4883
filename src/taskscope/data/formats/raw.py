"""What every reader hands over."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from taskscope.core.arrays import Array
from taskscope.data.remarks import Remarks


@dataclass(eq=False)
class RawTable:
    """Columns of text or of typed values, under the names that the input gave them."""

    name: str  # the task's name, if the table is one task
    frame: pd.DataFrame
    remarks: Remarks
    folder: Path | None = None  # where a file lies; None for a frame
    separator: str | None = None
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)  # of codes, by column
    codes: dict[str, Array] = field(default_factory=dict)  # of columns that show their labels
    weights: Array | None = None  # of the rows, where the format has them
