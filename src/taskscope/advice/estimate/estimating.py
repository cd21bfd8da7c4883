"""`estimate`: read the studies, build priors from the sources, and update them with the target.

Sources fall into two groups, each with a prior of its own: those that inform the quantity itself,
and those that inform only the target's level, such as its controls.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from taskscope.advice.estimate.borrowing import ROBUST_WEIGHTS, Prior, Sources, Target, interval
from taskscope.advice.estimate.findings import BINOMIAL, NORMAL, POISSON, Finding, Study
from taskscope.advice.estimate.reading import Studies, read_studies
from taskscope.advice.estimate.result import Estimate
from taskscope.advice.estimate.studies import fit_studies
from taskscope.core import checks
from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.core.verdicts import Interval
from taskscope.data.names import loose
from taskscope.data.options import as_names, settle
from taskscope.data.remarks import WARNING_CODES
from taskscope.data.tasks.request import Request, TaskOptions
from taskscope.engine.likelihoods import Likelihood

# For each kind of label, the names of its mean and of an effect on it.
_NAMES = {
    "regression": ("mean", "difference"),
    "classification": ("rate", "odds ratio"),
    "count": ("rate", "rate ratio"),
    "survival": ("hazard", "hazard ratio"),
}
_OPTIONS = TaskOptions.__annotations__.keys() - {"order", "horizon", "row_weight"}
Priors = Sequence[Prior | None]
_WARNINGS = WARNING_CODES | {"conflict", "duplicate", "no_events", "no_arms", "unadjusted"}


def estimate(
    data: Any,
    sources: Any = None,
    /,
    *,
    label: str | None = None,
    effect: str | None = None,
    adjust: str | Sequence[str] = (),
    task: str | None = None,
    target: Any = None,
    control: Any = None,
    robust: float | None = None,
    confidence: float = 0.95,
    **options: Unpack[TaskOptions],
) -> Estimate:
    """Estimate the target's mean, rate or treatment effect, borrowing from sources that agree.

    Parameters
    ----------
    data, sources
        As for `advise`. A study may also be a published line, in a dict or a table: `successes` and
        `trials`, or an `estimate` with its `standard_error` or its 95% `low` and `high`. With None
        for `data`, the result is the prior for a new study.
    label
        The outcome's column. Published lines need none.
    effect
        The column of the two arms. Without it, the mean or rate is estimated.
    adjust
        Covariates. Sources without a treated arm are compared at the target's values of these.
    task, target
        For one table: the column of the studies, and the one that matters, if any.
    trials
        The column of the trials, if the label counts successes.
    positive, control
        The class to count, and the value of `effect` that marks controls.
    robust
        The weight of the vague prior, above 0 and at most 1. By default it is the least with which
        a 95% interval covers at least 85% under every conflict, or 81% for a few counts, and with
        k sources at least 1 / (k + 1).
    confidence
        The level of the intervals.
    **options
        As for `advise`: how to read the tables, and the label's `kind`, `exposure`, `event`,
        `event_value`, `competing`, `entry` and `frequency`. Two values are taken for classes.
    """
    confidence = checks.number("confidence", confidence, low=0.5, high=0.999)
    if robust is not None:
        robust = checks.number("robust", robust, low=0, high=1, strict=True)
    checks.choice("kind", options.get("kind") or "regression", list(_NAMES))
    if unknown := options.keys() - _OPTIONS:
        settle(dict.fromkeys(unknown), _OPTIONS)
    if not isinstance(effect, str | int | None) or (effect is None and control is not None):
        raise InputError("effect= names one column, that of the two arms, and control= its value.")
    if options.get("kind") == "survival":  # published lines need no column of events
        options["event"] = options.get("event") or "event"
    own: dict[str, Any] = {key: options.pop(key, None) for key in ("trials", "positive")}  # type: ignore[misc]
    request = Request.of(label="" if label is None else label, task=task, target=target, **options)
    effect, adjust = None if effect is None else str(effect), list(dict.fromkeys(as_names(adjust)))
    roles = [loose(name) for name in (*request.outcome_columns, *as_names(effect), *adjust)]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise InputError(f"Column {twice[0]!r} is named twice. Give each role its own column.")
    read = Studies(request=request, effect=effect, adjust=adjust, control=control, **own)
    read_studies(data, sources, read)
    found = _combine(read, fit_studies(read), robust, confidence)
    return Estimate(
        **found,
        quantity=_NAMES[read.kind][effect is not None],
        confidence=confidence,
        target=read.target or None,
        label=label,
        positive=read.positive,
        effect=effect,
        arms=read.arms,
        adjust=tuple(dict.fromkeys(read.covariates)),
        warnings=tuple(one for one in read.notices if one.code in _WARNINGS),
        notes=tuple(one for one in read.notices if one.code not in _WARNINGS),
    )


class _Scale(NamedTuple):
    """From the link's scale to the user's. A ratio's is that of counts."""

    family: Likelihood
    confidence: float

    def of_cells(self, edges: Array, masses: Array) -> Interval:
        """The mean and the equal-tailed interval. Of a ratio or a count's rate the mean is the
        geometric one, since the tails of a prior can make the other infinite."""
        middles, shown = (edges[1:] + edges[:-1]) / 2, self.family.mean
        value = shown(masses @ middles) if self.family is POISSON else masses @ shown(middles)
        return Interval(float(value), *shown(interval(edges, masses, self.confidence)).tolist())

    def of_finding(self, finding: Finding) -> Interval:
        ends = finding.quantiles(0.5 + np.array([-0.5, 0.5]) * self.confidence, self.family)
        value, low, high = self.family.mean(np.r_[finding.value, ends]).tolist()
        value = float(finding.events / finding.size) if finding.size else value
        return Interval(value, min(low, value), max(high, value))

    def results(self, target: Target | None, priors: Priors, weights: Any) -> list[Interval]:
        """For each weight of the vague prior. Without a target it is the prior's own."""
        own, level = priors
        if not (target and target.study.own):
            return [self.of_cells(*own.cells()) if own else Interval(np.nan, np.nan, np.nan)]
        alone, found = self.of_finding(target.study.own), []
        for at, masses in zip(weights, target.posterior(own, level, np.c_[weights]), strict=True):
            value, low, high = self.of_cells(target.edges, masses)
            if target.size:  # no event leaves a rate of 0 possible, and no failure one of 1
                low = low * (alone.value > 0)
                high = high if alone.value < self.family.ceiling else 1
            found.append(Interval(value, low, high) if at < 1 and (own or level) else alone)
        return found


def _combine(
    read: Studies, studies: dict[str, Study], robust: float | None, confidence: float
) -> dict[str, Any]:
    """The fields of the result that hold numbers. Pairs are for the quantity, and for the level."""
    family, is_effect = read.family, read.effect is not None
    scale = _Scale(POISSON if is_effect and family is not NORMAL else family, confidence)
    scales, spreads = (scale, _Scale(family, confidence)), [s.spread for s in studies.values()]
    informed = ("effect", "controls") if is_effect else [_NAMES[read.kind][0]] * 2
    first = studies.pop(read.target, Study(None, rows=0))
    groups = (
        {name: one.own for name, one in studies.items() if one.own},
        {name: one.level for name, one in studies.items() if one.level and not one.own},
    )
    pools = [_pool(groups[k], family, is_effect and not k, spreads) for k in (0, 1)]
    priors = [pool.prior() if pool else None for pool in pools]
    target = Target(first, family) if first.own else None
    found: dict[str, Any] = {"alone": first.own and scale.of_finding(first.own), "rows": first.rows}
    if target and studies:
        choices = ROBUST_WEIGHTS[ROBUST_WEIGHTS * (len(studies) + 1) >= 1]
        found |= _borrowed(target, priors, scale, np.r_[robust or choices], is_effect)
    elif priors[0]:
        unit = NORMAL if is_effect else family
        rows = [studies[name].rows / one.weight(unit) for name, one in groups[0].items()]
        found["worth"] = float(pd.Series(rows).dropna().median() * priors[0].worth(unit))
    weight = found.setdefault("robust", 1.0 if target else np.nan)
    whole, records = scale.results(target, priors, [weight])[0], {}
    for k, (pool, prior) in enumerate(zip(pools, priors, strict=True)):
        if not (pool and prior):
            continue
        ours = (first.own, first.level)[k] or Finding(np.nan, np.nan)
        for place, (name, theirs) in enumerate(groups[k].items()):
            without = [*priors[:k], pool.prior(place), *priors[k + 1 :]]
            moved = whole.value - scale.results(target, without, [weight])[0].value
            gap = (theirs.value - ours.value) / np.hypot(theirs.error, ours.error)
            records[name] = informed[k], *scales[k].of_finding(theirs), moved, gap
        if "prior" not in found:
            found |= {"prior": scales[k].of_cells(*prior.cells()), "prior_of": informed[k]}
            found["tau"] = float(prior.weights @ prior.taus)
        if abs(side := prior.below(np.array(ours.value), ours.error**2) - 0.5) > 0.475:
            text = f"The target lies far {'above' if side > 0 else 'below'} what its sources lead "
            text += f"one to expect of the {informed[k]}, so they count less."
            read.notices.insert(0, Notice("conflict", None, text))
        if k and is_effect:
            found["_controls"] = scales[k].of_finding(ours)
    lines = [(one.rows, *records[name]) for name, one in studies.items()]
    columns = ["rows", "informs", *Interval._fields, "influence", "conflict"]
    found["sources"] = pd.DataFrame(lines, pd.Index(studies, name="source"), columns)
    return found | whole._asdict()


def _borrowed(
    target: Target, priors: Priors, scale: _Scale, choices: Array, is_effect: bool
) -> dict[str, Any]:
    """What the sources are worth, what that can cost, and what less of it would give."""
    weight, conflicts, covered = target.coverage(priors[0], priors[1], choices, scale.confidence)
    masses = target.alone, target.posterior(priors[0], priors[1], weight)
    wide, narrow = (np.ptp(interval(target.edges, one, scale.confidence)) for one in masses)
    weights = pd.Index([weight, *ROBUST_WEIGHTS[weight < ROBUST_WEIGHTS]], name="robust")
    table = pd.DataFrame(scale.results(target, priors, weights), weights)
    null = scale.family.mean(np.zeros(()))
    sure = (table["low"] > null).cummin() | (table["high"] < null).cummin()
    return {
        "worth": float(target.study.rows * max((wide / narrow) ** 2 - 1, 0)),
        "robust": weight,
        "sensitivity": table,
        "tipping_point": float(weights[sure & is_effect].max()),
        "coverage": pd.DataFrame({"coverage": covered}, pd.Index(conflicts, name="conflict")),
        "worst_coverage": float(covered.min()),
    }


def _pool(
    findings: Mapping[str, Finding], family: Likelihood, is_effect: bool, spreads: Sequence[float]
) -> Sources | None:
    """The scale of tau is 1 for a logit or a logarithm, and half a row's standard deviation for a
    mean. Effects differ half as much between studies as levels do."""
    if not findings:
        return None
    values, errors = np.array([(one.value, one.error) for one in findings.values()]).T
    size, spreads = 0.5 if is_effect else 1.0, [one for one in spreads if one > 0]
    if family is NORMAL and spreads:
        size *= np.median(spreads) / 2
    elif family is NORMAL:  # published lines that do not say how many rows they have
        size = max(2 * np.median(errors), values.std())
    mu = values.mean(), 10 * size + np.ptp(values)
    if family is BINOMIAL and not is_effect:  # the usual N(0, 2^2), moved if it rules out the rates
        mu = mu[0] - np.clip(mu[0], -2, 2), 2.0
    return Sources(list(findings.values()), family, size, mu)
