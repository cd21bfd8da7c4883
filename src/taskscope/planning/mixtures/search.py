"""Ask for a mixture, train on it in your own way, tell its loss, and get advice."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from taskscope.core import checks
from taskscope.core.arrays import Array, Mask, tensor_array
from taskscope.core.atomic import write_atomically
from taskscope.core.checks import number
from taskscope.core.errors import InputError, Notice, listing, notices, suggest
from taskscope.core.plain import Result, plain
from taskscope.core.verdicts import Interval, verdict
from taskscope.planning.mixtures.surrogate import Surrogate

FORMAT = 1
_KIND = "taskscope mixture search"  # comes first in a file, where `core.atomic` looks for it
_MOST_RUNS, _MOST_CORPORA = 4000, 500
_LEAST_SHARE = 0.001
_SAME = 0.05  # mixtures count as one if their shares differ by less than this in sum
_FIT, _ASK, _BEST = range(3)  # random streams
_LEAST_CORRELATION = 0.5


class MixtureSearch:
    """Learns from your training runs which mixture of corpora gives the least loss.

    Each loss is a Gaussian process on a root of the shares, with a length for each corpus. Mixtures
    are proportional, even and random until there are more runs than corpora, and then chosen by
    expected improvement. The advised one has the least mean plus one deviation. Losses by row widen
    a gain's interval by the error of the held-out rows.

    Parameters
    ----------
    sizes
        Each corpus's rows or tokens, by name.
    length, repeats
        The rows or tokens of one run. If it is given, no mixture that is proposed or advised passes
        over a corpus more than `repeats` times.
    weights
        With several validation losses, the weight of each by name. By default they count alike.

    Examples
    --------
    >>> search = MixtureSearch({"web": 9e9, "code": 2e9})
    >>> for _ in range(10):
    ...     mixture = search.ask()
    ...     search.tell(mixture, 3 + (mixture["code"] - 0.3) ** 2)
    >>> search.best().round(1).to_dict()
    {'web': 0.7, 'code': 0.3}
    """

    def __init__(
        self,
        sizes: Mapping[str, float],
        *,
        length: float | None = None,
        repeats: float = 4.0,
        weights: Mapping[str, float] | None = None,
        seed: int = 0,
    ) -> None:
        self.length = None if length is None else number("length", length, low=0, strict=True)
        self.repeats = number("repeats", repeats, low=0, strict=True)
        self.seed = checks.count("seed", seed, low=0)
        self.weights = None if weights is None else _by_name("weights", weights)
        self.sizes: dict[str, float] = {}
        self._runs: list[tuple[dict[str, float], dict[str, Array]]] = []
        self._waiting: list[dict[str, float]] = []  # asked, and not yet told
        self._fitted: Surrogate | None = None
        for name, size in _by_name("sizes", sizes).items():
            self.add(name, size)
        if self._caps.sum() < 1:
            raise InputError(
                f"A run of length {length:g} needs more than {repeats:g} passes over all corpora. "
                "Raise repeats, and give the length in the units of the sizes."
            )

    def add(self, name: str, size: float) -> None:
        """One more corpus, of which the earlier runs had none."""
        if str(name) in self.sizes:
            raise InputError(f"There is a corpus {name!r} already. Choose another name.")
        checks.count("The number of corpora", len(self.sizes) + 1, high=_MOST_CORPORA)
        self.sizes[str(name)] = number(f"The size of {name!r}", size, low=0, strict=True)
        self._fitted = None

    def tell(self, mixture: Mapping[str, float], loss: Any) -> None:
        """Learn from a finished run of any mixture. Its shares may be counts, and are normalized.

        `loss` is a number, or the loss of each held-out row in one fixed order; or with several
        validation sets, a dict of either.
        """
        shares = dict(zip(self.sizes, self._shares([mixture])[0].tolist(), strict=True))
        named = isinstance(loss, Mapping) or (
            isinstance(loss, pd.Series) and loss.index.inferred_type == "string"
        )
        given = {str(name): one for name, one in loss.items()} if named else {"loss": loss}
        wanted = list(self.weights or (self._runs[0][1] if self._runs else given)) or ["loss"]
        if missing := [name for name in wanted if given.get(name) is None]:
            raise InputError(
                f"This run has no value for {listing(missing)}. Give each loss by name."
            )
        checks.count("The number of runs", len(self._runs) + 1, high=_MOST_RUNS)
        self._runs.append((shares, {name: _losses(name, given[name]) for name in wanted}))
        gaps = abs(self._shares(self._waiting) - list(shares.values())).sum(axis=1)
        if gaps.min(initial=np.inf) < _SAME:
            del self._waiting[gaps.argmin()]
        self._fitted = None

    @overload
    def ask(self, count: None = None) -> dict[str, float]: ...
    @overload
    def ask(self, count: int) -> list[dict[str, float]]: ...
    def ask(self, count: int | None = None) -> dict[str, float] | list[dict[str, float]]:
        """The next mixture to try, or a list of `count` for parallel runs.

        Mixtures that were asked for and not yet told count as running, and are not proposed again.
        """
        for _ in range(1 if count is None else checks.count("count", count, high=_MOST_RUNS)):
            self._waiting.append(dict(zip(self.sizes, self._next().tolist(), strict=True)))
        return dict(self._waiting[-1]) if count is None else list(map(dict, self._waiting[-count:]))

    def predict(self, mixtures: Any, *, level: float = 0.9) -> pd.DataFrame:
        """The `loss` of a new run of each row of shares, with an interval from `low` to `high`."""
        level = number("level", level, low=0, high=0.9999, strict=True)
        frame = pd.DataFrame([mixtures] if _is_one(mixtures) else mixtures)
        surrogate, shares = self.surrogate, self._shares(frame.fillna(0).to_dict("records"))
        parts = map(surrogate.posterior, np.array_split(shares, len(shares) // 500 + 1))
        mean, variance = np.concatenate(list(parts), axis=1) if len(shares) else np.zeros((2, 0))
        student = stdtrit(len(surrogate.losses) - 1, (1 + level) / 2)
        reach = student * np.sqrt(variance + surrogate.noise)
        return pd.DataFrame({"loss": mean, "low": mean - reach, "high": mean + reach}, frame.index)

    def best(self) -> pd.Series:
        """The advised mixture."""
        shares = self.surrogate.safest(self._feasible, checks.seeded_rng(self.seed, _BEST))
        return pd.Series(shares, pd.Index(self.sizes, name="corpus"), name="share")

    def advise(self, *, confidence: float = 0.95, margin: float = 0.001) -> MixturePlan:
        """The advised mixture with its loss, and each corpus's effect. It prints, and has a report.

        A corpus is `negligible` if it changes the loss by less than the share `margin`.
        """
        confidence = number("confidence", confidence, low=0.5, high=0.9999)
        return make_plan(self, confidence, number("margin", margin, low=0))

    @property
    def runs(self) -> pd.DataFrame:
        """The mixture of each run that was told."""
        shares = self._shares([mixture for mixture, _ in self._runs])
        return pd.DataFrame(shares, pd.RangeIndex(1, len(shares) + 1, name="run"), list(self.sizes))

    @property
    def surrogate(self) -> Surrogate:
        """The process of all runs but those that diverged."""
        if len(self._runs) < 2:
            raise InputError(
                f"That takes two runs or more, and {len(self._runs)} are told. Call tell."
            )
        if self._fitted is None:
            kept, (losses, weights) = ~self._diverged(), self._losses()
            rng = checks.seeded_rng(self.seed, _FIT)
            self._fitted = Surrogate.fit(self.runs.to_numpy()[kept], losses[kept], weights, rng)
        return self._fitted

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the search as one JSON file, from which `load` goes on as this one would."""
        settings = {key: value for key, value in vars(self).items() if key[0] != "_"}
        content = {"kind": _KIND, "format": FORMAT, "settings": settings, "runs": self._runs}
        text = json.dumps(plain(content | {"waiting": self._waiting})) + "\n"
        return write_atomically(path, text)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. Every entry is checked as if it were told again."""
        try:
            content = json.loads(Path(path).read_bytes())
            if content["format"] > FORMAT:
                raise InputError("it was written by a later taskscope")
            search = cls(**content["settings"])
            for mixture, losses in content["runs"]:
                search.tell(mixture, losses)
            search._shares(content["waiting"])
            search._waiting = list(content["waiting"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"Cannot read {path} as a search of mixtures ({error}). Check the path."
            ) from error
        return search

    def __repr__(self) -> str:
        return f"<taskscope MixtureSearch: corpora {len(self.sizes)}, runs {len(self._runs)}>"

    def _next(self) -> Array:
        """By size, then evenly, then at random until each corpus can have a slope."""
        sizes, asked = np.array(list(self.sizes.values())), len(self._runs) + len(self._waiting)
        rng, waiting = checks.seeded_rng(self.seed, _ASK, asked), self._shares(self._waiting)
        if len(self._runs) > len(sizes):
            return self.surrogate.believing(waiting).most_promising(self._feasible, rng, _SAME)
        # A Dirichlet draw, as RegMix makes them, around the mean of those first two.
        shape = rng.uniform(0.1, 0.5) * (1 + len(sizes) * sizes / sizes.sum())
        options = self._feasible(np.array([sizes, np.ones(len(sizes)), rng.gamma(shape)]))
        known = np.vstack([self.runs, waiting])
        fresh = [not np.isclose(known, one, atol=1e-3).all(axis=1).any() for one in options[:2]]
        return np.asarray(options[[*fresh, True].index(True)])

    @property
    def _caps(self) -> Array:
        sizes = np.array(list(self.sizes.values()))
        return np.ones(len(sizes)) if self.length is None else self.repeats * sizes / self.length

    def _feasible(self, amounts: Array) -> Array:
        """Shares without tiny ones, and under their caps. An excess is spread in proportion."""
        totals, caps = amounts.sum(axis=1, keepdims=True), self._caps
        amounts = np.where(amounts < _LEAST_SHARE * totals, 0, amounts) / np.maximum(totals, 1e-300)
        # Where the corpora that are in it cannot fill a run, all others join.
        amounts = amounts + 1e-9 * ((amounts > 0) @ caps < 1)[:, None]
        full = np.zeros(amounts.shape, dtype=bool)
        while True:
            free = np.maximum((amounts * ~full).sum(axis=1), 1e-300)
            shares = np.where(full, caps, amounts * ((1 - full @ caps) / free)[:, None])
            if not (over := (shares > caps) & ~full).any():
                return shares
            full |= over

    def _shares(self, mixtures: Sequence[Any]) -> Array:
        """(mixtures, corpora), each row with a sum of 1."""
        rows = [_by_name("A mixture", mixture) for mixture in mixtures]
        for name in {name for row in rows for name in row} - self.sizes.keys():
            raise InputError(
                f"There is no corpus {name!r}. {suggest(name, self.sizes)} Or call add."
            )
        table = [[row.get(name, 0) for name in self.sizes] for row in rows]
        found = np.reshape(table, (-1, len(self.sizes)))
        return np.asarray(found / found.sum(axis=1, keepdims=True))

    def _losses(self) -> tuple[Array, Array]:
        """The (runs, losses) means, and the weights of those losses, which sum to 1."""
        losses = np.array([[rows.mean() for rows in one.values()] for _, one in self._runs])
        weights = np.array([(self.weights or {}).get(name, 1.0) for name in self._runs[0][1]])
        return losses, weights / weights.sum()

    def _diverged(self) -> Mask:
        """Up to a quarter of the runs, if they lie above a gap of twice the range of all others;
        and as many that logged 0, as a crashed run may, if that lies as far below."""
        total = np.dot(*self._losses())
        crashed = (total == 0) & (np.mean(total == 0) <= 1 / 4)
        ordered = np.sort(total[~crashed])
        gaps = (np.diff(ordered) > 2 * (ordered[:-1] - ordered[0])) & (ordered[:-1] > ordered[0])
        gaps[: max(len(ordered) - 1 - len(ordered) // 4, 3)] = False
        most = ordered[:-1][gaps].min(initial=ordered[-1])
        return np.asarray((total > most) | (crashed & (ordered[0] > 2 * (most - ordered[0]))))


def _by_name(what: str, values: Any) -> dict[str, float]:
    """Numbers of 0 or more, and not all 0."""
    if not hasattr(values, "items"):
        raise InputError(f"{what} must be a dict of numbers by name, not {values!r:.60}.")
    found = {str(k): number(f"{what}: {k!r}", one, low=0) for k, one in values.items()}
    if not any(found.values()):
        raise InputError(f"{what} needs at least one number above 0.")
    return found


def _losses(name: str, value: Any) -> Array:
    """One loss, or one for each held-out row."""
    rows = checks.numbers(name, tensor_array(value) if hasattr(value, "detach") else value)
    if not rows.size:
        raise InputError(f"{name} is empty. Give a number, or one for each held-out row.")
    return rows.flatten()


def _is_one(mixtures: Any) -> bool:
    is_dict = isinstance(mixtures, Mapping) and not any(map(np.iterable, mixtures.values()))
    return is_dict or isinstance(mixtures, pd.Series)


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
        and f"The runs {listing(search.runs.index[diverged])} lie far from all others, as if they "
        "had diverged or crashed, and were left out.",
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
