"""`taskscope certify`."""

from pathlib import Path
from typing import Any, Literal

from taskscope.cli import options as o
from taskscope.cli.networks import NetworkFlags, load_network
from taskscope.cli.output import check_out, emit, tell, warn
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
    flags: NetworkFlags | None = None,
    initial: Path | None = None,
    independent: o.Flag = False,
    method: list[_Method] | None = None,
    confidence: float = 0.95,
    attempts: int = 20,
    pretrain: bool | None = None,
    standardize: o.Flag = False,
    prior_share: float | None = None,
    steps: int | None = None,
    draws: int | None = None,
    save: Path | None = None,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.DataFlags | None = None,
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
    initial
        The weights before training. By default, what the function builds under --seed.
    independent
        Your word that stored weights and constants in the network owe nothing to these rows.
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
    save
        Write the certified network to this .safetensors file.
    out
        Write a report (.html) or all numbers (.json) to this file.
    """
    from taskscope import neural
    from taskscope.cli import arrays
    from taskscope.data.tasks.loading import load_tasks
    from taskscope.neural.curvature.bounds import certification

    flags = flags or NetworkFlags()
    check_out(out, data, flags.weights, initial, suffixes=(".html", ".json"))
    check_out(save, data, flags.weights, initial, suffixes=(".safetensors",))
    build, hidden, seed = flags.builder(initial), flags.hidden or [100], flags.seed
    if label is None and not arrays.holds_arrays(data):
        raise InputError("Name the column of classes with --label.")
    methods = tuple(dict.fromkeys(method or ["analytical"]))
    columns: dict[str, Any] = {"label": label, "group": group, "ignore": ignore or [], "kind": kind}
    options: dict[str, Any] = {"confidence": confidence, "attempts": attempts, "steps": steps}
    options |= {"draws": draws, "device": flags.device, "seed": seed}

    if build is None and not arrays.holds_arrays(data):
        settings = certification.Settings(
            methods=methods, pretrain=pretrain is not False, **options
        )
        if prior_share is None:
            prior_share = 0.5 if settings.pretrain else 1 / 12
        tasks = load_tasks(data, **columns, **o.keywords(reading))
        found = certification.certify_table(
            tasks, settings, hidden=hidden, prior_share=prior_share, repeats=repeats
        )
    else:
        if arrays.holds_arrays(data):
            X, y, groups, notices = arrays.read_arrays(data, label=label or "y", group=group)
        else:
            X, y, groups, notices = arrays.read_plain_table(data, columns, o.keywords(reading))
        assert y is not None
        warn(notices)
        y = y.astype(int) if y.dtype.kind == "f" and not (y % 1).any() else y
        options |= {"method": methods, "pretrain": bool(pretrain), "standardize": standardize}
        options |= {"prior_share": prior_share, "group": groups, "repeats": repeats}
        if build is None:
            X = arrays.as_measurements(X)
            found = certification.certify_perceptron(X, y, hidden=hidden, **options)
        else:
            start = build if initial is None else load_network(build, initial, seed)
            network = load_network(build, flags.weights, seed)
            options |= {"initial": start, "independent": independent}
            found = neural.certify(network, (X, y), **options)

    if save is not None:
        found.save(save)
    emit(found, out, json)
    if save is not None:
        tell(f"Wrote {save}")
