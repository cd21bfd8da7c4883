"""The report of `taskscope map`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from taskscope.core.arrays import Array
from taskscope.core.extras import MissingExtraError
from taskscope.report.blocks import (
    Block,
    Chart,
    Definitions,
    Details,
    Embed,
    Notices,
    Page,
    Paragraph,
    Section,
    Table,
)
from taskscope.report.numbers import count, number, percent
from taskscope.report.pages.geometry import map_charts
from taskscope.report.pages.geometry.map_words import finding, run_table

if TYPE_CHECKING:
    from taskscope.geometry.maps import ModelMap

_MOST_IN_PAIR_TABLE = 24
_GLOSSARY = (
    ("Distance", "The Bhattacharyya distance between two models' predictions, per sample."),
    ("Ignorance", "The model that finds every class equally likely."),
    ("Truth", "The model that is certain of every true label."),
    ("Geodesic", "The shortest path from ignorance to truth."),
    ("Progress", "Where on the geodesic a model is nearest, from 0 to 1. It is not accuracy."),
    ("Length", "The Fisher-Rao length of a run. It grows with how often a noisy run is recorded."),
    ("Explained stress", "How well the axes reproduce the distances among these models."),
    ("Time-like", "A gap along such an axis subtracts from the distance instead of adding to it."),
)


def page(result: ModelMap) -> Page:
    """The map, each run's progress and last checkpoint, and the distances between paths."""
    axes = Details("The axes", [axis_table(result.eigenvalues, result.explained_stress)])
    return Page(
        title="Map of models",
        lead=finding(result),
        facts=[
            count(len(result.runs), "run"),
            count(result.samples, "sample"),
            count(result.classes, "class", "classes"),
        ],
        sections=[
            Section("", [Notices(result.warnings)]),
            Section("Map", _map(result)),
            Section("Progress", _progress(result)),
            Section("Runs", [Table(*run_table(result), "As of each run's last checkpoint.")]),
            Section("How far apart the paths run", _separations(result)),
            Section("How to read this", [Definitions(_GLOSSARY), axes]),
        ],
    )


def _height(result: ModelMap) -> float:
    return 3.7 + 0.22 * min(len(result.runs) // 4, 6)


def _map(result: ModelMap) -> list[Block]:
    turning: Block
    try:
        turning = Embed(
            map_charts.rotatable(result),
            "Drag to turn the map; click a name to hide its run. Each axis has its own scale.",
        )
    except MissingExtraError as error:
        turning = Paragraph(f"The map that can be turned is left out. {error}", quiet=True)
    caption = "The map from two sides. A dot marks where each run ends."
    if result.geodesic is not None:
        caption += " The black dashed line is the geodesic."
    flat = partial(map_charts.draw_projections, result)
    return [turning, Chart(flat, caption, height=_height(result))]


def _progress(result: ModelMap) -> list[Block]:
    if result.truth is None:
        return []
    caption = "How fast each run advances, and how far it strays from the shortest path."
    return [Chart(partial(map_charts.draw_progress, result), caption, height=_height(result))]


def _separations(result: ModelMap) -> list[Block]:
    if result.separations is None or sum(len(run.steps) > 1 for run in result.runs) < 2:
        return []
    names = [run.name for run in result.runs]
    caption = (
        "Runs compared at equal progress, over the range that both cover, so that speed plays no "
        "part. Pale pairs take the same path; a blank pair has no progress in common."
    )
    draw = partial(map_charts.draw_separations, result)
    blocks: list[Block] = [Chart(draw, caption, width=6.4, height=min(2.8 + len(names) / 5, 5.4))]
    if len(names) <= _MOST_IN_PAIR_TABLE:
        rows = [
            [name, *map(number, row)] for name, row in zip(names, result.separations, strict=True)
        ]
        blocks.append(Details("As numbers", [Table(["Run", *names], rows)]))
    return blocks


def axis_table(eigenvalues: Array, explained_stress: Array) -> Table:
    """Each nonzero eigenvalue, with the stress explained up to and including its axis."""
    rows = [
        [map_charts.axis_name(eigenvalues, axis), number(value), percent(explained_stress[axis])]
        for axis, value in enumerate(eigenvalues)
        if value
    ]
    return Table(["Axis", "Eigenvalue", "Explained stress so far"], rows)
