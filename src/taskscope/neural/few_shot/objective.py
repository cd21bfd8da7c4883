"""The two losses of few-shot fine-tuning, over whole sets that pass through in chunks."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.neural.training import Batch
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import row_count, take
from taskscope.neural.training.context import at_least_single


def mean_entropy(logits: Tensor) -> Tensor:
    """The mean of -sum p ln p over (rows, classes) logits."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1).mean()


@dataclass(frozen=True, kw_only=True)
class Objective:
    """For (X, y), the cross-entropy. For (X,), entropy * mean H(p) - balance * H(mean p).

    It sets the gradients itself, a chunk at a time, so memory does not grow with the set.
    """

    entropy: float
    balance: float
    batch_size: int
    augment: Callable[[Tensor], Tensor] | None = None

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        inputs = batch[0] if self.augment is None else self.augment(copy.deepcopy(batch[0]))
        rows = row_count(inputs)
        picks = torch.arange(rows).tensor_split(count := math.ceil(rows / self.batch_size))
        chunks = [take(inputs, places) for places in picks]
        log_shares = None
        if len(batch) == 1 and self.balance and count > 1:
            with torch.no_grad():
                log_shares = _log_shares(torch.cat([forward(model, chunk) for chunk in chunks]))
        total = []
        for place, chunk in enumerate(chunks):
            logits = at_least_single(forward(model, chunk))
            if len(batch) == 2:
                loss = functional.cross_entropy(logits, batch[1].tensor_split(count)[place])
            else:
                loss = self._on_queries(logits, log_shares)
            loss = loss * len(logits) / rows
            torch.autograd.backward(loss)
            total.append(loss.detach())
        return torch.stack(total).sum()

    def _on_queries(self, logits: Tensor, log_shares: Tensor | None) -> Tensor:
        """entropy * mean H(p) + balance * mean(p) . ln s, for p = softmax(logits).

        `logits` is (rows, classes). `log_shares` is ln s, (classes,), for the mean prediction s
        over the whole set; None takes s from these rows.
        """
        loss = self.entropy * mean_entropy(logits)
        if not self.balance:
            return loss
        # With s the mean prediction held fixed, mean(p) . ln s has the value and the gradient of
        # -H(mean p), and is a sum over chunks.
        fixed = _log_shares(logits.detach()) if log_shares is None else log_shares
        return loss + self.balance * logits.softmax(dim=1).mean(dim=0) @ fixed


def _log_shares(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=1).logsumexp(dim=0) - math.log(len(logits))
