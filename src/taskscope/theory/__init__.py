"""Formulas and solvers for transfer and for SGD. Arrays in, arrays out."""

from taskscope.theory.ising import binary_perceptron, solve_ising
from taskscope.theory.priors import coin_prior, reference_prior
from taskscope.theory.sgd import sgd_curve, sgd_limit, sgd_simulation, sgd_sweep, sgd_transfer
from taskscope.theory.sharing import (
    accuracy_metric,
    estimate_sharing,
    fit_shared_layer,
    incremental_schedule,
    shared_rank_risk,
    sharing_risk,
    sharing_study,
    transfer_limits,
)
from taskscope.theory.spectra import (
    InputSpectrum,
    Redundancy,
    Sloppiness,
    input_spectrum,
    redundancy,
    sloppiness,
)
from taskscope.theory.teacher import (
    aligned_dynamics,
    benefit_bounds,
    finite_alignment,
    make_teachers,
    matrix_flow,
    simulate_benefit,
    teacher_study,
)

__all__ = [
    "InputSpectrum",
    "Redundancy",
    "Sloppiness",
    "accuracy_metric",
    "aligned_dynamics",
    "benefit_bounds",
    "binary_perceptron",
    "coin_prior",
    "estimate_sharing",
    "finite_alignment",
    "fit_shared_layer",
    "incremental_schedule",
    "input_spectrum",
    "make_teachers",
    "matrix_flow",
    "redundancy",
    "reference_prior",
    "sgd_curve",
    "sgd_limit",
    "sgd_simulation",
    "sgd_sweep",
    "sgd_transfer",
    "shared_rank_risk",
    "sharing_risk",
    "sharing_study",
    "simulate_benefit",
    "sloppiness",
    "solve_ising",
    "teacher_study",
    "transfer_limits",
]
