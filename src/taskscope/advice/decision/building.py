"""The one place where `Advice` is made, with its one sentence on what to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.analysis import Analysis
from taskscope.advice.decision.advice import Advice
from taskscope.advice.decision.tables import HeldOutPredictions, cluster_table, source_table, worth
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import in_words
from taskscope.core.verdicts import Interval, spoken

_NAMES_SHOWN = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """The figures of a piece of advice."""

    sources: pd.DataFrame
    clusters: pd.DataFrame
    scores: Array  # (alone, pooled, advised) by (value, low, high)
    gain: Interval
    worth: float
    curves: pd.DataFrame
    confirmed: bool = True


def build_advice(evidence: Decision, names: Sequence[str], sizes: Array, **fields: Any) -> Advice:
    """`names` and `sizes` start with the target. `fields` are those that the evidence does not
    decide, such as the settings, `model`, `sample_weight`, `warnings` and `notes`."""
    sources, clusters = evidence.sources, evidence.clusters
    amounts = sizes * np.r_[1.0, sources["weight"]]
    if not amounts.any():  # no label, and no source with rows
        amounts[0] = 1
    return Advice(
        recommendation=recommend(names[0], sources, evidence.gain, confirmed=evidence.confirmed),
        target=names[0],
        rows=int(sizes[0]),
        sources=sources,
        clusters=clusters.set_axis(pd.RangeIndex(1, len(clusters) + 1, name="cluster")),
        mixture=pd.Series(amounts / amounts.sum(), pd.Index(names, name="task"), name="share"),
        scores=pd.DataFrame(
            evidence.scores, ["alone", "pooled", "advised"], list(Interval._fields)
        ),
        gain=evidence.gain,
        worth=evidence.worth,
        curves=evidence.curves.rename_axis(columns="weight"),
        uses_sources=bool((sources["action"] != "drop").any()),
        confirmed=evidence.confirmed,
        **fields,
    )


def decide(
    held_out: HeldOutPredictions, analysis: Analysis, reversed_: Mask, margin: float
) -> Decision:
    """For a target with held-out rows."""
    gains, sizes, comparable = held_out.gains, analysis.sizes, analysis.problem.poolable
    sources = source_table(held_out, analysis, reversed_, margin)
    gain = Interval(*gains.gains(held_out.advised[None])[0, :3].tolist())
    kept = sizes[1:][held_out.kept]
    rows = kept.sum(keepdims=True) * kept.all()  # a fitted model's are not known
    curves = gains.relative_loss(held_out.pooled_each) / gains.relative_loss(held_out.unpooled)
    # Each curve ends at the source's `pooled_gain`, which is calibrated.
    ends = (1 - sources["pooled_gain"].to_numpy()) / np.maximum(curves[:, -1], 1e-100)
    curves = curves * ends[:, None] ** held_out.grid
    return Decision(
        sources=sources,
        clusters=cluster_table(held_out, sources, margin),
        scores=held_out.scores,
        gain=gain,
        worth=float(worth(held_out.curve, np.array([gain.value]), int(sizes[0]), rows)[0]),
        curves=pd.DataFrame(
            np.where(comparable[:, None], curves, np.nan), sources.index, held_out.grid
        ),
    )


def recommend(target: str, sources: pd.DataFrame, gain: Interval, *, confirmed: bool = True) -> str:
    """Which of `sources` to use, adapt or drop, and the advised model's `gain` if `confirmed`."""
    target = _names([spoken(target)])
    if sources.empty:
        return f"There are no sources, so the model uses {target} alone."
    ranked = sources.sort_values("gain", ascending=False, kind="stable")
    use, adapt, drop = (ranked.index[ranked["action"] == name] for name in ("use", "adapt", "drop"))
    if len(drop) == len(sources) and confirmed:
        which = _names(drop) if len(drop) <= 2 else f"all {len(drop):,} sources"
        return f"Drop {which}: no gain is expected, so the model falls back to {target} alone."
    steps = {"use {}": use, "keep {} without pooling": adapt, "drop {}": drop}
    todo = "; ".join(step.format(_names(names)) for step, names in steps.items() if len(names))
    if len(use) == len(sources) > 2:
        todo = f"use all {len(use):,} sources"
    if not confirmed:
        result = f"this rests on the sources, as {target} has too few labels to confirm it"
    elif gain.value < 0.005:
        result = "expect little or no gain"
    else:
        sure = "" if gain.low > 0 else ", though a loss is possible"
        share = f"{gain.value:.{int(gain.value < 0.0995)}%}"  # rounded as the report rounds it
        result = f"expect {share} less error than from {target} alone{sure}"
    return f"{todo[0].upper()}{todo[1:]}: {result}."


def _names(names: Sequence[str]) -> str:
    """Numbers are quoted, or "use 30, 25 and 24 other sources" would count them."""
    shown = [f"'{name}'" if name.isdecimal() else name for name in names]
    if len(shown) > _NAMES_SHOWN:
        shown[_NAMES_SHOWN - 1 :] = [f"{len(shown) - _NAMES_SHOWN + 1:,} other sources"]
    return in_words(shown)
