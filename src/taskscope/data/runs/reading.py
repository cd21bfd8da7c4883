"""Read runs from recordings, NumPy files and arrays, and put them on one map."""

import dataclasses
import os
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from taskscope.core.arrays import Array
from taskscope.core.errors import InputError, Notice, explained, listing
from taskscope.data.columns.reading import is_path, read_table
from taskscope.data.limits import enforce
from taskscope.data.runs.outputs import as_array
from taskscope.data.runs.recorder import MANIFEST, checkpoint_files, read_manifest
from taskscope.geometry.maps import ModelMap, Run, build_map
from taskscope.geometry.tables import allocate, are_probabilities, as_labels, as_numbers, normalized


def map_runs(runs: Any, labels: Any = None, *, logits: bool = False) -> ModelMap:
    """Put models and training runs on one map, with ignorance, truth and their progress.

    Parameters
    ----------
    runs
        A path or an array, a list of them, or a dict of them by name. A path is a Recorder's
        folder, a folder of those, or a .npy or .npz file. An array is (checkpoints, samples,
        classes), or (samples, classes) for a single model.
    labels
        The column of each sample's true class, or a file of them; by default those recorded.
    logits
        Whether arrays and files hold logits or log-probabilities.

    Examples
    --------
    >>> run = [[[0.5, 0.5], [0.5, 0.5]], [[0.9, 0.1], [0.2, 0.8]]]  # two checkpoints, two samples
    >>> _ = ts.write_report(ts.map_runs({"adam": np.array(run)}, labels=[0, 1]), "map.html")
    """
    found = _all_runs(runs, logits)
    if labels is None:
        columns = _recorded_labels(found)
    else:
        _, samples, classes = found[0].probabilities.shape
        values = _read_labels(Path(labels), samples) if is_path(labels) else as_array(labels)
        columns = as_labels(values, samples=samples, classes=classes)
    result = build_map(found, columns)
    return dataclasses.replace(result, warnings=(*_differing_inputs(found), *result.warnings))


def read_run(path: str | os.PathLike[str], *, logits: bool = False) -> Run:
    """One run from a Recorder's folder or a NumPy file: `.probabilities`, `.steps`, `.labels`.

    Examples
    --------
    >>> np.save("run.npy", np.full((3, 5, 2), 0.5))
    >>> ts.read_run("run.npy").probabilities.shape
    (3, 5, 2)
    """
    runs = _read(Path(path), logits)
    if len(runs) > 1:
        raise InputError(f"{path} holds several runs: {listing(r.name for r in runs)}. Name one.")
    return runs[0]


def _all_runs(given: Any, logits: bool) -> list[Run]:
    if is_path(given) or isinstance(given, Run) or hasattr(given, "shape"):
        given = [given]
    if not isinstance(given, Iterable):
        raise InputError(f"Give runs as paths or arrays, not as a {type(given).__name__}.")
    named = isinstance(given, Mapping)
    runs, homes = [], []
    for key, item in dict(given).items() if named else enumerate(given, 1):
        if is_path(item):
            found = _read(Path(item), logits)
        elif isinstance(item, Run):
            found = [item]
        else:
            found = _from_array(str(key) if named else f"run {key}", as_array(item), logits)
        for run in found:
            name = f"{key}" if len(found) == 1 else f"{key}/{run.name}"
            runs.append(dataclasses.replace(run, name=name) if named else run)
            path = Path(item).absolute() if is_path(item) else None
            homes.append(
                key if path is None else path.parent.name if len(found) == 1 else path.stem
            )
    if not runs:
        raise InputError("There are no runs. Name a Recorder's folder, or a .npy or .npz file.")
    names = [run.name for run in runs]
    names = _told_apart(_told_apart(names, homes), range(1, len(runs) + 1))
    return [dataclasses.replace(run, name=name) for run, name in zip(runs, names, strict=True)]


def _told_apart(names: list[str], prefixes: Iterable[object]) -> list[str]:
    counts = Counter(names)
    pairs = zip(names, prefixes, strict=True)
    return [name if counts[name] == 1 else f"{prefix}/{name}" for name, prefix in pairs]


def _read(path: Path, logits: bool) -> list[Run]:
    if path.is_dir():
        if (path / MANIFEST).exists() or checkpoint_files(path):
            return [_read_recording(path)]
        if inner := sorted(path.glob(f"*/{MANIFEST}")):
            return [_read_recording(manifest.parent) for manifest in inner]
        remedy = "If it holds .npy or .npz files, name those files."
        raise InputError(f"{path} holds no recording. {remedy}")
    content = load_numpy(path)
    if not isinstance(content, dict):
        return _from_array(path.stem, content, logits, where=str(path))
    known = {key: content.pop(key) for key in ("labels", "steps") if key in content}
    if not content:
        raise InputError(f"{path} holds no predictions. Save them as `probabilities` or `logits`.")
    for key in ("logits", "probabilities"):
        if key in content:
            return _from_array(path.stem, content[key], key == "logits", where=str(path), **known)
    runs = []
    for key, values in content.items():
        name = path.stem if len(content) == 1 else key
        runs += _from_array(name, values, logits, where=f"{key!r} in {path}", **known)
    return runs


def load_numpy(path: Path) -> Any:
    """The array of a .npy file, or the arrays of a .npz file by name. Nothing is unpickled."""
    damaged = f"{path} is cut short, or is no NumPy file of plain numbers"
    with (
        explained(damaged, "Save one array with numpy.save, or several with numpy.savez."),
        explained(f"Cannot read {path}", "Check the path.", OSError),
        path.open("rb") as file,
    ):
        if file.read(2) != b"PK":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        enforce("bytes", sum(one.file_size for one in zipfile.ZipFile(file).infolist()), str(path))
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))


def _from_array(
    name: str, values: Any, logits: bool, *, where: str = "", labels: Any = None, steps: Any = None
) -> list[Run]:
    """One run from (checkpoints, samples, classes) values or from a single (samples, classes)
    checkpoint, or several from (runs, checkpoints, samples, classes)."""
    where = where or f"Run {name!r}"
    axes = getattr(values, "ndim", 3)
    if axes == 4 and len(values):
        read = partial(_from_array, logits=logits, labels=labels, steps=steps)
        places = enumerate(values)
        return [read(f"{name} {k}", one, where=f"Run {k} of {where}")[0] for k, one in places]
    if axes not in (2, 3):
        raise InputError(
            f"{where} has shape {values.shape}, but a run must be (checkpoints, samples, classes)."
            + (" Give labels with labels= (--labels)." if axes == 1 else "")
        )
    stored = as_numbers(values[None] if axes == 2 else values, name=where, axes=3)
    # Runs of both sorts can share one call: logits never all sum to one.
    logits = logits and not all(map(are_probabilities, stored))
    tables = allocate(stored.shape)
    for k, table in enumerate(stored):
        tables[k] = normalized(table, name=f"{where}, checkpoint {k}", logits=logits)
    if labels is not None:
        labels = as_labels(labels, samples=stored.shape[1], classes=stored.shape[2])
    steps = np.arange(len(tables)) if steps is None else _checked_steps(steps, len(tables), where)
    return [Run(name=name, probabilities=tables, steps=steps, labels=labels)]


def _checked_steps(values: Array, count: int, where: str) -> Array:
    """The steps as a flat array, which must hold `count` finite, strictly rising numbers."""
    steps = np.ravel(values)
    numbers = len(steps) == count and steps.dtype.kind in "fiu" and np.isfinite(steps).all()
    if not numbers or (steps[1:] <= steps[:-1]).any():
        raise InputError(f"The steps of {where} must be {count} rising numbers, one a checkpoint.")
    return steps


def _read_recording(folder: Path) -> Run:
    """The run in a `Recorder`'s folder, with each checkpoint checked against the manifest."""
    manifest, files = read_manifest(folder), checkpoint_files(folder)
    if not files:
        raise InputError(f"{folder} has no checkpoint yet. Leave it out, or record one.")
    samples, classes = manifest["samples"], manifest["classes"]
    for path in files.values():  # before the room is taken that the manifest asks for
        shape = as_numbers(load_numpy(path), name=str(path), axes=2).shape
        if shape != (samples, classes):
            misfit = f"{path} has shape {shape}, but its run has {(samples, classes)}."
            raise InputError(f"{misfit} Move it out of the folder.")
    enforce("cells", samples * classes, f"Each checkpoint of {folder}")
    tables = allocate((len(files), samples, classes))
    for k, path in enumerate(files.values()):
        tables[k] = normalized(np.asarray(load_numpy(path)), name=str(path))
    labels = manifest["labels"]
    return Run(
        name=folder.resolve().name,
        probabilities=tables,
        steps=_checked_steps(np.array(list(files)), len(files), str(folder)),
        labels=None if labels is None else as_labels(labels, samples=samples, classes=classes),
        _fingerprint=manifest["inputs"],
    )


def _read_labels(path: Path, samples: int) -> Any:
    if path.suffix.lower() not in (".npy", ".npz"):
        frame = read_table(path).frame
        if frame.shape == (samples - 1, 1) and str(frame.columns[0]).strip().isdecimal():
            frame = read_table(path, header=0).frame
        named = [name for name in frame.columns if name.lower() in ("label", "labels")]
        if not named and frame.shape[1] > 1:
            raise InputError(f"{path} has several columns. Name that of the labels 'label'.")
        return frame[(named or frame.columns)[0]].to_numpy()
    content = load_numpy(path)
    if not isinstance(content, dict):
        return content
    if "labels" not in content and len(content) != 1:
        raise InputError(f"{path} has no array named 'labels', only {listing(content)}.")
    return content.get("labels", next(iter(content.values())))


def _recorded_labels(runs: list[Run]) -> Array | None:
    labeled = [(run.name, run.labels) for run in runs if run.labels is not None]
    if not labeled:
        return None
    first, labels = labeled[0]
    for name, others in labeled:
        if others.shape == labels.shape and (others != labels).any():
            raise InputError(
                f"Runs {first!r} and {name!r} have different labels, so their samples differ or "
                "are in another order. Record every run on the same samples."
            )
    return labels


def _differing_inputs(runs: list[Run]) -> list[Notice]:
    known = [run for run in runs if run._fingerprint is not None]
    others = [run.name for run in known if run._fingerprint != known[0]._fingerprint]
    text = (
        "{!r} was recorded on other input values than {!r}. That is sound only if they are the "
        "same samples in the same order, prepared differently."
    )
    return [Notice("different_inputs", name, text.format(name, known[0].name)) for name in others]
