"""One likelihood for each kind of label. No later step asks what kind the labels are."""

from dataclasses import replace

from taskscope.data.tasks import Task, TaskSet
from taskscope.engine.likelihoods.base import Likelihood
from taskscope.engine.likelihoods.categorical import Bernoulli, Categorical
from taskscope.engine.likelihoods.log_link import Gamma, Poisson, Tweedie
from taskscope.engine.likelihoods.normal import Normal
from taskscope.engine.likelihoods.ordinal import Ordinal
from taskscope.engine.likelihoods.share import Binomial
from taskscope.engine.likelihoods.survival import Survival

__all__ = ["LIKELIHOODS", "Likelihood", "choose_likelihood", "for_classes", "own_likelihood"]

_EVERY = (Normal, Categorical, Bernoulli, Binomial, Poisson, Tweedie, Gamma, Ordinal, Survival)
LIKELIHOODS: dict[str, type[Likelihood]] = {likelihood.name: likelihood for likelihood in _EVERY}


def choose_likelihood(tasks: TaskSet) -> Likelihood:
    """That of the target, and of every source whose labels are comparable."""
    kind = tasks.target.kind
    if kind == "classification":
        return for_classes(len(tasks.classes))
    return next(found for found in LIKELIHOODS.values() if found.kind == kind).of(tasks)


def own_likelihood(source: Task, tasks: TaskSet) -> Likelihood:
    """That of a source whose labels are of another sort than the target's."""
    if source.kind == "classification":
        return for_classes(int(source.labels.max()) + 1)
    return Normal.of(replace(tasks, target=replace(source, comparable=True), sources=()))


def for_classes(count: int) -> Likelihood:
    """For this many unordered classes, or for numbers if there are none."""
    return Normal() if not count else Bernoulli() if count <= 2 else Categorical(count)
