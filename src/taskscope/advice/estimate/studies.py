"""Decide what each study can inform, and refuse those that cannot give an estimate."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from taskscope.advice.estimate import findings
from taskscope.advice.estimate.findings import BINOMIAL, NORMAL, POISSON, Finding, Rows, Study
from taskscope.advice.estimate.reading import Studies
from taskscope.core.errors import InputError, Notice, counted, listing

_ROWS_ALIKE_BY_NO_CHANCE = 20
_ESTIMATES = {"identity": "number", "logit": "share between 0 and 1", "log": "rate above 0"}


def fit_studies(read: Studies) -> dict[str, Study]:
    """Each study's findings. A target that gives none is an error, and a source a warning."""
    found, reason = {}, ""
    for name, given in read.named.items():
        try:
            found[name] = _fit(read, name, given)
        except InputError as error:
            if name == read.target or isinstance(given, pd.DataFrame):
                raise
            reason = str(error)
            read.notices.append(Notice("source_skipped", name, f"Left out: {reason}"))
    if not found:
        raise InputError(f"No study gives an estimate. {reason}".strip())
    counts = [one.own or one.level for one in found.values()]
    if all(one and one.size and not one.events for one in counts):
        raise InputError("No study has any event, so no rate can be estimated. Check label=.")
    return found


def _fit(read: Studies, name: str, given: Rows | pd.DataFrame) -> Study:
    family, is_target, target = read.family, name == read.target, read.named.get(read.target)
    # Sources without an effect are compared with the target's rows, at their covariates.
    target = target if isinstance(target, Rows) and (read.effect or read.covariates) else None
    if isinstance(given, pd.DataFrame):
        study, of_effect, adjusted = *_published(read, name, given), False
    else:
        of_effect = bool(read.effect and (is_target or given.treated.any()))
        _check(read, name, given, of_effect)
        adjusted = given.X.size > 0
        if of_effect:
            study = findings.regress(_corrected(read, name, given), target or given, family)
        elif target and (adjusted or given.survival) and not _is_one_sided(read, given):
            study = findings.regress(given, target, family)
            study = replace(study, own=findings.find_mean(given, family).own)
        else:
            study, adjusted = findings.find_mean(given, family), False
        study = replace(study, rows=float(given.people(family).sum()))
    if read.covariates and not adjusted:
        if is_target:
            raise InputError(f"{name!r} is a line, or has one outcome only. Leave out adjust=.")
        text = f"{name!r} could not be adjusted, so it is compared as it is."
        read.notices.append(Notice("unadjusted", name, text))
    if of_effect or not (target or read.effect):
        return study
    if not target:
        raise InputError(
            f"{name!r} has only controls, which inform an effect only beside a target's rows. "
            "For a prior of the controls, leave out effect=."
        )
    if is_target and study.own and study.level:
        # The target's covariates are a sample too, which leaves a part that no source informs.
        return replace(study, correlation=min(study.level.error / study.own.error, 1.0))
    return replace(study, own=None, level=study.level or study.own)


def _published(read: Studies, name: str, lines: pd.DataFrame) -> tuple[Study, bool]:
    """From one line, or one for each arm; and whether that is an effect. A ratio's standard error
    is that of its logarithm, as papers give it."""
    family, arms = read.family, lines["treated"].to_numpy()
    if sorted(np.nan_to_num(arms)) not in ([0], [0, 1]):
        raise InputError(f"{name!r} needs one line, or one for each arm. Name studies apart.")
    ratio = np.isnan(arms[0]) and family is not NORMAL
    given = lines[["estimate", "low", "high"]].to_numpy().T
    with np.errstate(all="ignore"):
        values, low, high = findings.linked(POISSON if ratio else family, given)
        errors = lines["standard_error"].to_numpy() / (1 if ratio else family.variance(given[0]))
        errors = np.where(np.isnan(errors), (high - low) / (2 * ndtri(0.975)), errors)
        sound = np.isfinite(values + errors) & (errors > 0) & ~(low > values) & ~(high < values)
        skew, bend = (([-2, 1, 1] @ x) / (x[2] - x[1]) for x in (given, np.log(given)))
    if not sound.all():
        what = "ratio above 0" if ratio else _ESTIMATES[family.link]
        raise InputError(
            f"The line of {name!r} needs an estimate that is a {what}, and a standard_error above "
            "0 or the low and high of its 95% interval. Correct it."
        )
    if family is NORMAL and np.isnan(arms[0]) and skew[0] > 2 * abs(bend[0]) + 0.05:
        raise InputError(
            f"The interval of {name!r} is that of a ratio. Say of which with kind='survival', "
            "'classification' or 'count', or give the standard_error of a difference."
        )
    value = values @ (2 * arms - 1) if len(arms) == 2 else values[0]
    error, rows, of_effect = np.linalg.norm(errors), lines["rows"].sum(skipna=False), arms.any()
    spread = error * np.sqrt(rows) / (2 if of_effect else 1)
    return Study(Finding(value, float(error)), spread=spread, rows=float(rows)), bool(of_effect)


def _is_one_sided(read: Studies, rows: Rows) -> bool:
    everyone = read.family is BINOMIAL and rows.y.min() == 1
    return read.family is not NORMAL and (everyone or not rows.y.any())


def _corrected(read: Studies, name: str, rows: Rows) -> Rows:
    """Where an arm has one outcome only, half an event in each keeps a ratio finite (Haldane)."""
    if not any(_is_one_sided(read, rows.take(rows.treated == arm)) for arm in (0, 1)):
        return rows
    text = f"An arm of {name!r} has one outcome only, so half an event was added to each."
    read.notices.append(Notice("no_events", name, text))
    # It is spread over the arm's rows. A row of its own would pass for overdispersion.
    arms, trial = rows.treated.astype(int), read.family is BINOMIAL
    totals = np.bincount(arms, rows.size)[arms]
    return replace(rows, y=(rows.y * totals + 0.5) / (totals + trial))


def _check(read: Studies, name: str, rows: Rows, of_effect: bool) -> None:
    if not len(rows.y):
        raise InputError(f"{name!r} has no labeled row. Check label=.")
    alike = (k for k, o in read.named.items() if np.array_equal(getattr(o, "y", ()), rows.y))
    if (first := next(alike, name)) != name and len(rows.y) >= _ROWS_ALIKE_BY_NO_CHANCE:
        text = f"{name!r} has the labels of {first!r}. If it is a copy, they now count twice."
        read.notices.append(Notice("duplicate", name, text))
    arms = [rows.take(rows.treated == arm) for arm in range(1 + of_effect)]
    if not all(len(arm.y) for arm in arms):
        raise InputError(
            f"Column {read.effect!r} has only one value in {name!r}, so there is nothing to "
            "compare. An effect needs treated rows and controls."
        )
    if of_effect and _is_one_sided(read, rows):
        lack, check = "only" if rows.y.any() else "no", " Check label=." * (name == read.target)
        raise InputError(f"{name!r} has {lack} events, so its arms cannot differ.{check}")
    terms, people = int(np.ptp(rows.X, axis=0).astype(bool).sum()), rows.people(read.family).sum()
    if terms and people < terms + 5:
        raise InputError(
            f"{name!r} has {counted(int(people), 'row')}, too few to adjust for "
            f"{counted(terms, 'term')}. Name fewer columns in adjust=."
        )
    if of_effect and terms and (apart := _setting_apart(rows, *arms)).any():
        names = listing(dict.fromkeys(np.array(read.covariates)[apart]))
        raise InputError(
            f"In {name!r}, column {read.effect!r} is determined by {names}, so their effects "
            "cannot be told apart. Leave that out of adjust=."
        )
    single = min(len(arm.y) for arm in arms) < 2
    if read.family is NORMAL and (single or not any(np.ptp(arm.y) for arm in arms)):
        raise InputError(
            f"The labels of {name!r} do not vary{' within an arm' * of_effect}, so their error is "
            "unknown. Give more rows, or an estimate with its standard_error."
        )


def _setting_apart(rows: Rows, controls: Rows, treated: Rows) -> np.ndarray:
    """The covariates that tell the arms apart, alone or in a sum with others."""
    both = controls.X, treated.X
    apart = np.min([X.max(axis=0) for X in both], 0) < np.max([X.min(axis=0) for X in both], 0)
    X, arm = rows.X - rows.X.mean(axis=0), rows.treated - rows.treated.mean()
    slopes = np.linalg.lstsq(X, arm)[0]
    exact = not apart.any() and np.abs(arm - X @ slopes).max() < 1e-6
    return np.asarray(np.abs(slopes) > 1e-6 if exact else apart)
