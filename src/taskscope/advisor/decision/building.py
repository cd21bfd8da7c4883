"""The one place where held-out predictions become `Advice`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from taskscope.advisor.decision.advice import Advice
from taskscope.advisor.decision.held_out import HeldOutPredictions
from taskscope.advisor.decision.recommendation import recommend
from taskscope.advisor.decision.tables import cluster_table, source_table, worth
from taskscope.core.arrays import Array, Mask
from taskscope.core.verdicts import Interval

A = TypeVar("A", bound=Advice)


def build_advice(
    result: type[A],
    held_out: HeldOutPredictions,
    *,
    names: Sequence[str],
    sizes: Array,
    margin: float,
    comparable: Mask | None = None,
    reversed_: Mask | None = None,
    **fields: Any,
) -> A:
    """`names` and `sizes` start with the target. `fields` are those of `result` that held-out
    predictions do not decide: `label`, `kind`, `model`, `sample_weight`, `warnings` and `notes`."""
    gains, count, rows = held_out.gains, len(names) - 1, int(sizes[0])
    comparable = np.ones(count, dtype=bool) if comparable is None else comparable
    reversed_ = np.zeros(count, dtype=bool) if reversed_ is None else reversed_
    sources = source_table(held_out, names[1:], sizes, comparable, reversed_, margin)
    scores = gains.scores(np.array([gains.alone, held_out.concatenated, held_out.advised]))
    gain = gains.observed_gain(held_out.advised)
    curves = np.where(comparable[:, None], gains.relative_loss(held_out.pooled_each), np.nan)
    amounts = sizes * np.r_[1.0, held_out.weights]
    return result(
        recommendation=recommend(names[0], sources, gain),
        target=names[0],
        metric=gains.metric.name,
        confidence=gains.confidence,
        margin=margin,
        rows=rows,
        sources=sources,
        clusters=cluster_table(held_out, sources, margin),
        mixture=pd.Series(amounts / amounts.sum(), pd.Index(names, name="task"), name="share"),
        scores=pd.DataFrame(scores, ["alone", "pooled", "advised"], list(Interval._fields)),
        gain=gain,
        worth=float(worth(held_out, held_out.advised[None], rows)[0]) if gain.value > 0 else 0.0,
        curves=pd.DataFrame(curves, sources.index, pd.Index(held_out.grid, name="weight")),
        uses_sources=held_out.uses_sources,
        **fields,
    )
