"""The report of `neural.fit_few_shot`."""

from taskscope.neural.few_shot.fitting import FewShot
from taskscope.report.numbers import count, percent
from taskscope.report.page import Page

_METHODS = {
    "initial": "Each row goes to the class whose mean is nearest by cosine.",
    "fine_tune": "The head was initialized from the class means and fine-tuned on the support.",
    "transductive": "The head was initialized from the class means and fine-tuned on the support "
    "and the queries.",
}


def page(result: FewShot) -> Page:
    """The method and any accuracy, with each class's support rows and share of the queries."""
    lead = _METHODS["initial" if result.model is result.initial else result.settings["method"]]
    if result.accuracy is not None and result.initial_accuracy is not None:
        lead += (
            f" It is right on {result.accuracy:.1%} of the validation rows, and the initial head "
            f"on {result.initial_accuracy:.1%}."
        )
    facts = [count(len(result.classes), "class"), count(int(result.shots.sum()), "support row")]
    page = Page("Few-shot classifier", lead, facts, "caution" if result.warnings else "neutral")
    header = ["Class", "Support rows"]
    columns = [map(str, result.classes), map("{:,}".format, result.shots)]
    if result.shares is not None and result.initial_shares is not None:
        header += ["Queries, initial head", "Queries, final head"]
        columns += [map(percent, result.initial_shares), map(percent, result.shares)]
    page.section("Classes").table(header, zip(*columns, strict=True))
    page.settings(result.settings)
    return page
