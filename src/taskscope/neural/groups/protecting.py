"""What an old task depends on: the stiff directions of its Fisher, and that matrix's diagonal."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from taskscope.core.errors import InputError
from taskscope.neural.curvature.jacobians import pull_back
from taskscope.neural.curvature.metrics import outputs_and_targets, sampled_root
from taskscope.neural.curvature.problem import Problem, working_copy
from taskscope.neural.curvature.spectra import spectrum
from taskscope.neural.training import as_batches, resolve_device, seeded
from taskscope.neural.training.rows import Rows
from taskscope.neural.training.weights import trainable

_MEMORY = 2e9
_DIAGONAL_ROWS = 500


def stiff_directions(model: nn.Module, rows: Rows, count: int, seed: int) -> Tensor:
    """(count, trainable weights): the top eigenvectors of the Fisher on `rows`.

    Moving the weights by d changes the predictions on those rows by a mean KL of about d' F d / 2.
    Orthogonal to these directions, that is at most the next eigenvalue times |d|^2 / 2.
    """
    size = sum(weight.numel() for weight in trainable(model))
    if count >= size:
        raise InputError(
            f"The model has {size:,} trainable weights, so protecting {count:,} directions leaves "
            "none to learn in. Lower protect."
        )
    # Lanczos holds about twice as many vectors as it finds, in half of its budget.
    memory = max(_MEMORY, 2 * (2 * count + 16) * size * 4.0)
    found = spectrum(model, rows, top=count, memory=memory, seed=seed)  # type: ignore[arg-type]
    assert found.eigenvectors is not None
    return torch.from_numpy(found.eigenvectors.T).to(resolve_device(None, model))


def fisher_diagonal(model: nn.Module, rows: Rows, seed: int) -> Tensor:
    """The weights of EWC (Kirkpatrick et al., 2017), scaled to a mean of 1.

    Each row's gradient is squared, with its label drawn from the model.
    """
    twin, place = working_copy(model, None)
    with seeded(seed, device=place), torch.enable_grad():
        some = rows[torch.randperm(len(rows))[:_DIAGONAL_ROWS]]
        problem = Problem(twin, as_batches(some, some.batch_size), place, _MEMORY)
        total = torch.zeros(problem.size, dtype=problem.dtype, device=place)
        for inputs, labels in problem.chunks(1):
            outputs, targets = outputs_and_targets(twin, inputs, labels)
            root = sampled_root("fisher", outputs, targets)
            total += pull_back(outputs, problem.weights, root).square()
    return total / total.mean().clamp_min(torch.finfo(total.dtype).tiny)
