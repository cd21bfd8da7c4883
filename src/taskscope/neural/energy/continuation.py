"""The stages of the iso-classification process: train, measure the loss, correct the weight.

At the share t, the data are (1 - t) source + t target, and the model minimizes R + a D + b C (see
`objective`). The weight b is steered so that the held-out C keeps its level, by Newton's method on
ln C against ln b (after Gao and Chaudhari, arXiv 2002.12406).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.optimize import brentq
from torch import Tensor

from taskscope.core.errors import Notice, notices
from taskscope.neural.energy import objective
from taskscope.neural.energy.objective import COLLAPSED_RATE, Mixture, Relaxation, accuracy
from taskscope.neural.energy.representation import Placed, Representation
from taskscope.neural.training.batches import for_model
from taskscope.neural.training.context import resolve_device, seeded
from taskscope.neural.training.losses import label_loss
from taskscope.neural.training.weights import snapshot

_CLASSIFIER_ROWS, _CLASSIFIER_DRAWS = 1024, 4  # of each task, and of each row's code
_CLASSIFIER_TURNS = 15  # of two iterations each
# A model overfits if outputs 10% smaller lower its loss by over 2%. In benchmarks/neural, that
# parted the runs whose held-out loss rose with the classification weight from those where it fell.
_SHRINKAGE, _OVERFIT_RATIO = 0.9, 0.98
WEIGHT_RANGE = 100  # the factor by which the classification weight may by default rise or fall
_ELASTICITIES = (0.1, 2.0)
_LARGEST_FACTOR = 5.0
_TINY = 1e-12
_MORE_ROUNDS = "The level looks feasible, but the rounds ran out. Raise rounds, steps or stages."


class Round(NamedTuple):
    """The held-out classification loss after training at one weight."""

    weight: float
    loss: float
    overfits: bool  # then a larger weight raises the held-out loss, and a smaller one lowers it
    state: dict[str, Tensor]


@dataclass(kw_only=True)
class Controller:
    """Newton's method for ln C(b) = ln level, with the slope from the last two measurements."""

    level: float
    tolerance: float
    two_sided: bool
    lowest: float
    highest: float
    weight: float
    elasticity: float = 0.3  # -d ln C / d ln b; about 0.4 in the linear model, less in networks

    def miss(self, loss: float) -> float:
        """By what share of the level the loss is off. One-sided, being below it is no miss."""
        excess = loss / max(self.level, _TINY) - 1
        return abs(excess) if self.two_sided else max(excess, 0.0)

    def status(self, loss: float) -> str:
        if self.miss(loss) <= self.tolerance:
            return "held"
        return "above" if loss > self.level else "below"

    def learn(self, before: Round, after: Round) -> None:
        """Update the slope from two measurements on the same data."""
        moved, fell = _log_ratio(after.weight, before.weight), _log_ratio(before.loss, after.loss)
        # At equilibrium C never rises with b, so a slope of the other sign is noise. After a rise
        # of b that is no reason to go further, but after a fall it asks for a longer step.
        if (moved * fell > 0 or moved < 0) and not (before.overfits or after.overfits):
            seen = min(max(fell / moved, _ELASTICITIES[0]), _ELASTICITIES[1])
            self.elasticity = math.sqrt(self.elasticity * seen)

    def correct(self, last: Round) -> bool:
        """Move from the measured weight toward the level, and say whether the limits allowed it."""
        self.weight = last.weight
        if not self.miss(last.loss) or (last.overfits and not self.two_sided):
            return False
        most = math.log(_LARGEST_FACTOR)
        step = min(max(_log_ratio(last.loss, self.level) / self.elasticity, -most), most)
        factor = math.exp(-step if last.overfits else step)
        self.weight = min(max(last.weight * factor, self.lowest), self.highest)
        return self.weight != last.weight


def _log_ratio(top: float, bottom: float) -> float:
    return math.log(max(top, _TINY) / max(bottom, _TINY))


@dataclass(kw_only=True)
class Stage:
    """What was reached at one value of t. `IsoClassification` describes the fields."""

    progress: float
    status: str
    distortion_weight: float
    classification_weight: float
    rate: float
    distortion: float
    classification_loss: float
    train_loss: float
    accuracy: float
    updates: int


def mixed(tasks: Sequence[Placed], progress: float) -> Mixture:
    """(1 - t) source + t target, or the only task."""
    return [(tasks[0], 1 - progress), (tasks[1], progress)] if tasks[1:] else [(tasks[0], 1.0)]


@dataclass(frozen=True)
class Continuation:
    """Trains `model` in place on the tasks `fit`, and measures its loss on `steering`."""

    model: Representation
    fit: Sequence[Placed]
    steering: Sequence[Placed]
    relax: Relaxation
    rounds: int
    steps: int

    def loss(self, progress: float) -> float:
        """C on the rows that steer b, mixed as (1 - progress) source + progress target."""
        return objective.measure(self.model, mixed(self.steering, progress), decode=False)[2]

    def settle(
        self, control: Controller, stage: int, progress: float, weight: float
    ) -> tuple[Stage, bool]:
        """Train and correct in turn until the loss is held, and keep the nearest round.

        The flag says whether the level looks feasible. It does not if it was missed although the
        weight reached a limit, or although the training loss meets it.
        """
        model, mixture = self.model, mixed(self.fit, progress)
        if stage == 1 and len(self.fit) > 1:
            _fit_classifier(model, mixture, lambda: self.loss(progress), self.relax.seed)
        rounds: list[Round] = []
        updates = 0
        for attempt in range(self.rounds):
            if stage or attempt:  # the source's first round has been run
                self.relax(model, mixture, (weight, control.weight), self.steps, stage, attempt + 1)
                updates += self.steps
            rounds.append(self._observe(control.weight, progress))
            before, now = rounds[max(attempt - 1, 0)], rounds[-1]
            control.learn(before, now)
            if control.status(now.loss) == "held":
                break
            if (before.loss > control.level) != (now.loss > control.level):
                rounds.append(self._between(before, now, control.level, progress))
                break
            # At a limit of the weight, only further training can help, and only if it still does.
            stuck = not control.correct(now)
            if stuck and attempt and control.miss(now.loss) > 0.98 * control.miss(before.loss):
                break
        kept = min(rounds, key=lambda one: control.miss(one.loss))
        model.load_state_dict(kept.state, strict=False)
        control.correct(kept)  # a head start for the next stage
        rate, distortion, _ = objective.measure(model, mixed(self.steering, progress))
        record = Stage(
            progress=progress,
            status=control.status(kept.loss),
            distortion_weight=weight,
            classification_weight=kept.weight,
            rate=rate,
            distortion=distortion,
            classification_loss=kept.loss,
            train_loss=objective.measure(model, mixture, decode=False)[2],
            accuracy=accuracy(model, self.steering[-1]),
            updates=updates,
        )
        limited = any(one.weight in (control.lowest, control.highest) for one in rounds)
        overfits = record.status == "above" and control.status(record.train_loss) != "above"
        return record, record.status == "held" or not (limited or overfits)

    def _observe(self, weight: float, progress: float) -> Round:
        loss = self.loss(progress)
        with self.model.classifier.register_forward_hook(lambda _, __, out: _SHRINKAGE * out):
            overfits = self.loss(progress) < _OVERFIT_RATIO * loss
        return Round(weight, loss, overfits, snapshot(self.model))

    def _between(self, first: Round, second: Round, level: float, progress: float) -> Round:
        """The model that meets the level, on the line between two rounds on either side of it.

        To first order, the line between two nearby equilibria consists of equilibria.
        """

        def excess(share: float) -> float:
            moving = {name: old for name, old in first.state.items() if old.is_floating_point()}
            blend = {name: old.lerp(second.state[name], share) for name, old in moving.items()}
            self.model.load_state_dict(first.state | blend, strict=False)
            return self.loss(progress) - level

        share = brentq(excess, 0, 1, xtol=1e-3)
        excess(share)
        weight = first.weight ** (1 - share) * second.weight**share
        return self._observe(weight, progress)


def _fit_classifier(
    model: Representation, mixture: Mixture, score: Callable[[], float], seed: int
) -> None:
    """Fit the classifier alone to the present codes by L-BFGS, for as long as `score` falls.

    The target's outputs start untrained. Left to the rounds, their loss falls slowly, and the
    steering mistakes that for the need of a far larger weight.
    """
    weights = [weight for weight in model.classifier.parameters() if weight.requires_grad]
    if not weights:
        return
    device, parts = resolve_device(None, model), []
    with torch.no_grad(), seeded(seed, 4, device=device):
        for task, share in mixture:
            task = task[torch.randperm(len(task))[:_CLASSIFIER_ROWS]]
            inputs, labels = for_model((task.X, task.y), model)
            mean, log_variance = model.encode(inputs)
            noise = torch.randn(_CLASSIFIER_DRAWS, *mean.shape).to(mean)
            parts.append((mean + (log_variance / 2).exp() * noise, labels, task.span, share))
    optimizer = torch.optim.LBFGS(weights, max_iter=2, max_eval=10, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        total = torch.zeros((), device=device)
        for codes, labels, span, share in parts:
            outputs = model.classifier(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
            total = total + share * label_loss(outputs[..., span], labels)
        torch.autograd.backward(total)
        return total

    best = score()
    for _ in range(_CLASSIFIER_TURNS):
        kept = snapshot(model.classifier)
        optimizer.step(closure)  # type: ignore[no-untyped-call]
        if (found := score()) >= best:
            model.classifier.load_state_dict(kept, strict=False)
            break
        best = found
    optimizer.zero_grad()


def path_warnings(
    stages: Sequence[Stage], infeasible: Sequence[int], control: Controller, labels: str
) -> tuple[Notice, ...]:
    """Where a path missed its level, and why. `infeasible` holds positions in `stages`."""

    def where(status: str) -> str:
        return ", ".join(f"{stage.progress:.2g}" for stage in stages if stage.status == status)

    found = {}
    if above := [stage for stage in stages if stage.status == "above"]:
        worst = max(above, key=lambda stage: stage.classification_loss)
        remedy = _remedy(worst, control, labels)
        found["loss_not_held"] = (
            f"The loss could not be held at {control.level:.3g} at t = {where('above')}. At worst, "
            f"at t = {worst.progress:.2g}, the lowest found was {worst.classification_loss:.3g}. "
            + (remedy if stages.index(worst) in infeasible else _MORE_ROUNDS)
        )
    if where("below"):
        found["loss_below_level"] = (
            f"The loss stayed below {control.level:.3g} at t = {where('below')}. "
            "Raise rounds to follow the level, or pass two_sided=False to welcome a lower loss."
        )
    if min(stage.rate for stage in stages) < COLLAPSED_RATE:
        found["collapsed"] = (
            "At some stage the code held nothing about the input, so the loss was that of "
            "guessing. Raise the weights, or scale the inputs up."
        )
    hopeless = "At t = {:.2g}, no weight is likely to reach the level."
    each = (Notice("infeasible", None, hopeless.format(stages[at].progress)) for at in infeasible)
    return *notices(found), *each


def _remedy(worst: Stage, control: Controller, labels: str) -> str:
    # Only overfitting makes the steering lower the weight while the loss is too high.
    lowered = worst.classification_weight < control.lowest * WEIGHT_RANGE
    if lowered or control.status(worst.train_loss) != "above":
        return (
            f"On the training rows it was {worst.train_loss:.3g}, so the model overfits. "
            "Give more labeled rows, or a higher level."
        )
    if labels != "separate" and 0 < worst.progress < 1:
        return (
            "Tasks that label like inputs differently raise the least loss that their mixture "
            "can have, whatever the weight. Try labels='separate', or a higher level."
        )
    return (
        f"The classification weight was {worst.classification_weight:.3g}, with a cap of "
        f"{control.highest:.3g}. The task may allow no such loss: raise level or the cap."
    )
