"""The report of `taskscope survey`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from taskscope.advice.survey.result import Survey
from taskscope.core.errors import first_few
from taskscope.report.cells import Noted, Rows, Scale
from taskscope.report.charts import GUIDE, INK, MUTED, PALETTE, RULE, Axes, Figure
from taskscope.report.numbers import chance_text, count, gain, level, number, percent, span
from taskscope.report.page import Page, as_text
from taskscope.report.pages.advice.advice_words import named, score_scale
from taskscope.report.terminal import shorten, wrap

_MOST_UNFOLDED, _MOST_IN_TERMINAL, _MOST_NAMED = 30, 10, 8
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
MOST_LABELED, MOST_LEAVES = 45, 200
_MOST_WITH_NUMBERS, _MOST_NAMED_POINTS = 12, 20
# The title of each metric of `validation`, and its value for a useless or a calibrated model.
VALIDATED = {
    "auc": ("AUC", 0.5),
    "concordance": ("Concordance", 0.5),
    "slope": ("Calibration slope", 1.0),
    "observed_over_expected": ("Observed / expected", 1.0),
    "observed_less_expected": ("Observed less expected", 0.0),
}


def page(result: Survey) -> Page:
    """The table by site, the validation, the groups, the matrix of gains, the map and the tree."""
    size, rows = len(result.tasks), count(int(result.tasks["rows"].sum()), "row")
    facts = [rows, f"predicting {result.label}", f"metric {result.metric}"]
    facts += [note.code for note in result.notes if note.code == "shareable"]
    page = Page(f"Survey of {count(size, 'task')}", _lead(result), facts)
    _sites(page.section("Each site"), result)
    page.section().warnings(result.warnings)
    if not result.tasks["gain"].count():
        page.section("Notes").notes(result.notes)
        return page
    if result.validation["value"].notna().any():
        _validation(page.section("At a site that the model never saw"), result)
    page.section("Train together").table(["", "Mean gain", "Tasks"], _groups(result), _TOGETHER)
    groups = _groups(result, _MOST_NAMED) * (len(result.groups) < size)
    page.print(*(wrap(f"{a}{b and f' (mean gain {b})'}: {names}") for a, b, names in groups))

    side = max(min(3.2 + 0.45 * size, 7.6), 1.5 + 0.1 * size * (size <= MOST_LEAVES))
    page.section("Who gains from whom")
    page.panels(_GAINS, draw_gains, result, width=side + 1, height=side)
    where = (
        f"The tree's distances in two axes, which explain {percent(result.explained_stress)} of "
        "their stress. Larger dots have more rows."
    )
    page.section("Map of the tasks").chart(where, draw_map, result, height=4.6, phone=True)
    line = 0.2 if size <= MOST_LABELED else 0.12 if size <= MOST_LEAVES else 0
    page.section("Tree")
    place = page.folded("Show the tree") if size > MOST_LABELED else page
    place.chart(_TREE, draw_tree, result, height=1 + (line * size or 6))

    page.section("The best single source").text(
        f"Each interval has {level(result.confidence)} confidence on its own. The best of many "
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
    if not tasks["gain"].count():
        return "The model serves every task, but none has enough labels to judge its gain."
    text = (
        f"Borrowing from the other tasks saves the median task {percent(tasks['gain'].median())} "
        f"of its loss, and clearly helps {(tasks['low'] > 0).sum() or 'none'} of the "
        f"{tasks['gain'].count():,}{' that can be judged' * tasks['gain'].hasnans}."
    )
    if len(together) and len(result.groups) > 1:
        members = sum(map(len, together))
        text += f" In {count(len(together), 'group')}, {members:,} tasks gain from each other."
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
        title = named(result.metric.partition(" ")[0]).text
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
    largest = sorted(np.argsort(-tasks["rows"].to_numpy(), kind="stable")[:_MOST_IN_TERMINAL])
    brief = as_text([*header[:3], Noted("gain", "interval")], [rows[k] for k in largest])
    page.print(brief, f"... and {more:,} more in the report." * (more > 0))


def _validation(page: Page, result: Survey) -> None:
    """Each metric's mean, interval, tau and range at a new site, and the sites' own values."""
    rows = []
    for one in result.validation.summary.dropna(subset="mean").itertuples():
        spread = span(one.low, one.high), number(one.tau, 2), span(one.new_low, one.new_high)
        rows.append([VALIDATED[one.Index][0], number(one.mean), *spread])
    caption = (
        "Each site was predicted from the others alone. Tau is the spread between sites: of the "
        "logit of a concordance or an AUC, of the slope, and of the logarithm of a ratio."
    )
    header = ["With a site left out", "Mean", "Interval", "Tau", "At a new site"]
    page.table(header, rows, caption, printed=True)
    caption = (
        "Each site when it is left out. The diamond is the mean, and the thin bar beneath it the "
        "range for a new site."
    )
    size = len(result.tasks)
    height = 1.3 + min(0.17 * size, 0.1 * min(size, MOST_LEAVES) + 3)
    place = page.folded("Show each site") if size > MOST_LABELED else page
    place.panels(caption, draw_forest, result, height=height)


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


def _colors(result: Survey) -> list[str]:
    """A color for each of the larger groups, and gray for the other tasks."""
    colored = min(len(PALETTE) - 1, sum(len(group) > 1 for group in result.groups))
    return [PALETTE[k - 1] if k <= colored else MUTED for k in result.tasks["group"]]


def _ticks(names: Sequence[str]) -> tuple[range, list[str], int]:
    """The places, names and size of an axis's labels: of every task, or of very many, some."""
    places = range(0, len(names), 1 if len(names) <= MOST_LEAVES else len(names) // 50)
    size = 9 if len(names) <= 25 else 7 if len(places) <= MOST_LABELED + 10 else 5
    return places, [shorten(names[k], 22) for k in places], size


def draw_forest(figure: Figure, result: Survey) -> None:
    """A forest plot for each metric of the validation."""
    table, summary = result.validation, result.validation.summary
    names = table.index.unique("task")
    every, step = np.arange(len(names)), max(1, len(names) / 30)
    below = len(names) + np.array([0.5, 1.5]) * step
    panels = figure.subplots(1, len(summary), sharey=True)
    for axes, pooled in zip(panels, summary.itertuples(), strict=True):
        own, (title, reference) = table.xs(pooled.Index, level="metric"), VALIDATED[pooled.Index]
        axes.axvline(reference, **GUIDE)
        axes.hlines(every, own["low"], own["high"], color=PALETTE[0], linewidth=0.8)
        axes.plot(own["value"], every, "s", color=PALETTE[0], markersize=3)
        corners = [pooled.low, pooled.mean, pooled.high, pooled.mean]
        axes.fill(corners, below[0] + step * np.array([0, 0.4, 0, -0.4]), color=INK)
        if (known := own.dropna()).size:  # a few very wide intervals must not squeeze the rest
            ends = [*known["value"].quantile([0.01, 0.99]), *known[["low", "high"]].median()]
            ends += [reference, *np.nan_to_num([pooled.low, pooled.high], nan=reference)]
            new = np.array([pooled.new_low, pooled.new_high])
            shown = new.clip(min(ends) - np.ptp(ends), max(ends) + np.ptp(ends))
            for side in np.flatnonzero(shown != new):
                axes.plot(shown[side], below[1], "<>"[side], color=INK, markersize=5)
            ends += [*np.nan_to_num(shown, nan=reference)]
            axes.set_xlim(min(ends) - 0.1 * np.ptp(ends), max(ends) + 0.1 * np.ptp(ends))
            axes.hlines(below[1], shown[0], shown[1], color=INK, linewidth=1.5)
        axes.set_title(title, size=10)
        axes.grid(False, axis="y")
    places, labels, size = _ticks(names)
    panels[0].set_yticks([*places, *below], [*labels, "Mean", "A new site"], size=size)
    panels[0].set_ylim(below[1] + step, -step)


def draw_gains(figure: Figure, result: Survey) -> None:
    """A heat map of each target's gain from each source, in the order of the tree's leaves."""
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.ticker import PercentFormatter

    order = hierarchy.leaves_list(result.tree)
    frames = result.gains, result.helps, result.reversed
    gains, helps, turned = (frame.to_numpy()[np.ix_(order, order)] for frame in frames)
    sizes = np.r_[abs(gains[~np.isnan(gains)]), 0]
    limit = max(float(np.quantile(sizes, 0.99 if len(order) > _MOST_WITH_NUMBERS else 1)), 0.05)
    axes = figure.subplots()
    ramp = LinearSegmentedColormap.from_list("gains", [PALETTE[1], "white", PALETTE[0]])
    colors = ramp.with_extremes(bad=RULE)
    image = axes.imshow(gains, cmap=colors, vmin=-limit, vmax=limit, interpolation="none")
    figure.colorbar(image, label="Gain", format=PercentFormatter(1), shrink=0.7)
    axes.set(xlabel="Source", ylabel="Target", aspect="auto")
    axes.grid(False)
    places, names, size = _ticks(result.gains.index[order])
    slant = 60 if len(order) <= MOST_LABELED else 90
    axes.set_xticks(places, names, rotation=slant, ha="right", size=size, rotation_mode="anchor")
    axes.set_yticks(places, names, size=size)
    if len(order) <= _MOST_WITH_NUMBERS:
        for i, j in np.argwhere(~np.isnan(gains)):
            text = gain(gains[i, j]) + ("\nreversed" if turned[i, j] else "")
            color = "white" if abs(gains[i, j]) > 0.65 * limit else INK
            weight = "bold" if helps[i, j] else "normal"
            axes.text(j, i, text, ha="center", va="center", size=8, color=color, weight=weight)
    else:
        axes.plot(*np.nonzero(turned.T), "x", color=INK, markersize=min(5, 200 / len(order)))


def draw_tree(axes: Axes, result: Survey) -> None:
    """The dendrogram of the tasks. A branch has its group's color until it joins another."""
    order = hierarchy.leaves_list(result.tree)
    places, heights = np.argsort(order).astype(float).tolist(), [0.0] * len(order)
    colors = _colors(result)
    for left, right, height, _ in result.tree:
        a, b = int(left), int(right)
        colors.append(colors[a] if colors[a] == colors[b] else MUTED)
        across = [places[a], places[a], places[b], places[b]]
        axes.plot([heights[a], height, height, heights[b]], across, color=colors[-1], linewidth=1)
        places.append((places[a] + places[b]) / 2)
        heights.append(height)
    ticks, names, size = _ticks(result.gains.index[order])
    axes.set_yticks(ticks, names, size=size)
    axes.set(xlabel="Distance", ylim=(len(order) - 0.5, -0.5), xlim=(0, None))
    axes.grid(False, axis="y")


def draw_map(axes: Axes, result: Survey) -> None:
    """The tasks on two axes, colored by group and sized by rows, with the outer ones named."""
    tasks = result.tasks
    sizes = 15 + 110 * np.sqrt(tasks["rows"] / tasks["rows"].max())
    axes.scatter(tasks["x"], tasks["y"], sizes, _colors(result), alpha=0.8, edgecolors="white")
    points = tasks[["x", "y"]].to_numpy()
    room = max(np.ptp(points, axis=0).max(), 1e-9) * np.array([0.2, 0.05])
    named: list[int] = []
    # From the outside in, leaving out a name that would cover another.
    for k in np.argsort(-np.linalg.norm(points, axis=1)):
        if len(named) < _MOST_NAMED_POINTS and (abs(points[named] - points[k]) > room).any(1).all():
            named.append(k)
            name = shorten(tasks.index[k], 20)
            axes.annotate(name, points[k], (7, 3), textcoords="offset points", size=8)
    axes.set(xlabel="Axis 1", ylabel="Axis 2")
    axes.margins(0.12)
    axes.set_aspect("equal", adjustable="datalim")
