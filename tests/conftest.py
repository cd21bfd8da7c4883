import gc
import io
import multiprocessing
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

# Test workers already fill the cores, and thread pools on top of them only contend.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


def pytest_collection_finish():
    """Spare the garbage collector the million objects of the libraries that are now imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real tables, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TASKSCOPE_DATA", default))
    if not (folder / "suite.json").exists():
        pytest.skip("the real tables are not here; set TASKSCOPE_DATA")
    return folder


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The folder that `taskscope demo` wrote, not to be changed, and its stdout and stderr."""
    from taskscope.cli.app import main

    out, err, home = io.StringIO(), io.StringIO(), tmp_path_factory.mktemp("demo")
    with chdir(home), redirect_stdout(out), redirect_stderr(err):
        main(["demo"])
    return home / "taskscope-demo", out.getvalue(), err.getvalue()


@pytest.fixture(scope="session")
def start_method():
    """Of new processes. With a fork server, only the first spends seconds on imports."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return "spawn"
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["distributed", "taskscope.advice.advising", "sklearn.base"])
    forkserver.ensure_running()
    return "forkserver"


@pytest.fixture
def run_cli(capsys):
    """Run the command line in this process; returns (exit status, stdout, stderr)."""
    from taskscope.cli.app import main

    def run(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code or 0
        return status, *capsys.readouterr()

    return run
