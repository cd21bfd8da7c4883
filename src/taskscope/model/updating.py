"""Condition a saved model on new labels.

Their scores are the model's plus X z, with X from its `Posterior` and z ~ N(0, I), so Laplace's
method in those few directions gives the step. Trees, lengths and the rest stay as they are.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtrc, gammaln

from taskscope.core.arrays import Array, Mask
from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError, Notice, counted, listing
from taskscope.data.fingerprints import copies
from taskscope.data.options import ReadOptions
from taskscope.data.remarks import WARNING_CODES
from taskscope.engine.laplace import Block, Observed, Sites, laplace, root_of, solve_root
from taskscope.engine.sample import Sample
from taskscope.engine.terms import ScoreFunction
from taskscope.model.labeled import Labeled, read_labeled
from taskscope.model.posterior import Posterior, row_hashes

if TYPE_CHECKING:
    from taskscope.model.model import AveragedModel, Model

# A refit is due once updates have brought this many times the fitted labels, and this many more:
# benchmarks/lifecycle.py.
_GROWTH, _MORE_ROWS = 0.5, 10
# What lies outside the directions shrinks in a refit as the labels grow, and stays in an update.
_MOST_BEHIND = 0.03  # of the loss
_BY_LENGTHS = 0.1  # so does this share of what lies within them, since a refit learns new lengths
_UNLIKELY = 1e-3
_WARNINGS = WARNING_CODES - {"unseen_task"} | {"unlabeled"}
_BY_CHANCE = (
    "Rows that equal earlier ones by chance count as new: here {}. Leave out any that the model "
    "has already learned, or that are given twice."
)


@dataclass(frozen=True, eq=False)
class _Smoother:
    X: Array
    block: Block
    root: Array  # of the precision of z

    def step(self, values: Array) -> Array:
        pull = self.block.root.T @ self.block.project(self.block.whiten(values))
        return solve_root(self.root, solve_root(self.root, pull), transposed=True)

    def smooth(self, values: Array) -> Array:
        found = self.X @ self.step(values)
        return np.asarray(found + self.block.effects(values - found))


@one_blas_thread()
def updated(
    given: Model, data: Any, label: str | None, options: ReadOptions
) -> tuple[AveragedModel, list[Notice]]:
    """The new model, and what to warn of."""
    from taskscope import __version__

    posterior, model = given._known(), given._with_terms()
    new = read_labeled(model, data, label, options)
    notices = [one for one in new.notices if one.code in _WARNINGS]
    if not model._serves_all and new.owners.any():
        target, others = model._encoder.tasks[0], counted(len(np.flatnonzero(new.owners)), "row")
        if new.owners.all():
            raise InputError(
                f"This model learns only rows of its target {target!r}, and none of these is. For "
                "a model of every task, run a survey."
            )
        message = f"Left out {others} of other tasks than {target!r}."
        notices.append(Notice("other_tasks", None, message))
        new = new.take(np.flatnonzero(new.owners == 0))
    if model._serves_all and (new.names == "").any():
        raise InputError(f"Some rows have no value in {model._encoder.task!r}. Name their task.")
    if new.outlying.all():
        raise InputError(next(one.message for one in notices if one.code == "outlier"))
    new = new.take(np.flatnonzero(~new.outlying))
    hashes = row_hashes(new.encoded, new.task, new.names.tolist())
    known, again = np.isin(hashes, posterior.seen), repeats(posterior, hashes)
    twice = pd.Index(hashes).duplicated() & ~again & (not new.tasks.counted)
    copied = twice & copies(new.task, new.encoded, model._encoder.columns)
    for rows, text in [
        (again, "Left out {} that the model had already learned."),
        (copied, "Left out {} given more than once."),
        ((known | twice) & ~again & ~copied, _BY_CHANCE),
    ]:
        if count := int(rows.sum()):
            notices.append(Notice("repeated_rows", None, text.format(counted(count, "row"))))
    again |= copied
    if again.all():
        raise InputError("The model has already learned all of these rows. Give it new ones.")
    new, hashes = new.take(np.flatnonzero(~again)), hashes[~again]
    model, owners = _with_new_tasks(model, new)
    posterior, predictor, rows = model._known(), model._predictor, model._rows(new.encoded)
    likelihood, task = predictor.likelihood, new.task
    labels = likelihood.labels(task)
    weights = np.ones(len(labels)) if task.weights is None else task.weights
    sample = Sample(rows, labels, likelihood, weights, groups=task.groups)
    sample = replace(sample, correlation=posterior.correlation)
    roots, added, functions = posterior.roots.copy(), posterior.added.copy(), {}
    due: dict[str, list[str]] = {}
    for place in np.unique(owners).tolist():
        own = np.flatnonzero((owners == place) & likelihood.usable(labels))
        some, function, noise = sample[own], model._function(place), posterior.noise[place]
        scores, X = function.predict(some.rows), posterior.errors(place, some.rows)
        observed = Observed(likelihood, some.labels, some.counts / noise, scores)
        # What lies outside the directions is noise here: this much of that of a label.
        precision = observed.sites(observed.start()).precision.mean()
        rest, within = posterior.rest[place] * precision, (X**2).sum(axis=1).mean() * precision
        observed = replace(observed, weights=observed.weights / (1 + rest))
        step, root, chance = _condition(observed, X, some.groups, posterior.group * noise)
        change = posterior.directions.mapped(roots[place].astype(float) @ step)
        total = ScoreFunction.total([(1.0, function), (1.0, change)])
        functions[place] = replace(total, dispersion=function.dispersion)
        roots[place], added[place] = solve_root(root, roots[place].T).T, added[place] + len(own)
        fitted = posterior.fitted[place]
        grown = added[place] > _GROWTH * fitted + _MORE_ROWS
        behind = (rest + _BY_LENGTHS * within) * added[place] / (fitted + _MORE_ROWS)
        reasons = {
            "the new labels disagree with it": chance < _UNLIKELY,
            "it has gained many labels since it was fitted": grown,
            "an update can learn only a part of its rule": behind > _MOST_BEHIND,
        }
        for reason in [text for text, holds in reasons.items() if holds][:1]:
            due.setdefault(reason, []).extend(model._encoder.tasks[place : place + 1])
    if due:
        whose = (f" for {listing(names)}" * model._serves_all for names in due.values())
        why = "; and".join(f"{who}, since {reason}" for who, reason in zip(whose, due, strict=True))
        then = "The model has learned the new rows, but a fit with all labels may do better."
        notices.append(Notice("refit_due", None, f"A refit is due{why}. {then}"))

    predictor = replace(predictor, likelihood=likelihood.admitting(labels))
    if model._serves_all:
        named = {model._encoder.tasks[place]: one for place, one in functions.items()}
        predictor = replace(predictor, tasks=predictor.tasks | named)
    else:
        predictor = replace(predictor, functions=((1.0, functions[0]),))
    seen, origin = np.r_[posterior.seen, hashes], model.provenance or {}
    chain = {"hash": _digest(hashes), "before": _digest(posterior.seen), "after": _digest(seen)}
    link = {"version": __version__, "rows": len(hashes), **chain, "refit_due": bool(due)}
    batches = np.r_[posterior.batches, len(hashes)]
    posterior = replace(posterior, roots=roots, added=added, seen=seen, batches=batches)
    origin = origin | {"updates": [*origin.get("updates", ()), link]}
    return replace(model, _predictor=predictor, _posterior=posterior, provenance=origin), notices


def _condition(
    observed: Observed, X: Array, groups: Array | None, group: float
) -> tuple[Array, Array, float]:
    """The mean of z, the root of its precision, and the chance of labels that are so far off."""

    def factorize(sites: Sites) -> _Smoother:
        block = Block(X, sites.precision, groups, group)
        return _Smoother(X, block, root_of(block.root.T @ block.root))

    smoother, sites = laplace(observed, observed.start(), factorize, 4)
    step, R = smoother.step(sites.values), smoother.block.root
    # Before the labels, |step|^2 is a sum of chi-squares with these weights (Satterthwaite).
    shares = 1 - 1 / (1 + np.abs(np.linalg.eigvalsh(R.T @ R)))
    unit = (shares @ shares + 1e-300) / (shares.sum() + 1e-300)
    freedom = observed.likelihood.degrees * shares.sum() / unit
    return step, smoother.root, float(chdtrc(freedom, (step**2).sum() / unit))


def repeats(posterior: Posterior, hashes: Array) -> Mask:
    """The rows that were learned before. In a table of few distinct rows, new ones match old ones
    by chance, and leaving those out would bias the rest. So a whole batch at either end counts if
    it is too unlikely a draw, and else as many rows as those learned once show to be no chance."""
    again, learned = np.zeros(len(hashes), bool), pd.Series(posterior.seen).value_counts()
    for batch in np.split(posterior.seen, posterior.batches.cumsum()[:-1]):
        rest, (rows, counts) = np.flatnonzero(~again), np.unique(batch, return_counts=True)
        logs = counts * np.log(learned[rows].to_numpy() / learned.sum()) - gammaln(counts + 1)
        ends = rest[: len(batch)], rest[::-1][: len(batch)]
        whole = (own for own in ends if np.array_equal(np.sort(hashes[own]), np.sort(batch)))
        again[next(whole, [])] = gammaln(len(batch) + 1) + logs.sum() < np.log(_UNLIKELY)
    new = pd.Series(hashes[~again])
    once, twice = learned.index[learned == 1], max((learned == 2).sum(), (learned > 1).any())
    # Good and Turing's chance that such a row comes again, and that at the most, given its error.
    rates = 2 * (twice + np.array([0, 3]) * twice**0.5) / max(len(once) * learned.sum(), 1)
    # If no learned row recurs, the new ones may still show that rows do.
    own = 0 if twice else new.duplicated(keep=False).sum() / (len(new) + 1)
    (usual, most), hits = np.maximum(-np.expm1(-len(new) * rates), own), once.isin(new).sum()
    if hits and bdtrc(hits - 1, len(once), most) < _UNLIKELY:
        given = (hits / len(once) - usual) / (1 - usual) * learned.sum()
        share = min(given / learned[learned.index.isin(new)].sum(), 1)
        again[~again] = new.groupby(new).cumcount() < share * learned.reindex(new).to_numpy()
    return again


def _with_new_tasks(model: AveragedModel, new: Labeled) -> tuple[AveragedModel, Array]:
    """A survey's model in which each site that it never saw starts as a new one, and the owners."""
    names, codes = np.unique(new.names[new.owners < 0].astype(str), return_inverse=True)
    if not len(names):
        return model, new.owners
    encoder, predictor = model._encoder, model._predictor
    owners, places = new.owners.copy(), np.r_[: len(encoder.tasks), [-1] * (len(names) + 1)]
    owners[owners < 0] = len(encoder.tasks) + codes
    functions = predictor.tasks | dict.fromkeys(names.tolist(), model._function(-1))
    return replace(
        model,
        _encoder=replace(encoder, tasks=(*encoder.tasks, *names.tolist())),
        _predictor=replace(predictor, tasks=functions),
        _posterior=model._known().take(places),
        _promise=model._promise and model._promise.take(places),
    ), owners


def _digest(hashes: Array) -> str:
    return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()
