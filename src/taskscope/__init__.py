"""Will this other data help my task, how much of it should I use, and why?"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from taskscope.core.errors import InputError

if TYPE_CHECKING:
    from taskscope import geometry, subgroups, theory
    from taskscope import neural as neural
    from taskscope.advice.advising import advise
    from taskscope.advice.decision.advice import Advice
    from taskscope.advice.estimate.estimating import estimate
    from taskscope.advice.estimator.splitting import TargetKFold
    from taskscope.advice.estimator.transfer import TransferClassifier, TransferRegressor
    from taskscope.advice.evaluating import evaluate
    from taskscope.advice.summarizing import summarize
    from taskscope.advice.survey.surveying import survey
    from taskscope.data.runs.reading import map_runs, read_run
    from taskscope.data.runs.recorder import Recorder
    from taskscope.model.storage.model_file import load_model
    from taskscope.model.summaries.summary import load_summary
    from taskscope.planning.exploration.exploring import explore
    from taskscope.planning.labeling.choosing import choose_labels
    from taskscope.planning.mixtures.search import MixtureSearch
    from taskscope.report import write_report

__version__ = "0.3.0"
# `neural` is left out, so that `import *` works without torch.
__all__ = [
    "Advice",
    "InputError",
    "MixtureSearch",
    "Recorder",
    "TargetKFold",
    "TransferClassifier",
    "TransferRegressor",
    "advise",
    "choose_labels",
    "estimate",
    "evaluate",
    "explore",
    "geometry",
    "load_model",
    "load_summary",
    "map_runs",
    "read_run",
    "subgroups",
    "summarize",
    "survey",
    "theory",
    "write_report",
]

_PACKAGES = ("geometry", "neural", "subgroups", "theory")
_HOMES = {
    "MixtureSearch": "planning.mixtures.search",
    "Advice": "advice.decision.advice",
    "Recorder": "data.runs.recorder",
    "TargetKFold": "advice.estimator.splitting",
    "TransferClassifier": "advice.estimator.transfer",
    "TransferRegressor": "advice.estimator.transfer",
    "advise": "advice.advising",
    "choose_labels": "planning.labeling.choosing",
    "estimate": "advice.estimate.estimating",
    "evaluate": "advice.evaluating",
    "explore": "planning.exploration.exploring",
    "load_model": "model.storage.model_file",
    "load_summary": "model.summaries.summary",
    "map_runs": "data.runs.reading",
    "read_run": "data.runs.reading",
    "summarize": "advice.summarizing",
    "survey": "advice.survey.surveying",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without the numerical stack."""
    if name in _PACKAGES:
        return importlib.import_module(f"taskscope.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'taskscope' has no attribute {name!r}")
    return getattr(importlib.import_module(f"taskscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)


class _Upgrades:
    """Python asks this last, so only for a module that is gone, as an old pickle may name."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> Any:
        if not name.startswith("taskscope."):
            return None
        return importlib.import_module("taskscope.model.storage.upgrades.modules").find_spec(name)


sys.meta_path.append(_Upgrades)
