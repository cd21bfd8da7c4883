"""What more labels of the target would do: today's loss, carried along the posterior's curve.

The posterior says which share of today's loss is noise, and both curves fall toward it. The
spectrum of the target's prior covariance gives their shape (Sollich and Halees, 2002). The ranges
take the score's interval at the advice's confidence, and odds of noise that are four times higher
or lower.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.decision.building import Decision
from taskscope.advice.decision.tables import HeldOutPredictions
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice, notices
from taskscope.core.plain import Result
from taskscope.engine.sample import Sample

FORECAST_FORMAT = 2
_MULTIPLES = np.array([1, 2, 3, 4, 5, 7, 10])
_ODDS = np.array([1, 1 / 4, 4])  # the share of the loss that is not noise is known this roughly
_FEW_ROWS, _FEW_OF_A_CLASS = 50, 10
_HEAVY_SHARE = 0.4  # of the sum of squares, in the largest 5% of rows; 0.28 for normal values


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecast(Result):
    """What more labels of the target would do. Every `x` has `x_low` and `x_high`.

    Attributes
    ----------
    target
        A row per `multiple` of the target's labels, from 1 to 10: its `rows`, and the score of the
        model of the target `alone` and of the `advised` one, in the metric's units.
        `alone_change` and `advised_change` are the relative falls in their losses from today's.
    caveats
        The assumptions that these data break.
    """

    _page = "advice.forecast"

    metric: str
    confidence: float
    margin: float
    target: pd.DataFrame
    caveats: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        table = self.target.reset_index().to_dict("records")
        return self._plain(format=FORECAST_FORMAT, target=table)

    def __repr__(self) -> str:
        return f"Forecast of {self.metric}\n{self.target[['rows', 'alone', 'advised']]}"


def make_forecast(
    decision: Decision, held_out: HeldOutPredictions, target: Sample, margin: float, estimator: Any
) -> Forecast:
    """Both models fall toward the same noise, and the advised one starts closer to it."""
    metric, leverage = held_out.gains.metric, held_out.gains.labels.leverage
    gain = max(decision.gain.value, 0)
    advised = _ODDS * leverage / (1 + (_ODDS - 1) * leverage)
    columns: dict[str, Array] = {"rows": len(target) * _MULTIPLES}
    alone, advised = (
        np.array([replace(held_out.curve, excess=one).losses(_MULTIPLES) for one in excess])
        for excess in (1 - (1 - advised) * (1 - gain), advised)
    )
    advised = np.minimum(advised, alone / (1 - gain))
    today = decision.scores[2] if not metric.is_share else 1 - decision.scores[2, [0, 2, 1]]
    for name, kept, start in (("alone", alone, today / (1 - gain)), ("advised", advised, today)):
        kept = kept ** (metric.power or 1)
        losses = start[:, None] * kept[[0, 2, 1]]
        shares = np.maximum(1 - losses[[0, 2, 1]], 0)
        values = shares if metric.is_share else np.minimum(losses, metric.most)
        for end, value, change in zip(("", "_low", "_high"), values, 1 - kept, strict=True):
            columns |= {name + end: value, f"{name}_change{end}": change}
    return Forecast(
        metric=metric.name,
        confidence=held_out.gains.confidence,
        margin=margin,
        target=pd.DataFrame(columns, pd.Index(_MULTIPLES, name="multiple")),
        caveats=_caveats(target, metric.name, estimator is not None),
    )


def _caveats(target: Sample, metric: str, own_estimator: bool) -> tuple[Notice, ...]:
    counts, has_classes = target.responses.sum(axis=0), target.likelihood.kind == "classification"
    rarest = counts[counts > 0].min() if has_classes else np.inf
    subject = "classes" if has_classes else "absolute error" if metric == "mae" else metric
    grouped = target.groups is not None and len(np.unique(target.groups)) < 0.9 * len(target)
    parts = [target.rows.table] if has_classes else [target.rows.table, target.responses]
    squares = [np.sort(((one - one.mean(axis=0)) ** 2).sum(axis=1)) for one in parts]
    heavy = [one[len(one) - len(one) // 20 :].sum() > _HEAVY_SHARE * one.sum() for one in squares]
    texts = {
        "few_rows": len(target) < _FEW_ROWS
        and f"{len(target)} labeled rows say little about today's error, and the forecast inherits "
        "that. The changes are surer than the levels.",
        "rare_class": rarest < _FEW_OF_A_CLASS
        and f"The rarest class has {rarest:.0f} of the target's rows, so its share and what can be "
        "learned about it are both uncertain.",
        "not_squared_error": metric != "mse"
        and f"The curve is that of the squared error of numbers. For {subject} it is a guide.",
        "own_estimator": own_estimator
        and "The forecast starts from your estimator's scores, but follows the learning curve of "
        "our model. Yours may learn faster or level off sooner.",
        "dependent_rows": (grouped or target.times is not None)
        and "The curve takes rows to be independent, and these share groups or follow in time. "
        "More rows of the same people or the same period will bring less than forecast.",
        "heavy_tails": any(heavy)
        and "A few extreme rows dominate the target's features or labels. The curve assumes none "
        "does, so the real error may be higher and less steady.",
    }
    return notices(texts)
