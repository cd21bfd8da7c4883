"""`taskscope theory sharing`."""

from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit


def sharing(
    *,
    features: int = 100,
    rows: tuple[int, int] = (300, 1000),
    distance: float = 0.2,
    noise: tuple[float, float] = (0.25, 0.25),
    covariate_shift: float = 1.0,
    ridge: float = 0.0,
    runs: int = 30,
    run: o.RunFlags | None = None,
    out: Path | None = None,
    json: o.Json = False,
) -> None:
    """When pooling a source helps a linear regression, and how much of it is best.

    Parameters
    ----------
    features
        The number of features. The target's coefficients have length 1.
    rows
        Two numbers: the target's rows and the source's.
    distance
        The squared distance between the two tasks' coefficients.
    noise
        Two numbers: the variance of the label noise in the target and in the source.
    covariate_shift
        Half of the source's features have this variance and the others its inverse.
    ridge
        The penalty, on the scale of summed losses. Needed with more features than rows.
    runs
        Simulations per point; 0 gives the theory alone.
    out
        Write a report (.html), all numbers (.json) or the curves (.csv) to this file.
    """
    options = o.passed_on(locals())
    check_out(out)
    from taskscope.theory.sharing.study import sharing_study

    emit(sharing_study(**options), out, json)
