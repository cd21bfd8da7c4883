"""Minimize an Ising energy block by block, with our annealer or a small dimod sampler.

E(s) = -s'J s / 2 - h's, over spins s_i = -1 or 1. With the others held fixed, a block B has the
same form with the fields h_i + sum_(j not in B) J_ij s_j. Replicas attract each other as in local
entropy (Baldassi et al., arXiv 1511.05634).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.checks import count, seeded_rng
from taskscope.core.errors import InputError, Notice, listing, notices
from taskscope.core.extras import require
from taskscope.core.plain import Result
from taskscope.core.progress import track
from taskscope.theory.ising.problem import Problem, as_problem

if TYPE_CHECKING:
    from taskscope.theory.ising.compiled import Csr

# In units of the couplings' scale sigma, and chosen on other graphs than those of the benchmark.
_NOISE = (0.6, 0.1)  # at the first call and the last
_ATTRACTION = 0.1
# The last calls have neither, so that the result is a minimum of E itself: this share of them, and
# at least so many passes over all spins, since with fewer the noise did more harm than good.
_PLAIN_SHARE, _PLAIN_PASSES = 0.1, 10
_MOST_REPLICAS, _MOST_CALLS = 100, 10**8
# (couplings, fields, present state) of a block -> a state of low energy
BlockSolver = Callable[["Csr", Array, Array], Array]

# Of the annealer's 20 sweeps, in units of the block's couplings. The last is greedy. On random
# tori, planar and dense graphs of 800 nodes, starting at 1.3 did a little better than 0.8 or 0.3.
_TEMPERATURES = np.linspace(1.3, 0, 20)[:, None]


@dataclass(frozen=True, kw_only=True, eq=False)
class IsingSolution(Result):
    """The state of lowest energy that was seen. It is not proven to be the ground state.

    Attributes
    ----------
    state
        (n,), -1 or 1; for a binary dimod model, 0 or 1.
    energy
        E(state), which for a dimod model is the model's own.
    cut
        For a Gset file, the weight of the edges between the two sides.
    variables
        For a dimod model, the name of each entry of `state`.
    history
        (calls,), the lowest energy after each call.
    """

    _page = "theory.ising"

    state: Array = field(repr=False)
    energy: float
    cut: float | None
    variables: list[Any] | None = field(repr=False)
    history: Array = field(repr=False)
    spins: int
    calls: int
    replicas: int
    warnings: tuple[Notice, ...]


def solve_ising(
    couplings: Any,
    fields: Any = None,
    sampler: Any = None,
    spins: int = 48,
    calls: int = 4000,
    replicas: int = 1,
    seed: int = 0,
    *,
    sampler_options: Mapping[str, Any] | None = None,
) -> IsingSolution:
    """Minimize E(s) = -sum_(i<j) J_ij s_i s_j - h.s over s_i = -1 or 1, a block at a time.

    Each call grows a block breadth-first, holds the other spins fixed, and adds to field i

        sigma (T z_i + g t m_i),    sigma^2 = sum_ij J_ij^2 / n,

    where z is standard normal, t is the share of calls made, and m is the mean of the other
    replicas. T falls from 0.6 to 0.1 and g is 0.1; both are 0 in the last tenth of the calls, and
    in the last 10 passes over the spins. The sampler's best state is kept unless it is worse under
    those fields. The term in m linearizes the coupling of replicas by local entropy (Baldassi et
    al., arXiv 1511.05634).

    Parameters
    ----------
    couplings
        J as a symmetric (n, n) matrix with a zero diagonal, dense or sparse. Or a dimod
        `BinaryQuadraticModel`. Or the path of a Gset file, whose maximum cut is sought.
    fields
        h, (n,).
    sampler
        A dimod sampler. By default, 20 sweeps of simulated annealing.
    spins
        The most spins that one call gives the sampler.
    calls
        How often the sampler is called, for all replicas together.
    replicas
        Coupled copies of the state, which take turns. On max-cut, 1 does best.
    sampler_options
        Keywords for `sampler.sample`, such as `num_reads`.

    Examples
    --------
    >>> ring = np.roll(np.eye(6), 1, axis=0)
    >>> ts.theory.solve_ising(ring + ring.T, spins=4, calls=50).energy
    -6.0
    """
    spins, calls = count("spins", spins), count("calls", calls, high=_MOST_CALLS)
    replicas = count("replicas", replicas, high=_MOST_REPLICAS)
    if sampler is None and sampler_options:
        raise InputError("sampler_options are for a dimod sampler. Give one, or leave them out.")
    problem, rng = as_problem(couplings, fields), seeded_rng(seed, 1)
    solver = annealer(rng) if sampler is None else from_dimod(sampler, sampler_options or {}, rng)
    size = len(problem.fields)
    spins = min(spins, size)
    state, history, seen = _descend(problem, solver, spins, calls, replicas, seed)
    message = (
        f"{size - seen:,} of {size:,} spins were in no block, and keep their random start. "
        f"Raise calls= well above {-(-size // spins) * replicas:,}, or raise spins=."
    )
    return IsingSolution(
        state=(state.astype(int) + 1) // 2 if problem.binary else state.astype(int),
        energy=problem.energy(state),
        cut=problem.cut(state) if problem.graph else None,
        variables=problem.variables,
        history=history,
        spins=spins,
        calls=calls,
        replicas=replicas,
        warnings=notices({"too_few_calls": seen < size and message}),
    )


def _descend(
    problem: Problem, solver: BlockSolver, spins: int, calls: int, replicas: int, seed: int
) -> tuple[Array, Array, int]:
    """The best state, the lowest energy after each call, and how many spins a replica has met."""
    from taskscope.theory.ising.compiled import condition, energy_change, grow_block

    matrix, size, rng = problem.couplings, len(problem.fields), seeded_rng(seed, 0)
    couplings = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data
    sigma = (matrix.data @ matrix.data / size) ** 0.5
    states = rng.choice(np.array([-1, 1], np.int8), (replicas, size))
    energies = [problem.energy(state) for state in states]
    best, lowest = states[np.argmin(energies)].copy(), min(energies)
    block, place, order = np.empty(spins, np.int64), np.full(size, -1), rng.permutation(size)
    cursors, (covered, seen) = [0] * replicas, np.zeros((2, replicas, size), bool)
    history = np.empty(calls)
    noisy_calls = calls - max(_PLAIN_SHARE * calls, _PLAIN_PASSES * replicas * size / spins)
    for call in track(range(calls), "Solving blocks"):
        a, t = call % replicas, (call + 1) / calls
        turn = rng.random()
        cursors[a] = grow_block(couplings, block, place, order, cursors[a], covered[a], turn)
        inner, felt = condition(couplings, problem.fields, states[a], block, place)
        old, tilted, seen[a, block] = states[a, block], felt, True
        if call < noisy_calls:
            added = (_NOISE[0] + t * (_NOISE[1] - _NOISE[0])) * rng.standard_normal(spins)
            if replicas > 1:
                added += _ATTRACTION * t * (states[:, block].sum(axis=0) - old) / (replicas - 1)
            tilted = felt + sigma * added
        new = solver(inner, tilted, old)
        if energy_change(inner, tilted, old, new) <= 0:
            states[a, block] = new
            energies[a] += energy_change(inner, felt, old, new)
            if energies[a] < lowest:
                best, lowest = states[a].copy(), energies[a]
        history[call] = lowest
    return best, history, int(seen.sum(axis=1).max())


def annealer(rng: np.random.Generator) -> BlockSolver:
    """Simulated annealing from the present state, on the scale sqrt(sum_ij J_ij^2 / k)."""
    from taskscope.theory.ising.compiled import metropolis

    def solve(couplings: Csr, fields: Array, state: Array) -> Array:
        scale = (couplings[2] @ couplings[2] / len(state)) ** 0.5
        luck = rng.standard_exponential((len(_TEMPERATURES), len(state)))
        return metropolis(couplings, fields, state, scale * _TEMPERATURES * luck)

    return solve


def from_dimod(sampler: Any, options: Mapping[str, Any], rng: np.random.Generator) -> BlockSolver:
    """The best sample of `sampler`, which gets a seed and the present state if it takes them."""
    if isinstance(sampler, type) or not callable(getattr(sampler, "sample", None)):
        raise InputError(
            f"sampler is {sampler!r:.60}, which cannot sample a model. Pass a dimod sampler, "
            "such as dwave.samplers.TabuSampler(), or None for the built-in annealer."
        )
    dimod, accepted = require("dimod", extra="ising"), getattr(sampler, "parameters", None) or ()

    def solve(couplings: Csr, fields: Array, state: Array) -> Array:
        starts, columns, values = couplings
        rows = np.repeat(np.arange(len(state)), np.diff(starts))
        upper = rows < columns
        model = dimod.BinaryQuadraticModel.from_numpy_vectors(
            -fields, (rows[upper], columns[upper], -values[upper]), 0.0, "SPIN"
        )
        offered = {"seed": int(rng.integers(2**31 - 1)), "initial_states": state[None].copy()}
        given = {name: value for name, value in offered.items() if name in accepted}
        samples = _checked(sampler.sample(model, **given | dict(options)), len(state))
        return samples[model.energies(samples).argmin()]  # type: ignore[no-any-return]

    return solve


def _checked(found: Any, size: int) -> Array:
    """A sample set's (samples, size) spins, in the block's order."""
    if not hasattr(found, "record"):
        raise InputError(f"The sampler returned a {type(found).__name__}, not a dimod SampleSet.")
    variables, samples = list(found.variables), found.record.sample
    if not len(samples):
        raise InputError("The sampler returned no sample. Check its number of reads.")
    if wrong := set(variables) ^ set(range(size)):
        raise InputError(
            f"The sampler was given the spins 0 to {size - 1}, but its samples lack or add "
            f"{listing(wrong)}. It must return exactly the model's variables."
        )
    if (abs(samples) != 1).any():
        raise InputError(
            f"The sampler returned the value {samples[abs(samples) != 1][0]} for a spin. It must "
            "return -1 or 1, as the model is of type SPIN."
        )
    return np.ascontiguousarray(samples[:, np.argsort(variables)], dtype=np.int8)
