"""Screen and sum the rows of large sources that their samples do not hold."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from taskscope.advice.preparation.leakage import screen
from taskscope.advice.preparation.outliers import without_outliers
from taskscope.advice.preparation.problem import Problem, row_weights
from taskscope.core.arrays import Array, slices
from taskscope.core.blas import spare_threads
from taskscope.core.errors import Notice, counted
from taskscope.core.parallel import each_job
from taskscope.data.encoding import Encoded, Encoder
from taskscope.data.tasks.sampling import drawn
from taskscope.data.tasks.taskset import Remainder
from taskscope.engine.bagging import Reserve
from taskscope.engine.laplace import Sums
from taskscope.engine.likelihoods import Likelihood
from taskscope.engine.sample import Sample
from taskscope.engine.summing import Summing
from taskscope.model.scaling import Scaler

_ROWS_AT_ONCE = 25_000
_RESERVE_CELLS = 12_000_000  # 48 MB in all
_MOST_RESERVE_ROWS = 500_000


@dataclass(eq=False)
class StreamedRows:
    """What is kept of one source's rows outside its sample."""

    rows: int = 0
    copies: int = 0  # of the target's rows
    sums: Sums | None = None
    reserve: list[Reserve] = field(default_factory=list)
    # The positions of the rows that may be used, as compressed steps from each to the next.
    # Workers send them back, and unlike the sums and the reserve they grow with the rows.
    runs: list[bytes] = field(default_factory=list)

    def add(self, other: StreamedRows) -> None:
        self.rows += other.rows
        self.copies += other.copies
        self.sums = self.sums + other.sums if self.sums and other.sums else self.sums or other.sums
        self.reserve += other.reserve
        self.runs += other.runs

    def positions(self) -> Iterator[Array]:
        return (np.frombuffer(zlib.decompress(run), np.int64).cumsum() for run in self.runs)


@dataclass(frozen=True, eq=False)
class _Reducer:
    """Reduces one remainder, in whichever process holds or reads it."""

    encoder: Encoder
    scaler: Scaler
    likelihood: Likelihood
    target: Encoded
    summing: dict[str, Summing | None]  # None for a source whose labels are of another sort
    mean_weights: dict[str, float]
    reserve_rate: float

    def __call__(self, part: Remainder) -> tuple[dict[str, StreamedRows], list[Notice]]:
        streams, warnings = dict[str, StreamedRows](), list[Notice]()
        for chunk in part.chunks():
            chunk, outlying, noticed = without_outliers(chunk)
            target = chunk.target
            warnings += [*chunk.warnings, *(n for n in noticed if n.source != target.name)]
            if target.groups is None:  # spares the search for its repeated rows
                target = replace(target, groups=np.arange(len(target.labels)))
            encoded = [self.encoder.encode(source.features) for source in chunk.sources]
            found = screen(
                replace(chunk, target=target), [self.target, *encoded], self.encoder.columns
            )
            for k, (source, rows) in enumerate(zip(chunk.sources, encoded, strict=True), 1):
                if source.name not in self.summing:
                    continue
                kept, groups = found.kept[k], found.groups[k]
                stream = streams.setdefault(source.name, StreamedRows())
                stream.add(StreamedRows(len(kept), int((~kept).sum())))
                if not (source.comparable and (summing := self.summing[source.name])):
                    continue
                labels = self.likelihood.labels(source)
                weights = row_weights(source, self.mean_weights.get(source.name))
                usable = kept & self.likelihood.usable(labels) & ~outlying[k]
                stream.runs.append(_compressed(source.positions[usable]))
                # No fold can take a row out of the sums again, so one tied to the target stays out.
                if groups is not None and target.groups is not None:
                    usable = usable & ~np.isin(groups, target.groups)
                chosen = np.flatnonzero(usable)
                for some in (chosen[own] for own in slices(len(chosen), _ROWS_AT_ONCE)):
                    scaled = self.scaler.transform(rows.take(some))
                    sample = Sample(scaled, labels[some], self.likelihood, weights[some])
                    rate = self.reserve_rate if summing.loading else 0  # else no use to the trees
                    boosted = drawn(source.positions[some] + 2**40, rate, 0)
                    sums, reserve = summing(sample, np.flatnonzero(boosted))
                    stream.add(StreamedRows(sums=sums, reserve=[reserve]))
        return streams, warnings


def stream_remainders(
    problem: Problem, summing: Mapping[int, Summing]
) -> tuple[list[StreamedRows], list[Notice]]:
    """What each table has beyond its sample, and the warnings. `summing` is by a table's place."""
    tasks, encoder, likelihood = problem.tasks, problem.encoder, problem.likelihood
    named = {source.name: summing.get(k) for k, source in enumerate(tasks.sources)}
    streams, warnings = {name: StreamedRows() for name in named}, dict[object, Notice]()
    room = min(_RESERVE_CELLS / (len(encoder.columns) + likelihood.outputs), _MOST_RESERVE_ROWS)
    rate, jobs = min(room / tasks.input_rows, 1.0), spare_threads.get()
    means = {s.name: float(s.weights.mean()) for s in tasks.sources if s.weights is not None}
    reduce = _Reducer(encoder, problem.scaler, likelihood, problem.encoded[0], named, means, rate)
    for held in (False, True):
        # Sending rows to a cluster would cost more than summing them here.
        parts = [part for part in tasks.remainders if part.is_held == held]
        for found, noticed in each_job(reduce, parts, "Summing sources", jobs=jobs, local=held):
            for name, stream in found.items():
                streams[name].add(stream)
            for notice in noticed:
                warnings.setdefault((notice.code, notice.source), notice)
    for name, stream in streams.items():
        if stream.copies:
            message = (
                f"Outside its sample, {name} shares {stream.copies:,} rows with the target. They "
                "are left out of it, so that it earns no credit for them."
            )
            warnings["overlap", name] = Notice("overlap", name, message)
    return list(streams.values()), list(warnings.values())


def sampling_notes(streams: Sequence[StreamedRows]) -> list[Notice]:
    """One note on how the rows beyond the large sources' samples are used, if there are any."""
    count, rows = sum(s.rows > 0 for s in streams), sum(s.rows for s in streams)
    message = (
        f"For {counted(count, 'large source')}, the lengths and the checks of columns use a random "
        f"sample. The other {rows:,} rows count in the process, and as many as fit in the trees."
    )
    return [Notice("sampled", None, message)] if count else []


def _compressed(positions: Array) -> bytes:
    return zlib.compress(np.diff(positions, prepend=0).astype(np.int64).tobytes(), 1)
