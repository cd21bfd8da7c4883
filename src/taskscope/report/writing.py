"""From a result to one HTML file that needs no network."""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from taskscope.core.atomic import write_atomically
from taskscope.core.display import Form
from taskscope.core.errors import InputError
from taskscope.report.cells import text_of
from taskscope.report.page import Page
from taskscope.report.spreadsheet import csv_text
from taskscope.report.terminal import attributed, notices, printable

if TYPE_CHECKING:
    from jinja2 import Environment


def write_report(result: object, path: str | os.PathLike[str]) -> Path:
    """Write the report of any taskscope result as one HTML file, and return its path."""
    return write_atomically(path, html(result))


def html(result: object) -> str:
    """The report of any taskscope result, as the text of one HTML document."""
    return rendered(result, "html")


def rendered(result: object, form: Form, *, warnings: bool = True) -> str:
    """`result` in that form, by its module of `pages`. Text ends with its `warnings`."""
    if form == "csv":
        return csv_text(result)
    module = page_module(result)
    if form == "text":
        lines = "\n".join(notices(getattr(result, "warnings", ()) if warnings else ()))
        return f"{getattr(module, 'summary', module.page)(result)}\n\n{lines}".rstrip("\n")
    if form == "notebook":
        return render(module.overview(result), fragment=True)
    page = module.page(result)
    if not any(
        block.get("tone") == "caution" for _, part in page.sections for block in part.blocks
    ):
        page.sections[0][1].warnings(getattr(result, "warnings", ()))
    return render(page)


def page_module(result: object) -> Any:
    """The module `pages.<result._page>`. Its `page` builds the report, and it may have a `summary`
    for the terminal, an `overview` for a notebook and a `table` for a CSV file."""
    if (name := getattr(type(result), "_page", None)) is None:
        raise InputError(
            f"There is no report for a {type(result).__name__}. "
            "Pass a result of taskscope, such as what `advise` returns."
        )
    return importlib.import_module(f"taskscope.report.pages.{name}")


def render(page: Page, *, fragment: bool = False) -> str:
    """`page` as a whole document, or as a `fragment` to place in another, such as a notebook."""
    from markupsafe import Markup

    from taskscope import __version__

    serial = itertools.count(1)

    def chart(draw: Any, size: tuple[float, float]) -> Markup:
        from taskscope.report.drawing import svg

        lines = svg(draw, size, f"chart{next(serial)}").split("\n")
        return Markup("\n".join(map(printable, lines)))

    template = _templates().get_template("fragment.html" if fragment else "document.html")
    return template.render(page=page, chart=chart, version=__version__)


@functools.cache
def _templates() -> Environment:
    import jinja2

    def visible(value: object) -> object:
        return value if hasattr(value, "__html__") else printable(re.sub(r"\s", " ", str(value)))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("taskscope.report"),
        autoescape=True,
        finalize=visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda value: type(value).__name__
    environment.filters.update(attributed=attributed, text_of=text_of)
    return environment
