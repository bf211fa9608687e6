import csv
import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import compdbg
from compdbg.search.traffic import read_traffic
from tests.support import cli

SERVER = """
import os, signal, sys, torch, compdbg
compiled = torch.compile(lambda x: x + 1, backend="eager")
def serve():
    compiled(torch.ones(3))
    if os.fork() == 0:
        compiled(torch.ones(3))
        os._exit(0)
    os.wait()
    os.kill(os.getpid(), int(sys.argv[1]))
"""


def eager(function):
    return torch.compile(function, backend="eager")


def rows_in(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read(recording, path):
    return read_traffic(recording.run, recording.calls[-1], path, io.BytesIO(), recording.calls)


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_a_forecast_reads_what_was_written(tmp_path, suffix):
    compiled, path = eager(lambda x, k, how: x * k if how == "" else x), tmp_path / f"sizes{suffix}"
    with compdbg.record(traffic=path) as recording:
        for rows, k, how in ((3, 2, ""), (4, 5, ""), (3, 2, "")):
            compiled(torch.ones(rows), k, how)
    traffic = read(recording, path)

    assert traffic.distinct == [{"x.size(0)": 3, "k": 2, "how": ""}, {"x.size(0)": 4, "k": 5, "how": ""}]
    assert (traffic.counts, traffic.notes, traffic.doubts) == ([2, 1], [], [])
    assert suffix != ".json" or len(json.loads(path.read_text())) == 3


def test_every_call_of_every_thread_has_a_row(tmp_path):
    compiled = torch.compile(lambda x: x + 1, backend="eager", dynamic=True)
    compiled(torch.ones(2))
    with compdbg.record(traffic=tmp_path / "sizes.csv"), ThreadPoolExecutor(4) as pool:
        list(pool.map(compiled, [torch.ones(2 + each % 5) for each in range(400)]))

    assert sorted(int(row["x.size(0)"]) for row in rows_in(tmp_path / "sizes.csv")) == sorted([2, 3, 4, 5, 6] * 80)


def test_the_file_has_none_of_the_users_data(tmp_path):
    def score(batch, table, user, account, tokens, note):
        return batch["ids"] * len(user) + sum(table.values()) + tokens[0]

    compiled, path = eager(score), tmp_path / "sizes.csv"
    with compdbg.record(traffic=path) as recording:
        for rows, user in ((3, "ann@example.org"), (4, "bob@example.org")):
            table = {"carol@example.org": torch.ones(rows), 90210777: torch.ones(rows)}
            compiled({"ids": torch.ones(rows)}, table, user, 48151623, [31337 + rows], "private")
    traffic = read(recording, path)

    assert [word for word in ("example", "48151623", "3134", "private", "90210777") if word in path.read_text()] == []
    assert rows_in(path)[1]["batch['ids'].size(0)"] == "4"
    assert traffic.distinct[1]["table['carol@example.org'].size(0)"] == 4
    assert "Row 2 differs from an earlier one in a string, a key or a number" in traffic.doubts[0]


def test_a_value_that_nothing_reads_is_no_reason_for_doubt(tmp_path):
    compiled, path = eager(lambda x, request: x + 1), tmp_path / "sizes.csv"
    with compdbg.record(traffic=path) as recording:
        for request in range(3):
            compiled(torch.ones(2), request)
    traffic = read(recording, path)

    assert (traffic.distinct, traffic.doubts) == ([{"x.size(0)": 2}], [])


@pytest.mark.parametrize(
    ("name", "error"), [("none/a.csv", "No such file"), (".", "is a folder"), ("a.py", "ends in .csv")]
)
def test_a_bad_destination_is_refused_before_the_block_runs(tmp_path, name, error):
    with pytest.raises(compdbg.CompdbgError, match=error), compdbg.record(traffic=tmp_path / name):
        pytest.fail("the block ran")


@pytest.mark.parametrize(("name", "error"), [("serve", "the script itself"), ("out.json", "where the recording goes")])
def test_the_command_spares_its_script_and_its_recording(tmp_path, name, error):
    (tmp_path / "serve").write_text("print('ran')")
    done = cli("run", "-o", "out.json", "--traffic", name, "serve", cwd=tmp_path)

    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr


def test_an_earlier_file_stays_if_nothing_was_called(tmp_path):
    (path := tmp_path / "sizes.csv").write_text("earlier")
    with pytest.warns(UserWarning, match="was not written"), compdbg.record(traffic=path):
        pass

    assert path.read_text() == "earlier"


def test_it_is_written_elsewhere_if_its_folder_has_gone(tmp_path, recwarn):
    (folder := tmp_path / "gone").mkdir()
    with compdbg.record(traffic=folder / "sizes.csv") as recording:
        eager(lambda x: x + 1)(torch.ones(3))
        folder.rmdir()
    spare = next(note for note in recording.run.notes if "instead" in note).split()[-2]

    assert read(recording, spare).counts == [1]
    assert any(spare in str(warning.message) for warning in recwarn)
    os.unlink(spare)


def test_it_is_written_when_the_block_raises_and_each_rank_has_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TypeError), compdbg.record(traffic=tmp_path / "sizes.csv"):
        eager(lambda x: x + 1)(torch.ones(3))()

    assert len(rows_in(tmp_path / "sizes.rank1.csv")) == 1
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.slow
def test_a_signal_still_ends_a_recorded_block_and_leaves_the_file(tmp_path):
    (tmp_path / "serve.py").write_text(f"{SERVER}with compdbg.record(traffic='sizes.csv'):\n    serve()\n")
    done = subprocess.run([sys.executable, "serve.py", str(int(signal.SIGTERM))], cwd=tmp_path, check=False)

    assert done.returncode == -signal.SIGTERM
    assert [row["(process)"] for row in rows_in(tmp_path / "sizes.csv")] == ["1", "2"]


@pytest.mark.slow
def test_the_command_leaves_the_file_of_a_program_that_is_killed(tmp_path):
    (tmp_path / "serve.py").write_text(f"{SERVER}serve()\n")
    done = cli("run", "--traffic", "sizes.csv", "serve.py", int(signal.SIGKILL), cwd=tmp_path)

    assert done.returncode == 128 + signal.SIGKILL
    assert [row["(process)"] for row in rows_in(tmp_path / "sizes.csv")] == ["1", "2"]
