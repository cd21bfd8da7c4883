"""Hard parameter sharing in linear regression: exact risks, the estimator, and two heuristics."""
