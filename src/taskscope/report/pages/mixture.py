"""The report of a search of mixtures."""

import pandas as pd

from taskscope.planning.mixtures.search import MixturePlan
from taskscope.report.cells import VERDICT_TONES, Cell, Noted, Rows, Scale, verdict_badge
from taskscope.report.charts import MUTED, Axes
from taskscope.report.numbers import count, level, number, percent, span
from taskscope.report.page import Page
from taskscope.report.terminal import shorten, wrap

_MEANING = (
    "A corpus's gain is the fall in loss from having it at its share, or if it is left out at an "
    "even share, in place of the least that any run had."
)


def page(plan: MixturePlan) -> Page:
    """The mixture with each corpus's effect, the check on runs left out, and the next runs."""
    corpora = plan.corpora.sort_values(["share", "gain"], ascending=False, kind="stable")
    runs, interval = count(len(plan.runs), "run"), f"{level(plan.confidence)} interval"
    loss, ends = _loss(plan.loss.value), span(*plan.loss[1:], _loss)
    best = f"The best of {runs} had {_loss(plan.runs['loss'].min())}."
    lead = f"The advised mixture should reach a loss of {loss} ({ends}). {best}"
    facts = [runs, count(len(corpora), "corpus", "corpora"), f"{interval}s"]
    page = Page("Which mixture trains best?", lead, facts)
    page.key_figure("Expected loss", loss, ends)
    page.key_figure("Over the best run", _gain(plan.gain.value), span(*plan.gain[1:], _gain))
    page.key_figure("Rank correlation", ranked := number(plan.correlation, 2), "on runs left out")

    scale = Scale(1.1 * min(corpora["low"].min(), 0), 1.1 * max(corpora["high"].max(), 0), _gain)
    rows: Rows = []
    for one in corpora.itertuples():
        share = Noted(percent(one.share), f"{number(one.passes, 2)} passes" * (one.passes > 0))
        effect = scale.whisker(one.gain, one.low, one.high, VERDICT_TONES[one.verdict])
        rows.append([shorten(one.Index, 40), share, effect, verdict_badge(one.verdict)])
    header: list[Cell] = ["Corpus", "Share", Noted("Gain", interval), "Verdict"]
    page.section("The mixture").table(header, rows, _MEANING, cards=True, printed=True)
    page.print(
        wrap(f"{_MEANING} Runs that are left out are ranked with a correlation of {ranked}.")
    )
    caption = "A dot for each run. On the line, its loss was foreseen."
    page.section("How well the losses are predicted").chart(caption, _draw, plan.runs, phone=True)
    if len(plan.proposals):
        header = ["corpus", *(f"next {place + 1}" for place in range(len(plan.proposals)))]
        rows = [[name, *map(percent, plan.proposals[name])] for name in corpora.index]
        page.section("What to try next").table(header, rows, printed=True)
    return page


def table(plan: MixturePlan) -> pd.DataFrame:
    """A row for the advised mixture, and one for each that is proposed."""
    mixtures = pd.DataFrame([plan.mixture.to_dict(), *plan.proposals.to_dict("records")])
    mixtures.index = pd.Index(["advised", *["proposed"] * len(plan.proposals)], name="mixture")
    return mixtures.reset_index(allow_duplicates=True)


def _draw(axes: Axes, runs: pd.DataFrame) -> None:
    axes.plot(runs["predicted"], runs["loss"], "o", markersize=4, alpha=0.6)
    axes.axline((runs["loss"].mean(),) * 2, slope=1, color=MUTED, linewidth=0.9)
    axes.set(xlabel="Predicted from the other runs", ylabel="Loss")


def _loss(value: float) -> str:
    return number(value, 4)


def _gain(share: float) -> str:
    """The losses of language models differ by tenths of a percent."""
    return f"{share:+z.2%}"
