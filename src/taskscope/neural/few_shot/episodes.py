"""Draw few-shot episodes, grade how hard they are, and compare methods on them.

An episode has `ways` classes, with `shots` labeled rows and `queries` unlabeled rows of each. Its
hardness is the queries' mean of ln((1 - p) / p), where p is the true class's probability under the
cosines to the class means (Dhillon et al., arXiv 1909.02729).
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.arrays import Array
from taskscope.core.checks import count, number, seeded_rng
from taskscope.core.errors import InputError, Notice, notices, refuse_unknown
from taskscope.core.progress import track
from taskscope.neural.few_shot.fitting import Method, fit_few_shot
from taskscope.neural.few_shot.networks import Features, class_directions, directions
from taskscope.neural.training.context import Device
from taskscope.neural.training.storing import StoredResult
from taskscope.neural.training.tasks import read_classes

_NOT_PER_METHOD = {"support", "queries", "validation", "patience", "checkpoint", "seed"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Episodes(StoredResult, kind="few-shot episodes"):
    """Few-shot methods on the same episodes.

    Attributes
    ----------
    scores
        A row per method: its mean `accuracy` from `low` to `high` (95%), the `spread` between
        episodes, and its paired `difference` from the first method, with `difference_low` and
        `difference_high`. `collapsed` is the share of episodes with that warning. `intercept`,
        `slope` and `correlation` relate accuracy to hardness, and `area` is that under the line,
        which is NaN unless it falls.
    accuracies, hardness
        For each episode, a column per method, and one number.
    """

    _page = "neural.few_shot_episodes"

    scores: pd.DataFrame
    accuracies: pd.DataFrame = field(repr=False)
    hardness: Array = field(repr=False)
    settings: dict[str, Any]
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        scores = self.scores.reset_index().to_dict("records")
        return self._plain(scores=scores, accuracies=self.accuracies.to_dict("list"))


def few_shot_episodes(
    data: Any,
    *,
    model: nn.Module | None = None,
    trunk: nn.Module | None = None,
    methods: Mapping[str, Mapping[str, Any]] | None = None,
    ways: int = 5,
    shots: int = 1,
    queries: int = 15,
    concentration: float | None = None,
    episodes: int = 100,
    hardness_trunk: nn.Module | None = None,
    seed: int = 0,
    device: Device = None,
) -> Episodes:
    """Draw small tasks from labeled data, and score each method on all of them.

    Differences between methods are paired by episode. Accuracy is also regressed on
    `episode_hardness` (Dhillon et al., arXiv 1909.02729).

    Parameters
    ----------
    data
        (X, y) or a DataLoader, of classes that `model` or `trunk` was not trained on.
    methods
        For each name, keywords of `fit_few_shot`. The first is the baseline. By default, its
        three methods with their published settings.
    ways, shots, queries
        Classes in an episode, and labeled and unlabeled rows of each.
    concentration
        Draw the queries' class shares from a Dirichlet distribution; 2 is usual, and less is more
        uneven. Equal shares, the default, flatter transductive methods.
    hardness_trunk
        The fixed network in whose outputs hardness is measured; by default X itself is used,
        or for tokens the features of the network before tuning.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> methods = {"initial": {"method": "initial"}}
    >>> found = ts.neural.few_shot_episodes((X, y), methods=methods, ways=3, episodes=10)
    >>> found.scores["accuracy"].round(1).to_dict()
    {'initial': 0.9}
    """
    task = read_classes("data", data)
    if concentration is not None:
        concentration = number("concentration", concentration, low=0, strict=True)
    sizes = count("ways", ways, low=2), count("shots", shots), count("queries", queries)
    sampler = Sampler(task.y.numpy(), *sizes, concentration)
    X, methods = task.X, _checked(methods)
    network = {"model": model, "trunk": trunk}
    calls = [{**own} if own.keys() & network else {**network, **own} for own in methods.values()]
    fixed_network, kind = hardness_trunk, "outputs"
    if hardness_trunk is None and X.ndim == 1:
        fixed_network, kind = (trunk, "outputs") if model is None else (model, "hidden")
    fixed = Features.around(fixed_network, kind, X).of(X)  # type: ignore[arg-type]
    accuracies, collapsed, hardnesses = [], [], []
    for index in track(range(count("episodes", episodes, low=2)), "Episodes"):
        random = seeded_rng(seed, index)
        support, labels, asked, truth = map(torch.from_numpy, sampler.draw(random))
        shared: dict[str, Any] = {"device": device, "seed": int(random.integers(2**31))}
        fits = [fit_few_shot((X[support], labels), X[asked], **shared | call) for call in calls]
        accuracies.append([np.mean(fit.predict(X[asked]) == truth.numpy()) for fit in fits])
        collapsed.append([any(w.code == "collapsed" for w in fit.warnings) for fit in fits])
        hardnesses.append(hardness((fixed[support], labels), (fixed[asked], truth)))
    table = pd.DataFrame(accuracies, columns=list(methods))
    rows = [_score(table[name], table.iloc[:, 0], np.array(hardnesses)) for name in methods]
    scores = pd.DataFrame(rows, index=pd.Index(list(methods), name="method"))
    small = len(task.classes) - len(sampler.members)
    text = f"Left out {small} of the classes, which have fewer than {shots + queries} rows."
    settings = dict(zip(("ways", "shots", "queries"), sizes, strict=True))
    return Episodes(
        scores=scores.assign(collapsed=np.mean(collapsed, axis=0)),
        accuracies=table,
        hardness=np.array(hardnesses),
        settings=settings | {"concentration": concentration, "episodes": len(table), "seed": seed},
        warnings=notices({"small_classes": small and text}),
    )


def _checked(methods: Mapping[str, Mapping[str, Any]] | None) -> Mapping[str, Mapping[str, Any]]:
    if methods is None:
        return {name: {"method": name} for name in get_args(Method)}
    entries = methods.values() if isinstance(methods, Mapping) else ()
    if not entries or not all(isinstance(keywords, Mapping) for keywords in entries):
        raise InputError("Give methods as names with keywords: {'plain': {'method': 'initial'}}.")
    known = sorted(set(inspect.signature(fit_few_shot).parameters) - _NOT_PER_METHOD)
    for name, keywords in methods.items():
        refuse_unknown(f"Method {name!r} cannot set", keywords, known)
    return methods


def _score(accuracy: pd.Series, baseline: pd.Series, hardnesses: Array) -> dict[str, float]:
    """A row of `Episodes.scores`, from (episodes,) accuracies. The intervals are Student's."""
    reach = stats.t.ppf(0.975, len(accuracy) - 1)
    difference = accuracy - baseline
    slope = intercept = correlation = np.nan
    if np.ptp(hardnesses) > 1e-9:
        slope, intercept, correlation, *_ = stats.linregress(hardnesses, accuracy)
    return {
        "accuracy": accuracy.mean(),
        "low": accuracy.mean() - reach * accuracy.sem(),
        "high": accuracy.mean() + reach * accuracy.sem(),
        "spread": accuracy.std(),
        "difference": difference.mean(),
        "difference_low": difference.mean() - reach * difference.sem(),
        "difference_high": difference.mean() + reach * difference.sem(),
        "intercept": intercept,
        "slope": slope,
        "correlation": correlation,
        "area": -(intercept**2) / (2 * slope) if slope < 0 else np.nan,
    }


def episode_hardness(support: Any, queries: Any, *, trunk: nn.Module | None = None) -> float:
    """The mean over queries of ln((1 - p) / p), where p is the true class's probability.

    p is the softmax of the cosines to the support's class means, in the outputs of `trunk` or
    else in X itself. Both sets are (X, y), so this grades episodes and cannot warn of a hard one
    at prediction time. It stays within 2 of ln(classes - 1): compare it only at one number of
    classes and with one trunk.

    Source: Dhillon et al. (arXiv 1909.02729).

    Examples
    --------
    >>> rows = np.eye(2), [0, 1]
    >>> round(ts.neural.episode_hardness(rows, rows), 2)
    -1.0
    """
    known = read_classes("support", support)
    asked = known.more(queries, name="queries")
    features = Features.around(trunk, "outputs", known.X)
    return hardness((features.of(known.X), known.y), (features.of(asked.X), asked.y))


def hardness(support: tuple[Tensor, Tensor], queries: tuple[Tensor, Tensor]) -> float:
    """The same from features and class codes."""
    means = class_directions(support[0].double(), support[1])
    cosines = directions(queries[0].double()) @ means.T
    true = functional.one_hot(queries[1], len(means)).bool()
    return float((cosines.masked_fill(true, -torch.inf).logsumexp(dim=1) - cosines[true]).mean())


class Sampler:
    """Draws episodes from the rows' class numbers. Classes with too few rows are left out.

    `queries` is per class on average. With a `concentration`, class shares are Dirichlet.
    """

    def __init__(
        self, codes: Array, ways: int, shots: int, queries: int, concentration: float | None
    ) -> None:
        self.ways, self.shots, self.queries = ways, shots, queries
        self.concentration = concentration
        classes = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        self.members = [rows for rows in classes if len(rows) >= shots + queries]
        if len(self.members) < ways:
            raise InputError(
                f"Episodes need {ways} classes with {shots + queries} rows each, and there are "
                f"{len(self.members)}. Lower ways, shots or queries, or add data."
            )

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
        """The support's rows and their classes within the episode; then the same for the queries.

        A class gives no more queries than it has rows to spare.
        """
        chosen = rng.choice(len(self.members), self.ways, replace=False)
        rows = [rng.permutation(self.members[place]) for place in chosen]
        asked, codes = np.full(self.ways, self.queries), np.arange(self.ways)
        if self.concentration is not None:
            shares = rng.dirichlet(np.full(self.ways, self.concentration))
            room = [len(own) - self.shots for own in rows]
            asked = np.minimum(rng.multinomial(asked.sum(), shares), room)
        support = np.concatenate([own[: self.shots] for own in rows])
        queries = np.concatenate([rows[k][self.shots :][:n] for k, n in enumerate(asked)])
        # Shuffled, or chunks of one class would give their label away through batch norm.
        order = rng.permutation(len(queries))
        return support, codes.repeat(self.shots), queries[order], codes.repeat(asked)[order]
