"""The mean-field equations in orthonormal coordinates, for long runs and losses with a kink.

Gaussian integration by parts removes the memory kernel. The weights are a vector W over the
tasks' directions, the initial noise, and one direction for each innovation of the gradient. Scale
every path so that the noise kernel is a plain dot product of gradients h, and let u_i be their
Gram-Schmidt basis. Direction i then adds W_i (z_i + u_i) to the fields, where z_i is fresh
Gaussian noise and u_i is the reaction to having learned from these very paths. With those columns
as Y, a step is

    fields = signal + Y W,        W <- (1 - lr ridge) W - lr (drift + Y' h).

It costs paths * directions, and full-batch descent needs few directions however long it runs.

On finitely many paths, every z_i would fit the gradients a little by chance, a bias of order
steps / paths. Two corrections, which vanish as paths grow, leave one of order 1 / paths: z_i is
made orthogonal to the earlier u, and u_i is shortened by the variance that chance has already
given to the earlier directions.

Chance would also break the symmetry of three clusters, even between opposite paths. So the even
and the odd part of a pair's gradient each get directions of their own. The magnetization lies among
the even ones, which then stay in proportion to it, however small it is.

`solver` has the equations in their kernels (Mignacco et al., arXiv 2006.06098).
"""

import numpy as np
from numpy.random import Generator

from taskscope.core.arrays import Array
from taskscope.theory.sgd.compiled import add_rows, descend, dot_rows, orthogonalize
from taskscope.theory.sgd.paths import Paths
from taskscope.theory.sgd.plan import Plan
from taskscope.theory.sgd.settings import Settings

_QUASI_RANDOM_ROWS = 64
# Without batches, the first innovations are smooth in the quasi-random numbers, which then leave
# nothing to chance.
_EXACT_ROWS = 16
# The histories are single precision, since reading them is all the cost. An innovation below
# this share of the gradient waits until it has grown.
_SMALLEST_INNOVATION = 1e-5


class Whitened:
    """The state of one solve. Call `fields` and then `advance` at each step."""

    def __init__(self, settings: Settings, plan: Plan, paths: Paths, rng: Generator) -> None:
        self.signal, self.pull = paths.signal, paths.mass * paths.signal
        related = settings.relatedness or 0.0
        axes = np.array([[1.0, 0.0], [related, np.sqrt(1 - related**2)]])
        self.axes = np.ascontiguousarray(axes[: settings.tasks, : settings.tasks])

        normals = paths.normals(_QUASI_RANDOM_ROWS, rng, mirrored=plan.mirrored)
        parities = (0, 1) if plan.mirrored else (0,)
        self.spaces = [_Space(settings, plan, paths, normals, odd, rng) for odd in parities]

    def fields(self, t: int) -> tuple[Array, float, float]:
        """Each path's field at step `t`, the target's magnetization and the squared norm."""
        field, *odd = (space.fields(t) for space in self.spaces)
        if odd:
            field = np.column_stack([field + odd[0], field - odd[0]]).ravel()
        along = self.spaces[0].weights[: len(self.axes)]
        add_rows(self.axes @ along, self.signal, field)
        return field, along[0], sum(_length(space.weights) ** 2 for space in self.spaces)

    def advance(self, t: int, gradient: Array, curvature: Array | None) -> None:
        """Take step `t`, given the derivative of each path's weighted loss."""
        drift = np.empty(len(self.axes))
        dot_rows(self.pull, gradient, drift)
        if len(self.spaces) == 2:
            self.spaces[1].advance(t, (gradient[::2] - gradient[1::2]) / 2, drift[:0])
            gradient = (gradient[::2] + gradient[1::2]) / 2
        self.spaces[0].advance(t, gradient, drift @ self.axes)

    def kernels(self) -> dict[str, Array]:
        """C = W W' over the steps' weights, and K likewise over their gradients' loads."""
        weights = [space.past_weights[:, : space.first + space.rank] for space in self.spaces]
        gradients = [space.past_gradients[:-1, : space.rank] for space in self.spaces]
        return {"correlation": _gram(np.hstack(weights)), "noise": _gram(np.hstack(gradients))}


class _Space:
    """A growing set of directions: the weights W along them, their columns Y, and the basis u."""

    def __init__(
        self, settings: Settings, plan: Plan, paths: Paths, normals: Array, odd: int, rng: Generator
    ) -> None:
        along = [settings.init_overlap, 0.0][: settings.tasks]
        across = [settings.init_variance**0.5]
        starts = [along, across] if plan.mirrored else [along + across]
        start, count = starts[odd], len(starts)
        mass, noise = count * paths.mass[::count], paths.noise[::count]
        self.settings, self.rng, self.normals = settings, rng, normals[odd::count, ::count]
        self.root_mass = np.sqrt(mass)
        self.to_field, self.to_gradient = np.sqrt(noise / mass), np.sqrt(noise * mass)
        self.chance = mass.max()  # the variance that one direction takes by chance
        self.exact_rows = _EXACT_ROWS if settings.batch_fraction == 1 else 0

        self.first, self.rank = len(start), 0
        most = min(settings.steps, len(mass), int(1 / self.chance))
        self.weights = np.concatenate([start, np.zeros(most)])
        self.basis = np.empty((most, len(mass)), dtype=np.float32)
        self.columns = np.empty((len(self.weights), len(mass)), dtype=np.float32)
        self.columns[: self.first] = self.root_mass * self.normals[: self.first]
        kept = settings.steps + 1 if plan.kernels else 0
        self.past_weights = np.zeros((kept, len(self.weights)))
        self.past_gradients = np.zeros((kept, most))
        # The gradient and the next direction's noise, which are orthogonalized together.
        self.pending = np.empty((2, len(mass)), dtype=np.float32)
        self._draw()
        self._descend(np.zeros(len(mass)))

    def fields(self, t: int) -> Array:
        """(paths,): Y W, in the units of a field."""
        if len(self.past_weights):
            used = self.first + self.rank
            self.past_weights[t, :used] = self.weights[:used]
        return np.asarray(self.to_field * self.field)

    def advance(self, t: int, gradient: Array, drift: Array) -> None:
        """W <- (1 - lr ridge) W - lr (drift + Y' h), after h has extended the basis."""
        lr, scaled = self.settings.lr, self.to_gradient * gradient
        if len(self.past_gradients):
            loads = self._extend(scaled)
            self.past_gradients[t, : len(loads)] = loads
        elif self.rank < len(self.basis):
            self._extend(scaled)
        self.weights *= 1 - lr * self.settings.ridge
        self.weights[: len(drift)] -= lr * drift
        self._descend(-lr * scaled)

    def _descend(self, push: Array) -> None:
        self.field = np.zeros(len(push), dtype=np.float32)
        columns = self.columns[: self.first + self.rank]
        descend(columns, push.astype(np.float32), self.weights, self.field)

    def _extend(self, scaled: Array) -> Array:
        """Add the gradient's innovation as a direction, and return its loads on the basis."""
        basis, size = self.basis[: self.rank], _length(scaled)
        rest, fresh = self.pending
        rest[:] = scaled
        loads = _orthogonalize(basis, self.pending)
        if _length(rest) < 0.1 * size:  # cancellation has cost digits, which a second pass restores
            loads += _orthogonalize(basis, self.pending[:1])
        innovation = _length(rest)
        if self.rank == len(self.basis) or not innovation > _SMALLEST_INNOVATION * size:
            return loads

        newest = self.basis[self.rank : self.rank + 1]
        newest[0] = rest / innovation
        _orthogonalize(newest, self.pending[1:])
        given = max(0, self.rank - self.exact_rows) * self.chance
        self.columns[self.first + self.rank] = fresh + (1 - given) ** 0.5 * newest[0]
        self.rank += 1
        self._draw()
        return np.append(loads, innovation)

    def _draw(self) -> None:
        """The Gaussian noise of the next direction."""
        index, count = self.first + self.rank, len(self.root_mass)
        normals = self.normals[index] if index < len(self.normals) else self.rng.normal(size=count)
        self.pending[1] = self.root_mass * normals


def _length(vector: Array) -> float:
    return float(np.sqrt(np.square(vector, dtype=float).sum()))


def _orthogonalize(basis: Array, vectors: Array) -> Array:
    """Works in place, and returns the first vector's loads."""
    loads = np.empty((len(vectors), len(basis)), dtype=np.float32)
    orthogonalize(basis, vectors, loads)
    return np.asarray(loads[0])


def _gram(rows: Array) -> Array:
    """(n, n): rows rows', for `rows` of shape (n, m). Costs O(n^2 m)."""
    # Not a BLAS product, whose rounding may depend on the number of threads.
    lower = np.zeros((len(rows), len(rows)))
    for t, row in enumerate(rows):
        dot_rows(rows, row, lower[t, : t + 1])
    return np.asarray(lower + np.tril(lower, -1).T)
