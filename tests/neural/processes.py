"""Run a script in a process of its own."""

import multiprocessing
import runpy
import subprocess
import sys

import torch


def run_script(path, *arguments):
    """Its exit status. A fork saves the seconds that importing torch takes, where that is safe."""
    command = [str(path), *map(str, arguments)]
    if sys.platform != "linux" or torch.accelerator.is_available():
        return subprocess.run([sys.executable, *command], timeout=300).returncode

    def as_main():
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")

    child = multiprocessing.get_context("fork").Process(target=as_main)
    child.start()
    child.join(300)
    child.kill()
    return child.exitcode
