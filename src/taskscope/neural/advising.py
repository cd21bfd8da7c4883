"""`advise` for networks: which sources help, and how much of each to train on.

There is one road. A `Runs` trains on any mixture, a `Search` spends the budget on it, and
`advise_mixture` turns the held-out losses into advice.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from taskscope.advice.card.building import CardEvidence
from taskscope.advice.card.provenance import provenance
from taskscope.advice.decision.building import recommend
from taskscope.advice.decision.curves import LearningCurve
from taskscope.advice.decision.tables import CLUSTER_COLUMNS, SOURCE_COLUMNS, labels_needed, worth
from taskscope.core.arrays import Array, Mask
from taskscope.core.checks import among, check_settings, count
from taskscope.core.errors import InputError, Notice, listing, notices
from taskscope.core.verdicts import Interval, decide, verdict
from taskscope.neural.mixtures.heads import HeadRuns
from taskscope.neural.mixtures.result import MixtureAdvice
from taskscope.neural.mixtures.runs import MixtureRuns
from taskscope.neural.mixtures.search import (
    FEWEST_RUNS,
    Halved,
    Runs,
    Search,
    feasible,
    mixtures_of,
    weights_of,
)
from taskscope.neural.sharing.recipe import Recipe, named_tasks, read_tasks
from taskscope.neural.training.context import Device, File
from taskscope.neural.training.heads import Trunk
from taskscope.neural.training.losses import Loss
from taskscope.neural.training.optimizers import Training
from taskscope.neural.training.weights import Buildable

_EPOCHS, _FOLDS = 50, 5
# Left out of the provenance's options: data, code, and where the work is done.
_NOT_OPTIONS = {
    *("target", "sources", "validation", "group"),
    *("model", "trunk", "loss", "tokenizer"),
    *("checkpoint", "device", "seed"),
}
_GAIN, _POOLED = ("gain", "low", "high"), ("pooled_gain", "pooled_low", "pooled_high")
_CURVE_WEIGHTS = np.array([0, 0.01, 0.03, 0.1, 0.3, 1])
_NOT_IN_CARD = (
    "A search over mixtures keeps each held-out row's loss and not its prediction, so the card has "
    "that loss alone, and `held_out` is empty. A trunk without runs= gives metrics and calibration."
)


def advise(
    target: Any,
    sources: Any = (),
    /,
    *,
    model: Buildable | None = None,
    trunk: Trunk = None,
    loss: Loss | None = None,
    tokenizer: Any = None,
    runs: int | None = None,
    validation: Any = None,
    project: bool = False,
    align: str | None = None,
    folds: int = _FOLDS,
    group: Any = None,
    metric: str | None = None,
    confidence: float = 0.95,
    margin: float = 0.01,
    name: str = "target",
    label: str = "label",
    kind: str | Mapping[str, str] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float = 0.1,
    checkpoint: File = None,
    seed: int = 0,
    device: Device = None,
) -> MixtureAdvice:
    """Say which sources help a network on the target, how to mix them, and train it that way.

    The expected time is printed on stderr first. After a run with each source, a `MixtureSearch`
    proposes the mixtures. With `model`, the result's `dataset` and `training_arguments` let Hugging
    Face's Trainer repeat the final run.

    Each run of a `model` is AdamW with linear warm-up and decay, from the same weights and in the
    same order of rows. The first runs are the target alone, all rows pooled, and each source at up
    to half of the rows. The search leaves out sources that clearly hurt, and no source row is seen
    more often than a target row. The held-out rows are then halved at random many times: one half
    chooses a run and a stopping step, and the other scores it, which gives gains and intervals. The
    advice is the mean choice among the sources that are expected to gain.

    Parameters
    ----------
    target, sources
        Each task is (X, y), a Dataset or a DataLoader. Sources come in a dict by name or a list.
    model
        A network, or a function that builds one, which all tasks share whole. Labels must then
        mean the same in all. It is copied, and the trained copy is `advice.model.module`.
    trunk
        Instead, a network without a head: each task gets its own. With neither, a small trunk.
    loss
        With `model`: (model, batch) -> mean loss. By default the model's own; else cross-entropy
        for integer labels, and squared error for others.
    tokenizer
        For a language model's rows of text, such as `prompt` and `completion`. By default its own.
    runs
        The most trainings to make, the final one included; at least 4. With `model` the default
        is 2 x sources + 4. With `trunk` it is to cross-validate each source at three weights, in
        up to folds x (4 x sources + 3) + 1 runs.
    validation
        With `model`: the share of the target to score the runs on, by default a quarter and at
        most 1,000 rows; or further rows of the target.
    folds
        With `trunk`: the parts of the target, each of which is held out once; with `runs`, one is.
    project, align, kind
        With `trunk`: as in `train_shared`, but for align="auto".
    group
        A group, such as a person, for each target row; or such arrays in a dict by task. A group
        is held out of all tasks at once. So are rows with equal inputs.
    metric, confidence, margin
        As in `taskscope.advise`. `metric` is for `trunk`.
    name, label
        What the report calls the target and its label.
    epochs, steps, batch_size, lr, weight_decay
        Of AdamW in each run, which stops where the held-out loss is least. By default 200 steps of
        at most 32 rows with `model`, and 50 passes over the target with `trunk`. The rate is 0.002,
        and less for a large pretrained network.
    checkpoint
        A safetensors file that keeps each finished run. The same call resumes from it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> advice = ts.neural.advise((X[::5], y[::5]), {"more": (X[1::5], y[1::5])}, runs=4, epochs=3)
    >>> advice.mixture.index.tolist()
    ['target', 'more']
    """
    origin = provenance(
        seed, {key: one for key, one in locals().items() if key not in _NOT_OPTIONS}
    )
    check_settings(confidence=confidence, margin=margin, seed=seed, jobs=None)
    training = among(Training, locals())
    whole = {"loss": loss, "tokenizer": tokenizer, "validation": validation}
    budget = None if runs is None else count("runs", runs, low=FEWEST_RUNS)
    if model is not None:
        headed: dict[str, Any] = {"trunk": trunk, "project": project or None, "align": align}
        headed |= {"kind": kind, "metric": metric, "folds": None if folds == _FOLDS else folds}
        _refuse("is for a trunk with a head per task, and model= shares the whole network", headed)
        made: Runs = MixtureRuns(
            named_tasks(target, sources, name), model, training, group, **whole
        )
    else:
        _refuse("needs a whole network, given as model", whole)
        tasks = read_tasks(named_tasks(target, sources, name), kind, seed)
        recipe = Recipe.of(tasks, training, _EPOCHS, trunk=trunk, project=project, align=align)
        folds = count("folds", folds, low=2)
        made = HeadRuns(recipe, tasks, training, group, folds, metric, thorough=runs is None)
    budget = (budget or made.default_budget()) if len(made.names) > 1 else 2
    made.announce(budget)
    fields = {"label": str(label), "provenance": origin | {"inputs": made.hashes}}
    return advise_mixture(made, budget, confidence=confidence, margin=margin, seed=seed, **fields)


def _refuse(reason: str, given: Mapping[str, object]) -> None:
    for keyword, value in given.items():
        if value is not None:
            raise InputError(f"{keyword} {reason}. Leave it out.")


class Choice(NamedTuple):
    """The advised mixture and stopping step, and the choices that they average."""

    mixture: Array  # (tasks,)
    stop: int
    picks: Array  # (splits, tasks): the mixture that each half chose
    halved: Halved


def advise_mixture(
    runs: Runs, budget: int, *, confidence: float, margin: float, seed: int, **fields: Any
) -> MixtureAdvice:
    """Search, train the chosen mixture on all rows, and say what is known of each source."""
    search = Search(runs, confidence, seed)
    search.spend(budget - 1)
    halves, alone, sizes, target = search.halves, search.halved[0], runs.sizes, runs.names[0]
    sources = judged(search, margin)
    choice = choose(search, runs, sources["kept"].to_numpy())
    weights, gain = weights_of(choice.mixture, sizes), halves.gain(choice.halved, alone)
    own, whole = (sources[list(names)].to_numpy() for names in (_GAIN, _POOLED))
    said = [
        decide(Interval(*one), Interval(*pooled), weight, False, margin=margin)
        for one, pooled, weight in zip(own, whole, weights, strict=True)
    ]
    actions, verdicts = np.array(said, dtype=str).reshape(-1, 2).T
    needed = labels_needed(own, whole, sizes[0], margin)
    curve = LearningCurve.typical(max(gain.value, np.nanmax(own[:, 0], initial=0)))
    rows = np.r_[sizes[1:] @ (weights > 0), sizes[1:]]
    worths = worth(curve, np.r_[gain.value, own[:, 0]], sizes[0], rows)
    sources = sources.assign(
        rows=sizes[1:],
        weight=weights,
        action=pd.array(actions, dtype="str"),
        verdict=pd.array(verdicts, dtype="str"),
        worth=worths[1:],
        labels_needed=np.where((verdicts == "unclear") & (own[:, 0] <= 1), needed, np.nan),
        **_interpolated(search, choice, sizes, confidence),
    )[SOURCE_COLUMNS]
    within = ~search.mixtures[:, choice.mixture == 0].any(axis=1)
    fields |= runs.final(choice.mixture, choice.stop, search.mixtures[within])
    fields["warnings"] = (*fields["warnings"], *_unsettled(sources, choice, runs))
    fields.setdefault("_evidence", CardEvidence(seed=seed, lacking=_NOT_IN_CARD))
    models = {"alone": alone, "pooled": halves.of(*runs.pooled()), "advised": choice.halved}
    index = pd.RangeIndex(1, len(search.mixtures) + 1, name="run")
    losses = [one.choosing.sum(axis=1) / runs.counts.sum() for one in search.losses]
    return MixtureAdvice(
        recommendation=recommend(target, sources, gain),
        target=target,
        kind=runs.kind,  # type: ignore[arg-type]
        metric=runs.metric,
        confidence=confidence,
        margin=margin,
        rows=int(sizes[0]),
        sources=sources,
        clusters=pd.DataFrame(columns=CLUSTER_COLUMNS),
        mixture=pd.Series(choice.mixture, pd.Index(runs.names, name="task"), name="share"),
        scores=pd.DataFrame(map(halves.score, models.values()), list(models)),
        gain=gain,
        worth=float(worths[0]),
        curves=_curves(search, sizes, sources.index),
        uses_sources=bool(weights.any()),
        sample_weight=np.repeat([1.0, *weights], sizes),
        runs=pd.DataFrame(search.mixtures, index, list(runs.names)),
        run_losses=pd.DataFrame(losses, index, pd.Index(runs.stops, name="step")),
        steps=choice.stop,
        held_out_rows=len(runs.counts),
        **fields,
    )


def judged(search: Search, margin: float) -> pd.DataFrame:
    """Each source's gain at its best share by itself, and at its largest.

    It is kept if it is expected to gain, and that is not negligible. One that had no run of its own
    has no gain, and is left to the search.
    """
    halves, alone, names, rows = search.halves, search.halved[0], list(search.sizes)[1:], []
    for own in np.eye(len(names), dtype=bool):
        if not len(places := search.of_only(own)):
            rows.append([*[np.nan] * 7, True])
            continue
        best, most = search.best_of(own), search.halved[places[search.mixtures[places, 0].argmin()]]
        gain, pooled = halves.gain(best, alone), halves.gain(most, alone)
        kept = gain.value > 0 and verdict(gain, gain, margin=margin) != "negligible"
        rows.append([*gain, *pooled, halves.chance(best, alone, margin), kept])
    index = pd.Index(names, name="source", dtype="str")
    table = pd.DataFrame(rows, index, [*_GAIN, *_POOLED, "chance", "kept"], float)
    return table.astype({"kept": bool})


def choose(search: Search, runs: Runs, kept: Mask) -> Choice:
    """The mean of the halves' best mixtures, and the geometric mean of their best stops.

    That is bagging (Breiman, 1996), which is steadier than the one best run. Each half judges a run
    by the surrogate's smoothing of its losses. The gain is that of choosing among all runs, since
    all rows had a say in which sources are `kept`.
    """
    mixture, picks, halved = search.mixtures[0], search.mixtures[:1], search.halved[0]
    if kept.any():
        allowed = np.flatnonzero(search.mixtures[:, 1:] @ ~kept == 0)
        logs = np.log(np.maximum([one.choosing for one in search.halved], 1e-12))
        smoothed = search.surrogate.smoothers(search.mixtures[allowed])[0] @ logs
        chosen = search.mixtures[allowed[smoothed.argmin(axis=0)]]
        mean = feasible(chosen.mean(axis=0), runs.sizes)
        if mean[1:].any():
            mixture, picks, halved = mean, chosen, Halved.best(search.halved)
    stops = runs.stops[halved.stop.astype(int)]
    return Choice(mixture, round(np.exp(np.log(stops).mean())), picks, halved)


def _interpolated(
    search: Search, choice: Choice, sizes: Array, confidence: float
) -> dict[str, Array]:
    """The columns that no single run measures: the range of weights, and what a source adds."""
    weights = weights_of(choice.mixture, sizes)
    low, high = np.quantile(weights_of(choice.picks, sizes), [0.1, 0.9], axis=0)
    added = np.zeros((3, len(weights)))
    if weights.any():
        without = mixtures_of(weights * (1 - np.eye(len(weights))), sizes)
        rise, variance = search.surrogate.posterior(without, choice.mixture[None])
        level = np.exp(search.surrogate.posterior(choice.mixture[None], search.mixtures[:1])[0])
        reach = ndtri((1 + confidence) / 2) * np.sqrt(variance)
        added = level * np.expm1([rise, rise - reach, rise + reach]) * (weights > 0)
    return {
        "weight_low": np.minimum(low, weights),
        "weight_high": np.maximum(high, weights),
        **dict(zip(("added_gain", "added_low", "added_high"), added, strict=True)),
    }


def _curves(search: Search, sizes: Array, names: pd.Index) -> pd.DataFrame:
    """The surrogate's loss with one source at each weight, over that of the target alone."""
    each = mixtures_of(np.eye(len(names))[:, None] * _CURVE_WEIGHTS[:, None], sizes)
    losses = [np.exp(search.surrogate.posterior(one, search.mixtures[:1])[0]) for one in each]
    return pd.DataFrame(losses, names, pd.Index(_CURVE_WEIGHTS, name="weight"))


def _unsettled(sources: pd.DataFrame, choice: Choice, runs: Runs) -> tuple[Notice, ...]:
    untried = sources["gain"].isna()
    unclear = (sources["verdict"] == "unclear") & ~untried
    texts = {
        "too_few_runs": untried.any()
        and f"The budget had no separate run for {listing(sources.index[untried])}, so their own "
        f"gains are unknown. That takes runs={len(sources) + 3} or more.",
        "unsettled": unclear.any()
        and f"{len(runs.counts):,} held-out rows could not settle whether these help: "
        f"{listing(sources.index[unclear])}. That takes more target rows, not more runs.",
        "still_improving": np.median(choice.halved.stop) == len(runs.stops) - 1
        and f"The held-out loss was least at the last step, {runs.stops[-1]:,}. Longer training or "
        "a higher lr may do better, and may favor another mixture.",
    }
    return notices(texts)
