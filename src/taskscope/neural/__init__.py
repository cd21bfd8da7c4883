"""Everything that needs PyTorch."""

# ruff: noqa: E402
from taskscope.core.extras import require

require("torch", extra="neural")

from taskscope.neural.advising import advise
from taskscope.neural.curvature.bounds.certificate import Certificate
from taskscope.neural.curvature.bounds.certification import certify
from taskscope.neural.curvature.spectra import Spectrum, spectrum
from taskscope.neural.energy.process import iso_classification
from taskscope.neural.energy.representation import Representation
from taskscope.neural.energy.surface import free_energy
from taskscope.neural.entropy.fitting import train_local_entropy
from taskscope.neural.entropy.langevin import EntropySGD
from taskscope.neural.entropy.parle import Parle
from taskscope.neural.few_shot.episodes import episode_hardness, few_shot_episodes
from taskscope.neural.few_shot.fitting import fit_few_shot
from taskscope.neural.few_shot.networks import pretrain_backbone
from taskscope.neural.groups.auxiliary import adapt_auxiliary
from taskscope.neural.groups.flow import ConditionalFlow
from taskscope.neural.groups.tuning import fine_tune
from taskscope.neural.priors.fitting import deep_reference_prior
from taskscope.neural.recording import LightningRecordingCallback, RecordingCallback
from taskscope.neural.sharing.fitting import train_shared
from taskscope.neural.sharing.network import SharedNetwork
from taskscope.neural.training.storing import load
from taskscope.neural.transfer.coupled import transfer_distance
from taskscope.neural.transfer.fisher import task2vec, task2vec_distance
from taskscope.neural.transfer.scores import dataset_distance, imprint, leep, logme, rank_encoders
from taskscope.neural.zoo.ensemble import ModelZoo

__all__ = [
    "Certificate",
    "ConditionalFlow",
    "EntropySGD",
    "LightningRecordingCallback",
    "ModelZoo",
    "Parle",
    "RecordingCallback",
    "Representation",
    "SharedNetwork",
    "Spectrum",
    "adapt_auxiliary",
    "advise",
    "certify",
    "dataset_distance",
    "deep_reference_prior",
    "episode_hardness",
    "few_shot_episodes",
    "fine_tune",
    "fit_few_shot",
    "free_energy",
    "imprint",
    "iso_classification",
    "leep",
    "load",
    "logme",
    "pretrain_backbone",
    "rank_encoders",
    "spectrum",
    "task2vec",
    "task2vec_distance",
    "train_local_entropy",
    "train_shared",
    "transfer_distance",
]
