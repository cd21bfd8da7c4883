from . import geometry as geometry
from . import neural as neural
from . import subgroups as subgroups
from . import theory as theory
from .advice.advising import advise as advise
from .advice.decision.advice import Advice as Advice
from .advice.estimate.estimating import estimate as estimate
from .advice.estimator.splitting import TargetKFold as TargetKFold
from .advice.estimator.transfer import TransferClassifier as TransferClassifier
from .advice.estimator.transfer import TransferRegressor as TransferRegressor
from .advice.evaluating import evaluate as evaluate
from .advice.summarizing import summarize as summarize
from .advice.survey.surveying import survey as survey
from .core.errors import InputError as InputError
from .data.runs.reading import map_runs as map_runs
from .data.runs.reading import read_run as read_run
from .data.runs.recorder import Recorder as Recorder
from .model.storage.model_file import load_model as load_model
from .model.summaries.summary import load_summary as load_summary
from .planning.exploration.exploring import explore as explore
from .planning.labeling.choosing import choose_labels as choose_labels
from .planning.mixtures.search import MixtureSearch as MixtureSearch
from .report import write_report as write_report

__version__: str
