import json
import threading

import pytest
import torch

import compdbg
from tests.compilers.pytorch.forecast.workloads import SMALL, Workload, disagreement, matrix, scaled
from tests.support import cli, needs_all_hooks


@needs_all_hooks
@pytest.mark.parametrize(
    "name", [name if at % 2 == 0 else pytest.param(name, marks=pytest.mark.slow) for at, name in enumerate(SMALL)]
)
def test_the_rows_are_those_at_which_torch_compiles_falls_back_or_fails(name):
    workload = SMALL[name]
    rows = workload.traffic(300)
    assert disagreement(workload, rows, workload.recording().forecast(rows)) is None


@pytest.fixture(scope="module")
def recording():
    return SMALL["two sizes"].recording()


def test_sizes_that_change_one_after_the_other_are_warmed_up_together(recording):
    forecast = recording.forecast([{"x": shape} for shape in ((3, 8), (3, 9), (5, 9), (5, 9))])
    assert (forecast.compiles_at, len(forecast.warmup), forecast.verified) == ((1, 2, 3), 2, True)
    assert forecast.seconds > 0
    assert "row 2 compiles" in str(forecast)


def test_a_rows_cause_does_not_count_the_recompiles_of_other_rows():
    forecast = SMALL["static shapes"].recording().forecast([{"x.size(0)": size} for size in (3, 5, 6, 7)])
    assert [each.cause.partition(":")[0] for each in forecast.compiles] == ["", *["recompile"] * 3]


def test_it_can_start_after_the_recorded_calls(recording):
    rows = [{}, {"x.size(0)": 7}, {"x.size(0)": 9}]
    assert recording.forecast(rows, mode="replay").compiles_at == (2,)
    assert recording.forecast(rows).compiles_at == (1, 2)


def test_a_limit_or_a_cancel_leaves_it_incomplete(recording):
    stopped = recording.forecast([{"x.size(0)": 3}, {"x.size(0)": 5}], limit=1)
    assert (stopped.compiles_at, stopped.complete, stopped.verified) == ((1,), False, False)
    assert "stopped at row 2" in stopped.message
    (cancel := threading.Event()).set()
    assert not recording.forecast([{}], cancel=cancel).complete


def test_traffic_is_never_saved(recording, tmp_path):
    recording.forecast([{"x.size(0)": 7}])
    recording.save(tmp_path / "a.compdbg", values=True)
    assert recording.run.forecast is not None
    assert compdbg.load(tmp_path / "a.compdbg").run.forecast is None


def test_a_counter_that_the_rows_do_not_show_keeps_it_from_being_verified():
    class Counting(torch.nn.Module):
        steps = 0

        def forward(self, x):
            self.steps += 1
            return x * self.steps

    forecast = Workload(Counting, matrix, {"x.size(0)": [3]}).recording(3).forecast([{}, {}])
    assert not forecast.verified
    assert "steps" in forecast.message


@pytest.mark.slow
def test_the_command_reads_a_file(tmp_path):
    Workload(lambda: scaled, matrix, {"x.size(0)": [3]}).recording().save(tmp_path / "a.compdbg")
    (tmp_path / "calls.csv").write_text("time;x.size(0)\n9:00;4\n9:01;4\n9:02;6.0\n9:03;1\n")
    done = cli("forecast", "a.compdbg", "--calls", "calls.csv", "--trust", "--json", "--buckets", 2, cwd=tmp_path)
    answer = json.loads(done.stdout)
    assert (answer["compiles_at"], answer["eager_at"], answer["verified"]) == ([1, 3, 4], [], True)
    assert answer["buckets"][-1] == {"compiles": 2, "sizes": {"x.size(0)": [4, 6]}, "wasted": round(3 / 18, 4)}
