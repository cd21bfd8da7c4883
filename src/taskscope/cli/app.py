"""Find the commands, run one, and turn a mistake in the input into one message."""

import errno
import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from taskscope import __version__
from taskscope.cli import commands
from taskscope.cli.output import as_flags, tell
from taskscope.core.errors import InputError

# The same jobs as in the README. Any other command is a research method.
_JOBS = {
    "Decide which data to use": ["demo", "advise", "survey", "summarize", "estimate"],
    "Use and check the model": ["predict", "evaluate", "update", "audit"],
    "Plan what to collect or train on": ["choose", "explore", "mixture"],
}
# What a shell reports for a program ended by Ctrl-C, and by a closed pipe.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_ON_WINDOWS = sys.platform == "win32"


def _commands(package: ModuleType) -> Iterator[tuple[str, Any]]:
    """Each module's function of the same name, and for each package an app of its commands."""
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if not found.ispkg:
            yield found.name, getattr(module, found.name)
            continue
        inner = App(name=found.name, help=module.__doc__)
        for _, command in _commands(module):
            inner.command(command)
        yield found.name, inner


def build_app() -> App:
    """The `taskscope` application, with every command under `cli.commands` registered."""
    app = App(
        name="taskscope",
        help="Will this other data help my task, how much of it should I use, and why?",
        version=__version__,
        default_parameter=Parameter(negative_iterable=()),
        result_action="return_value",
    )
    found = dict(_commands(commands))
    jobs = _JOBS | {"Research methods": sorted(set(found).difference(*_JOBS.values()))}
    for rank, (job, names) in enumerate(jobs.items()):
        group = Group(job, sort_key=rank)
        for place, name in enumerate(filter(found.__contains__, names)):
            app.command(found[name])
            app[name].group, app[name].sort_key = group, place
    app["--help"].group = app["--version"].group = Group("Options", sort_key=len(jobs))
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
