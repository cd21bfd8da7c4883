"""How to use a source: a search among learning curves for its weight and its pretraining.

The target's least test error over time is compared alone, with the source's loss at a weight, and
after some steps on the source alone. `settings` states the model.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from taskscope.core.errors import InputError, Notice, notices
from taskscope.core.plain import Result
from taskscope.theory.sgd.curve import SGDCurve, sgd_curve
from taskscope.theory.sgd.settings import DivergenceError
from taskscope.theory.sgd.sweep import long_table, sgd_sweep


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SGDTransfer(Result):
    """The target's curve alone, and for each source weight and length of pretraining tried.

    Each recipe is judged at its own best time to stop. Gains are the relative fall in test error
    against the target alone, also stopped at its best, so positive is good.
    """

    _page = "theory.sgd_transfer"
    _derived = ("best_weight", "joint_gain", "best_pretrain_steps", "pretrained_gain")
    _left_out = ("alone", "by_weight", "by_pretrain_steps")

    alone: SGDCurve
    by_weight: dict[float, SGDCurve]
    by_pretrain_steps: dict[int, SGDCurve]
    warnings: tuple[Notice, ...]

    @property
    def best_weight(self) -> float:
        """What a source sample should count in joint training, a target sample counting 1."""
        return min(self.by_weight, key=lambda weight: self.by_weight[weight].best_error)

    @property
    def best_pretrain_steps(self) -> int:
        """For how many steps to train on the source alone, before the target alone."""
        curves = self.by_pretrain_steps
        return min(curves, key=lambda steps: curves[steps].best_error)

    @property
    def joint(self) -> SGDCurve:
        """The curve at the best weight. Its `best_step` is the time to stop."""
        return self.by_weight[self.best_weight]

    @property
    def pretrained(self) -> SGDCurve:
        """The curve at the best length of pretraining, whose steps count from the very start."""
        return self.by_pretrain_steps[self.best_pretrain_steps]

    @property
    def joint_gain(self) -> float:
        """1 - the best error of joint training over that of the target alone."""
        return self._gain(self.joint)

    @property
    def pretrained_gain(self) -> float:
        """1 - the best error after pretraining over that of the target alone."""
        return self._gain(self.pretrained)

    def _gain(self, curve: SGDCurve) -> float:
        return 1 - curve.best_error / self.alone.best_error if self.alone.best_error else 0.0

    def columns(self) -> dict[str, list[Any]]:
        """Every curve tried, as one long table. A source weight of 0 is the target alone."""
        joint = [(weight, 0, curve) for weight, curve in self.by_weight.items()]
        later = [(None, steps, curve) for steps, curve in self.by_pretrain_steps.items() if steps]
        return long_table(
            ({"source_weight": weight, "pretrain_steps": steps}, curve)
            for weight, steps, curve in (*joint, *later)
        )

    def to_dict(self) -> dict[str, Any]:
        return self._plain(
            **{name: getattr(self, name).to_dict() for name in ("alone", "joint", "pretrained")},
            by_weight=_outline("source_weight", self.by_weight),
            by_pretrain_steps=_outline("pretrain_steps", self.by_pretrain_steps),
        )


def sgd_transfer(**settings: Any) -> SGDTransfer:
    """Find the best source weight, the best length of pretraining, and the best times to stop.

    Takes the keywords of `sgd_curve` for two tasks, without `task_weights` and `pretrain_steps`,
    which it searches: first on a coarse grid, then twice around the best point. `steps` is the
    budget for a whole run. The weight is found to about 10%, and the optimum is flat.

    Examples
    --------
    >>> tasks = {"samples_per_feature": (0.5, 4), "noise": 1, "relatedness": 0.6, "ridge": 0.1}
    >>> found = ts.theory.sgd_transfer(**tasks, init_variance=0.01, lr=0.2, steps=8, paths=64)
    >>> round(found.joint_gain, 1)
    0.1
    """
    for name in ("task_weights", "pretrain_steps"):
        if settings.pop(name, None) is not None:
            raise InputError(f"The search chooses {name} itself. Leave it out.")
    if settings.get("runs") or settings.get("kernels"):
        raise InputError("The search keeps no runs or kernels. Ask for them at the best setting.")
    if np.asarray(settings.get("samples_per_feature"), dtype=object).shape != (2,):
        raise InputError("Transfer needs two tasks: give samples_per_feature as a pair.")
    alone = sgd_curve(**settings, task_weights=(1, 0))
    model = alone.settings
    # With equal directions, the best weight is the ratio of the noises. A source far larger than
    # the target matters long before that.
    top = 2 * max(1, model.noise[0] / model.noise[1])
    bottom = 0.01 * min(1, model.samples_per_feature[0] / model.samples_per_feature[1])
    by_weight = _search("source_weight", _weights(bottom, top, 8), alone, settings)
    by_length = _search("pretrain_steps", _lengths(1, model.steps, 6), alone, settings)
    found = SGDTransfer(alone=alone, by_weight=by_weight, by_pretrain_steps=by_length, warnings=())
    return replace(found, warnings=_remarks(found))


def _weights(low: float, high: float, count: int) -> list[float]:
    return [float(f"{x:.3g}") for x in np.geomspace(low or high / 10, high, count)]


def _lengths(low: float, high: float, count: int) -> list[int]:
    return [round(x) for x in np.geomspace(max(low, 1), high, count)]


def _search(
    name: str, trials: Iterable[Any], alone: SGDCurve, settings: dict[str, Any]
) -> dict[Any, SGDCurve]:
    """Curves by the value of `name`, in order, without those that diverge. Zero is `alone`."""
    tried: dict[Any, SGDCurve | None] = {0: alone}
    spaced = _weights if name == "source_weight" else _lengths
    for _ in range(3):
        if new := sorted(set(trials) - set(tried)):
            tried |= dict.fromkeys(new)
            with suppress(DivergenceError):  # all of them diverge
                tried |= dict(zip(new, sgd_sweep({name: new}, **settings).curves, strict=True))
        order = sorted(tried)
        errors = [np.inf if (curve := tried[at]) is None else curve.best_error for at in order]
        best = int(np.argmin(errors))
        if best == 0:
            break
        below, above = order[best - 1], order[min(best + 1, len(order) - 1)]
        trials = [*spaced(below, order[best], 4), *spaced(order[best], above, 4)]
    return {value: curve for value in sorted(tried) if (curve := tried[value]) is not None}


def _remarks(found: SGDTransfer) -> tuple[Notice, ...]:
    curves = (found.alone, found.joint, found.pretrained)
    remarks = dict.fromkeys(notice for curve in curves for notice in curve.warnings)
    texts = {
        "still_falling": any(curve.best_step == curve.settings.steps for curve in curves)
        and "The test error is still falling at the last step, so more steps may do better.",
        "edge_of_search": found.best_weight == max(found.by_weight)
        and f"The best source weight, {found.best_weight:g}, is the largest that was tried and "
        "did not diverge, so a larger one may do better.",
    }
    return *remarks, *notices(texts)


def _outline(name: str, curves: dict[Any, SGDCurve]) -> list[dict[str, Any]]:
    shown = "best_step", "best_error", "test_error"
    return [{name: at} | {key: getattr(one, key) for key in shown} for at, one in curves.items()]
