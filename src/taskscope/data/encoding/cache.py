"""Embeddings kept on disk by content and model, in SQLite so that runs can share them."""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from taskscope.core.arrays import Array, slices

FORMAT = 1
_KEYS_AT_ONCE = 500
_PATIENCE_SECONDS = 60
_CREATE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)"
_WELL_FORMED = (
    "SELECT key, vector FROM vectors WHERE typeof(vector) = 'blob' AND length(vector) % 4 = 0"
)


def cache_folder() -> Path:
    """TASKSCOPE_CACHE, or else `taskscope` in the user's cache folder."""
    if chosen := os.environ.get("TASKSCOPE_CACHE"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(base) if base else Path.home() / ".cache") / "taskscope"


class EmbeddingCache:
    """One model's vectors. A cache that is damaged or cannot be written only costs time."""

    def __init__(self, model: str) -> None:
        digest = hashlib.sha256(model.encode(errors="replace")).hexdigest()[:32]
        self.path = cache_folder() / f"embeddings-{FORMAT}-{digest}.sqlite"

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Array]:
        """The vectors that are known."""
        found: dict[bytes, Array] = {}
        with suppress(sqlite3.Error, OSError), self._connect() as database:
            for some in (keys[part] for part in slices(len(keys), _KEYS_AT_ONCE)):
                marks = ",".join("?" * len(some))
                rows = database.execute(f"{_WELL_FORMED} AND key IN ({marks})", some)
                found |= {key: np.frombuffer(vector, "<f4") for key, vector in rows}
        return found

    def put(self, vectors: Mapping[bytes, Array]) -> None:
        """Add vectors in one transaction."""
        rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
        with suppress(sqlite3.Error, OSError), self._connect() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            connection = sqlite3.connect(self.path, timeout=_PATIENCE_SECONDS)
            with closing(connection) as database, database:
                database.execute(_CREATE)
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                self.path.unlink(missing_ok=True)
            raise
