"""Ising problems larger than their sampler, and the binary perceptron."""

from taskscope.theory.ising.decomposition import solve_ising
from taskscope.theory.ising.perceptron import binary_perceptron

__all__ = ["binary_perceptron", "solve_ising"]
