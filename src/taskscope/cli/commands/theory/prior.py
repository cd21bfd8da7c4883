"""`taskscope theory prior`."""

from dataclasses import replace
from pathlib import Path

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit, warn
from taskscope.core.errors import InputError


def prior(
    likelihood: Path | None = None,
    /,
    *,
    given: Path | None = None,
    tosses: int | None = None,
    given_tosses: int = 0,
    discount: float = 1.0,
    tolerance: float = 1e-9,
    out: Path | None = None,
    json: o.Json = False,
    reading: o.ReadFlags | None = None,
) -> None:
    """The prior from which data can teach the most, for a coin or for your own models.

        taskscope theory prior --tosses 10
        taskscope theory prior models.csv --out prior.html

    Parameters
    ----------
    likelihood
        A table with a row for each model and a column for each outcome's probability. A first
        column may name the models. Without a table, the models are a coin's chances of heads.
    given
        Such a table for a first stage of data. The prior then maximizes what the second adds.
    tosses
        How often the coin will be tossed; 10 by default.
    given_tosses
        Tosses of a first stage.
    discount
        From 0 to 1: how much of the first stage's information is subtracted.
    tolerance
        Stop when no prior can carry this many nats more.
    out
        Write a report (.html), all numbers (.json) or the masses (.csv) to this file.
    """
    check_out(out, likelihood, given)
    from taskscope.theory.priors.coin import coin_prior
    from taskscope.theory.priors.reference import reference_prior

    if likelihood is None:
        if given is not None:
            raise InputError(
                "--given needs a table of likelihoods. For a coin, use --given-tosses."
            )
        tosses = 10 if tosses is None else tosses
        result = coin_prior(tosses, given=given_tosses, discount=discount, tolerance=tolerance)
    else:
        if tosses is not None or given_tosses:
            raise InputError("Tosses describe a coin. Give either those or a table, not both.")
        from taskscope.cli.arrays import read_likelihood

        second = read_likelihood(likelihood, o.keywords(reading))
        first = None if given is None else read_likelihood(given, o.keywords(reading))
        warn(second.notes + (first.notes if first else ()), kind="note")
        result = reference_prior(
            second.probabilities,
            given=first.ordered_like(second) if first else None,
            discount=discount,
            models=second.names,
            tolerance=tolerance,
        )
        if second.names is None:
            result = replace(result, models=result.models + 1)
    emit(result, out, json)
