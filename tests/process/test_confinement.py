"""No worker changes a file of the user's, or reaches a server."""

import logging
import mmap
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.reproduce.trials import ScriptTrials
from compdbg.compilers.pytorch.runner import pool
from compdbg.process import confinement

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these ways of confinement are Linux's")


@pytest.fixture(params=["overlay", "landlock"])
def way(request, monkeypatch):
    monkeypatch.setenv(confinement.SETTING, request.param)
    try:
        pool.clean_process().close()
    except compdbg.CompdbgError as error:
        pytest.skip(str(error))
    return request.param


def contents(folder):
    return {
        str(path): (path.is_file() and path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
    }


def replace_atomically(folder, x):
    (folder / "new").write_text(str(x))
    (folder / "new").replace(folder / "kept")


def insert_row(folder, x):
    with closing(sqlite3.connect(folder / "rows.db")) as database, database:
        database.execute("create table if not exists rows (size)")
        database.execute("insert into rows values (?)", (len(x),))


def save_and_load(folder, x):
    torch.save(x, folder / "kept")
    assert len(torch.load(folder / "kept")) == len(x)


EFFECTS = [
    save_and_load,
    replace_atomically,
    insert_row,
    lambda folder, x: x.numpy().tofile(folder / "kept"),
    lambda folder, x: (folder / "kept").unlink(missing_ok=True),
    lambda folder, x: (folder / "a" / "b").mkdir(parents=True, exist_ok=True),
    lambda folder, x: os.truncate(folder / "kept", 1),
    lambda folder, x: subprocess.run(["sh", "-c", "echo more >> kept"], cwd=folder, check=True),
    lambda folder, x: np.memmap(folder / "kept", mode="r+").fill(7),
]
METADATA = [lambda folder, x: (folder / "kept").chmod(0o600), lambda folder, x: (folder / "kept").touch()]


def record_effects(effects, folder, from_size):
    @torch.compiler.disable
    def act(x):
        if len(x) >= from_size:
            effects[len(x) % len(effects)](folder, x)

    def step(x):
        act(x * 2)
        return x + 1

    with compdbg.record() as recording:
        torch.compile(step, backend="eager", dynamic=True)(torch.ones(3))
    return recording


def test_no_kind_of_write_reaches_a_file_or_is_blamed_on_the_program(way, tmp_path):
    (tmp_path / "kept").write_text("the user's")
    effects = EFFECTS + METADATA
    recording, before = record_effects(effects, tmp_path, from_size=len(effects)), contents(tmp_path)
    outcomes = [recording.probe({"x": (len(effects) + index,)}) for index in range(len(effects))]
    assert contents(tmp_path) == before
    refused = len(EFFECTS) if way == "landlock" else 0
    assert [each.outcome for each in outcomes] == ["unknown"] * refused + ["ok"] * (len(effects) - refused)
    assert all("kept from your files" in each.message for each in outcomes[:refused])
    assert all(each.verified for each in outcomes[refused:])


def test_a_step_that_always_saves_is_mapped_where_its_writes_can_go_to_scratch(way, tmp_path):
    recording, before = record_effects([save_and_load], tmp_path, from_size=0), contents(tmp_path)
    size_map = recording.explore({"x.size(0)": range(2, 6)})
    assert contents(tmp_path) == before
    if way == "overlay":
        assert (size_map.verified, {region.outcome for region in size_map.regions}) == (True, {"ok"})
    else:
        assert {region.outcome for region in size_map.regions} == {"unknown"}
        assert "kept from your files" in size_map.message


@pytest.mark.parametrize("way", ["overlay"], indirect=True)
def test_a_probe_does_not_see_what_an_earlier_one_wrote(way, tmp_path):
    def count(folder, x):
        with (folder / "runs").open("a") as file:
            file.write("x")
        assert (folder / "runs").stat().st_size <= 3

    recording = record_effects([count], tmp_path, from_size=4)
    assert [recording.probe({"x": (5,)}).outcome for _ in range(3)] == ["ok"] * 3


def test_a_server_hears_nothing(way, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(tmp_path / "socket"))
        local.listen()
        address = server.getsockname()
        effects = [
            lambda folder, x: socket.create_connection(address),
            lambda folder, x: socket.socket(socket.AF_UNIX).connect(str(folder / "socket")),
        ]
        recording = record_effects(effects, tmp_path, from_size=4)
        assert [recording.probe({"x": (size,)}).outcome for size in (4, 5)] == ["unknown"] * 2
        for each in (server, local):
            each.setblocking(False)
            with pytest.raises(BlockingIOError):
                each.accept()


def test_a_fork_of_the_users_process_shares_no_descriptor_and_no_memory(way, tmp_path, monkeypatch):
    for name in ("read", "mapped"):
        (tmp_path / name).write_text("0123456789")
    handler, (reader, writer) = logging.FileHandler(tmp_path / "log"), os.pipe()
    source, table = os.open(tmp_path / "read", os.O_RDONLY), np.memmap(tmp_path / "mapped", mode="r+")
    folder, counts, anonymous = os.open(tmp_path, os.O_RDONLY), torch.zeros(1).share_memory_(), mmap.mmap(-1, 8)

    def act(size):
        handler.handle(logging.makeLogRecord({"msg": f"size {size}"}))
        os.write(writer, b"x")
        os.read(source, 1)
        assert table[1] == ord("1")
        table[0] = counts[0] = anonymous[0] = size
        if size == 6:
            os.unlink("read", dir_fd=folder)

    # Only a fork has this patch, so a clean worker cannot stand in.
    monkeypatch.setattr(torch, "act", torch.compiler.disable(act), raising=False)
    with compdbg.record() as recording:
        torch.compile(lambda x: torch.act(len(x)) or x + 1, backend="eager")(torch.ones(3))
    before = contents(tmp_path)
    outcome = recording.probe({"x": (5,)})
    recording.probe({"x": (6,)})
    assert (outcome.outcome, outcome.verified) == ("ok", True)
    assert contents(tmp_path) == before
    assert (table[0], counts[0], anonymous[0]) == (3, 3, 3)
    assert (os.read(reader, 9), os.read(source, 1)) == (b"x", b"1")
    handler.close()
    for descriptor in (reader, writer, source, folder):
        os.close(descriptor)


def test_a_clean_worker_writes_for_real_only_in_its_own_folder(way, tmp_path):
    with closing(pool.clean_process()) as process:
        for folder in (process.folder, tmp_path):
            process.call(os.system, f"echo text > {folder}/made")
        assert (process.folder / "made").read_text() == "text\n"
    assert not list(tmp_path.iterdir())


def test_another_program_is_confined_too(way, tmp_path):
    (own := tmp_path / "own").mkdir()
    script = f"echo text > {tmp_path}/made; echo text > {own}/made"
    subprocess.run(confinement.confined(["/bin/sh", "-c", script], str(own)), check=True)
    assert [path.relative_to(tmp_path) for path in tmp_path.rglob("made")] == [Path("own/made")]


def test_where_the_kernel_has_no_means_nothing_runs_unless_the_user_says_so(tmp_path, monkeypatch):
    recording = record_effects([lambda folder, x: Path(folder, "made").touch()], tmp_path, from_size=4)
    with monkeypatch.context() as patch:
        patch.setattr(confinement, "_WAYS", {})
        patch.delenv(confinement.SETTING, raising=False)
        with pytest.raises(compdbg.CompdbgError, match="cannot keep a worker from changing your files"):
            recording.probe({"x": (5,)})
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv(confinement.SETTING, "off")
    with pytest.raises(compdbg.CompdbgError, match="none, not 'off'"):
        recording.probe({"x": (5,)})
    monkeypatch.setenv(confinement.SETTING, "none")
    assert recording.probe({"x": (5,)}).outcome == "ok"
    assert (tmp_path / "made").exists()


def test_a_reproducer_is_tried_without_touching_a_file(way, tmp_path):
    text = f"try:\n    open({str(tmp_path / 'made')!r}, 'w')\nfinally:\n    raise SystemExit(3)"
    assert ScriptTrials(None, 60).in_new_process(text).status == 3
    assert not list(tmp_path.iterdir())
