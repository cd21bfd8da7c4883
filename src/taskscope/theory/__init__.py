"""Formulas and solvers for transfer and for SGD. Arrays in, arrays out."""

from taskscope.theory.ising.decomposition import solve_ising
from taskscope.theory.ising.perceptron import binary_perceptron
from taskscope.theory.priors.coin import coin_prior
from taskscope.theory.priors.reference import reference_prior
from taskscope.theory.sgd.curve import sgd_curve
from taskscope.theory.sgd.limit import sgd_limit
from taskscope.theory.sgd.simulation import sgd_simulation
from taskscope.theory.sgd.sweep import sgd_sweep
from taskscope.theory.sgd.transfer import sgd_transfer
from taskscope.theory.sharing.estimates import estimate_sharing
from taskscope.theory.sharing.layer import fit_shared_layer
from taskscope.theory.sharing.limits import transfer_limits
from taskscope.theory.sharing.metric import accuracy_metric
from taskscope.theory.sharing.risk import shared_rank_risk, sharing_risk
from taskscope.theory.sharing.schedule import incremental_schedule
from taskscope.theory.sharing.study import sharing_study
from taskscope.theory.spectra.inputs import InputSpectrum, Sloppiness, input_spectrum, sloppiness
from taskscope.theory.spectra.probe import Redundancy, redundancy
from taskscope.theory.teacher.aligned import aligned_dynamics, finite_alignment
from taskscope.theory.teacher.flow import benefit_bounds, matrix_flow
from taskscope.theory.teacher.simulator import simulate_benefit
from taskscope.theory.teacher.study import teacher_study
from taskscope.theory.teacher.teachers import make_teachers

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
