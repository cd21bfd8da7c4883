"""What a trained ensemble does on unlabeled and held-out rows, and what to warn of."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from taskscope.core.errors import Notice
from taskscope.neural.priors.particles import Ensemble
from taskscope.neural.priors.result import Validated
from taskscope.neural.training import predict
from taskscope.neural.training.examples import hits
from taskscope.neural.training.rows import Inputs


def particle_logits(ensemble: Ensemble, inputs: Inputs) -> Tensor:
    """(particles, rows, classes), in evaluation mode."""
    logits = torch.stack([predict(particle, inputs) for particle in ensemble.particles])
    return logits[..., : ensemble.classes].double()


def validated(ensemble: Ensemble, rival: Ensemble | None, rows: tuple[Inputs, Tensor]) -> Validated:
    """The accuracies on `rows`, and the paired standard error against `rival`."""
    own = hits(ensemble, rows)
    each = (particle_logits(ensemble, rows[0]).argmax(dim=2) == rows[1]).double().mean(dim=1)
    other = None if rival is None else hits(rival, rows)
    return Validated(
        accuracy=float(own.mean()),
        particles=tuple(each.tolist()),
        labels_only=None if other is None else float(other.mean()),
        standard_error=None if other is None else float((own - other).std()) / math.sqrt(len(own)),
    )


def run_warnings(
    validation: Validated | None, confident: float | None, swaps: bool
) -> list[Notice]:
    """Warnings for a run that used more than the target's labels."""
    texts = {}
    if validation is None or validation.labels_only is None or validation.standard_error is None:
        texts["not_compared"] = (
            "Unlabeled and source rows can do harm. Give validation rows, with compare=True, to "
            "set this ensemble against one that learns from the labels alone."
        )
    elif validation.accuracy - validation.labels_only <= validation.standard_error:
        texts["no_gain"] = (
            f"On the validation rows this ensemble scores {validation.accuracy:.1%}, and the "
            f"labels alone give {validation.labels_only:.1%}, so no gain is shown. The simpler "
            "ensemble is in labels_only."
        )
    if confident is not None and confident < 0.01:
        texts["never_confident"] = (
            "Hardly any unlabeled row passes the threshold, so they taught little. Train for more "
            "steps, or lower the threshold."
        )
    if swaps:
        texts["no_natural_view"] = (
            "Tables and embeddings have no natural strong view, so features were swapped between "
            "rows. If you know a change that keeps the label, pass it as strong."
        )
    return [Notice(code, None, text) for code, text in texts.items()]
