"""Multitask classifiers that learn from low-rank noisy teachers."""
