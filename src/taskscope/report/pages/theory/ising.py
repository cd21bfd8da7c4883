"""The report of `solve_ising`: the lowest energy, and how it fell."""

import numpy as np
import pandas as pd

from taskscope.report.charts import Axes
from taskscope.report.numbers import count
from taskscope.report.page import Page
from taskscope.theory.ising.decomposition import IsingSolution

_METHOD = (
    "Each call solves one block of spins with the others held fixed. A lower energy may "
    "exist: more calls or another seed can find it."
)


def page(found: IsingSolution) -> Page:
    """The finding, and the lowest energy so far against the calls of the sampler."""
    cut = "" if found.cut is None else f", a cut of {found.cut:,.10g}"
    calls = f"{count(found.calls, 'call')} of {count(found.spins, 'spin')}"
    lead = f"After {calls}, the lowest energy is {found.energy:,.10g}{cut}."
    facts = [count(len(found.state), "spin"), count(found.replicas, "replica")]
    page = Page("An Ising problem, block by block", lead, facts)
    page.section("Progress").chart("The lowest energy seen so far.", _draw, found)
    page.text(_METHOD, quiet=True)
    return page


def table(found: IsingSolution) -> pd.DataFrame:
    """Nodes are counted from 1, as in a Gset file."""
    return pd.DataFrame({"node": np.arange(1, len(found.state) + 1), "spin": found.state})


def _draw(axes: Axes, found: IsingSolution) -> None:
    calls = np.unique(np.geomspace(1, found.calls, 1000).round().astype(int))
    axes.plot(calls, found.history[calls - 1], marker="o", markevery=[-1])
    axes.set(xlabel="Calls of the sampler", ylabel="Lowest energy", xscale="log")
