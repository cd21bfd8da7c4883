"""The report of `geometry.inpca`."""

from taskscope.geometry.embedding import Embedding
from taskscope.report.charts import Axes
from taskscope.report.numbers import count, percent
from taskscope.report.page import Page
from taskscope.report.pages.geometry.map import axis_name, axis_table


def page(result: Embedding) -> Page:
    """The models on the first two axes, and the table of axes."""
    axes = count(len(result.eigenvalues), "axis", "axes")
    lead = f"With {axes}, the explained stress is {percent(result.explained_stress[-1])}."
    page = Page("InPCA embedding", lead, [count(len(result.coordinates), "model")])
    page.section("Map").chart("The models along the leading axes.", _draw, result, height=4.6)
    axis_table(page.section("Axes"), result.eigenvalues, result.explained_stress)
    return page


def _draw(axes: Axes, result: Embedding) -> None:
    x, *others = result.coordinates.T
    axes.scatter(x, others[0] if others else 0 * x)
    axes.set_xlabel(axis_name(result.eigenvalues, 0))
    axes.set_ylabel(axis_name(result.eigenvalues, 1) if others else "")
