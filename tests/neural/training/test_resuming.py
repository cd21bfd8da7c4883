import os
import signal
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from taskscope import InputError
from taskscope.neural.training.loop import cosine, train
from taskscope.neural.training.networks import perceptron


def run(**options):
    """Dropout, a schedule, validation and a loader whose order comes from its own generator."""
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(64, 4, generator=generator)
    y = (X[:, 0] > 0).long()
    loader = DataLoader(TensorDataset(X, y), 16, shuffle=True, generator=generator)
    model = nn.Sequential(nn.Dropout(0.2), perceptron(4, 2))
    history = train(model, loader, epochs=5, schedule=cosine, validation=(X, y), **options)
    return model, history


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_process_resumes_to_the_weights_of_an_unbroken_run(tmp_path):
    from tests.neural.processes import run_script  # which the script itself must not need

    path, seen = tmp_path / "run.safetensors", []
    status = run_script(__file__, path)
    resumed, history = run(checkpoint=path, on_step=seen.append)
    whole, expected = run()

    assert status == -signal.SIGKILL
    assert len(seen) == 12
    assert history == expected
    assert all(map(torch.equal, resumed.parameters(), whole.parameters()))


def test_an_infinite_gradient_in_the_last_step_is_an_error_and_is_not_saved(tmp_path):
    model, path = nn.Linear(1, 1, bias=False), tmp_path / "run.safetensors"
    nn.init.zeros_(model.weight)

    def root(model, batch):
        return model.weight.sqrt().sum()

    with pytest.raises(InputError, match="weights became infinite or NaN"):
        train(model, (torch.ones(2, 1),), loss=root, epochs=1, checkpoint=path)
    assert not path.exists()


def test_a_terminal_is_shown_a_bar_and_a_pipe_is_not(monkeypatch, capsys):
    monkeypatch.setattr("taskscope.core.progress._PATIENCE_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    run(description="Teaching")
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run(description="Teaching")
    assert "Teaching" in capsys.readouterr().err


if __name__ == "__main__":

    def kill(history):
        if history.steps == 10:
            os.kill(os.getpid(), signal.SIGKILL)

    run(checkpoint=sys.argv[1], on_step=kill)
