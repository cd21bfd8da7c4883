"""`taskscope certify`."""

from pathlib import Path
from typing import Any, Literal

from taskscope.cli import options as o
from taskscope.cli.output import Flag, check_out, emit, tell, warn
from taskscope.cli.reading import DataFlags, keywords
from taskscope.core.errors import InputError

_Method = Literal["analytical", "axes", "initial_fisher", "current_curvature", "fisher_prior"]


def certify(
    data: Path,
    *,
    label: str | None = None,
    kind: Literal["classification"] | None = None,
    group: str | None = None,
    ignore: o.Ignore = None,
    repeats: Literal["refuse", "merge", "keep"] = "refuse",
    model: str | None = None,
    weights: Path | None = None,
    initial: Path | None = None,
    independent: Flag = False,
    hidden: list[int] | None = None,
    method: list[_Method] | None = None,
    confidence: float = 0.95,
    attempts: int = 20,
    pretrain: bool | None = None,
    standardize: Flag = False,
    prior_share: float | None = None,
    steps: int | None = None,
    draws: int | None = None,
    device: str | None = None,
    seed: o.Seed = 0,
    save: Path | None = None,
    out: Path | None = None,
    json: o.Json = False,
    reading: DataFlags | None = None,
) -> None:
    """Give a bound on a classifier's true error that holds with stated confidence.

    Parameters
    ----------
    data
        A table, or an .npz file with the arrays X and y.
    label
        The column of classes.
    kind
        Read the label as classes, whatever it looks like.
    group
        A column that names the person or unit behind each row. One row of each is counted.
    repeats
        What equal rows are: a reason to refuse, copies to merge, or separate cases to keep.
    model
        Your network, as module:function or file.py:function. By default a perceptron is trained.
    weights
        Its weights: a state dict in safetensors or PyTorch's format. No pickled code is run.
    initial
        Its weights before training. By default, what the function builds under --seed.
    independent
        Your word that stored weights and constants in the network owe nothing to these rows.
    hidden
        The width of a hidden layer of the default perceptron, 100 if absent. Repeat for more.
    method
        How the randomized network is found, analytical if absent. Repeat to take the best.
    confidence
        The chance that the bound is true.
    attempts
        How many runs on these rows you may choose among. The bound pays for them all.
    pretrain
        Train the prior on rows that are set aside. The default for a table without --model.
    standardize
        Scale the inputs by rows that are set aside. Always done for a table without --model.
    prior_share
        The share of rows to set aside: a half with --pretrain, else a twelfth if any are needed.
    steps
        Of training and of optimization. 0 keeps --weights as the randomized network's mean.
    draws
        For estimating the randomized network's error on the counted rows.
    device
        Where the network runs, such as cuda.
    save
        Write the certified network to this .safetensors file.
    out
        Write a report (.html) or all numbers (.json) to this file.
    """
    from taskscope import neural
    from taskscope.cli import networks
    from taskscope.cli.arrays import as_measurements, holds_arrays, read_arrays, read_plain_table
    from taskscope.data.tasks.loading import load_tasks
    from taskscope.neural.curvature.bounds.certification import (
        Settings,
        certify_perceptron,
        certify_table,
    )

    check_out(out, data, weights, initial, suffixes=(".html", ".json"))
    check_out(save, data, weights, initial, suffixes=(".safetensors",))
    if model is None and (weights is not None or initial is not None):
        raise InputError("Weights need the network that they belong to: --model module:function.")
    if label is None and not holds_arrays(data):
        raise InputError("Name the column of classes with --label.")
    methods = tuple(dict.fromkeys(method or ["analytical"]))
    columns: dict[str, Any] = {"label": label, "group": group, "ignore": ignore or [], "kind": kind}
    options: dict[str, Any] = {"confidence": confidence, "attempts": attempts, "steps": steps}
    options |= {"draws": draws, "device": device, "seed": seed}

    if model is None and not holds_arrays(data):
        settings = Settings(methods=methods, pretrain=pretrain is not False, **options)
        if prior_share is None:
            prior_share = 0.5 if settings.pretrain else 1 / 12
        tasks = load_tasks(data, **columns, **keywords(reading))
        found = certify_table(
            tasks, settings, hidden=hidden or [100], prior_share=prior_share, repeats=repeats
        )
    else:
        if holds_arrays(data):
            X, y, groups, notices = read_arrays(data, label=label or "y", group=group)
        else:
            X, y, groups, notices = read_plain_table(data, **columns, reading=keywords(reading))
        assert y is not None
        warn(notices)
        y = y.astype(int) if y.dtype.kind == "f" and not (y % 1).any() else y
        options |= {"method": methods, "pretrain": bool(pretrain), "standardize": standardize}
        options |= {"prior_share": prior_share, "group": groups, "repeats": repeats}
        if model is None:
            X = as_measurements(X)
            found = certify_perceptron(X, y, hidden=hidden or [100], **options)
        else:
            build = networks.find_builder(model)
            start = build if initial is None else networks.load_network(build, initial, seed)
            network = networks.load_network(build, weights, seed)
            found = neural.certify(
                network, (X, y), initial=start, independent=independent, **options
            )

    if save is not None:
        found.save(save)
    emit(found, out, json)
    if save is not None:
        tell(f"Wrote {save}")
