"""The report of `subgroups.adapt`: whether to adapt, and then the advice on the other groups."""

from taskscope.report.cells import VERDICT_TONES
from taskscope.report.numbers import gain, number, span
from taskscope.report.page import Page
from taskscope.report.pages.advice import advice
from taskscope.report.terminal import shorten
from taskscope.subgroups.adapting.adaptation import Adaptation


def page(result: Adaptation) -> Page:
    """The error with and without adapting, followed by the report of the advice."""
    advised, (value, low, high) = advice.page(result.advice), result.gain
    title = f"Should the model be adapted to {shorten(result.target, 60)}?"
    page = Page(title, result.recommendation, advised.facts, VERDICT_TONES[result.verdict])
    page.key_figure("One model for everyone", number(result.unadapted), "error on held-out rows")
    page.key_figure("Adapted to the group", number(result.adapted), "error on held-out rows")
    page.key_figure("Gain from adapting", gain(value), span(low, high, gain), page.tone)
    page.section("What the other groups contribute").text(
        "The rest of this report is about the adapted model. Its gains are against a model of the "
        f"group alone. {result.advice.recommendation}"
    )
    page.sections += advised.sections
    return page
