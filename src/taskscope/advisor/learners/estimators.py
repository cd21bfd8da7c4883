"""Where pickles of the first release look for the scikit-learn estimators."""

from taskscope.advisor.estimators import TransferClassifier, TransferRegressor

__all__ = ["TransferClassifier", "TransferRegressor"]
