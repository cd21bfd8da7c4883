"""The blocks of rows on which the kernel is learned."""

import numpy as np
import pytest

from taskscope.engine.hyperparameters import _draw_block


@pytest.mark.parametrize("sizes", [[1600, 340, 30], [20] * 30 + [60] * 10, [400]])
def test_by_size_a_row_of_a_small_task_is_drawn_as_often_as_any_other(sizes):
    rng, draws = np.random.default_rng(0), 2000
    members = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    counts = np.zeros(sum(sizes))
    for _ in range(draws):
        counts[np.concatenate(_draw_block(members, None, 220, rng, by_size=True))] += 1
    chance = 220 / sum(sizes)
    error = np.sqrt(chance * (1 - chance) / draws)
    assert max(abs(counts[own].mean() / draws - chance) for own in members) < 4 * error
