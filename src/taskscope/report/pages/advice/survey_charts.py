"""The pictures of a survey: the forest plot, the matrix of gains, the tree and the map of tasks."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from taskscope.advice.survey.result import Survey
from taskscope.report.charts import GUIDE, INK, MUTED, PALETTE, RULE, Axes, Figure
from taskscope.report.numbers import gain
from taskscope.report.terminal import shorten

MOST_LABELLED, MOST_LEAVES = 45, 200
_MOST_WITH_NUMBERS, _MOST_NAMED_POINTS = 12, 20
# The title of each metric of `validation`, and its value for a useless or a calibrated model.
VALIDATED = {
    "auc": ("AUC", 0.5),
    "concordance": ("Concordance", 0.5),
    "slope": ("Calibration slope", 1.0),
    "observed_over_expected": ("Observed / expected", 1.0),
    "observed_less_expected": ("Observed less expected", 0.0),
}


def _colors(result: Survey) -> list[str]:
    """A color for each of the larger groups, and gray for the other tasks."""
    colored = min(len(PALETTE) - 1, sum(len(group) > 1 for group in result.groups))
    return [PALETTE[k - 1] if k <= colored else MUTED for k in result.tasks["group"]]


def _ticks(names: Sequence[str]) -> tuple[range, list[str], int]:
    """The places, names and size of an axis's labels: of every task, or of very many, some."""
    places = range(0, len(names), 1 if len(names) <= MOST_LEAVES else len(names) // 50)
    size = 9 if len(names) <= 25 else 7 if len(places) <= MOST_LABELLED + 10 else 5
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
        axes.hlines(below[1], pooled.new_low, pooled.new_high, color=INK, linewidth=1.5)
        if (known := own.dropna()).size:  # a few very wide intervals must not squeeze the rest
            ends = [
                *known["value"].quantile([0.01, 0.99]),
                *known[["low", "high"]].median(),
                reference,
                *np.nan_to_num([pooled.low, pooled.high], nan=reference),
            ]
            axes.set_xlim(min(ends) - 0.2 * np.ptp(ends), max(ends) + 0.2 * np.ptp(ends))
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
    limit = float(np.nanquantile(abs(gains), 0.99 if len(order) > _MOST_WITH_NUMBERS else 1))
    limit = max(limit, 0.05)
    axes = figure.subplots()
    ramp = LinearSegmentedColormap.from_list("gains", [PALETTE[1], "white", PALETTE[0]])
    colors = ramp.with_extremes(bad=RULE)
    image = axes.imshow(gains, cmap=colors, vmin=-limit, vmax=limit, interpolation="none")
    figure.colorbar(image, label="Gain", format=PercentFormatter(1), shrink=0.7)
    axes.set(xlabel="Source", ylabel="Target", xticks=[], yticks=[])
    axes.grid(False)
    places, names, size = _ticks(result.gains.index[order])
    slant = 60 if len(order) <= MOST_LABELLED else 90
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
    axes.set(xlabel="Distance", yticks=[], ylim=(len(order) - 0.5, -0.5), xlim=(0, None))
    if len(order) <= MOST_LEAVES:
        names = [shorten(name, 28) for name in result.gains.index[order]]
        axes.set_yticks(range(len(order)), names, size=9 if len(order) <= MOST_LABELLED else 7)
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
