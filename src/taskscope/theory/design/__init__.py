"""Bayesian experimental design: which measurements most lower the variance of an answer.

`greedy` is the core, `routes` adds travel, and `fields` is a prior for values on a map.
"""
