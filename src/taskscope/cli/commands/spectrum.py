"""`taskscope spectrum`."""

from pathlib import Path
from typing import Any, Literal

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit
from taskscope.cli.reading import DataFlags, keywords
from taskscope.core.errors import InputError, Notice
from taskscope.core.extras import MissingExtraError, require


def spectrum(
    data: Path,
    *,
    label: str | None = None,
    kind: Literal["regression", "classification"] | None = None,
    group: str | None = None,
    ignore: o.Ignore = None,
    standardize: bool = True,
    network: bool = True,
    model: str | None = None,
    weights: Path | None = None,
    hidden: list[int] | None = None,
    matrix: Literal["fisher", "empirical_fisher", "hessian", "jacobian", "activations"] = "fisher",
    method: Literal["lanczos", "exact", "kronecker", "density"] | None = None,
    top: int = 20,
    layer: str | None = None,
    logit: int | None = None,
    precision: float | None = None,
    memory: float = 2e9,
    device: str | None = None,
    seed: o.Seed = 0,
    out: Path | None = None,
    json: o.Json = False,
    reading: DataFlags | None = None,
) -> None:
    """Say how many directions matter, in the inputs and in a network's weights.

    Parameters
    ----------
    data
        A table, or an .npz file with the arrays X and y.
    label
        The column to predict. Without one, only the inputs' spectrum is computed.
    kind
        What the label is. Guessed if absent.
    group
        A column that names the person or unit behind each row.
    standardize
        Center a table's columns and give its numbers unit variance. Never done for --model.
    network
        Measure a network's curvature too, which needs PyTorch.
    model
        Your network, as module:function or file.py:function. By default a perceptron is trained.
    weights
        Its weights: a state dict in safetensors or PyTorch's format. No pickled code is run.
    hidden
        The width of a hidden layer of the default perceptron, 100 if absent. Repeat for more.
    matrix
        Which of the network's matrices.
    method
        By default exact if that is small, then Kronecker factors where they exist, else Lanczos.
    top
        How many eigenvalues Lanczos finds.
    layer
        For activations, the module whose outputs count.
    logit
        For the Jacobian, which output.
    precision
        One over the prior's variance of a weight. By default that of the weights themselves.
    memory
        The budget for the curvature, in bytes.
    device
        Where the network runs, such as cuda.
    out
        Write a report (.html) or all numbers (.json) to this file.
    """
    from taskscope.cli import networks
    from taskscope.cli.arrays import (
        as_measurements,
        holds_arrays,
        read_arrays,
        read_encoded_table,
        read_plain_table,
    )
    from taskscope.report.pages.neural.spectrum_overview import Overview
    from taskscope.theory.spectra.inputs import input_spectrum
    from taskscope.theory.spectra.probe import redundancy

    check_out(out, data, suffixes=(".html", ".json"))
    if weights is not None and model is None:
        raise InputError(
            "--weights needs the network that they belong to: --model module:function."
        )
    build = None if model is None else networks.find_builder(model)
    columns: dict[str, Any] = {"label": label, "group": group, "ignore": ignore or [], "kind": kind}
    if holds_arrays(data):
        arrays = read_arrays(data, label=label, group=group)
        if arrays.y is not None and kind is not None:
            arrays = arrays._replace(y=arrays.y.astype(float if kind == "regression" else int))
        if build is None:
            arrays = arrays._replace(X=as_measurements(arrays.X))
    elif build is not None and label is not None:
        arrays = read_plain_table(data, **columns, reading=keywords(reading))
    else:
        arrays = read_encoded_table(data, columns, keywords(reading), standardize)
    X, y, notices = arrays.X, arrays.y, list(arrays.notices)
    if y is None and build is not None:
        raise InputError("A network's curvature needs labels. Name their column with --label.")

    inputs, probes, curvature = input_spectrum(X), None, None
    if y is not None:
        measured = y.dtype.kind == "f"
        try:
            probes = redundancy(
                X,
                y,
                kind="regression" if measured else "classification",
                groups=arrays.groups,
                seed=seed,
            )
        except InputError as error:
            notices.append(Notice("no_redundancy", None, f"Redundancy was not probed. {error}"))
    if y is not None and network and _has_torch(notices):
        from taskscope import neural
        from taskscope.neural.curvature.spectra import default_method, trained_perceptron

        if build is None:
            module, y = trained_perceptron(X, y, arrays.groups, hidden or [100], device, seed)
        else:
            module = networks.load_network(build, weights, seed)
            if weights is None:
                notices.append(Notice("no_weights", None, "No --weights: measured as it is built."))
        options: dict[str, Any] = {"layer": layer, "logit": logit, "precision": precision}
        options |= {"memory": memory, "device": device, "seed": seed}
        method = method or default_method(module, matrix)
        curvature = neural.spectrum(module, (X, y), matrix, top, method=method, **options)
    result = Overview(
        data=data.name,
        model=model,
        inputs=inputs,
        redundancy=probes,
        network=curvature,
        warnings=(*notices, *inputs.warnings, *(curvature.warnings if curvature else ())),
    )
    emit(result, out, json)


def _has_torch(notices: list[Notice]) -> bool:
    try:
        require("torch", extra="neural")
    except MissingExtraError as error:
        notices.append(Notice("no_torch", None, f"No network was measured. {error}"))
        return False
    return True
