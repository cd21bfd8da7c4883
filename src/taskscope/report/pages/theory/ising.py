"""The report of `solve_ising`: the lowest energy, and how it fell."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from taskscope.report.blocks import Chart, Notices, Page, Paragraph, Section
from taskscope.report.numbers import count
from taskscope.report.terminal import wrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.theory.ising.decomposition import IsingSolution


def page(found: IsingSolution) -> Page:
    """The finding, and the lowest energy so far against the calls of the sampler."""

    def draw(figure: Figure) -> None:
        calls = np.unique(np.geomspace(1, found.calls, 1000).round().astype(int))
        axes = figure.subplots()
        axes.plot(calls, found.history[calls - 1], marker="o", markevery=[-1])
        axes.set(xlabel="Calls of the sampler", ylabel="Lowest energy", xscale="log")

    method = (
        "Each call solves one block of spins with the others held fixed. A lower energy may "
        "exist: more calls or another seed can find it."
    )
    return Page(
        title="An Ising problem, block by block",
        lead=_lead(found),
        facts=[count(len(found.state), "spin"), count(found.replicas, "replica")],
        sections=[
            Section("", [Notices(found.warnings)]),
            Section(
                "Progress",
                [Chart(draw, "The lowest energy seen so far."), Paragraph(method, quiet=True)],
            ),
        ],
    )


def summary(found: IsingSolution) -> str:
    """The report's opening finding, wrapped for the terminal."""
    return wrap(_lead(found))


def table(found: IsingSolution) -> pd.DataFrame:
    """Nodes are counted from 1, as in a Gset file."""
    return pd.DataFrame({"node": np.arange(1, len(found.state) + 1), "spin": found.state})


def _lead(found: IsingSolution) -> str:
    cut = "" if found.cut is None else f", a cut of {found.cut:,.10g}"
    return (
        f"After {count(found.calls, 'call')} of {count(found.spins, 'spin')}, the lowest energy "
        f"is {found.energy:,.10g}{cut}."
    )
