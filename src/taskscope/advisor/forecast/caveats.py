"""Say which of the theory's assumptions the data break."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from taskscope.advisor.learners.rows import dense
from taskscope.advisor.preparation.sample import Sample
from taskscope.core.arrays import Array
from taskscope.core.errors import Notice, listing

_FEW_ROWS, _FEW_OF_A_CLASS = 50, 10
_HEAVY_SHARE = 0.4  # of the sum of squares, in the largest 5% of rows; 0.28 for normal values
_SHIFT = 1.2  # root mean square of the log ratio of the columns' variances
_DISAGREEMENT = 1.5


def caveats(
    target: Sample,
    sources: Mapping[str, Sample],
    metric: str,
    theory_over_measured: float,
    own_models: bool,
) -> Iterator[Notice]:
    """A notice for each reason to doubt the forecast. `theory_over_measured` is the ratio of the
    theory's error to the measured one, and `own_models` is false for a user's estimator."""

    def caveat(code: str, message: str) -> Notice:
        return Notice(code, None, message)

    counts, has_classes = target.responses.sum(axis=0), target.likelihood.kind == "classification"
    if len(target) < _FEW_ROWS:
        yield caveat(
            "few_rows",
            f"{len(target)} labeled rows say little about today's error, and the forecast inherits "
            "that. The changes are surer than the levels.",
        )
    if has_classes and counts[counts > 0].min() < _FEW_OF_A_CLASS:
        yield caveat(
            "rare_class",
            f"The rarest class has {counts[counts > 0].min():.0f} of the target's rows, so its "
            "share and what can be learned about it are both uncertain.",
        )
    if metric != "mse":
        subject = "classes" if has_classes else "absolute error" if metric == "mae" else metric
        yield caveat(
            "not_squared_error",
            f"The theory is exact for the squared error of numbers. For {subject} it is a guide.",
        )
    if not own_models:
        yield caveat(
            "own_estimator",
            "The forecast starts from your estimator's scores, but follows the learning curve of a "
            "well-tuned kernel model. Yours may learn faster or level off sooner.",
        )
    grouped = target.groups is not None and len(np.unique(target.groups)) < len(target)
    if grouped or target.times is not None:
        yield caveat(
            "dependent_rows",
            "The theory takes rows to be independent, and these share groups or follow in time. "
            "More rows of the same people or the same period will bring less than forecast.",
        )
    columns = _columns(target)
    lengths = ((columns - columns.mean(axis=0)) ** 2).sum(axis=1)
    labels = ((target.responses - target.responses.mean(axis=0)) ** 2).sum(axis=1)
    if _heavy(lengths) or (not has_classes and _heavy(labels)):
        yield caveat(
            "heavy_tails",
            "A few extreme rows dominate the target's features or labels. The theory assumes none "
            "does, so the real error may be higher and less steady.",
        )
    if abs(np.log(theory_over_measured)) > np.log(_DISAGREEMENT):
        yield caveat(
            "poor_fit",
            f"By itself the theory puts today's error at {theory_over_measured:.2g} times what was "
            "measured. The forecast starts from the measurement, but its slope is in doubt.",
        )
    if shifted := [name for name, source in sources.items() if _shifted(columns, _columns(source))]:
        yield caveat(
            "covariate_shift",
            f"The features are spread very differently in {listing(shifted)} than in the target. "
            "What that costs is counted as bias added, and may change otherwise with more rows.",
        )


def _columns(sample: Sample) -> Array:
    return dense(sample.rows.transformed[:: len(sample) // 2000 + 1, : sample.rows.columns])


def _heavy(squares: Array) -> bool:
    top = len(squares) // 20
    return bool(top and np.sort(squares)[-top:].sum() > _HEAVY_SHARE * squares.sum())


def _shifted(target: Array, source: Array) -> bool:
    """Columns are on one scale, so the floor keeps rare levels from counting."""
    gaps = np.log((target.var(axis=0) + 0.1) / (source.var(axis=0) + 0.1))
    return bool(gaps.size and np.mean(gaps**2) > _SHIFT**2 + 2 / len(target) + 2 / len(source))
