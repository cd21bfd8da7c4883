"""The teacher-student study: as a page and a table."""

from typing import Any

import numpy as np
import pandas as pd

from taskscope.report.cells import Badge, Noted, Rows, Scale, Tone, ranged, tone_of
from taskscope.report.charts import BAND, Axes
from taskscope.report.numbers import count, gain, number
from taskscope.report.page import Page, as_text
from taskscope.report.pages.theory.sharing import draw_phase
from taskscope.report.terminal import wrap
from taskscope.theory.teacher.study import TeacherStudy

_TONES: dict[str, Tone] = {"holds": "good", "fails": "bad", "unclear": "caution"}
_UNFINISHED = "* Most students were still improving at the last step, so speed counts here too."
_COLUMNS = ["time", "relatedness", "target_fidelity", "source_fidelity", "theory", "simulated"]
_COLUMNS += ["standard_error", "target_rows", "source_rows"]
_TIME = "Time (learning rate times steps)"
_TOO_SMALL = 5e-4  # nats, which would be shown as 0


def page(study: TeacherStudy) -> Page:
    """The benefit of a source with infinite and with finite data, and the published claims."""
    settings, curve, trained = study.settings, study.dynamics, bool(study.settings["runs"])
    facts = [
        count(settings["classes"], "class"),
        f"relatedness {settings['relatedness']:g}",
        "label fidelity {:g} and {:g}".format(*settings["label_fidelity"]),
        f"depth {settings['depth']}",
        count(settings["runs"], "simulation") + " per point",
    ]
    page = Page("What does a second task do for a classifier?", _lead(study), facts)
    dots = " Dots are trained networks, with two standard errors." * trained
    pair = page.section("With infinite data").half()
    pair.chart("The target's cross-entropy." + dots, _curve, study, "loss", "Loss on clean labels")
    pair.chart(
        "How far each mode has been learned.", _curve, study, "singular_value", "Singular value"
    )
    caption = "The benefit at each fixed time, between the bounds that convexity gives."
    page.chart(caption, _bounds, study, height=2.4, phone=True)
    caption = f"The benefit at time {study.phase.time:g}, when the student alone is halfway down."
    caption += " Dots are trained networks, on the same color scale." * trained
    page.chart(caption, _phase, study, height=4, phone=True)
    columns = {"time": curve.times, "loss alone": curve.alone_loss, "with source": curve.loss}
    if trained:
        columns["simulated alone"] = study.simulated["alone_loss"].mean
        columns["simulated with source"] = study.simulated["loss"].mean
    page.print(as_text(list(columns), pd.DataFrame(columns)[::10].map(number).to_numpy()))

    if study.cells:
        _finite(page.section("With finite data"), study)
    claims: Rows = []
    for one in study.claims:
        measured = ranged(one.value, one.low, one.high, _signed)
        finding = Badge(one.finding, _TONES[one.finding])
        claims.append([Noted(one.claim, one.quantity), measured, finding])
    header = ["Claim", "Measured, with 95% interval", "Finding"]
    page.section("The published takeaways, in these runs").table(header, claims, cards=True)
    page.print(*(wrap(claim.claim, prefix=f"{claim.finding:9}") for claim in study.claims))
    return page


def table(study: TeacherStudy) -> pd.DataFrame:
    """One row per point: what was set, the theory, and the simulation."""
    settings, phase = study.settings, study.phase
    parts: list[dict[str, Any]] = []

    def add(quantity: str, time: Any, *values: Any) -> None:
        columns = map(np.ravel, np.broadcast_arrays(time, *values))
        parts.append({"quantity": quantity} | dict(zip(_COLUMNS, columns, strict=False)))

    own, other = settings["label_fidelity"]
    for name, dots in study.simulated.items():
        measured = getattr(study.dynamics, name), dots.mean, dots.standard_error
        add(name, study.dynamics.times, settings["relatedness"], own, other, *measured)
    x, y = np.meshgrid(phase.relatedness, phase.source_fidelity)
    measured = phase.benefit, phase.simulated.mean, phase.simulated.standard_error
    add("fixed_time_benefit", phase.time, x, own, y, *measured)
    for one in study.cells:
        found = one.ideal, one.benefit, one.standard_error, *one.rows
        add("best_time_benefit", np.nan, one.relatedness, *one.label_fidelity, *found)
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def _signed(value: float) -> str:
    return f"{value:+z.3f}"


def _lead(study: TeacherStudy) -> str:
    benefit, times = study.dynamics.benefit, study.dynamics.times
    changes = [
        f"{verb} by up to {abs(benefit[at]):.3f} nats (at time {number(times[at])})"
        for verb, at, sign in (("lower", benefit.argmax(), 1), ("higher", benefit.argmin(), -1))
        if sign * benefit[at] >= _TOO_SMALL
    ]
    if not changes:
        return "With infinite data, this source does not change the target's learning curve."
    return (
        f"With infinite data, the source makes the target's loss {' and '.join(changes)}. "
        "It changes the pace only: both students end in the same place."
    )


def _finite(page: Page, study: TeacherStudy) -> None:
    """The setup and the benefit in each cell, with a bar of two standard errors each way."""
    kinds = {name: study.settings[name].replace("relu", "ReLU") for name in ("student", "teacher")}
    setup = (
        f"The fall in the least test loss over training, for {kinds['student']} students of "
        f"{kinds['teacher']} teachers of rank {study.settings['rank']} in "
        f"{study.settings['features']} features. Pairs are target, source. The ideal is the theory "
        "of the best linear blend, which cannot show interference."
    )
    page.text(setup, printed=True)
    ends = np.array([one.benefit + one.standard_error * np.array([-2, 2]) for one in study.cells])
    scale, rows = Scale(min(ends.min(), 0), max(ends.max(), 0)), Rows()
    for one, (low, high) in zip(study.cells, ends, strict=True):
        error = f"({one.standard_error:.3f})" + "*" * (one.unfinished > 0.5)
        tone = tone_of(low - _TOO_SMALL, high + _TOO_SMALL)
        says = Noted(_signed(one.benefit), error)
        setting = "{:.3g}, {:.3g}".format(*one.label_fidelity), "{}, {}".format(*one.rows)
        benefits = _signed(one.ideal), scale.whisker(one.benefit, low, high, tone, says)
        rows.append([f"{one.relatedness:.1f}", *setting, *benefits, gain(one.accuracy_benefit)])
    header = "Relatedness", "Label fidelity", "Rows", "Ideal", Noted("Simulated", ""), "Accuracy"
    page.table(header, rows, f"Standard errors are in brackets. {_UNFINISHED}", printed=True)
    page.print(_UNFINISHED * any(cell.unfinished > 0.5 for cell in study.cells))


def _curve(axes: Axes, study: TeacherStudy, name: str, label: str) -> None:
    times = study.dynamics.times
    for prefix, legend in (("", "with the source"), ("alone_", "alone")):
        [line] = axes.plot(times, getattr(study.dynamics, prefix + name), label=legend)
        dots, color = study.simulated[prefix + name], line.get_color()
        axes.errorbar(times, dots.mean, 2 * dots.standard_error, fmt="o", color=color, ms=3.5)
    axes.set(xlabel=_TIME, ylabel=label)
    axes.legend()


def _bounds(axes: Axes, study: TeacherStudy) -> None:
    curve = study.dynamics
    axes.plot(curve.times, curve.benefit)
    axes.fill_between(curve.times, curve.benefit_low, curve.benefit_high, **BAND)
    axes.set(xlabel=_TIME, ylabel="Loss saved")


def _phase(axes: Axes, study: TeacherStudy) -> None:
    """The loss that a source saves, against its relatedness and its label fidelity."""
    phase = study.phase
    x, y = np.meshgrid(phase.relatedness, phase.source_fidelity)
    reach = max(np.abs(phase.benefit).max(), 1e-3)
    draw_phase(axes, x, y, phase.benefit, phase.simulated.mean, reach, "Loss saved")
    axes.set(xlabel="Relatedness", ylabel="Label fidelity of the source")
