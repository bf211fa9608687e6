import copy
import io
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import compdbg
from compdbg.formats import archive
from compdbg.formats.archive import Bundle, pack, unpack
from compdbg.model.codec import to_json
from tests.formats.runs import any_run

VERSION_1 = Path(__file__).with_name("version1.compdbg")
QUICK = settings(max_examples=60, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


def zipped(recording='{"origin": "log"}', version=1, method=zipfile.ZIP_DEFLATED, **more):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as file:
        file.writestr("manifest.json", json.dumps({"format": "compdbg", "version": version}))
        for name, content in {"recording.json": recording, **more}.items():
            file.writestr(name, content)
    return buffer.getvalue()


def stored():
    with zipfile.ZipFile(VERSION_1) as file:
        return json.loads(file.read("recording.json"))


def test_any_run_comes_back_as_it_was():
    for seed in range(200):
        bundle = Bundle(any_run(seed), {"a/b": bytes(seed)})
        back = unpack(pack(bundle), "bundle")
        assert back == bundle, seed
        # `==` takes 1, 1.0 and True for the same, and guards do not.
        assert repr(back.run) == repr(bundle.run), seed


def test_a_bundle_of_format_version_1_opens_whole():
    recording = compdbg.load(VERSION_1)
    assert json.loads(json.dumps(to_json(recording.run))) == stored()
    assert [finding.kind for finding in recording.findings] == ["error", "recompile", "recompile", "graph_break"]
    assert recording.whatif({"x": (1, 3, 15, 19)}).values == {"window_size": 4}
    assert recording.whatif({"x": (9, 8)}, function="score").compile == "0/1"
    run = recording.run
    assert (run.probes[0].outcome, run.maps[0].regions[0].count > 0, run.fixes[0].verified) == ("ok", True, True)


def test_it_opens_without_torch_and_its_code_does_not_run_without_trust():
    code = "import sys, compdbg; r = compdbg.load(sys.argv[1]); r.whatif(); print(r); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, VERSION_1], check=True, capture_output=True)
    with pytest.raises(compdbg.CompdbgError, match="trust"):
        compdbg.load(VERSION_1).probe()


def test_keys_and_files_of_a_later_release_are_ignored():
    content = zipped('{"origin": "log", "later": 1, "compiles": [{"id": "a", "function": "f", "later": []}]}', later="")
    assert unpack(content, "bundle").run.compiles[0].id == "a"


def expression(text):
    compile = {"id": "a", "function": "f", "guards": [{"text": "", "expr": "@"}]}
    return zipped(json.dumps({"origin": "log", "compiles": [compile]}).replace('"@"', text))


def graph(depth):
    nested = '{"subgraphs": {"a": ' * depth + "{}" + "}}" * depth
    stage = f'{{"name": "trace", "title": "", "graph": {nested}}}'
    return zipped(f'{{"origin": "log", "compiles": [{{"id": "a", "function": "f", "stages": [{stage}]}}]}}')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(version=4), "format version 4, newer than this compdbg's 3; upgrade compdbg"),
        (zipped(version="1"), "no format version"),
        (zipped()[:-30], "damaged or cut short"),
        (zipped().replace(b"manifest.json", b"something.txt"), "a zip file, but not a compdbg bundle"),
        (zipped().replace(b"recording.json", b"somethings.txt"), "has no recording.json"),
        (zipped(method=zipfile.ZIP_BZIP2), "not packed with deflate"),
        (zipped("{"), "damaged or cut short"),
        (zipped("[]"), "not a valid run"),
        (zipped('{"origin": "log", "calls": [{"number": "1", "function": "f"}]}'), r"calls\[0\].number"),
        (zipped("[" * 100_000), "nested too deeply"),
        (expression('["neg", ' * 201 + "[]" + "]" * 201), "nested more than the limit of 200"),
        (expression("9" * 3000), "wider than the limit of 8192 bits"),
        (expression(f'["int", "{"9" * 3000}"]'), "wider than the limit of 8192 bits"),
        (graph(33), "nested more than the limit of 32"),
        (zipped('{"origin": "log", "compiles": [{"id": "a", "function": "f", "seconds": NaN}]}'), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bundle_that_cannot_be_read_gets_one_line_that_names_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.compdbg").write_bytes(content)
    with pytest.raises(compdbg.CompdbgError, match=cause) as caught:
        compdbg.load(tmp_path / "bad.compdbg")
    assert "\n" not in str(caught.value)


def test_a_bomb_is_refused_by_its_headers_alone(monkeypatch):
    content = zipped(" " * (2**26 + 1))
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    with pytest.raises(compdbg.CompdbgError, match="larger than the limit of 64 MiB"):
        unpack(content, "bundle")
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(compdbg.CompdbgError, match="unpacks to more than the limit"):
        unpack(content, "bundle")


def test_the_name_of_a_member_never_becomes_a_path(tmp_path, monkeypatch):
    (folder := tmp_path / "inner").mkdir()
    monkeypatch.chdir(folder)
    (folder / "a.compdbg").write_bytes(zipped(**{"attachments/../../escaped": "x", "../escaped": "x"}))
    compdbg.load("a.compdbg", trust=True).save("b.compdbg")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.compdbg", "b.compdbg", "inner"]


def test_a_save_that_fails_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "bug.compdbg").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(compdbg.CompdbgError, match="No space left"):
        compdbg.load(VERSION_1).save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list) and key not in ("graph", "listing"):
            yield from places(value[:6] if key == "guards" else value)


JUNK = [
    None,
    True,
    -1,
    2**80,
    0.5,
    "",
    "0/0",
    "x.size(0)",
    [],
    {},
    [99],
    ["eq"],
    ["if", 1],
    ["int", "x"],
    ["neg", 1, 2],
]


@settings(QUICK, max_examples=150)
@given(
    st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.sampled_from([*JUNK, KeyError])), min_size=1, max_size=2)
)
def test_a_mutated_recording_is_refused_or_can_be_shown_asked_and_compared(tmp_path, mutations):
    data, started = stored(), time.process_time()
    for position, value in mutations:
        found = list(places(data))
        holder, key = found[int(position * len(found))]
        holder.pop(key) if value is KeyError else holder.__setitem__(key, copy.deepcopy(value))
    (tmp_path / "a.compdbg").write_bytes(zipped(json.dumps(data)))
    try:
        recording = compdbg.load(tmp_path / "a.compdbg")
        assert str(recording)
        assert str(compdbg.diff(recording, recording))
        recording.save(tmp_path / "a.md")
        assert str(recording.whatif())
    except compdbg.CompdbgError as error:
        fault = error.__cause__
    else:
        fault = None
    assert (fault, time.process_time() - started < 10) == (None, True)


@QUICK
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_mutated_zip_is_refused_or_read_unchanged(mutations):
    content = bytearray(zipped())
    for position, byte in mutations:
        content[int(position * len(content))] = byte
    try:
        origin = unpack(bytes(content), "bundle").run.origin
    except compdbg.CompdbgError:
        origin = "log"
    assert origin == "log"
