"""The fields of a result that a shareable folder may show. All others stay out."""

from collections.abc import Collection, Iterable
from dataclasses import MISSING, fields, replace
from typing import Any, TypeVar

import numpy as np

from taskscope.advice.card.building import CardEvidence
from taskscope.advice.card.metrics import apart, coarse_roc
from taskscope.advice.card.result import ModelCard
from taskscope.advice.decision.advice import Advice
from taskscope.advice.decision.building import recommend
from taskscope.advice.disclosure.cells import Cells, coarse, is_code
from taskscope.advice.disclosure.check import release
from taskscope.advice.disclosure.labels import check_labels, check_tasks, passes, sites
from taskscope.advice.survey.result import Survey
from taskscope.advice.survey.structure import with_structure
from taskscope.core.blas import one_blas_thread
from taskscope.core.checks import count
from taskscope.core.errors import InputError, Notice, counted
from taskscope.core.seeds import child
from taskscope.core.verdicts import Interval
from taskscope.model.intervals import LEVELS, ErrorQuantiles
from taskscope.model.model import AveragedModel, Model
from taskscope.model.posterior import Promise
from taskscope.model.storage.model_file import CANNOT_STORE, can_store
from taskscope.model.summaries.statement import SHAREABLE

_Result = TypeVar("_Result")
_COSTLY = 1.05

# Each of these is a setting, or rests on all labeled rows of the target or of one source.
_ADVICE = """
    recommendation target label kind metric confidence margin rows scores gain worth uses_sources
    confirmed sources clusters mixture curves
"""
_SOURCES = """
    rows action verdict chance weight weight_low weight_high worth labels_needed gain low high
    pooled_gain pooled_low pooled_high added_gain added_low added_high
"""
_CARD = "metrics calibration positive importance importance_metric"
_ERRORS = "power floor nonnegative whole shares size steady"
_FORECAST = "metric confidence margin target"
_OPTIONS = """
    label task target kind exposure trials event event_value competing entry horizon row_weight
    frequency unlabeled group time ignore auxiliary metric confidence margin forecast
"""
_EVENTS = ("event", "event_value", "competing")
_SURVEY = "label metric confidence margin"
_PAIRS = "gains low high chance reversed distances"
_TASKS = "rows error alone advised gain low high"
_KEYS = f"{_ADVICE} format warnings notes forecast card provenance"

_TOLD = (
    f"{SHAREABLE}: it holds nothing of fewer than {{}} {{}}, and no message about the "
    "data. The figures are those of the full model."
)
# No message is copied, since any may quote a cell or a row's number.
_WARNINGS = {
    "effect_differs": "This source's labels follow another rule than the target's.",
    "few_labels": "The target has few labels, so all figures are rough.",
    "label_leak": "Some columns all but give the label away, so every score may be too good.",
    "model_not_saved": CANNOT_STORE,
    "no_signal": "This source's labels could not be predicted.",
    "no_skill": "On held-out rows the model does not clearly beat one that ignores every column.",
    "offset": "This source's labels have another level than the target's.",
    "overlap": "This source shares rows with the target.",
    "reversed": "This source's labels run against the target's.",
    "unconfirmed": "The target has too few labels to confirm this advice.",
    "units": "This source may have a column in other units.",
}


def declared(advice: Advice, min_rows: int) -> tuple[Advice, dict[str, Any]]:
    """The advice with only what is declared and a model that may be handed on, and its JSON."""
    if advice._evidence is None or (cohort := advice._evidence.cohort) is None:
        raise InputError("This advice has no rows to check. Ask for it again, and save that.")
    cells = Cells(cohort, count("min_rows", min_rows, low=2))
    if not advice.confirmed:
        check_tasks(cells)
    model, loss, classes = _model(advice.model, advice._evidence, cells)
    same_classes = classes == len(advice.model._classes)
    target = cohort.tasks[0]
    carded = same_classes and (not len(target.labels) or passes([target], model, cells))
    origin = _origin(advice.provenance, same_classes)
    small = [name for name, people in cohort.sizes.items() if people < min_rows]
    cost = f"On held-out rows, the model saved here has {loss} times the full one's squared error."
    costly = (Notice("shareable", None, cost),) * (loss > _COSTLY)
    told = _TOLD.format(min_rows, cohort.unit) + f" {cost}" * (loss <= _COSTLY)
    told += " Smaller sources are not listed." * bool(small)
    told += " The target has too few people of some class or event for a card." * (not carded)
    sources = advice.sources.drop(index=small)
    clusters = advice.clusters.filter(["sources", *_SOURCES.split()])
    if len(clusters):
        clusters = clusters[clusters["sources"].map(set(small).isdisjoint)]
    shown = _only(
        advice,
        _ADVICE,
        model=replace(model, provenance=origin) if model is not advice.model else model,
        sources=sources.filter(_SOURCES.split()),
        clusters=clusters,
        mixture=advice.mixture.drop(small, errors="ignore"),
        curves=advice.curves.drop(index=small, errors="ignore"),
        forecast=advice.forecast and _only(advice.forecast, _FORECAST, caveats=()),
        warnings=costly + _reworded(advice.warnings, [advice.target, *sources.index]),
        notes=(Notice("shareable", None, told),),
        provenance=origin,
    )
    if small:
        gain = Interval(*advice.gain)
        said = recommend(advice.target, sources, gain, confirmed=advice.confirmed)
        shown = replace(shown, recommendation=said if len(sources) else "No source is listed.")
    whole = advice.card if carded else None
    card = whole and _card(whole, advice.model, Cells(replace(cohort, tasks=(target,)), min_rows))
    vars(shown).update({"card": card, "_metrics": card.metrics} if card else {})
    content = {key: value for key, value in shown.to_dict().items() if key in _KEYS.split()}
    if card:
        content["card"]["roc"] = card.roc.to_dict("records")
    return shown, content | {"shift": None}


def declared_survey(survey: Survey, min_rows: int) -> Survey:
    """Of the tasks whose labels pass the check. The model takes any other for a new site."""
    if survey._cohort is None or len(survey._cohort.tasks) < 2:
        raise InputError("This survey has no rows to check. Run it again, and save that.")
    cells, full = Cells(survey._cohort, count("min_rows", min_rows, low=2)), survey.model
    if len(names := survey.tasks.index.intersection(list(sites(full, cells)), sort=False)):
        check_tasks(cells)
    if len(names) < 2:
        raise InputError(
            f"A shareable survey needs two tasks with {min_rows} people, also for each class or "
            f"event, among the {len(cells.cohort.people):,} rows checked, and one more to hide any "
            "smaller among. Leave out small tasks, lower min_rows=, or summarize all as one table."
        )
    origin = full.provenance or {}
    with one_blas_thread():
        model = release(full, (), cells, child(origin["seed"], "release"))
    model._errors = full._errors and _errors(full._errors, cells)
    model._promise = full._promise and _promise(full._promise, full, model)
    model.provenance = _origin(origin, model._classes == full._classes)
    told = _TOLD.format(min_rows, cells.cohort.unit)
    if fewer := len(survey.tasks) - len(names):
        told += f" To hide small groups, it takes {counted(fewer, 'task')} for new sites."
    shown = _only(
        survey,
        _SURVEY,
        **{key: getattr(survey, key).loc[list(names), list(names)] for key in _PAIRS.split()},
        model=model,
        tasks=survey.tasks.loc[names, _TASKS.split()],
        validation=survey.validation.of_tasks(names, survey.confidence),
        warnings=_reworded(survey.warnings, names),
        notes=(Notice("shareable", None, told),),
    )
    return with_structure(shown)


def _errors(errors: ErrorQuantiles, cells: Cells, loss: float = 1.0) -> ErrorQuantiles:
    """Quantiles with `min_rows` people on either side, and beyond them an exponential tail with the
    mean of the largest errors. They are widened as far as imitating has raised the `loss`."""
    cells.allows("quantiles", cells.min_rows)
    last = 1 - cells.min_rows / cells.cohort.count(slice(len(cells.cohort.labels) or None))
    knots = np.r_[0, LEVELS[(1 - last <= LEVELS) & (last > LEVELS)], last]
    heights = errors._at(knots)
    beyond = last + (1 - last) * (np.arange(200) + 0.5) / 200
    excess = errors._at(beyond).mean() - heights[-1]
    tail = excess * np.log(np.maximum((1 - last) / (1 - LEVELS), 1))
    quantiles = (np.interp(LEVELS, knots, heights) + tail) * np.sqrt(max(loss, 1))
    return _only(errors, _ERRORS, quantiles=quantiles)


def _promise(promise: Promise, full: AveragedModel, model: AveragedModel) -> Promise:
    """Each site's loss, raised as far as imitating has raised its noise; and no column's mean."""
    places = [*map(full._encoder.tasks.index, model._encoder.tasks), -1]
    own, more = promise.take(np.array(places)), np.ones(len(places))
    for k, name in enumerate(model._encoder.tasks):
        more[k] = model._predictor.tasks[name].dispersion / full._predictor.tasks[name].dispersion
    # The new site's may be a small site's.
    highs = np.r_[own.highs[:-1], max(coarse(own.highs[-1]), own.losses[-1])]
    unknown = np.full((len(places), 2 * len(model._encoder.columns)), np.nan)
    figures = more * own.losses, more * highs, own.rows, unknown, unknown, coarse(own.sizes)
    return Promise(own.metric, *figures)


def _origin(provenance: dict[str, Any], same_classes: bool) -> dict[str, Any]:
    """A hash of the inputs would confirm a guess at one label, and `order` may name a rare one."""
    names = _OPTIONS.split() + ["order", "positive"] * same_classes
    options = {k: v for k, v in provenance["options"].items() if k in names}
    for causes in map(options.get, ("event_value", "competing")):  # counted together, not singly
        if isinstance(causes, list) and len(causes) > 1 and not all(map(is_code, causes)):
            options = {k: v for k, v in options.items() if k not in _EVENTS}
    return {k: provenance[k] for k in ("version", "seed")} | {"options": options, "inputs": {}}


def _model(model: Model, evidence: CardEvidence, cells: Cells) -> tuple[Model, float, int]:
    """With its held-out squared error over the full one's, or NaN, and the classes that pass."""
    if not (isinstance(model, AveragedModel) and can_store(model)):  # it is not saved
        check_labels(cells, bool(model._classes))
        return model, np.nan, len(cells.classes(len(model._classes)))
    with one_blas_thread():
        seed = child(evidence.seed, "release")
        model = release(model, evidence.fold_models, cells, seed, evidence.borrowed)
    loss = (model._disclosure or {})["loss"]
    if errors := evidence.rows and replace(evidence.rows, table=None).errors():
        model._errors = _errors(errors, cells, loss)
    return model, loss if evidence.fold_models else np.nan, len(model._classes)


def _card(card: ModelCard, model: Model, own: Cells) -> ModelCard:
    """Any bin, step between thresholds or column rests on enough of the target's `own` people."""
    rows = own.min_rows * int(np.bincount(own.cohort.people).max(initial=1))
    counts = own.features(model._encoder.schema).count()
    parts = {"importance": card.importance.drop(counts.index[counts == 0], errors="ignore")}
    if len(bins := card.reliability) and bins["rows"].min() >= rows and "time" not in bins:
        parts["reliability"] = bins.filter(["rows", "predicted", "observed", "low", "high"])
    if len(card.roc):
        levels = card.thresholds.index.to_numpy()[::-1]
        kept = levels[apart(card.roc, levels, rows)]
        parts["roc"] = coarse_roc(card.roc, rows, kept)
        parts["thresholds"] = card.thresholds.loc[kept[::-1]]
    return _only(card, _CARD, **parts)


def _only(result: _Result, names: str, **given: Any) -> _Result:
    """With the fields of these `names` and those `given`. Any other has its default, or None."""
    every = fields(result)  # type: ignore[arg-type]
    blank = {one.name: None for one in every if one.default is one.default_factory is MISSING}
    return type(result)(**blank | {name: getattr(result, name) for name in names.split()} | given)


def _reworded(warnings: Iterable[Notice], listed: Collection[str]) -> tuple[Notice, ...]:
    """Of those that are about a task that is `listed`, or about none."""
    other = "The full result has the warning {!r}, whose text may quote the data."
    found = (
        Notice(one.code, one.source, _WARNINGS.get(one.code, other.format(one.code)))
        for one in warnings
        if one.source is None or one.source in listed
    )
    return tuple(dict.fromkeys(found))
