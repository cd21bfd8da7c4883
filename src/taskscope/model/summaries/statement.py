"""What a summary or a saved model holds, in words, for whoever approves its release."""

import hashlib
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from taskscope.core.errors import counted
from taskscope.engine.likelihoods.survival import Survival
from taskscope.engine.rows import dense
from taskscope.engine.terms import Forest, Levels, Linear, Smooth
from taskscope.model.model import AveragedModel
from taskscope.model.storage.model_file import NotStoredError, load_model

_GROUPS = {
    "spreads": "a column's rounded mean and spread",
    "labels": "the labels' mean and spread",
    "columns": "a column that varies",
    "classes": "a class or grade",
    "events": "an interval's events",
    "levels": "a level",
    "words": "a word or part of one",
    "leaves": "a leaf",
    "quantiles": "a quantile of times or errors",
}
_UNCHECKED = (
    "IT HAS NOT PASSED THE DISCLOSURE CHECK, and may reveal single rows. Write it again, as a "
    "summary or as a shareable folder, before you hand it on."
)
SHAREABLE = "This folder is shareable"  # begins a note in a report or JSON that passed the check
_REPORTS = ("advice.json", "survey.json", "report.html")
_CHECKED = (
    "Beside it, {} hold the tasks' names, sizes, gains and scores, the names of columns and the "
    "kinds of warning, but no message about the data. Their groups may be as small as min_rows. "
    "Read the report before you sign."
)
_BY_ROWS = "Each row counts as one person. If people have several, write it again by group."
_LIMITS = (
    "It is not differentially private: someone who holds nearly all of the rows with their labels, "
    "or two files made from nearly the same rows, may learn about the others."
)


def holdings(model: AveragedModel) -> str:
    """Every name is listed, since a name is what a reader must judge."""
    lines = ["It holds:", *(f"- {item}" for item in _items(model)), ""]
    record = model._disclosure or {}
    if "min_rows" not in record:
        return _wrapped([*lines, _UNCHECKED])
    unit, smallest = "people" if record["grouped"] else "rows", record["smallest"]
    lines.append(
        f"It holds no row, and nothing of fewer than {record['min_rows']} {unit}. The smallest "
        f"group behind any figure has {min(smallest.values()):,} {unit}. Behind each sort:"
    )
    lines += [f"- {what}: {smallest[sort]:,}" for sort, what in _GROUPS.items() if sort in smallest]
    fitted = f"{counted(record['weights'], 'weight')} for {record['people']:,} {unit}"
    lines += ["", _BY_ROWS] * (not record["grouped"])
    return _wrapped([*lines, "", f"The model has {fitted}. {_LIMITS}"])


def saved_page(path: Path, *, whole: bool) -> str:
    """The page to sign for the model at `path`, or for its `whole` folder."""
    beside = sorted(set(path.parent.iterdir()) - {path}) if whole else []
    checked = [
        one for one in beside if one.name in _REPORTS and SHAREABLE.encode() in one.read_bytes()
    ]
    lines = [_CHECKED.format(_names(one.name for one in checked))] * bool(checked)
    if others := [one.name for one in beside if one not in checked]:
        lines.append(f"DO NOT HAND ON {_names(others)}: they have not passed the disclosure check.")
    try:
        described = f"A saved model.\n\n{holdings(load_model(path))}"
    except NotStoredError:
        described = f"{path.name} holds no model, since that rests on your own estimator or model."
    return to_sign([path, *checked], "\n\n".join([described, *(_wrapped([one]) for one in lines)]))


def to_sign(paths: Sequence[Path], described: str) -> str:
    """The description of some files, with their fingerprints and, if checked, lines to sign."""
    head = ""
    for path in paths:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        head += f"File:    {path.name} ({path.stat().st_size:,} bytes)\nSHA-256: {digest}\n"
    if _wrapped([_UNCHECKED]) in described:
        return f"{head}\n{described}"
    blanks = "   ".join(
        f"{word} {'_' * n}" for word, n in [("Name", 20), ("Date", 10), ("Signature", 20)]
    )
    return f"{head}\n{described}\n\nApproved for release to {'_' * 52}\n\n{blanks}"


def _items(model: AveragedModel) -> Iterator[str]:
    encoder = model._encoder
    functions = [*model._predictor.every_function, *model._competing]
    terms = [term for function in functions for term in function.terms]
    if model._classes:
        yield f"the labels {_names(model._classes)}"
    names = dict.fromkeys(column.input for column in encoder.schema)
    columns = f"{counted(len(names), 'column')}: {_names(names)}"
    yield f"the names, means, spreads and rough ranges of {columns}"
    if encoder.time:
        yield f"the middle, spread and rough end of the times in {encoder.time!r}"
    if encoder.exposure:
        yield f"the mean of the exposure {encoder.exposure!r}"
    for name, levels in encoder.levels.items():
        if known := encoder.coded.get(name, [level for level in levels if level]):
            yield f"{counted(len(known), 'level')} of {name!r}: {_names(known)}"
    for name, ngrams in encoder.ngrams.items():
        yield f"the hashes of {counted(len(ngrams.buckets), 'word')} of {name!r}, whole or in part"
    for column in encoder.schema:
        if cells := [*column.strays, *column.codes]:
            yield f"cells of {column.name!r} that are read as missing: {_names(cells)}"
    if encoder.tasks:
        yield f"the names of tasks: {_names(encoder.tasks)}"
    if given := encoder.conventions.get("given"):
        yield f"the options for reading that were given: {_options(given)}"
    if options := (model.provenance or {}).get("options"):
        yield f"the options of the fit: {_options(options)}"
    smooth = [dense(term.centers) for term in terms if isinstance(term, Smooth)]
    centers = len({row.tobytes() for own in smooth for row in own})
    sort = "random point" if "min_rows" in (model._disclosure or {}) else "center"
    grown = {term.trees for term in terms if isinstance(term, Forest)}
    leaves = sum(int((t.children[:, 0] == t.children[:, 1]).sum()) for t in grown)
    parts = {
        "slopes": any(isinstance(term, Linear | Levels) for term in terms),
        f"a smooth function on {counted(centers, sort)}": centers,
        f"{counted(sum(len(t.roots) for t in grown), 'tree')} with {leaves:,} leaves in all": grown,
        "a factor on each source's model": any(model._fitted),
    }
    yield ", ".join(["a model: an intercept", *(part for part, held in parts.items() if held)])
    if isinstance(stated := model._predictor.likelihood, Survival):
        starts = ", ".join(f"{start:.4g}" for start in stated.starts)
        yield f"about the longest follow-up, and a hazard for each interval, starting at {starts}"
    yield "the usual size of its errors"
    if model._posterior:
        yield "its own uncertainty, the labels' rough range, and a hash of each row that it learned"
    for source in filter(None, model._fitted):
        for item in _items(source.model):
            yield f"from the source {source.name!r}: {item}"


def _options(given: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in given.items() if value is not False)


def _names(names: object) -> str:
    return ", ".join(repr(str(name)) for name in names)  # type: ignore[attr-defined]


def _wrapped(lines: list[str]) -> str:
    return "\n".join(
        textwrap.fill(line, 88, subsequent_indent="  " * line.startswith("-")) for line in lines
    )
