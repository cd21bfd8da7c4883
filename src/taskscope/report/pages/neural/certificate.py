"""The report of a certificate."""

from taskscope.neural.curvature.bounds.certificate import Certificate, rounded_up
from taskscope.report import terminal
from taskscope.report.charts import MUTED, PALETTE, Axes
from taskscope.report.numbers import count, number, share, small_share
from taskscope.report.page import Page


def page(result: Certificate) -> Page:
    """The bound, its assumptions, the terms that add up to it, and the methods tried."""
    stiff = result.sloppiness
    page = Page("Certified error bound", result.statement)
    page.facts = [count(result.rows, "counted row"), f"{result.prior_rows:,} for the prior"]
    page.facts.append(count(stiff.dimension, "weight"))
    page.tone = "good" if result.bound < result.baseline_error else "caution"
    page.key_figure("True error, at most", rounded_up(result.bound), "certified", page.tone)
    if result.holdout_bound is not None:
        note = f"one network, {result.holdout_rows:,} rows held out"
        page.key_figure("Plain holdout bound", rounded_up(result.holdout_bound), note)
    page.key_figure("On the counted rows", share(result.sampled_error), "randomized network")
    page.key_figure("Commonest class", share(result.baseline_error), "the error to beat")
    stages = [(name.lower(), shown) for name, _, shown in _stages(result)]
    page.print(terminal.table(["", "error"], stages, widest=48))
    page.text(f"{result.recommendation} {result.scope}".strip(), printed=True)
    page.section("What it rests on").bullets(result.assumptions)
    page.print("It assumes:", *(terminal.wrap(one, prefix="- ") for one in result.assumptions))

    caption = "From the errors that were counted to the bound that is certified."
    page.section("How the bound adds up").chart(caption, _draw, result, height=2.4, phone=True)
    terms = {
        "Method": f"{result.method}, with Maurer's PAC-Bayes bound.",
        "KL": f"{number(result.kl)} nats from the randomized network to its prior.",
        "Prior": f"Precision {number(result.precision)}, chosen from a fixed grid for "
        f"{number(result.grid_penalty, 2)} nats.",
        "Draws": f"{result.draws:,} independent ones, made after the network was fixed.",
        "Attempts": f"The bound still holds for the best of {result.attempts:,} on these rows.",
        "Stiff directions": f"About {stiff.effective_dimension:,} of {stiff.dimension:,} "
        f"({small_share(stiff.stiff_share)}). In the others, the data hardly constrain "
        "the weights.",
    }
    page.terms(terms)
    if len(result.bounds) > 1:
        tried = [(method, rounded_up(bound)) for method, bound in result.bounds.items()]
        page.section("Methods tried").table(["Method", "Bound"], tried)
    return page


def _stages(result: Certificate) -> list[tuple[str, float, str]]:
    """Each stage's name, its error, and that error as it may be shown."""
    stages = [
        ("Mean network, counted rows", result.mean_error, share),
        ("Randomized, counted rows", result.sampled_error, share),
        ("Allowing for the draws", result.train_error, rounded_up),
        ("Bound on new rows", result.bound, rounded_up),
        ("Plain holdout bound", result.holdout_bound, rounded_up),
        ("Always the commonest class", result.baseline_error, share),
    ]
    return [(name, error, show(error)) for name, error, show in stages if error is not None]


def _draw(axes: Axes, result: Certificate) -> None:
    names, values, shown = zip(*_stages(result), strict=True)
    colors = [PALETTE[5]] * 3 + [*PALETTE[: len(names) - 4], MUTED]
    bars = axes.barh(names, [100 * value for value in values], color=colors, height=0.6)
    axes.bar_label(bars, shown, padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.grid(axis="y", visible=False)
    axes.set_xlabel("Errors, %")
