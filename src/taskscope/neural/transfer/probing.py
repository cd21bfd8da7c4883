"""Set a fine-tuned whole network against a linear probe of the one that it started from."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.neural.training import predict, seeded
from taskscope.neural.training.collation import split
from taskscope.neural.training.gathering import as_array
from taskscope.neural.training.losses import has_tokens
from taskscope.neural.training.probing import PROBE_ROWS, Probe, row_errors
from taskscope.neural.training.rows import Rows
from taskscope.neural.transfer.features import features_of


def probe_warning(
    start: nn.Module, trained: nn.Module, seen: Rows, unseen: Rows, *, seed: int
) -> list[Notice]:
    """Nothing where there is no probe: for a label on each token, or without a linear head."""
    labels = split(seen[:2].load())[1]
    if not isinstance(labels, Tensor) or has_tokens(labels) or len(seen) < 2:
        return []
    with seeded(seed):
        seen, unseen = (rows[torch.randperm(len(rows))[:PROBE_ROWS]] for rows in (seen, unseen))
        try:
            features = features_of(start, seen, head=True)
        except InputError:
            return []
        outputs = {rows: as_array(predict(trained, rows)) for rows in (unseen, seen)}
        errors = [row_errors(o.reshape(len(o), -1), _labels(rows)) for rows, o in outputs.items()]
        return Probe.fit(features, _labels(seen)).warning(*errors)


def _labels(rows: Rows) -> Array:
    labels = np.concatenate([as_array(split(batch)[1]) for batch in rows.batches()])
    return labels if labels.dtype.kind == "f" else labels.ravel().astype(int)
