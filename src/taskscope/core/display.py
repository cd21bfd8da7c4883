"""The one way from a result to `report`, which stands above every result."""

from typing import Literal

Form = Literal["text", "html", "notebook"]


def display(result: object, form: Form) -> str:
    """`result` as terminal text, as a whole report, or as a fragment for a notebook."""
    from taskscope.report.writing import rendered

    return rendered(result, form)
