"""Run a command, and turn a mistake in the input into one message."""

import errno
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from taskscope import __version__
from taskscope.cli.output import as_flags, tell
from taskscope.core.errors import InputError

# The same jobs as in the README.
_JOBS = {
    "Decide which data to use": ["demo", "advise", "survey", "summarize", "estimate"],
    "Use and check the model": ["predict", "evaluate", "update", "audit"],
    "Plan what to collect or train on": ["choose", "explore", "mixture"],
    "Research methods": ["certify", "map", "spectrum", "theory"],
}
_THEORY = ["ising", "metric", "prior", "sgd", "sharing", "teacher"]
# What a shell reports for a program ended by Ctrl-C, and by a closed pipe.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_ON_WINDOWS = sys.platform == "win32"


def _command(name: str, package: str = "taskscope.cli.commands") -> Any:
    """The function `name` of the module of that name, or for the theory an app of its commands."""
    module = importlib.import_module(f"{package}.{name}")
    if name != "theory":
        return getattr(module, name)
    theory = App(name=name, help=module.__doc__)
    for inner in _THEORY:
        theory.command(_command(inner, module.__name__))
    return theory


def build_app() -> App:
    """The `taskscope` application, with its commands grouped by job."""
    app = App(
        name="taskscope",
        help="Will this other data help my task, how much of it should I use, and why?",
        version=__version__,
        default_parameter=Parameter(negative_iterable=()),
        result_action="return_value",
    )
    for rank, (job, names) in enumerate(_JOBS.items()):
        group = Group(job, sort_key=rank)
        for place, name in enumerate(names):
            app.command(_command(name))
            app[name].group, app[name].sort_key = group, place
    app["--help"].group = app["--version"].group = Group("Options", sort_key=len(_JOBS))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `taskscope`. Mistakes in the input exit 2; our own bugs keep their traceback."""
    try:
        if sys.stdout is None:  # the shell closed it
            raise InputError("There is no standard output. Send it to a file, or to /dev/null.")
        build_app()(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (InputError, CycloptsError) as error:
        tell(f"taskscope: {as_flags(str(error))}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except OSError as error:
        # Windows reports a closed pipe as an invalid argument.
        closed = error.errno == errno.EPIPE or (error.errno == errno.EINVAL and _ON_WINDOWS)
        if error.filename is not None or not (closed or error.errno in _CANNOT_WRITE):
            raise
        # Python flushes stdout once more on its way out, and would complain again.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if closed:  # as by `head`, which is no mistake
            sys.exit(_PIPE_CLOSED)
        with suppress(OSError):  # stderr may lie on the same disk
            tell(f"taskscope: Cannot write the output: {error.strerror}. Send it elsewhere.")
        sys.exit(2)
