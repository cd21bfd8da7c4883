"""What the model card costs, in CPU time over that of `advise`.

    OMP_NUM_THREADS=1 python -m benchmarks.card FOLDER

`advise` only gathers what the card needs. The card itself is computed when it is first used.
"""

import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

import pandas as pd

from benchmarks.yardstick.cases import Case
from benchmarks.yardstick.score import advise_on, suite
from taskscope.advisor import advising
from taskscope.advisor.card.building import CardEvidence
from taskscope.advisor.validation.cross_validation import Validation

GATHERING = [
    (advising, "input_hashes"),
    (Validation, "predictors"),
    *((CardEvidence, name) for name in ("validated", "warnings", "equip")),
]


def measure(case: Case) -> dict[str, float]:
    spent = dict.fromkeys(["advise", "gathering", "card"], 0.0)

    def timed(function, key):
        def run(*args):
            start = time.process_time()
            result = function(*args)
            spent[key] += time.process_time() - start
            return result

        return run

    with ExitStack() as stack:
        for owner, name in GATHERING:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), "gathering")))
        advice = timed(advise_on, "advise")(case)
    timed(lambda: advice.card, "card")()
    return spent


def main(folder: str) -> None:
    cases = {case.problem: case for case in suite(folder) if not case.spoiled}
    measure(next(iter(cases.values())))  # imports
    table = pd.DataFrame({name: measure(case) for name, case in cases.items()}).T
    table[["gathering", "card"]] = table[["gathering", "card"]].div(table["advise"], axis=0)
    print(pd.concat([table, table.median().to_frame("median").T]).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
