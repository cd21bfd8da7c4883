"""The model card's sections of the reports of `advise` and `evaluate`."""

from typing import Any

from taskscope.advice.card.result import Formula, ModelCard
from taskscope.advice.decision.advice import Advice
from taskscope.report.cells import Noted, Rows, Scale, Show, ranged
from taskscope.report.numbers import compact, count, gain, number, percent, span
from taskscope.report.page import Page
from taskscope.report.pages.advice import advice_words as words
from taskscope.report.pages.advice import card_charts as charts
from taskscope.report.terminal import shorten

_MOST_COLUMNS, _CLOSE = 12, 0.8
_METRICS = {
    "auc": ("AUC", "how often two rows of different classes are ranked right; 1 is best"),
    "brier": ("Brier score", "the squared error of the probabilities; 0 is best"),
    "log_loss": ("Log loss", "large when what happened was called unlikely; 0 is best"),
    "accuracy": ("Accuracy", "the share of right predictions; 1 is best"),
    "rmse": ("Root mean squared error", "a typical miss, counting large ones more; 0 is best"),
    "mae": ("Mean absolute error", "the average miss; 0 is best"),
    "r2": ("R²", "the share of the variance that is explained; 1 is best"),
    "rps": ("Ranked probability score", "counts a far grade as a worse miss; 0 is best"),
    "concordance": ("Concordance", "how often two rows' events are ordered right; 1 is best"),
    "integrated_brier": ("Integrated Brier score", "the squared error of the curves; 0 is best"),
}
_CALIBRATION = {
    "slope": ("Calibration slope", "1 is best; under 1, predictions are too extreme"),
    "intercept": ("Calibration intercept", "0 is best; over 0, predictions are too low"),
}


def write(page: Page, advice: Advice, card: ModelCard) -> None:
    """The model card, and what the model relies on."""
    page.section("Model card").text(_in_brief(advice, card))
    caption = f"Beneath each value is its {words.level(advice)} interval."
    if not advice.confirmed:
        caption += " The trivial model is a constant. Sources stood in for the target."
    if "mae" in card.metrics.index and advice.kind == "ordinal":
        caption += " The absolute error counts grades."
    metrics(page, card, caption)
    charts.checks(page, advice, card)
    rows = [
        [*map(percent, one[:5]), f"{one.net_benefit:.3f}", f"{one.net_benefit_of_all:.3f}"]
        for one in card.thresholds.itertuples()
    ]
    header = ["Threshold", "Flagged", "Recall", "Specificity", "Precision", "Net benefit"]
    caption = (
        f"A row is flagged if its probability of {charts.positive(card)} reaches the threshold. "
        "Net benefit is right flags per row, less wrong ones weighed by the threshold's odds."
    )
    page.folded("What each threshold would do").table([*header, "Of flagging all"], rows, caption)
    page.notes(card.notes)

    _importance(page.section("What the model relies on"), advice, card)
    if len(card.effects):
        charts.effects(page, advice, card)
        _effects(page, advice, card)
    if card.formula:
        _formula(page, card.formula)


def metrics(page: Page, card: ModelCard, caption: str) -> None:
    """The metrics and the calibration, each with its interval and beside a trivial model."""

    def row(names: tuple[str, str], score: Any, trivial: str) -> list[Noted | str]:
        return [Noted(*names), ranged(score.value, score.low, score.high), trivial]

    scores = card.metrics.dropna(subset="value").itertuples()
    rows = [row(named(one.Index), one, number(one.trivial)) for one in scores]
    rows += [row(_CALIBRATION[one.Index], one, "") for one in card.calibration.itertuples()]
    page.table(["Metric", "This model", "Trivial model"], rows, caption)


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


def named(metric: str) -> tuple[str, str]:
    """A metric's title and meaning."""
    return _METRICS.get(metric, (metric.replace("_", " ").capitalize(), "0 is best"))


def _in_brief(advice: Advice, card: ModelCard) -> str:
    """The metric that is easiest to picture, in a sentence."""
    unit = {"ordinal": " grades", "share": " in the share"}.get(advice.kind, "")
    sentences: dict[str, tuple[str, Show]] = {
        "mae": ("a prediction misses by {}" + unit + " on average", compact),
        "concordance": ("the model tells whose event comes first in {} of pairs", percent),
        "accuracy": ("the likeliest class is right {} of the time", percent),
    }
    for name, (text, show) in sentences.items():
        if name in card.metrics.dropna().index:
            ours, trivial = map(show, card.metrics.loc[name, ["value", "trivial"]])
            baseline = f"A trivial model, which ignores every column, gets {trivial}."
            return f"On unseen rows, {text.format(ours)}. {baseline}"
    return ""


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
