"""Parle (Chaudhari et al., arXiv 1707.00424), in one process or across several.

Replica a has the weights x_a, and the mean mu_a of its inner loop (see `langevin`). It moves
against (x_a - mu_a) + attraction (x_a - mean x).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.optim.optimizer import ParamsT

from taskscope.core.errors import InputError
from taskscope.neural.entropy import langevin
from taskscope.neural.entropy.langevin import Closure, LocalEntropyOptimizer
from taskscope.neural.training.context import precise_type, seeded

_Gaps = dict[Tensor, Tensor]


class Workers:
    """A torch.distributed process group, or with None, this process alone."""

    def __init__(self, group: Any = None) -> None:
        self.group, self.rank, self.count = group, 0, 1
        if group is None:
            return
        if not (distributed.is_available() and isinstance(group, distributed.ProcessGroup)):
            raise InputError(
                f"process_group must be a group that this process belongs to, not {group!r}. "
                "Call torch.distributed.init_process_group, and pass torch.distributed.group.WORLD."
            )
        self.rank, self.count = distributed.get_rank(group), distributed.get_world_size(group)

    def share(self, replicas: int) -> range:
        """The replicas that this process runs."""
        if replicas % self.count:
            raise InputError(
                f"{self.count} processes cannot share {replicas} replicas evenly. "
                f"Make replicas a multiple of {self.count}."
            )
        each = replicas // self.count
        return range(self.rank * each, (self.rank + 1) * each)

    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        if self.group is not None:
            for tensor in tensors:
                dense = tensor.detach().contiguous()
                distributed.broadcast(dense, group=self.group, group_src=0)
                tensor.detach().copy_(dense)

    def sums(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Each tensor summed over the processes, in one message."""
        if self.group is None:
            return tensors
        flat = torch.cat([tensor.reshape(-1).to(tensors[0].device) for tensor in tensors])
        distributed.all_reduce(flat, group=self.group)
        parts = torch.split(flat, [tensor.numel() for tensor in tensors])
        return [part.view(t.shape).to(t.device) for part, t in zip(parts, tensors, strict=True)]

    def listed(self, value: Any) -> list[Any]:
        """Each process's plain value, in the order of their ranks."""
        values = [value] * self.count
        if self.group is not None:
            distributed.all_gather_object(values, value, group=self.group)
        return values

    def mean(self, value: float) -> float:
        return float(sum(self.listed(value)) / self.count)

    def stacked(self, rows: Tensor) -> Tensor:
        """Each process's rows, one after another."""
        if self.group is None:
            return rows
        rows = rows.contiguous()
        parts = [torch.empty_like(rows) for _ in range(self.count)]
        distributed.all_gather(parts, rows, group=self.group)
        return torch.cat(parts)


class Parle(LocalEntropyOptimizer):
    """Replicas that each run Entropy-SGD's inner loop, and are drawn to their mean.

    Replica a moves against (x_a - mu_a) + attraction (x_a - mean x). Between steps the model holds
    the mean, and the optimizer each replica's offset from it.

    A step calls the closure `inner_steps` times for each replica in turn. Meanwhile `replica` is
    that replica's number, and torch's generators are seeded by `seed`, the step and the replica.
    So a closure that picks its batch by either gives one result on any number of processes.

    Parameters
    ----------
    replicas
        How many there are in all processes together.
    attraction, max_attraction
        It starts by default at 0.01 inner_steps replicas, and grows by `scoping` as the coupling
        does, up to `max_attraction` and 1 / lr.
    process_group
        A torch.distributed group whose processes share the replicas evenly. All start from the
        first one's weights. Do not wrap the model in DistributedDataParallel.

    The other parameters are those of `EntropySGD`, with Parle's published defaults.

    Examples
    --------
    >>> import torch
    >>> weight = torch.ones(1, requires_grad=True)
    >>> optimizer = ts.neural.Parle([weight], replicas=2)
    >>> _ = optimizer.step(lambda: (loss := weight.square().sum()).backward() or loss)
    >>> bool(weight.abs() < 1)
    True
    """

    replica: int | None = None
    _workers = Workers()

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.1,
        *,
        replicas: int = 3,
        attraction: float | None = None,
        max_attraction: float = 10.0,
        inner_steps: int = 25,
        inner_lr: float = 0.1,
        momentum: float = 0.9,
        coupling: float = 0.01,
        scoping: float = 1e-3,
        max_coupling: float | None = 1.0,
        noise: float = 0.0,
        averaging: float | None = 0.75,
        outer_momentum: float = 0.9,
        weight_decay: float = 0.0,
        process_group: Any = None,
        seed: int = 0,
    ) -> None:
        attraction = 0.01 * inner_steps * replicas if attraction is None else attraction
        self._workers = Workers(process_group)
        super().__init__(params, langevin.settings_among(locals()))
        self._workers.share(replicas)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """As in torch, after checking the settings."""
        super().add_param_group(param_group)
        self._workers.copy_from_first(self.param_groups[-1]["params"])

    @property
    def local_replicas(self) -> range:
        """The numbers of the replicas that this process runs."""
        return self._workers.share(self.param_groups[0]["replicas"])

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """Take one outer step in every process, and return the closure's first loss."""
        means = {weight: weight.detach().clone() for _, weight in self._weights()}
        try:
            explored = [self._explore_from(means, closure, at) for at in self.local_replicas]
        except Exception as error:
            # The others would otherwise wait for this process until their time-out.
            self._workers.listed(f"{type(error).__name__}: {error}")
            raise
        finally:
            self.replica = None
            for weight, mean in means.items():
                weight.copy_(mean)
        self._check_others()
        self._move_replicas([gaps for _, gaps in explored])
        self._center()
        for group in self.param_groups:
            group["step"] += 1
        return explored[0][0]

    def spread(self) -> float:
        """The replicas' root-mean-square distance from their mean. Every process must call it."""
        offsets = [self._offsets(weight) for _, weight in self._weights()]
        squares = sum(float(offset.float().square().sum()) for offset in offsets)
        return math.sqrt(self._workers.mean(squares / len(self.local_replicas)))

    def full_state_dict(self) -> dict[str, Any]:
        """The state of all replicas, which loads on any number of processes. All must call it.

        `state_dict` holds only the replicas of this process.
        """
        content = super().state_dict()
        content["state"] = {
            place: {name: self._workers.stacked(rows) for name, rows in sorted(state.items())}
            for place, state in sorted(content["state"].items())
        }
        return content

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load this process's own `state_dict`, or its share of a `full_state_dict`."""
        replicas = state_dict["param_groups"][0].get("replicas")
        if replicas is None:
            raise InputError("This state is not Parle's. Load it into the optimizer that made it.")
        own = self._workers.share(replicas)

        def share(rows: Tensor) -> Tensor:
            if len(rows) not in (replicas, len(own)):
                raise InputError(
                    f"This state holds {len(rows)} of {replicas} replicas. To change the number "
                    "of processes, save full_state_dict()."
                )
            return (rows[own.start : own.stop] if len(rows) == replicas else rows).clone()

        states = {
            place: {name: share(rows) for name, rows in state.items()}
            for place, state in state_dict["state"].items()
        }
        super().load_state_dict({**state_dict, "state": states})

    def _offsets(self, weight: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            for name in ("offsets", "velocity"):
                state[name] = weight.new_zeros((len(self.local_replicas), *weight.shape))
        offsets: Tensor = state["offsets"]
        return offsets

    def _explore_from(
        self, means: dict[Tensor, Tensor], closure: Closure | None, replica: int
    ) -> tuple[Any, _Gaps]:
        self.replica = replica
        for weight, mean in means.items():
            weight.copy_(mean + self._offsets(weight)[self.local_replicas.index(replica)])
        common = self.param_groups[0]
        with seeded(common["seed"], common["step"], replica, device=common["params"][0].device):
            return self._explore(closure, replica)

    def _check_others(self) -> None:
        step = self.param_groups[0]["step"]
        for rank, other in enumerate(self._workers.listed(step)):
            if isinstance(other, str):
                raise InputError(f"Process {rank} stopped with {other}")
            if other != step:
                raise InputError(
                    f"Process {rank} is at step {other} and this one at step {step}. "
                    "Resume all processes from the same checkpoint."
                )

    def _move_replicas(self, gaps: list[_Gaps]) -> None:
        for group, weight in self._weights():
            offsets = self._offsets(weight)
            pull = langevin.scoped(group["attraction"], group, group["max_attraction"], group["lr"])
            direction = offsets * pull
            for row, found in zip(direction, gaps, strict=True):
                if weight in found:
                    row.add_(found[weight])
            direction = langevin.nesterov(
                direction, self.state[weight]["velocity"], group["outer_momentum"]
            )
            offsets.sub_(direction, alpha=float(group["lr"]))

    def _center(self) -> None:
        """Move the model to the replicas' new mean."""
        weights = [weight for _, weight in self._weights()]
        # Double precision keeps the sum from depending on how processes share the replicas.
        totals = [self._offsets(w).sum(0, dtype=precise_type(w.device)) for w in weights]
        for weight, total in zip(weights, self._workers.sums(totals), strict=True):
            shift = (total / self.param_groups[0]["replicas"]).to(weight.dtype)
            weight.add_(shift)
            self._offsets(weight).sub_(shift)
