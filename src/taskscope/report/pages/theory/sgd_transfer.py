"""The page of the best way to use a source under SGD."""

from taskscope.report.charts import GUIDE, PALETTE, Axes, Figure
from taskscope.report.numbers import count, gain, number
from taskscope.report.page import Page
from taskscope.report.pages.theory.sgd import draw_line, facts, finish_errors, method, with_error
from taskscope.theory.sgd.curve import SGDCurve
from taskscope.theory.sgd.transfer import SGDTransfer

_SMALLEST_GAIN = 0.001


def page(found: SGDTransfer) -> Page:
    """Each recipe's best error and gain, its learning curve, and the search over source use."""
    recipes = {
        "Target alone": found.alone,
        f"Joint, source weight {found.best_weight:g}": found.joint,
        f"Pretrained for {count(found.best_pretrain_steps, 'step')}": found.pretrained,
    }
    gains = "", gain(found.joint_gain), gain(found.pretrained_gain)
    rows = [
        [name, f"{one.best_step:,}", with_error(one.best_error, one.best_error_stderr), share]
        for (name, one), share in zip(recipes.items(), gains, strict=True)
    ]
    page = Page("Transfer under SGD", _lead(found), facts(found.alone.settings))
    caption = "Each recipe at its best time to stop, with standard errors. Positive gains are good."
    page.table(["recipe", "stop at step", "test error", "gain"], rows, caption, printed=True)
    caption = "The best recipe of each kind. Triangles mark the best time to stop."
    page.section("The target's error over time").chart(caption, _draw_curves, found, recipes)
    caption = "The target's test error at every weight and length that was tried."
    page.section("How much of the source").panels(caption, _draw_search, found)
    method(page, found.alone, ["task_weights"])
    return page


def _lead(found: SGDTransfer) -> str:
    if max(found.joint_gain, found.pretrained_gain) < _SMALLEST_GAIN:
        curve, recipe = found.alone, "The source does not help. Train on the target alone"
    elif found.joint_gain >= found.pretrained_gain:
        curve, recipe = found.joint, f"Train jointly at a source weight of {found.best_weight:g}"
    else:
        length = count(found.best_pretrain_steps, "step")
        curve, recipe = found.pretrained, f"Pretrain for {length}, then fine-tune"
    error = number(curve.best_error, 4)
    return f"{recipe}, and stop at step {curve.best_step:,}, for a test error of {error}."


def _draw_curves(axes: Axes, found: SGDTransfer, recipes: dict[str, SGDCurve]) -> None:
    for (name, curve), color in zip(recipes.items(), PALETTE, strict=False):
        draw_line(axes, curve, color, name)
        axes.plot(curve.best_step, curve.best_error, "v", color=color)
    errors = [curve.test_error for curve in recipes.values()]
    finish_errors(axes, errors, found.alone.bayes_error, "Bayes, from both tasks")


def _draw_search(figure: Figure, found: SGDTransfer) -> None:
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, tried, name in (
        (left, found.by_weight, "Source weight in joint training"),
        (right, found.by_pretrain_steps, "Steps of pretraining"),
    ):
        used = {value: curve for value, curve in tried.items() if value}
        best = [c.best_error for c in used.values()]
        last = [c.test_error[-1] for c in used.values()]
        axes.plot(list(used), best, "o-", markersize=3.5, label="At the best step")
        axes.plot(list(used), last, "o-", markersize=3.5, label="At the last step")
        axes.axhline(found.alone.best_error, label="Target alone, at its best step", **GUIDE)
        axes.set(xlabel=name, xscale="log" if used else "linear")
    left.set_ylabel("Test error")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper left", ncols=3)
