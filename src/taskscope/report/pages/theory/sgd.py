"""The page of a learning curve with its simulation drawn over it, or of a simulation alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.report.charts import BAND, DOTTED, GUIDE, PALETTE, Axes, Figure
from taskscope.report.numbers import count, number
from taskscope.report.page import Page, as_text
from taskscope.theory.sgd.curve import SGDCurve
from taskscope.theory.sgd.results import MEASURES, SGDSimulation, Trace
from taskscope.theory.sgd.settings import Settings

_NAMES = {name: name.replace("_", " ").capitalize() for name in MEASURES}
_COLORS = {"correlation": "Blues", "noise": "Oranges", "response": "Greens", "memory": "Purples_r"}
_TRAINING = (
    "Magnetization is the weights' overlap with the target's direction, and the squared norm "
    "is per feature. The train figures cover all of the target's samples."
)
BARS = "Bands and bars reach two standard errors each way."
_DOTS = 26


def page(curve: SGDCurve | SGDSimulation) -> Page:
    """The test error and the other measures by step, any kernels or minima, and the settings."""
    if isinstance(curve, SGDSimulation):
        return _simulation_page(curve)
    page = Page("Learning curve of SGD", _lead(curve), facts(curve.settings))
    page.key_figure("Best test error", number(curve.best_error, 4), f"at step {curve.best_step:,}")
    page.key_figure("Final", number(curve.test_error[-1], 4), f"at step {curve.step[-1]:,}")
    known = [
        ("Long-time limit", curve.limit.test_error if curve.limit else None, "if training went on"),
        ("Bayes error", curve.bayes_error, "the best that these data allow"),
        ("Oracle error", curve.oracle_error, "knowing the clusters' direction"),
    ]
    levels = [(name, number(value, 4), note) for name, value, note in known if value is not None]
    for level in levels[:2]:
        page.key_figure(*level)
    page.section("Test error").chart(f"The target's test error at each step. {BARS}", _draw, curve)
    _measures(
        page, {"theory": curve} | ({"simulation": runs} if (runs := curve.simulation) else {})
    )
    page.print(*("{}: {} ({})".format(*level) for level in levels))
    if curve.kernels:
        kept = {name: value for name, value in vars(curve.kernels).items() if value is not None}
        caption = "The kernels between steps t and u. The memory is shown without its diagonal."
        page.section("Kernels").panels(caption, _draw_kernels, kept, height=1.5 * len(kept))
    method(page, curve)
    return page


def _simulation_page(runs: SGDSimulation) -> Page:
    page, unused = Page("Simulated SGD", _lead(runs), facts(runs.settings)), []
    if runs.batch_size is not None:
        page.facts[2], unused = f"batches of {count(runs.batch_size, 'sample')}", ["batch_fraction"]
    page.facts += ["isotropic noise in place of batches"] * runs.isotropic
    page.facts += [count(runs.hidden, "hidden unit")] if runs.hidden else []

    def draw(axes: Axes) -> None:
        draw_line(axes, runs, PALETTE[0])
        axes.set(xlabel="Step", ylabel="Test error")

    page.section("Test error").chart(f"The target's test error. {BARS}", draw)
    _measures(page, {"simulation": runs})
    rows = [
        [name.replace("_", " "), *map(number, (values.mean(), *np.quantile(values, [0, 0.5, 1])))]
        for name, values in (vars(runs.minima) if runs.minima else {}).items()
    ]
    header = ["At the minimum", "Mean", "Least", "Median", "Largest"]
    page.section("Minima").table(header, rows, "Over the runs.", printed=True)
    how = f"The mean of {runs.runs:,} real trainings on fresh data in dimension {runs.dimension:,}."
    _settings(page, runs.settings, how, unused)
    return page


def facts(settings: Settings) -> list[str]:
    """Four phrases for a page's header: the clusters, the tasks, the batches and the steps."""
    batches = "SGD" if settings.persistence is None else "persistent SGD"
    sizes = count(settings.clusters, "cluster"), count(settings.tasks, "task")
    batches = "full batch" if settings.batch_fraction == 1 else batches
    return [*sizes, batches, count(settings.steps, "step")]


def with_error(value: float, stderr: float) -> str:
    """A value to four digits, with its standard error unless that is only rounding."""
    return f"{number(value, 4)} (± {stderr:.1g})" if stderr > 1e-12 else number(value, 4)


def at_step(curve: Trace, name: str, index: int) -> str:
    """The measure `name` with its standard error, at the `index`-th recorded step."""
    return with_error(getattr(curve, name)[index], getattr(curve.stderr, name)[index])


def method(page: Page, curve: SGDCurve, without: Sequence[str] = ()) -> None:
    """How the curve and any simulation were computed, with the settings but those `without`."""
    text = (
        "Dynamical mean-field theory, exact in the limit of high dimension: the mean of "
        f"{curve.replicates} independent solves in the {curve.method} form, with {curve.paths:,} "
        "paths each."
    )
    if curve.settings.clusters == 3 and curve.settings.init_overlap == 0:
        text += " It is averaged over the random start of a run in the given dimension."
    if curve.simulation is not None:
        runs = count(curve.simulation.runs, "real training")
        text += f" Dots are the mean of {runs} on fresh data, which share no code with the theory."
    _settings(page, curve.settings, text, without)


def _settings(page: Page, settings: Settings, how: str, without: Sequence[str]) -> None:
    values, weights = settings.to_dict(), settings.task_weights
    if weights.ndim == 2:
        first, last = _text(weights[0].tolist()), _text(weights[-1].tolist())
        change = np.argmax((weights != weights[0]).any(axis=1))
        ending = f" until step {change}; {last} at the end" if change else ""
        values["task_weights"] = first + ending
    moot = {"door": settings.clusters == 2, "task_weights": settings.tasks == 1}
    moot |= dict.fromkeys(without, True)
    shown = {key: _text(one) for key, one in values.items() if not (one is None or moot.get(key))}
    page.section("How this was computed").text(how)
    page.folded("Settings").terms(shown)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _lead(curve: Trace) -> str:
    """The step at which the test error is lowest, and its value there and at the end."""
    best, last = number(curve.best_error, 4), curve.step[-1]
    if curve.best_step == last:
        return f"The test error is lowest at the last step, {last:,}, where it is {best}."
    ending = f"and ends at {number(curve.test_error[-1], 4)} at step {last:,}"
    return f"The test error is lowest at step {curve.best_step:,}, where it is {best}, {ending}."


def _measures(page: Page, traces: dict[str, Trace]) -> None:
    """The first trace as lines and in numbers, and any other as dots. All end in the terminal."""
    curve, *others = traces.values()

    def draw(figure: Figure) -> None:
        for axes, name in zip(figure.subplots(2, 2).flat, MEASURES[1:], strict=True):
            draw_line(axes, curve, PALETTE[0], name=name)
            for runs in others:
                draw_dots(axes, runs, PALETTE[1], name=name)
            axes.set(title=_NAMES[name], xlabel="Step")

    page.section("Weights and training").panels(_TRAINING, draw, height=5)
    shown = np.unique(np.linspace(0, len(curve.step) - 1, 51).round().astype(int))
    rows = [[f"{curve.step[i]:,}", *(at_step(curve, name, i) for name in MEASURES)] for i in shown]
    caption = "Each value with its standard error."
    page.folded("The curve in numbers").table(["Step", *_NAMES.values()], rows, caption)
    last = [[_NAMES[one], *(at_step(t, one, -1) for t in traces.values())] for one in MEASURES]
    page.print(as_text(["last step", *traces], last))


def _draw(axes: Axes, curve: SGDCurve) -> None:
    """The test error by step, with any simulation, the best stop and the reference errors."""
    draw_line(axes, curve, PALETTE[0], "Theory")
    errors = [curve.test_error]
    if runs := curve.simulation:
        draw_dots(axes, runs, PALETTE[1], f"Simulation, dimension {runs.dimension:,}")
        errors.append(runs.test_error)
    axes.plot(curve.best_step, curve.best_error, "v", color=PALETTE[2], label="Best stop", zorder=4)
    if curve.limit:
        axes.axhline(curve.limit.test_error, label="Long-time limit", **DOTTED)
        errors.append(np.array([curve.limit.test_error]))
    floor = curve.oracle_error if curve.bayes_error is None else curve.bayes_error
    finish_errors(axes, errors, floor, "Oracle" if curve.bayes_error is None else "Bayes")


def _draw_kernels(figure: Figure, kernels: dict[str, Any]) -> None:
    """A heat map over pairs of steps for each kernel."""
    grid = figure.subplots(len(kernels) // 2, 2)
    for axes, (name, values) in zip(grid.flat, kernels.items(), strict=True):
        if name in ("response", "memory"):
            # Both are causal, and the memory's diagonal would drown the rest.
            hidden = np.triu(np.ones(values.shape, bool), int(name == "response"))
            values = np.where(hidden, np.nan, values)
        image = axes.imshow(values, cmap=_COLORS[name], origin="lower", aspect="auto")
        figure.colorbar(image, ax=axes)
        axes.set(title=name.capitalize(), xlabel="Step u", ylabel="Step t")
        axes.grid(visible=False)


def draw_line(
    axes: Axes, curve: Trace, color: Any, label: str = "", name: str = "test_error", pace: float = 1
) -> None:
    """A measure with its band, against its steps times `pace`."""
    value, margin = getattr(curve, name), 2 * getattr(curve.stderr, name)
    axes.fill_between(curve.step * pace, value - margin, value + margin, color=color, **BAND)
    axes.plot(curve.step * pace, value, color=color, label=label or None)


def draw_dots(
    axes: Axes, runs: Trace, color: Any, label: str = "", name: str = "test_error", pace: float = 1
) -> None:
    """A measure at up to `_DOTS` steps, the last among them, with bars of two standard errors."""
    shown = np.arange(len(runs.step))[:: -(len(runs.step) // _DOTS + 1)]
    value, margin = getattr(runs, name)[shown], 2 * getattr(runs.stderr, name)[shown]
    style: dict[str, Any] = {"fmt": "o", "markersize": 3.5, "elinewidth": 1, "zorder": 3}
    axes.errorbar(runs.step[shown] * pace, value, margin, color=color, label=label or None, **style)


def finish_errors(axes: Axes, errors: Sequence[Array], floor: float | None, label: str) -> None:
    """Mark the `floor`, and cut off the first steps' fall from chance, which would flatten all that
    follows."""
    if floor is not None:
        axes.axhline(floor, label=label, **GUIDE)
    low = min(*(float(error.min()) for error in errors), 1 if floor is None else floor)
    late = max(float(error[len(error) // 4 :].max()) for error in errors)
    high = min(late + 0.8 * (late - low), max(float(error.max()) for error in errors))
    if high > low:
        axes.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))
    axes.set(xlabel="Step", ylabel="Test error")
    axes.figure.legend(loc="outside right upper")
