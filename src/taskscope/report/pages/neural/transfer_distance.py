"""The report of `neural.transfer_distance`."""

from taskscope.neural.transfer.coupled import TransferDistance
from taskscope.report.cells import Noted, Rows, Scale
from taskscope.report.numbers import count, number, percent
from taskscope.report.page import Page


def page(result: TransferDistance) -> Page:
    """The coupled length beside the baseline, uncoupled and fine-tuning ones, over the repeats."""
    lead = (
        f"The coupled distance is {number(result.coupled.mean)}, against "
        f"{number(result.baseline.mean)} from the source to itself. The adapted model reaches "
        f"{percent(result.accuracy)} accuracy on the target, and plain fine-tuning "
        f"{percent(result.fine_tuning_accuracy)}."
    )
    page = Page("Transfer distance", lead, [count(len(result.coupled.values), "repeat")])
    lengths = {
        "Coupled": result.coupled,
        "Coupled, to a fresh sample of the source": result.baseline,
        "Uncoupled": result.uncoupled,
        "Fine-tuning": result.fine_tuning,
    }
    scale = Scale(0, 1.05 * max(max(length.values) for length in lengths.values()))
    rows: Rows = []
    for name, one in lengths.items():
        says = Noted(number(one.mean), "")
        whisker = scale.whisker(one.mean, min(one.values), max(one.values), "neutral", says)
        rows.append([name, whisker, number(one.spread, 2)])
    caption = "Fisher-Rao lengths: the mean, the range and the standard deviation of the repeats."
    page.section("Lengths").table(["Path", "Length", "Spread"], rows, caption)
    page.settings(result.settings)
    return page
