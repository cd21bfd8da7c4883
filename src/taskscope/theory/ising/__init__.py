"""Ising problems larger than their sampler, and the binary perceptron."""
