"""Work on a real cluster of worker processes, all on loopback."""

import json
import os
import signal
import socket
import threading
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression

import taskscope as ts
from taskscope.cli.app import main
from taskscope.core import cluster
from taskscope.core.parallel import run_jobs
from taskscope.data.formats import parquet
from taskscope.data.tasks import sampling
from tests.advice.made import OUTCOMES, SLOPES, outcome, table

dask, distributed = map(pytest.importorskip, ("dask", "distributed"))

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "silence_logs": 50,
}
START = "distributed.worker.multiprocessing-method"
UNWATCHED = {  # no dashboard reads these, and they keep an idle cluster busy
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
ROLES = {"label": "y", "task": "site", "target": "bern"}


@pytest.fixture(scope="module")
def client(start_method):
    with (
        dask.config.set({START: start_method, **UNWATCHED}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def at_home(tmp_path_factory):
    """A folder of large sources, and the advice that this process gives on it."""
    folder = tmp_path_factory.mktemp("sites") / "all"
    parts = [table(40, 0).assign(site="bern")]
    parts += [table(2000, k, slopes=SLOPES * (-1) ** k).assign(site=f"s{k}") for k in range(1, 5)]
    pd.concat(parts).to_parquet(folder, partition_cols=["site"], index=False)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(sampling, "_ROWS_OF_ALL_SOURCES", 2400)
        return folder, ts.advise(folder, **ROLES)


@pytest.fixture
def streamed(at_home, monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS_OF_ALL_SOURCES", 2400)
    return at_home


def test_workers_read_the_sources_and_give_the_same_advice(client, streamed, monkeypatch):
    folder, expected = streamed
    monkeypatch.delattr(parquet.Piece, "frames")  # this process can no longer read a row
    found = ts.advise(folder, **ROLES, scheduler=client)
    assert found.to_dict() == expected.to_dict()
    assert_array_equal(found.sample_weight, expected.sample_weight)
    assert_array_equal(*(advice.model.predict(table(50, 9)) for advice in (found, expected)))


@pytest.mark.parametrize("kind", OUTCOMES)
def test_every_kind_of_label_streams_to_the_same_advice(client, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS_OF_ALL_SOURCES", 600)
    outcome(kind, 1500, 1).to_parquet(tmp_path / "old.parquet", index=False)
    here, there = (
        ts.advise(
            outcome(kind, 40, 0), [tmp_path / "old.parquet"], label="y", **OUTCOMES[kind], **where
        )
        for where in ({}, {"scheduler": client})
    )
    assert "sampled" in {note.code for note in there.notes}
    assert there.to_dict() == here.to_dict()


@pytest.mark.parametrize("labels", [0, 40])
def test_summaries_and_fitted_models_travel_beside_tables(client, labels):
    target, old = table(40, 0), table(200, 4)
    target["y"] = target["y"].where(target.index < labels)
    line = LinearRegression().fit(old.drop(columns="y"), old["y"])
    sources = [table(200, 1), table(200, 2), ts.summarize(table(200, 3), label="y"), line]
    found = ts.advise(target, sources, label="y", scheduler=client)
    assert found.to_dict() == ts.advise(target, sources, label="y").to_dict()


def test_a_users_estimator_is_fitted_on_the_workers(client):
    tasks = table(30, 0), [table(100, 1)]
    found = ts.advise(*tasks, label="y", estimator=LinearRegression(), scheduler=client)
    assert found.to_dict() == ts.advise(*tasks, label="y", estimator=LinearRegression()).to_dict()


def test_the_survey_and_the_sweeps_are_the_same(client):
    tasks = {name: table(60, seed) for seed, name in enumerate("abc")}
    curve = {"samples_per_feature": 2, "noise": 0.5, "ridge": 0, "init_variance": 0.01, "steps": 5}
    for call in (
        lambda **where: ts.survey(tasks, label="y", **where),
        lambda **where: ts.theory.sharing_study(features=10, rows=(30, 60), runs=3, **where),
        lambda **where: ts.theory.teacher_study(
            classes=2, features=4, rows=(20, 40), runs=2, **where
        ),
        lambda **where: ts.theory.sgd_sweep({"lr": [0.1, 0.2]}, **curve, paths=500, **where),
    ):
        expected = json.dumps(call().to_dict())
        with distributed.get_task_stream(client) as stream:
            assert json.dumps(call(scheduler=client).to_dict()) == expected
        assert stream.data


def test_the_command_line_takes_an_address(client, streamed, capsys):
    folder, expected = streamed
    arguments = ["advise", str(folder), "--label=y", "--task=site", "--target=bern", "--json"]
    main([*arguments, "--scheduler", client.scheduler.address])
    assert json.loads(capsys.readouterr().out) == expected.to_dict()


def test_a_workers_input_error_stays_one(client):
    def refuse(_):
        raise ts.InputError("Mend the file.")

    with pytest.raises(ts.InputError, match="Mend the file"):
        list(cluster.on_cluster(client, refuse, [1]))


def test_a_killed_worker_costs_only_time(client, streamed):
    (folder, expected), victims = streamed, client.run(os.getpid)
    killed, done = [], threading.Event()

    def kill_one_at_work():
        while not (done.is_set() or killed):
            if busy := [worker for worker, tasks in client.processing().items() if tasks]:
                os.kill(victims[busy[0]], signal.SIGKILL)
                killed.append(busy[0])
            time.sleep(0.002)

    killer = threading.Thread(target=kill_one_at_work)
    killer.start()
    try:
        found = ts.advise(folder, **ROLES, scheduler=client)
    finally:
        done.set()
        killer.join()
    assert killed
    assert found.to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    "preload",
    [
        "import taskscope\ntaskscope.__version__ = '0.0.1'",
        "import sys\nsys.modules['taskscope'] = None",
    ],
    ids=["another version", "none"],
)
def test_a_worker_that_joins_late_needs_our_version(preload):
    @cluster.takes_scheduler
    def job(*, scheduler):
        scheduler.scale(1)  # only now that the client is connected
        return run_jobs(abs, [-1], "Working")

    with (
        dask.config.set({START: "spawn"}),
        distributed.LocalCluster(n_workers=0, preload=[preload], **LOOPBACK) as local,
        pytest.raises(ts.InputError, match=f"worker tcp://.* lacks taskscope {ts.__version__}"),
    ):
        job(scheduler=local)


def test_an_unreachable_scheduler_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound, but not listening
        for address in (f"tcp://127.0.0.1:{ours.getsockname()[1]}", "nonsense://"):
            with pytest.raises(ts.InputError, match="No Dask scheduler answers"):
                ts.advise(table(30, 0), [table(30, 1)], label="y", scheduler=address)
    with pytest.raises(ts.InputError, match="must be an address"):
        ts.advise(table(30, 0), [table(30, 1)], label="y", scheduler=np.pi)


def test_a_cluster_without_workers_or_one_that_stops_gets_a_clear_error(monkeypatch):
    options = {"label": "y", "estimator": LinearRegression()}  # work that is sent to the cluster
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as empty:
        address = empty.scheduler_address
        with monkeypatch.context() as patched:
            patched.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 0.5)
            with pytest.raises(ts.InputError, match="no worker"):
                ts.advise(table(30, 0), [table(30, 1)], **options, scheduler=address)
        monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 1)
        threading.Timer(1.5, empty.close).start()
        with pytest.raises(ts.InputError, match="scheduler"):
            ts.advise(table(30, 0), [table(30, 1)], **options, scheduler=address)
