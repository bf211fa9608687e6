import json
import os
from concurrent.futures import Executor

import psutil
import pytest
import torch

import compdbg
from tests.support import cli

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def recording():
    def banded(x):
        return x + 1 if x.size(0) < 10 else x + 2 if x.size(0) < 20 else x + 3

    with compdbg.record() as recording:
        torch.compile(banded, backend="eager", dynamic=True)(torch.ones(4))
    return recording


BANDS = [
    ("2 <= x.size(0) <= 9", "0/0", "ok"),
    ("10 <= x.size(0) <= 19", None, "ok"),
    ("20 <= x.size(0) <= 30", None, "ok"),
]


class Meddling(Executor):
    """Dask's own executor, which treats tasks as pure. It keeps each result, as another user of the cluster might."""

    def __init__(self, client, before):
        self.client, self.before, self.held = client, before, []

    def submit(self, function, *arguments):
        executor = self.client.get_executor()
        future = executor.submit(self.before, function, *arguments)
        self.held += executor._futures
        return future


@pytest.mark.slow
def test_a_map_is_finished_although_a_worker_is_lost(client, recording):
    [worker] = client.run(os.getpid).values()

    def die_once(function, *arguments):
        if os.getpid() == worker:
            psutil.Process().kill()
        return function(*arguments)

    size_map = recording.explore({"x.size(0)": range(2, 31)}, executor=Meddling(client, die_once))
    assert worker not in client.run(os.getpid).values()
    assert [(each.condition, each.compile, each.outcome) for each in size_map.regions] == BANDS
    assert (size_map.complete, size_map.verified) == (True, True)


def test_a_task_that_is_sent_again_runs_again(client, recording, tmp_path):
    def fail_once(function, *arguments):
        with (tmp_path / "runs").open("a") as file:
            file.write("x")
        if (tmp_path / "runs").read_text() == "x":
            raise OSError("the disk was full")
        return function(*arguments)

    executor = Meddling(client, fail_once)
    maps = [recording.explore({"x.size(0)": range(2, 9)}, executor=executor) for _ in range(2)]
    assert [(each.complete, each.regions[0].outcome) for each in maps] == [(True, "ok")] * 2
    assert (tmp_path / "runs").read_text() == "xxx"


def test_the_command_line_takes_a_scheduler(client, recording, tmp_path):
    recording.save(tmp_path / "bands.compdbg")
    arguments = ("--range", "x.size(0)=2..30", "--trust", "--json", "--scheduler", client.scheduler.address)
    with distributed.get_task_stream(client) as tasks:
        done = cli("explore", tmp_path / "bands.compdbg", *arguments)
    assert done.returncode == 0, done.stderr
    assert [
        (each["condition"], each["compile"], each["outcome"]) for each in json.loads(done.stdout)["regions"]
    ] == BANDS
    assert len(tasks.data) == 3
