"""What a spectrum is of: a matrix of a model and its data, which define one fixed function."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from taskscope.core.errors import InputError, suggest
from taskscope.neural.training import losses
from taskscope.neural.training.batches import ArrayBatches, in_larger, to_device
from taskscope.neural.training.calling import forward, pooled
from taskscope.neural.training.collation import IGNORED, Batch, first_tensor, row_count, split, take
from taskscope.neural.training.context import (
    Device,
    float_type,
    hooked,
    precise_type,
    resolve_device,
)
from taskscope.neural.training.losses import Loss
from taskscope.neural.training.reading import checked_shape
from taskscope.neural.training.rows import row_digests
from taskscope.neural.training.weights import private_copy, trainable

BatchNorm = nn.modules.batchnorm._BatchNorm
OF_WEIGHTS = ("fisher", "empirical_fisher", "hessian", "jacobian")
OF_FEATURES = ("inputs", "activations")
_PROBE_ROWS = 16
_MOST_CHUNK_ROWS = 4096


class Matrix(NamedTuple):
    """Which matrix is wanted."""

    name: str
    layer: str | None = None
    logit: int | None = None
    loss: Loss | None = None


def working_copy(
    model: nn.Module, device: Device, dtype: torch.dtype | None = None, *, share: bool = True
) -> nn.Module:
    """A copy in evaluation mode and at least single precision."""
    twin = private_copy(model, share=share)
    dtype = dtype or torch.promote_types(float_type(twin), torch.float32)
    place = resolve_device(device, model)
    if dtype == torch.float64 and precise_type(place) != dtype:
        place = torch.device("cpu")
    return twin.to(place).to(dtype).eval()


@contextmanager
def twice_differentiable(model: nn.Module) -> Iterator[None]:
    """Avoid autocast; and fused attention and recurrent kernels, which have only one derivative."""
    recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
    plain = torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext()
    exact = torch.autocast(resolve_device(None, model).type, enabled=False)
    with torch.enable_grad(), exact, sdpa_kernel(SDPBackend.MATH), plain:
        yield


def check_fixed_function(model: nn.Module, inputs: Any) -> None:
    """Refuse a model that is random, or whose output for a row depends on the other rows."""
    with torch.no_grad():
        first, second = forward(model, inputs), forward(model, inputs)
        if not first.isfinite().all():
            raise InputError("The model's outputs are not finite. Check its weights and inputs.")
        tolerance = 1e-3 * float(first.abs().max())
        if not torch.allclose(first, second, rtol=0, atol=tolerance / 100):
            raise InputError(
                "The model gave two answers for the same rows, even in evaluation mode. Turn off "
                "its dropout or noise: functional dropout needs training=self.training."
            )
        count = len(first_tensor(inputs))
        if first.ndim == 0 or len(first) != count:
            raise InputError(
                f"The model turned {count} rows into outputs of shape {tuple(first.shape)}. "
                "It must return one row of outputs for each row of inputs."
            )
        half = slice(max(count // 2, 2))
        if not torch.allclose(first[half], forward(model, take(inputs, half)), 0, tolerance):
            raise InputError(
                "The model's output for a row depends on the other rows of its batch. Give batch "
                "norm running statistics, and attention or recurrent layers batch_first=True."
            )


def count_fixed_rows(batches: Iterable[Batch]) -> int:
    """The number of rows, once two passes have given the same ones in any order."""
    if isinstance(batches, ArrayBatches) and all(map(torch.is_tensor, batches.tensors)):
        return batches.rows
    first, second = _digests(batches), _digests(batches)
    if first != second:
        raise InputError(
            "Two passes over the data gave different rows. Turn off random augmentation, sampling "
            "with replacement and drop_last; shuffling is fine."
        )
    return len(first)


def _digests(batches: Iterable[Batch]) -> list[bytes]:
    """Of each row, in sorted order. The rows must be finite, with a label each."""
    found = []
    for batch in batches:
        batch = to_device(batch, torch.device("cpu"), torch.float32)
        inputs, labels = split(batch)
        checked_shape(inputs, "The data")
        if isinstance(labels, Tensor):
            if labels.shape[:1] != (rows := row_count(inputs),):
                raise InputError(
                    f"A batch has {rows} inputs and labels of shape {tuple(labels.shape)}."
                )
            checked_shape(labels, "The labels")
        found += row_digests({**inputs, "labels": labels} if isinstance(inputs, Mapping) else batch)
    if not found:
        raise InputError("The data gave no batches. Check that it has rows.")
    return sorted(found)


class Problem:
    """A matrix of a model, its trainable weights, and data in chunks that fit a budget of bytes.

    `loss` is None where the loss is the cross-entropy or the squared error of the outputs.
    """

    def __init__(
        self, model: nn.Module, batches: Iterable[Batch], matrix: Matrix, memory: float
    ) -> None:
        self.model, self.matrix, self.memory = model, matrix, memory
        self.device, self.dtype = resolve_device(None, model), float_type(model)
        self.named_weights = {n: w for n, w in model.named_parameters() if w.requires_grad}
        self.weights = list(self.named_weights.values())
        self.sizes = [weight.numel() for weight in self.weights]
        self.size = sum(self.sizes)
        self._batches = batches
        self.rows = count_fixed_rows(batches)
        self.chunk_rows = _PROBE_ROWS
        self._first = next(self.batches(), None)
        if self._first is None:
            raise InputError("No token has a label. Check the collator's labels.")
        self._shift = None if matrix.loss is not None else losses.label_shift(model, self._first)
        self.loss = matrix.loss or (losses.supervised_loss if self._shift is None else None)
        labeled = isinstance(split(self._first)[1], Tensor)
        self.tokens = labeled and losses.has_tokens(self._pair(self._first)[1])
        # What the matrix is a mean over: rows, or the tokens that have labels.
        if matrix.name in OF_FEATURES or not (self.loss or self.tokens):
            self.terms = self.rows
        elif self.loss is not None:
            self.terms = sum(int(losses.scored_counts(batch).sum()) for batch in self.batches())
        else:
            self.terms = sum(int((labels != IGNORED).sum()) for _, labels in self.chunks())
        if self.loss is None or labeled:
            self.sample, self.sample_labels = self._pair(self._first)
        elif matrix.name != "hessian":
            raise InputError(
                f"The matrix {matrix.name!r} needs batches with 'labels'. For a model that "
                "computes its loss from other fields, use the matrix 'hessian'."
            )
        if self.loss is None:
            check_fixed_function(model, self.sample)
        self.row_bytes = self._row_bytes()
        self.chunk_rows = int(min(max(memory / 4 // self.row_bytes, 1), _MOST_CHUNK_ROWS))

    @cached_property
    def side(self) -> int:
        """Of the matrix: the number of features, or of trainable weights."""
        if self.matrix.name in OF_FEATURES:
            return _features(self.model, self.matrix, self.sample).shape[1]
        return sum(weight.numel() for weight in trainable(self.model))

    def zeros(self, *shape: int) -> Tensor:
        """On the model's device, and in its precision."""
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def feature_rows(self, inputs: Any) -> Tensor:
        """(rows, side): the inputs or the activations."""
        found = _features(self.model, self.matrix, inputs).to(self.dtype)
        if found.shape[1] != self.side:
            raise InputError(
                f"Some rows have {self.side} {self.matrix.name} and others {found.shape[1]}. "
                "Pad them alike."
            )
        return found

    def batches(self, rows: int | None = None) -> Iterator[Batch]:
        """On the device. Small batches are joined, and large ones cut."""
        rows = min(rows or self.chunk_rows, self.chunk_rows)
        cpu = torch.device("cpu")
        for batch in in_larger((to_device(one, cpu, self.dtype) for one in self._batches), rows):
            for start in range(0, len(first_tensor(batch)), rows):
                part = to_device(take(batch, slice(start, start + rows)), self.device, self.dtype)
                if losses.scored_counts(part).any():
                    yield part

    def chunks(self, rows: int | None = None) -> Iterator[tuple[Any, Tensor]]:
        """The same as (inputs, labels), with each label at the token that predicts it."""
        return map(self._pair, self.batches(rows))

    def _pair(self, batch: Batch) -> tuple[Any, Tensor]:
        inputs, labels = losses.inputs_and_labels(batch, self.model)
        if self._shift:
            labels = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
        return inputs, labels

    def _row_bytes(self) -> float:
        """What a row costs in a graph for second derivatives: about thrice its forward pass."""
        own = {tensor.untyped_storage().data_ptr() for tensor in self.model.parameters()}
        saved = [first_tensor(self._first).nbytes]

        def note(tensor: Tensor) -> Tensor:
            if tensor.untyped_storage().data_ptr() not in own:
                saved.append(tensor.nbytes)
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            (self.loss or _outputs)(self.model, self._first)
        return 3 * sum(saved) / len(first_tensor(self._first))


def _outputs(model: nn.Module, batch: Batch) -> Tensor:
    return forward(model, losses.inputs_and_labels(batch, model)[0])


def _features(model: nn.Module, matrix: Matrix, inputs: Any) -> Tensor:
    """The inputs, a layer's outputs, or by default what enters the last layer with weights."""
    if matrix.name == "inputs":
        found = first_tensor(inputs)
        return found.reshape(len(found), -1)
    modules = dict(model.named_modules(remove_duplicate=False))
    seen: dict[str, Tensor] = {}

    def keep(_module: nn.Module, *given: Any) -> None:
        seen["last"] = first_tensor(given[-1]).clone()  # a later layer may work in place

    if matrix.layer is None:
        weighted = [m for m in model.modules() if list(m.parameters(recurse=False))]
        hooks = [module.register_forward_pre_hook(keep) for module in weighted]
    elif matrix.layer in modules:
        hooks = [modules[matrix.layer].register_forward_hook(keep)]
    else:
        known = [name for name in modules if name]
        raise InputError(f"The model has no layer {matrix.layer!r}. {suggest(matrix.layer, known)}")
    with hooked(hooks), torch.no_grad():
        rows = len(forward(model, inputs))
    if "last" not in seen or len(seen["last"]) != rows:
        raise InputError("That layer gives no row of activations per example. Name another layer.")
    return pooled(seen["last"], inputs)
