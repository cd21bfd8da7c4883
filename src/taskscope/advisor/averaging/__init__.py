"""Candidate models of the target, their prior, their evidence, and their average."""
