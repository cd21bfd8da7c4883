"""The one way from a result to `report`, which stands above every result."""

from typing import Literal

Form = Literal["text", "html", "notebook", "csv"]


def display(result: object, form: Form) -> str:
    """`result` as terminal text, a whole report, a fragment for a notebook, or a frame's CSV."""
    from taskscope.report.writing import rendered

    return rendered(result, form)
