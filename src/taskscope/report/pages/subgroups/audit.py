"""The report of `subgroups.audit`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from taskscope.report import blocks as b
from taskscope.report.numbers import MISSING, count, gain, number, percent, span
from taskscope.report.pages.subgroups import audit_words as words
from taskscope.report.pages.subgroups.audit_charts import calibration_chart, distribution_chart
from taskscope.report.pages.subgroups.audit_words import summary as summary
from taskscope.report.terminal import shorten

if TYPE_CHECKING:
    import pandas as pd

    from taskscope.subgroups.auditing.result import Audit

_MOST_GROUPS = 40
_MOST_CLASSES = 12
_RATES = ("true_positive_rate", "false_positive_rate", "selection_rate")
_MEANINGS = {
    "auc": "How often a case of a class is scored above one that is not. 0.5 is chance.",
    "calibration": "The mean predicted chance minus the share that came true. 0 is best.",
    "parity": "The range of the share predicted positive. It also follows true differences "
    "between the groups, so a gap here need not be the model's fault.",
    "equal_opportunity": "The range of the true-positive rate: the share of positives found.",
    "false_positive_rate": "The share of negatives that are predicted positive.",
    "equalized_odds": "The larger of the ranges of the true-positive and false-positive rates.",
    "four_fifths": "No group should be selected at under 0.8 times the highest group's rate. It "
    "passes or fails if the whole interval is on one side of 0.8. The rule is meant for a positive "
    "class that people want, such as a job or a loan.",
    "bias": "The mean of prediction minus label. Above 0, the model predicts too much.",
}
_RULE_TONES: dict[str, b.Tone] = {"passes": "good", "fails": "bad", "unclear": "caution"}
_METHODS = {
    "advise": "Each group was made the target of advise, with the other groups as its sources.",
    "recalibration": "The scores were given a new scale and offset on the group's own labels. That "
    "cannot improve their ranking; with the features, subgroups.adapt may.",
}


def page(audit: Audit) -> b.Page:
    """The finding, in the tone of the worst verdict, and a section for each attribute."""
    verdicts = set(audit._gaps["verdict"])
    worst = next(one for one in ("gap", "too_little_data", "within_margin") if one in verdicts)
    return b.Page(
        title=f"How well is “{shorten(audit.label, 60)}” predicted in each group?",
        lead=audit.finding,
        tone=words.VERDICTS[worst][1],
        facts=_facts(audit),
        sections=[
            b.Section("", [_key_figures(audit)]),
            b.Section("Check before you rely on this", [b.Notices(audit.warnings)]),
            _adaptation(audit),
            *(_attribute(audit, name) for name in audit.attributes),
            _guide(audit),
            b.Section("What was read", [b.Notices(audit.notes, tone="neutral")]),
        ],
    )


def _facts(audit: Audit) -> list[str]:
    rows, people = int(audit.overall["rows"]), int(audit.overall["people"])
    facts = [count(rows, "row") + (f" of {count(people, 'person', 'people')}" * (people < rows))]
    if "effective_size" in audit.overall:
        facts.append(f"weighted, with an effective size of {audit.overall['effective_size']:,.0f}")
    if audit.threshold is not None:
        facts.append(f"“{shorten(audit.classes[1], 30)}” predicted from {audit.threshold:g} on")
    if audit.model:
        facts.append(f"cross-validated scores of {audit.model}")
    return [*facts, f"{percent(audit.confidence)} intervals"]


def _key_figures(audit: Audit) -> b.KeyFigures:
    metric, overall = words.main_metrics(audit)[0], audit.overall
    show = words.formatter(metric)
    interval = span(overall[f"{metric}_low"], overall[f"{metric}_high"], show)
    gaps, groups = audit._gaps["verdict"], audit._groups["verdict"]
    found, weak = int((gaps == "gap").sum()), int((groups == "gap").sum())
    return b.KeyFigures(
        [
            b.KeyFigure(f"{words.TITLES[metric]} overall", show(overall[metric]), interval),
            b.KeyFigure(
                "Comparisons with a gap",
                f"{found} of {len(gaps)}",
                f"{(gaps == 'too_little_data').sum()} with too little data",
                "bad" if found else "neutral",
            ),
            b.KeyFigure(
                "Weak groups",
                f"{weak:,} of {len(groups):,}",
                f"{(groups == 'too_little_data').sum():,} with too little data",
                "bad" if weak else "neutral",
            ),
        ]
    )


def _adaptation(audit: Audit) -> b.Section:
    table = audit._adaptation
    if table.empty:
        return b.Section("", [])
    start = max(min(table["low"].fillna(0).min(), -0.05), -1.0)
    stop = max(table["high"].fillna(0).max(), 0.05)
    rows: list[list[b.Cell]] = []
    for (attribute, group), row in table.iterrows():
        tone = b.VERDICT_TONES[row.verdict]
        saved: b.Cell = row.note or b.Whisker(
            *(row.gain, row.low, row.high),
            start=start,
            stop=stop,
            tone=tone,
            text=gain(row.gain),
            note=span(row.low, row.high, gain),
        )
        weak_in = words.weaknesses(audit._groups.loc[attribute]["weak_in"].to_dict()[group])
        change = b.Noted(number(row.adapted), "" if row.note else f"now {number(row.unadapted)}")
        name = b.Noted(shorten(group, 60), shorten(attribute, 60))
        rows.append([name, weak_in, change, saved, b.Badge(row.verdict, tone)])
    error = "Brier score" if audit.classes else "Squared error"
    caption = (
        f"{_METHODS[table['method'].iloc[0]]} The gain is the share of the error saved on held-out "
        "rows of the group, against no adaptation. Unless it helps, keep the model as it is."
    )
    header = ["Weak group", "Worse in", f"{error}, adapted", "Gain from adapting", "Adapting"]
    return b.Section("Would adapting help?", [b.Table(header, rows, caption, cards=True)])


def _attribute(audit: Audit, attribute: str) -> b.Section:
    every = audit._groups.loc[attribute]
    groups, main = words.worst_first(every, _MOST_GROUPS), words.main_metrics(audit)
    caption = "Small print gives the interval."
    if len(groups) < len(every):
        caption += f" Of {len(every):,} groups, the weak and the largest; JSON and CSV have all."
    rows = [
        [
            b.Noted(shorten(name, 60), row.note),
            b.Noted(
                f"{row.rows:,}", count(row.people, "person", "people") * (row.people < row.rows)
            ),
            *_cells(row, main),
            _badge(row.verdict),
        ]
        for name, row in groups.iterrows()
    ]
    header = ["Group", "Rows", *(words.TITLES[name] for name in main), "Verdict"]
    calibrated = [calibration_chart(audit, attribute)] if "calibration" in every else []
    further: list[b.Block] = [*_impact(groups), *_further(audit, groups, main), *calibrated]
    rule = words.four_fifths(audit._gaps.loc[attribute])
    return b.Section(
        f"By {shorten(attribute, 80)}",
        [
            b.Table(header, rows, caption, cards=True),
            distribution_chart(audit, attribute),
            _gaps(audit, audit._gaps.loc[attribute]),
            *([b.Paragraph(rule)] if rule else []),
            b.Details("More metrics by group", further),
        ],
    )


def _further(audit: Audit, groups: pd.DataFrame, main: Sequence[str]) -> list[b.Table]:
    others = [name for name in words.TITLES if name in groups and name not in main]
    rows = [[shorten(name, 60), *_cells(row, others)] for name, row in groups.iterrows()]
    tables = [b.Table(["Group", *(words.TITLES[name] for name in others)], rows)] * bool(others)
    for label in audit.classes[:_MOST_CLASSES] if len(audit.classes) > 2 else ():
        rates = [rate for rate in _RATES if f"{rate}[{label}]" in groups]
        columns = [f"{rate}[{label}]" for rate in rates]
        rows = [[shorten(name, 60), *_cells(row, columns)] for name, row in groups.iterrows()]
        header = [f"Class “{shorten(label, 30)}”", *(words.TITLES[rate] for rate in rates)]
        tables.append(b.Table(header, rows))
    return tables


def _cells(row: Any, metrics: Sequence[str]) -> list[b.Cell]:
    """A cell for each metric of `row`, with its interval if the upper end is finite."""
    cells: list[b.Cell] = []
    for name in metrics:
        show, low, high = words.formatter(name), row[f"{name}_low"], row[f"{name}_high"]
        cells.append(b.Noted(show(row[name]), span(low, high, show) if math.isfinite(high) else ""))
    return cells


def _gaps(audit: Audit, gaps: pd.DataFrame) -> b.Table:
    """A row for each measure: its gap against the margin, ratio, adjusted p-value and verdict."""
    stop = 1.0 if audit.classes else 2 * max(gaps["gap"].fillna(0).max(), audit.margin)
    stop = min(stop, 1.1 * max(gaps["high"].fillna(0).max(), audit.margin))
    rows: list[list[b.Cell]] = []
    for measure, row in gaps.iterrows():
        show = words.formatter(measure)
        gap: b.Cell = MISSING
        between = ""
        if not math.isnan(row.gap):
            between = f"{shorten(row.lowest, 30)} to {shorten(row.highest, 30)}"
            gap = b.Whisker(
                *(row.gap, row.low, row.high),
                start=0.0,
                stop=stop,
                reference=audit.margin,
                tone=words.VERDICTS[row.verdict][1],
                text=show(row.gap),
                note=span(row.low, row.high, show),
            )
        name = b.Noted(words.TITLES[measure], between)
        ratio = b.Noted(*words.ratio(row))
        rows.append([name, gap, ratio, words.p_value(row.p_adjusted), _badge(row.verdict)])
    caption = (
        f"From the lowest group to the highest. The line is the margin, {audit.margin:.3g}. The "
        "ratio is the lowest value over the highest."
    )
    return b.Table(["Measure", "Gap", "Ratio", "Adjusted p", "Verdict"], rows, caption, cards=True)


def _impact(groups: pd.DataFrame) -> list[b.Table]:
    if "four_fifths" not in groups:
        return []
    rows: list[list[b.Cell]] = [
        [
            shorten(name, 60),
            *_cells(row, ["selection_rate"]),
            b.Noted(*words.ratio(row, "impact_ratio")),
            b.Badge(row.four_fifths, _RULE_TONES[row.four_fifths]) if row.four_fifths else MISSING,
        ]
        for name, row in groups.iterrows()
    ]
    header = ["Group", words.TITLES["selection_rate"], "Ratio to the highest", "Four-fifths rule"]
    return [b.Table(header, rows, cards=True)]


def _badge(verdict: str) -> b.Badge:
    return b.Badge(*words.VERDICTS[verdict])


def _guide(audit: Audit) -> b.Section:
    verdicts = {
        "gap": "The groups differ by more than chance; for a single group, the model does worse "
        f"there than in the others. Were all groups alike, at most {percent(1 - audit.confidence)} "
        "of audits would show any gap (Holm's correction).",
        "within_margin": f"The whole interval lies within the margin of {audit.margin:.3g}.",
        "too_little_data": "Neither was shown. This is no evidence that the groups fare alike.",
    }
    measures = set(audit._gaps.index.get_level_values("measure"))
    terms: list[tuple[str | b.Badge, str]] = [(_badge(one), text) for one, text in verdicts.items()]
    terms += [(words.TITLES[one], text) for one, text in _MEANINGS.items() if one in measures]
    if "four_fifths" in audit._gaps:
        terms.append(("Four-fifths rule", _MEANINGS["four_fifths"]))
    limits = (
        "A gap may come from the mix of cases or from the labels, and not from the model. "
        "Intervals take the model as fixed, and are not corrected for the number of measures."
    )
    if len(audit.classes) > 2:
        limits += " Rates are for each class against the others, and gaps are the widest of those."
    return b.Section("How to read this", [b.Definitions(terms), b.Paragraph(limits, quiet=True)])
