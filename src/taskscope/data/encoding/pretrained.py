"""Embed text or images with a pretrained model from the Hugging Face hub or a folder.

Embeddings are kept on disk by content and model, in SQLite so that runs can share them.

An image's vector is the pooled output, or else the class token, or else the mean over positions.
ViT-MAE sees every patch.

The key is the input's SHA-256 and the model's revision: its commit, or a hash of its folder.

A text encoder keeps its own prompt, and e5 gets "query: ".
"""

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, explained
from taskscope.core.extras import require
from taskscope.core.progress import track
from taskscope.data.formats.images import blank_image, open_image

_EXTRA = "embeddings"
_BATCH = {"text": 256, "image": 16}
_PROMPTS = "config_sentence_transformers.json"
_MODEL_FILES = (".json", ".safetensors", ".bin", ".txt", ".model")
# Their cards ask for this prompt when embeddings serve as features, and their files name none.
_E5 = re.compile(r"(?<![\w-])(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?(?![\w-])")
FORMAT = 1
_PATIENCE_SECONDS = 60
_CREATE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)"
_FIND = "SELECT vector FROM vectors WHERE key = ? AND typeof(vector) = 'blob'"


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A model for one `form` of input. Its revision is a commit, or the hash of its folder."""

    name: str
    form: str
    revision: str
    width: int
    prompt: str = ""  # what the model's makers put before each text
    # "first" keeps what earlier models were fitted on: of an image the first token of whatever
    # came out, and of a text the prompt's tokens too, even if the encoder leaves those out.
    pooling: Literal["first", "documented"] = "first"

    @classmethod
    def find(cls, name: str, form: str) -> Self:
        """The model as it is now."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            name, revision = str(folder.resolve()), _folder_revision(folder)
        else:
            name, folder = _on_hub(name, form)
            revision = folder.name
        prompt = _prompt(name, folder) if form == "text" else ""
        model = cls(name=name, form=form, revision=revision, width=0, prompt=prompt)
        if prompt or form != "text":
            model = replace(model, pooling="documented")
        return replace(model, width=model.embed([""]).shape[1])

    def state(self) -> dict[str, Any]:
        """What a saved model remembers."""
        return {key: value for key, value in asdict(self).items() if key != "form"}

    def embed(self, items: Sequence[str]) -> Array:
        """Vectors of length 1 for texts or image paths; "" is a blank one."""
        pooled = " pooled" * (self.pooling != "first")
        cache = EmbeddingCache(f"{self.form} {self.revision}{pooled}")
        if self.prompt:
            items = [self.prompt + item.removeprefix(self.prompt) for item in items]
        keys = [self._key(item) for item in items]
        known = {key: one for key, one in cache.get(keys).items() if self._could_give(one)}
        wanted = {key: item for key, item in zip(keys, items, strict=True) if key not in known}
        if wanted:
            embed = _load(self.name, self.form, self.revision, self.pooling)
            if self.prompt and self.pooling == "documented":
                embed = partial(embed, prompt=self.prompt)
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

    def _could_give(self, vector: Array) -> bool:
        """A cached vector of another width or length is damaged, and is computed again."""
        unit = np.abs(vector).max(initial=0) <= 1.001 and abs(vector @ vector - 1) < 1e-3
        return bool(unit and self.width in (0, len(vector)))

    def _key(self, item: str) -> bytes:
        if self.form == "image" and item:
            return _file_digest(Path(item))
        return hashlib.sha256(item.encode(errors="replace")).digest()


def _file_digest(path: Path) -> bytes:
    with explained(f"Cannot read {path}", "Check the file.", OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _folder_revision(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in _MODEL_FILES and path.is_file():
            digest.update(path.relative_to(folder).as_posix().encode() + _file_digest(path))
    return f"sha256:{digest.hexdigest()}"


def _on_hub(name: str, form: str) -> tuple[str, Path]:
    """The model's full name, and the folder of its current commit with its configuration."""
    hub = require("huggingface_hub", extra=_EXTRA)
    # As in sentence-transformers, a short name may be that of one of its own models.
    names = [name] + [f"sentence-transformers/{name}"] * (form == "text" and "/" not in name)
    with _failure_explained(name, "found"):
        errors = []
        # Static embeddings have no transformer, and so no config.json.
        for full, file in product(names, ("config.json", "modules.json")):
            try:
                folder = Path(hub.hf_hub_download(full, file)).parent
            except (hub.errors.EntryNotFoundError, hub.errors.RepositoryNotFoundError) as error:
                errors.append(error)
                continue
            if form == "text":
                with suppress(hub.errors.EntryNotFoundError):
                    hub.hf_hub_download(full, _PROMPTS, revision=folder.name)
            return full, folder
        raise errors[0]


def _prompt(name: str, folder: Path) -> str:
    """The prompt for classification, unless sentence-transformers applies one by itself."""
    with _failure_explained(name, "used for texts"):
        own, config = _settings(folder / _PROMPTS), _settings(folder / "config.json")
        prompts = {key.lower(): text for key, text in (own.get("prompts") or {}).items()}
    if own.get("default_prompt_name"):
        return ""
    is_e5 = _E5.search(f"{name} {config.get('_name_or_path')}")
    return str(prompts.get("classification") or ("query: " if is_e5 else ""))


def _settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


@lru_cache(maxsize=2)
def _load(name: str, form: str, revision: str, pooling: str) -> Callable[..., Any]:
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
            build = _text_model if form == "text" else partial(_image_model, pooling=pooling)
            embed = build(name, options)
            embed([""])
            return embed
    finally:
        if bars:
            logging.enable_progress_bar()


def _text_model(name: str, options: dict[str, Any]) -> Callable[..., Any]:
    model = require("sentence_transformers", extra=_EXTRA).SentenceTransformer(name, **options)

    def embed(texts: list[str], prompt: str | None = None) -> Any:
        """The texts begin with `prompt`. Given it apart, the model can leave it out of its mean."""
        bare = [text.removeprefix(prompt or "").encode(errors="replace").decode() for text in texts]
        return model.encode(bare, prompt=prompt, show_progress_bar=False)

    return embed


def _image_model(name: str, options: dict[str, Any], pooling: str) -> Callable[..., Any]:
    """A function from paths to (images, features) embeddings: the model's pooled output if it has
    one, or else its first token or its mean over positions. An empty path is a blank image."""
    transformers, torch = require("transformers", extra=_EXTRA), require("torch", extra=_EXTRA)
    # Without `backend`, the pixels would depend on whether torchvision is installed.
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **options)
    model, report = transformers.AutoModel.from_pretrained(
        name, output_loading_info=True, **options
    )
    # A classifier's checkpoint may lack the pooling layer, which is then random.
    pooled = not any("pooler" in key for key in report["missing_keys"])
    model = getattr(model, "vision_model", model).float().eval()
    documented = pooling == "documented"
    # ViT-MAE hides three quarters of the patches at random, also outside training.
    masked = documented and model.config.model_type == "vit_mae"
    if masked:
        model.config.mask_ratio = 0.0
    has_class_token = any(re.search("cls_token|class_emb", key) for key in model.state_dict())

    def embed(paths: list[str]) -> Any:
        opened = (open_image(Path(path)) if path else blank_image() for path in paths)
        pixels = [processor(images=one, return_tensors="pt")["pixel_values"] for one in opened]
        inputs = {"pixel_values": torch.cat(pixels)}
        if masked:  # it orders the patches by this
            patches = (model.config.image_size // model.config.patch_size) ** 2
            inputs["noise"] = torch.arange(float(patches)).expand(len(paths), -1)
        with torch.inference_mode():
            output = model(**inputs)
        vectors = getattr(output, "pooler_output", None) if pooled else None
        if vectors is None:
            states = output.last_hidden_state
            if documented and states.ndim == 4:  # a map of features, as SegFormer gives
                vectors = states.mean(dim=(2, 3))
            else:
                vectors = states.mean(dim=1) if documented and not has_class_token else states[:, 0]
        return vectors.flatten(1).numpy()

    return embed


def _failure_explained(name: str, what: str) -> AbstractContextManager[None]:
    """These libraries raise a dozen kinds of error for a wrong name, folder or kind of model."""
    remedy = "Check its name or folder, and the network if it is not downloaded yet."
    return explained(f"The encoder {name!r} could not be {what}", remedy)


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
            for key in keys:
                if (row := database.execute(_FIND, [key]).fetchone()) and len(row[0]) % 4 == 0:
                    found[key] = np.frombuffer(row[0], "<f4")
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
