"""Print Markdown tables, and put printed tables in the place of older ones on a page."""

import re
from pathlib import Path

import pandas as pd

TABLE = re.compile(r"(?:^\|.*\|\n)+", re.MULTILINE)


def show(frame: pd.DataFrame, corner: str = "") -> None:
    """Print a frame of words, with its index as the first column."""
    head, *rows = [(corner, *frame.columns), *frame.fillna("").itertuples()]
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (head, *rows)]
    print(lines[0], "|---|" + "--:|" * frame.shape[1], *lines[1:], "", sep="\n", flush=True)


def ratio(value: float) -> str:
    """Ours over a rival's, in bold where we are behind."""
    return f"**{value:.2f}**" if round(value, 2) > 1 else f"{value:.2f}"


def rewrite(pages: list[Path], printed: str) -> list[str]:
    """Replace each table that has the header row of a printed one. Return the headers that no page
    has, or that one has twice, whose tables are left as they are."""
    texts, unplaced = {page: page.read_text(encoding="utf-8") for page in pages}, []
    for new in TABLE.findall(printed):
        header = new.splitlines()[0]
        places = [
            (page, old)
            for page, text in texts.items()
            for old in TABLE.findall(text)
            if old.splitlines()[0].split() == header.split()
        ]
        if not places or len(dict(places)) < len(places):
            unplaced.append(header)
            continue
        for page, old in places:
            texts[page] = texts[page].replace(old, new)
            page.write_text(texts[page], encoding="utf-8")
    return unplaced
