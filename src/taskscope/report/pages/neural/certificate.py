"""The report of a certificate, and its summary in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskscope.neural.curvature.bounds.certificate import rounded_up
from taskscope.report import terminal
from taskscope.report.blocks import (
    Bullets,
    Chart,
    Definitions,
    KeyFigure,
    KeyFigures,
    Notices,
    Page,
    Paragraph,
    Section,
    Table,
    Tone,
)
from taskscope.report.numbers import count, number
from taskscope.report.pages.theory.spectrum_parts import share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from taskscope.neural import Certificate


def page(result: Certificate) -> Page:
    """The bound, its assumptions, the terms that add up to it, and the methods tried."""
    tone: Tone = "good" if result.bound < result.baseline_error else "caution"
    figures = [
        KeyFigure("True error, at most", rounded_up(result.bound), "certified", tone),
        KeyFigure("On the counted rows", f"{result.sampled_error:.1%}", "randomized network"),
        KeyFigure("Commonest class", f"{result.baseline_error:.1%}", "the error to beat"),
    ]
    if result.holdout_bound is not None:
        note = f"one network, {result.holdout_rows:,} rows held out"
        figures.insert(1, KeyFigure("Plain holdout bound", rounded_up(result.holdout_bound), note))
    tried = [(method, rounded_up(bound)) for method, bound in result.bounds.items()]
    return Page(
        title="Certified error bound",
        lead=result.statement,
        facts=[
            count(result.rows, "counted row"),
            f"{result.prior_rows:,} for the prior",
            count(result.sloppiness.dimension, "weight"),
        ],
        tone=tone,
        sections=[
            Section(
                "", [KeyFigures(figures), Paragraph(f"{result.recommendation} {result.scope}")]
            ),
            Section("Warnings", [Notices(result.warnings)]),
            Section("What it rests on", [Bullets(result.assumptions)]),
            Section("How the bound adds up", [_chart(result), Definitions(_terms(result))]),
            Section("Methods tried", [Table(["Method", "Bound"], tried if len(tried) > 1 else [])]),
        ],
    )


def summary(result: Certificate) -> str:
    """The statement, the error at each stage of the bound, and the assumptions, as text."""
    rows = [(name.lower(), shown) for name, _, shown in _stages(result)]
    return "\n".join(
        [
            terminal.wrap(result.statement),
            "",
            terminal.table(["", "error"], rows, widest=48),
            "",
            terminal.wrap(f"{result.recommendation} {result.scope}".strip()),
            "It assumes:",
            *(terminal.wrap(assumption, prefix="- ") for assumption in result.assumptions),
        ]
    )


def _stages(result: Certificate) -> list[tuple[str, float, str]]:
    """Each stage's name, its error, and that error as it may be shown."""
    measured = [
        ("Mean network, counted rows", result.mean_error),
        ("Randomized, counted rows", result.sampled_error),
    ]
    certain = [("Allowing for the draws", result.train_error), ("Bound on new rows", result.bound)]
    if result.holdout_bound is not None:
        certain.append(("Plain holdout bound", result.holdout_bound))
    return [
        *((name, value, f"{value:.1%}") for name, value in measured),
        *((name, value, rounded_up(value)) for name, value in certain),
        ("Always the commonest class", result.baseline_error, f"{result.baseline_error:.1%}"),
    ]


def _chart(result: Certificate) -> Chart:
    def draw(figure: Figure) -> None:
        from taskscope.report.charts import PALETTE, TONES

        names, values, shown = zip(*_stages(result), strict=True)
        axes = figure.subplots()
        colors = [PALETTE[5]] * 3 + [*PALETTE[: len(names) - 4], TONES["neutral"]]
        bars = axes.barh(names, [100 * value for value in values], color=colors, height=0.6)
        axes.bar_label(bars, shown, padding=4)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.grid(axis="y", visible=False)
        axes.set_xlabel("Errors, %")

    caption = "From the errors that were counted to the bound that is certified."
    return Chart(draw, caption, height=2.4, phone_width=4.0)


def _terms(result: Certificate) -> list[tuple[str, str]]:
    stiff = result.sloppiness
    return [
        ("Method", f"{result.method}, with Maurer's PAC-Bayes bound."),
        ("KL", f"{number(result.kl)} nats from the randomized network to its prior."),
        (
            "Prior",
            f"Precision {number(result.precision)}, chosen from a fixed grid for "
            f"{number(result.grid_penalty, 2)} nats.",
        ),
        ("Draws", f"{result.draws:,} independent ones, made after the network was fixed."),
        ("Attempts", f"The bound still holds for the best of {result.attempts:,} on these rows."),
        (
            "Stiff directions",
            f"About {stiff.effective_dimension:,} of {stiff.dimension:,} "
            f"({share(stiff.stiff_share)}). In the others, the data hardly constrain the weights.",
        ),
    ]
