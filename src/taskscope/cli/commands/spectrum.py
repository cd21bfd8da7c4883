"""`taskscope spectrum`."""

from pathlib import Path
from typing import Any, Literal

from taskscope.cli import options as o
from taskscope.cli.networks import NetworkFlags, load_network
from taskscope.cli.output import check_out, emit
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
    flags: NetworkFlags | None = None,
    matrix: Literal["fisher", "empirical_fisher", "hessian", "jacobian", "activations"] = "fisher",
    method: Literal["lanczos", "exact", "kronecker", "density"] | None = None,
    top: int = 20,
    layer: str | None = None,
    logit: int | None = None,
    precision: float | None = None,
    memory: float = 2e9,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.DataFlags | None = None,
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
    out
        Write a report (.html) or all numbers (.json) to this file.
    """
    from taskscope.cli import arrays
    from taskscope.report.pages.neural.spectrum_overview import Overview
    from taskscope.theory.spectra.inputs import input_spectrum
    from taskscope.theory.spectra.probe import redundancy

    check_out(out, data, suffixes=(".html", ".json"))
    flags = flags or NetworkFlags()
    build, seed, files = flags.builder(), flags.seed, o.keywords(reading)
    columns: dict[str, Any] = {"label": label, "group": group, "ignore": ignore or [], "kind": kind}
    if arrays.holds_arrays(data):
        X, y, groups, read = arrays.read_arrays(data, label=label, group=group)
        X = X if build else arrays.as_measurements(X)
        if y is not None and kind is not None:
            y = y.astype(float if kind == "regression" else int)
    elif build is not None and label is not None:
        X, y, groups, read = arrays.read_plain_table(data, columns, files)
    else:
        X, y, groups, read = arrays.read_encoded_table(data, columns, files, standardize)
    if y is None and build is not None:
        raise InputError("A network's curvature needs labels. Name their column with --label.")

    inputs, probes, curvature, notices = input_spectrum(X), None, None, list(read)
    if y is not None:
        kind = "regression" if y.dtype.kind == "f" else "classification"
        try:
            probes = redundancy(X, y, kind=kind, groups=groups, seed=seed)
        except InputError as error:
            notices.append(Notice("no_redundancy", None, f"Redundancy was not probed. {error}"))
    if y is not None and network and _has_torch(notices):
        from taskscope import neural
        from taskscope.neural.curvature.spectra import default_method, trained_perceptron

        if build is None:
            module, y = trained_perceptron(X, y, groups, flags.hidden or [100], flags.device, seed)
        else:
            module = load_network(build, flags.weights, seed)
            if flags.weights is None:
                notices.append(Notice("no_weights", None, "No --weights: measured as it is built."))
        options: dict[str, Any] = {"layer": layer, "logit": logit, "precision": precision}
        options |= {"memory": memory, "device": flags.device, "seed": seed}
        method = method or default_method(module, matrix)
        curvature = neural.spectrum(module, (X, y), matrix, top, method=method, **options)
    warnings = *notices, *inputs.warnings, *(curvature.warnings if curvature else ())
    emit(Overview(data.name, flags.model, inputs, probes, curvature, warnings), out, json)


def _has_torch(notices: list[Notice]) -> bool:
    try:
        require("torch", extra="neural")
    except MissingExtraError as error:
        notices.append(Notice("no_torch", None, f"No network was measured. {error}"))
        return False
    return True
