"""Rows for a language model, tokenized and labeled as TRL's SFTTrainer does it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from taskscope.core.errors import InputError, listing
from taskscope.core.extras import require
from taskscope.neural.training import collation
from taskscope.neural.training.batches import is_dataset
from taskscope.neural.training.calling import configured, generates, reads_labels
from taskscope.neural.training.collation import IDS, IGNORED, LABELS, MASK, Batch
from taskscope.neural.training.losses import has_tokens
from taskscope.neural.training.reading import as_rows
from taskscope.neural.training.rows import DEFAULT_BATCH_ROWS, Rows

_MOST_TOKENS = 1024  # of a row, as in TRL
_TEXTS = {"completion", "text", "messages"}
_MASKS = MASK, "completion_mask", "assistant_masks"


def language_rows(data: Any, model: Any, tokenizer: Any = None) -> Any:
    """A loader that labels the rows of `data`, if a language model needs that; else `data`.

    A row has `prompt` and `completion`, `text`, `messages`, or `input_ids` with any
    `completion_mask`. Only a completion is scored. By default the tokenizer is the model's own.
    """
    if not generates(model):
        return data
    rows: Any = collation.examples_of(data) if isinstance(data, Mapping) and IDS in data else data
    first = next(iter(rows), None) if is_dataset(rows) else None
    if not isinstance(first, Mapping) or first.keys() & {"image", "images", "pixel_values"}:
        return data
    if IDS in first:
        if collation.label_name(first) or reads_labels(model):
            return data
    elif first.keys() & ({"completion"} if reads_labels(model) else _TEXTS):
        tokenizer = tokenizer or _own_tokenizer(model, first)
    else:
        return data
    longest = min(configured(model, "max_position_embeddings") or _MOST_TOKENS, _MOST_TOKENS)
    collator = partial(_labeled, tokenizer=tokenizer, longest=longest, apart=reads_labels(model))
    return DataLoader(rows, DEFAULT_BATCH_ROWS, collate_fn=collator)


def _own_tokenizer(model: Any, row: Mapping[str, Any]) -> Any:
    if not (name := configured(model, "name_or_path")):
        raise InputError(f"The rows hold text, in {listing(row)}. Give a tokenizer for it.")
    return require("transformers", extra="embeddings").AutoTokenizer.from_pretrained(name)


def _labeled(rows: Sequence[Any], *, tokenizer: Any, longest: int, apart: bool) -> Batch:
    """With `apart`, the prompt is an encoder's input and the completion its decoder's labels."""
    if apart:
        cut = {"truncation": True, "max_length": longest}
        return collation.collate(
            [tokenizer(r["prompt"], text_target=r["completion"], **cut) for r in rows]
        )
    rows = [row if IDS in row else _tokenized(row, tokenizer, longest) for row in rows]
    return collation.collate([sequence for row in rows for sequence in _sequences(row)])


def _tokenized(row: Mapping[str, Any], tokenizer: Any, longest: int) -> dict[str, Any]:
    prompt = row.get("prompt") if "completion" in row else None
    whole = row.get("messages") or row["text"] if prompt is None else prompt + row["completion"]
    if isinstance(whole, str):
        end = tokenizer.eos_token or ""
        ids = tokenizer(whole.removesuffix(end) + end)[IDS]
        given = tokenizer(prompt)[IDS] if prompt else []
    else:
        chat = partial(tokenizer.apply_chat_template, tokenize=True, return_dict=True)
        ids = chat(whole)[IDS]
        given = chat(prompt, add_generation_prompt=True)[IDS] if prompt else []
    # A token may span the boundary, and is then the completion's.
    start = next((k for k, token in enumerate(given) if ids[k : k + 1] != [token]), len(given))
    return {IDS: ids[:longest], "completion_mask": [k >= start for k in range(len(ids))][:longest]}


def _sequences(row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The labeled tokens of a row; of a packed one, each of its sequences."""
    ids = torch.as_tensor(row[IDS])
    masks = {key: torch.as_tensor(row.get(key, 1)).bool().expand_as(ids) for key in _MASKS}
    labels = ids.masked_fill(~torch.stack(list(masks.values())).all(dim=0), IGNORED)
    starts = list(itertools.accumulate(row.get("seq_lengths", ())))[:-1]
    fields = {IDS: ids, LABELS: labels, MASK: masks[MASK].long()}
    for places in torch.arange(len(ids)).tensor_split(starts):
        yield {key: part[places[masks[MASK][places]]] for key, part in fields.items()}


def token_task(data: Any, model: Any) -> Rows | None:
    """The rows of `data`, if it is for a language model and has no class for each row."""
    if not generates(model) or isinstance(data, tuple):
        return None
    rows = as_rows(language_rows(data, model), "the task", 0)
    return rows if has_tokens(collation.split(rows[:2].load())[1]) else None


def predicted_tokens(model: Any, batch: Batch, values: Tensor) -> tuple[Tensor, Tensor]:
    """Of (rows, places, width) values, those at which a label is predicted; and those labels."""
    labels = collation.split(batch)[1][:, 0 if reads_labels(model) else 1 :]
    return values[:, : labels.shape[1]][labels != IGNORED], labels[labels != IGNORED]
