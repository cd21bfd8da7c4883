"""Our loss over that of rivals, on the tables that the model was developed on.

    python -m benchmarks --write development ROWS.csv ALIKE CURVED DATA_FOLDER

ROWS.csv is from `python -m benchmarks gains`. The rivals' losses are kept in benchmarks/results,
and computed where they are missing, which needs `catboost`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import ratio, show
from benchmarks.yardstick.natural import sound_cases
from benchmarks.yardstick.rivals import RIVALS, rival_losses
from benchmarks.yardstick.score import stored

SHOWN = {
    "alone": "A linear model of the target alone",
    "pooled": "A linear model of the pooled rows",
    "catboost": "CatBoost with a task column",
    "hindsight": "Hindsight",
}


def ratios(rows: pd.DataFrame, folder: str) -> pd.Series:
    """For each rival, the mean and the worst table. Each size of a target weighs the same."""
    own = rows[(rows["suite"] == Path(folder).name) & (rows["of"] == "all")]
    both = stored("rivals", sound_cases(folder), rival_losses).merge(own, on="key", validate="1:1")
    gaps = -np.log(both[list(RIVALS)].div(both["loss"], axis=0))
    cells = gaps.groupby([both["problem"], both["key"].str.split("/").str[-2]]).mean()
    tables = cells.assign(hindsight=cells.max(axis=1)).groupby("problem").mean()[list(SHOWN)]
    return np.exp(tables.mean()).map(ratio) + " (" + np.exp(tables.max()).map(ratio) + ")"


def main(path: str, *folders: str) -> None:
    rows, names = pd.read_csv(path), ("Alike", "Curved", "Nine tables")
    found = {name: ratios(rows, folder) for name, folder in zip(names, folders, strict=False)}
    show(pd.DataFrame(found).rename(SHOWN), "Our loss over that of: mean (worst table)")


if __name__ == "__main__":
    main(*sys.argv[1:])
