"""The options that several commands share, each with its help, and their way to the library.

A command declares a group of them as in `reading: o.ReadFlags | None = None`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

# A switch that is off by default, and so needs no `--no-...` twin.
Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Json = Annotated[Flag, Parameter(help="Print the result as JSON, and nothing else.")]
Label = Annotated[str, Parameter(help="The column to predict.")]
Target = Annotated[
    str | None, Parameter(help="The task that matters: a value of --task, or a workbook's sheet.")
]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
Ignore = Annotated[list[str] | None, Parameter(help="A column to leave out. Repeat for more.")]
Confidence = Annotated[float, Parameter(help="The level of each interval.")]
Jobs = Annotated[
    int | None, Parameter(allow_leading_hyphen=True, help="How many workers; -1 is one a core.")
]
_Many = Annotated[list[str] | None, Parameter(negative=(), allow_leading_hyphen=True)]
_Metric = Literal[
    "mse", "mae", "brier", "log_loss", "auc", "accuracy", "binomial_deviance",
    "poisson_deviance", "tweedie_deviance", "gamma_deviance", "rps", "integrated_brier",
]  # fmt: skip
_Kind = Literal["regression", "classification", "count", "positive", "share", "ordinal", "survival"]


@Parameter(name="*", group="Parameters")
@dataclass(frozen=True, kw_only=True)
class ColumnFlags:
    """The columns that are no features.

    Parameters
    ----------
    task
        The column that says which task a row belongs to.
    group
        A column such as a patient's ID, whose rows are never split.
    time
        A column of times. No future predicts the past.
    """

    task: str | None = None
    group: str | None = None
    time: str | None = None
    ignore: Ignore = None


@Parameter(name="*", group="Parameters")
@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """Where the work is done.

    Parameters
    ----------
    scheduler
        A Dask scheduler's address, to use its cluster.
    """

    seed: Seed = 0
    jobs: Jobs = None
    scheduler: str | None = None


@Parameter(name="*", group="Parameters")
@dataclass(frozen=True, kw_only=True)
class GainFlags(RunFlags):
    """How gains are judged.

    Parameters
    ----------
    metric
        How to measure error. Each kind of label has its default.
    margin
        The gain below which a source is negligible.
    """

    metric: _Metric | None = None
    confidence: Confidence = 0.95
    margin: float = 0.01


@Parameter(name="*", group="Labels")
@dataclass(frozen=True, kw_only=True)
class LabelFlags:
    """What the labels are.

    Parameters
    ----------
    kind
        The kind of label. Numbers and classes are guessed.
    positive
        For classes: the one that the report is about. By default 1, yes, or the rarer of two.
    order
        For grades: all of them from the lowest, with commas between them or a flag for each.
    exposure
        For counts and costs: the column of the time or size over which each arose.
    trials
        For shares: the column of the trials, if the label counts successes.
    event
        For survival: the column that says how the label's time ended.
    event_value
        That column's value for the event, if not 1 or yes. Repeat for more.
    competing
        Its value for an event that rules this one out. Repeat for more.
    entry
        The column of the time or date from which each row was followed.
    horizon
        The time up to which survival is scored, and at which it is calibrated.
    row_weight
        A column of survey weights.
    frequency
        A column that says how many equal rows each row stands for.
    """

    kind: _Kind | None = None
    positive: str | None = None
    order: list[str] | None = None
    exposure: str | None = None
    trials: str | None = None
    event: str | None = None
    event_value: list[str] | None = None
    competing: list[str] | None = None
    entry: str | None = None
    horizon: float | None = None
    row_weight: str | None = None
    frequency: str | None = None


@Parameter(name="*", group="Reading files")
@dataclass(frozen=True, kw_only=True)
class ReadFlags:
    """Overrides for what the reader would guess.

    Parameters
    ----------
    sheet
        The sheet of a workbook, by name or counted from 1.
    table
        The table of a SQLite file.
    database
        A database's URL or SQLite file. Inputs may then name its tables, or be queries.
    separator
        The character between cells, or `tab` or `space`.
    encoding
        The text encoding, such as `cp1250`.
    header
        The line with the column names, counted from 1; 0 if there is none.
    footer
        How many rows to drop at the end; 0 keeps all.
    names
        Column names for files without a header, with commas between them.
    rename
        `OLD=NEW` renames a column wherever it occurs. Repeat for more.
    decimal
        The decimal mark, which settles numbers such as 1,234.
    percent
        Whether 45% is the fraction 0.45 or the number 45.
    date_order
        The order of day, month and year in dates such as 01/02/2024.
    missing
        A further value that means missing, such as -999. Repeat for more.
    not_missing
        A usual spelling of missing, such as NA or -999, that is a real value here.
    """

    sheet: str | None = None
    table: str | None = None
    database: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    footer: int | None = None
    names: str | None = None
    rename: _Many = None
    decimal: Literal[".", ","] | None = None
    percent: Literal["fraction", "number"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    missing: _Many = None
    not_missing: _Many = None


@Parameter(name="*", group="Reading files")
@dataclass(frozen=True, kw_only=True)
class DataFlags(ReadFlags):
    """The reading flags, and those that say what columns and labels mean.

    Parameters
    ----------
    text
        A column of free text. Repeat for more.
    image
        A column of paths to images.
    numeric
        A column to read as numbers, whatever it looks like.
    categorical
        A column to read as categories, whatever it looks like.
    encoder
        The name or folder of a pretrained model for the images, or else for the text.
    text_encoder
        The pretrained model for text that stands beside images.
    label_map
        `OLD=NEW` or `SOURCE:OLD=NEW` recodes a source's label as the target's. Repeat for more.
    match_case
        Keep categories and labels apart that differ only in case.
    """

    text: _Many = None
    image: _Many = None
    numeric: _Many = None
    categorical: _Many = None
    encoder: str | None = None
    text_encoder: str | None = None
    label_map: _Many = None
    match_case: Annotated[bool, Parameter(negative=())] = False


def keywords(flags: Any) -> Any:
    """The flags of a group that were given, as keywords for the library."""
    values = {} if flags is None else asdict(flags)
    given = {key: one for key, one in values.items() if one is not None and one is not False}
    if "names" in given:
        given["names"] = [name.strip() for name in given["names"].split(",")]
    if len(given.get("order", ())) == 1:
        given["order"] = [grade.strip() for grade in given["order"][0].split(",")]
    return given


def passed_on(arguments: Mapping[str, Any], *kept: str) -> dict[str, Any]:
    """A command's `locals()` on entry, as the library's keywords of the same names.

    Left out are `out`, `json`, those `kept` for the command itself, and those not given.
    """
    found: dict[str, Any] = {}
    for name, value in arguments.items():
        if is_dataclass(value):
            found |= keywords(value)
        elif value is not None and name not in ("out", "json", *kept):
            found[name] = value
    return found
