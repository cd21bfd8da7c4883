"""Folds, and held-out predictions of our model or of the user's estimator."""
