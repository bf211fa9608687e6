import json
import os
import signal
import time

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


def test_a_map_is_finished_although_a_worker_is_lost_midway(client, recording, tmp_path):
    lost = tmp_path / "lost"
    [worker] = client.run(os.getpid).values()

    def ones(shape):
        if shape == (15,) and not lost.exists():
            lost.touch()
            os.kill(worker, signal.SIGKILL)
            time.sleep(600)
        return torch.ones(shape)

    size_map = recording.explore({"x.size(0)": range(2, 31)}, executor=client.get_executor(), inputs={"x": ones})
    assert lost.exists()
    assert worker not in client.run(os.getpid).values()
    assert [(each.condition, each.compile, each.outcome) for each in size_map.regions] == BANDS
    assert (size_map.complete, size_map.verified) == (True, True)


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
