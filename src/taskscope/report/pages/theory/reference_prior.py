"""A reference prior with its certificate: as a page and a table."""

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.report.cells import Tone
from taskscope.report.charts import MUTED, Axes
from taskscope.report.numbers import count, number
from taskscope.report.page import Page
from taskscope.report.terminal import shorten, wrap
from taskscope.theory.priors.reference import ReferencePrior

_MOST_ROWS, _MOST_BARS = 40, 15
_ROUNDING = 1e-15  # a smaller gap is rounding error
_DIVERGENCES = (
    "What each model's data would teach. At the optimum, those with mass (blue) lie at the "
    "capacity, and none lies above it."
)
_CAVEAT = (
    "This prior maximizes information, not calibration. It favors extreme models and leaves "
    "most others no mass, so its posterior can be certain after very little data."
)


def page(prior: ReferencePrior) -> Page:
    """The capacity, the prior's masses, and the divergences and gap that certify it."""
    coin, gap = "tosses" in prior.settings, f"{max(prior.gap, _ROUNDING):.1e}"
    title = "Two-stage reference prior" if "discount" in prior.settings else "Reference prior"
    facts = [f"{name.replace('_', ' ')} {value:g}" for name, value in prior.settings.items()]
    tone: Tone = "neutral" if prior.converged else "caution"
    page = Page(title, _lead(prior, coin, gap), facts, tone)
    bits = prior.capacity / np.log(2)
    page.key_figure("Capacity", f"{prior.capacity:.4f}", f"nats, or {bits:.4f} bits")
    page.key_figure("Certified gap", gap, "nats", "good" if prior.converged else "caution")
    for name, value in prior.others.items():
        page.key_figure(f"{name.capitalize()} prior", f"{value:.4f}", "nats")

    caption = "The atoms and their masses." if coin else "The models with most mass."
    draw = _draw_atoms if coin else _draw_masses
    page.section("The prior").chart(caption, draw, prior, height=2.8, phone=True)
    shown, spell = _heaviest(prior, _MOST_ROWS), "{:.6f}".format if coin else str
    rows = [[spell(prior.models[row]), f"{prior.masses[row]:.6f}"] for row in shown]
    more = np.count_nonzero(masses := np.delete(prior.masses, shown))
    rest = f"Another {more:,} share a mass of {number(masses.sum())}." if more else ""
    page.table(["chance of heads" if coin else "model", "mass"], rows, rest, printed=True)
    others = ", ".join(f"{name} {value:.6f}" for name, value in prior.others.items())
    page.print(wrap(f"{rest} Other priors, in nats: {others}.".strip()))

    pair = page.section("Why no prior does better").half()
    pair.chart(_DIVERGENCES, _draw_divergences, prior, coin, height=3.0)
    pair.chart("The gap between the two bounds on the capacity.", _draw_gaps, prior, height=3.0)
    page.section().text(_CAVEAT, quiet=True)
    return page


def table(prior: ReferencePrior) -> pd.DataFrame:
    """A row for each model, with its mass and divergence."""
    columns = {"model": prior.models, "mass": prior.masses, "divergence": prior.divergences}
    return pd.DataFrame(columns)


def _lead(prior: ReferencePrior, coin: bool, gap: str) -> str:
    """How many models have mass, the information in nats, and the most that a prior could add."""
    held, what = int(np.count_nonzero(prior.masses)), "The data carry"
    where = count(held, "atom") if coin else f"{held:,} of {count(len(prior.masses), 'model')}"
    if (discount := prior.settings.get("discount")) == 1:
        what = "The second stage adds"
    elif discount is not None:
        what = f"Both stages, less {discount:g} of the first, carry"
    return (
        f"The prior rests on {where}. {what} {prior.capacity:.6f} nats about the model, and no "
        f"prior could add more than {gap}."
    )


def _heaviest(prior: ReferencePrior, most: int) -> Array:
    """The rows with the most mass, in their own order."""
    rows = np.argsort(-prior.masses, kind="stable")[:most]
    return np.sort(rows[prior.masses[rows] > 0])


def _draw_atoms(axes: Axes, prior: ReferencePrior) -> None:
    axes.stem(prior.models, prior.masses, basefmt=" ")
    axes.set(xlabel="Chance of heads", ylabel="Mass", ylim=(0, None))


def _draw_masses(axes: Axes, prior: ReferencePrior) -> None:
    rows = _heaviest(prior, _MOST_BARS)
    names = [shorten(name, 24) for name in prior.models[rows]]
    axes.barh(range(len(rows)), prior.masses[rows], tick_label=names, height=0.6)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set_xlabel("Mass")


def _draw_divergences(axes: Axes, prior: ReferencePrior, coin: bool) -> None:
    """Each model's divergence against the capacity, with the models that have mass marked."""
    if prior._curve is not None:
        places = prior.models
        axes.plot(*prior._curve.T, color=MUTED, linewidth=1.2)
    else:
        places = np.arange(1, len(prior.masses) + 1)
        axes.plot(places, prior.divergences, ".", color=MUTED, rasterized=len(places) > 1000)
        axes.locator_params(axis="x", integer=True)
    held = prior.masses > 0
    axes.axhline(prior.capacity, linewidth=1, linestyle="--")
    axes.plot(places[held], prior.divergences[held], "o")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="Chance of heads" if coin else "Row", ylabel="Divergence, nats")


def _draw_gaps(axes: Axes, prior: ReferencePrior) -> None:
    """The upper less the lower bound on the capacity at each step, on a log scale."""
    gaps = np.maximum(prior.bounds[:, 1] - prior.bounds[:, 0], _ROUNDING)
    steps, last = np.arange(len(gaps)), prior.updates
    axes.plot(gaps[: last + 1], "-" if last else "o", label="Blahut-Arimoto")
    if len(gaps) > last + 1:
        axes.plot(steps[last:], gaps[last:], "o-", markevery=slice(1, None), label="Newton")
    axes.set(xlabel="Step", ylabel="Gap, nats", yscale="log")
    axes.legend()
