"""Entropy-SGD (Chaudhari et al., arXiv 1611.01838), and the inner loop that Parle shares.

For a loss f and weights x, the local entropy is F(x) = ln integral exp(-f(y) - c |x - y|^2 / 2) dy,
with the coupling c. Its gradient is c (mu - x), where mu is the mean of y under that integrand. The
inner loop estimates mu by Langevin dynamics.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from taskscope.core.errors import InputError
from taskscope.neural.training.batches import Data, as_batches
from taskscope.neural.training.context import at_least_single, frozen_norms
from taskscope.neural.training.losses import measure_norms
from taskscope.neural.training.optimizers import check_counts

Closure = Callable[[], Any]
Group = dict[str, Any]

# One call of the closure serves every group, so these cannot differ. Each has its least value.
_COMMON = {"inner_steps": 1, "replicas": 1, "seed": 0}
_FRACTIONS = ("momentum", "outer_momentum", "averaging")
_OPTIONAL = ("averaging", "max_coupling")
_LARGEST_EXPONENT = 700.0


def settings_among(arguments: Group) -> Group:
    """Those of an optimizer's arguments that its groups hold."""
    others = "self", "params", "process_group", "__class__"
    return {name: value for name, value in arguments.items() if name not in others}


def scoped(start: float, group: Group, limit: float | None, rate: float) -> float:
    """start (1 + scoping)^t, up to `limit`, and never so strong that a step would overshoot."""
    growth = math.exp(min(group["step"] * math.log1p(group["scoping"]), _LARGEST_EXPONENT))
    most = math.inf if limit is None else max(limit, start)
    return min(start * growth, most, 1 / float(rate) if rate else math.inf)


def coupling_of(group: Group) -> float:
    """The coupling at the group's present step."""
    return scoped(group["coupling"], group, group["max_coupling"], group["inner_lr"])


def nesterov(direction: Tensor, velocity: Tensor, momentum: float) -> Tensor:
    """The Nesterov direction, as torch.optim.SGD forms it. Updates `velocity` in place."""
    return direction.add(velocity.mul_(momentum).add_(direction), alpha=momentum)


class LocalEntropyOptimizer(Optimizer):
    """All settings and the step count live in the groups, so `state_dict` holds the whole run."""

    def add_param_group(self, param_group: Group) -> None:
        """As in torch, after checking the settings."""
        for name, default in self.defaults.items():
            value = param_group.get(name, default)
            _check(name, value)
            if name in _COMMON and self.param_groups and value != self.param_groups[0][name]:
                raise InputError(f"{name} must be the same in all parameter groups. Set it once.")
        super().add_param_group(param_group)
        # A group that is added later joins the scoping where it stands.
        self.param_groups[-1]["step"] = self.param_groups[0].get("step", 0)

    @staticmethod
    def refresh_batch_norm(model: nn.Module, data: Data, *, batch_size: int = 128) -> None:
        """Measure batch-norm statistics for the present weights. Call it before evaluating.

        Training leaves the statistics of the inner iterates, which are other weights.
        """
        # Shuffled, since rows sorted by class would hide the variance between classes.
        measure_norms(model, moving_norms(model), as_batches(data, batch_size, shuffle=True))

    def _weights(self) -> Iterator[tuple[Group, Tensor]]:
        for group in self.param_groups:
            yield from ((group, weight) for weight in group["params"] if weight.requires_grad)

    def _explore(self, closure: Closure | None, replica: int) -> tuple[Any, dict[Tensor, Tensor]]:
        """Run the inner loop from the weights x, which it leaves as they were.

        Returns the first loss, and x - mu for each weight that had a gradient.
        """
        if closure is None:
            raise InputError(
                f"{type(self).__name__} takes several gradients in a step. Call step(closure), "
                "with a closure that takes the next batch, calls backward and returns the loss."
            )
        common = self.param_groups[0]
        chains = {weight: _Chain(weight, group) for group, weight in self._weights()}
        # The noise depends only on this key, and leaves torch's global generators alone.
        key = np.random.SeedSequence((common["seed"], common["step"], replica))
        seed = int(key.generate_state(1, np.uint64)[0])
        devices = enumerate(dict.fromkeys(weight.device for weight in chains))
        generators = {one: torch.Generator(one).manual_seed(seed ^ k) for k, one in devices}
        losses = []
        try:
            for _ in range(common["inner_steps"]):
                self.zero_grad()
                torch.clear_autocast_cache()  # it holds casts of the weights before this step
                with torch.enable_grad():
                    losses.append(closure())
                for weight, chain in chains.items():
                    if weight.grad is not None:
                        chain.advance(weight.grad, generators[weight.device])
        finally:
            for weight, chain in chains.items():
                weight.copy_(chain.start)
            torch.clear_autocast_cache()
        return losses[0], {weight: c.mean.neg_() for weight, c in chains.items() if c.visits}


class _Chain:
    """One tensor's Langevin iterate y, held in the tensor itself, and the mean of y - x."""

    def __init__(self, weight: Tensor, group: Group) -> None:
        self.weight, self.group, self.coupling = weight, group, coupling_of(group)
        self.start = weight.detach().clone()
        # Half precision would round small steps away, so the iterate is then kept beside it.
        self.iterate = at_least_single(weight)
        self.mean, self.velocity = torch.zeros_like(self.iterate), torch.zeros_like(self.iterate)
        self.visits = 0

    def advance(self, gradient: Tensor, generator: torch.Generator) -> None:
        """One step of the inner loop: the updates of y and mu that `EntropySGD` states."""
        weight, group, rate = self.iterate, self.group, self.group["inner_lr"]
        gradient = gradient.to_dense().to(weight.dtype)
        if group["weight_decay"]:
            gradient = gradient.add(weight, alpha=group["weight_decay"])
        direction = nesterov(gradient, self.velocity, group["momentum"])
        weight.lerp_(self.start.to(weight.dtype), rate * self.coupling).sub_(direction, alpha=rate)
        if group["noise"]:
            noise = torch.empty_like(weight).normal_(generator=generator)
            weight.add_(noise, alpha=group["noise"] * math.sqrt(2 * rate))
        if weight is not self.weight:
            self.weight.copy_(weight)
        self.visits += 1
        share = 1 / self.visits if group["averaging"] is None else 1 - group["averaging"]
        self.mean.lerp_(weight - self.start, share)


def _check(name: str, value: Any) -> None:
    """Require a count, a fraction in [0, 1) or a finite number >= 0, as `name` calls for."""
    if value is None and name in _OPTIONAL:
        return
    if name in _COMMON:
        check_counts(_COMMON[name], **{name: value})
        return
    top = 1 if name in _FRACTIONS else math.inf
    if not isinstance(value, numbers.Real | Tensor) or not 0 <= float(value) < top:
        wanted = "from 0 to below 1" if name in _FRACTIONS else "0 or more"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


def moving_norms(model: nn.Module) -> list[nn.Module]:
    """The batch norms whose running statistics training changes."""
    frozen = set(frozen_norms(model))
    norms = (m for m in model.modules() if isinstance(m, _BatchNorm) and m not in frozen)
    return [norm for norm in norms if norm.track_running_stats]


class EntropySGD(LocalEntropyOptimizer):
    """Ascend the local entropy F(x) = ln integral exp(-f(y) - coupling |x - y|^2 / 2) dy.

    The gradient of -F is coupling (x - mu), with mu the mean of y under that integrand. A step
    starts from y = mu = x, calls the closure `inner_steps` times, and after each call sets

        y  <- y - inner_lr (g + coupling (y - x)) + noise sqrt(2 inner_lr) N(0, I)
        mu <- averaging mu + (1 - averaging) y

    where g is the Nesterov direction of f at y. Then x <- x - lr (x - mu).

    Parameters
    ----------
    lr
        The outer rate, on which schedulers act. At 1, the weights move all the way to mu.
    inner_steps, inner_lr, momentum
        Of the inner loop. Its momentum is cleared at each step.
    coupling, scoping, max_coupling
        At step t the coupling is coupling (1 + scoping)^t, up to `max_coupling` and 1 / inner_lr.
    noise
        The square root of the temperature. At 1, without momentum, y samples the integrand.
    averaging
        None takes the plain mean of the inner iterates.
    outer_momentum
        Nesterov momentum on x - mu. The published method has none.
    weight_decay
        Adds weight_decay |y|^2 / 2 to f.
    seed
        Of the injected noise.

    Examples
    --------
    >>> import torch
    >>> weight = torch.ones(1, requires_grad=True)
    >>> optimizer = ts.neural.EntropySGD([weight])
    >>> optimizer.step(lambda: weight.square().sum().backward())
    >>> bool(weight.abs() < 0.5)
    True
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        *,
        inner_steps: int = 20,
        inner_lr: float = 0.1,
        momentum: float = 0.9,
        coupling: float = 0.03,
        scoping: float = 1e-3,
        max_coupling: float | None = None,
        noise: float = 1e-4,
        averaging: float | None = 0.75,
        outer_momentum: float = 0.0,
        weight_decay: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """Take one outer step, and return the closure's first loss: that of the old weights.

        Each call of `closure` should take a new batch, call backward and return the loss.
        """
        loss, gaps = self._explore(closure, replica=0)
        for group, weight in self._weights():
            if weight not in gaps:
                continue
            direction = gaps[weight]
            if group["outer_momentum"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                direction = nesterov(direction, velocity, group["outer_momentum"])
            weight.sub_(direction, alpha=float(group["lr"]))
        for group in self.param_groups:
            group["step"] += 1
        return loss
