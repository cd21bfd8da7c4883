"""The tables of advice for a target whose labels can confirm nothing.

Each figure is a prediction for a new site, from the sources that stood in for the target: Student's
prediction interval on the logarithms of their losses. A gain is over a constant prediction.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from taskscope.advisor.averaging.few_labels import Roles
from taskscope.advisor.decision.building import Decision
from taskscope.advisor.decision.tables import CLUSTER_COLUMNS, SOURCE_COLUMNS
from taskscope.advisor.likelihoods.metrics import Metric
from taskscope.advisor.sources.summary import SourceSummaries
from taskscope.advisor.validation.new_site import SiteLosses
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice
from taskscope.core.verdicts import Interval, spoken
from taskscope.data.remarks import counted

_LEAST_SPREAD = 0.03  # of sites' log losses: two can agree by chance


def decide_unconfirmed(
    losses: SiteLosses,
    summaries: SourceSummaries,
    names: Sequence[str],
    sizes: Array,
    has_rows: Mask,
    metric: Metric,
    confidence: float,
    margin: float,
) -> Decision:
    """`names` and `sizes` are the sources'."""

    def predicted(values: Array) -> tuple[Interval, float]:
        """The interval, and the chance of a value under 1 - margin."""
        logs = np.log(np.maximum(values[np.isfinite(values)], 1e-100))
        if len(logs) < 2:
            return Interval(float(np.exp(logs[0])) if len(logs) else np.nan, np.nan, np.nan), np.nan
        error = np.hypot(logs.std(ddof=1), _LEAST_SPREAD) * np.sqrt(1 + 1 / len(logs))
        reach = min(stdtrit(len(logs) - 1, (1 + confidence) / 2) * error, 50)
        chance = stdtr(len(logs) - 1, (np.log1p(-margin) - logs.mean()) / error)
        return Interval(*np.exp(logs.mean() + np.array([0, -reach, reach])).tolist()), float(chance)

    def gain(values: Array) -> list[float]:
        ratio, chance = predicted(values / np.maximum(losses.constant, 1e-100))
        return [1 - ratio.value, 1 - ratio.high, 1 - ratio.low, chance]

    def score(values: Array) -> Array:
        found = np.minimum(predicted(values)[0], metric.most)
        return np.maximum(1 - found[[0, 2, 1]], 0) if metric.is_share else found

    roles, index = Roles.of(summaries), pd.Index(names, name="source", dtype="str")
    weights = (roles.followed & has_rows).astype(float)
    actions = np.select([weights > 0, roles.followed | roles.recoded], ["use", "adapt"], "drop")
    sources = pd.DataFrame(
        list(map(gain, losses.with_each)), index, ["gain", "low", "high", "chance"]
    )
    sources = sources.assign(rows=sizes, verdict="unclear", weight=weights, action=actions)
    clusters = [
        [tuple(index[own]), sizes[own].sum(), *gain(values), "unclear"]
        for found, values in zip(summaries.clusters, losses.with_cluster, strict=True)
        if len(own := list(found.cluster.agreeing)) > 1
    ]
    return Decision(
        metric=metric.name,
        confidence=confidence,
        margin=margin,
        sources=sources.reindex(columns=SOURCE_COLUMNS),
        clusters=pd.DataFrame(clusters, columns=CLUSTER_COLUMNS),
        scores=np.array([score(one) for one in (losses.constant, losses.stacked, losses.advised)]),
        gain=Interval(*gain(losses.advised)[:3]),
        worth=0.0,
        curves=pd.DataFrame(np.nan, index, [0.0, 1.0]),
        confirmed=False,
    )


def unconfirmed_warning(name: str, labels: int, sites: int, decision: Decision) -> Notice:
    """Where the figures come from, given how many sources stood in for the target."""
    value, low, high = decision.scores[-1]
    if sites > 1:
        origin = (
            f"Treating each of {sites} sources in turn as the new site, expect {decision.metric} "
            f"{value:.3g} ({low:.3g} to {high:.3g})."
        )
    elif sites:
        origin = (
            f"With a single source to try, there is no range for a new site. That source's own "
            f"{decision.metric} is {value:.3g}, and a new site's is usually worse."
        )
    else:
        origin = "No source has rows to stand in for it, so there is no expected loss and no range."
    has = counted(labels, "label") if labels else "no labels"
    alike = ", all alike" * (labels >= 5)
    message = (
        f"{spoken(name)} has {has}{alike}, so it has not confirmed this advice, and nothing can be "
        f"forecast. {origin} Label more rows to get verdicts."
    )
    return Notice("unconfirmed", name, message)
