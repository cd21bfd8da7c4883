"""Real SGD on sampled data in a finite dimension.

This is the check on the solver, so it shares none of its arithmetic: only the checked settings,
the watch for divergence and the form of the result. The losses, the batches and the test error are
written out again.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.linalg import eigvalsh
from scipy.optimize import minimize
from scipy.special import expit

from taskscope.core.arrays import Array
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import count
from taskscope.core.errors import InputError
from taskscope.core.parallel import run_jobs
from taskscope.theory.sgd.results import MEASURES, Measures, Minima, SGDSimulation
from taskscope.theory.sgd.settings import Loss, Settings, Watch, check_settings, threads

_MOST_RECORDS = 500
_MOST_UNITS = 10_000
_SHARED_BYTES = 2e9
_MOST_BYTES = 8e9
TEST_ROWS = 4096  # for a two-layer network, whose test error has no formula


def sgd_simulation(
    *,
    dimension: int,
    samples_per_feature: ArrayLike,
    noise: ArrayLike,
    ridge: float,
    init_variance: float,
    lr: float,
    steps: int,
    clusters: int = 2,
    batch_fraction: float = 1.0,
    batch_size: int | None = None,
    persistence: float | None = None,
    door: float = 0.7,
    init_overlap: float = 0.0,
    relatedness: float | None = None,
    task_weights: ArrayLike | None = None,
    pretrain_steps: int | None = None,
    loss: Loss = "logistic",
    isotropic: bool = False,
    hidden: int | None = None,
    minima: bool = False,
    runs: int = 16,
    seed: int = 0,
    jobs: int | None = -1,
) -> SGDSimulation:
    """Train `runs` classifiers with `dimension` features, each on fresh data, and average them.

    The other arguments are those of `sgd_curve`. Instead of `batch_fraction`, `batch_size` draws
    that many distinct samples afresh at each step, from all tasks together; it can be as small as
    1, which the theory does not cover. Of a long run, about 500 evenly spaced steps are recorded.

    Clusters have their exact proportions, and the start has exactly the given overlap and
    variance, which lessens the scatter. Three clusters with no `init_overlap` start from a plain
    Gaussian, and report the size of the magnetization, whose sign is chance.

    Parameters
    ----------
    isotropic
        Replace each batch by its mean gradient plus white noise of the same total variance.
    hidden
        Train two layers: the field is the mean of a_k tanh(w_k.x) over this many units. The test
        error is then sampled, and magnetization and norm are those of the mean of a_k w_k.
    minima
        After training, descend to a local minimum and describe it in `minima`. Needs a ridge.

    Examples
    --------
    >>> given = {"samples_per_feature": 2, "noise": 0.5, "ridge": 0, "init_variance": 0.01}
    >>> round(ts.theory.sgd_simulation(**given, lr=0.2, steps=20, dimension=100).best_error, 2)
    0.1
    """
    settings = check_settings(locals())
    if hidden is not None:
        hidden = count("hidden", hidden, high=_MOST_UNITS)
        if isotropic or minima:
            raise InputError("isotropic and minima are for one layer. Leave out hidden, or them.")
    if isotropic and persistence is not None:
        raise InputError("Isotropic noise is fresh at each step. Leave out persistence.")
    if minima and settings.ridge == 0:
        raise InputError("Without a ridge the loss may have no minimum. Give a ridge above 0.")
    dimension, runs = count("dimension", dimension, low=2), count("runs", runs, low=2)
    seed = count("seed", seed, low=0)
    counts = [round(size * dimension) for size in settings.samples_per_feature]
    size = 4 * sum(counts) * dimension * (5 if minima else 1)  # minima need copies in float64
    if hidden is not None:
        size += 4 * TEST_ROWS * dimension + 32 * hidden * (sum(counts) + TEST_ROWS + dimension)
    if min(counts) < 1:
        raise InputError(f"At dimension={dimension} a task has no samples. Raise it.")
    if size > _MOST_BYTES:
        raise InputError(f"At dimension={dimension} the data take {size / 1e9:,.0f} GB. Lower it.")
    if batch_size is not None:
        batch_size = count("batch_size", batch_size, low=1, high=sum(counts))
        if settings.batch_fraction < 1 or settings.persistence is not None:
            raise InputError("batch_size replaces batch_fraction and persistence. Leave them out.")
    if settings.clusters == 3 and settings.init_overlap == settings.init_variance == 0:
        raise InputError("With three clusters, zero weights never move. Give an init_variance.")

    every = math.ceil(settings.steps / _MOST_RECORDS)
    recorded = np.append(np.arange(0, settings.steps, every), settings.steps)

    def run(stream: np.random.SeedSequence) -> tuple[Array, tuple[float, ...]]:
        parts = settings, dimension, counts, np.random.default_rng(stream)
        training = Training(*parts) if hidden is None else TwoLayerTraining(*parts, hidden)
        with np.errstate(all="ignore"):  # an overflow is reported as divergence
            curve = training.run(every, batch_size, isotropic)
            return curve, training.minimum(batch_size) if minima else ()

    # The second number keeps these streams apart from the solver's under the same seed.
    streams = np.random.SeedSequence([seed, 1]).spawn(runs)
    workers = max(1, min(threads(jobs), int(_SHARED_BYTES / size)))
    with one_blas_thread():
        curves, ends = zip(*run_jobs(run, streams, "Simulating", jobs=workers), strict=True)
    results = np.array(curves)
    means: dict[str, Any] = dict(zip(MEASURES, results.mean(axis=0).T, strict=True))
    errors = results.std(axis=0, ddof=1).T / math.sqrt(runs)
    return SGDSimulation(
        **means,
        step=recorded,
        stderr=Measures(**dict(zip(MEASURES, errors, strict=True))),
        settings=settings,
        seed=seed,
        dimension=dimension,
        runs=runs,
        batch_size=batch_size,
        isotropic=isotropic,
        hidden=hidden,
        minima=Minima(*np.array(ends).T) if minima else None,
    )


class Training:
    """One data set and one classifier, in units where a field is x.w and the squared norm w.w.

    The noise is isotropic, so the target's direction may as well be the first axis.
    """

    def __init__(
        self, settings: Settings, dimension: int, counts: list[int], rng: Generator
    ) -> None:
        self.settings, self.rng, self.target_rows = settings, rng, counts[0]
        self.task = np.repeat(np.arange(len(counts)), counts)
        self.x, self.y = self._sample(counts, dimension)
        self.unsigned = settings.clusters == 3 and settings.init_overlap == 0
        self.w = rng.normal(size=dimension) * math.sqrt(settings.init_variance / dimension)
        if not self.unsigned:
            self.w[0] = settings.init_overlap
            self.w[1:] *= math.sqrt(settings.init_variance) / (np.linalg.norm(self.w[1:]) or 1)

    def _sample(self, counts: list[int], dimension: int) -> tuple[Array, Array]:
        """Rows x = c v + sqrt(noise) z, (n, d), and labels (n,), with exact shares of each c."""
        settings, task = self.settings, np.repeat(np.arange(len(counts)), counts)
        pattern = [1.0, -1.0] if settings.clusters == 2 else [1.0, 0.0, -1.0, 0.0]
        center = np.concatenate([np.resize(pattern, rows) for rows in counts])
        x = self.rng.standard_normal((len(center), dimension), dtype=np.float32)
        x *= np.sqrt(settings.noise, dtype=np.float32)[task, None]
        along = np.array([1.0, settings.relatedness or 0.0])[task]
        x[:, 0] += center * along
        x[:, 1] += center * np.sqrt(1 - along**2)
        return x, center if settings.clusters == 2 else np.where(center == 0, -1.0, 1.0)

    def run(self, every: int, batch_size: int | None, isotropic: bool) -> Array:
        """The measures at every `every`-th step and at the last, (records, measures)."""
        settings, watch, records = self.settings, Watch(self.settings), []
        schedule, lengths = settings.schedule, np.einsum("nd,nd->n", self.x, self.x)
        inside = self.rng.random(len(self.y)) < settings.batch_fraction
        for t in range(settings.steps + 1):
            rows: Array | slice = slice(None)
            if drawn := batch_size is not None and not isotropic:
                rows = self.rng.choice(len(self.y), batch_size, replace=False)
            x = self.x[rows]
            field = self._field(x)
            if t % every == 0 or t == settings.steps:
                records.append(self._measure(self._field(self.x) if drawn else field))
                _, _, norm, loss, _ = records[-1]
                watch.check(t, norm, loss)
            if t == settings.steps:
                break
            pull = self._slope(field, self.y[rows]) * schedule[t][self.task[rows]]
            if isotropic:
                self._step(self._isotropic_gradient(pull, lengths, batch_size))
            else:
                self._step(self._gradient(x, pull * inside[rows]))
                if settings.batch_fraction < 1:
                    inside = self._next_batch(inside)
        return np.array(records)

    def minimum(self, batch_size: int | None) -> tuple[float, float, float, float]:
        """The fields of `Minima` at the local minimum that L-BFGS reaches from the present weights.

        SGD on a share b of the samples descends on their summed loss + (ridge / b) w.w / 2.
        """
        x, dimension = self.x.astype(float), len(self.w)
        weights = self.settings.schedule[-1][self.task] / dimension
        ridge = self.settings.ridge / self._share(batch_size)

        def objective(w: Array) -> tuple[float, Array]:
            field = x @ w
            value = weights @ self._loss(self._margin(field, self.y)) + ridge * (w @ w) / 2
            return float(value), (weights * self._slope(field, self.y)) @ x + ridge * w

        found = minimize(objective, self.w, jac=True, method="L-BFGS-B", tol=1e-12)
        self.w, field, step = found.x, x @ found.x, 1e-5
        bends = (self._slope(field + step, self.y) - self._slope(field - step, self.y)) / (2 * step)
        top = eigvalsh((x.T * (weights * bends)) @ x, subset_by_index=[dimension - 1] * 2)[0]
        error, overlap, *_ = self._measure(field)
        return float(found.fun), float(top + ridge), error, overlap

    def _field(self, x: Array) -> Array:
        return np.asarray(x @ self.w.astype(np.float32))

    def _gradient(self, x: Array, pull: Array) -> Array:
        return np.asarray(pull.astype(np.float32) @ x)

    def _step(self, gradient: Array) -> None:
        """w <- (1 - lr ridge) w - lr gradient / d."""
        self.w *= 1 - self.settings.lr * self.settings.ridge
        self.w -= self.settings.lr / self.x.shape[1] * gradient

    def _share(self, batch_size: int | None) -> float:
        return self.settings.batch_fraction if batch_size is None else batch_size / len(self.y)

    def _isotropic_gradient(self, pull: Array, lengths: Array, batch_size: int | None) -> Array:
        """A batch's mean gradient, plus white noise with the total variance that a batch has.

        For a share b of n gradients g_i that is b (1 - b) sum |g_i|^2. A batch of fixed size has
        g_i less their mean instead, and a further factor n / (n - 1).
        """
        total, share, n = self._gradient(self.x, pull), self._share(batch_size), len(pull)
        squares = float(pull**2 @ lengths)
        if batch_size is not None:
            squares = max(squares - float(total @ total) / n, 0) * n / max(n - 1, 1)
        spread = math.sqrt(share * (1 - share) * squares / len(total))
        return np.asarray(share * total + spread * self.rng.normal(size=len(total)))

    def _next_batch(self, inside: Array) -> Array:
        """(n,): who is in the next batch. Entering and leaving balance at the batch fraction."""
        settings, luck = self.settings, self.rng.random(len(inside))
        if settings.persistence is None:
            return luck < settings.batch_fraction
        enter = settings.lr / settings.persistence
        leave = enter * (1 / settings.batch_fraction - 1)
        return np.where(inside, luck >= leave, luck < enter)

    def _margin(self, field: Array, y: Array) -> Array:
        """y r for two clusters, and y (r^2 - door^2) for three, for the field r."""
        field = field.astype(float)
        return y * (field if self.settings.clusters == 2 else field**2 - self.settings.door**2)

    def _loss(self, margin: Array) -> Array:
        """The loss of each margin m: ln(1 + exp(-m)), (1 - m)^2 / 2, or the user's own."""
        loss = self.settings.loss
        if callable(loss):
            return loss(margin)[0]
        return np.logaddexp(0, -margin) if loss == "logistic" else (1 - margin) ** 2 / 2

    def _slope(self, field: Array, y: Array) -> Array:
        """The derivative of each sample's loss in its field."""
        loss, margin = self.settings.loss, self._margin(field, y)
        if callable(loss):
            slope = loss(margin)[1]
        else:
            slope = -expit(-margin) if loss == "logistic" else margin - 1
        return slope * y if self.settings.clusters == 2 else slope * y * 2 * field

    def _measure(self, field: Array) -> tuple[float, ...]:
        """The target's `MEASURES`, given the fields of all training samples."""
        margin = self._margin(field[: self.target_rows], self.y[: self.target_rows])
        w = self._linear_weights()
        overlap, norm = abs(w[0]) if self.unsigned else w[0], float(w @ w)
        accuracy = (1 + np.sign(margin).mean()) / 2
        return self._test_error(overlap, norm), overlap, norm, self._loss(margin).mean(), accuracy

    def _linear_weights(self) -> Array:
        return self.w

    def _test_error(self, overlap: float, norm: float) -> float:
        """Exact, since a new sample's field is normal: mean c overlap, variance noise norm."""
        width, door = math.sqrt(2 * self.settings.noise[0] * norm), self.settings.door

        def above(level: float, mean: float) -> float:
            return math.erfc((level - mean) / width) / 2

        if width == 0:
            return 0.5
        if self.settings.clusters == 2:
            return above(0, -overlap)
        return above(door, 0) + (above(-door, overlap) - above(door, overlap)) / 2


class TwoLayerTraining(Training):
    """The field is the mean over hidden units k of a_k tanh(x.w_k), and both layers are trained.

    Each a_k starts at 1, and the w_k scatter around the one-layer start. Gradients are taken
    times the number of units, so while fields are small the mean w_k moves as one layer would.
    `w` holds a row (w_k, a_k) for each unit.
    """

    def __init__(
        self, settings: Settings, dimension: int, counts: list[int], rng: Generator, hidden: int
    ) -> None:
        super().__init__(settings, dimension, counts, rng)
        scatter = rng.normal(size=(hidden, dimension)) * (settings.init_variance / dimension) ** 0.5
        self.w = np.column_stack([self.w + scatter - scatter.mean(axis=0), np.ones(hidden)])
        self._test = self._sample([TEST_ROWS], dimension)

    def _units(self, x: Array) -> Array:
        return np.asarray(np.tanh(x @ self.w[:, :-1].T.astype(np.float32)))

    def _field(self, x: Array) -> Array:
        return np.asarray(self._units(x) @ self.w[:, -1] / len(self.w))

    def _gradient(self, x: Array, pull: Array) -> Array:
        """(units, d + 1): of sum_i pull_i sum_k a_k tanh(x_i.w_k), in each row (w_k, a_k)."""
        units = self._units(x)
        inner = (pull[:, None] * (1 - units**2) * self.w[:, -1]).astype(np.float32)
        return np.column_stack([inner.T @ x, pull @ units])

    def _linear_weights(self) -> Array:
        return np.asarray(self.w[:, -1] @ self.w[:, :-1] / len(self.w))

    def _test_error(self, overlap: float, norm: float) -> float:
        x, y = self._test
        return float(1 - np.sign(self._margin(self._field(x), y)).mean()) / 2
