"""How a page is written. Every string here is shown as text, never read as markup.

A result class whose `_page` is "neural.spectrum" is displayed by `pages/neural/spectrum.py`:

    def page(result: Spectrum) -> Page:
        page = Page("Curvature of the loss", "Three directions hold most of it.", ["90 rows"])
        page.key_figure("Largest", number(result.eigenvalues[0]))
        page.section("Spectrum").chart("Eigenvalues, largest first.", _draw, result)
        rows = [(str(rank), number(value)) for rank, value in enumerate(result.eigenvalues, 1)]
        page.folded("All eigenvalues").table(["Rank", "Value"], rows, printed=True)
        return page

    def _draw(axes: Axes, result: Spectrum) -> None:
        axes.plot(result.eigenvalues)

The result's warnings end the first section, unless the page places them itself. An empty table or
list is left out, and so is a section that holds nothing else. The terminal gets the lead and what
is `printed`, unless the module has a `summary` of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVarTuple, cast

from taskscope.core.errors import Notice
from taskscope.report import terminal
from taskscope.report.cells import Badge, Cell, Noted, Tone, Whisker, text_of
from taskscope.report.charts import Axes, Figure
from taskscope.report.numbers import numeric_columns

Ts = TypeVarTuple("Ts")
_FULL, _HALF = 8.6, 4.2  # widths of charts, in inches


class Blocks:
    """Blocks one below the other. Each is a `kind` that `templates/blocks.html` shows."""

    def __init__(self, printed: list[str], width: float = _FULL) -> None:
        self.blocks: list[dict[str, Any]] = []
        self._printed, self._width = printed, width

    def __bool__(self) -> bool:
        return any(block["content"] for block in self.blocks)

    def text(self, text: str, *, quiet: bool = False, printed: bool = False) -> None:
        """A paragraph. A `quiet` one is small and gray, for a remark on method."""
        self._add("text", text, quiet=quiet)
        self.print(terminal.wrap(text) * printed)

    def print(self, *lines: str) -> None:
        """Lines that only the terminal gets."""
        self._printed.append("\n".join(filter(None, lines)))

    def bullets(self, items: Sequence[str]) -> None:
        self._add("bullets", items)

    def terms(self, items: Mapping[str, str] | Mapping[str | Badge, str]) -> None:
        """Terms and their meanings: a glossary, or the settings of a run."""
        self._add("terms", items)

    def key_figure(self, label: str, value: str, note: str = "", tone: Tone = "neutral") -> None:
        """A large number. Two to four that follow each other make a row."""
        if not self.blocks or self.blocks[-1]["kind"] != "key figures":
            self._add("key figures", [])
        self.blocks[-1]["content"].append((label, value, note, tone))

    def table(
        self,
        header: Sequence[Cell],
        rows: Iterable[Sequence[Cell]],
        caption: str = "",
        *,
        cards: bool = False,
        printed: bool = False,
    ) -> None:
        """Cells are formatted already (see `numbers`), and columns of numbers align right.

        On a phone a table scrolls sideways; with `cards`, each row becomes a labeled card instead.
        """
        rows = list(rows)
        numeric = numeric_columns([list(map(text_of, row)) for row in rows])
        charted = [Whisker in map(type, column) for column in zip(*rows, strict=True)]
        pairs = zip(charted, numeric, strict=True)
        roles = ["charted" if chart else "numeric" if right else "words" for chart, right in pairs]
        self._add("table", rows, header=header, roles=roles, caption=caption, cards=cards)
        if printed and rows:
            self.print(as_text(header, rows))

    def chart(
        self,
        caption: str,
        draw: Callable[[Axes, *Ts], object],
        *arguments: *Ts,
        height: float = 3.4,
        phone: bool = False,
    ) -> None:
        """`draw` is handed empty axes in the house style (see `drawing`), and the `arguments`.

        The caption is also the chart's description for screen readers. On a phone a wide chart
        scrolls sideways, unless `phone` has it drawn a second time, narrower.
        """
        self.panels(caption, lambda f: draw(f.subplots(), *arguments), height=height, phone=phone)

    def panels(
        self,
        caption: str,
        draw: Callable[[Figure, *Ts], object],
        *arguments: *Ts,
        width: float | None = None,
        height: float = 3.4,
        phone: bool = False,
    ) -> None:
        """A chart whose `draw` is handed the whole figure to divide. Sizes are in inches."""
        sizes = [(inches, height) for inches in (width or self._width, *[_HALF] * phone)]
        self._add("chart", lambda figure: draw(figure, *arguments), caption=caption, sizes=sizes)

    def warnings(self, items: Sequence[Notice]) -> None:
        """Those of one code become one line."""
        self._add("notices", terminal.by_kind(items), tone="caution")

    def notes(self, items: Sequence[Notice]) -> None:
        self._add("notices", terminal.by_kind(items), tone="neutral")

    def folded(self, summary: str) -> Blocks:
        """Room for blocks that are hidden until the reader opens them, and open in print."""
        self._add("folded", inner := Blocks(self._printed), summary=summary)
        return inner

    def half(self) -> Blocks:
        """Room for one block in half of the width. On a phone, halves stand below each other."""
        for last in self.blocks[-1:]:
            if last["kind"] == "halves" and len((begun := last["content"]).blocks) < 2:
                return cast(Blocks, begun)
        self._add("halves", inner := Blocks(self._printed, _HALF))
        return inner

    def _add(self, kind: str, content: Any, **details: Any) -> None:
        self.blocks.append({"kind": kind, "content": content, **details})


class Page(Blocks):
    """`lead` is the finding in a sentence, and `facts` are a few words each on what was run."""

    def __init__(
        self, title: str, lead: str = "", facts: Iterable[str] = (), tone: Tone = "neutral"
    ) -> None:
        super().__init__([])
        self.title, self.lead, self.facts, self.tone = title, lead, list(facts), tone
        self.sections: list[tuple[str, Blocks]] = []
        self.scripted = False
        self.section()

    def section(self, title: str = "") -> Self:
        """Put what follows under a new heading, which may be empty."""
        self.sections.append((title, section := Blocks(self._printed)))
        self.blocks = section.blocks
        return self

    def settings(self, settings: Mapping[str, object]) -> None:
        """A folded section of keywords as words, each with its value."""
        terms = {key.replace("_", " "): str(value) for key, value in settings.items()}
        self.section().folded("Settings").terms(terms)

    def embed(self, trusted_html: str, caption: str = "") -> None:
        """Markup that goes into the page UNESCAPED, and may run scripts but load nothing.

        For plotly's `to_html(full_html=False, include_plotlyjs=True, div_id=...)`. Plotly reads
        tags in labels, so give it users' text through `html.escape(text, quote=False)`.
        """
        self._add("embed", trusted_html, caption=caption)
        self.scripted = True

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [terminal.wrap(self.lead), *self._printed]))


def as_text(header: Sequence[Cell], rows: Iterable[Sequence[Cell]]) -> str:
    """A page's table for the terminal. Small print gets a column where the header has some too."""
    columns = []
    for name, *cells in zip(header, *rows, strict=True):
        title = text_of(name)
        columns.append([title.lower() if title[1:].islower() else title, *map(text_of, cells)])
        if isinstance(name, Noted):
            columns.append([getattr(cell, "note", "") for cell in (name, *cells)])
    names, *lines = zip(*columns, strict=True)
    return terminal.table(names, lines)
