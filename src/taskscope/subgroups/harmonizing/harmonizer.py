"""Remove the differences between sites from features, and keep the effects of covariates."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.validation import check_array, check_is_fitted

from taskscope.core.arrays import Array, Mask
from taskscope.core.checks import choice
from taskscope.core.errors import InputError, Notice, listing, refuse_unknown, suggest
from taskscope.data.columns.table import is_numeric
from taskscope.data.formats.frames import as_frame
from taskscope.data.values.cells import spell, split_cells
from taskscope.subgroups.harmonizing import location_scale
from taskscope.subgroups.harmonizing.location_scale import LocationScale

Column = str | int
_FEW_ROWS = 10


@dataclass(eq=False, repr=False)
class Harmonizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Make features look as if one site had measured them all.

    The site and the covariates are columns of X, so that it works inside a Pipeline and in
    cross-validation. The output has every column but the site. Missing values stay missing.

    Parameters
    ----------
    site
        The column that names the site: a name, or for an array a position.
    covariates
        Columns whose effects are kept, such as age and sex. Never the label.
    smooth
        Numeric covariates whose effect is a curve, not a line.
    features
        The columns to harmonize. By default, all other numeric ones with over two values.
    method
        "location_scale" matches means and variances. "flow" goes on to match shapes and
        correlations with a conditional normalizing flow, which needs PyTorch and many rows.
    reference
        The site to map to, whose own rows stay as they are. By default an average site, or for
        "flow" the largest.
    shrink
        Shrink a site's estimates toward their mean over the features, which steadies small sites.
    random_state
        The seed of the flow.

    Attributes
    ----------
    sites_
        The sites seen in `fit`. Any other is refused.
    locations_, scales_
        By site and feature: the shift in the feature's units, and the factor on its noise.
    warnings_
        What `fit` warned of, each with `.code` and `.message`.

    Examples
    --------
    >>> table = {"site": ["a"] * 10 + ["b"] * 10, "size": np.r_[0:10, 100:110]}
    >>> ts.subgroups.Harmonizer("site").fit_transform(table)[[0, 10]].round().tolist()
    [[50.0], [50.0]]
    """

    site: Column = "site"
    _: KW_ONLY
    covariates: Column | Sequence[Column] = ()
    smooth: Column | Sequence[Column] = ()
    features: Sequence[Column] | None = None
    method: Literal["location_scale", "flow"] = "location_scale"
    reference: Any = None
    shrink: bool = True
    random_state: int = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "scales_" in state:  # pickles of the first release took every feature for measured
            state = {"_unmeasured": np.zeros(state["scales_"].shape, dtype=bool)} | state
        super().__setstate__(state)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each site's effects. `y` is only checked for being confounded with the site."""
        choice("method", self.method, ("location_scale", "flow"))
        frame = _frame(X, fitting=True)
        self._choose_columns(frame)
        self.n_features_in_ = frame.shape[1]
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        placed = _has_site(frame, self._site)
        if not placed.any():
            raise _missing(self._site, len(frame))
        frame, y = frame[placed], y if y is None or placed.all() else np.asarray(y)[placed]
        self.sites_ = sorted(_words(frame, self._site)[1])
        sites = self._sites(frame)
        self._reference = self._choose_reference(sites)
        self._coders = {name: self._coder(frame, name) for name in self._covariates}
        terms = self._terms(frame, sites)
        values = _numbers(frame, self._features)
        self._unmeasured = location_scale.unmeasured(values, sites)
        values = np.where(self._unmeasured[sites], np.nan, values)
        self._model = LocationScale.fit(values, sites, terms, shrink=self.shrink)
        shifts = self._model.locations * self._model.spread
        self.locations_ = pd.DataFrame(shifts, self.sites_, self._features)
        self.scales_ = pd.DataFrame(self._model.scales, self.sites_, self._features)
        self._flow = None
        if self.method == "flow" and self._features:
            from taskscope.neural.groups.flow import ConditionalFlow

            residuals = np.nan_to_num(self._model.residuals(values, sites, terms))
            flow = ConditionalFlow(seed=self.random_state or 0)
            self._flow = flow.fit(residuals, self._context(sites, terms))
        self.warnings_ = tuple(self._warnings(y, sites, terms))
        for notice in self.warnings_:
            warnings.warn(notice.message, UserWarning, stacklevel=2)
        return self

    def transform(self, X: Any) -> Any:
        """A frame for a frame, and an array for an array."""
        check_is_fitted(self, "sites_")
        frame = _frame(X, fitting=False)
        if not hasattr(X, "columns"):
            if frame.shape[1] != len(self._columns):
                raise InputError(
                    f"X has {frame.shape[1]} features, but Harmonizer is expecting "
                    f"{len(self._columns)} features as input. Give the columns that were fitted."
                )
            frame = frame.set_axis(self._columns, axis=1)
        if lacking := [name for name in self._columns if name not in frame.columns]:
            raise InputError(f"X lacks {listing(lacking)}. Give the columns that were fitted.")
        placed = _has_site(frame, self._site)
        harmonized = np.full((len(frame), len(self._features)), np.nan)
        if placed.any():
            harmonized[placed] = self._harmonized(frame[placed])
        if not placed.all():
            message = (
                f"Column {self._site!r} is missing in {int((~placed).sum()):,} of the rows, so "
                "their features cannot be harmonized and are NaN."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        changed = pd.DataFrame(harmonized, frame.index, self._features)
        result = pd.concat([frame.drop(columns=self._features), changed], axis=1)
        result = result[self.get_feature_names_out().tolist()]
        return result if hasattr(X, "columns") else result.to_numpy()

    def _harmonized(self, frame: pd.DataFrame) -> Array:
        """(rows, features): each row's residuals, rebuilt as at the reference or an average site.

        With a flow f, residuals r first become f^-1(f(r; site, covariates); reference, covariates).
        The reference's rows, and features that a site did not measure, are returned as given.
        """
        sites = self._sites(frame)
        terms, given = self._terms(frame), _numbers(frame, self._features)
        kept = self._unmeasured[sites]
        values = np.where(kept, np.nan, given)
        residuals = self._model.residuals(values, sites, terms)
        if self._flow is not None:
            there = self._context(np.full_like(sites, self._reference), terms)
            latent = self._flow.encode(np.nan_to_num(residuals), self._context(sites, terms))
            residuals = np.where(np.isnan(values), np.nan, self._flow.decode(latent, there))
        harmonized = self._model.rebuild(residuals, terms, self._reference)
        kept |= (sites == self._reference)[:, None] if self._reference is not None else False
        return np.where(kept, given, harmonized)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Every fitted column but the site."""
        check_is_fitted(self, "sites_")
        names = self._columns if input_features is None else input_features
        fitted = getattr(self, "feature_names_in_", names)
        if len(names) != len(self._columns) or list(names) != list(fitted):
            raise InputError(
                "input_features should have length equal to the number of fitted columns."
                if len(names) != len(self._columns)
                else "input_features is not equal to feature_names_in_."
            )
        pairs = zip(names, self._columns, strict=True)
        return np.array([name for name, own in pairs if own != self._site], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.categorical = tags.input_tags.sparse = True  # the site; made dense
        return tags

    def _choose_columns(self, frame: pd.DataFrame) -> None:
        self._columns = frame.columns.tolist()
        (self._site,) = self._named(self.site, "site")
        self._smooth = self._named(self.smooth, "smooth")
        covariates = self._named(self.covariates, "covariates")
        self._covariates = list(dict.fromkeys([*covariates, *self._smooth]))
        taken = [self._site, *self._covariates]
        named = [] if self.features is None else self._named(self.features, "features")
        numeric = [n for n, column in frame.items() if n not in taken and is_numeric(column.dtype)]
        self._features = named or [name for name in numeric if frame[name].nunique() > 2]
        if not (named or numeric):
            raise InputError("X has no numeric column to harmonize. Name some with features=.")
        if len({*taken, *self._features}) < len(taken) + len(self._features):
            raise InputError("site=, covariates= and features= must name different columns.")

    def _named(self, given: Any, option: str) -> list[str]:
        """The names of the columns that `given` stands for, by name or else by position."""
        single = isinstance(given, str | int | np.integer) or option == "site"
        names = []
        for column in [given] if single else given:
            count = len(self._columns)
            if str(column) in self._columns:
                names.append(str(column))
            elif isinstance(column, int | np.integer) and -count <= column < count:
                names.append(self._columns[column])
            else:
                hint = suggest(column, self._columns)
                raise InputError(f"X has no column {column!r}, which {option}= names. {hint}")
        return names

    def _sites(self, frame: pd.DataFrame) -> Array:
        remedy = (
            "Its effects are unknown, so it cannot be harmonized. Fit again with some of its rows, "
            "which need no labels."
        )
        return _codes(frame, self._site, self.sites_, remedy)

    def _choose_reference(self, sites: Array) -> int | None:
        """The code of the `reference` site. Without one: the largest for a flow, and else None."""
        if self.reference is None:
            return int(np.bincount(sites).argmax()) if self.method == "flow" else None
        refuse_unknown("For reference=, there is no site", [spell(self.reference)], self.sites_)
        return self.sites_.index(spell(self.reference))

    def _coder(self, frame: pd.DataFrame, name: str) -> Any:
        """A category's levels, a fitted spline, or a number's mean and standard deviation."""
        if name not in self._smooth and not is_numeric(frame[name].dtype):
            return sorted(_words(frame, name)[1])
        values = _complete(frame, name)
        if name in self._smooth:
            spline = SplineTransformer(4, include_bias=False, extrapolation="linear")
            return spline.set_output(transform="default").fit(values)
        return values.mean(), values.std() or 1.0

    def _terms(self, frame: pd.DataFrame, sites: Array | None = None) -> Array:
        """The covariates' design. With `sites`, one that the site determines is refused."""
        blocks = [np.zeros((len(frame), 0))]
        for name, coder in self._coders.items():
            if isinstance(coder, list):
                codes = _codes(frame, name, coder, "Fit again with rows that have it.")
                block = np.eye(len(coder))[codes, 1:]
            elif isinstance(coder, tuple):
                block = (_complete(frame, name) - coder[0]) / coder[1]
            else:
                block = coder.transform(_complete(frame, name))
            if sites is not None and block.any():
                within = block - location_scale.explained_by(np.eye(len(self.sites_))[sites], block)
                centered = block - block.mean(axis=0)
                if np.linalg.matrix_rank(within, 1e-7) < np.linalg.matrix_rank(centered, 1e-7):
                    raise InputError(
                        f"The site determines the covariate {name!r}, so their effects cannot be "
                        "told apart. Leave it out of covariates=, or add a site where it varies."
                    )
            blocks.append(block)
        return np.hstack(blocks)

    def _context(self, sites: Array, terms: Array) -> Array:
        return np.asarray(np.c_[np.eye(len(self.sites_))[sites], terms])

    def _warnings(self, y: Any, sites: Array, terms: Array) -> list[Notice]:
        """Warnings of confounded labels, small sites, no features and unmeasured features."""
        found = [] if y is None else location_scale.label_confounding(y, sites, terms)
        counts = zip(self.sites_, np.bincount(sites), strict=True)
        if small := [name for name, count in counts if count < _FEW_ROWS]:
            message = (
                f"There are under {_FEW_ROWS} rows of {listing(small)}, so harmonizing will also "
                "remove some of what sets those rows apart. Add rows, or merge similar sites."
            )
            found.append(Notice("small_site", None, message))
        if not self._features:
            message = "No column has over two values, so none is changed. Name some with features=."
            found.append(Notice("no_features", None, message))
        for site, lacking in zip(self.sites_, self._unmeasured, strict=True):
            if lacking.any():
                message = (
                    f"{listing(np.array(self._features)[lacking])} has no value or only one at "
                    f"{site!r}, so it was taken as not measured there, and stays as it is in "
                    "those rows. If the value stands for missing, make it NaN."
                )
                found.append(Notice("not_measured", None, message))
        return found


def _frame(X: Any, *, fitting: bool) -> pd.DataFrame:
    if not hasattr(X, "columns") and not isinstance(X, Mapping) and not _are_records(X):
        try:  # scikit-learn's own checks, whose messages its users know
            least = dict.fromkeys(("ensure_min_samples", "ensure_min_features"), 1 + fitting)
            X = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, **least)
        except ValueError as error:
            raise InputError(str(error)) from error
    frame = as_frame(X, "X").rename(columns=str).infer_objects()
    if frame.empty or not frame.columns.is_unique:
        raise InputError("X needs at least one row, and a different name for each column.")
    return frame


def _are_records(X: Any) -> bool:
    named = getattr(getattr(X, "dtype", None), "names", None)
    return bool(named or (isinstance(X, list) and X and isinstance(X[0], Mapping)))


def _has_site(frame: pd.DataFrame, name: str) -> Mask:
    cells = split_cells(frame[name])
    return (cells.codes >= 0) & ~cells.holds([""])


def _words(frame: pd.DataFrame, name: str) -> tuple[Array, list[str]]:
    cells = split_cells(frame[name])
    cells = cells.respelled([word or None for word in cells.words])
    if (cells.codes < 0).any():
        raise _missing(name, int((cells.codes < 0).sum()))
    return cells.codes, cells.words


def _codes(frame: pd.DataFrame, name: str, known: list[str], remedy: str) -> Array:
    """(rows,): the place of each row's value in `known`. An unseen value is an InputError."""
    codes, words = _words(frame, name)
    if unseen := [word for word in words if word not in known]:
        raise InputError(
            f"Column {name!r} has {listing(unseen)}, which fit never saw; it saw {listing(known)}. "
            f"{remedy}"
        )
    return np.asarray(np.array([known.index(word) for word in words])[codes])


def _numbers(frame: pd.DataFrame, names: list[str]) -> Array:
    """(rows, names): those columns as floats, with NaN for missing. Infinity is refused."""
    try:
        values = frame[names].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        wordy = [name for name in names if not is_numeric(frame[name].dtype)]
        raise InputError(f"{listing(wordy)} must hold numbers. Convert them first.") from error
    if np.isinf(values).any():
        name = names[int(np.isinf(values).any(axis=0).argmax())]
        raise InputError(f"Column {name!r} has an infinite value. Correct it, or make it NaN.")
    return np.asarray(values)


def _complete(frame: pd.DataFrame, name: str) -> Array:
    """(rows, 1): a column of numbers, which must have no missing value."""
    values = _numbers(frame, [name])
    if np.isnan(values).any():
        raise _missing(name, int(np.isnan(values).sum()))
    return values


def _missing(name: str, rows: int) -> InputError:
    return InputError(
        f"Column {name!r} is missing in {rows:,} of the rows, but each needs its site and "
        "covariates. Fill them in, or drop those rows."
    )
