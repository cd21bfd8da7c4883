"""What `advise` keeps for the card, and the card that is made of it when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from taskscope.advice.card import calibration
from taskscope.advice.card.effects import MOST_CURVES, Inputs, effect_table, importance_table
from taskscope.advice.card.formula import linear_formula
from taskscope.advice.card.metrics import COLUMNS, metric_table, roc_table, threshold_table
from taskscope.advice.card.result import ModelCard
from taskscope.advice.card.rows import HeldOutRows
from taskscope.advice.decision.advice import Advice
from taskscope.advice.disclosure.cohort import Cohort, copied
from taskscope.advice.preparation.problem import Problem, row_weights
from taskscope.core.arrays import Array, Mask
from taskscope.core.blas import one_blas_thread
from taskscope.core.errors import InputError, Notice
from taskscope.core.seeds import Seed, child, generator
from taskscope.engine.folds import Fold
from taskscope.engine.likelihoods.survival import Survival
from taskscope.engine.terms import ScoreFunction
from taskscope.model.model import Model

_ROWS_FOR_EFFECTS, _ROWS_FOR_FIDELITY, _FEWEST_ROWS = 150, 1000, 10
_UNCONFIRMED = (
    "With under 5 labels, or labels that are all alike, no target row can be held out. So there is "
    "no calibration, importance or prediction interval, and the metric is that expected from the "
    "sources."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class CardEvidence:
    """Cheap to gather. Only its `cohort` holds rows of a source, and those are never pickled."""

    seed: Seed
    labels: Array = field(default_factory=lambda: np.zeros(0))  # of all labeled target rows
    index: Array | None = None  # their places in the target's table
    events: Mask | None = None
    rows: HeldOutRows | None = None
    inputs: Inputs | None = None  # the labeled rows, or without `rows` the unlabeled ones too
    fold_models: Sequence[Model] = ()
    lacking: str = ""  # what this sort of advice cannot have, and why
    cohort: Cohort | None = None  # for the disclosure check, as is
    borrowed: ScoreFunction | None = None  # what the sources alone expect of the target

    @staticmethod
    def validated(
        problem: Problem, folds: Sequence[Fold], means: Array, models: Sequence[Model], seed: Seed
    ) -> CardEvidence:
        """`means` are the held-out responses of the folds' `models`."""
        tasks, task = problem.tasks, copied(problem.tasks.target)
        sample, used, weights = problem.target, problem.used[0], row_weights(task)
        rows = HeldOutRows.of_task(
            problem.likelihood,
            task.take(used),
            tasks.classes,
            means,
            folds,
            places=np.flatnonzero(used),
            groups=sample.groups,
            nonnegative=all(one.labels.min() >= 0 for one in tasks.labeled),
            positive=tasks.positive,
            table=sample.rows.table,
        )
        frames = task.features, task.untouched
        inputs = Inputs(tasks.schema, problem.likelihood, *frames, weights, task.times)
        evidence = CardEvidence(seed=seed, rows=rows, inputs=inputs, fold_models=models)
        index = task.positions - task.offset
        return replace(evidence, labels=task.labels, index=index, events=task.events)

    @staticmethod
    def unconfirmed(problem: Problem, seed: Seed) -> CardEvidence:
        """For a target with no held-out predictions. Its rows, labeled or not, are kept for the
        effects and the formula if there are enough of them."""
        tasks, task = problem.tasks, problem.tasks.target
        own = [one for one in (task, tasks.unlabeled) if one and len(one.features)]
        lacking, inputs = _UNCONFIRMED, None
        if (count := sum(len(one.features) for one in own)) >= _FEWEST_ROWS:
            features = pd.concat([one.features for one in own], ignore_index=True)
            untouched = pd.concat([one.untouched for one in own], ignore_index=True)
            inputs = Inputs(tasks.schema, problem.likelihood, features, untouched, np.ones(count))
        else:
            lacking += f" Effects and a formula need {_FEWEST_ROWS} target rows, labeled or not."
        labels = pd.Series(tasks.classes).to_numpy()[task.labels] if tasks.classes else task.labels
        index = task.positions - task.offset
        return CardEvidence(seed=seed, labels=labels, index=index, inputs=inputs, lacking=lacking)

    def warnings(self, target: str) -> list[Notice]:
        return self.rows.warnings(target) if self.rows else []

    def equip(self, model: Model, problem: Problem, kept: Mask, origin: dict[str, Any]) -> Model:
        """The model with its errors, its provenance, and the ranges of the tasks that it uses."""
        parts = zip(problem.encoded, problem.used, [True, *kept], strict=False)
        blocks = [rows.dense if used.all() else rows.dense[used] for rows, used, on in parts if on]
        if problem.tasks.unlabeled and self.rows is None:
            blocks.append(problem.encoder.encode(problem.tasks.unlabeled.features).dense)
        model = replace(model, _encoder=model._encoder.with_ranges(blocks), provenance=origin)
        errors = self.rows.errors() if self.rows else None
        return replace(model, _errors=errors, _positive=problem.tasks.positive)

    def held_out(self) -> pd.DataFrame:
        """Each target row's label and held-out prediction, which is NaN without validation."""
        index = pd.Index(range(len(self.labels)) if self.index is None else self.index, name="row")
        if self.rows is None:
            return pd.DataFrame({"label": self.labels, "prediction": np.nan}, index)
        return self.rows.frame(self.labels, index, self.events)

    def metrics(self, advice: Advice) -> pd.DataFrame:
        if self.rows is None:
            return _stated_metric(advice)
        metrics = metric_table(self.rows, advice.confidence, child(self.seed, "bootstrap"))
        # A figure that the advice states too gets the same interval, not that of other draws.
        for name, stated in _stated_metric(advice).iterrows():
            if np.isclose(metrics["value"].get(name, np.nan), stated["value"], atol=0):
                metrics.loc[name, ["low", "high"]] = stated[["low", "high"]]
        return metrics

    @one_blas_thread()
    def card(self, advice: Advice) -> ModelCard:
        card, notes = ModelCard(metrics=advice._metrics), [self.lacking] * bool(self.lacking)
        if self.rows:
            card = scored_card(self.rows, advice._metrics, advice.confidence)
        try:
            card = self._explained(card, advice, notes)
        except InputError as error:
            # A user's own model may refuse a mix of values. The advice must still be saved.
            notes.append(f"There is no importance, effect or formula. {error}")
        found = tuple(Notice("not_in_card", None, text) for text in notes)
        return replace(card, warnings=tuple(self.warnings(advice.target)), notes=found)

    def _explained(self, card: ModelCard, advice: Advice, notes: list[str]) -> ModelCard:
        """`card` with the parts that call the model again: formula, effects and importance."""
        if (inputs := self.inputs) is None or not inputs.columns:
            return card
        order = generator(child(self.seed, "rows")).permutation(len(inputs.features))
        some, model = np.sort(order[:_ROWS_FOR_FIDELITY]), advice.model
        formula = linear_formula(model, inputs, some, child(self.seed, "formula"))
        if formula is None:
            notes.append("There is no formula: no number or category moves the predictions.")
        if self.rows is None:
            names = inputs.leading(inputs.respond(model, some, {}), some, MOST_CURVES)
            names += [name for name in inputs.columns if name not in names]
        else:
            seed = child(self.seed, "importance")
            table = importance_table(self.rows, inputs, self.fold_models, advice.confidence, seed)
            card = replace(card, importance=table, importance_metric=inputs.likelihood.metrics[0])
            names = list(table.index)
            if table["value"].hasnans:
                notes.append(
                    f"Of {len(table):,} columns, importance was measured for the "
                    f"{table['value'].count():,} that correlate most with the predictions."
                )
        some = np.sort(order[:_ROWS_FOR_EFFECTS])
        effects = effect_table(model, inputs, some, names, advice.confidence)
        return replace(card, effects=effects, formula=formula)


def scored_card(rows: HeldOutRows, metrics: pd.DataFrame, confidence: float) -> ModelCard:
    """The parts of a card that need only predictions for rows that the model did not see."""
    card = ModelCard(metrics=metrics, calibration=calibration.calibration_table(rows, confidence))
    if isinstance(likelihood := rows.likelihood, Survival):
        bins = calibration.survival_reliability(rows, likelihood, confidence)
        groups = calibration.risk_group_table(rows, likelihood.times, confidence)
        return replace(card, reliability=bins, risk_groups=groups)
    card = replace(card, reliability=calibration.reliability_table(rows, confidence))
    if rows.positive is not None:
        card = replace(card, roc=roc_table(rows), thresholds=threshold_table(rows))
        return replace(card, positive=rows.classes[rows.positive])
    return card if rows.classes else replace(card, residuals=calibration.residual_table(rows))


def _stated_metric(advice: Advice) -> pd.DataFrame:
    """The advice's own score, under the card's name and in its units."""
    scores, name = advice.scores, advice.metric
    found = np.r_[scores.loc["advised"], np.nan if advice.confirmed else scores["value"]["alone"]]
    if name == "mse":
        name, found = "rmse", np.sqrt(found)
    elif name == "brier" and len(getattr(advice.model, "classes_", ())) == 2:
        found = found / 2
    return pd.DataFrame([found], pd.Index([name], name="metric"), COLUMNS)
