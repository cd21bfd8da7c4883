"""What `certify` returns: a bound, and the randomized network that it is about."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.encoding.opening import encode_new
from taskscope.neural.curvature.bounds.posterior import Block, Posterior
from taskscope.neural.curvature.bounds.prior import Standardize
from taskscope.neural.curvature.problem import working_copy
from taskscope.neural.training.batches import input_rows
from taskscope.neural.training.checkpoints import check_format, check_size, checked, conforming
from taskscope.neural.training.context import seeded
from taskscope.neural.training.losses import predict, two_logits
from taskscope.neural.training.networks import perceptron
from taskscope.neural.training.storing import FORMAT, StoredResult, given
from taskscope.neural.training.weights import Buildable, built, own_state, restore
from taskscope.theory.spectra.inputs import Sloppiness


def rounded_up(share: float) -> str:
    """A bound as a percentage that is still a bound."""
    return f"{math.ceil(1000 * share) / 10:.1f}%"


@dataclass(frozen=True, kw_only=True, eq=False)
class Certificate(StoredResult, kind="certificate"):
    """With probability `confidence`, the randomized network's true error is at most `bound`."""

    _page = "neural.certificate"
    _derived = ("statement", "scope", "recommendation")
    scope: ClassVar[str] = (  # what is not certified
        "The randomized network draws fresh weights for each prediction. The bound is on its "
        "expected share of errors. It does not cover one fixed set of weights, the predicted "
        "probabilities, or data that has shifted."
    )

    bound: float
    confidence: float
    method: str
    bounds: dict[str, float]  # of every method that was tried; all hold together
    rows: int  # counted
    prior_rows: int  # set aside for the prior
    kl: float  # from the posterior to the prior, in nats
    grid_penalty: float  # nats for choosing the prior's scales
    attempts: int  # how many certificates one may choose among
    precision: float  # of the prior
    draws: int
    sampled_error: float  # the randomized network's error on the counted rows, over the draws
    train_error: float  # an upper bound on what `sampled_error` estimates
    mean_error: float  # the mean network's error on the counted rows; not certified
    baseline_error: float  # of always answering the commonest class, on the counted rows
    sloppiness: Sloppiness  # of the Fisher at the mean by Kronecker factors, against this prior
    assumptions: tuple[str, ...]  # what no program can check
    warnings: tuple[Notice, ...]
    # For one ordinary network that was trained on the other rows, at the same confidence. None in
    # a file that was saved without them.
    holdout_bound: float | None = None
    holdout_error: float | None = None
    holdout_rows: int | None = None
    _holdout: dict[str, torch.Tensor] | None = field(default=None, repr=False)
    _posterior: Posterior = field(repr=False)
    # For a default perceptron: its `widths`, and for a table its `classes` and `encoder`.
    _recipe: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def statement(self) -> str:
        """What is certified, in plain words."""
        return (
            f"With {100 * self.confidence:.10g}% confidence, the randomized network misclassifies "
            f"at most {rounded_up(self.bound)} of new cases from the same source as the "
            f"{self.rows:,} counted rows."
        )

    @property
    def recommendation(self) -> str:
        """Which of the two bounds to quote."""
        if self.holdout_bound is None:
            return ""
        plain = f"{rounded_up(self.holdout_bound)}, from {self.holdout_rows:,} held-out rows"
        if self.holdout_bound < self.bound:
            return (
                f"Quote the plain holdout bound, which is tighter here: {plain}. It is about the "
                "ordinary network of holdout_network(), so predict with that one."
            )
        return f"Quote this bound. A plain holdout bound on the same data is no tighter: {plain}."

    def __str__(self) -> str:
        return f"{self.statement} {self.scope} {self.recommendation}".strip()

    def predict(self, X: Any, *, seed: int = 0, holdout: bool = False) -> Array:
        """The randomized network's class for each row of `X`, or the `holdout` network's.

        A certificate made from a table takes a frame or a file, and answers with its labels.
        """
        if "encoder" in self._recipe:
            encoder = MatrixEncoder.from_state(self._recipe["encoder"])
            X = encoder.matrix(encode_new(encoder.encoder, X))
        # Unless each row can have a draw of its own, a batch shares one.
        size = 1024 if self._posterior.local else 1
        with seeded(seed):
            if holdout:
                logits = two_logits(predict(self.holdout_network(), X))
            else:
                parts = (predict(self._posterior, one, batch_size=size) for one in input_rows(X))
                logits = torch.cat(list(parts))
        codes = logits.argmax(1).numpy()
        return np.array(self._recipe["classes"])[codes] if "classes" in self._recipe else codes

    def draw(self, *, seed: int = 0) -> nn.Module:
        """One ordinary network drawn from the posterior. The bound holds on average over them."""
        with seeded(seed):
            return self._posterior.network(noisy=True)

    def mean_network(self) -> nn.Module:
        """The network without its noise: usually a little better, and not certified."""
        return self._posterior.network(noisy=False)

    def holdout_network(self) -> nn.Module:
        """The ordinary network that `holdout_bound` is about."""
        if self._holdout is None:
            raise InputError("This certificate was saved without a holdout bound. Certify again.")
        network = self.mean_network()
        network.load_state_dict(self._holdout, strict=False)
        return network

    def _state(self) -> dict[str, Any]:
        posterior = self._posterior
        drawn = {f"center.{name}" for block in posterior.blocks for name in block.names}
        return {
            "summary": json.dumps(self.to_dict()),
            "recipe": json.dumps(self._recipe),
            "blocks": [(block.names, block.layer, block.local) for block in posterior.blocks],
            "standardized": any(isinstance(m, Standardize) for m in posterior.center.children()),
            "tensors": own_state(posterior, keep=drawn.__contains__),
            "holdout": self._holdout,
        }

    @classmethod
    def _restored(cls, state: Any, model: Buildable | None, device: object) -> Self:
        conforming(state, standardized=bool, blocks=list[tuple[list[str], str | None, bool]])
        summary, recipe = json.loads(state["summary"]), json.loads(state["recipe"])
        check_format(summary["format"], FORMAT)
        if model is None and "widths" in recipe:
            features, *hidden, outputs = recipe["widths"]
            model = partial(perceptron, features, outputs, hidden=hidden)
            check_size(model, state["tensors"])
        values = {f.name: summary[f.name] for f in fields(cls) if f.name in summary}
        values["sloppiness"] = Sloppiness(**values["sloppiness"])
        values["assumptions"] = tuple(values["assumptions"])
        values["warnings"] = tuple(checked(Notice, notice) for notice in values["warnings"])
        values |= {"_posterior": _rebuilt(state, built(given(model))), "_recipe": recipe}
        return checked(cls, values | {"_holdout": state.get("holdout")})


def _rebuilt(state: dict[str, Any], model: nn.Module) -> Posterior:
    """The stored posterior, on the CPU, around a copy of `model` as its architecture."""
    tensors: dict[str, torch.Tensor] = state["tensors"]
    center = working_copy(model, "cpu", tensors["log_precision"].dtype)
    if state["standardized"]:
        scaling = Standardize(tensors["center.0.origin"], tensors["center.0.scale"])
        center = nn.Sequential(scaling, center)
    blocks = []
    for place, (names, layer, local) in enumerate(state["blocks"]):
        blocks.append(Block(names, tensors[f"blocks.{place}.shift"], layer, local))
        for name in ("left", "right", "fisher"):
            setattr(blocks[-1], name, tensors.get(f"blocks.{place}.{name}"))
    posterior = Posterior(center, blocks).eval()
    try:
        restore(posterior, tensors)
    except InputError as error:
        raise InputError(f"It was made for another architecture or base. {error}") from error
    return posterior
