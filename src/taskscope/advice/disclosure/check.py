"""From a fitted model to one that may be handed on.

Choosing features can overfit more than their number says. So it is measured: the folds' models are
imitated too, and each row's errors are compared where it was fitted and where it was held out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from taskscope.advice.disclosure.cells import Cells, coarse, on_grid, relabeled
from taskscope.advice.disclosure.cohort import Cohort
from taskscope.advice.disclosure.imitation import Dictionary, Imitator, Probes, as_feature
from taskscope.advice.disclosure.labels import check_labels, exposed_tasks, passes, sites
from taskscope.core.arrays import Array, Mask
from taskscope.core.errors import InputError
from taskscope.core.seeds import Seed, generator
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.rows import Rows
from taskscope.engine.terms import External, Predictor, ScoreFunction
from taskscope.model.external import FittedSource, external_values
from taskscope.model.model import AveragedModel, Model

# With k weights on n rows, least squares brings a member's error to r = 1 - k / n of another row's.
# Telling members by their errors then has the AUC (2 / pi) arctan(1 / r): 0.53 at 10 rows each.
# Choosing the features about doubles k, so where r is not measured there are half as many.
_PEOPLE_PER_WEIGHT, _MOST_WEIGHTS = 10, 600
_TARGET_SHARE = 0.2  # the least weight of the target's rows among those that are imitated
# Each 0.01 of r below the first must save 2.5% of the loss: a sharp limit of 0.9 left some models
# with five times their loss. Only a single feature may pass the second, which is an AUC of 0.57.
_FREE_RATIO, _LEAST_RATIO = 0.96, 0.8
_ROWS_TESTED = 300  # folds are imitated until they hold so many
# A weight must save this share of what a weight on pure noise would cost. Those that save less are
# much shrunk, so they predict little, and tell as much as any other to whoever undoes that.
_PRICE = 0.25


def release(
    model: AveragedModel,
    fold_models: Sequence[Model],
    cells: Cells,
    seed: Seed,
    borrowed: ScoreFunction | None = None,
) -> AveragedModel:
    """`fold_models` are the same model without each fold of the cohort. `borrowed` is what the
    sources expect of the target before its labels."""
    cohort, likelihood = cells.cohort, model._predictor.likelihood
    if cohort.nameless:
        raise InputError(
            "Some rows have no value in the column of group=, so people cannot be counted. Fill "
            "it in on every row, or leave those rows out."
        )
    check_labels(cells, bool(model._classes))
    own, people = len(cohort.labels), cohort.count(slice(None))
    cells.require("spreads", people, "in all")
    nested = [_passed(one, cells) for one in model._fitted if one]
    known = np.array([any(c in one._classes for one in nested) for c in model._classes], bool)
    common = cells.classes(len(known), known)
    classes = tuple(model._classes[k] for k in common)

    features, rng = cells.features(model._encoder.schema), generator(seed)
    models = [one for one in (model, *fold_models) if isinstance(one, AveragedModel)]
    probes = Probes.of(features, model._encoder.schema, rng)
    base, given = probes.base, probes.seen_by(models, cohort, features)
    function, *others = (one._predictor.functions[0][1] for one in models)
    cells.step = _step(models, cohort, given, people)
    stated = cells.likelihood(likelihood, common, function.predict(given))

    encoder = cells.encoder(model._encoder, features, keep_blank=bool(nested))
    encoded = encoder.encode_as_new(probes.frame(features[[one.name for one in encoder.schema]]))
    real = encoded.take(slice(len(features)))
    top_coded = cells.top_coded(real.dense)
    scaler = cells.scaler(model._scaler, encoder, replace(real, dense=top_coded))
    encoder = encoder.with_ranges([scaler.center + 4 * (top_coded - scaler.center)])
    rows = scaler.transform(replace(encoded, times=cohort.joined("times")[base]))
    if nested:  # a model's values depend on the likelihood and the classes that they are read for
        untouched = probes.frame(cohort.untouched)
        rows = replace(rows, external=external_values(model._fitted, untouched, stated, classes))

    weights = 1 / np.bincount(cohort.people)[cohort.people]
    weights[:own] *= max(_TARGET_SHARE * weights[own:].sum() / (weights[:own].sum() or 1), 1)
    imitator = Imitator(cells, rows, weights[base], cohort.people[base], rng)
    copier = _Copier(imitator, given, likelihood, stated, common)

    # The functions share the weights. They get half where nothing measures what the errors tell.
    theirs = len(np.setdiff1d(cohort.people[own:], cohort.people[:own]))
    enough = theirs >= cells.min_rows and passes(cohort.tasks[1:], model, cells, scored=False)
    new_task = model._predictor.new_task if own and enough and not exposed_tasks(cells) else None
    parts = 1 + bool(new_task) + bool(model._competing)
    most = _most(people // max(parts, 2 * bool(model._encoder.time or not others)))
    if np.isnan(cohort.joined("labels")).all():  # a factor on a summary then tells of no label
        most = max(most, len(nested))
    if borrowed and others and theirs >= cells.min_rows:
        paid = int(theirs / _PEOPLE_PER_WEIGHT / (2 + _choice(rows, theirs)))  # it has no level
        most -= copier.lead_with(borrowed, min(most // 2, paid))
    values, loss = copier.values(function), 1.0
    found = imitator.dictionary(values, most)
    chosen = found.select(values, most, imitator.people)
    if others:
        actual = Probes(np.arange(own)).seen_by(models, cohort, cohort.features)
        folds = [(one.intercepts, copier.values(one), copier.values(one, actual)) for one in others]
        alone = len(cohort.tasks) == 1 and not model._fitted
        size, loss = limit(imitator, len(chosen), folds, likelihood, alone=alone)
        chosen = chosen[:size]
    shared = found.function(chosen, values, imitator.step())
    copier.weights += len(chosen) + 1
    first, tasks = copier.stated(shared, function), {}
    if model._serves_all:
        noise = model._posterior.noise[-1] if model._posterior else 1.0
        for name, some in sites(model, cells).items():
            site = model._predictor.tasks[name]
            tasks[name] = copier.site(site, shared, function, found, np.isin(base, some), noise)
        encoder = replace(encoder, tasks=tuple(tasks))
    new_task = copier.copy(new_task, min(most, _most(theirs))) if new_task else None
    # The target's competing hazard, or a survey's for a new site, serves every task.
    competing = [copier.copy(one, most) for one in model._competing[:: -1 if tasks else 1][:1]]
    unknown = new_task or first if encoder.task else None
    predictor = Predictor(stated, ((1.0, first),), (), tasks, unknown)
    every = [*predictor.every_function, *competing]
    used = {t.place for f in every for t in f.terms if isinstance(t, External)}
    fitted = tuple(one if k in used else None for k, one in enumerate(model._fitted)) * bool(used)
    disclosure = {
        "min_rows": cells.min_rows,
        "people": people,
        "grouped": cohort.tasks[0].groups is not None,
        "weights": copier.weights,
        "smallest": cells.support,
        "loss": round(loss, 2),
    }
    return AveragedModel(
        encoder,
        classes,
        scaler,
        predictor,
        fitted,
        _disclosure=disclosure,
        _competing=tuple(competing),
        _positive=next((place for place, k in enumerate(common) if k == model._positive), None),
    )


def _step(models: Sequence[AveragedModel], cohort: Cohort, given: Rows, people: int) -> float:
    """An exact weight is an equation for one label, given the others. So each is rounded to its
    standard error (the sandwich estimate), which for k of them costs k / 12n of the loss. That is
    judged by the target's held-out errors, or without them by the other tasks' errors."""
    predictor, own = models[0]._predictor, len(cohort.labels)
    functions, likelihood = [one._predictor.functions[0][1] for one in models], predictor.likelihood
    if own:
        scores = np.array([one.predict(given[:own]) for one in (*functions[1:], functions[0])])
        parts = [(cohort.labels, scores[cohort.folds if models[1:] else -1, np.arange(own)])]
    else:
        sizes = [len(task.features) for task in cohort.tasks]
        each = [given[rows] for rows in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])]
        parts = [
            (likelihood.labels(task), predictor.tasks.get(task.name, functions[0]).predict(rows))
            for task, rows in zip(cohort.tasks, each, strict=True)
            if task.comparable and len(task.labels)
        ]
    if not parts:
        return 0.0
    gradient, curvature, _ = likelihood.derivatives(*map(np.concatenate, zip(*parts, strict=True)))
    squares = np.square(gradient).sum() * (cohort.count(slice(own)) if own else people) / people
    return float(coarse(np.sqrt(squares) / curvature.sum()))


def _most(people: int) -> int:
    """The features that so many people allow, beside a level."""
    return int(np.clip(people // _PEOPLE_PER_WEIGHT - 1, 0, _MOST_WEIGHTS))


def _choice(rows: Rows, people: int) -> float:
    """The further weights that a feature is worth once the columns outnumber the people (Birge
    and Massart). The best of many fits noise in all folds alike, so no fold shows it."""
    return float(2 * np.log(max(rows.transformed.shape[1] / people, 1)))


@dataclass(eq=False)
class _Copier:
    """Puts imitations of fitted functions under the `new` likelihood that may be named."""

    imitator: Imitator
    given: Rows  # the probes, as the fitted model sees them
    old: Likelihood
    new: Likelihood
    common: Array  # the classes that may be named
    weights: int = 0

    def values(self, fitted: ScoreFunction, rows: Rows | None = None) -> Array:
        plain = replace(fitted, intercepts=np.zeros(self.old.width))
        return plain.predict(self.given if rows is None else rows)

    def copy(self, fitted: ScoreFunction, most: int) -> ScoreFunction:
        found = self.imitator.dictionary(values := self.values(fitted), most)
        chosen = found.select(values, most, self.imitator.people)
        self.weights += len(chosen) + 1
        return self.stated(found.function(chosen, values, self.imitator.step()), fitted)

    def lead_with(self, borrowed: ScoreFunction, most: int) -> int:
        """Make its imitation one feature of all later ones, and give its number of weights. The
        sources' people pay for those, which tell nothing of the target's labels."""
        imitator, own = self.imitator, (t for t in borrowed.terms if not isinstance(t, External))
        values = self.values(replace(borrowed, terms=tuple(own)))
        found = replace(imitator).dictionary(values, most)  # the target needs its own lengths
        if chosen := found.select(values, most, imitator.people):
            imitator.leads.append(as_feature(found.function(chosen, values), imitator.rows))
        self.weights += len(chosen)
        return len(chosen)

    def site(
        self,
        fitted: ScoreFunction,
        shared: ScoreFunction,
        usual: ScoreFunction,
        found: Dictionary,
        some: Mask,
        noise: float,
    ) -> ScoreFunction:
        """A survey's task with `some` rows, beside the imitation `shared` of the `usual` function.
        It keeps that one's thresholds or baseline hazard, and what it loses counts as noise."""
        old, imitator, shape = self.old, self.imitator, fitted.intercepts - usual.intercepts
        level = shape if old.width > 1 else shape.mean()
        values = self.values(fitted, self.given[some]) + level
        most = _most(len(np.unique(imitator.people[some])) // 2)
        own, size = imitator.beside(shared, found, values, some, most)
        self.weights += size
        fitted = replace(fitted, intercepts=usual.intercepts + level)
        if old.has_dispersion:
            both = np.array([values, own.predict(imitator.rows[some])])
            full, copied = old.mean(usual.intercepts + both)
            lost = np.mean((full - copied) ** 2 / old.variance(full)) / noise
            fitted = replace(fitted, dispersion=fitted.dispersion + lost)
        return self.stated(replace(own, intercepts=own.intercepts - level), fitted, some)

    def stated(
        self, own: ScoreFunction, fitted: ScoreFunction, some: Mask | slice = slice(None)
    ) -> ScoreFunction:
        """From the imitation of a `fitted` function's values, at `some` rows."""
        old, imitator = self.old, self.imitator
        level, values = own.intercepts + fitted.intercepts, self.values(own, imitator.rows[some])

        def overall(scores: Array) -> Array:
            mean = np.average(old.mean(scores), axis=0, weights=imitator.weights[some])
            return np.asarray(old.scores_of(mean[None])[0])

        if old.kind not in ("regression", "survival"):  # under a link, less spread moves the mean
            wanted = overall(fitted.predict(self.given[some]))
            for _ in range(3):
                level = level + (wanted - overall(level + values)).mean(0 if old.width == 1 else ())
        own = replace(own, intercepts=level, dispersion=float(f"{fitted.dispersion:.2g}"))
        own = relabeled(own, values, old, self.new, self.common)
        return replace(own, intercepts=on_grid(own.intercepts, imitator.step(some)))


def _passed(source: FittedSource, cells: Cells) -> Any:
    """The model of a source that passed a check that was at least as strict. Imitating any other
    would hand on what it learned of its own people, whom no row here counts."""
    record = source.model._disclosure or {}
    if record.get("min_rows", 0) < cells.min_rows:
        raise InputError(
            f"The model draws on {source.name!r}, which has not passed the disclosure check with "
            f"min_rows={cells.min_rows}. Ask its site for a new summary, or leave it out."
        )
    for sort, least in record["smallest"].items():
        cells.allows(sort, least)
    return source.model


def limit(
    imitator: Imitator,
    most: int,
    folds: Sequence[tuple[Array, Array, Array]],
    likelihood: Likelihood,
    *,
    alone: bool,
) -> tuple[int, float]:
    """The number of features, and the held-out squared error with them over the fitted model's.

    Each fold's model gives its intercepts, its values at the probes, and those at the target's rows
    with nothing withheld. The model of one table `alone` must beat a constant.
    """
    cohort = imitator.cells.cohort
    sizes = np.bincount(cohort.folds[cohort.folds >= 0])
    folds = folds[: max(1 + int(np.searchsorted(sizes.cumsum()[:-1], _ROWS_TESTED)), 2)]
    tested = np.flatnonzero((cohort.folds >= 0) & (cohort.folds < len(folds)))
    labels, held_out = cohort.labels[tested], cohort.folds[tested] == np.c_[: len(folds)]
    counts, found = np.unique(np.r_[0, np.ceil(most * 0.85 ** np.arange(40))]).astype(int), []
    for intercepts, values, actual in folds:
        path = imitator.dictionary(values, most).path(values, most, tested)
        every = [*path[counts.clip(max=len(path) - 1)], values[tested], actual[tested]]
        found.append([likelihood.mean(intercepts + one) for one in every])
    means: Array = np.swapaxes(found, 0, 1)
    known = likelihood.known(labels)

    def errors(truth: Array) -> Array:
        """By count and then for the two fitted functions, by fold, and by row."""
        return np.asarray(((means - truth) ** 2 * (1 if known is None else known)).sum(axis=3))

    squares, apart = errors(likelihood.responses(labels)), errors(means[-2])
    full = squares[-1, held_out].sum() or 1
    losses, distances = (one[:-2, held_out].sum(axis=1) / full for one in (squares, apart))
    people = cohort.count(slice(None))
    price = (_PRICE + _choice(imitator.rows, people)) / people
    # The labels say what a count loses, and so does the distance from the posterior mean.
    costs = (losses + distances) / 2 + price * counts
    # Folds that run forwards hold out later rows, whose errors differ for other reasons.
    if cohort.tasks[0].times is None:
        inside, outside = (squares[:-2, one].mean(axis=1) + 1e-300 for one in (~held_out, held_out))
        ratios = isotonic_regression(np.sqrt(inside / outside), increasing=False).x
        # Beside what the level alone tells, and for all rows, since 1 - r falls as 1 / n.
        ratios = (ratios / ratios[0]) ** (1 - sizes.mean() / len(cohort.labels))
        costs += 2.5 * np.maximum(_FREE_RATIO - ratios, 0)
        costs[(ratios < _LEAST_RATIO) & (counts > 1)] = np.inf
    best = 0 if alone and losses[0] <= losses[costs.argmin()] else costs.argmin()
    return int(counts[best]), float(losses[best])
