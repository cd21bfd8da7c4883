"""The inputs' spectrum, their redundancy and a network's curvature, side by side."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from taskscope.core.errors import Notice
from taskscope.core.plain import Result
from taskscope.report.page import Page
from taskscope.report.pages.theory import redundancy, spectrum_inputs
from taskscope.report.terminal import wrap

if TYPE_CHECKING:
    from taskscope.neural import Spectrum
    from taskscope.theory.spectra.inputs import InputSpectrum
    from taskscope.theory.spectra.probe import Redundancy


@dataclass(frozen=True)
class Overview(Result):
    _page = "neural.spectrum_overview"

    data: str
    model: str | None  # None for the default perceptron
    inputs: InputSpectrum
    redundancy: Redundancy | None
    network: Spectrum | None
    warnings: tuple[Notice, ...]


def page(result: Overview) -> Page:
    """A section on the inputs, and one each on redundancy and curvature if they were measured."""
    lead, facts = spectrum_inputs.finding(result.inputs), spectrum_inputs.facts(result.inputs)
    page = Page(f"Directions that matter in {result.data}", lead, facts)
    spectrum_inputs.write(page.section("Inputs"), result.inputs)
    if probes := result.redundancy:
        page.section("Redundancy").text(finding := redundancy.finding(probes))
        page.print("Redundancy", wrap(finding))
        redundancy.write(page, probes)
    if network := result.network:
        from taskscope.report.pages.neural import spectrum  # which needs PyTorch

        title = (
            f"The network {result.model}" if result.model else "A perceptron trained on these rows"
        )
        page.section(title).text(finding := spectrum.finding(network))
        page.print(title, wrap(finding))
        spectrum.write(page, network)
    return page
