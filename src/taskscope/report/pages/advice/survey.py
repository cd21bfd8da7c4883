"""The report of `taskscope survey`."""

import pandas as pd

from taskscope.advice.survey.result import Survey
from taskscope.core.errors import first_few
from taskscope.report.cells import Noted, Rows, Scale
from taskscope.report.numbers import chance_text, count, gain, number, percent, span
from taskscope.report.page import Page, as_text
from taskscope.report.pages.advice import survey_charts as charts
from taskscope.report.pages.advice.advice_words import score_scale
from taskscope.report.pages.advice.card import named
from taskscope.report.terminal import shorten, wrap

_MOST_UNFOLDED, _MOST_IN_TERMINAL, _MOST_NAMED = 30, 20, 8
_TOGETHER = (
    "Groups are branches of the tree whose two halves gain from each other. The mean gain is that "
    "from one other member; gains from several sources do not add up."
)
_GAINS = (
    "The share of its loss that a target (row) saves with one source (column), in the order of "
    "the tree. A bold gain is surely above zero. A source marked reversed, or with a cross, gains "
    "only with its labels reversed. Gray cells have no estimate."
)
_TREE = (
    "Distance is 1 minus the correlation between what two tasks' models predict on the same rows: "
    "0 for the same rule, 1 for unrelated ones and 2 for opposite ones. Colors mark the groups."
)


def page(result: Survey) -> Page:
    """The table by site, the validation, the groups, the matrix of gains, the map and the tree."""
    size, rows = len(result.tasks), count(int(result.tasks["rows"].sum()), "row")
    facts = [rows, f"predicting {result.label}", f"metric {result.metric}"]
    facts += [note.code for note in result.notes if note.code == "shareable"]
    page = Page(f"Survey of {count(size, 'task')}", _lead(result), facts)
    _sites(page.section("Each site"), result)
    page.section().warnings(result.warnings)
    if result.validation["value"].notna().any():
        _validation(page.section("At a site that the model never saw"), result)
    page.section("Train together").table(["", "Mean gain", "Tasks"], _groups(result), _TOGETHER)
    groups = _groups(result, _MOST_NAMED)
    page.print(*(wrap(f"{a}{b and f' (mean gain {b})'}: {names}") for a, b, names in groups))

    side = max(min(3.2 + 0.45 * size, 7.6), 1.5 + 0.1 * size * (size <= charts.MOST_LEAVES))
    page.section("Who gains from whom")
    page.panels(_GAINS, charts.draw_gains, result, width=side + 1, height=side)
    where = (
        f"The tree's distances in two axes, which explain {percent(result.explained_stress)} of "
        "their stress. Larger dots have more rows."
    )
    page.section("Map of the tasks").chart(where, charts.draw_map, result, height=4.6, phone=True)
    line = 0.2 if size <= charts.MOST_LABELLED else 0.12 if size <= charts.MOST_LEAVES else 0
    page.section("Tree")
    place = page.folded("Show the tree") if size > charts.MOST_LABELLED else page
    place.chart(_TREE, charts.draw_tree, result, height=1 + (line * size or 6))

    page.section("The best single source").text(
        f"Each interval has {percent(result.confidence)} confidence on its own. The best of many "
        "sources looks better than it is, so run taskscope advise on the target that matters."
    )
    place = page.folded(f"All {size:,} tasks") if size > _MOST_UNFOLDED else page
    header = ["Task", "Best source", "Action", "Chance", "Gain", "Interval", "Helps"]
    place.table(header, _best_sources(result))
    page.section("Notes").notes(result.notes)
    return page


def table(result: Survey) -> pd.DataFrame:
    return result.gains.reset_index(allow_duplicates=True)


def _lead(result: Survey) -> str:
    """What one model for all tasks gains, and which tasks to train together."""
    tasks, together = result.tasks, [group for group in result.groups if len(group) > 1]
    text = (
        f"Borrowing from the other tasks saves the median task {percent(tasks['gain'].median())} "
        f"of its loss, and clearly helps {(tasks['low'] > 0).sum() or 'none'} of the "
        f"{len(tasks):,}."
    )
    if len(together) and len(result.groups) > 1:
        members = sum(map(len, together))
        text += f" {members:,} tasks gain from each other in {count(len(together), 'group')}."
    return text


def _sites(page: Page, result: Survey) -> None:
    """Each task's held-out error, in the label's units if it has any, and its gain."""
    tasks, title, errors = result.tasks, "Error", result.tasks["error"]
    caption = (
        "The gain is the share of its loss that a task saves over a model of its own rows alone."
    )
    if errors.notna().any():
        units = f"in the units of {result.label}"
        caption = f"The error is the root mean squared miss on held-out rows, {units}. {caption}"
    else:
        title = named(result.metric)[0]
        errors = tasks["advised"] * score_scale(result.metric, result.model)
    scale = Scale(max(min(tasks["low"].min(), 0), -0.5), max(tasks["high"].max(), 0.05), gain)
    rows: Rows = []
    for one, error in zip(tasks.itertuples(), errors, strict=True):
        cell = scale.whisker(one.gain, one.low, one.high, "good" if one.low > 0 else "neutral")
        rows.append([shorten(one.Index, 40), f"{one.rows:,}", number(error), cell])
    header, rest = ["Task", "Rows", title, "Gain from the other tasks"], rows[_MOST_UNFOLDED:]
    page.table(header, rows[:_MOST_UNFOLDED], caption)
    page.folded(count(len(rest), "more task")).table(header, rest)
    more = len(rows) - _MOST_IN_TERMINAL
    brief = as_text([*header[:3], Noted("gain", "interval")], rows[:_MOST_IN_TERMINAL])
    page.print(brief, f"... and {count(more, 'more task')} in the report." * (more > 0))


def _validation(page: Page, result: Survey) -> None:
    """Each metric's mean, interval, tau and range at a new site, and the sites' own values."""
    rows = []
    for one in result.validation.summary.dropna(subset="mean").itertuples():
        spread = span(one.low, one.high), number(one.tau, 2), span(one.new_low, one.new_high)
        rows.append([charts.VALIDATED[one.Index][0], number(one.mean), *spread])
    caption = (
        "Each site was predicted from the others alone. Tau is the spread between sites: of the "
        "logit of a concordance or an AUC, of the slope, and of the logarithm of a ratio."
    )
    page.table(["Metric", "Mean", "Interval", "Tau", "To expect at a new site"], rows, caption)
    header = ["with a site left out", "mean", "interval", "tau", "at a new site"]
    page.print(as_text(header, rows) if rows else "")
    caption = (
        "Each site when it is left out. The diamond is the mean, and the thin bar beneath it the "
        "range for a new site."
    )
    size = len(result.tasks)
    height = 1.3 + min(0.17 * size, 0.1 * min(size, charts.MOST_LEAVES) + 3)
    place = page.folded("Show each site") if size > charts.MOST_LABELLED else page
    place.panels(caption, charts.draw_forest, result, height=height)


def _groups(result: Survey, most: int | None = None) -> list[list[str]]:
    """For each group, then for the tasks in none: a title, the mean gain within, and the names."""

    def listed(names: list[str]) -> str:
        return first_few([shorten(name, 40) for name in names], most or len(names))

    rows = []
    for place, group in enumerate(map(list, result.groups), 1):
        if len(group) > 1:
            within = result.gains.loc[group, group].stack().mean()
            rows.append([f"Group {place}", gain(within), listed(group)])
    if apart := [group[0] for group in result.groups if len(group) == 1]:
        rows.append(["In no group", "", listed(apart)])
    return rows


def _best_sources(result: Survey) -> list[list[str]]:
    """A row for each task with its best source and the gain from it."""
    rows, actions = [], result.actions
    for name, task in result.tasks.iterrows():
        best = ["none", "", "", "", ""]
        if not pd.isna(source := task["best_source"]):
            at = name, source
            best = [source, actions.loc[at], chance_text(result.chance.loc[at])]
            best += [gain(task["best_gain"]), span(result.low.loc[at], result.high.loc[at], gain)]
        rows.append([name, *best, str(task["helps"])])
    return rows
