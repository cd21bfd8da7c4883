import gc
import os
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
