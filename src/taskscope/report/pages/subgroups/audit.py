"""The report of an audit, with charts of scores and calibration by group."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from taskscope.report.cells import VERDICT_TONES, Badge, Noted, Rows, Scale, Show, Tone, ranged
from taskscope.report.charts import GUIDE, MUTED, PALETTE, Figure
from taskscope.report.numbers import MISSING, count, gain, level, number, span
from taskscope.report.page import Blocks, Page, as_text
from taskscope.report.terminal import shorten
from taskscope.report.terminal import table as text_table
from taskscope.subgroups.auditing.result import Audit

_MOST_GROUPS, _MOST_CLASSES, _MOST_LINES, _MOST_PANELS = 40, 12, 20, 8
_ACROSS, _MERGED_BINS, _LEAST_IN_BIN = 4, 4, 5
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
_RULE_TONES: dict[str, Tone] = {"passes": "good", "fails": "bad", "unclear": "caution"}
_METHODS = {
    "advise": "Each group was made the target of advise, with the other groups as its sources.",
    "recalibration": "The scores were given a new scale and offset on the group's own labels. That "
    "cannot improve their ranking; with the features, subgroups.adapt may.",
}
_VERDICTS = {  # the worst first
    "gap": Badge("gap", "bad"),
    "too_little_data": Badge("too little data", "caution"),
    "within_margin": Badge("within margin", "good"),
}
_TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "true_positive_rate": "True-positive rate",
    "false_positive_rate": "False-positive rate",
    "selection_rate": "Predicted positive",
    "base_rate": "Truly positive",
    "calibration": "Calibration",
    "brier": "Brier score",
    "mae": "Mean absolute error",
    "mse": "Mean squared error",
    "bias": "Bias",
    "parity": "Parity",
    "equal_opportunity": "Equal opportunity",
    "equalized_odds": "Equalized odds",
}
_SHORT = {"true_positive_rate": "TPR", "false_positive_rate": "FPR", "auc": "AUC", "mae": "MAE"}
_MAIN = ("auc", "accuracy", "true_positive_rate", "false_positive_rate", "mae", "bias")


def page(audit: Audit) -> Page:
    """The finding, in the tone of the worst verdict, and a section for each attribute."""
    worst = next(one for one in _VERDICTS if one in set(audit._gaps["verdict"]))
    title = f"How well is “{shorten(audit.label, 60)}” predicted in each group?"
    page = Page(title, audit.finding, _facts(audit), _VERDICTS[worst].tone)
    main = [name for name in _MAIN if name in audit.overall.index]
    (overall,) = _cells(audit.overall, main[:1])
    page.key_figure(f"{_TITLES[main[0]]} overall", overall.text, overall.note)
    # Counted as in the finding: equalized odds repeats two of the other comparisons.
    gaps = audit._gaps.drop("equalized_odds", level="measure", errors="ignore")
    for label, judged in (("Comparisons with a gap", gaps), ("Weak groups", audit._groups)):
        found, unsure = ((judged["verdict"] == one).sum() for one in ("gap", "too_little_data"))
        note = f"{unsure:,} with too little data"
        page.key_figure(label, f"{found:,} of {len(judged):,}", note, "bad" if found else "neutral")
    page.section("Check before you rely on this").warnings(audit.warnings)
    adapting = _adaptation(page, audit) if len(audit._adaptation) else ""
    for attribute in audit.attributes:
        _attribute(page.section(f"By {shorten(attribute, 80)}"), audit, attribute, main)
    page.print(adapting)
    _guide(page.section("How to read this"), audit)
    page.section("What was read").notes(audit.notes)
    return page


def table(audit: Audit) -> pd.DataFrame:
    return audit._groups.reset_index()


def _facts(audit: Audit) -> list[str]:
    rows, people = int(audit.overall["rows"]), int(audit.overall["people"])
    facts = [count(rows, "row") + (f" of {count(people, 'person', 'people')}" * (people < rows))]
    if "effective_size" in audit.overall:
        facts.append(f"weighted, with an effective size of {audit.overall['effective_size']:,.0f}")
    if audit.threshold is not None:
        facts.append(f"“{shorten(audit.classes[1], 30)}” predicted from {audit.threshold:g} on")
    if audit.model:
        facts.append(f"cross-validated scores of {audit.model}")
    return [*facts, f"{level(audit.confidence)} intervals"]


def _adaptation(page: Page, audit: Audit) -> str:
    """Write what adapting would gain, and return it as text, which the terminal gets last."""
    found, rows, lines = audit._adaptation, Rows(), []
    start = max(min(found["low"].fillna(0).min(), -0.05), -1.0)
    scale = Scale(start, max(found["high"].fillna(0).max(), 0.05), gain)
    for (attribute, group), row in found.iterrows():
        tone, name = VERDICT_TONES[row.verdict], Noted(shorten(group, 60), shorten(attribute, 60))
        saved = row.note or scale.whisker(row.gain, row.low, row.high, tone)
        weak_in = audit._groups.loc[attribute]["weak_in"].to_dict()[group].split(", ")
        worse = ("AUC" if one == "auc" else _TITLES[one].lower() for one in weak_in if one)
        change = Noted(number(row.adapted), "" if row.note else f"now {number(row.unadapted)}")
        rows.append([name, ", ".join(worse), change, saved, Badge(row.verdict, tone)])
        ends = span(row.low, row.high, gain)
        lines.append([f"{attribute} = {group}", gain(row.gain), ends, row.verdict])
    error = "Brier score" if audit.classes else "Squared error"
    caption = (
        f"{_METHODS[found['method'].iloc[0]]} The gain is the share of the error saved on held-out "
        "rows of the group, against no adaptation. Unless it helps, keep the model as it is."
    )
    header = ["Weak group", "Worse in", f"{error}, adapted", "Gain from adapting", "Adapting"]
    page.section("Would adapting help?").table(header, rows, caption, cards=True)
    header = ["adapting to", "gain", f"{level(audit.confidence)} interval", "verdict"]
    return text_table(header, lines, widest=44)


def _attribute(page: Page, audit: Audit, attribute: str, main: list[str]) -> None:
    """The groups' main metrics and scores, the gaps between them, and all else folded."""
    every, rows, lines = audit._groups.loc[attribute], Rows(), []
    groups, caption = _worst_first(every, _MOST_GROUPS), "Small print gives the interval."
    if len(groups) < len(every):
        caption += f" Of {len(every):,} groups, the weak and the largest; JSON and CSV have all."
    for name, row in groups.iterrows():
        people = count(row.people, "person", "people") * (row.people < row.rows)
        sizes = Noted(shorten(name, 60), row.note), Noted(f"{row.rows:,}", people)
        rows.append([*sizes, *_cells(row, main), _VERDICTS[row.verdict]])
    page.table(
        ["Group", "Rows", *map(_TITLES.__getitem__, main), "Verdict"], rows, caption, cards=True
    )
    for name, row in _worst_first(every, _MOST_LINES).iterrows():
        weak_in = ", ".join(_SHORT.get(one, one) for one in row.weak_in.split(", "))
        verdict = _VERDICTS[row.verdict].text + (weak_in and f": {weak_in}")
        lines.append([name, f"{row.rows:,}", *(cell.text for cell in _cells(row, main)), verdict])
    header = [attribute, "rows", *(_SHORT.get(name, name) for name in main), "verdict"]
    more = len(every) - len(lines)
    page.print(text_table(header, lines), f"and {more:,} more groups" * (more > 0))

    drawn = _worst_first(every.assign(place=range(len(every))), _MOST_PANELS)["place"]
    where = f"in each group of {attribute}"
    if len(drawn) < len(every):
        where += f" ({len(drawn)} of {len(every):,}: weak ones, then the largest)"
    caption = f"The {audit._distributions.quantity} {where}."
    if audit.threshold is not None:
        caption += " Rows right of the dashed line are predicted positive."
    height = 0.9 + 1.7 * math.ceil(len(drawn) / _ACROSS)
    page.panels(caption, _draw_scores, audit, attribute, drawn, height=height)
    _gaps(page, audit, audit._gaps.loc[attribute])

    _further(folded := page.folded("More metrics by group"), audit, groups, main)
    if "calibration" in every:
        caption = (
            f"Predicted chances against outcomes {where}, in five bins. A calibrated model follows "
            f"the dashed line. Bins of under {_LEAST_IN_BIN} rows are omitted."
        )
        folded.panels(caption, _draw_calibration, audit, attribute, drawn, width=6.0)


def _gaps(page: Page, audit: Audit, gaps: pd.DataFrame) -> None:
    """A row for each measure: its gap against the margin, ratio, adjusted p-value and verdict."""
    stop = 1.0 if audit.classes else 2 * max(gaps["gap"].fillna(0).max(), audit.margin)
    stop = min(stop, 1.1 * max(gaps["high"].fillna(0).max(), audit.margin))
    rows, lines = Rows(), Rows()
    for measure, row in gaps.iterrows():
        verdict, scale = _VERDICTS[row.verdict], Scale(0.0, stop, _formatter(measure), audit.margin)
        gap = scale.whisker(row.gap, row.low, row.high, verdict.tone)
        between = (
            "" if gap == MISSING else f"{shorten(row.lowest, 30)} to {shorten(row.highest, 30)}"
        )
        p = "< 0.001" if row.p_adjusted < 0.001 else _formatter("p")(row.p_adjusted)
        rows.append([Noted(_TITLES[measure], between), gap, _ratio(row), p, verdict])
        lines.append([f"  {measure}", *rows[-1][1:]])
    caption = (
        f"From the lowest group to the highest. The line is the margin, {audit.margin:.3g}. The "
        "ratio is the lowest value over the highest."
    )
    page.table(["Measure", "Gap", "Ratio", "Adjusted p", "Verdict"], rows, caption, cards=True)
    ranges = Noted("gap", "interval"), Noted("ratio", "interval")
    page.print(as_text(["  measure", *ranges, "adjusted p", "verdict"], lines))
    if "parity" in gaps.index and (row := gaps.loc["parity"]).get("four_fifths"):
        rule = (
            f"Four-fifths rule: {row.four_fifths}. The share predicted positive for "
            f"{shorten(row.lowest, 30)} is {_ratio(row).text} times that for "
            f"{shorten(row.highest, 30)} ({_ratio(row).note})."
        )
        page.text(rule, printed=True)


def _further(place: Blocks, audit: Audit, groups: pd.DataFrame, main: Sequence[str]) -> None:
    """The four-fifths rule, the other metrics, and of several classes the rates of each."""
    named, rows = [(shorten(name, 60), row) for name, row in groups.iterrows()], Rows()
    for name, row in named if "four_fifths" in groups else ():
        rule = Badge(row.four_fifths, _RULE_TONES[row.four_fifths]) if row.four_fifths else MISSING
        rows.append([name, *_cells(row, ["selection_rate"]), _ratio(row, "impact_ratio"), rule])
    header = ["Group", _TITLES["selection_rate"], "Ratio to the highest", "Four-fifths rule"]
    place.table(header, rows, cards=True)

    def metrics(title: str, names: Sequence[str], suffix: str = "") -> None:
        if names := [name for name in names if name + suffix in groups]:
            columns = [name + suffix for name in names]
            rows: Rows = [[name, *_cells(row, columns)] for name, row in named]
            place.table([title, *(_TITLES[name] for name in names)], rows)

    metrics("Group", [name for name in _TITLES if name not in main])
    for label in audit.classes[:_MOST_CLASSES] if len(audit.classes) > 2 else ():
        metrics(f"Class “{shorten(label, 30)}”", _RATES, f"[{label}]")


def _guide(page: Page, audit: Audit) -> None:
    verdicts = {
        "gap": "The groups differ by more than chance; for a single group, the model does worse "
        f"there than in the others. Were all groups alike, at most {level(1 - audit.confidence)} "
        "of audits would show any gap (Holm's correction).",
        "within_margin": f"The whole interval lies within the margin of {audit.margin:.3g}.",
        "too_little_data": "Neither was shown. This is no evidence that the groups fare alike.",
    }
    terms: dict[str | Badge, str] = {_VERDICTS[one]: text for one, text in verdicts.items()}
    measures = set(audit._gaps.index.get_level_values("measure"))
    terms |= {_TITLES[one]: text for one, text in _MEANINGS.items() if one in measures}
    if "four_fifths" in audit._gaps:
        terms["Four-fifths rule"] = _MEANINGS["four_fifths"]
    page.terms(terms)
    limits = (
        "A gap may come from the mix of cases or from the labels, and not from the model. "
        "Intervals take the model as fixed, and are not corrected for the number of measures."
    )
    if len(audit.classes) > 2:
        limits += " Rates are for each class against the others, and gaps are the widest of those."
    page.text(limits, quiet=True)


def _cells(row: Any, metrics: Sequence[str]) -> list[Noted]:
    """A cell for each metric of `row`, with its interval if the upper end is finite."""
    cells = []
    for name in metrics:
        show, low, high = _formatter(name), row[f"{name}_low"], row[f"{name}_high"]
        cells.append(Noted(show(row[name]), span(low, high, show) if math.isfinite(high) else ""))
    return cells


def _formatter(metric: str) -> Show:
    """Errors in the label's units, and all else as a share with a fixed number of decimals."""
    if metric in ("mae", "mse", "bias"):
        return number
    digits = 3 if metric in ("auc", "brier", "calibration", "p") else 2
    return lambda value: f"{value:z.{digits}f}" if math.isfinite(value) else number(value)


def _ratio(row: pd.Series, name: str = "ratio") -> Noted:
    """A row's ratio and its interval. Audits pickled by the first release have none."""
    if math.isnan(row.get(name, math.nan)):
        return Noted(MISSING, "")
    return ranged(row[name], row[f"{name}_low"], row[f"{name}_high"], _formatter(name))


def _worst_first(groups: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most `most` groups in their own order: those with a gap, and then the largest."""
    ranks = groups.assign(sound=groups["verdict"] != "gap", size=-groups["rows"])
    ranks = ranks.reset_index(drop=True).sort_values(["sound", "size"])
    return groups.iloc[sorted(ranks.index[:most])]


def _draw_scores(figure: Figure, audit: Audit, attribute: str, places: pd.Series) -> None:
    """A histogram of scores or errors for each group, with a line at any threshold or at 0."""
    found, line = audit._distributions, audit.threshold if audit.classes else 0.0
    across = min(len(places), _ACROSS)
    grid = figure.subplots(math.ceil(len(places) / across), across, squeeze=False).ravel()
    for axes, (name, place) in zip(grid, places.items(), strict=False):
        by_series = zip(found.series, found.counts[attribute][place], PALETTE, strict=False)
        for series, counts, color in by_series:
            axes.stairs(counts, found.edges, fill=True, color=color, alpha=0.25)
            axes.stairs(counts, found.edges, color=color, linewidth=1.2, label=series)
        if line is not None:
            axes.axvline(line, **GUIDE)
        axes.set_title(shorten(name, 22), fontsize=9)
        axes.locator_params(nbins=4)
        axes.locator_params(axis="y", integer=True)
    for axes in grid[len(places) :]:
        axes.remove()
    figure.supxlabel(found.quantity.capitalize(), fontsize=9.5, color=MUTED)
    figure.supylabel("Rows", fontsize=9.5, color=MUTED)
    if len(found.series) > 1:
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)


def _draw_calibration(figure: Figure, audit: Audit, attribute: str, places: pd.Series) -> None:
    """Each group's share of positive outcomes against its mean predicted chance, by bin."""
    found, axes, lines = audit._distributions, figure.subplots(), []
    axes.plot([0, 1], [0, 1], **GUIDE)
    for place in places:
        counts, sums = (
            by_bin[attribute][place].reshape(2, -1, _MERGED_BINS).sum(axis=2)
            for by_bin in (found.counts, found.sums)
        )
        rows = np.where(counts.sum(axis=0) >= _LEAST_IN_BIN, counts.sum(axis=0), np.nan)
        lines += axes.plot(sums.sum(axis=0) / rows, counts[1] / rows, "o-")
    axes.set(xlabel="Predicted chance", ylabel=f"Share that was {found.series[1]}")
    figure.legend(lines, [shorten(name, 24) for name in places.index], loc="outside right upper")
