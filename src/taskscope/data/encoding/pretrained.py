"""Embed text or images with a pretrained model from the Hugging Face hub or a folder."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError
from taskscope.core.extras import require
from taskscope.core.progress import track
from taskscope.data.encoding.cache import EmbeddingCache
from taskscope.data.formats.images import blank_image, open_image

_EXTRA = "embeddings"
_BATCH = {"text": 256, "image": 16}
_MODEL_FILES = (".json", ".safetensors", ".bin", ".txt", ".model")


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A model for one `form` of input. Its revision is a commit, or the hash of its folder."""

    name: str
    form: str
    revision: str
    width: int

    @classmethod
    def find(cls, name: str, form: str) -> Pretrained:
        """The model as it is now."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            name, revision = str(folder.resolve()), _folder_revision(folder)
        else:
            revision = _hub_revision(name)
        model = cls(name=name, form=form, revision=revision, width=0)
        return replace(model, width=model.embed([""]).shape[1])

    def state(self) -> dict[str, Any]:
        """What a saved model remembers."""
        return {"name": self.name, "revision": self.revision, "width": self.width}

    def embed(self, items: Sequence[str]) -> Array:
        """Vectors of length 1 for texts or image paths; "" is a blank one."""
        cache = EmbeddingCache(f"{self.form} {self.revision}")
        keys = [self._key(item) for item in items]
        known = cache.get(keys)
        wanted = {key: item for key, item in zip(keys, items, strict=True) if key not in known}
        if wanted:
            embed = _load(self.name, self.form, self.revision)
            order = sorted(wanted, key=lambda key: len(wanted[key]))  # less padding
            size = _BATCH[self.form]
            for start in track(range(0, len(order), size), f"Embedding {self.form}s"):
                batch = order[start : start + size]
                vectors = np.asarray(embed([wanted[key] for key in batch]), dtype=np.float32)
                vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
                fresh = dict(zip(batch, vectors, strict=True))
                cache.put(fresh)
                known |= fresh
        return np.array([known[key] for key in keys]) if keys else np.empty((0, self.width))

    def _key(self, item: str) -> bytes:
        if self.form == "image" and item:
            return _file_digest(Path(item))
        return hashlib.sha256(item.encode(errors="replace")).digest()


def _file_digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


def _folder_revision(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in _MODEL_FILES and path.is_file():
            digest.update(path.relative_to(folder).as_posix().encode() + _file_digest(path))
    return f"sha256:{digest.hexdigest()}"


def _hub_revision(name: str) -> str:
    hub = require("huggingface_hub", extra=_EXTRA)
    with _failure_explained(name, "found"):
        try:
            path = hub.hf_hub_download(name, "config.json")
        except hub.errors.EntryNotFoundError:  # static embeddings have no transformer
            path = hub.hf_hub_download(name, "modules.json")
    return Path(path).parent.name


@lru_cache(maxsize=2)
def _load(name: str, form: str, revision: str) -> Callable[[list[str]], Any]:
    local = revision.startswith("sha256:")
    if local and (not Path(name).is_dir() or _folder_revision(Path(name)) != revision):
        raise InputError(
            f"The encoder in {name} is gone or has changed since the model was fitted. Put the "
            "same encoder back there, or fit the model again."
        )
    options = {"revision": None if local else revision, "trust_remote_code": False}
    logging = require("transformers", extra=_EXTRA).utils.logging
    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with _failure_explained(name, f"used for {form}s"):
            embed = (_text_model if form == "text" else _image_model)(name, options)
            embed([""])
            return embed
    finally:
        if bars:
            logging.enable_progress_bar()


def _text_model(name: str, options: dict[str, Any]) -> Callable[[list[str]], Any]:
    model = require("sentence_transformers", extra=_EXTRA).SentenceTransformer(name, **options)
    return lambda texts: model.encode(
        [text.encode(errors="replace").decode() for text in texts], show_progress_bar=False
    )


def _image_model(name: str, options: dict[str, Any]) -> Callable[[list[str]], Any]:
    transformers, torch = require("transformers", extra=_EXTRA), require("torch", extra=_EXTRA)
    # Without `backend`, the pixels would depend on whether torchvision is installed.
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **options)
    model, report = transformers.AutoModel.from_pretrained(
        name, output_loading_info=True, **options
    )
    # A classifier's checkpoint may lack the pooling layer, which is then random.
    pooled = not any("pooler" in key for key in report["missing_keys"])
    model = getattr(model, "vision_model", model).float().eval()

    def embed(paths: list[str]) -> Any:
        pixels = [
            processor(
                images=open_image(Path(path)) if path else blank_image(), return_tensors="pt"
            )["pixel_values"]
            for path in paths
        ]
        with torch.inference_mode():
            output = model(pixel_values=torch.cat(pixels))
        vectors = getattr(output, "pooler_output", None) if pooled else None
        return (output.last_hidden_state[:, 0] if vectors is None else vectors).flatten(1).numpy()

    return embed


@contextmanager
def _failure_explained(name: str, what: str) -> Iterator[None]:
    """These libraries raise a dozen kinds of error for a wrong name, folder or kind of model."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise InputError(
            f"The encoder {name!r} could not be {what}: {cause}. Check its name or folder, and "
            "the network if it is not downloaded yet."
        ) from error
