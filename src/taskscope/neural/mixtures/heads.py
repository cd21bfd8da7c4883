"""Runs on mixtures in which each task has a head of its own, scored on one part of the target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import Notice
from taskscope.neural.mixtures.search import weights_of
from taskscope.neural.sharing.fitting import fit, still_improving
from taskscope.neural.sharing.network import SharedNetwork
from taskscope.neural.sharing.runs import PairedRuns
from taskscope.neural.training.tasks import Layout


class HeadRuns:
    """The first fold of `paired`. Its loss is the squared error, or for classes the Brier score."""

    def __init__(
        self, paired: PairedRuns, layout: Layout, groups: Array, warnings: Sequence[Notice]
    ) -> None:
        self._paired, self._layout, self._warnings = paired, layout, list(warnings)
        target, tested = paired.tasks[0], paired.folds[0].test
        self._responses, self._epoch = target.responses[tested], paired.recipe.steps(target)
        self.names: Sequence[str] = [task.name for task in paired.tasks]
        self.sizes, self.stops = np.array(list(map(len, paired.tasks))), paired.stops * self._epoch
        self.counts, self.groups = np.ones(len(tested)), groups[tested]
        self.metric = "brier" if target.classes else "mse"
        self.kind = "classification" if target.classes else "regression"

    def losses(self, mixture: Array) -> Array:
        """(stops, held-out rows): each row's squared error, summed over the outputs."""
        predictions = self._paired.shared(0, weights_of(mixture, self.sizes))
        return np.asarray(((predictions - self._responses) ** 2).sum(axis=2))

    def final(self, mixture: Array, stop: int) -> tuple[SharedNetwork, list[Notice], list[Notice]]:
        """The network of all rows, trained for `stop` steps; and warnings and notes."""
        paired, weights = self._paired, [1.0, *weights_of(mixture, self.sizes)]
        recipe = replace(paired.recipe, most_steps=stop)
        model = fit(recipe, paired.tasks, self._layout, weights, paired.seed)
        unfinished = [still_improving(self.names[0], recipe.epochs)] * int(stop == self.stops[-1])
        return model, [*self._warnings, *model.warnings, *unfinished], []
