"""What a search over mixtures returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from taskscope.advice.decision.advice import Advice
from taskscope.advice.folder import save_advice
from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.core.plain import plain
from taskscope.neural.mixtures.corpora import Settings
from taskscope.neural.sharing.network import SharedNetwork
from taskscope.neural.sharing.recipe import named_tasks
from taskscope.neural.training.losses import LabelKind, predict, two_logits
from taskscope.neural.training.storing import Stored


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedNetwork(Stored, kind="fitted network"):
    """Your network after training. `module` is of your own class, with all of its methods."""

    module: nn.Module = field(repr=False)
    kind: LabelKind

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes) or (rows, tokens, classes); or for each of several labels, its chance."""
        if self.kind == "regression":
            raise InputError("This network predicts numbers, not probabilities. Call predict.")
        outputs = predict(self.module, X).double()
        multiple = self.kind == "multi-label"
        return (outputs.sigmoid() if multiple else two_logits(outputs).softmax(dim=-1)).numpy()

    def predict(self, X: Any) -> Array:
        """The number of the likeliest class; 0 or 1 for each of several labels; or the outputs."""
        outputs = predict(self.module, X)
        if self.kind == "regression":
            return np.asarray(outputs[:, 0] if outputs.shape[1:] == (1,) else outputs)
        multiple = self.kind == "multi-label"
        return ((outputs > 0).long() if multiple else two_logits(outputs).argmax(dim=-1)).numpy()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixtureAdvice(Advice):
    """`Advice` from a budget of runs, which differ only in each task's share of the rows.

    A source's `gain` is from the best of the runs in which it was the only source, and its
    `pooled_gain` from the one that had most of it. `weight_low` to `weight_high` holds 80% of the
    weights that halves of the held-out rows chose. `added_gain` and `curves` are interpolated
    between the runs, and `worth` is rough.

    Attributes
    ----------
    runs, run_losses
        A row for each run: its mixture, and its held-out loss by step.
    steps
        How long the advised model was trained.
    held_out_rows
        The target's rows that the runs were scored on.
    """

    _page = "neural.mixture_advice"

    model: FittedNetwork | SharedNetwork  # type: ignore[assignment]
    runs: pd.DataFrame
    run_losses: pd.DataFrame
    steps: int
    held_out_rows: int
    _settings: Settings | None = None

    @property
    def training_arguments(self) -> dict[str, Any]:
        """Keywords for `transformers.TrainingArguments` or `SFTConfig`, on one device."""
        return self._whole().arguments(self.steps)

    def dataset(self, target: Any, sources: Any = ()) -> Any:
        """The rows that `model` was trained on, in their order, from the same tasks again.

        With `training_arguments`, the Trainer repeats that run. Hugging Face Datasets give one of
        their kind, with the columns that all have; anything else gives a PyTorch Dataset.
        """
        given, names = named_tasks(target, sources, self.target), list(self.mixture.index)
        if set(given) != set(names):
            raise InputError(f"Give the sources of the advice, which are {listing(names[1:])}.")
        tasks, sizes = {name: given[name] for name in names}, np.r_[self.rows, self.sources["rows"]]
        return self._whole().dataset(tasks, self.mixture.to_numpy(), sizes, self.steps)

    def _whole(self) -> Settings:
        if self._settings is None:
            raise InputError("The Trainer has no head for each task. Call advise with model=.")
        return self._settings

    def to_dict(self) -> dict[str, Any]:
        """The content of `advice.json`: everything but the model and the row weights."""
        runs = {
            "mixtures": self.runs.to_dict("records"),
            "steps": self.run_losses.columns,
            "losses": self.run_losses.to_numpy(),
        }
        own = {"steps": self.steps, "held_out_rows": self.held_out_rows, "runs": runs}
        return {**super().to_dict(), **plain(own)}

    def save(
        self, folder: str | os.PathLike[str], *, shareable: bool = False, min_rows: int = 10
    ) -> Path:
        """Write the advice, its report and the network, which `ts.neural.load` opens.

        A network has no disclosure check, so `shareable` is refused.
        """
        return save_advice(self, folder, network=self.model._bytes(), shareable=shareable)
