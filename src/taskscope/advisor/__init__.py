"""Tasks in, advice out."""

from taskscope.advisor.advising import advise
from taskscope.advisor.decision.advice import Advice
from taskscope.advisor.estimators import TransferClassifier, TransferRegressor
from taskscope.advisor.storage.model_file import load_model
from taskscope.advisor.validation.splitting import TargetKFold

__all__ = [
    "Advice",
    "TargetKFold",
    "TransferClassifier",
    "TransferRegressor",
    "advise",
    "load_model",
]
