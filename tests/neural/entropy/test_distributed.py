import socket

import pytest
import torch
from torch.testing import assert_close

import taskscope as ts
from tests.neural.entropy import runs
from tests.neural.processes import run_script

EXACTLY = {"rtol": 0, "atol": 0}


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """What two gloo processes found. They meet through a file and talk over loopback."""
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    if not (loopback and torch.distributed.is_available()):
        pytest.skip("needs torch.distributed and a loopback interface")
    folder = tmp_path_factory.mktemp("workers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", loopback[0])
        assert run_script(runs.__file__, folder) == 0
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def test_two_processes_end_where_one_does(workers):
    """With dropout, batch norm, unlike starting weights, and a resumption on the way."""
    alone = runs.fit()
    for worker in workers:
        assert worker["interrupted"]
        assert_close(worker["model"], alone.model.state_dict(), **EXACTLY)
        for name in ("train_loss", "validation_loss", "spread", "gradients"):
            assert worker["summary"][name] == pytest.approx(getattr(alone, name), rel=1e-6)
    assert min(alone.spread) > 0

    assert "loss became nan" in workers[1]["failure"]
    assert "Process 1 stopped with InputError: The loss became nan" in workers[0]["failure"]
    assert "multiple of 2" in workers[0]["uneven"]

    halfway = workers[1]["own_loop"]
    assert_close(runs.own_loop(2, halfway)["model"], runs.own_loop(4)["model"], **EXACTLY)
    with pytest.raises(ts.InputError, match="holds 1 of 2 replicas"):
        runs.own_loop(1, {**halfway, "optimizer": halfway["own"]})


def test_what_is_no_process_group_is_refused():
    with pytest.raises(ts.InputError, match="init_process_group"):
        runs.fit(process_group="gloo")
