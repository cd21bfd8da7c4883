"""The names under which the first release pickled a model built on `estimator=`."""

from taskscope.advisor.validation.estimator import EstimatorModel as LearnerModel
from taskscope.advisor.validation.estimator import Fitted

__all__ = ["Fitted", "LearnerModel"]
