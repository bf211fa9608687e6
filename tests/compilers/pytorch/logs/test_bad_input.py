import bz2
import gzip
import io
import lzma
import pickle
import re
import tarfile
import time
import tracemalloc

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import compdbg
from compdbg.compilers.pytorch.logs import reading, records
from compdbg.formats import streams
from compdbg.formats.archive import Bundle, pack, unpack
from tests.compilers.pytorch.logs.support import SAMPLES, artifact, edited, facts, load, record, records_of, sample
from tests.support import cli


def each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.removesuffix("\n").split("\n"))


VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-be"),
    "colours": each_line("\x1b[1;31m{}\x1b[0m"),
    "timestamps": each_line("2026-01-02T03:04:05.1234567Z {}"),
    "bracketed timestamps": each_line("[2026-01-02 03:04:05] {}"),
    "rank": each_line("[rank3]:{}"),
    "rank and a space": each_line("[rank3]: {}"),
    "timestamps and rank": each_line("Jan  2 03:04:05 [rank3]: {}"),
    "blank lines": each_line("{}\n"),
    "title": lambda text: f"\n\nNightly run 17, from Sam\n=======\n\n{text}\n\n",
    "gzip": lambda text: gzip.compress(text.encode(), 1),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
}
NAMES = ["shapes.2.5.log.gz", "recompiles.2.13.txt", "area_upsample.2.13.txt", "pytest_long.2.13.txt", "shapes.2.1.txt"]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", NAMES)
def test_the_way_a_log_was_saved_changes_nothing(tmp_path, name, variant):
    assert facts(load(tmp_path, VARIANTS[variant](sample(name)))) == facts(compdbg.load(SAMPLES / name))


@pytest.mark.parametrize("change", [lambda line: line.expandtabs(4), str.rstrip, lambda line: f"job-7 | {line}"])
def test_a_trace_survives_an_editor_and_a_prefix_of_any_form(tmp_path, change):
    text = "\n".join(map(change, sample(NAMES[0]).splitlines()))
    assert facts(load(tmp_path, text)) == facts(compdbg.load(SAMPLES / NAMES[0]))


def tar_of_nothing():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("trace.log"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n\n", "is empty"),
        (b"name,size\nx,3\n", "is not a compdbg bundle, a TORCH_TRACE log"),
        (b"<!DOCTYPE html><html></html>", "is a web page"),
        (b"\x89PNG\r\n\x1a\n" + bytes(50), "is an image"),
        (bytes(range(256)) * 4, "is a binary file"),
        (pickle.dumps({"a": 1}), "is a pickle"),
        (tar_of_nothing(), "is a tar archive"),
        (b"\x1f\x8bnot really", "is damaged or cut short"),
        (
            b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n',
            "no error in it comes from",
        ),
        (record("str", ["a.py", 0]).encode(), "no compile is in it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_gets_one_line_that_names_the_cause(tmp_path, content, cause):
    with pytest.raises(compdbg.CompdbgError, match=cause) as caught:
        load(tmp_path, content)
    assert "input.log" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_missing_file_a_program_and_a_folder_without_traces_are_named_as_such(tmp_path):
    with pytest.raises(compdbg.CompdbgError, match="it is empty"):
        compdbg.load(tmp_path)
    with pytest.raises(compdbg.CompdbgError, match="is a program"):
        load(tmp_path, "import torch", "train.py")
    with pytest.raises(compdbg.CompdbgError, match="none of its 1 file is a TORCH_TRACE log"):
        compdbg.load(tmp_path)
    done = cli("report", tmp_path / "nothing.log")
    assert (done.returncode, done.stderr.count("\n"), "No such file" in done.stderr) == (2, 1, True)


def test_a_file_that_unpacks_beyond_belief_is_refused_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "EXPANSION_ALLOWANCE", 2**20)
    with pytest.raises(compdbg.CompdbgError, match="limit of 200 times its size"):
        load(tmp_path, gzip.compress((b"a" * 999 + b"\n") * 2**10) * 10_000)


@pytest.mark.parametrize(
    ("module", "limit", "text"),
    [
        (streams, "MAX_LINE_CHARACTERS", "a" * 2**21),
        (reading, "MAX_TEXT_CHARACTERS", "abc\n" * 2**19),
        (records, "MAX_PAYLOAD_CHARACTERS", artifact("big", "abc\n" * 2**19)),
    ],
    ids=["line", "text", "record"],
)
def test_each_limit_on_size_is_named(tmp_path, monkeypatch, module, limit, text):
    monkeypatch.setattr(module, limit, 2**20)
    with pytest.raises(compdbg.CompdbgError, match="1 million characters"):
        load(tmp_path, text)


def test_deep_nesting_and_huge_numbers_cost_only_their_record(tmp_path):
    header = "V0101 00:00:00.000000 7 torch/x.py:1] "
    deep = header + '{"dynamo_start": ' + "[" * 100_000 + "\n"
    huge = header + '{"dynamo_start": {}, "frame_id": ' + "9" * 100_000 + "}\n"
    recording = load(tmp_path, sample(NAMES[0]) + deep + huge)
    assert (len(recording.compiles), recording.run.notes[0]) == (6, "Skipped 2 corrupt or cut-off records.")


def test_a_tower_of_powers_has_no_value(tmp_path):
    recording = load(tmp_path, sample("reflect_pad.2.1.txt").replace("got s4 + 9.", "got s4**9**9**9."))
    assert recording.whatif({"s4": 9}).values == {"size": None}


PIECES = [
    *(
        "",
        "null",
        "-1",
        "true",
        "[]",
        "{}",
        '""',
        "1e999",
        "NaN",
        "9" * 30,
        "9" * 5000,
        "0.5",
        "None",
        "\x00",
        "\\ud800",
    ),
    *(
        "(" * 500,
        "[" * 5000,
        "-" * 5000,
        " " * 20_000,
        "a" * 20_000,
        "1+" * 5000 + "1",
        "9**9**9",
        "1/0",
        "'",
        '"',
        "\n",
        "\t",
    ),
    *(
        "L['x']",
        "s0",
        ".size()[99]",
        "  # ",
        "+- ",
        "| " * 3000,
        "class a(torch.nn.Module):",
        "def forward(",
        ": " * 5000,
    ),
]
MUTATIONS = st.lists(
    st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(0, 5), st.sampled_from(PIECES)), min_size=1, max_size=12
)
TRACES = {
    name: "".join(each for each in records_of(sample(name)) if '{"chromium_event"' not in each)
    for name in ("shapes.2.5.log.gz", "export.2.13.log.gz")
}
FAILED = artifact("dynamo_error", sample("area_upsample.2.13.txt"), compile=(0, 3), attempt=0)
TRACES["2.13"] = edited("".join(e for e in records_of(sample("shapes.2.13.log.gz")) if len(e) < 9000), str) + FAILED
TEXTS = {path.name: path.read_text() for path in sorted(SAMPLES.glob("*.2.*.txt"))}


def mutated(text, mutations):
    lines = text.split("\n")
    for row, column, action, piece in mutations:
        index = min(int(row * len(lines)), len(lines) - 1)
        tokens = re.split(r"(\w+|\"[^\"]{0,60}\")", lines[index])
        at = min(int(column * len(tokens)) | 1, len(tokens) - 1)
        before, after = "".join(tokens[:at]), "".join(tokens[at + 1 :])
        changes = [
            [],
            [lines[index]] * 2,
            [before],
            [before + piece + after],
            [before + piece + after],
            [piece + lines[index]],
        ]
        lines[index : index + 1] = changes[action] if len(lines) > 1 else [piece]
    return "\n".join(lines)


def check_result_or_refusal(tmp_path, content):
    """Whatever opens can be shown, asked and saved. The cap on time is far above the usual, and counts CPU only."""
    started = time.process_time()
    tracemalloc.start()
    try:
        recording = load(tmp_path, content)
    except compdbg.CompdbgError as error:
        recording, fault = None, error.__cause__
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (peak < 2**26, time.process_time() - started < 10) == (True, True)
    if recording is None:
        assert fault is None
        return
    run = recording.run
    assert "compdbg failed" not in " ".join(run.notes)
    assert str(recording)
    assert pack(unpack(pack(Bundle(run)), "bundle")) == pack(Bundle(run))
    for call in run.calls[-1:]:
        assert recording.whatif({}, function=call.function).verdict


FUZZ = settings(max_examples=25, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


@FUZZ
@given(mutations=MUTATIONS, keeps_checksums=st.booleans())
@pytest.mark.parametrize("name", TRACES)
def test_a_mutated_trace_gives_a_result_or_a_refusal(tmp_path, name, mutations, keeps_checksums):
    text = mutated(TRACES[name], mutations)
    check_result_or_refusal(tmp_path, edited(text, str) if keeps_checksums else text)


@settings(FUZZ, max_examples=12)
@given(mutations=MUTATIONS)
@pytest.mark.parametrize("name", TEXTS)
def test_mutated_text_gives_a_result_or_a_refusal(tmp_path, name, mutations):
    check_result_or_refusal(tmp_path, mutated(TEXTS[name], mutations))


@FUZZ
@given(
    start=st.sampled_from([b"", b"PK\x03\x04", b"\x1f\x8b\x08", b"BZh9", b"\xfd7zXZ", b"\xff\xfe"]), rest=st.binary()
)
def test_any_bytes_give_a_refusal(tmp_path, start, rest):
    check_result_or_refusal(tmp_path, start + rest)
