"""Each step of a job draws from its own child of the user's seed."""

import zlib

import numpy as np

Seed = int | np.random.SeedSequence


def child(seed: Seed, step: str) -> np.random.SeedSequence:
    """Unlike `spawn`, this gives the same child whenever it is called."""
    parent = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    key = (*parent.spawn_key, zlib.crc32(step.encode()))
    return np.random.SeedSequence(parent.entropy, spawn_key=key)


def generator(seed: Seed) -> np.random.Generator:
    """The random stream of one step's seed."""
    return np.random.default_rng(seed)
