"""The report of advice on a mixture of data sets for a network."""

import math

from taskscope.core.verdicts import spoken
from taskscope.neural.mixtures.result import MixtureAdvice
from taskscope.report.cells import Noted, Rows, Tone, ranged, tone_of, verdict_badge
from taskscope.report.charts import FAINT, INK, PALETTE, Axes
from taskscope.report.numbers import MISSING, chance_text, count, gain, level, number, percent, span
from taskscope.report.page import Page, as_text
from taskscope.report.pages.advice import advice_words as words
from taskscope.report.pages.advice import card
from taskscope.report.terminal import shorten, wrap

_MOST_SOURCES = 12
_METHOD = (
    "The advised mixture is the mean of those that were best on random halves of the held-out "
    "rows, and its gain is measured on the other halves. So it need not be any one run."
)


def page(advice: MixtureAdvice) -> Page:
    """The overview, then the training runs, the notes and the provenance."""
    page, losses, rows = overview(advice).section("The runs"), advice.run_losses, []
    caption = "The loss on the target's held-out rows, with a line for each mixture."
    page.chart(caption, _draw_runs, advice, phone=True)
    for run, shares in advice.runs.iterrows():
        mixture = ", ".join(f"{shorten(n, 20)} {percent(s)}" for n, s in shares[shares > 0].items())
        own = losses.loc[run]
        rows.append([str(run), mixture, number(own.min()), f"{own.idxmin():,}"])
    page.folded("All runs").table(["Run", "Mixture", "Least loss", "At step"], rows)
    page.text(_METHOD, quiet=True)
    page.section("What was read").notes(advice.notes)
    card.provenance(page, advice)
    return page


def overview(advice: MixtureAdvice) -> Page:
    """The recommendation, the mixture, the three losses and the warnings."""
    value, low, high = advice.gain
    held_out = f"{words.metric_name(advice)} on {count(advice.held_out_rows, 'held-out row')}"
    interval = f"{level(advice.confidence)} interval"
    title = f"Which mixture trains best for {shorten(spoken(advice.target), 60)}?"
    facts = [f"{count(len(advice.runs), 'run')} and the final one", held_out, f"{interval}s"]
    tone: Tone = "good" if advice.uses_sources and low > 0 else "neutral"
    page = Page(title, advice.recommendation, facts, tone)
    if len(advice.sources):
        change, note = words.error_change(value), f"a gain of {span(low, high, gain)}"
        if not advice.uses_sources:
            change, note = "Target alone", "no source is used"
        page.key_figure("As advised", change, note, tone_of(low, high))
        pooled = words.error_change(words.pooled_gain(advice))
        page.key_figure("In proportion to size", pooled, "compared with the target alone")
        steps = f"of {advice.run_losses.columns[-1]:,}"
        page.key_figure("Train for", count(advice.steps, "step"), steps)

    def rows(most: int) -> Rows:
        target = Noted(shorten(advice.target, 40), count(advice.rows, "row"))
        found: Rows = [[target, percent(advice.mixture.iloc[0]), "", "", "", ""]]
        for one in words.extremes(advice.sources, most).itertuples():
            name = Noted(shorten(one.Index, 40), count(one.rows, "row"))
            action = words.action_badge(one.action, one.chance), chance_text(one.chance)
            alone = MISSING if math.isnan(one.gain) else ranged(one.gain, one.low, one.high, gain)
            share = percent(advice.mixture[one.Index])
            found.append([name, share, *action, alone, verdict_badge(one.verdict)])
        return found

    meaning = (
        "A source's gain is the fall in loss at the best share that it had by itself, and its "
        f"chance is that of a gain over {level(advice.margin)}."
    )
    header = ["Task", "Share of the rows", "What to do", "Chance", "Gain", "Verdict"]
    page.section("The mixture").table(header, rows(len(advice.sources)), meaning, cards=True)
    page.section("Check before you rely on this").warnings(advice.warnings)

    brief = Noted("task", "size"), "share", "action", "chance", Noted("gain", interval), "verdict"
    hidden = len(advice.sources) - _MOST_SOURCES
    more = f"... and {hidden:,} more in the report." * (hidden > 0)
    page.print(as_text(brief, rows(_MOST_SOURCES)), more)
    losses = ", ".join(f"{name} {number(loss)}" for name, loss in advice.scores["value"].items())
    trained = f"The advised model was trained for {count(advice.steps, 'step')}."
    page.print(wrap(f"{words.capitalized(held_out)}: {losses}. {trained} {meaning}"))
    return page


def _draw_runs(axes: Axes, advice: MixtureAdvice) -> None:
    losses = advice.run_losses
    axes.plot(losses.columns, losses.T, color=FAINT, linewidth=0.8)
    marked = {
        losses.min(axis=1).idxmin(): ("The best run", PALETTE[0]),
        1: ("The target alone", INK),
    }
    for run, (name, color) in marked.items():
        axes.plot(losses.columns, losses.loc[run], "o-", color=color, markersize=4, label=name)
    axes.set(xlabel="Step", ylabel="Held-out loss")
    axes.legend()
