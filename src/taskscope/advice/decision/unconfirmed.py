"""The tables of advice for a target whose labels can confirm nothing.

Each figure is a prediction for a new site, from the sources that stood in for the target: Student's
prediction interval on the logarithms of their losses. A gain is over a constant prediction.
"""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from taskscope.advice.analysis import Analysis
from taskscope.advice.decision.building import Decision
from taskscope.advice.decision.draws import label_draws
from taskscope.advice.decision.engine import agreeing, responses
from taskscope.advice.decision.tables import CLUSTER_COLUMNS, SOURCE_COLUMNS
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import Notice, counted
from taskscope.core.seeds import Seed, child, generator
from taskscope.core.verdicts import Interval, spoken
from taskscope.engine.laplace import Observed, fit_intercepts, product
from taskscope.engine.likelihoods.metrics import Metric
from taskscope.engine.subsets import stacked_posterior

_LEAST_SPREAD = 0.03  # of sites' log losses: two can agree by chance
_MOST_SITES, _ROWS_SCORED, _FEWEST_SCORED = 8, 1000, 10


def site_losses(analysis: Analysis, metric: Metric, seed: Seed) -> Array:
    """(3 + sources, sites): the losses of a constant, of stacking, of our model, and of following
    each source, with a site's own block removed. It gives as many labels as the target has, which
    set its level. A single table can only be judged on a part of itself."""
    main, count, rng = analysis.prior.main, len(analysis.problem.names), generator(seed)
    if main is None:
        return np.zeros((3 + count, 0))
    tasks = main.tasks
    labels = len(analysis.problem.target)
    likelihood = analysis.problem.likelihood
    relations, places = tasks.relations, analysis.prior.places[: len(tasks.spans)]
    offset, found = analysis.prior.offset, []
    sites = np.flatnonzero((relations.cluster == 0) & ~relations.recoded)
    sites = sites[np.bincount(tasks.owners)[sites] >= labels + _FEWEST_SCORED]
    for site in rng.permutation(sites)[:_MOST_SITES]:
        rows = rng.permutation(np.flatnonzero(tasks.owners == site))[: labels + _ROWS_SCORED]
        others = tasks.owners != site
        if len(places) == 1:
            others = ~np.isin(np.arange(len(others)), rows := rows[: len(rows) // 3 + labels])
            weights = np.repeat(main.given(others).shared, 3, axis=0)
        else:
            stacked = stacked_posterior(main, np.delete(np.arange(len(places)), site))[0]
            weights = np.concatenate([[stacked, main.removed[site]], main.singles])
        values = np.array([product(tasks.features[rows], own) for own in weights])
        given, test = (tasks.sample[part] for part in np.split(rows, [labels]))
        for own in values[1:]:
            step = fit_intercepts(Observed.of(given, offset), own[:labels], spread=0.5)[0]
            own += (step if likelihood.width > 1 else step.mean()) * labels / (labels + 2)
        constant = np.broadcast_to(
            Observed.of(tasks.sample[others]).offset, (1, len(test), len(offset))
        )
        means = responses(analysis.fitted, np.concatenate([constant, offset + values[:, labels:]]))
        losses = np.full(3 + count, np.nan)
        losses[np.r_[:3, 3 + places]] = metric.losses(means, label_draws(test, 0).observed)[:, 0]
        losses[3 + places[site]] = np.nan
        found.append(losses)
    return np.reshape(found, (len(found), 3 + count)).T


def decide_unconfirmed(
    analysis: Analysis, reversed_: Mask, metric: Metric, confidence: float, margin: float
) -> tuple[Decision, Notice]:
    """With the warning that says where the figures come from."""
    problem, losses = analysis.problem, site_losses(analysis, metric, child(analysis.seed, "sites"))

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
        ratio, chance = predicted(values / np.maximum(losses[0], 1e-100))
        return [1 - ratio.value, 1 - ratio.high, 1 - ratio.low, chance]

    def score(values: Array) -> Array:
        found = np.minimum(predicted(values)[0], metric.most)
        return np.maximum(1 - found[[0, 2, 1]], 0) if metric.is_share else found

    prior, sizes = analysis.prior, analysis.sizes[1:]
    index = pd.Index(analysis.problem.names, name="source", dtype="str")
    kept = np.zeros(len(sizes), bool)
    tables = len(prior.main.tasks.spans) if prior.main else 0
    followed = prior.shares >= 0.3 * prior.shares.max(initial=0)
    if prior.main:
        kept[prior.places[:tables]] = np.isin(
            prior.main.tasks.relations.cluster, prior.leads[followed[: len(prior.leads)]]
        )
    known = prior.places[tables : tables + len(prior.known)]
    kept[known] = prior.shares[len(prior.leads) :] > 0.05 / max(len(prior.shares), 1)
    weights = 1.0 * (kept & analysis.problem.poolable & ~reversed_)
    actions = np.select([weights > 0, kept], ["use", "adapt"], "drop")
    sources = pd.DataFrame(list(map(gain, losses[3:])), index, ["gain", "low", "high", "chance"])
    sources = sources.assign(rows=sizes, verdict="unclear", weight=weights, action=actions)
    clusters = [
        [tuple(index[list(own)]), sizes[list(own)].sum(), *gain(losses[2]), "unclear"]
        for own in agreeing(analysis)[:1]
        if len(own) > 1
    ]
    decision = Decision(
        sources=sources.reindex(columns=SOURCE_COLUMNS),
        clusters=pd.DataFrame(clusters, columns=CLUSTER_COLUMNS),
        scores=np.array([score(one) for one in losses[:3]]),
        gain=Interval(*gain(losses[2])[:3]),
        worth=0.0,
        curves=pd.DataFrame(np.nan, index, [0.0, 1.0]),
        confirmed=False,
    )
    return decision, _warning(problem.tasks.target.name, len(problem.target), losses.shape[1])


def _warning(name: str, labels: int, sites: int) -> Notice:
    """Where the figures come from, given how many sources stood in for the target."""
    if sites > 1:
        origin = f"The figures come from treating each of {sites} sources in turn as the new site."
    elif sites:
        origin = (
            "With a single source to try, there is no range for a new site. The error is that "
            "source's own, and a new site's is usually worse."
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
