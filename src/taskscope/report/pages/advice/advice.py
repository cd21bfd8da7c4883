"""An `Advice` as a report and as text, written for a reader who is no statistician.

The one gain that is shown is `advice.gain`. The held-out scores would imply another and noisier
one, so they are folded away, and never divided.
"""

import math

from taskscope.advice.decision.advice import Advice
from taskscope.advice.diagnostics.shift import Shift
from taskscope.core.verdicts import spoken
from taskscope.report.cells import Badge, Noted, Show, Tone, ranged, tone_of, verdict_badge
from taskscope.report.numbers import (
    chance_text,
    compact,
    count,
    gain,
    level,
    percent,
    span,
    weight_text,
)
from taskscope.report.page import Page
from taskscope.report.pages.advice import advice_sources as sources
from taskscope.report.pages.advice import advice_words as words
from taskscope.report.pages.advice import card, forecast
from taskscope.report.terminal import shorten, some_names, table, wrap

_MOST_SOURCES, _MOST_SHIFTS = 6, 6
# The metrics that are easiest to picture, in order. All but the shares have the label's units.
_PLAIN_ERRORS: dict[str, tuple[str, Show]] = {
    "mae": ("Average miss", compact),
    "rmse": ("Root mean squared error", compact),
    "concordance": ("Pairs ordered right", percent),
    "accuracy": ("Predicted right", percent),
}
_VERDICTS = {
    "helps": "Even the low end of its interval is a gain.",
    "hurts": "Pooling all its rows makes predictions worse, even at the hopeful end.",
    "negligible": "It changes the error by less than {margin}, however it is used.",
    "unclear": "The target has too few labels to tell. That does not make the source useless.",
}


def page(advice: Advice) -> Page:
    """The overview, then the evidence, forecast, model card, shift, guide, notes and provenance."""
    page, scale = overview(advice), words.score_scale(advice.metric, advice.model)
    if advice.confirmed and len(advice.sources):
        sources.gains(page.section("Which sources help?"), advice)
        sources.amounts(page.section("How much of each to use?"), advice)
    if advice.forecast:
        forecast.write(page, advice.forecast, scale)
    if advice.card:
        card.write(page, advice, advice.card)
    if advice.shift:
        _shift(page.section("How do the target's rows differ?"), advice.shift)
    _guide(page.section("How to read this"), advice)
    page.section("What was read and aligned").notes(advice.notes)
    _scores(page.section(), advice, scale)
    card.provenance(page, advice)
    return page


def overview(advice: Advice) -> Page:
    """The first screen: the recommendation, its gain and error, the sources, and the warnings."""
    label, target = shorten(advice.label, 60), shorten(spoken(advice.target), 60)
    source_rows = count(int(advice.sources["rows"].sum()), "row")
    facts = [
        f"{count(advice.rows, 'labeled row')} in the target",
        f"{count(len(advice.sources), 'source')} with {source_rows}",
        f"{level(advice.confidence)} intervals",
        *(note.code for note in advice.notes if note.code == "shareable"),
    ]
    tone: Tone = "good" if advice.confirmed and advice.gain[1] > 0 else "neutral"
    page = Page(f"What helps predict “{label}” for {target}?", advice.recommendation, facts, tone)
    for figure in _key_figures(advice):
        page.key_figure(*figure)
    if len(advice.sources):
        sources.decisions(page.section("What to do with each source"), advice)
    page.section("Check before you rely on this").warnings(advice.warnings)
    return page


def summary(advice: Advice) -> str:
    """The first screen as text."""
    page = Page("", advice.recommendation)
    page.print(*(wrap("{}: {} ({})".format(*figure)) for figure in _key_figures(advice)))
    if len(advice.sources):
        page.print(*_source_lines(advice))
    if advice.forecast:
        forecast.write(page, advice.forecast, words.score_scale(advice.metric, advice.model))
    return str(page)


def _key_figures(advice: Advice) -> list[tuple[str, str, str, Tone]]:
    """The gain and the model's error. Only labels can confirm a gain."""
    error, (value, low, high) = _error(advice), advice.gain
    if not advice.confirmed:
        return [*error, ("Confirmed by the target", "No", count(advice.rows, "label"), "caution")]
    if not advice.uses_sources:
        return [("Gain", "None", "no source is used", "neutral"), *error]
    loss = "1 - " * (advice.metric in words.HIGHER_IS_BETTER) + words.metric_name(advice)
    note = f"{words.gain_range(low, high)}, in {loss}"
    return [("Gain", gain(value), note, tone_of(low, high)), *error]


def _error(advice: Advice) -> list[tuple[str, str, str, Tone]]:
    """The advised model's held-out error, in the label's own units where it has some."""
    show: Show = compact
    label, units = words.capitalized(words.metric_name(advice)), ""
    value, low, high = advice.scores.loc["advised"] * words.score_scale(advice.metric, advice.model)
    metrics = advice._metrics.dropna(subset="value")
    if plain := next((metric for metric in _PLAIN_ERRORS if metric in metrics.index), None):
        label, show = _PLAIN_ERRORS[plain]
        value, low, high, trivial = metrics.loc[plain]
        unit = {"ordinal": "grades", "share": "the share"}.get(advice.kind, advice.label)
        units = f", in {shorten(unit, 30)}" if show is compact else f"; a constant: {show(trivial)}"
    note = "no range can be given" if math.isnan(low) else span(low, high, show)
    label += " on held-out rows" if advice.confirmed else " to expect"
    return [] if math.isnan(value) else [(label, show(value), note + units, "neutral")]


def _source_lines(advice: Advice) -> list[str]:
    rows, lines, interval = [], [], f"{level(advice.confidence)} interval"
    for one in words.extremes(advice.sources, _MOST_SOURCES).itertuples():
        what = one.action, weight_text(one.weight), chance_text(one.chance)
        why = gain(one.gain), words.gain_range(one.low, one.high), one.verdict
        rows.append([shorten(one.Index, 18), f"{one.rows:,}", *what, *why])
    header = ["source", "rows", "action", "weight", "chance", "gain", interval, "verdict"]
    if hidden := len(advice.sources) - len(rows):
        total = words.action_tally(advice.sources)
        lines.append(f"... and {hidden:,} more in the report. In all: {total}.")
    lines += [
        f"{some_names(one.sources)} agree, and together they help: {gain(one.gain)} "
        f"({words.gain_range(one.low, one.high)})."
        for one in advice.clusters.itertuples()
        if sources.is_telling(advice, one)
    ][:2]
    meanings = {"use": "pool it at its weight, with an offset"}
    meanings |= {"adapt": "only our model draws on it", "hurts": "if pooled whole"}
    shown = {cell for row in rows for cell in row[2:]}
    legend = [f"{word}: {text}." for word, text in meanings.items() if word in shown]
    against = "" if advice.confirmed else ", over a constant, on the other sources"
    legend.append(
        f"gain: with that source by itself{against}. chance: that it is over "
        f"{level(advice.margin)}."
    )
    return [table(header, rows), *map(wrap, [*lines, " ".join(legend)])]


def _scores(page: Page, advice: Advice, scale: float) -> None:
    models = {
        "alone": Noted("Target alone", "no other data"),
        "pooled": Noted("Everything pooled", "all tables simply stacked"),
        "advised": Noted("As advised", "the model saved with this report"),
    }
    caption = (
        "Each model is scored on target rows that it did not see. On few rows these scores are "
        "noisy, and so is their difference: the gain at the top is the better estimate of it."
    )
    if not advice.confirmed:
        models["alone"] = Noted("A constant", "the sources' average label")
        caption = "Each source in turn stood in for the target. The ranges are for a further site."
    scores = (advice.scores.dropna(subset="value") * scale).itertuples()
    rows = [[models[one.Index], ranged(one.value, one.low, one.high, compact)] for one in scores]
    metric = f"{words.capitalized(words.metric_name(advice))} ({words.direction(advice)})"
    if advice.metric == "auc" and advice.card and len(advice.card.reliability):
        caption += " This AUC ranks rows within each fold, and the card's ranks them all together."
    page.folded("Held-out scores of three models").table(["Model", metric], rows, caption)


def _shift(page: Page, shift: Shift) -> None:
    """The columns that differ most, the nearest sources, and how many rows are unlike any."""
    text = "Each of the target's rows, labeled or not, resembles some row of a source."
    if outside := len(shift.outside):
        text = f"The target has {count(outside, 'row')}, labeled or not, unlike any in the sources."
    page.text(text)
    gaps, nearest = shift.columns[:_MOST_SHIFTS].items(), shift.distances[:_MOST_SHIFTS].items()
    rows = [[shorten(name, 40), f"{gap:+.2f}"] for name, gap in gaps]
    caption = "Means, or the share of a category's most different level, in standard deviations."
    page.half().table(["Column", "Target minus sources"], rows, caption)
    rows = [[shorten(name, 40), f"{far:.3f}"] for name, far in nearest]
    caption = "The nearest sources. 0 means rows like the target's, and 1 rows wholly unlike them."
    page.half().table(["Source", "Distance"], rows, caption)


def _guide(page: Page, advice: Advice) -> None:
    margin = level(advice.margin)
    baseline = "the target alone" if advice.confirmed else "a constant prediction"
    terms: dict[str | Badge, str] = {
        "Target, source": "The data that you want predictions for, and a related data set.",
        "Error": words.metric_meaning(advice),
        "Gain": f"How much the error falls: +20% is a fifth less than {baseline} has.",
        "Interval": "The range that the data leaves open, built to hold the truth "
        f"{level(advice.confidence)} of the time. That is per source: among many sources, a few "
        "verdicts may be chance.",
        "Chance": f"The probability that a source lowers the error by more than {margin}.",
        Badge("use"): "Pool its rows with the target's, each counted at its weight.",
        Badge("adapt"): "Do not pool it. The model that comes with this report still draws on it.",
        Badge("drop"): "Neither pool it nor keep it.",
        "Color": "Green: kept and likely to help. Red: dropped and unlikely to. Amber: in doubt.",
    }
    basis = "the sources, and hold for the target only as far as it resembles them"
    if advice.confirmed:
        basis = (
            "the target's labeled rows, and hold for new rows only as far as those resemble them"
        )
        terms["Verdict"] = "What the labels prove. A source can be worth using without that proof."
        terms |= {verdict_badge(one): text.format(margin=margin) for one, text in _VERDICTS.items()}
    page.terms(terms)
    page.text(f"All figures are estimated from {basis}.", quiet=True)
