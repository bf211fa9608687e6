"""What earlier releases saved still opens whole, and its code still runs."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

import compdbg
from compdbg.loading import read
from compdbg.model.codec import to_json

RELEASED = Path(__file__).parent / "released"
needs_their_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="their code was saved by Python 3.11")


def lost(saved, opened, path=""):
    """The places in a file's JSON that the opened run does not give back."""
    if isinstance(saved, dict):
        return [place for key, item in saved.items() for place in lost(item, opened.get(key), f"{path}.{key}")]
    if isinstance(saved, list) and len(saved) == len(opened or ()):
        return [place for pair in zip(saved, opened, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if saved == opened else [path]


@pytest.mark.parametrize("name", ["live", "values", "log", "iree"])
def test_it_opens_whole(name):
    path = RELEASED / f"{name}.compdbg"
    with zipfile.ZipFile(path) as archive:
        saved, members = json.loads(archive.read("recording.json")), archive.namelist()
    bundle = read(path)
    assert lost(saved, json.loads(json.dumps(to_json(bundle.run)))) == []
    assert len(bundle.attachments) == len(members) - 2
    assert bundle.run.findings[0].title in str(compdbg.load(path))


@needs_their_python
@pytest.mark.parametrize("name", ["live", "values"])
def test_it_is_predicted_and_probed(name):
    recording = compdbg.load(RELEASED / f"{name}.compdbg", trust=True)
    assert recording.whatif({"x.size(0)": 9}).verdict == "reuse"
    outcome = recording.probe({"x.size(0)": 1})
    assert (outcome.outcome, outcome.compiles) == ("ok", 1), outcome
    assert outcome.verified or "on torch" in outcome.message


@needs_their_python
def test_it_is_advised_on():
    fixes = compdbg.load(RELEASED / "live.compdbg", trust=True).advise()
    assert any("dynamic" in fix.code for fix in fixes), fixes


@pytest.mark.parametrize("name", ["live", "log"])
def test_it_gives_a_bug_report_with_its_finding(name, tmp_path):
    recording = compdbg.load(RELEASED / f"{name}.compdbg")
    reproduction = recording.save(tmp_path / "bug.md")
    assert recording.findings[0].title in (tmp_path / "bug.md").read_text()
    assert name == "log" or "torch.compile(" in reproduction.script


def test_its_pickles_are_saved_again_only_with_values(tmp_path):
    recording = compdbg.load(RELEASED / "values.compdbg")
    recording.save(tmp_path / "plain.compdbg")
    recording.save(tmp_path / "values.compdbg", values=True)
    plain, whole = read(tmp_path / "plain.compdbg"), read(tmp_path / "values.compdbg")
    assert (plain.attachments, "values=True" in plain.run.notes[-1]) == ({}, True)
    assert whole.attachments.keys() == read(RELEASED / "values.compdbg").attachments.keys()
