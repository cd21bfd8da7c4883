"""The inputs' spectrum, their redundancy and a network's curvature, side by side."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from taskscope.core.errors import Notice
from taskscope.core.plain import plain
from taskscope.report import terminal
from taskscope.report.blocks import Notices, Page, Paragraph, Section
from taskscope.report.numbers import number
from taskscope.report.pages.neural import spectrum
from taskscope.report.pages.theory import redundancy, spectrum_inputs
from taskscope.report.pages.theory.spectrum_parts import share

if TYPE_CHECKING:
    from taskscope.neural import Spectrum
    from taskscope.theory.spectra import InputSpectrum, Redundancy


@dataclass(frozen=True, kw_only=True)
class Overview:
    _page: ClassVar[str] = "neural.spectrum_overview"

    data: str
    model: str | None  # None for the default perceptron
    inputs: InputSpectrum
    redundancy: Redundancy | None
    network: Spectrum | None
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        parts = {"inputs": self.inputs, "redundancy": self.redundancy, "network": self.network}
        return {
            "format": 1,
            "data": self.data,
            "model": self.model,
            **{name: part and part.to_dict() for name, part in parts.items()},
            "warnings": plain(self.warnings),
        }


def page(result: Overview) -> Page:
    """A section on the inputs, and one each on redundancy and curvature if they were measured."""
    sections = [
        Section("Warnings", [Notices(result.warnings)]),
        Section("Inputs", spectrum_inputs.blocks(result.inputs)),
    ]
    if probes := result.redundancy:
        finding = Paragraph(redundancy.finding(probes))
        sections.append(Section("Redundancy", [finding, *redundancy.blocks(probes)]))
    if network := result.network:
        finding = Paragraph(spectrum.finding(network))
        sections.append(Section(_network_title(result), [finding, *spectrum.blocks(network)]))
    return Page(
        title=f"Directions that matter in {result.data}",
        lead=spectrum_inputs.finding(result.inputs),
        facts=spectrum_inputs.facts(result.inputs),
        sections=sections,
    )


def summary(result: Overview) -> str:
    """The finding of each part, with the probes' scores and the top eigenvalues, as text."""
    lines = ["Inputs", terminal.wrap(spectrum_inputs.finding(result.inputs))]
    if probes := result.redundancy:
        rows = [
            (
                probe.band,
                f"{probe.dimensions:,}",
                share(probe.variance_share),
                redundancy.score(probes, probe.score),
            )
            for probe in map(probes.probe, ("top", "middle", "bottom", "random", "all"))
        ]
        header = ["subspace", "directions", "variance", redundancy.score_name(probes)]
        finding = terminal.wrap(redundancy.finding(probes))
        lines += ["", "Redundancy", finding, "", terminal.table(header, rows)]
    if network := result.network:
        lines += ["", _network_title(result), terminal.wrap(spectrum.finding(network))]
        if network.counts is None:
            lines.append(f"Largest eigenvalues: {'  '.join(map(number, network.eigenvalues[:5]))}")
    return "\n".join(lines)


def _network_title(result: Overview) -> str:
    return f"The network {result.model}" if result.model else "A perceptron trained on these rows"
