import json

import numpy as np
import pytest

import taskscope as ts
from taskscope.core.display import display
from taskscope.report.pages.theory.teacher import table


@pytest.fixture(scope="module")
def study():
    return ts.theory.teacher_study(classes=2, features=24, rows=(30, 160), runs=2)


def test_trained_networks_follow_the_curves_and_the_phase_diagram(study):
    both = table(study).query("quantity != 'best_time_benefit'").dropna(subset="simulated")

    assert len(both) == 4 * 13 + 9
    assert np.allclose(both["simulated"], both["theory"], rtol=0.03, atol=0.02)


def test_the_takeaways_are_measured_and_shown(study, tmp_path):
    benefit = {(c.relatedness, c.label_fidelity[1], c.rows): c.benefit for c in study.cells[:16]}
    cleaner = next(claim for claim in study.claims if claim.claim == "A cleaner source helps more")

    assert benefit[1, 0.95, (30, 160)] > benefit[1, 0.95, (240, 160)] + 0.05
    assert cleaner.value == pytest.approx(
        benefit[1, 0.95, (30, 160)] - benefit[1, 0.475, (30, 160)]
    )
    assert cleaner.claim in display(study, "text")
    assert cleaner.claim in ts.write_report(study, tmp_path / "a.html").read_text()


def test_the_command_prints_the_reference_curve_as_json(run_cli):
    flags = ["--classes", 2, "--relatedness", 1, "--label-fidelity", 0.5**0.5, 0.9, "--runs", 0]
    stored = json.loads(run_cli("theory", "teacher", *flags, "--json")[1])
    curve = stored["dynamics"]

    assert stored["format"] == 1
    assert np.interp(5, curve["times"], curve["loss"]) == pytest.approx(0.376751, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--relatedness", 2], "at most 1"),
        (["--label-fidelity", 0, 1], "pure noise"),
        (["--classes", 20], "at least 38 features"),
        (["--out", "a.txt"], ".html"),
    ],
)
def test_impossible_parameters_end_in_one_message(run_cli, arguments, message):
    status, out, error = run_cli("theory", "teacher", *arguments)

    assert (status, out) == (2, "")
    assert message in error
