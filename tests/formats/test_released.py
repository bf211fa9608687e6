"""What earlier releases saved still opens whole, and its code still runs."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

import compdbg
from compdbg.api.loading import read
from compdbg.model.codec import to_json
from tests.compilers.iree.support import needs_iree

RELEASED = Path(__file__).parent / "released"
SLOW = pytest.mark.slow
needs_their_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="their code was saved by Python 3.11")


def lost(saved, opened, path=""):
    """The places in a file's JSON that the opened run does not give back."""
    if isinstance(saved, dict):
        return [place for key, item in saved.items() for place in lost(item, opened.get(key), f"{path}.{key}")]
    if isinstance(saved, list) and len(saved) == len(opened or ()):
        return [place for pair in zip(saved, opened, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if saved == opened else [path]


@pytest.mark.parametrize("name", ["live", "values", "log", "trace", "iree", "live2", "values2", "live3", "values3"])
def test_it_opens_whole(name):
    path = RELEASED / f"{name}.compdbg"
    with zipfile.ZipFile(path) as archive:
        saved, members = json.loads(archive.read("recording.json")), archive.namelist()
    bundle = read(path)
    assert lost(saved, json.loads(json.dumps(to_json(bundle.run)))) == []
    assert len(bundle.attachments) == len(members) - 2
    assert bundle.run.findings[0].title in str(compdbg.load(path))


@needs_their_python
@pytest.mark.parametrize(
    "name", ["live", "live2", *(pytest.param(each, marks=SLOW) for each in ("values", "values2", "live3", "values3"))]
)
def test_it_is_predicted_and_probed(name):
    recording = compdbg.load(RELEASED / f"{name}.compdbg", trust=True)
    assert recording.whatif({"x.size(0)": 9}).verdict == "reuse"
    outcome = recording.probe({"x.size(0)": 1})
    assert (outcome.outcome, outcome.compiles) == ("ok", 1), outcome
    assert outcome.verified or "on torch" in outcome.message


@needs_their_python
@pytest.mark.parametrize("name", ["live", pytest.param("live2", marks=SLOW)])
def test_it_is_advised_on(name):
    fixes = compdbg.load(RELEASED / f"{name}.compdbg", trust=True).advise()
    assert any("dynamic" in fix.code for fix in fixes), fixes


@SLOW
@pytest.mark.parametrize("name", ["live", "values", "live2", "trace"])
def test_it_gives_a_reproducer_that_reproduces(name, tmp_path):
    reproduction = compdbg.load(RELEASED / f"{name}.compdbg", trust=True).save(tmp_path / "bug.py")
    assert reproduction.reproduced, reproduction


@needs_iree
def test_irees_is_probed_advised_on_and_reported(tmp_path):
    recording = compdbg.load(RELEASED / "iree.compdbg", trust=True)
    assert recording.probe().verified
    assert recording.advise()[0].summary == "make ones.size(0) and ones.size(1) static"
    recording.save(tmp_path / "bug.md")
    assert "onnx.Unsqueeze" in (tmp_path / "bug.md").read_text()


@pytest.mark.parametrize("name", ["live", "log"])
def test_it_gives_a_bug_report_with_its_finding(name, tmp_path):
    recording = compdbg.load(RELEASED / f"{name}.compdbg")
    reproduction = recording.save(tmp_path / "bug.md")
    assert recording.findings[0].title in (tmp_path / "bug.md").read_text()
    assert name == "log" or "torch.compile(" in reproduction.script


@pytest.mark.parametrize("name", ["values", "live2"])
def test_its_pickles_and_its_whole_source_are_saved_again_only_with_values(name, tmp_path):
    recording = compdbg.load(RELEASED / f"{name}.compdbg")
    recording.save(tmp_path / "plain.compdbg")
    recording.save(tmp_path / "values.compdbg", values=True)
    plain, whole = read(tmp_path / "plain.compdbg"), read(tmp_path / "values.compdbg")
    assert (plain.attachments, "values=True" in plain.run.notes[-1]) == ({}, True)
    assert whole.attachments.keys() == read(RELEASED / f"{name}.compdbg").attachments.keys()
    texts = ["".join(bundle.run.files.values()) for bundle in (plain, whole)]
    assert [("y.relu()" in text, "sys.argv" in text) for text in texts] == [(True, False), (True, True)]
