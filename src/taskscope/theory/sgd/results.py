"""Learning curves, as the solver and the simulator return them."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from taskscope.core.arrays import Array
from taskscope.core.plain import Result
from taskscope.theory.sgd.settings import Settings


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Measures:
    """What is measured on the target task, one value per recorded step.

    `magnetization` is w.v / d, for the target's direction v, and `squared_norm` is w.w / d. The
    train figures are means over all of the target's samples, without task weights or ridge.
    """

    test_error: Array
    magnetization: Array
    squared_norm: Array
    train_loss: Array
    train_accuracy: Array


MEASURES = tuple(field.name for field in fields(Measures))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace(Measures, Result):
    """Measures at each `step`, where 0 is the start, with their standard errors in `stderr`."""

    _derived: ClassVar[tuple[str, ...]] = ("best_step", "best_error")

    step: Array
    stderr: Measures
    settings: Settings
    seed: int

    @property
    def best_step(self) -> int:
        """The best time to stop: the first step with the least test error."""
        return int(self.step[self.test_error.argmin()])

    @property
    def best_error(self) -> float:
        """The least test error over the steps."""
        return float(self.test_error.min())

    @property
    def best_error_stderr(self) -> float:
        """The standard error of the test error at the best step."""
        return float(self.stderr.test_error[self.test_error.argmin()])

    def columns(self) -> dict[str, Array]:
        """The curve as a table: `step`, then each measure and its standard error."""
        table = {"step": self.step}
        for name in MEASURES:
            table[name], table[f"{name}_stderr"] = getattr(self, name), getattr(self.stderr, name)
        return table

    def to_dict(self) -> dict[str, Any]:
        return self._plain(settings=self.settings.to_dict())

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: test error {self.test_error[-1]:.4f} at step "
            f"{self.step[-1]}, and at best {self.best_error:.4f} at step {self.best_step}>"
        )


@dataclass(frozen=True, eq=False)
class Minima:
    """The local minimum that each run ends near. Runs with one seed and number share their data.

    `objective` is the summed loss plus the ridge term over the batch fraction, per feature.
    `sharpness` is the largest eigenvalue of that sum's Hessian.
    """

    objective: Array
    sharpness: Array
    test_error: Array
    magnetization: Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SGDSimulation(Trace):
    """The mean of `runs` real trainings. One run scatters by `stderr` times sqrt(runs)."""

    _page = "theory.sgd"

    dimension: int
    runs: int
    batch_size: int | None
    isotropic: bool = False
    hidden: int | None = None
    minima: Minima | None = None
