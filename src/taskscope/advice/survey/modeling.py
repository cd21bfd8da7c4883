"""The survey's one model, from each task's part."""

from dataclasses import replace

import numpy as np

from taskscope.advice.analysis import assemble
from taskscope.advice.card.metrics import loss_interval
from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.survey.pairs import Site, Together
from taskscope.advice.uncertainty import task_root
from taskscope.core.arrays import Array
from taskscope.data.names import distinct_names
from taskscope.engine.likelihoods.metrics import Metric
from taskscope.engine.terms import Predictor, ScoreFunction
from taskscope.model.intervals import ErrorQuantiles
from taskscope.model.model import AveragedModel
from taskscope.model.posterior import Posterior, Promise, label_ranges, row_hashes


def survey_model(
    together: Together, sites: list[Site], directions: tuple[ScoreFunction, float], metric: Metric
) -> AveragedModel:
    """`sites` are those of `together.members`, and `directions` come with the share they leave."""
    problem, main, members = together.problem, together.main, together.members
    names, noise = [together.names[k] for k in members], together.prior.noise or 1.0
    functions = [replace(one.function, dispersion=one.function.dispersion / noise) for one in sites]
    errors, excess = _errors(sites, np.array([one.dispersion for one in functions]))
    new_task = replace(together.prior.new_task(), dispersion=excess)
    tasks = dict(zip(names, functions, strict=True))
    predictor = Predictor(problem.likelihood, ((1.0, new_task),), tasks=tasks, new_task=new_task)

    dense = [together.encoded[k].dense for k in members]
    taken = [*problem.encoder.inputs, problem.tasks.label]
    column = problem.tasks.task or distinct_names([*taken, "task"])[-1]
    encoder = replace(problem.encoder.with_ranges(dense), task=column, tasks=tuple(names))

    variances = np.array([[one.variance, one.unseen] for one in sites])
    variances, unseen = np.vstack([variances, variances.mean(axis=0)]).T
    levels = np.r_[main.tasks.levels, main.tasks.levels.mean()] + 0.1 * variances
    whitened = [*(one.whitened for one in sites), sites[0].whitened[:0]]
    every = [(together.encoded[k], together.every[k]) for k in members]
    seen = np.concatenate([row_hashes(rows, t, [t.name] * len(t.labels)) for rows, t in every])
    kernel, amounts = main.tasks.basis.kernel, problem.amounts()
    posterior = Posterior(
        directions[0],
        np.array(list(map(task_root, np.sqrt(np.c_[levels, variances]), whitened))),
        directions[1] * variances + unseen,
        np.array([*(one.function.dispersion for one in sites), noise]),
        np.array([len(one) for one in whitened]),
        np.zeros(len(whitened), dtype=int),
        label_ranges([amounts[1 + k] for k in members]),
        kernel.group / kernel.noise,
        seen,
        np.array([len(seen)]),
        main.tasks.sample.correlation,
    )

    known = np.array([loss_interval(one.held_out, metric)[[0, 2]] for one in sites])
    left = np.array([loss_interval(one.left_out, metric)[0] for one in sites])
    # A new site is one more draw from the sites, each of which was predicted without its rows.
    logs = np.log(np.maximum(left, 1e-100))
    high = np.exp(logs.mean() + 2 * logs.std() * (len(logs) + 1) / max(len(logs) - 1, 1))
    losses, highs = np.vstack([known, [left.mean(), max(high, left.max())]]).T
    sizes = [Promise.sizes_of(problem.likelihood, one.held_out.encoded).mean() for one in sites]
    sizes, dense = [*sizes, np.mean(sizes)], [*dense, np.concatenate(dense)]
    competing = []
    if together.competing and (other := together.competing.prior).main:
        competing = [*other.main.task_functions(), other.new_task()]
    model = assemble(replace(problem, encoder=encoder), predictor)
    model._competing, model._errors, model._posterior = tuple(competing), errors, posterior
    model._promise = Promise.of(metric.name, losses, highs, dense, sizes)
    return replace(model, _positive=problem.tasks.positive)


def _errors(sites: list[Site], dispersions: Array) -> tuple[ErrorQuantiles | None, float]:
    """Of all tasks' held-out rows, each over its task's noise; and a new site's dispersion."""
    rows = HeldOutRows.stack([one.held_out for one in sites])
    rows = replace(rows, nonnegative=bool(rows.labels.min() >= 0))
    if rows.classes or rows.events is not None:
        return rows.errors(), 1.0
    scales = np.repeat(np.sqrt(dispersions), [len(one.held_out.labels) for one in sites])
    scaled = rows.predictions + (rows.labels - rows.predictions) / scales
    errors = replace(rows, labels=scaled).errors()
    assert errors is not None
    left = HeldOutRows.stack([one.left_out for one in sites])
    return errors, errors.excess(left.labels, left.predictions, left.sizes) ** 2
