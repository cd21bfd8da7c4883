"""The coupled transfer distance (Gao and Chaudhari, 2021), and the lengths to compare it with.

`lengths` states the paths, and how each is measured.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, count
from taskscope.core.errors import InputError, Notice, notices
from taskscope.core.progress import track
from taskscope.neural.training.calling import embed
from taskscope.neural.training.collation import as_tensor
from taskscope.neural.training.context import seeded
from taskscope.neural.training.features import head_of
from taskscope.neural.training.loop import train
from taskscope.neural.training.losses import predict, share_right
from taskscope.neural.training.networks import default_network
from taskscope.neural.training.optimizers import check_counts, default_rate, in_steps
from taskscope.neural.training.reading import one_array
from taskscope.neural.training.storing import StoredResult, record
from taskscope.neural.training.tasks import Task, by_columns, read_classes
from taskscope.neural.training.weights import private_copy
from taskscope.neural.transfer import lengths
from taskscope.neural.transfer.lengths import Sample, Schedule

_STEPS, _RATE, _SOURCE_RATE = 1000, 0.01, 1e-3
_HELD_OUT_SHARE = 0.2
_FEWEST_ROWS = 10
_SHORTFALL = 0.1  # of accuracy against fine-tuning, beyond which the target counts as not learned


@record("length")
@dataclass(frozen=True)
class Length:
    """A Fisher-Rao length, with its value in each repeat."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        """Over the repeats."""
        return float(np.mean(self.values))

    @property
    def spread(self) -> float:
        """The standard deviation over the repeats; NaN if there was only one."""
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else np.nan

    def __repr__(self) -> str:
        return f"{self.mean:.3g}" + (f" +- {self.spread:.2g}" if len(self.values) > 1 else "")


@dataclass(frozen=True, kw_only=True, eq=False)
class TransferDistance(StoredResult, kind="transfer distance"):
    """How far a network's predictions travel from a source task to a target.

    Attributes
    ----------
    coupled
        The length while optimal transport carries the data from source to target.
    uncoupled
        The length while the data are a shifting mixture of the two tasks.
    fine_tuning
        The length on the target alone, until accuracy first reaches 95% of its final value.
    baseline
        The coupled length to a fresh sample of the source itself: what "no distance" measures.
    accuracy, fine_tuning_accuracy
        At the end of the coupled and fine-tuning paths, on held-out target rows, over repeats.
    model
        The network at the end of the first repeat's coupled path.
    outputs
        The output of `model` that stands for each of the target's labels.
    """

    _page = "neural.transfer_distance"
    _left_out = ("model",)

    coupled: Length
    uncoupled: Length
    fine_tuning: Length
    baseline: Length
    accuracy: float
    fine_tuning_accuracy: float
    warnings: tuple[Notice, ...]
    model: nn.Module = field(repr=False)
    outputs: dict[Any, int] = field(repr=False)
    settings: dict[str, Any] = field(repr=False)

    def predict(self, inputs: Any) -> Array:
        """The target's label for each row, by the adapted model."""
        inputs = by_columns(inputs, self.settings.get("columns"))
        logits = predict(self.model, inputs)[:, list(self.outputs.values())]
        return np.asarray(np.array(list(self.outputs))[logits.argmax(1).numpy()])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the model."""
        paths = {name: one for name, one in vars(self).items() if isinstance(one, Length)}
        shown = {k: {"mean": v.mean, "spread": v.spread, **vars(v)} for k, v in paths.items()}
        return self._plain(**shown)


def transfer_distance(
    source: Any,
    target: Any,
    *,
    labels: Literal["shared", "disjoint"],
    model: nn.Module | None = None,
    trunk: nn.Module | None = None,
    repeats: int = 3,
    samples: int = 400,
    steps: int | None = None,
    epochs: int | None = None,
    checkpoints: int = 20,
    rounds: int = 3,
    block_size: int = 20,
    batch_size: int = 100,
    lr: float | None = None,
    seed: int = 0,
) -> TransferDistance:
    """The length of a classifier's path while its data are transported from source to target.

    This measure is fragile. It is not a metric, it is positive from a task to itself, and the
    noise of SGD adds length at every checkpoint. Compare only distances with equal settings, and
    read each against its `baseline` and `spread`. To choose a source, prefer `rank_encoders`.

    The length is the sum over checkpoints of the examples' mean sqrt(2 KL) between successive
    predictions (Gao and Chaudhari, arXiv 2011.00613).

    The authors' program divides that length by sqrt(2) times the checkpoints.

    Parameters
    ----------
    source, target
        (X, y), with inputs of one shape and scale that can be blended.
    labels
        "shared" if equal labels mean the same class in both tasks, and "disjoint" if not.
        With "disjoint" every prediction must change class, so like tasks are no nearer than others.
    model
        A network that ends in a linear layer; by default a small one. A copy gets a new last
        layer that spans both tasks' classes, and is trained on the source.
    trunk
        Its features set the first transport plan. By default the inputs do.
    repeats
        Runs on different draws of the examples, from the same source network.
    samples
        How many examples of each task are transported, at most.
    steps, epochs, batch_size, lr
        SGD along each path: by default 1,000 steps at 0.01, and less for a pretrained model.
    checkpoints
        How often a path is measured.
    rounds, block_size
        How many plans are tried in turn, and among how many examples each may choose a partner.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> small = {"samples": 20, "steps": 8, "checkpoints": 2, "rounds": 1, "repeats": 1}
    >>> ts.neural.transfer_distance((X, y), (2 * X, y), labels="shared", **small).coupled.mean > 0
    True
    """
    counts = {"checkpoints": checkpoints, "rounds": rounds, "batch_size": batch_size}
    check_counts(1, **counts, repeats=repeats, samples=samples, block_size=block_size)
    tasks = (first := read_classes("source", source)), read_classes("target", target, first.layout)
    if min(map(len, tasks)) < _FEWEST_ROWS:
        raise InputError(f"Each task needs at least {_FEWEST_ROWS} examples, and better hundreds.")
    columns = _target_columns(*tasks, choice("labels", labels, ("shared", "disjoint")))
    width = max(len(tasks[0].classes), int(columns.max()) + 1)
    origin, goal = (_sample(task, trunk) for task in tasks)
    rng = np.random.default_rng(seed)
    rows = len(goal.labels)
    held_out, usable = np.split(rng.permutation(rows), [round(_HELD_OUT_SHARE * rows)])
    # Half of the source is kept from the source network, as the baseline's fresh samples.
    seen, fresh = np.array_split(rng.permutation(len(origin.labels)), 2)
    size = min(samples, len(fresh), len(usable))
    block_size = min(block_size, size)
    size -= size % block_size
    steps = count("steps", in_steps(epochs, steps, size / batch_size, _STEPS))
    if checkpoints > steps:
        raise InputError(
            "There are more checkpoints than steps. Lower checkpoints, or raise steps."
        )
    lr = default_rate(lr, _RATE, model)
    schedule = Schedule(steps=steps, **counts, block_size=block_size, lr=lr, seed=seed)

    network = _source_network(model, origin.rows(seen), width, steps, seed)
    goal = goal._replace(labels=torch.from_numpy(columns)[goal.labels])
    test = goal.rows(held_out)

    found: dict[str, list[float]] = {}
    for repeat in track(range(repeats), "Transfer distance"):
        here, again, there = (
            _stratified(task, rows, size, rng)
            for task, rows in ((origin, seen), (origin, fresh), (goal, usable))
        )
        run = replace(schedule, seed=int(rng.integers(2**31)))
        start = lengths.settled(network, here, run)
        paths = {
            "coupled": lengths.coupled_path(start, here, there, run),
            "uncoupled": lengths.uncoupled_path(start, here, there, run),
            "fine_tuning": lengths.fine_tuning_path(start, there, test, run),
            "baseline": lengths.coupled_path(start, here, again, run),
        }
        if repeat == 0:
            adapted = paths["coupled"].model.eval()
        for name, path in paths.items():
            found.setdefault(name, []).append(path.length)
        for name in ("coupled", "fine_tuning"):
            found.setdefault(f"{name} end", []).append(share_right(paths[name].model, *test[:2]))

    measured = {name: Length(tuple(found[name])) for name in paths}
    reached, reachable = (float(np.mean(found[f"{k} end"])) for k in ("coupled", "fine_tuning"))
    return TransferDistance(
        **measured,
        accuracy=reached,
        fine_tuning_accuracy=reachable,
        warnings=_warnings(measured, reached, reachable, test.labels, labels),
        model=adapted,
        outputs=dict(zip(tasks[1].classes, columns.tolist(), strict=True)),
        settings={**vars(schedule), "samples": size, "labels": labels, **first.layout.settings},
    )


def _target_columns(source: Task, target: Task, labels: str) -> Array:
    """The output for each class of the target. The source's are the first ones, in order."""
    known = {name: column for column, name in enumerate(source.classes)}
    if labels == "shared":
        return np.array([known.setdefault(name, len(known)) for name in target.classes])
    return np.arange(len(target.classes)) + len(known)


def _sample(task: Task, trunk: nn.Module | None) -> Sample:
    """A task's inputs and class codes, with the features of `trunk` or else the inputs."""
    inputs = one_array(task.X, task.name).float()
    features = inputs
    if trunk is not None:
        features = as_tensor(predict(trunk, inputs, run=embed), "Features").double()
    return Sample(inputs, task.y, features.reshape(len(inputs), -1))


def _stratified(task: Sample, rows: Array, size: int, rng: np.random.Generator) -> Sample:
    """`size` of `rows`, shuffled, with the classes in their shares of the whole task.

    A chance surplus of one class would have to be transported into another, which adds length.
    """
    rows = rng.permutation(rows)
    labels = task.labels.numpy()
    totals, places = np.bincount(labels), np.empty(len(rows))
    for label in np.unique(labels[rows]):
        own = labels[rows] == label
        places[own] = (np.arange(own.sum()) + 0.5) / totals[label]
    return task.rows(rng.permutation(rows[np.argsort(places, kind="stable")[:size]]))


def _source_network(
    model: nn.Module | None, source: Sample, width: int, steps: int, seed: int
) -> nn.Module:
    if model is None:
        network: nn.Module = default_network(source.inputs.shape[1:], width, seed=seed)
    else:
        network = private_copy(model)
        head = head_of(network, source.inputs)
        with seeded(seed):
            new = nn.Linear(head.in_features, width).to(head.weight)
        head.weight, head.bias, head.out_features = new.weight, new.bias, width
    lr = default_rate(None, _SOURCE_RATE, model)
    train(network, (source.inputs, source.labels), lr=lr, steps=steps, batch_size=64, seed=seed)
    return network


def _warnings(
    measured: dict[str, Length], reached: float, reachable: float, tested: Tensor, labels: str
) -> tuple[Notice, ...]:
    """The caveat on settings, and warnings that the distance is noise or the path too short.

    It is noise unless it exceeds the baseline by 2 sqrt(s_coupled^2 + s_baseline^2), for spreads s.
    `reached` and `reachable` are the accuracies of the path and of fine-tuning on labels `tested`.
    """
    found = {
        "fragile": "This distance depends on the steps, checkpoints, rate and batch size. "
        "Compare it only with distances of equal settings."
    }
    if labels == "disjoint":
        found["fragile"] += (
            " With disjoint labels every prediction must change class, however alike the tasks "
            "are, so do not rank sources by it."
        )
    coupled, baseline = measured["coupled"], measured["baseline"]
    if coupled.mean <= baseline.mean + 2 * np.nan_to_num(np.hypot(coupled.spread, baseline.spread)):
        found["within_baseline"] = (
            f"The distance, {coupled}, is not clearly above that to a fresh sample of the source, "
            f"{baseline}. It does not show that the tasks differ."
        )
    guessing = float(tested.bincount().max()) / len(tested)
    if reached < reachable - _SHORTFALL or reached <= guessing:
        found["target_not_learned"] = (
            f"The path ends at {reached:.0%} accuracy on the target, against {reachable:.0%} by "
            f"fine-tuning and {guessing:.0%} by guessing, so it is too short. Raise steps or lr."
        )
    return notices(found)
