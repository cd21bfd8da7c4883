"""The report of `neural.deep_reference_prior`."""

import math

from taskscope.neural.priors.fitting import DeepPrior
from taskscope.report.numbers import count, number, percent, share
from taskscope.report.page import Page
from taskscope.report.pages.neural.curves import curves


def page(result: DeepPrior) -> Page:
    """The information, the particles' accuracies, the predicted classes' shares and the losses."""
    settings, scores = result.settings, result.validation
    facts = [count(rows, f"{part} row") for part, rows in result.rows.items()]
    useless = any(warning.code == "no_gain" for warning in result.warnings)
    page = Page("Deep reference prior", _lead(result), facts, "caution" if useless else "neutral")
    if scores:
        page.key_figure("Accuracy", share(scores.accuracy), "on validation rows")
    most = min(math.log(settings["particles"]), settings["order"] * math.log(len(result.classes)))
    page.key_figure("Information", number(result.information), f"nats, of at most {number(most)}")
    page.key_figure("Confident", percent(result.confident), f"above {settings['threshold']:g}")
    if scores:
        rows = [(f"Particle {k}", share(one)) for k, one in enumerate(scores.particles, 1)]
        page.section("Particles").table(["Network", "Validation accuracy"], rows)
    shares = zip(map(str, result.classes), map(percent, result.shares), strict=True)
    page.section("Classes").table(["Class", "Share of predictions"], shares)
    caption = "The training loss, which is negative where the reward for diversity outweighs it."
    page.section("Training")
    curves(page, {"": result.train_loss}, caption, xlabel="Hundreds of steps", ylabel="Loss")
    page.settings(settings)
    return page


def _lead(result: DeepPrior) -> str:
    scores = result.validation
    who = f"The ensemble of {count(result.settings['particles'], 'network')}"
    if scores is None:
        return f"{who} was not validated, so its accuracy is unknown."
    text = f"{who} is right on {scores.accuracy:.1%} of the validation rows"
    if scores.labels_only is None or scores.standard_error is None:
        return f"{text}."
    return (
        f"{text}: {100 * (scores.accuracy - scores.labels_only):+.1f} points against the labels "
        f"alone, with a standard error of {100 * scores.standard_error:.1f}."
    )
