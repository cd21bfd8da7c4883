"""The page of the best way to use a source under SGD."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.blocks import Chart, Notices, Page, Section, Table
from taskscope.report.charts import PALETTE
from taskscope.report.numbers import count, gain, number
from taskscope.report.pages.theory import sgd_parts as parts
from taskscope.report.pages.theory.sgd import method
from taskscope.report.terminal import table, wrap
from taskscope.theory.sgd.transfer import SGDTransfer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADER = ["recipe", "stop at step", "test error", "gain"]
_SMALLEST_GAIN = 0.001


def page(found: SGDTransfer) -> Page:
    """Each recipe's best error and gain, its learning curve, and the search over source use."""
    caption = "Each recipe at its best time to stop, with standard errors. Positive gains are good."
    return Page(
        title="Transfer under SGD",
        lead=_finding(found),
        facts=parts.facts(found.alone.settings),
        sections=[
            Section("", [Table(_HEADER, _rows(found), caption), Notices(found.warnings)]),
            Section("The target's error over time", [_curves(found)]),
            Section("How much of the source", [_search(found)]),
            parts.settings_section(
                found.alone.settings, method(found.alone), without=["task_weights"]
            ),
        ],
    )


def summary(found: SGDTransfer) -> str:
    """The finding and the table of recipes, as text."""
    return "\n".join([wrap(_finding(found)), "", table(_HEADER, _rows(found))])


def _finding(found: SGDTransfer) -> str:
    if max(found.joint_gain, found.pretrained_gain) < _SMALLEST_GAIN:
        curve, recipe = found.alone, "The source does not help. Train on the target alone"
    elif found.joint_gain >= found.pretrained_gain:
        curve, recipe = found.joint, f"Train jointly at a source weight of {found.best_weight:g}"
    else:
        length = count(found.best_pretrain_steps, "step")
        curve, recipe = found.pretrained, f"Pretrain for {length}, then fine-tune"
    error = number(curve.best_error, 4)
    return f"{recipe}, and stop at step {curve.best_step:,}, for a test error of {error}."


def _names(found: SGDTransfer) -> list[str]:
    pretrained = f"Pretrained for {count(found.best_pretrain_steps, 'step')}"
    return ["Target alone", f"Joint, source weight {found.best_weight:g}", pretrained]


def _rows(found: SGDTransfer) -> list[list[str]]:
    curves = (found.alone, found.joint, found.pretrained)
    gains = ("", gain(found.joint_gain), gain(found.pretrained_gain))
    return [
        [name, f"{one.best_step:,}", parts.with_error(one.best_error, one.best_error_stderr), share]
        for name, one, share in zip(_names(found), curves, gains, strict=True)
    ]


def _curves(found: SGDTransfer) -> Chart:
    curves = (found.alone, found.joint, found.pretrained)

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for name, curve, color in zip(_names(found), curves, PALETTE, strict=False):
            parts.draw_line(axes, curve, "test_error", color=color, label=name)
            axes.plot(curve.best_step, curve.best_error, "v", color=color)
        parts.draw_floor(axes, found.alone.bayes_error, "Bayes, from both tasks")
        parts.focus(axes, [curve.test_error for curve in curves], found.alone.bayes_error)
        axes.set(xlabel="Step", ylabel="Test error")
        figure.legend(loc="outside right upper")

    return Chart(draw, "The best recipe of each kind. Triangles mark the best time to stop.")


def _search(found: SGDTransfer) -> Chart:
    def draw(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, sharey=True)
        for axes, tried, name in (
            (left, found.by_weight, "Source weight in joint training"),
            (right, found.by_pretrain_steps, "Steps of pretraining"),
        ):
            used = {value: curve for value, curve in tried.items() if value}
            best, last = (
                [c.best_error for c in used.values()],
                [c.test_error[-1] for c in used.values()],
            )
            axes.plot(list(used), best, "o-", markersize=3.5, label="At the best step")
            axes.plot(list(used), last, "o-", markersize=3.5, label="At the last step")
            parts.draw_floor(axes, found.alone.best_error, "Target alone, at its best step")
            axes.set(xlabel=name, xscale="log" if used else "linear")
        left.set_ylabel("Test error")
        figure.legend(*left.get_legend_handles_labels(), loc="outside upper left", ncols=3)

    return Chart(draw, "The target's test error at every weight and length that was tried.")
