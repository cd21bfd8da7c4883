"""What a search of mixtures advises, and how far its runs can be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from taskscope.core.arrays import Array
from taskscope.core.display import display
from taskscope.core.errors import Notice, listing, notices
from taskscope.core.plain import Result
from taskscope.core.verdicts import Interval, verdict

if TYPE_CHECKING:
    from taskscope.planning.mixtures.search import MixtureSearch

_LEAST_CORRELATION = 0.5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixturePlan(Result):
    """The advised mixture. Gains are shares of the loss, so positive is good.

    Attributes
    ----------
    corpora
        A row per corpus. `share`: in the advised mixture. `gain`, `low`, `high`, `verdict`: of
        having it at that share, or if it is left out at an even one, over the least that any run
        had of it. The others keep their proportions.
        `passes`: over it in a run, if the `length` is known.
    loss
        What a run of the advised mixture should reach, with its interval.
    gain
        Of the advised mixture over the best one that was run, with its interval.
    runs
        Each run's `loss`, and what the other runs `predicted` for it.
    correlation
        Between the ranks of those two.
    proposals
        Mixtures that were asked for and not yet told.
    """

    _page = "mixture"

    corpora: pd.DataFrame
    loss: Interval
    gain: Interval
    confidence: float
    runs: pd.DataFrame
    correlation: float
    proposals: pd.DataFrame
    warnings: tuple[Notice, ...]

    @property
    def mixture(self) -> pd.Series:
        """Each corpus's share."""
        return self.corpora["share"]

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        intervals = {name: getattr(self, name)._asdict() for name in ("loss", "gain")}
        tables = {"corpora": self.corpora.reset_index(), "runs": self.runs.reset_index()}
        tables["proposals"] = self.proposals
        return self._plain(**intervals, **{k: one.to_dict("records") for k, one in tables.items()})

    def __repr__(self) -> str:
        return display(self, "text")


def make_plan(search: MixtureSearch, confidence: float, margin: float) -> MixturePlan:
    """Each interval is of a difference of two expected losses under the process."""
    surrogate, best, diverged = search.surrogate, search.best(), search._diverged()
    shares, names, unit = best.to_numpy(), best.index, np.eye(len(best))
    rows = [losses for (_, losses), out in zip(search._runs, diverged, strict=True) if not out]

    def gains(mixtures: Array, over: Array) -> Array:
        """(mixtures, 3). Losses by row add the error of having held out just those rows."""
        fall, variance = surrogate.posterior(over, mixtures)
        factors = surrogate.smoothers(over) - surrogate.smoothers(mixtures)
        for name, weight, factor in zip(rows[0], surrogate.weights, factors, strict=True):
            if len({len(one[name]) for one in rows}) == 1 and (count := len(rows[0][name])) > 1:
                paired = factor @ np.array([one[name] for one in rows])
                variance += weight**2 * paired.var(axis=1, ddof=1) / count
        reach = stdtrit(len(rows) - 1, (1 + confidence) / 2) * np.sqrt(variance)
        level = np.maximum(abs(surrogate.posterior(over)[0]), 1e-100)
        return np.asarray(np.c_[fall, fall - reach, fall + reach] / level[:, None])

    others = shares * (1 - unit)
    others += ~others.any(axis=1, keepdims=True) * (1 - unit + 1e-300)  # it was the only one
    others /= others.sum(axis=1, keepdims=True)
    # Below the least share that was tried, the loss may rise at any rate.
    least = surrogate.mixtures.min(axis=0)
    even = np.minimum(least + (1 - least) / len(best), search._caps)
    more = np.where(shares > least, shares, even)
    effects = gains(*(np.diag(own) + (1 - own)[:, None] * others for own in (more, least)))
    corpora = pd.DataFrame(effects, names, ["gain", "low", "high"])
    corpora.insert(0, "share", shares)
    corpora["verdict"] = [verdict(Interval(*one), Interval(*one), margin=margin) for one in effects]
    corpora["passes"] = shares * (search.length or np.nan) / list(search.sizes.values())

    losses = surrogate.losses @ surrogate.weights
    told = search.runs.index[~diverged]
    runs = pd.DataFrame({"loss": losses, "predicted": surrogate.left_out()}, told)
    correlation = float(runs.corr("spearman").to_numpy()[0, 1])
    fixed = np.ptp(surrogate.mixtures, axis=0) < 0.01
    texts = {
        "diverged": diverged.any()
        and f"The runs {listing(search.runs.index[diverged])} are far worse than all others, as if "
        "they had diverged, and were left out.",
        "never_varied": fixed.any()
        and f"No run varied the share of {listing(names[fixed])}, so its effect is a guess.",
        "few_runs": len(runs) < 2 * len(names) + 2
        and f"{len(runs)} runs are few for {len(names)} corpora, and intervals may be too narrow. "
        f"Make at least {2 * len(names) + 2}.",
        "no_skill": not correlation >= _LEAST_CORRELATION
        and "The mixtures hardly predict the losses of runs that are left out. Check that the runs "
        "differ in nothing else, or make more of them.",
    }
    return MixturePlan(
        corpora=corpora,
        loss=Interval(*search.predict(best, level=confidence).iloc[0]),
        gain=Interval(*gains(shares[None], surrogate.mixtures[[losses.argmin()]])[0].tolist()),
        confidence=confidence,
        runs=runs,
        correlation=correlation,
        proposals=pd.DataFrame(search._shares(search._waiting), columns=list(names)),
        warnings=notices(texts),
    )
