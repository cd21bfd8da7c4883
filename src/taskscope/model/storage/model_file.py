"""The stored model: one .npz file of plain arrays, one of which is a JSON document.

`schema.py` says what the document holds. It names no code, and loading it runs none.
"""

import io
import json
import os
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, explained
from taskscope.data import limits
from taskscope.model.model import AveragedModel, Model
from taskscope.model.storage.schema import MODEL_FORMAT, Document, read_model, write_model

MODEL_FILE = "model.npz"
DESCRIPTION = "taskscope_model"
CANNOT_STORE = (
    "A model built on your own estimator or fitted model cannot be stored without pickle, so "
    "`save` writes only the advice and the report. In Python, pickle `advice.model` yourself."
)


class NotStoredError(InputError):
    """The file only says that its model could not be stored."""


def model_bytes(model: Model, *, network: bool = False) -> bytes:
    """The content of the model's file. For a user's estimator it says only that it is not there."""
    document: Document = {"format": MODEL_FORMAT, "stored": False}
    if network:
        document["network"] = True
    if isinstance(model, AveragedModel) and can_store(model):
        document |= {"stored": True, **write_model(model)}
    return archive_bytes(DESCRIPTION, document)


def can_store(model: object) -> bool:
    """Whether the model is ours throughout."""
    return isinstance(model, AveragedModel) and all(can_store(s.model) for s in model._fitted if s)


def is_archive(path: Path, entry: str = DESCRIPTION) -> bool:
    """Whether this zip file has a document in `entry`, by default a model's. It is not checked."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{entry}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def load_model(folder: str | os.PathLike[str]) -> AveragedModel:
    """Open the model that `Advice.save` or `taskscope advise --out` wrote. No code is run."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / MODEL_FILE
    if not path.is_file():
        raise InputError(
            f"There is no saved model at {path}. Name the folder that `advice.save` or "
            "`taskscope advise --out` wrote."
        )
    remedy = "Restore it from a copy, or ask for the advice again and save it."
    with explained(f"{path} is damaged, or is not a taskscope model", remedy):
        return _read(read_archive(path, DESCRIPTION, MODEL_FORMAT), path)


def archive_bytes(entry: str, document: Document) -> bytes:
    """A document as JSON in `entry`, with each of its arrays in an entry of its own."""
    arrays: dict[str, Any] = {}
    keys: dict[int, str] = {}  # tasks share arrays, which are stored once

    def refer(value: Any) -> Any:
        if scipy.sparse.issparse(value):
            value = value.tocsr()
            return {"sparse": [value.data, value.indices, value.indptr], "shape": value.shape}
        if isinstance(value, np.ndarray):
            arrays[key := keys.setdefault(id(value), f"a{len(keys)}")] = value
            return {"array": key}
        return value.item()

    text = json.dumps(document, default=refer)
    arrays[entry] = np.frombuffer(text.encode(), dtype=np.uint8)
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()


def read_archive(path: Path, entry: str, newest: int) -> Document:
    """The document with its arrays in place. A damaged file may raise almost any error."""
    with zipfile.ZipFile(path) as archive:
        limits.enforce("bytes", sum(one.file_size for one in archive.infolist()), str(path))
        if name := archive.testzip():
            raise ValueError(f"{name} fails its checksum")
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        text, opened = arrays[entry].tobytes(), cache(arrays.__getitem__)
        if (version := json.loads(text)["format"]) > newest:
            raise InputError(
                f"{path} has format {version}, and this taskscope reads up to {newest}. Upgrade "
                "taskscope to open it."
            )
        return dict(json.loads(text, object_hook=lambda node: _resolve(node, opened)))


def _resolve(node: Document, opened: Callable[[str], Array]) -> Any:
    """The dense or sparse array that a node of the document refers to, or else the node itself."""
    if node.keys() == {"array"} and isinstance(node["array"], str):
        return opened(node["array"])
    if node.keys() == {"sparse", "shape"}:
        matrix = scipy.sparse.csr_array(tuple(node["sparse"]), shape=tuple(node["shape"]))
        matrix.check_format()  # compiled code trusts the indices
        return matrix
    return node


def _read(document: Document, path: Path) -> AveragedModel:
    if document.get("network"):
        raise InputError(
            f"The model in {path.parent} is a neural network. In Python, "
            "taskscope.neural.load(folder, model).predict(rows) uses it, where model is the "
            "network or trunk that you gave to advise, if any. For a trunk, SharedNetwork.load "
            "does the same."
        )
    if not document["stored"]:
        raise NotStoredError(f"{path} holds no model. {CANNOT_STORE}")
    return read_model(document, document["format"])
