"""Find the commands, run one, and turn a mistake in the input into one message."""

from __future__ import annotations

import errno
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

from cyclopts import App, CycloptsError, Parameter

from taskscope import __version__
from taskscope.cli import commands
from taskscope.cli.flags import as_flags
from taskscope.cli.output import tell
from taskscope.core.errors import InputError

_LISTED_FIRST = {"demo": 0, "advise": 1, "predict": 2}
# What a shell reports for a program ended by Ctrl-C, and by a closed pipe.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_ON_WINDOWS = sys.platform == "win32"


def _register(app: App, package: ModuleType) -> App:
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if found.ispkg:
            app.command(_register(App(name=found.name, help=module.__doc__), module))
        else:
            app.command(getattr(module, found.name), sort_key=_LISTED_FIRST.get(found.name))
    return app


def build_app() -> App:
    """The `taskscope` application, with every command under `cli.commands` registered."""
    app = App(
        name="taskscope",
        help="Will this other data help my task, how much of it should I use, and why?",
        version=__version__,
        default_parameter=Parameter(negative_iterable=()),
        result_action="return_value",
    )
    return _register(app, commands)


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
