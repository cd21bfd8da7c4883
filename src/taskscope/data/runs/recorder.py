"""Save a model's predictions while it trains.

A recording is a folder: `run.json` (format, samples, classes, labels and a fingerprint of the
inputs) and one `step-NNNNNNNN.npy` of float32 probabilities per checkpoint. Each file appears
whole or not at all, and none depends on a later one, so a killed run keeps all it had recorded.
"""

import hashlib
import io
import json
import operator
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.atomic import write_atomically
from taskscope.core.errors import InputError, explained, listing
from taskscope.data.limits import enforce
from taskscope.data.runs import outputs
from taskscope.data.runs.outputs import as_array
from taskscope.geometry.tables import are_probabilities, as_labels, as_numbers, normalized

RECORDING_FORMAT = 1
MANIFEST = "run.json"


class Recorder:
    """Record predictions on fixed inputs, for `taskscope map`.

        recorder = Recorder("runs/adam", inputs, labels)
        recorder.record(model)    # before training, and then as often as you like

    A module is run in evaluation mode, and its modes are restored. Its outputs are read as logits
    unless every row is a distribution. A single output is a two-class logit, unless the last module
    is a `Sigmoid`.

    For a causal language model the inputs are tokens. The samples are the first 1,000 scored
    tokens, and the classes are the tokens among those, and one for all others.

    Parameters
    ----------
    folder
        Where this run goes. Each run needs a folder of its own.
    inputs
        The same samples, in the same order, for every run that is to be compared; about 1,000
        suffice. Not needed if you record predictions that you computed yourself.
    labels
        Their true classes, for progress: column numbers, or a scikit-learn model's class names.
    logits
        Whether the arrays passed to `record` hold logits. Those of a network are recognized.
    resume
        Continue a run that is already in `folder`. A step recorded again is replaced.
    batch_size
        How many inputs a network is given at once.

    Examples
    --------
    >>> recorder = ts.Recorder("runs/adam", labels=[0, 1])
    >>> for chance in (0.5, 0.9):
    ...     _ = recorder.record(np.array([[chance, 1 - chance], [1 - chance, chance]]))
    >>> ts.read_run("runs/adam").probabilities.shape
    (2, 2, 2)
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        inputs: Any = None,
        labels: Any = None,
        *,
        logits: bool = False,
        resume: bool = False,
        batch_size: int = 256,
    ) -> None:
        self.folder = Path(folder)
        self._inputs, self._logits, self._batch_size = inputs, logits, batch_size
        self._labels = None if labels is None else as_array(labels)
        self._fingerprint = _fingerprint(inputs)
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        steps = checkpoint_files(self.folder)
        if steps and not resume:
            remedy = "Choose another folder, or continue that run with resume=True."
            raise InputError(f"{self.folder} already holds a run. {remedy}")
        self._manifest = read_manifest(self.folder) if steps else None
        self._next_step = max(steps, default=-1) + 1

    def record(self, model: Any, step: int | None = None) -> None:
        """Save one checkpoint, as `step` or else as the step after the last.

        `model` is a PyTorch module, which is run with dropout off and left as it was; anything
        with `predict_proba`; or the (samples, classes) predictions themselves.
        """
        if outputs.is_causal(model):
            table, self._labels = outputs.next_tokens(model, self._needed_inputs())
            self._save(table, step)
        elif outputs.is_network(model):
            table = outputs.network_outputs(model, self._needed_inputs(), self._batch_size)
            self._save(table, step, logits=not are_probabilities(table))
        elif hasattr(model, "predict_proba"):
            table = model.predict_proba(self._needed_inputs())
            self._save(table, step, classes=getattr(model, "classes_", None))
        elif hasattr(model, "predict") or callable(model):
            remedy = "Compute its class probabilities and pass those to record."
            raise InputError(f"A {type(model).__name__} has no predict_proba. {remedy}")
        else:
            self._save(model, step, logits=self._logits)

    def record_stages(self, model: Any) -> None:
        """Save a checkpoint for each stage of a fitted scikit-learn boosting classifier."""
        if not hasattr(model, "staged_predict_proba"):
            remedy = "Call record after each partial_fit or warm start instead."
            raise InputError(f"A {type(model).__name__} has no staged_predict_proba. {remedy}")
        for table in model.staged_predict_proba(self._needed_inputs()):
            self._save(table, None, classes=model.classes_)

    def _needed_inputs(self) -> Any:
        if self._inputs is None:
            raise InputError("To record a model, give the Recorder the inputs to predict.")
        return self._inputs

    def _save(
        self, predictions: Any, step: Any, *, logits: bool = False, classes: Any = None
    ) -> None:
        """Write (samples, classes) predictions as a checkpoint, and the manifest if it is new."""
        step = self._next_step if step is None else _whole_step(step)
        name = f"Step {step} of {self.folder}"
        table = as_numbers(as_array(predictions), name=name, axes=2)
        table = normalized(table, name=name, logits=logits).astype(np.float32)
        manifest = {
            "format": RECORDING_FORMAT,
            "samples": table.shape[0],
            "classes": table.shape[1],
            "inputs": self._fingerprint,
            "labels": self._label_columns(table, classes),
        }
        if self._manifest is None:
            write_atomically(self.folder / MANIFEST, json.dumps(manifest) + "\n")
            self._manifest = manifest
        for key in ("samples", "classes", "inputs", "labels"):
            if None not in (pair := (manifest[key], self._manifest[key])) and pair[0] != pair[1]:
                remedy = "Keep them fixed throughout a run, or start a new folder."
                raise InputError(f"{name} has other {key} than the earlier steps. {remedy}")
        content = io.BytesIO()
        np.save(content, table)
        write_atomically(self.folder / f"step-{step:08d}.npy", content.getvalue(), ours=True)
        self._next_step = step + 1

    def _label_columns(self, table: Array, classes: Any) -> list[int] | None:
        """Each sample's label as a column of `table`, looked up in `classes` if those are given."""
        if (labels := self._labels) is None:
            return None
        if classes is not None:
            columns = {name: column for column, name in enumerate(np.asarray(classes).tolist())}
            names = labels.ravel().tolist()
            if unknown := dict.fromkeys(name for name in names if name not in columns):
                raise InputError(
                    f"The labels {listing(unknown)} are not among the model's classes, "
                    f"{listing(columns)}. Record on samples of those classes only."
                )
            labels = np.array([columns[name] for name in names])
        return list(as_labels(labels, samples=table.shape[0], classes=table.shape[1]).tolist())


def _whole_step(step: Any) -> int:
    if not hasattr(step, "__index__") or step < 0:
        raise InputError(f"step must be a whole number from 0 up, not {step!r}. Count batches.")
    return operator.index(step)


def _fingerprint(inputs: Any) -> str | None:
    """Equal for equal numbers, whatever their container, precision or the shape of a row."""
    if not hasattr(inputs, "shape"):
        return None
    try:
        values = np.ascontiguousarray(as_array(inputs), dtype="<f4")
    except (TypeError, ValueError):  # text, or a sparse matrix
        return None
    return hashlib.sha256(values.data).hexdigest()[:16]


def checkpoint_files(folder: Path) -> dict[int, Path]:
    """The checkpoints of a recording by step, in order."""
    matches = (re.fullmatch(r"step-(\d+)\.npy", path.name) for path in folder.glob("step-*.npy"))
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def read_manifest(folder: Path) -> dict[str, Any]:
    """A recording's numbers of samples and classes, and what identifies its inputs and labels."""
    path = folder / MANIFEST
    remedy = "Restore it, or name the folder that a Recorder wrote."
    with explained(f"{path} is missing or damaged", remedy):
        enforce("bytes", path.stat().st_size, str(path))
        stored = json.loads(path.read_bytes())
        if operator.index(stored["format"]) <= RECORDING_FORMAT:
            shape = {key: operator.index(stored[key]) for key in ("samples", "classes")}
            inputs, labels = stored["inputs"], stored["labels"]
            if not isinstance(inputs, str | None) or np.ndim(labels) != (labels is not None):
                raise ValueError("the fingerprint is no text, or the labels are no list")
            return {**shape, "inputs": inputs, "labels": labels}
    raise InputError(f"{folder} was recorded by a later taskscope. Upgrade to read it.")
