"""Make a source's summary, at its own site."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from taskscope.advisor.averaging.predictor import Predictor, ScoreFunction
from taskscope.advisor.likelihoods import choose_likelihood
from taskscope.advisor.likelihoods.survival import Survival
from taskscope.advisor.model import AveragedModel
from taskscope.advisor.preparation.external import FitFacts
from taskscope.advisor.preparation.problem import prepare
from taskscope.advisor.sharing.disclosure import without_small_cells, without_small_leaves
from taskscope.advisor.sharing.summary import Summary
from taskscope.advisor.sources.fitting import fit_expert
from taskscope.advisor.sources.summary import SourceSummary
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import count
from taskscope.core.seeds import child, generator
from taskscope.data.options import DataOptions
from taskscope.data.tasks import Kind
from taskscope.data.tasks.loading import load_tasks


def summarize(
    data: Any,
    /,
    *,
    label: str,
    kind: Kind | None = None,
    exposure: str | None = None,
    event: str | None = None,
    order: Sequence[Any] | None = None,
    row_weight: str | None = None,
    ignore: str | Sequence[str] = (),
    min_rows: int = 10,
    seed: int = 0,
    **options: Unpack[DataOptions],
) -> Summary:
    """Fit a source's table, so that another site can use it without seeing its rows.

    It needs no target. The arguments that are not listed are those of `advise`.

    Parameters
    ----------
    data
        The source's table.
    min_rows
        Nothing in the summary rests on fewer rows: no leaf of a tree, level of a category or class.
    """
    min_rows, seed = count("min_rows", min_rows, low=2), count("seed", seed, low=0)
    roles = {"exposure": exposure, "event": event, "order": order, "row_weight": row_weight}
    tasks = load_tasks(data, label=label, kind=kind, ignore=ignore, **roles, **options)
    tasks = without_small_cells(tasks, min_rows)
    likelihood = choose_likelihood(tasks)
    if isinstance(likelihood, Survival):  # each interval is a cell of events
        joined = math.ceil(
            min_rows * likelihood.intercepts / np.count_nonzero(np.asarray(tasks.target.events))
        )
        kept = np.arange(0, max(likelihood.intercepts - joined + 1, 1), joined)
        likelihood = replace(
            likelihood, starts=likelihood.starts[kept], marginal=likelihood.marginal[kept]
        )
    with one_blas_thread():
        problem = prepare(tasks, likelihood=likelihood)
        sample, rng = problem.target, generator(child(seed, "experts"))
        fit = fit_expert([sample], np.ones(1), rng, leaf=math.ceil(0.7 * min_rows))
    found, X = SourceSummary.of(fit, len(sample)), sample.rows.for_trees
    boosted, forest = fit.expert.boosted, fit.expert.forest
    expert = replace(
        fit.expert,
        boosted=boosted and without_small_leaves(boosted, X, min_rows),
        forest=forest and replace(forest, trees=without_small_leaves(forest.trees, X, min_rows)),
    )
    function = ScoreFunction(fit.intercepts[0], ((expert, np.eye(likelihood.width)),), ())
    names = [column.name for column in problem.encoder.columns]
    facts = FitFacts(
        rows=len(sample),
        signal=found.signal,
        correlation=found.correlation,
        uncertainty=found.uncertainty,
        noise=found.variation.noise,
        dispersion=found.variation.dispersion,
        label_spread=found.label_spread,
        importance=pd.Series(found.importance[: len(names)]).groupby(names).sum().to_dict(),
    )
    return Summary(
        label=tasks.label,
        min_rows=min_rows,
        _model=AveragedModel.of(problem, Predictor(likelihood, ((1.0, function),))),
        _facts=facts,
        warnings=(*tasks.warnings, *problem.warnings),
        notes=tasks.notes,
    )
