"""What solves one block: our annealer, or a dimod sampler."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, listing
from taskscope.core.extras import require

if TYPE_CHECKING:
    from taskscope.theory.ising.compiled import Csr

# (couplings, fields, present state) of a block -> a state of low energy
BlockSolver = Callable[["Csr", Array, Array], Array]

# Of the annealer's 20 sweeps, in units of the block's couplings. The last is greedy. On random
# tori, planar and dense graphs of 800 nodes, starting at 1.3 did a little better than 0.8 or 0.3.
_TEMPERATURES = np.linspace(1.3, 0, 20)[:, None]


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
