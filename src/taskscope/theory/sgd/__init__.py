"""Exact learning curves of multi-pass SGD on Gaussian mixtures, by dynamical mean-field theory."""
