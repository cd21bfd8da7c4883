"""The top of the advice report: what to do with each source, and how sure that is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from taskscope.report import advice_words as words
from taskscope.report.blocks import Badge, Cell, Noted, Section, Table, Tone
from taskscope.report.numbers import count, gain, span
from taskscope.report.terminal import shorten

if TYPE_CHECKING:
    from taskscope.advisor.decision.advice import Advice

ACTION_TONES: dict[str, Tone] = {"use": "good", "adapt": "caution", "drop": "bad"}
_LISTED_IN_FULL, _MOST_EXCEPTIONS = 8, 5
_LONGEST_NAME = 40


def decisions_section(advice: Advice) -> Section:
    """Of many sources, the clusters and the exceptions to them."""
    if advice.sources.empty:
        return Section("", [])
    many = len(advice.sources) > _LISTED_IN_FULL
    listed = words.exceptions(advice) if many else advice.sources
    shown = words.extremes(listed, _MOST_EXCEPTIONS if many else _LISTED_IN_FULL)
    clusters = [_cluster_row(advice, cluster) for cluster in advice.clusters.itertuples()]
    sources = [_source_row(advice, source) for source in shown.itertuples()]
    caption = f"The chance is that of a fall in error of over {100 * advice.margin:g}%."
    if not advice.confirmed:
        caption += " Gains are over a constant prediction, on the other sources."
    if clusters:
        caption += " Sources that agree can be certain together where none is alone."
    if hidden := len(listed) - len(shown):
        caption += f" {count(hidden, 'more source')} of this kind can be found below."
    header = ["Source", "What to do", "How", "Chance that it helps", "Gain"]
    rows = clusters + sources if many else sources + clusters
    return Section("What to do with each source", [Table(header, rows, caption, cards=True)])


def _source_row(advice: Advice, source: Any) -> list[Cell]:
    return [
        Noted(shorten(source.Index, _LONGEST_NAME), count(source.rows, "row")),
        Badge(source.action, ACTION_TONES[source.action]),
        words.instruction(advice, source),
        *_evidence(source),
    ]


def _cluster_row(advice: Advice, cluster: Any) -> list[Cell]:
    members = advice.sources.loc[list(cluster.sources)]
    action = words.usual_action(members)
    same = (members["action"] == action).all()
    return [
        Noted(f"{len(members):,} sources together", words.member_names(cluster.sources)),
        Badge(action, ACTION_TONES[action]),
        "each as advised for it" if same else words.action_tally(members),
        *_evidence(cluster),
    ]


def _evidence(row: Any) -> list[Cell]:
    return [
        Noted(words.chance_text(row.chance), words.likelihood_word(row.chance)),
        Noted(gain(row.gain), span(row.low, row.high, gain)),
    ]
