import numpy as np
import pytest

from taskscope import InputError
from taskscope.theory import shared_rank_risk
from tests.theory.sharing.cases import EYE, P, assert_agrees

GRAM = np.array([[1, 0.9, 0.5], [0.9, 1, 0.5], [0.5, 0.5, 1]])
LABELS = np.linalg.cholesky(GRAM) @ EYE[:3]


def reduced_rank_risks(coefficients, noise, rank, runs=60):
    rng, risks = np.random.default_rng(0), []
    for _ in range(runs):
        X = rng.normal(size=(300, P))
        Y = X @ coefficients.T + np.sqrt(noise) * rng.normal(size=(300, len(coefficients)))
        fit = np.linalg.solve(X.T @ X, X.T @ Y)
        top = np.linalg.svd(X @ fit, full_matrices=False)[2][:rank]
        risks.append(((fit @ top.T @ top - coefficients.T) ** 2).sum(axis=0))
    return np.array(risks)


@pytest.mark.parametrize(
    ("noise", "rank", "risk"), [((1, 1, 1), 1, 0.312949), ((0.25, 2, 1), 2, 0.324079)]
)
def test_risk_matches_the_reference_and_a_simulation(noise, rank, risk):
    result = shared_rank_risk(rows=300, covariance=1, coefficients=LABELS, noise=noise, rank=rank)

    assert result.risk[0] == pytest.approx(risk, abs=6e-7)
    assert_agrees(reduced_rank_risks(LABELS, noise, rank), result.risk)


def test_without_a_gap_the_formula_says_so_and_is_optimistic():
    coefficients = EYE[0] + np.sqrt(0.2) * EYE[1:6]
    result = shared_rank_risk(rows=300, covariance=EYE, coefficients=coefficients, noise=1, rank=2)
    simulated = reduced_rank_risks(coefficients, 1, 2, runs=150).mean(axis=1)

    assert result.risk.mean() == pytest.approx(0.320)
    assert result.gap == pytest.approx(0, abs=1e-9)
    assert_agrees(simulated, 0.334, slack=0.01)
    assert simulated.mean() > 0.325


def test_full_rank_shares_nothing_and_more_is_refused():
    problem = {"rows": 300, "covariance": 2, "coefficients": LABELS, "noise": (1, 2, 3)}

    assert shared_rank_risk(**problem, rank=3).risk == pytest.approx([0.5, 1, 1.5])
    with pytest.raises(InputError, match="rank must be at least 1 and at most 3"):
        shared_rank_risk(**problem, rank=4)
