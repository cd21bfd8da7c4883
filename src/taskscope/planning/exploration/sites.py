"""The table of sites, and what is believed of its new survey: a Gaussian field, or one a class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from taskscope.core.arrays import Array
from taskscope.core.checks import choice, numbers, seeded_rng
from taskscope.core.errors import InputError, Notice, listing, refuse_unknown
from taskscope.data.values.codes import missing_codes
from taskscope.theory.design.fields import FieldPosterior, FieldPrior, fit_prior

MOST_SITES = 30_000  # the variance of a total sums over all pairs of sites
MOST_READINGS = 3_000
MOST_CLASSES = 20
# An indicator's variance is known roughly, unlike an amount's. This many imagined readings of it
# keep the interval of a class that no reading has met from shrinking to a point.
_IMAGINED_READINGS = 4
_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Sites:
    """`earlier` holds floats with NaN, or classes as objects with None, for each survey."""

    points: Array
    earlier: dict[str, Array]
    categorical: bool  # whether the new readings are classes
    notices: tuple[Notice, ...]

    def checked_readings(self, readings: Any) -> dict[int, Any]:
        """{position: reading} from a mapping or a Series. Missing readings are left out."""
        if not isinstance(readings, Mapping | pd.Series):
            raise InputError("Give readings as {position of the site: what was read there}.")
        given = [(site, value) for site, value in readings.items() if not pd.isna(value)]
        sites = positions("readings", [site for site, _ in given], len(self.points)).tolist()
        if len(set(sites)) < len(sites):
            raise InputError("A site has two readings. Give one for each site, such as their mean.")
        if len(sites) > MOST_READINGS:
            raise InputError(f"At most {MOST_READINGS:,} readings fit. Split the field in parts.")
        values = [value for _, value in given]
        if self.categorical:
            return dict(zip(sites, _as_classes(pd.Series(values), "readings"), strict=True))
        if any(isinstance(value, str) for value in values):
            raise InputError("The readings hold text. For classes, pass kind='classification'.")
        return dict(zip(sites, _amounts("readings", values).tolist(), strict=True))


def as_sites(
    frame: pd.DataFrame, x: str, y: str, earlier: list[str], kind: str | None, readings: Any
) -> Sites:
    """Without `kind`, the readings or else the last survey say whether sites have classes."""
    if len(frame) > MOST_SITES:
        raise InputError(
            f"There are {len(frame):,} sites, and at most {MOST_SITES:,} fit. "
            "Merge them into larger plots, or plan each part of the field alone."
        )
    points = np.column_stack([_coordinate(frame, name) for name in (x, y)])
    columns = {name: column(frame, name) for name in earlier}
    if kind is not None:
        categorical = choice("kind", kind, ["regression", "classification"]) == "classification"
    elif isinstance(readings, Mapping | pd.Series) and len(pd.Series(readings).dropna()):
        categorical = not _is_numeric(pd.Series(readings).dropna().infer_objects())
    else:
        categorical = bool(earlier) and not _is_numeric(columns[earlier[-1]])
    surveys, notices = {}, []
    for name, values in columns.items():
        if values.nunique() < 2:
            message = f"{name!r} does not differ between sites, so it was left out."
            notices.append(Notice("constant_survey", name, message))
        elif _is_numeric(values) and not (categorical and _holds_codes(values)):
            surveys[name] = values.to_numpy(float, na_value=np.nan)
            _amounts(repr(name), values.dropna())
        else:
            surveys[name] = _as_classes(values, repr(name))
    return Sites(points, surveys, categorical, tuple(notices))


def column(frame: pd.DataFrame, name: object) -> pd.Series:
    """The sites' column of this name, indexed by position, or an error that suggests another."""
    refuse_unknown("The sites have no column", [str(name)], frame.columns)
    return frame[str(name)].reset_index(drop=True)


def area_of(frame: pd.DataFrame, within: Any) -> Array:
    """The positions of the sites that the question is about."""
    if within is None:
        return np.arange(len(frame))
    if isinstance(within, str):
        name, _, wanted = (within, "", "") if within in frame else within.partition("=")
        values = column(frame, name).map(_spelled, na_action="ignore")
        if not wanted:
            values = values.fillna("no").astype(str).str.lower()
            if not values.isin(["yes", "no", "true", "false", "1", "0"]).all():
                raise InputError(
                    f"{name!r} holds {listing(values.unique())}, not yes and no. "
                    f"Name the value too, as in within='{name}=VALUE'."
                )
        within = values.isin([wanted] if wanted else ["yes", "true", "1"])
    chosen = np.atleast_1d(np.asarray(list(within) if isinstance(within, set) else within))
    if chosen.dtype == bool:
        if chosen.shape != (len(frame),):
            raise InputError(f"within has {chosen.size:,} entries for {len(frame):,} sites.")
        chosen = np.flatnonzero(chosen)
    if not chosen.size:
        raise InputError("within selects no site. Check its column and value.")
    return np.unique(positions("within", chosen, len(frame)))


def positions(name: str, value: Any, sites: int) -> Array:
    """`value` as integer positions in the table, each checked to lie from 0 to `sites` - 1."""
    found = numbers(f"The positions in {name}", value)
    wrong = found[(found % 1 != 0) | (found < 0) | (found >= sites)]
    if wrong.size:
        raise InputError(
            f"{name} names the site {wrong.flat[0]:g}. "
            f"Sites go by their position in the table, from 0 to {sites - 1}."
        )
    return found.astype(int)


def _amounts(name: str, values: Any) -> Array:
    found = numbers(name, values)
    if codes := [code for code in missing_codes(found) if not -99 < code < 999]:
        raise InputError(f"{codes[0]:g} in {name} looks like a code for no value. Leave it empty.")
    return found


def _coordinate(frame: pd.DataFrame, name: str) -> Array:
    """(sites,): the column as floats, all of which must be finite."""
    values = column(frame, name)
    if not _is_numeric(values) or not np.isfinite(values.to_numpy(float, na_value=np.nan)).all():
        raise InputError(f"Every site needs a number in {name!r}. Fill it in, or drop the site.")
    return np.asarray(values.to_numpy(float))


def _is_numeric(values: pd.Series) -> bool:
    return bool(values.dtype.kind in "iuf")


def _holds_codes(values: pd.Series) -> bool:
    return bool(values.nunique() <= MOST_CLASSES and (values.dropna() % 1 == 0).all())


def _spelled(value: Any) -> str:
    """A class as text, in which the codes 3 and 3.0 are the same."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_classes(values: pd.Series, name: str) -> Array:
    """(sites,): each value's class as text, or None where it is missing."""
    if values.nunique() > MOST_CLASSES:
        raise InputError(
            f"There are {values.nunique():,} classes in {name}, and at most {MOST_CLASSES} fit. "
            "Merge the rare ones, or write amounts as plain numbers."
        )
    return np.array([None if pd.isna(value) else _spelled(value) for value in values], object)


class Field(NamedTuple):
    prior: FieldPrior
    surveys: list[str]  # the name of each of the prior's maps
    variance: float  # of a class's indicator in the latest survey; 1 for values


class Belief:
    """The fields go by their class, and that of values by None."""

    def __init__(self, sites: Sites, seed: int) -> None:
        self.sites, self._seed = sites, seed
        self._fields: dict[str | None, Field] = {}
        latest = list(sites.earlier.values())[-1:]
        # A last column of the other kind is a covariate, and says nothing of the field's texture.
        self._alike = bool(latest) and (latest[0].dtype == object) == sites.categorical
        self._classes = set(latest[0]) - {None} if self._alike and sites.categorical else set()

    def fields(self, readings: Mapping[int, Any]) -> dict[str | None, Field]:
        labels = sorted(self._classes | set(readings.values())) if self.sites.categorical else []
        for label in labels or [None]:
            if label not in self._fields:
                self._fields[label] = self._field(label)
        return {label: self._fields[label] for label in labels or [None]}

    def posteriors(self, readings: Mapping[int, Any]) -> dict[str | None, FieldPosterior]:
        """Each field given the readings, which go by site. A class's field is its 0/1 indicator."""
        if len(readings) < 2:
            raise InputError(f"An estimate needs at least 2 readings, but got {len(readings)}.")
        sites, values = np.array(list(readings)), np.array(list(readings.values()))
        if not self.sites.categorical:
            return {None: FieldPosterior(self.fields(readings)[None].prior, sites, values)}
        return {
            label: FieldPosterior(prior, sites, 1.0 * (values == label), (var, _IMAGINED_READINGS))
            for label, (prior, _, var) in self.fields(readings).items()
        }

    def _field(self, label: str | None) -> Field:
        """The prior of one field, fitted to the earlier surveys as standardized (sites, maps)
        columns. A survey of classes gives the indicator of `label` or, if it lacks that, of
        each."""
        maps: dict[str, Array] = {}
        for name, values in self.sites.earlier.items():
            if values.dtype != object:
                maps[name] = values
                continue
            classes = sorted(set(values) - {None})
            missing = np.where(np.equal(values, np.array(None)), np.nan, 0)
            if label in classes:
                maps[name] = (values == label) + missing
            else:
                maps |= {f"{name}={one}": (values == one) + missing for one in classes}
        last = next(reversed(self.sites.earlier), None)
        latest = len(maps) - 1 if self._alike and last in maps else None
        variance = 1.0
        if label is not None:
            share = _LEAST_SHARE if latest is None else np.nanmean(list(maps.values())[latest])
            share = float(np.clip(share, _LEAST_SHARE, 1 - _LEAST_SHARE))
            variance = share * (1 - share)
        raw = np.array(list(maps.values())).reshape(len(maps), len(self.sites.points)).T
        standardized = (raw - np.nanmean(raw, axis=0)) / np.nanstd(raw, axis=0)
        prior = fit_prior(self.sites.points, standardized, latest, seeded_rng(self._seed, 0))
        return Field(prior, list(maps), variance)
