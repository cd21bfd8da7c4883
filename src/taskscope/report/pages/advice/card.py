"""The model card's sections of the reports of `advise` and `evaluate`."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

from taskscope.advice.card.result import Formula, ModelCard
from taskscope.advice.decision.advice import Advice
from taskscope.advice.evaluating import Evaluation
from taskscope.report.cells import Noted, Rows, Scale, Show, ranged
from taskscope.report.charts import BAND, GUIDE, Axes, Figure
from taskscope.report.numbers import compact, count, gain, level, number, percent, span
from taskscope.report.page import Page
from taskscope.report.pages.advice import advice_words as words
from taskscope.report.terminal import shorten

_MOST_COLUMNS, _CLOSE = 12, 0.8
_CHARTED, _MOST_CURVES, _FEW_VALUES = 4, 6, 6
_OUTPUTS = {
    "mean": "Predicted {0}",
    "rate": "Predicted rate",
    "mean time": "Time without the event",
    "mean grade": "Mean grade, from 1",
}
_RISK_COLORS = {"low": "#2463a6", "middle": "#b07a0c", "high": "#c2372e", "all": "#2463a6"}


def write(page: Page, advice: Advice, card: ModelCard) -> None:
    """The model card, and what the model relies on."""
    caption = f"On unseen rows, with {level(advice.confidence)} intervals."
    caption += " A trivial model is constant."
    if not advice.confirmed:
        caption += " Sources stood in for the target."
    if "mae" in card.metrics.index and advice.kind == "ordinal":
        caption += " The absolute error counts grades."
    metrics(page.section("Model card"), card, caption)
    checks(page, advice, card)
    rows = [
        [*map(percent, one[:5]), f"{one.net_benefit:.3f}", f"{one.net_benefit_of_all:.3f}"]
        for one in card.thresholds.itertuples()
    ]
    header = ["Threshold", "Flagged", "Recall", "Specificity", "Precision", "Net benefit"]
    caption = (
        f"A row is flagged if its probability of {positive(card)} reaches the threshold. "
        "Net benefit is right flags per row, less wrong ones weighed by the threshold's odds."
    )
    page.folded("What each threshold would do").table([*header, "Of flagging all"], rows, caption)
    page.notes(card.notes)

    _importance(page.section("What the model relies on"), advice, card)
    if len(card.effects):
        effects(page, advice, card)
        _effects(page, advice, card)
    if card.formula:
        _formula(page, card.formula)


def metrics(page: Page, card: ModelCard, caption: str) -> None:
    """The metrics and the calibration, each with its interval and beside a trivial model."""
    scores = [*card.metrics.dropna(subset="value").itertuples(), *card.calibration.itertuples()]
    rows: Rows = []
    for one in scores:
        trivial = number(one.trivial) if one.Index in card.metrics.index else ""
        rows.append([words.named(one.Index), ranged(one.value, one.low, one.high), trivial])
    header = "Metric", Noted("This model", "interval"), "Trivial model"
    page.table(header, rows, caption, printed=True)


def provenance(page: Page, advice: Advice) -> None:
    """The version, seed, options and input hashes, folded away, if they were recorded."""
    if origin := advice.provenance:
        folded = page.section().folded("How this was made")
        given = ", ".join(f"{name}={value!r}" for name, value in origin["options"].items())
        folded.terms(
            {"taskscope": origin["version"], "Seed": str(origin["seed"]), "Options": given}
        )
        hashes = [[shorten(name, 40), digest[:16]] for name, digest in origin["inputs"].items()]
        folded.table(["Input", "Hash"], hashes, "The first digits of the SHA-256 of its values.")


def _importance(page: Page, advice: Advice, card: ModelCard) -> None:
    """As shares of the held-out loss, if that is above 0."""
    shown, name = card.importance.dropna().head(_MOST_COLUMNS), card.importance_metric
    if shown.empty:
        return
    show: Show = compact
    values = card.metrics["value"]
    loss = values["rmse"] ** 2 if name == "mse" else values[name]
    if loss > 0:
        shown, show = shown / (loss / words.score_scale(str(name), advice.model)), gain
    scale = Scale(min(shown["low"].min(), 0), max(shown["high"].max(), 0), show)
    rows: Rows = [
        [shorten(column, 40), scale.whisker(value, low, high, "good" if low > 0 else "neutral")]
        for column, value, low, high in shown.itertuples()
    ]
    caption = (
        "How much worse predictions for unseen rows get when a column's values are shuffled. "
        "Columns with the same information can each look unimportant, and none need be a cause."
    )
    if hidden := len(card.importance) - len(shown):
        caption += f" advice.json has {count(hidden, 'more column')}."
    page.table(["Column", "Rise in error when shuffled"], rows, caption, cards=True)


def _effects(page: Page, advice: Advice, card: ModelCard) -> None:
    forms = {column.name: column.form for column in advice.model._encoder.schema}
    steps, rows = {"number": "one more", "date": "a day later", "flag": "yes"}, []
    shown = card.effects[card.effects["effect"] != 0]
    for one in shown.drop_duplicates(["column", "output", "effect"]).head(60).itertuples():
        change = steps.get(forms[one.column], shorten(one.value, 30))
        words_ = shorten(one.column, 30), change, shorten(one.output, 24)
        rows.append([*words_, number(one.effect), span(one.low, one.high)])
    caption = (
        "How the average prediction changes. A level is set against the commonest one. "
        "None of these need be a cause."
    )
    header = ["Column", "Change", "Output", "Effect", "Interval"]
    page.folded("Each column's average effect").table(header, rows, caption)


def _formula(page: Page, formula: Formula) -> None:
    table = formula.coefficients
    rows = [
        [shorten(term, 70), *(number(value, 4) for value in values)]
        for term, *values in table.itertuples()
    ]
    text = (
        f"A linear formula of {count(len(table) - 1, 'term')} reproduces "
        f"{percent(max(formula.fidelity, 0))} of the variance of the model's output."
    )
    if formula.fidelity < _CLOSE:
        text += " That is too little for it to stand in for the model."
    caption = "Multiply each term by its coefficient, and add. A term in brackets is 1 or 0."
    header = ["Term", *(shorten(name, 30) for name in table.columns)]
    page.text(text)
    page.folded("The formula").table(header, rows, caption)


def checks(page: Page, advice: Advice | Evaluation, card: ModelCard) -> None:
    """Calibration, and beside it what suits the kind of label."""
    if card.reliability.empty:
        return
    _calibration(page, advice, card)
    if len(card.roc):
        _ranking(page, card)
    elif len(card.residuals):
        _residuals(page, card.residuals)
    elif len(card.risk_groups):
        _risk_groups(page, advice.label, card.risk_groups)


def effects(page: Page, advice: Advice, card: ModelCard) -> None:
    """A chart of the prediction against the first columns in `card.effects`, on one scale."""
    shown = card.effects[card.effects["column"].isin(card.effects["column"].unique()[:_CHARTED])]
    values = shown["prediction"]
    room = 0.08 * (values.max() - values.min()) or 1
    limits = values.min() - room, values.max() + room
    for name, curves in shown.groupby("column", sort=False):
        _effect(page, advice, shorten(name, 30), curves, limits)


def positive(card: ModelCard) -> str:
    """The name of the positive class, shortened and in quotes."""
    return f"“{shorten(str(card.positive), 30)}”"


def _chart(
    page: Page, draw: Callable[[Axes], None], caption: str, height: float = 3.0, **margins: float
) -> None:
    def framed(figure: Figure) -> None:
        # Fixed margins and few ticks: a fitted layout would double the time of saving.
        figure.set_layout_engine("none")
        usual = {"left": 0.18, "right": 0.96, "bottom": 0.5 / height, "top": 1 - 0.27 / height}
        axes = figure.subplots(gridspec_kw=usual | margins)
        axes.locator_params(nbins=5)
        draw(axes)
        for axis in (axes.xaxis, axes.yaxis):
            _without_offset(axis)

    page.half().panels(caption, framed, height=height)


def _without_offset(axis: Any) -> None:
    """Write 180k, since matplotlib's common factor would take the title's place."""
    from matplotlib import ticker

    if isinstance(formatter := axis.get_major_formatter(), ticker.ScalarFormatter):
        formatter.set_useOffset(False)
        size = max(map(abs, axis.get_view_interval()))
        if 1e4 <= size < 1e15:
            power = int(math.log10(size) // 3)
            axis.set_major_formatter(
                lambda tick, _: f"{tick / 1000**power:.9g}{' kMBT'[power]}" if tick else "0"
            )
        elif not 1e-3 < size < 1e4:
            axis.set_major_formatter(lambda tick, _: f"{tick:.3g}")


def _calibration(page: Page, advice: Advice | Evaluation, card: ModelCard) -> None:
    bins, what = card.reliability, f"mean of {shorten(advice.label, 30)}"
    numbers = advice.kind in ("regression", "count", "positive", "share")
    if len(card.roc):
        what = f"probability of {positive(card)}"
    elif len(card.risk_groups):
        what = f"probability of the event by {number(bins['time'].max())}"
    elif advice.kind == "ordinal":
        what = "probability of passing a grade"
    elif advice.kind == "classification":
        what = "probability that the likeliest class is right"

    def draw(axes: Axes) -> None:
        ends = [bins["predicted"].min(), bins["predicted"].max()]
        ends = ends if numbers else [0, min(1.1 * ends[1], 1)]
        axes.plot(ends, ends, **GUIDE)
        axes.vlines(bins["predicted"], bins["low"], bins["high"], linewidth=1.2)
        axes.plot(bins["predicted"], bins["observed"], "o")
        axes.set(title="Calibration", xlabel="Predicted", ylabel="Observed")

    _chart(page, draw, f"The {what}, for rows grouped by prediction. Dots should be near the line.")


def _ranking(page: Page, card: ModelCard) -> None:
    roc, table = card.roc, card.thresholds

    def receiver(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], **GUIDE)
        axes.plot([0, *roc["false_positive_rate"]], [0, *roc["recall"]])
        axes.set(title="ROC", xlabel="False positive rate", ylabel="Recall")

    def precision(axes: Axes) -> None:
        axes.axhline(roc["precision"].iloc[-1], **GUIDE)
        axes.step([0, *roc["recall"]], [roc["precision"].iloc[0], *roc["precision"]], where="pre")
        axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))

    def benefit(axes: Axes) -> None:
        top = 1.1 * roc["precision"].iloc[-1] or 1
        axes.plot(table["net_benefit"], label="This model")
        axes.plot(table["net_benefit_of_all"], label="Flag all")
        axes.axhline(0, label="Flag none", **GUIDE)
        axes.set(title="Net benefit", xlabel="Threshold", ylim=(-0.25 * top, top))
        axes.legend(loc="upper right")

    _chart(page, receiver, f"Finding {positive(card)}, at every threshold. The line is chance.")
    _chart(page, precision, "Of the flagged rows, the share that is right. The line is chance.")
    _chart(page, benefit, "The model is worth using at thresholds where it lies above both others.")


def _residuals(page: Page, bins: pd.DataFrame) -> None:
    """From bins, since a point for each row would put the target's labels into the report."""

    def draw(axes: Axes) -> None:
        axes.axhline(0, **GUIDE)
        axes.fill_between(bins["predicted"], bins["low"], bins["high"], **BAND)
        axes.plot(bins["predicted"], bins["median"], "o-")
        axes.set(title="Residuals", xlabel="Predicted", ylabel="Label minus prediction")

    _chart(page, draw, "The typical miss, and a band that holds 90% of the misses.")


def _risk_groups(page: Page, label: str, groups: pd.DataFrame) -> None:
    def draw(axes: Axes) -> None:
        for name, own in groups.groupby("group", sort=False):
            times, title = [0, *own["time"]], f"{name} risk" if name != "all" else name
            color = _RISK_COLORS[name]
            axes.plot(times, [1, *own["predicted"]], label=title, color=color)
            axes.plot(own["time"], own["observed"], "o", color=color, markersize=3)
            axes.fill_between(own["time"], own["low"], own["high"], color=color, alpha=0.1, lw=0)
        axes.set(title="Risk groups", xlabel=shorten(label, 30), ylabel="Without the event")
        axes.set_ylim(0, 1.03)
        axes.legend()

    caption = "Lines are predicted. Dots and bands are observed (Kaplan-Meier or Aalen-Johansen)."
    _chart(page, draw, caption)


def _effect(
    page: Page, advice: Advice, name: str, curves: pd.DataFrame, limits: tuple[float, float]
) -> None:
    """Words go down the side, where there is room for them."""
    moves = curves.groupby("output", sort=False)["prediction"].std().nlargest(_MOST_CURVES)
    values = list(curves["value"].unique())
    worded, several = isinstance(values[0], str), len(moves) > 1
    output = moves.index[0]
    what = "Probability" if several else _OUTPUTS.get(output, "Probability of {1}")
    what = what.format(shorten(advice.label, 14), f"“{shorten(output[2:-1], 10)}”")

    def draw(axes: Axes) -> None:
        for output, own in curves[curves["output"].isin(moves.index)].groupby("output", sort=False):
            label = " " + shorten(output[2:-1], 10)  # a legend leaves out what starts with _
            if worded:
                places = [values.index(value) for value in own["value"]]
                axes.plot(own["prediction"], places, "o", label=label)
            else:
                style = "o-" if len(own) < _FEW_VALUES else "-"
                axes.plot(own["value"].astype(float), own["prediction"], style, label=label)
        if worded:
            step = len(values) // 8 + 1
            axes.set_yticks(range(0, len(values), step), [shorten(v, 18) for v in values[::step]])
            axes.set(xlim=limits, ylim=(len(values) - 0.5, -0.5), xlabel=what)
            axes.locator_params("x", nbins=3 if several else 4)
        else:
            axes.set(ylim=limits, ylabel=what, xlabel=name)
            if all(float(value).is_integer() for value in values):
                axes.locator_params("x", integer=True, steps=[1, 2, 5, 10])
        axes.set_title(name)
        if several:
            axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), handlelength=0.8)

    longest = min(max(map(len, values)), 18) if worded else 0
    margins = {"left": max(0.18, 0.05 + 0.019 * longest), "right": 0.74 if several else 0.96}
    caption = f"The average prediction if every row had this {name}."
    _chart(page, draw, caption, 2.3, **margins)
