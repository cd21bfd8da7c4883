"""What the pages about an `Advice` all say alike."""

import math

import pandas as pd

from taskscope.advice.decision.advice import Advice
from taskscope.advice.forecast import Forecast
from taskscope.report.cells import Badge, Noted, Tone
from taskscope.report.numbers import MISSING, gain, percent, span

HIGHER_IS_BETTER = ("auc", "accuracy")

# Each metric's name, and what it measures.
_METRICS = {
    "mse": ("mean squared error", "the average squared miss"),
    "rmse": ("root mean squared error", "a typical miss, counting large ones more"),
    "mae": ("mean absolute error", "the average miss"),
    "r2": ("R²", "the share of the variance that is explained"),
    "brier": ("Brier score", "the squared error of the probabilities"),
    "log_loss": ("log loss", "large when what happened was called unlikely"),
    "auc": ("AUC", "how often two rows of different classes are ranked right"),
    "accuracy": ("accuracy", "the share of right predictions"),
    "poisson_deviance": ("Poisson deviance", "a squared miss that allows more for larger counts"),
    "tweedie_deviance": ("Tweedie deviance", "a squared miss that allows more for larger amounts"),
    "binomial_deviance": ("binomial deviance", "a squared miss that allows less near 0 and 1"),
    "gamma_deviance": ("gamma deviance", "about the squared miss as a share of the prediction"),
    "rps": ("ranked probability score", "the Brier score of passing each grade, averaged"),
    "concordance": ("concordance", "how often two rows' events are ordered right"),
    "integrated_brier": ("integrated Brier score", "the squared error of the curves, over time"),
    "slope": ("calibration slope", "under 1, predictions are too extreme"),
    "intercept": ("calibration intercept", "over 0, more is observed than expected"),
}
_VERDICTS = ("helps", "unclear", "negligible", "hurts")  # from the most to the least useful
ACTIONS = ("use", "adapt", "drop")
_UNLIKELY, _LIKELY = 0.35, 0.65
_LIKELIHOODS = (
    (0.1, "very unlikely"),
    (_UNLIKELY, "unlikely"),
    (_LIKELY, "about even"),
    (0.9, "likely"),
    (math.inf, "very likely"),
)


def metric_name(advice: Advice | Forecast) -> str:
    """The advice's metric in words, such as "mean squared error"."""
    return _METRICS.get(advice.metric, [advice.metric])[0]


def metric_meaning(advice: Advice) -> str:
    """What the error is, in a sentence."""
    start = "1 minus the" if advice.metric in HIGHER_IS_BETTER else "The"
    return f"{start} {', which is '.join(_METRICS.get(advice.metric, [advice.metric]))}."


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, this leaves names such as AUC as they are."""
    return text[0].upper() + text[1:]


def named(metric: str) -> Noted:
    """A metric's title over its meaning."""
    name, meaning = _METRICS.get(metric, (metric.replace("_", " "), "a loss"))
    best = int(metric in (*HIGHER_IS_BETTER, "r2", "concordance", "slope"))
    return Noted(capitalized(name), f"{meaning}; {best} is best")


def score_scale(metric: str, model: object) -> float:
    """Results sum the Brier score over both of two classes. Pages count only one."""
    return 0.5 if metric == "brier" and len(getattr(model, "classes_", ())) == 2 else 1


def direction(advice: Advice | Forecast) -> str:
    """Whether higher or lower is better in the advice's metric, as a phrase."""
    return f"{'higher' if advice.metric in HIGHER_IS_BETTER else 'lower'} is better"


def pooled_gain(advice: Advice) -> float:
    """The gain of all tables stacked over the target alone."""
    alone, pooled = advice.scores.loc[["alone", "pooled"], "value"]
    if advice.metric in HIGHER_IS_BETTER:
        alone, pooled = 1 - alone, 1 - pooled
    return float(1 - pooled / alone) if alone > 0 else math.nan


def error_change(gain: float) -> str:
    """A gain without its sign convention: 12% less error, 40% more error, 21x the error."""
    if not math.isfinite(gain):
        return MISSING
    if percent(gain) == "0%":
        return "the same error"
    if gain <= -2:
        return f"{1 - gain:{',.0f' if gain <= -9 else '.1f'}}x the error"
    return f"{percent(abs(gain))} {'less' if gain > 0 else 'more'} error"


def gain_range(low: float, high: float) -> str:
    """A lower end of over ten times the error says only that there is none."""
    if low == high:
        return "exactly"
    return f"at most {gain(high)}" if low < -10 else span(low, high, gain)


def gain_cell(value: float, low: float, high: float) -> Noted:
    return Noted(gain(value), gain_range(low, high))


def label_count(labels: float) -> str:
    """An estimated number of labels, to the two digits that it deserves."""
    if math.isnan(labels):
        return MISSING
    if labels >= 1e6:
        return "very many"
    return "0" if labels < 0.5 else f"about {float(f'{labels:.2g}'):,.0f}"


def likelihood_word(chance: float) -> str:
    """A probability in words, from "very unlikely" to "very likely"; empty for NaN."""
    return next((word for below, word in _LIKELIHOODS if round(chance, 2) < below), "")


def action_badge(action: str, chance: float) -> Badge:
    """Green or red only where the chance speaks for the action, and amber where it is even."""
    chance = round(chance, 2)  # as it is shown
    tone: Tone = "caution" if _UNLIKELY <= chance < _LIKELY else "neutral"
    if chance < _UNLIKELY if action == "drop" else chance >= _LIKELY:
        tone = "bad" if action == "drop" else "good"
    return Badge(action, tone)


def action_tally(sources: pd.DataFrame) -> str:
    """Such as: use 12, drop 3."""
    counts = sources["action"].value_counts()
    return ", ".join(f"{action} {counts[action]:,}" for action in ACTIONS if action in counts)


def extremes(sources: pd.DataFrame, most: int) -> pd.DataFrame:
    """The sources from the most helpful to the most harmful. Of more than `most`, only the best,
    and the worst of those that hurt."""
    order = sources.assign(
        rank=[_VERDICTS.index(verdict) for verdict in sources["verdict"]],
        merit=sources["gain"].where(sources["verdict"] != "hurts", sources["pooled_gain"]),
    )
    sources = order.sort_values(["rank", "merit"], ascending=[True, False])[sources.columns]
    if len(sources) <= most:
        return sources
    worst = min(int((sources["verdict"] == "hurts").sum()), most // 3)
    return sources.iloc[[*range(most - worst), *range(len(sources) - worst, len(sources))]]
