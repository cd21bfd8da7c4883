"""The parts of the advice report that have a row or a line for each source."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.decision.advice import Advice
from taskscope.report.cells import Cell, Noted, Scale, Show, tone_of, verdict_badge
from taskscope.report.charts import FAINT, INK, Axes, is_wide
from taskscope.report.numbers import (
    MISSING,
    chance_text,
    count,
    gain,
    level,
    percent,
    span,
    weight_text,
)
from taskscope.report.page import Blocks, Page
from taskscope.report.pages.advice import advice_words as words
from taskscope.report.terminal import shorten, some_names

_MOST_ROWS, _MOST_NAMED_CURVES = 12, 6
_LISTED_IN_FULL, _MOST_CLUSTERS, _FEW = 8, 3, 2  # so that the table fits the first screen
_LONGEST_NAME = 40
_HEADER = ["Source", "What to do", "How", "Chance that it helps", "Gain"]
_REASONS = {"reversed": "its labels seem reversed", "no_signal": "its labels cannot be predicted"}
_COOL = ("#12805c", "#2463a6", "#3fa7c9", "#6d5bd0", "#7aa32a", "#46505c")
_WARM = ("#c2372e", "#d9730d", "#a5479b", "#8a5a2b", "#e58a9b", "#c9a227")
_BySource = dict[str, dict[str, Cell]]  # each source's cells, by their column's title


def decisions(page: Page, advice: Advice) -> None:
    """Of many sources, the clusters and the exceptions to them, with the whole list folded."""
    sources = _in_order(advice.sources)
    clusters = sorted(advice.clusters.itertuples(), key=lambda cluster: -len(cluster.sources))
    rows = {source.Index: _source_row(advice, source) for source in sources.itertuples()}
    together = [_cluster_row(advice, one, k + 1) for k, one in enumerate(clusters)]
    if len(sources) <= _LISTED_IN_FULL:
        shown = [together[k] for k, one in enumerate(clusters) if is_telling(advice, one)]
        page.table(_HEADER, [*rows.values(), *shown], _caption(advice, shown), cards=True)
        return
    shown = together[:_MOST_CLUSTERS]
    apart = _exceptions(sources, [one.sources for one in clusters[:_MOST_CLUSTERS]])
    for _, own in apart.groupby("action", sort=False):
        shown += [rows[name] for name in own.index] if len(own) <= _FEW else [_group_row(own)]
    page.table(_HEADER, shown, _caption(advice, together), cards=True)
    folded = page.folded(f"Each of the {len(rows):,} sources")
    folded.table(_HEADER, together[_MOST_CLUSTERS:], cards=True)
    if numbers := {name: str(k + 1) for k, one in enumerate(clusters) for name in one.sources}:
        rows = {name: [*row, numbers.get(name, "")] for name, row in rows.items()}
    folded.table(_HEADER + ["Cluster"] * bool(numbers), rows.values(), cards=True)


def is_telling(advice: Advice, cluster: Any) -> bool:
    """Whether it surely helps where no member does, and is not simply all that is kept."""
    members = advice.sources.loc[list(cluster.sources)]
    everything = set(advice.sources.index[advice.sources["action"] != "drop"]) <= set(members.index)
    return cluster.verdict == "helps" and not everything and "helps" not in set(members["verdict"])


def _usual_action(sources: pd.DataFrame) -> str:
    """The most common action. A tie goes to the earlier in `ACTIONS`."""
    return max(words.ACTIONS, key=list(sources["action"]).count)


def _exceptions(sources: pd.DataFrame, clusters: Sequence[Sequence[str]]) -> pd.DataFrame:
    """The sources in none of these clusters, and those whose action is not their cluster's."""
    covered: list[str] = []
    for names in clusters:
        members = sources.loc[list(names)]
        covered += list(members.index[members["action"] == _usual_action(members)])
    return sources.drop(covered)


def _instruction(advice: Advice, source: Any) -> str:
    """What a source's action means, and why if a warning says so."""
    if source.action == "use":
        weight = weight_text(source.weight)
        return "pool all its rows" if source.weight == 1 else f"pool at weight {weight}"
    codes = [warning.code for warning in advice.warnings if warning.source == source.Index]
    reason = next((_REASONS[code] for code in codes if code in _REASONS), "")
    if source.action == "adapt":
        return f"do not pool it{reason and f': {reason}'}; our model draws on it"
    spare = "it adds nothing to the others" if source.chance >= 0.5 else "no gain is expected"
    return f"leave it out: {reason or spare}"


def _in_order(sources: pd.DataFrame) -> pd.DataFrame:
    """By action, and within it the surest first."""
    doubt = sources["chance"].where(sources["action"] == "drop", -sources["chance"])
    keys = sources.assign(place=sources["action"].map(words.ACTIONS.index), doubt=doubt)
    return sources.loc[keys.sort_values(["place", "doubt", "pooled_gain"]).index]


def _caption(advice: Advice, clusters: Sequence[object]) -> str:
    caption = (
        "To pool is to train a model of your own on a source's rows too. Gain is how much the "
        "advised model's error falls with that source by itself. To help is to gain over "
        f"{level(advice.margin)}."
    )
    if not advice.confirmed:
        caption += " Gains are against a constant prediction, on the other sources."
    weights = advice.sources["weight"]
    if ((weights > 0) & (weights < 1)).any():
        caption += " At weight 0.5, two of a source's rows count as one of the target's."
    if clusters:
        caption += " A cluster is sources that agree, judged together."
    return caption


def _source_row(advice: Advice, source: Any) -> list[Cell]:
    how = _instruction(advice, source)
    doubtful = source.action != "drop" and words.likelihood_word(source.chance).endswith("unlikely")
    note = "expect little from it by itself" * doubtful
    if source.action == "use" and source.pooled_high < 0:
        note = "no more than that: at full weight it hurts"
    action = words.action_badge(source.action, source.chance)
    return [_named(source), action, Noted(how, note) if note else how, *_evidence(source)]


def _cluster_row(advice: Advice, cluster: Any, place: int) -> list[Cell]:
    members = advice.sources.loc[list(cluster.sources)].sort_values("gain", ascending=False)
    usual = members["action"] == (action := _usual_action(members))
    how, names = _joint_instruction(members[usual]), [*usual.index[usual], *usual.index[~usual]]
    name = f"Cluster {place}:" if len(advice.clusters) > 1 else "Cluster of"
    return [
        Noted(f"{name} {len(members):,} sources", some_names(names)),
        words.action_badge(action, cluster.chance),
        how if usual.all() else Noted(how, f"exceptions: {words.action_tally(members[~usual])}"),
        *_evidence(cluster),
    ]


def _group_row(sources: pd.DataFrame) -> list[Cell]:
    """Sources that share only their action, and so have no joint gain."""

    def spread(values: pd.Series, show: Show) -> Cell:
        low, high = values.min(), values.max()
        return Noted(show(low) if show(low) == show(high) else span(low, high, show), "each")

    return [
        Noted(f"{len(sources):,} sources, one by one", some_names(list(sources.index))),
        words.action_badge(sources["action"].iloc[0], sources["chance"].median()),
        _joint_instruction(sources),
        spread(sources["chance"], chance_text),
        spread(sources["gain"], gain),
    ]


def _joint_instruction(sources: pd.DataFrame) -> str:
    """For sources of one action."""
    if (action := sources["action"].iloc[0]) != "use":
        return "leave them out" if action == "drop" else "do not pool them; our model draws on them"
    low, high = map(weight_text, sources["weight"].agg(["min", "max"]))
    if low != high:
        return f"pool each at its weight, {low} to {high}"
    return "pool all their rows" if low == "1" else f"pool each at weight {low}"


def _named(source: Any) -> Noted:
    return Noted(shorten(source.Index, _LONGEST_NAME), count(source.rows, "row"))


def _evidence(row: Any) -> list[Cell]:
    chance = Noted(chance_text(row.chance), words.likelihood_word(row.chance))
    return [chance, words.gain_cell(row.gain, row.low, row.high)]


def gains(page: Page, advice: Advice) -> None:
    """Each source's verdict, and its gain alone, on top of the others and pooled whole."""
    page.text(
        "The gain from each source: as the only source, used with care; on top of all the others; "
        "and with all of its rows pooled, correcting only for its average level. A source that "
        "helps alone but adds nothing repeats what the others say. One that hurts when pooled "
        "whole may still gain with care."
    )
    scale, rows = Scale(*_gain_axis(advice.sources)), _BySource()

    def whisker(value: float, low: float, high: float) -> Cell:
        tone = "neutral" if -advice.margin < value < 0 else tone_of(low, high)
        return scale.whisker(value, low, high, tone, words.gain_cell(value, low, high))

    for one in advice.sources.itertuples():
        rows[one.Index] = {
            "Source": _named(one),
            "Verdict": verdict_badge(one.verdict),
            "Helps alone": whisker(one.gain, one.low, one.high),
            "Adds to the rest": _with_range(one.added_gain, one.added_low, one.added_high, gain),
            "If pooled whole": whisker(one.pooled_gain, one.pooled_low, one.pooled_high),
        }
    caption = (
        f"Dots are estimates and bars are {level(advice.confidence)} intervals. Right of the line "
        f"means less error. The scale runs from {span(scale.start, scale.stop, gain)}; an arrow "
        "points beyond it."
    )
    if advice.sources["pooled_gain"].isna().any():
        caption += f" A summary, a model or another sort of label cannot be pooled ({MISSING})."
    _tables(page, advice, rows, caption)


def amounts(page: Page, advice: Advice) -> None:
    """Each source's weight, share of the rows and worth, and its gain against its weight."""
    page.text(
        "If you fit a model of your own, tell it which table each row comes from, and count each "
        "target row as 1 and each source row as its weight. Any weight in the range beneath does "
        "about as well, if the other sources keep theirs."
    )
    gains = 1 - advice.curves.replace([np.inf, -np.inf], np.nan).dropna(how="all")
    rows = _BySource()
    for one in advice.sources.itertuples():
        needed = "" if math.isnan(one.labels_needed) else words.label_count(one.labels_needed)
        share = percent(advice.mixture[one.Index]) if len(advice.mixture) else ""
        rows[one.Index] = {
            "Source": shorten(one.Index, _LONGEST_NAME),
            "Weight": _with_range(one.weight, one.weight_low, one.weight_high, weight_text),
            "Share of the training rows": share,
            "Worth in target labels": words.label_count(one.worth),
            "More labels to settle it": needed,
        }
    caption = "Worth: the further target labels that would gain as much, if the gain is real."
    caption += f" Together: {words.label_count(advice.worth)}." * advice.uses_sources
    if advice.sources["labels_needed"].notna().any():
        caption += " To settle it: how many more would turn an unclear verdict into a clear one."
    _tables(page, advice, rows, caption)
    caption = (
        "What one source's rows gain as more of them is pooled, in a simple model with no other "
        "source's rows. Of weights that do about as well, the largest is advised. The advised "
        "model does more than pool, so its gains differ."
    )
    if (gains < _curve_axis(gains)[0]).any(axis=None):
        caption += " A curve that leaves the bottom is worse than the scale can show."
    if not gains.empty:
        page.chart(caption, _draw_curves, advice, gains, phone=True)


def _tables(page: Page, advice: Advice, rows: _BySource, caption: str) -> None:
    """A table of the sources; of many, the most telling ones, with the whole list folded."""

    def table(place: Blocks, sources: pd.DataFrame, caption: str) -> None:
        shown = [rows[name] for name in sources.index]
        header = [title for title in shown[0] if any(row[title] for row in shown)]
        place.table(header, [[row[one] for one in header] for row in shown], caption, cards=True)

    everything = words.extremes(advice.sources, len(rows))
    if len(rows) <= _MOST_ROWS + 3:
        table(page, everything, caption)
        return
    shown = words.extremes(everything, _MOST_ROWS)
    worst = ", and the worst" if shown["verdict"].iloc[-1] == "hurts" else ""
    table(page, shown, f"The best of {len(rows):,} sources{worst}. {caption}")
    table(page.folded(f"All {len(rows):,} sources"), everything, "")


def _with_range(value: float, low: float, high: float, show: Show) -> Cell:
    if math.isnan(value):
        return MISSING
    return Noted(show(value), "" if show(low) == show(high) else span(low, high, show))


def _gain_axis(sources: pd.DataFrame) -> tuple[float, float]:
    """Round ends that hold every gain, but not a loss so large that it would flatten the rest."""
    ends = sources[["low", "high", "pooled_low", "pooled_high"]].to_numpy(float)
    ends = ends[np.isfinite(ends)]
    stop = min(ends.max(initial=0.05), 1.0)
    start = max(ends.min(initial=-0.05), -max(1.5 * stop, 0.25))
    return math.floor(20 * start) / 20, math.ceil(20 * stop) / 20


def _curve_axis(gains: pd.DataFrame) -> tuple[float, float]:
    """The axis limits for (sources, weights) gains, with 6% of room.

    They cover at least -2% to 2%. Losses are cut at 50%, or twice the largest gain if that is more.
    """
    values = gains.to_numpy(float)
    top = np.nanmax(values, initial=0.02)
    bottom = max(np.nanmin(values, initial=-0.02), min(-2 * top, -0.5))
    room = 0.06 * (top - bottom)
    return bottom - room, top + room


def _draw_curves(axes: Axes, advice: Advice, gains: pd.DataFrame) -> None:
    """The gain against each source's weight, with only the extreme sources named."""
    named = words.extremes(advice.sources.loc[gains.index], _MOST_NAMED_CURVES)["pooled_high"]
    cool, warm = iter(_COOL), iter(_WARM)
    wide, others = is_wide(axes.figure), gains.drop(named.index)
    # The weights may span orders of magnitude, so each gets the same room on the axis.
    steps, lines = np.arange(gains.shape[1]), []
    faint = axes.plot(steps, others.T, color=FAINT, linewidth=0.7) if len(others) else []
    for name, high in named.items():
        color = next(warm if high < 0 else cool)
        lines += axes.plot(steps, gains.loc[name], color=color, marker="o", markersize=3)
    axes.axhline(0, color=INK, linewidth=0.8)
    ticks = steps[:: -math.ceil(len(steps) / (12 if wide else 6))]
    axes.set_xticks(ticks, [weight_text(gains.columns[tick]) for tick in ticks])
    axes.yaxis.set_major_formatter(lambda share, _: gain(share).replace(".0%", "%"))
    xlabel = "Weight (0 leaves it out, 1 pools it whole)"
    axes.set(xlabel=xlabel, ylabel="Gain from pooling", ylim=_curve_axis(gains))
    names = [shorten(name, 28 if wide else 18) for name in named.index]
    names += [f"{len(others):,} more"] * bool(faint)
    place: Any = "outside right upper" if wide else "outside upper center"
    axes.figure.legend(lines + faint[:1], names, loc=place, ncols=1 if wide else 2)
