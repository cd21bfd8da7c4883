"""Each layer's block of a curvature matrix as G (x) A (Martens and Grosse, 2015).

A dense or convolutional layer applies one matrix to inputs a at one or more places, and gradients g
flow back into its outputs. Its block mean (g g') (x) (a a') is taken as mean(g g') (x) mean(a a').
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from taskscope.core.errors import InputError
from taskscope.core.progress import track
from taskscope.neural.curvature import jacobians
from taskscope.neural.curvature.problem import Problem
from taskscope.neural.training.calling import forward
from taskscope.neural.training.collation import MASK, first_tensor, take
from taskscope.neural.training.context import hooked, precise

Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
Calls = dict[str, list[tuple[Tensor, Tensor]]]  # by layer, the input and output of each call

_FORWARDS = {kind.forward for kind in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)}


def plain_layers(model: nn.Module, inputs: Any) -> dict[str, Layer]:
    """The layers whose trainable weights act in one call of that layer and nowhere else."""
    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, Layer)
        and type(module).forward in _FORWARDS
        and getattr(module, "groups", 1) == 1
        and isinstance(module.weight, nn.Parameter)
        and module.weight.requires_grad
    }
    with torch.enable_grad(), recording(layers) as calls:
        uses = _uses(forward(model, inputs))
    return {
        name: layer
        for name, layer in layers.items()
        if len(calls[name]) == 1 and all(uses[id(weight)] == 1 for weight in weights_of(layer))
    }


def row_wise(model: nn.Module, layers: Mapping[str, Layer], inputs: Any) -> set[str]:
    """Those of `layers` that are dense and see exactly one vector for each example."""
    names = {name for name, layer in layers.items() if isinstance(layer, nn.Linear)}
    # With two sizes of batch, a fixed length cannot pass for the number of rows.
    for batch in (inputs, take(inputs, slice(max(len(first_tensor(inputs)) - 1, 1)))):
        with torch.no_grad(), recording(layers) as calls:
            rows = len(forward(model, batch))
        names = {n for n in names if [x.shape[:-1] for x, _ in calls[n]] == [(rows,)]}
    return names


def weights_of(layer: Layer) -> list[nn.Parameter]:
    """The layer's weight, and its bias if that is trained: the last column of its matrix."""
    trained_bias = layer.bias is not None and layer.bias.requires_grad
    return [layer.weight, layer.bias] if trained_bias else [layer.weight]  # type: ignore[list-item]


def matrix_shape(layer: Layer) -> tuple[int, int]:
    """(outputs, inputs), with one more column for a bias."""
    return len(layer.weight), layer.weight[0].numel() + len(weights_of(layer)) - 1


@contextmanager
def recording(
    layers: Mapping[str, nn.Module], change: Callable[[str, Tensor, Tensor], Tensor] | None = None
) -> Iterator[Calls]:
    """Collect the input and output of every call of these layers, while the block runs.

    `change` takes a layer's name, input and output, and returns what the network goes on with.
    """
    calls: Calls = {name: [] for name in layers}

    def record(name: str, _: nn.Module, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        given = first_tensor(args or kwargs)
        calls[name].append((given.detach(), output))
        # A copy, since the next layer may work in place.
        return output.clone() if change is None else change(name, given, output)

    hooks = [
        layer.register_forward_hook(partial(record, name), prepend=True, with_kwargs=True)
        for name, layer in layers.items()
    ]
    with hooked(hooks):
        yield calls


def signals(
    problem: Problem, layers: Mapping[str, Layer], inputs: Any, labels: Tensor
) -> tuple[tuple[Tensor, ...], Iterator[tuple[Tensor, ...]]]:
    """Each layer's input; and for each root of the outputs' metric, each one's output gradient.

    A vocabulary has too many roots, so there one is sampled for each token.
    """
    with recording(layers) as calls:
        outputs, targets = jacobians.outputs_and_targets(problem.model, inputs, labels)
    for name, made in calls.items():
        if len(made) != 1:
            raise InputError(
                f"The layer {name!r} runs once for some rows and {len(made)} times for others. "
                "Only the methods 'lanczos' and 'density' handle such a model."
            )
    entering, leaving = zip(*(made[0] for made in calls.values()), strict=True)
    given = problem.matrix, outputs, targets
    roots = [jacobians.sampled_root(*given)] if problem.tokens else jacobians.metric(*given).roots()
    return entering, (jacobians.gradients_at(outputs, leaving, root) for root in roots)


def as_vector(problem: Problem, blocks: Mapping[Layer, Tensor]) -> Tensor:
    """Some layers' matrices as one vector over all trainable weights, with zeros for the rest."""
    vector = problem.zeros(problem.size)
    pieces = dict(zip(problem.weights, torch.split(vector, problem.sizes), strict=True))
    for layer, block in blocks.items():
        columns = torch.split(block, layer.weight[0].numel(), dim=1)
        for weight, part in zip(weights_of(layer), columns, strict=True):
            pieces[weight].copy_(part.flatten())
    return vector


def input_rows(layer: Layer, inputs: Tensor) -> Tensor:
    """A row for each place where the layer's matrix is applied, ending in 1 for a bias."""
    if not isinstance(layer, nn.Linear):
        inputs = _patches(layer, inputs)
    rows = inputs.reshape(-1, layer.weight[0].numel())
    return functional.pad(rows, (0, 1), value=1.0) if len(weights_of(layer)) == 2 else rows


def output_rows(layer: Layer, outputs: Tensor) -> Tensor:
    """(rows x places, outputs): the counterpart of `input_rows`."""
    last = outputs if isinstance(layer, nn.Linear) else outputs.movedim(1, -1)
    return last.reshape(-1, len(layer.weight))


def _patches(layer: nn.Conv1d | nn.Conv2d | nn.Conv3d, inputs: Tensor) -> Tensor:
    """(rows, *places, channels, *kernel), for any stride, dilation and padding."""
    spans = [d * (k - 1) + 1 for k, d in zip(layer.kernel_size, layer.dilation, strict=True)]
    if isinstance(layer.padding, str):
        pads = [((s - 1) // 2, s // 2) if layer.padding == "same" else (0, 0) for s in spans]
    else:
        pads = [(pad, pad) for pad in layer.padding]
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = functional.pad(inputs, [side for pad in reversed(pads) for side in pad], mode)
    for axis, span in enumerate(spans):
        windows = windows.unfold(2 + axis, span, layer.stride[axis])[..., :: layer.dilation[axis]]
    return windows.movedim(1, 1 + len(spans))


def _uses(outputs: Tensor) -> Counter[int]:
    """How many operations on the way to `outputs` read each weight, by the weight's id."""
    uses: Counter[int] = Counter()
    seen, waiting = set(), [outputs.grad_fn] if outputs.grad_fn else []
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if hasattr(node, "variable"):
                uses[id(node.variable)] += 1  # type: ignore[union-attr]
            elif node is not None and node not in seen:
                seen.add(node)
                waiting.append(node)
    return uses


class Factors(NamedTuple):
    """A layer's block, over its weights as a matrix (outputs, inputs and bias) read row by row.

    A is the mean of a a' over rows and places, and G is the mean over rows of the sum of g g' over
    places. A factor that is too large to hold is a vector: its diagonal.
    """

    gradients: Tensor  # G
    inputs: Tensor  # A


def kronecker_factors(
    problem: Problem, layers: Mapping[str, Layer], *, widest: int | None = None
) -> dict[str, Factors]:
    """The factors of `layers`, in double precision, from one pass over the data.

    For a layer's inputs a and the gradients g at its outputs, the block mean (g g') (x) (a a') is
    approximated by mean(g g') (x) mean(a a'). A factor wider than `widest` keeps only its diagonal.
    """
    if widest is None:
        widest = math.isqrt(int(problem.memory / (32 * max(len(layers), 1))))
    inputs: dict[str, Tensor] = {}
    gradients: dict[str, Tensor] = {}
    places = dict.fromkeys(layers, 0)

    def add(sums: dict[str, Tensor], name: str, rows: Tensor) -> None:
        moment = rows.T @ rows if rows.shape[1] <= widest else rows.square().sum(0)
        sums[name] = sums[name].add_(moment) if name in sums else precise(moment)

    # A convolution's patches repeat each input once for every place in its kernel.
    repeats = max((math.prod(getattr(m, "kernel_size", ())) for m in layers.values()), default=1)
    chunks = problem.chunks(max(problem.chunk_rows // repeats, 1)) if layers else ()
    for batch, labels in track(chunks, "Kronecker factors"):
        entering, by_root = signals(problem, layers, batch, labels)
        for (name, layer), given in zip(layers.items(), entering, strict=True):
            mask = batch.get(MASK) if isinstance(batch, Mapping) else None
            if mask is not None and given.ndim == 3 and given.shape[:2] == mask.shape:
                given = given[mask != 0]  # padding is no place
            rows = input_rows(layer, given)
            places[name] += len(rows)
            add(inputs, name, rows)
        for flows in by_root:
            for (name, layer), flow in zip(layers.items(), flows, strict=True):
                add(gradients, name, output_rows(layer, flow))
    return {n: Factors(gradients[n] / problem.terms, inputs[n] / places[n]) for n in layers}


def eigenbasis(factor: Tensor) -> tuple[Tensor, Tensor | None]:
    """A factor's eigenvalues and eigenvectors; None stands for the identity."""
    if factor.ndim == 1:
        return factor, None
    values, vectors = torch.linalg.eigh(factor.cpu().double())
    return values.flip(0).clamp_min(0).to(factor), vectors.flip(1).to(factor)
