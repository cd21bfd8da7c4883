"""How an `Advice` shows in a notebook: the top of its report, without scripts or drawn charts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.report.pages.advisor.advice import overview
from taskscope.report.writing import render

if TYPE_CHECKING:
    from taskscope.advisor.decision.advice import Advice


def notebook_html(advice: Advice) -> str:
    """The report's overview, as an HTML fragment."""
    return render(overview(advice), fragment=True)
