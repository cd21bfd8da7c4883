"""The teacher-student study: as a page, a summary and a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from taskscope.report import terminal
from taskscope.report.blocks import (
    Badge,
    Cell,
    Chart,
    Columns,
    Noted,
    Page,
    Paragraph,
    Section,
    Table,
    Tone,
    Whisker,
)
from taskscope.report.numbers import count, gain, number, span
from taskscope.report.pages.theory.sharing import draw_phase

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.theory.teacher.study import TeacherStudy

_TONES: dict[str, Tone] = {"holds": "good", "fails": "bad", "unclear": "caution"}
_HEADER = ["Relatedness", "Label fidelity", "Rows", "Ideal", "Simulated", "Accuracy"]
_UNFINISHED = "* Most students were still improving at the last step, so speed counts here too."


def page(study: TeacherStudy) -> Page:
    """The benefit of a source with infinite and with finite data, and the published claims."""
    settings = study.settings
    dots = " Dots are trained networks, with two standard errors." if settings["runs"] else ""
    curves = [
        _curve(study, "loss", "Loss on clean labels", "The target's cross-entropy." + dots),
        _curve(study, "singular_value", "Singular value", "How far each mode has been learned."),
    ]
    claims: list[list[Cell]] = [
        [
            Noted(claim.claim, claim.quantity),
            Noted(_signed(claim.value), span(claim.low, claim.high, _signed)),
            Badge(claim.finding, _TONES[claim.finding]),
        ]
        for claim in study.claims
    ]
    return Page(
        title="What does a second task do for a classifier?",
        lead=_finding(study),
        facts=[
            count(settings["classes"], "class", "classes"),
            f"relatedness {settings['relatedness']:g}",
            "label fidelity {:g} and {:g}".format(*settings["label_fidelity"]),
            f"depth {settings['depth']}",
            count(settings["runs"], "simulation") + " per point",
        ],
        sections=[
            Section("With infinite data", [Columns(curves), _bounds(study), _phase(study)]),
            Section("With finite data", _finite(study) if study.cells else []),
            Section(
                "The published takeaways, in these runs",
                [Table(["Claim", "Measured, with 95% interval", "Finding"], claims, cards=True)],
            ),
        ],
    )


def summary(study: TeacherStudy) -> str:
    """The finding and the losses over time, then any finite-data results and claims, as text."""
    curve, simulated = study.dynamics, study.simulated
    columns = {"time": curve.times, "loss alone": curve.alone_loss, "with source": curve.loss}
    if study.settings["runs"]:
        columns["simulated alone"] = simulated["alone_loss"].mean
        columns["simulated with source"] = simulated["loss"].mean
    rows = [list(map(number, row)) for row in np.transpose(list(columns.values()))[::10]]
    parts = [terminal.wrap(_finding(study)), terminal.table(list(columns), rows)]
    if study.cells:
        findings = [
            terminal.wrap(claim.claim, prefix=f"{claim.finding:9}") for claim in study.claims
        ]
        header = [name.lower() for name in _HEADER]
        parts += [terminal.wrap(_setup(study)), terminal.table(header, _cells(study))]
        parts += [_UNFINISHED] * any(cell.unfinished > 0.5 for cell in study.cells)
        parts.append("\n".join(findings))
    return "\n\n".join(parts)


def table(study: TeacherStudy) -> pd.DataFrame:
    """One row per point: what was set, the theory, and the simulation."""
    settings, phase = study.settings, study.phase
    own, other = settings["label_fidelity"]
    parts: list[dict[str, Any]] = [
        {
            "quantity": name,
            "time": study.dynamics.times,
            "relatedness": settings["relatedness"],
            "target_fidelity": own,
            "source_fidelity": other,
            "theory": getattr(study.dynamics, name),
            "simulated": simulated.mean,
            "standard_error": simulated.standard_error,
        }
        for name, simulated in study.simulated.items()
    ]
    x, y = np.meshgrid(phase.relatedness, phase.source_fidelity)
    grids = (x, own, y, phase.benefit, phase.simulated.mean, phase.simulated.standard_error)
    names = list(parts[0])[2:]
    parts.append(
        {"quantity": "fixed_time_benefit", "time": phase.time}
        | dict(zip(names, map(np.ravel, np.broadcast_arrays(*grids)), strict=True))
    )
    for cell in study.cells:
        values = (
            cell.relatedness,
            *cell.label_fidelity,
            cell.ideal,
            cell.benefit,
            cell.standard_error,
        )
        parts.append(
            {"quantity": ["best_time_benefit"], **dict(zip(names, values, strict=True))}
            | {"target_rows": cell.rows[0], "source_rows": cell.rows[1]}
        )
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def _signed(value: float) -> str:
    return f"{round(value, 3) or 0:+.3f}"


def _finding(study: TeacherStudy) -> str:
    curve = study.dynamics
    changes = [
        f"{verb} by up to {abs(curve.benefit[at]):.3f} nats (at time {number(curve.times[at])})"
        for verb, at, sign in (
            ("lower", curve.benefit.argmax(), 1),
            ("higher", curve.benefit.argmin(), -1),
        )
        if sign * curve.benefit[at] >= 5e-4
    ]
    if not changes:
        return "With infinite data, this source does not change the target's learning curve."
    return (
        f"With infinite data, the source makes the target's loss {' and '.join(changes)}. "
        "It changes the pace only: both students end in the same place."
    )


def _setup(study: TeacherStudy) -> str:
    kinds = {name: study.settings[name].replace("relu", "ReLU") for name in ("student", "teacher")}
    return (
        f"The fall in the least test loss over training, for {kinds['student']} students of "
        f"{kinds['teacher']} teachers of rank {study.settings['rank']} in "
        f"{study.settings['features']} features. Pairs are target, source. The ideal is the theory "
        "of the best linear blend, which cannot show interference."
    )


def _cells(study: TeacherStudy) -> list[list[str]]:
    return [
        [
            f"{cell.relatedness:.1f}",
            "{:.3g}, {:.3g}".format(*cell.label_fidelity),
            "{}, {}".format(*cell.rows),
            _signed(cell.ideal),
            f"{_signed(cell.benefit)} ({cell.standard_error:.3f})" + "*" * (cell.unfinished > 0.5),
            gain(cell.accuracy_benefit),
        ]
        for cell in study.cells
    ]


def _finite(study: TeacherStudy) -> list[Paragraph | Table]:
    """The setup and the benefit in each cell, with a bar of two standard errors each way."""
    benefits = np.array([cell.benefit for cell in study.cells])
    reaches = 2 * np.array([cell.standard_error for cell in study.cells])
    start, stop = min((benefits - reaches).min(), 0), max((benefits + reaches).max(), 0)
    rows: list[list[Cell]] = []
    for texts, value, reach in zip(_cells(study), benefits, reaches, strict=True):
        tone: Tone = (
            "good" if value > reach + 5e-4 else "bad" if value < -reach - 5e-4 else "neutral"
        )
        text, _, note = texts[4].partition(" ")
        ends = value - reach, value + reach
        whisker = Whisker(value, *ends, start=start, stop=stop, tone=tone, text=text, note=note)
        rows.append([*texts[:4], whisker, texts[5]])
    caption = f"Standard errors are in brackets. {_UNFINISHED}"
    return [Paragraph(_setup(study)), Table(_HEADER, rows, caption)]


def _curve(study: TeacherStudy, name: str, label: str, caption: str) -> Chart:
    def draw(figure: Figure) -> None:
        axes, times = figure.subplots(), study.dynamics.times
        for prefix, legend in (("", "with the source"), ("alone_", "alone")):
            [line] = axes.plot(times, getattr(study.dynamics, prefix + name), label=legend)
            dots = study.simulated[prefix + name]
            axes.errorbar(
                times, dots.mean, 2 * dots.standard_error, fmt="o", color=line.get_color(), ms=3.5
            )
        axes.set(xlabel="Time (learning rate times steps)", ylabel=label)
        axes.legend()

    return Chart(draw, caption, width=4.2)


def _bounds(study: TeacherStudy) -> Chart:
    def draw(figure: Figure) -> None:
        axes, curve = figure.subplots(), study.dynamics
        axes.plot(curve.times, curve.benefit)
        axes.fill_between(curve.times, curve.benefit_low, curve.benefit_high, alpha=0.18, lw=0)
        axes.set(xlabel="Time (learning rate times steps)", ylabel="Loss saved")

    caption = "The benefit at each fixed time, between the bounds that convexity gives."
    return Chart(draw, caption, height=2.4, phone_width=4.2)


def _phase(study: TeacherStudy) -> Chart:
    """The loss that a source saves, against its relatedness and its label fidelity."""
    phase = study.phase

    def draw(figure: Figure) -> None:
        x, y = np.meshgrid(phase.relatedness, phase.source_fidelity)
        reach = max(np.abs(phase.benefit).max(), 1e-3)
        draw_phase(
            figure, x, y, phase.benefit, phase.simulated.mean, reach=reach, label="Loss saved"
        )
        figure.axes[0].set(xlabel="Relatedness", ylabel="Label fidelity of the source")

    caption = f"The benefit at time {phase.time:g}, when the student alone is halfway down."
    dots = " Dots are trained networks, on the same color scale." if study.settings["runs"] else ""
    return Chart(draw, caption + dots, height=4, phone_width=4.2)
