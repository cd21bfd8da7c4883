"""A map of models: its report, with one picture to turn by hand and flat ones, and its text."""

import html
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.extras import MissingExtraError, require
from taskscope.geometry.maps import MappedRun, ModelMap
from taskscope.report.cells import Show
from taskscope.report.charts import INK, MUTED, PALETTE, RULE, Figure
from taskscope.report.numbers import count, number, percent
from taskscope.report.page import Blocks, Page, as_text
from taskscope.report.terminal import shorten, wrap

_MOST_IN_PAIR_TABLE = 24
_GLOSSARY = {
    "Distance": "The Bhattacharyya distance between two models' predictions, per sample.",
    "Ignorance": "The model that finds every class equally likely.",
    "Truth": "The model that is certain of every true label.",
    "Geodesic": "The shortest path from ignorance to truth.",
    "Progress": "Where on the geodesic a model is nearest, from 0 to 1. It is not accuracy.",
    "Length": "The Fisher-Rao length of a run. It grows with how often a noisy run is recorded.",
    "Explained stress": "How well the axes reproduce the distances among these models.",
    "Time-like": "A gap along such an axis subtracts from the distance instead of adding to it.",
}
_SEPARATIONS = (
    "Runs compared at equal progress, over the range that both cover, so that speed plays no "
    "part. Pale pairs take the same path; a blank pair has no progress in common."
)
# What is known of each checkpoint if there are labels, and how it is shown.
_MEASURES: dict[str, Show] = {
    "progress": number,
    "accuracy": percent,
    "to_truth": number,
    "to_geodesic": number,
}
# Matplotlib's and plotly's names for the lines that tell apart runs of one color.
_DASHES = (("-", "solid"), ("--", "dash"), (":", "dot"))
_MOST_IN_LEGEND = len(PALETTE) * len(_DASHES)


def page(result: ModelMap) -> Page:
    """The map, each run's progress and last checkpoint, and the distances between paths."""
    names = [run.name for run in result.runs]
    facts = [
        count(len(names), "run"),
        count(result.samples, "sample"),
        count(result.classes, "class"),
    ]
    page, height = Page("Map of models", _lead(result), facts), 3.7 + 0.22 * min(len(names) // 4, 6)
    page.section("Map")
    try:
        caption = "Drag to turn the map; click a name to hide its run. Each axis has its own scale."
        page.embed(_rotatable(result), caption)
    except MissingExtraError as error:
        page.text(f"The map that can be turned is left out. {error}", quiet=True)
    caption = "The map from two sides. A dot marks where each run ends."
    caption += " The black dashed line is the geodesic." * (result.geodesic is not None)
    page.panels(caption, _draw_projections, result, height=height)
    if result.truth is not None:
        caption = "How fast each run advances, and how far it strays from the shortest path."
        page.section("Progress").panels(caption, _draw_progress, result, height=height)
    page.section("Runs").table(*_run_table(result), "As of each run's last checkpoint.")
    if result.separations is not None and sum(len(run.steps) > 1 for run in result.runs) > 1:
        page.section("How far apart the paths run")
        height = min(2.8 + len(names) / 5, 5.4)
        page.panels(_SEPARATIONS, _draw_separations, result, width=6.4, height=height)
        if len(names) <= _MOST_IN_PAIR_TABLE:
            rows = pd.DataFrame(result.separations, names).map(number).itertuples()
            page.folded("As numbers").table(["Run", *names], rows)
    page.section("How to read this").terms(_GLOSSARY)
    axis_table(page.folded("The axes"), result.eigenvalues, result.explained_stress)
    return page


def summary(result: ModelMap) -> str:
    """The finding and the table of runs, which need no plotly."""
    return f"{wrap(_lead(result))}\n\n{as_text(*_run_table(result))}"


def table(result: ModelMap) -> pd.DataFrame:
    """A row for each checkpoint."""
    measures = [] if result.truth is None else list(_MEASURES)
    parts = []
    for run in result.runs:
        axes = {f"axis_{k}": values for k, values in enumerate(run.coordinates.T, 1)}
        measured = {name: getattr(run, name) for name in measures}
        parts.append(pd.DataFrame({"run": run.name, "step": run.steps} | axes | measured))
    return pd.concat(parts)


def axis_table(place: Blocks, eigenvalues: Array, explained_stress: Array) -> None:
    """Each nonzero eigenvalue, with the stress explained up to and including its axis."""
    rows = [
        [axis_name(eigenvalues, axis), number(value), percent(explained_stress[axis])]
        for axis, value in enumerate(eigenvalues)
        if value
    ]
    place.table(["Axis", "Eigenvalue", "Explained stress so far"], rows)


def _lead(result: ModelMap) -> str:
    """The stress that three axes explain, and with labels the run that ends furthest along."""
    models = sum(len(run.steps) for run in result.runs)
    text = (
        f"Three axes explain {percent(result.explained_stress[2])} of the stress among "
        f"{count(models, 'model')}."
    )
    ends = [(run.progress[-1], run.name) for run in result.runs if run.progress is not None]
    if ends:
        progress, name = max(ends)
        furthest = " furthest," if len(ends) > 1 else ""
        way = f"{percent(progress)} of the way from ignorance to truth"
        text += f" The run {name!r} ends{furthest} {way}."
    return text


def _run_table(result: ModelMap) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each run as of its last checkpoint."""
    measures, rows = {} if result.truth is None else _MEASURES, []
    for run in result.runs:
        last = [show(getattr(run, name)[-1]) for name, show in measures.items()]
        rows.append([run.name, f"{len(run.steps):,}", number(run.length), *last])
    titles = [name.replace("_", " ").capitalize() for name in measures]
    return ["Run", "Checkpoints", "Length", *titles], rows


def axis_name(eigenvalues: Array, axis: int) -> str:
    """The axis numbered from 1, and marked as time-like if its eigenvalue is negative."""
    return f"Axis {axis + 1}" + (" (time-like)" if eigenvalues[axis] < 0 else "")


def _styled(result: ModelMap) -> Iterator[tuple[MappedRun, str, tuple[str, str]]]:
    styles = itertools.cycle(itertools.product(_DASHES, PALETTE))
    for run, (dash, color) in zip(result.runs, styles, strict=False):
        yield run, color, dash


def _landmarks(result: ModelMap) -> list[tuple[str, Array]]:
    points = [("Ignorance", result.ignorance), ("Truth", result.truth)]
    return [(name, point) for name, point in points if point is not None]


def _rotatable(result: ModelMap) -> str:
    """The three-dimensional map as HTML, with plotly's script inside."""
    plotly = require("plotly.graph_objects", extra="maps")
    figure = plotly.Figure()

    def add(points: Array, **style: Any) -> None:
        x, y, z = np.round(points, 6).T.tolist()
        figure.add_scatter3d(x=x, y=y, z=z, hoverinfo="text", **style)

    for run, color, (_, dash) in _styled(result):
        name = html.escape(shorten(run.name, 40), quote=False)
        hover = [f"{name}<br>step {step:,.10g}" for step in run.steps]
        if run.progress is not None and run.accuracy is not None:
            facts = zip(hover, run.progress, run.accuracy, strict=True)
            hover = [f"{text}<br>progress {s:.3f}<br>accuracy {a:.1%}" for text, s, a in facts]
        marker = {"size": [5] * (len(hover) - 1) + [11], "color": color, "line": {"width": 0}}
        line = {"color": color, "width": 3, "dash": dash}
        add(run.coordinates, name=name, hovertext=hover, marker=marker, line=line)
    if result.geodesic is not None:
        line = {"color": INK, "width": 4, "dash": "dot"}
        add(result.geodesic, name="Geodesic", hovertext="Geodesic", mode="lines", line=line)
    names = []
    for name, point in _landmarks(result):
        diamond = {"size": 5, "color": INK, "symbol": "diamond"}
        add(point[None], hovertext=name, mode="markers", marker=diamond, showlegend=False)
        x, y, z = point.tolist()
        names.append({"x": x, "y": y, "z": z, "text": name, "showarrow": False, "yshift": 16})
    scene = {
        f"{letter}axis": {"title": axis_name(result.eigenvalues, axis), "gridcolor": RULE}
        for axis, letter in enumerate("xyz")
    }
    figure.update_layout(
        template="plotly_white",
        font={"color": MUTED, "family": "system-ui, sans-serif"},
        margin=dict.fromkeys("lrtb", 0),
        legend={"orientation": "h"},
        scene={**scene, "aspectmode": "manual", "aspectratio": {"x": 1.5, "y": 1, "z": 0.8}},
        scene_annotations=names,
        scene_camera={"eye": {"x": 0.5, "y": -1.7, "z": 0.7}, "center": {"z": -0.15}},
    )
    # Named one by one, so that no button offers to send the chart anywhere.
    buttons = [["toImage", "zoom3d", "pan3d", "tableRotation", "resetCameraLastSave3d"]]
    config = {"displaylogo": False, "scrollZoom": False, "modeBarButtons": buttons}
    return str(figure.to_html(config, full_html=False, div_id="map", default_height=560))


def _legend(figure: Figure, lines: list[Any], result: ModelMap) -> None:
    if len(lines) <= _MOST_IN_LEGEND:
        names = [shorten(run.name, 24) for run in result.runs]
        figure.legend(lines, names, loc="outside lower center", ncols=4)


def _draw_projections(figure: Figure, result: ModelMap) -> None:
    """The runs, the geodesic and its ends, on axes 1 and 2 and on axes 1 and 3."""
    for upward, axes in enumerate(figure.subplots(1, 2), 1):
        lines = []
        for run, color, (dash, _) in _styled(result):
            path = run.coordinates[:, [0, upward]]
            lines += axes.plot(*path.T, color=color, linestyle=dash, linewidth=1.3)
            axes.plot(*path[-1], "o", color=color)
        if result.geodesic is not None:
            axes.plot(*result.geodesic[:, [0, upward]].T, color=INK, linewidth=1, dashes=(6, 3))
        for name, point in _landmarks(result):
            axes.plot(*point[[0, upward]], "D", color=INK)
            offset = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
            axes.annotate(name, point[[0, upward]], **offset)
        axes.margins(0.12)
        axes.set_xlabel(axis_name(result.eigenvalues, 0))
        axes.set_ylabel(axis_name(result.eigenvalues, upward))
    _legend(figure, lines, result)


def _draw_progress(figure: Figure, result: ModelMap) -> None:
    """Each run's progress against its steps, and its distance to the geodesic against progress."""
    over_time, sideways = figure.subplots(1, 2)
    lines = []
    for run, color, (dash, _) in _styled(result):
        style = {"color": color, "linestyle": dash, "linewidth": 1.3}
        ending = {"marker": "o", "markevery": [-1]}
        lines += over_time.plot(run.steps, run.progress, **style, **ending)
        sideways.plot(run.progress, run.to_geodesic, **style, **ending)
    gaps = np.concatenate([np.diff(run.steps) for run in result.runs])
    if len(gaps) and gaps.max() > 20 * gaps.min():
        over_time.set_xscale("symlog", linthresh=gaps.min(), linscale=0.3)
        over_time.xaxis.set_major_formatter("{x:,g}")
        over_time.set_xlim(left=min(run.steps[0] for run in result.runs))
    over_time.set(xlabel="Step", ylabel="Progress", ylim=(-0.03, 1.03))
    sideways.set(xlabel="Progress", ylabel="Distance to the geodesic", xlim=(-0.03, 1.03))
    _legend(figure, lines, result)


def _draw_separations(figure: Figure, result: ModelMap) -> None:
    """A heat map of the mean distance between each two runs at equal progress."""
    axes = figure.subplots()
    image = axes.imshow(np.asarray(result.separations), cmap="Blues", interpolation="none")
    if len(result.runs) <= _MOST_IN_LEGEND:
        names = [shorten(run.name, 24) for run in result.runs]
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
    axes.grid(False)
    figure.colorbar(image, label="Mean distance at equal progress", shrink=0.8)
