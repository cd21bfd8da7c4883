"""`taskscope theory ising`."""

from pathlib import Path
from typing import Literal

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit
from taskscope.core.extras import require

_SAMPLERS = {"tabu": "TabuSampler", "descent": "SteepestDescentSolver"}


def ising(
    graph: Path,
    /,
    *,
    sampler: Literal["annealing", "tabu", "descent"] = "annealing",
    spins: int = 48,
    calls: int = 4000,
    replicas: int = 1,
    seed: int = 0,
    out: Path | None = None,
    json: o.Json = False,
) -> None:
    """Find a large cut of a graph with a sampler that takes only a few spins at a time.

        taskscope theory ising G14.txt --spins 48 --calls 4000 --out sides.csv

    Parameters
    ----------
    graph
        A Gset file: the line `nodes edges`, then `i j weight` for each edge, counted from 1.
    sampler
        What solves each block: the built-in annealer, or one of dwave-samplers.
    spins
        The most spins that one call gives the sampler.
    calls
        How often the sampler is called, for all replicas together.
    replicas
        Copies of the state that are coupled by local entropy.
    seed
        The same seed gives the same result, except with tabu search, which stops by the clock.
    out
        Write a report (.html), all numbers (.json) or each node's spin (.csv) to this file.
    """
    check_out(out, graph)
    from taskscope.theory import solve_ising

    chosen = None
    if sampler in _SAMPLERS:
        chosen = getattr(require("dwave.samplers", extra="ising"), _SAMPLERS[sampler])()
    emit(solve_ising(graph, None, chosen, spins, calls, replicas, seed), out, json)
