"""Call any network on any inputs, and find the tensor in what it returns."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from taskscope.core.errors import InputError, listing
from taskscope.neural.training.collation import IDS, LABELS, MASK, first_tensor, is_text

_MISMATCH_WORDS = ("shape", "size", "dimension", "channels", "dtype", "type", "features")
_DECODER_INPUTS = {LABELS, "decoder_input_ids", "decoder_inputs_embeds"}
_VECTORS = ("logits", "sentence_embedding", "text_embeds", "image_embeds")


class _Signature(NamedTuple):
    names: tuple[str, ...]
    takes_any: bool  # it has **kwargs


def _unwrapped(model: Any) -> Any:
    """The network under the wrappers of torch.compile, DDP and peft."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if hasattr(model, "_orig_mod"):
        return _unwrapped(model._orig_mod)
    return _unwrapped(model.get_base_model()) if hasattr(model, "get_base_model") else model


def _signature(model: Any) -> _Signature:
    if isinstance(model, nn.Module):
        return _parameters(type(_unwrapped(model)).forward)
    return _Signature(("inputs",), False)


def configured(model: Any, name: str) -> Any:
    """A setting of a model from Hugging Face, or None."""
    return getattr(getattr(_unwrapped(model), "config", None), name, None)


def generates(model: Any) -> bool:
    """Whether this is a causal or an encoder-decoder language model from Hugging Face."""
    return bool(getattr(_unwrapped(model), "can_generate", bool)())


def reads_labels(model: Any) -> bool:
    """Whether the labels are also an input: an encoder-decoder predicts each from those before."""
    return bool(configured(model, "is_encoder_decoder")) and generates(model)


def with_labels(model: Any, inputs: Any, labels: Any) -> Any:
    """The inputs, with the labels among them if the model reads those."""
    if labels is None or not reads_labels(model):
        return inputs
    named = inputs if isinstance(inputs, Mapping) else {_signature(model).names[0]: inputs}
    return {**named, LABELS: labels}


@functools.cache
def _parameters(method: Callable[..., Any]) -> _Signature:
    _, *given = inspect.signature(method).parameters.values()
    names = tuple(p.name for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return _Signature(names, any(p.kind is p.VAR_KEYWORD for p in given))


def takes_labels(model: Any) -> bool:
    """Whether the model computes a loss of its own, as those of Hugging Face do."""
    return LABELS in _signature(model).names


def arguments(model: Any, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """How `inputs` are passed. A field that the model cannot take is an error, never dropped."""
    if not isinstance(inputs, Mapping):
        return (inputs,), {}
    names, takes_any = _signature(model)
    fields = {key: part for key, part in inputs.items() if key in names or not is_text(part)}
    if not fields:
        raise InputError(f"The fields {listing(inputs)} hold only text. Tokenize or embed it.")
    unknown = [key for key in fields if key not in names]
    if len(names) == 1 and names[0] not in fields and (len(fields) > 1 or not takes_any):
        return (first_tensor(fields) if len(fields) == 1 else fields,), {}
    if not unknown or takes_any:
        return (), _with_pad_token(model, fields)
    if len(fields) == 1 or (set(fields) == {IDS, MASK} and len(names) > 1 and "mask" in names[1]):
        return tuple(fields[key] for key in sorted(fields, key=MASK.__eq__)), {}
    raise InputError(
        f"A batch holds {listing(unknown)}, but the model's forward takes only {listing(names)}. "
        "Add that argument to it, or remove the field from the data."
    )


def _with_pad_token(model: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """We pad with zeros, but a decoder's classifier finds the last token by the padding's id."""
    token = configured(model, "pad_token_id")
    if not token or IDS not in fields or getattr(fields.get(MASK), "shape", 0) != fields[IDS].shape:
        return fields
    return {**fields, IDS: fields[IDS].masked_fill((fields[MASK] == 0) & (fields[IDS] == 0), token)}


def call(model: Any, inputs: Any, through: Callable[..., Any] | None = None) -> Any:
    """What the model returns. `through` stands in for it, and takes (args, kwargs)."""
    args, kwargs = arguments(model, inputs)
    # Left without them, BART would decode its own inputs, and T5 would fail.
    if reads_labels(model) and not kwargs.keys() & _DECODER_INPUTS:
        raise InputError(
            "An encoder-decoder predicts each token from the earlier ones, so it needs batches "
            "with a sequence of 'labels'. For new text call its generate, and for features give "
            "its get_encoder()."
        )
    try:
        return model(*args, **kwargs) if through is None else through(args, kwargs)
    except (TypeError, AttributeError) as error:
        if not (args and isinstance(args[0], Mapping) and "dict" in str(error)):
            raise
        raise InputError(
            f"A batch holds {listing(inputs)}, but the model takes one tensor. Give its forward "
            "an argument for each, or remove the other fields from the data."
        ) from error
    except (RuntimeError, ValueError) as error:
        if isinstance(error, InputError) or not any(w in str(error) for w in _MISMATCH_WORDS):
            raise
        given = first_tensor(inputs)
        raise InputError(
            f"The model cannot take inputs of shape {tuple(given.shape)} and type {given.dtype}: "
            f"{str(error).splitlines()[0]}. Reshape or convert them to what the model expects."
        ) from error


def field(outputs: Any, name: str) -> Any:
    """The key or attribute `name` of a network's outputs, or None if they have none."""
    return outputs.get(name) if isinstance(outputs, Mapping) else getattr(outputs, name, None)


def tensor_of(outputs: Any) -> Tensor:
    """A tensor itself; or of a ModelOutput, dict or named tuple, its logits or its features."""
    if isinstance(outputs, Tensor):
        return outputs
    states = field(outputs, "last_hidden_state")
    # An image model pools its maps itself. A text model's pooler is often untrained.
    last = ["pooler_output"] if getattr(states, "ndim", 0) != 3 else []
    found = [field(outputs, name) for name in (*_VECTORS, *last, "last_hidden_state")]
    if isinstance(outputs, Mapping) or hasattr(outputs, "_fields"):
        found += outputs.values() if isinstance(outputs, Mapping) else outputs
    for value in found:
        if isinstance(value, Tensor) and value.ndim:
            return value
    raise InputError(
        f"The model returned a {type(outputs).__name__}. Wrap it so that it returns one tensor."
    )


def forward(model: Any, inputs: Any, through: Callable[..., Any] | None = None) -> Tensor:
    """The model's outputs as one tensor."""
    return tensor_of(call(model, inputs, through))


def embed(trunk: Any, inputs: Any, through: Callable[..., Any] | None = None) -> Tensor:
    """A vector for each row. The states of a sequence's tokens are averaged under its mask."""
    outputs = call(trunk, inputs, through)
    found = tensor_of(outputs)
    return pooled(found, inputs, tokens=found is field(outputs, "last_hidden_state"))


def pooled(states: Tensor, inputs: Any, *, tokens: bool = False) -> Tensor:
    """(rows, features). Without a mask, only what is known to be `tokens` is averaged."""
    mask = inputs.get(MASK) if isinstance(inputs, Mapping) else None
    if states.ndim == 3 and mask is not None and mask.shape == states.shape[:2]:
        shares: Tensor = (mask / mask.sum(dim=1, keepdim=True).clamp_min(1)).to(states.dtype)
        return (states * shares[..., None]).sum(dim=1)
    return states.mean(dim=1) if states.ndim == 3 and tokens else states.reshape(len(states), -1)
