"""`taskscope demo`: the main job on embedded data. Its credits are in `cli/demo_data/`."""

import shlex
from importlib.resources import files
from io import BytesIO
from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.commands.advise import hand_over
from taskscope.cli.output import tell
from taskscope.core.atomic import write_atomically
from taskscope.report.terminal import wrap

_STORY = (
    "You counted bike rentals in 40 hours of fall workdays. Do other seasons help to predict them, "
    "or weekends? (Capital Bikeshare, 2011, by Hadi Fanaee-T; CC BY 4.0.)"
)


def demo(*, out: Path = Path("taskscope-demo"), json: o.Json = False) -> None:
    """See advise at work on real data. Needs no network.

    Parameters
    ----------
    out
        A folder for advice.json, report.html, the model, and the tables of the manual's examples.
    """
    import pandas as pd

    import taskscope as ts
    from taskscope.advice.folder import check_folder

    check_folder(out)
    tell(wrap(_STORY) + "\n")
    data = files("taskscope.cli") / "demo_data"
    for name in ("bikes.csv", "new-hours.csv", "penguins.csv"):
        if not (out / name).exists():
            write_atomically(out / name, (data / name).read_bytes())
    bikes = pd.read_csv(BytesIO((data / "bikes.csv").read_bytes()))
    advice = ts.advise(bikes, task="period", target="fall-workdays", label="rentals")
    advice.save(out)
    hand_over(advice, out, json)
    options = "--task period --target fall-workdays --label rentals"
    tell(f"To run it yourself: taskscope advise {shlex.quote(str(out / 'bikes.csv'))} {options}")
