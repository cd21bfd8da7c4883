"""From a model and its data to a certificate; or for the command, from arrays or a table."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from torch import nn

from taskscope.core.arrays import Array
from taskscope.core.checks import among, choice, number
from taskscope.core.errors import InputError, Notice, listing
from taskscope.core.plain import plain
from taskscope.data.encoding.matrix import MatrixEncoder
from taskscope.data.tasks import TaskSet
from taskscope.neural.curvature.bounds import fitting, prior
from taskscope.neural.curvature.bounds.arithmetic import Terms
from taskscope.neural.curvature.bounds.certificate import Certificate, rounded_up
from taskscope.neural.curvature.bounds.posterior import Posterior, fisher_eigenvalues, sampled_error
from taskscope.neural.curvature.bounds.sample import (
    Repeats,
    Rows,
    Sample,
    draw_sample,
    gather,
    note_attempt,
    refuse_fitted_scaling,
    split_rows,
)
from taskscope.neural.curvature.problem import (
    check_fixed_function,
    twice_differentiable,
    working_copy,
)
from taskscope.neural.training.batches import Data, as_batches, fingerprint, to_device
from taskscope.neural.training.context import Device, float_type, resolve_device, seeded
from taskscope.neural.training.losses import measure_norms, share_right
from taskscope.neural.training.networks import perceptron
from taskscope.neural.training.optimizers import in_steps
from taskscope.neural.training.weights import private_copy, trainable
from taskscope.theory.spectra.inputs import sloppiness

Method = Literal["analytical", "axes", "initial_fisher", "current_curvature", "fisher_prior"]

_LOCAL_DRAWS, _WHOLE_DRAWS = 200_000, 5_000
_FIT, _FINAL = 1, 2  # streams of random numbers: the final draws share none with the search


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `certify` that do not concern the rows, checked."""

    methods: tuple[str, ...] = ("analytical",)
    confidence: float = 0.95
    attempts: int = 20
    independent: bool = False
    pretrain: bool = False
    standardize: bool = False
    steps: int | None = None
    draws: int | None = None
    device: Device = None
    seed: int = 0

    def __post_init__(self) -> None:
        for method in self.methods or [""]:
            choice("method", method, get_args(Method))
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, not {self.confidence}.")
        for name, least in (("attempts", 1), ("steps", 0), ("draws", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None:
                number(name, value, low=least)


@torch.inference_mode(False)
def certify(
    model: nn.Module,
    data: Data,
    *,
    method: Method | Sequence[Method] = "analytical",
    confidence: float = 0.95,
    attempts: int = 20,
    initial: prior.Initial = None,
    independent: bool = False,
    pretrain: bool = False,
    standardize: bool = False,
    prior_share: float | None = None,
    prior_data: Data | None = None,
    group: Any = None,
    repeats: Repeats = "refuse",
    steps: int | None = None,
    epochs: int | None = None,
    draws: int | None = None,
    device: Device = None,
    seed: int = 0,
) -> Certificate:
    """Bound the true error of a randomized copy of a classifier, from its training data alone.

    The prior is centered on the architecture's weights before training. Training goes on from the
    weights of `model` if they descend from that center, and otherwise starts at it. `model` itself
    is not changed: predict with the certificate. A plain holdout bound on the same rows comes with
    it, and `recommendation` says which of the two to quote.

    With posterior Q, prior P, n rows and Q's error q on them, the bound is kl^-1(q, (KL(Q || P) +
    log(2 sqrt(n) / delta)) / n) (Maurer, 2004), with further terms for sampling q and choosing P. Q
    is from Yang, Mao and Chaudhari (arXiv 2110.14163).

    Parameters
    ----------
    data
        (X, y), a Dataset or a DataLoader, with integer labels and without augmentation.
    method
        "analytical" takes the posterior's variances from the Fisher in closed form. The others
        optimize a posterior that is diagonal along the weight "axes", or in the eigenvectors of the
        "initial_fisher" or of the "current_curvature"; "fisher_prior" also shapes the prior by the
        Fisher of rows that are set aside. Of several, the best is returned.
    attempts
        How many certificates on these rows you may choose among, over all seeds, architectures and
        methods. The bound pays log(attempts), and this process refuses to make more.
    initial
        The center. By default every layer is reset after `torch.manual_seed(seed)`. Or give a
        function that builds the network, or a module or state dict from before training.
    independent
        Your word that the tensors which we cannot draw ourselves (stored or pretrained weights,
        constant buffers) owe nothing to these rows.
    pretrain
        Train the center on the rows that are set aside. Much tighter on small data sets.
    standardize
        Scale the inputs by the rows that are set aside.
    prior_share, prior_data
        The share of rows to set aside, or other rows to use. By default a half with `pretrain`, a
        twelfth if anything else needs them, and otherwise none.
    group
        A name for each row, in the order of `data`. Rows of one group, such as a person's or an
        image's augmented copies, are dependent, so one of them is counted.
    repeats
        What equal rows are: a reason to "refuse", copies to "merge", or separate cases to "keep".
    steps, epochs
        Of training and of optimization. 0 keeps the weights of `model` as the posterior's mean.
    draws
        For estimating the randomized network's error on the counted rows.

    Examples
    --------
    >>> from torch import nn
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> data = X, (X[:, 0] > 0).astype(int)
    >>> ts.neural.certify(nn.Linear(3, 2), data, steps=20, draws=1000).rows
    200
    """
    methods = tuple(dict.fromkeys([method] if isinstance(method, str) else method))
    settings = among(Settings, locals())
    if prior_share is not None and prior_data is not None:
        raise InputError("Give prior_share or prior_data, not both.")
    if group is not None and (prior_data is not None or not isinstance(data, tuple)):
        raise InputError("With group, give all rows as one pair (X, y), and no prior_data.")
    given = working_copy(model, "cpu")
    settings = dataclasses.replace(settings, device=resolve_device(device, model))
    center, unverified = prior.initial_network(model, initial, independent=independent, seed=seed)
    if prior_share is None:
        shaped = standardize or "fisher_prior" in settings.methods or prior.unmeasured_norms(center)
        prior_share = 0.5 if pretrain else 1 / 12 if shaped else None
    with seeded(seed):
        rows = gather(data, float_type(given))
        aside = None if prior_data is None else gather(prior_data, float_type(given))
        sample = draw_sample(rows, aside, prior_share, group, repeats, seed)
    if epochs is not None:
        per_epoch = len(sample.counted[1]) / fitting.BATCH_ROWS
        settings = dataclasses.replace(settings, steps=in_steps(epochs, steps, per_epoch, 0))
    word = f"On your word, {listing(unverified)} owe nothing to these rows."
    return certify_sample(given, center, sample, settings, [word] if unverified else [])


def certify_sample(
    given: nn.Module, center: nn.Module, sample: Sample, settings: Settings, assumed: list[str]
) -> Certificate:
    """Both networks are private copies in evaluation mode, and `center` has seen no rows."""
    place, rows, seed = resolve_device(settings.device), len(sample.counted[1]), settings.seed
    attempt = _attempt_names(given, center, sample, settings)
    note_attempt(sample, attempt, settings.attempts, record=False)
    with seeded(seed, _FIT, device=place), twice_differentiable(center):
        center.to(place, float_type(given))
        center, start, notices = _center_and_start(given.to(place), center, sample, settings)
        # By default, about a hundred passes over a small data set.
        steps = min(max(rows // 2, 300), 1500) if settings.steps is None else settings.steps
        terms = Terms(rows, settings.confidence, settings.attempts)
        setup = fitting.Setup(center, sample.counted, sample.prior, terms, steps, seed)
        posteriors = fitting.fit(setup, start, settings.methods)
        figures = {name: _evaluate(setup, q, settings) for name, q in posteriors.items()}
        best = min(figures, key=lambda name: figures[name]["bound"])
        mean = posteriors[best].network(noisy=False)
        curvature = fisher_eigenvalues(posteriors[best], mean, sample.counted)
        delta = (1 - settings.confidence) / settings.attempts
        ordinary = prior.holdout(center, sample, delta=delta, steps=steps or 300, seed=seed)
    note_attempt(sample, attempt, settings.attempts, record=True)

    baseline = _baseline_error(sample.counted)
    if figures[best]["bound"] >= baseline:
        message = (
            f"The bound of {rounded_up(figures[best]['bound'])} is true but no better than always "
            f"answering the commonest class, which errs on {baseline:.1%}. More rows"
            f"{'' if settings.pretrain else ', pretrain'} or a smaller network may help."
        )
        notices.append(Notice("uninformative", None, message))
    return Certificate(
        **figures[best],
        **ordinary,
        confidence=settings.confidence,
        method=best,
        bounds={name: figure["bound"] for name, figure in figures.items()},
        rows=rows,
        prior_rows=0 if sample.prior is None else len(sample.prior[1]),
        attempts=settings.attempts,
        mean_error=1 - share_right(mean, *sample.counted),
        baseline_error=baseline,
        sloppiness=sloppiness(curvature, rows=rows, precision=figures[best]["precision"]),
        assumptions=(*_assumptions(settings), *assumed),
        warnings=(*sample.notices, *notices),
        _posterior=posteriors[best].cpu(),
    )


def _center_and_start(
    given: nn.Module, center: nn.Module, sample: Sample, settings: Settings
) -> tuple[nn.Module, nn.Module, list[Notice]]:
    """The prior's mean, which sees only the prior's rows, and where the posterior's begins."""
    # A frozen weight stays fixed only if it is the prior's own.
    for weight, theirs in zip(center.parameters(), given.parameters(), strict=True):
        learned = theirs.requires_grad or not torch.equal(weight, theirs)
        if learned and not weight.requires_grad:  # its memory may be the user's
            weight.data = weight.detach().clone()
        weight.requires_grad_(learned and weight.is_floating_point())
    trainable(center)  # or it is refused
    untouched = all(map(torch.equal, center.parameters(), given.parameters()))
    related = not settings.pretrain and prior.descends_from(given, center)
    place = resolve_device(None, center)
    if settings.standardize:
        assert sample.prior is not None
        scaling = prior.Standardize.fit(sample.prior[0]).to(place)
        center, given = (nn.Sequential(scaling, network).eval() for network in (center, given))
    for network in (center, given):
        check_fixed_function(network, to_device(sample.counted[0][:16], place, float_type(given)))
    baseline, rows = _baseline_error(sample.counted), len(sample.counted[1])
    trained = 1 - share_right(given, *sample.counted) < baseline - 3 * math.sqrt(baseline / rows)
    if sample.prior is not None:
        if settings.pretrain:
            prior.pretrain(center, sample.prior, steps=settings.steps or 3000, seed=settings.seed)
        measure_norms(center, prior.unmeasured_norms(center), as_batches(sample.prior[:1], 512))

    start, notices = private_copy(center), []
    if not untouched and (related or settings.steps == 0):
        prior.adopt_weights(start, given)
    if trained and not (untouched or related):
        outcome = "the bound is loose" if settings.steps == 0 else "a new network was trained"
        message = (
            f"The model's weights do not descend from the prior's center, so {outcome}. To build "
            "on them, give the seed that the model was built with or its first weights as initial, "
            "and do not pretrain."
        )
        notices.append(Notice("unrelated_weights", None, message))
    return center, start, notices


def _evaluate(setup: fitting.Setup, posterior: Posterior, settings: Settings) -> dict[str, Any]:
    """Fix the posterior, and only then draw from it."""
    kl, penalty = posterior.settle_on_grids()
    if not math.isfinite(kl):
        raise InputError("The KL is not finite. Scale the inputs, and check the model's weights.")
    wanted = settings.draws or (_LOCAL_DRAWS if posterior.local else _WHOLE_DRAWS)
    with seeded(settings.seed, _FINAL, device=posterior.log_precision.device):
        error, draws = sampled_error(posterior, setup.counted, wanted)
    ceiling, bound = setup.terms.bound(error, draws, kl + penalty)
    return {
        "bound": bound,
        "kl": kl,
        "grid_penalty": penalty,
        "precision": math.exp(posterior.log_precision.item()),
        "draws": draws,
        "sampled_error": error,
        "train_error": ceiling,
    }


def _baseline_error(rows: Rows) -> float:
    return 1 - int(torch.bincount(rows[1]).max()) / len(rows[1])


def _attempt_names(
    given: nn.Module, center: nn.Module, sample: Sample, settings: Settings
) -> list[bytes]:
    """For each method, a hash of all that could make its certificate differ from another."""
    alike = dataclasses.replace(settings, methods=("axes",), attempts=1, confidence=0.5)
    tensors = [*given.parameters(), *center.parameters(), sample.counted[0][:64]]
    digest = fingerprint(tensors, alike, str(given), len(sample.counted[1]))
    return [f"{digest} {method}".encode() for method in settings.methods]


def _assumptions(settings: Settings) -> list[str]:
    return [
        "The counted rows were drawn independently from one source, and none is an altered copy "
        "of another.",
        "No feature was computed, chosen or scaled by looking at the counted rows.",
        f"This certificate was chosen from at most {settings.attempts:,} on these rows, and no "
        "architecture or starting point was designed around them.",
    ]


def certify_perceptron(X: Array, y: Array, *, hidden: Sequence[int], **options: Any) -> Certificate:
    """`certify` for arrays, whose saved certificate needs no model to be loaded."""
    widths = [math.prod(X.shape[1:]), *hidden, max(int(y.max()) + 1, 2)]
    model = perceptron(widths[0], widths[-1], hidden=hidden)
    return dataclasses.replace(certify(model, (X, y), **options), _recipe={"widths": widths})


def certify_table(
    tasks: TaskSet, settings: Settings, *, hidden: list[int], prior_share: float, repeats: Repeats
) -> Certificate:
    """The table's levels, words, scales and fill-ins are learned from the prior's rows alone."""
    task = tasks.target
    if task.kind != "classification" or len(tasks.classes) < 2:
        raise InputError(
            f"A certificate bounds the share of wrong classes, but {tasks.label!r} holds "
            f"{'measurements' if task.kind == 'regression' else 'one class'}. Name a column of "
            "classes, or if these are classes, set kind to classification."
        )
    hashes = pd.util.hash_pandas_object(task.features, index=False).to_numpy()
    keys = hashes ^ task.labels.astype(np.uint64)
    aside, counted, notices = split_rows(keys, prior_share, task.groups, repeats, settings.seed)
    numbers = task.features.select_dtypes("number").dropna(axis=1)
    if numbers.shape[1]:
        refuse_fitted_scaling(torch.tensor(numbers.to_numpy(float)))

    encoder = MatrixEncoder.fit(tasks, aside)
    X = torch.tensor(encoder.target_matrix(tasks), dtype=torch.float32)
    y = torch.tensor(task.labels).long()
    digest = hashlib.sha256(np.sort(keys).tobytes()).digest()
    remarks = (*tasks.warnings, *notices)
    sample = Sample((X[counted], y[counted]), (X[aside], y[aside]), remarks, digest)
    widths = [X.shape[1], *hidden, len(tasks.classes)]
    center = perceptron(widths[0], widths[-1], hidden=hidden, seed=settings.seed).eval()
    fixed = "The table's columns, their types and its classes were not chosen by these rows."
    found = certify_sample(copy.deepcopy(center), center, sample, settings, [fixed])
    recipe = {"widths": widths, "classes": plain(tasks.classes), "encoder": encoder.state()}
    return dataclasses.replace(found, _recipe=recipe)
