import json
import os
import shutil
import struct
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

import compdbg
from compdbg.api.loading import read
from compdbg.formats.archive import Bundle, pack
from tests.support import cli

LAYERS = """
import torch
class Tagger(torch.nn.Module):
    def __init__(self, token):
        super().__init__()
        self.token, self.checkpoint = token, __file__ + ".pt"
        self.embed = torch.nn.Embedding(9, 4)
        torch.nn.init.constant_(self.embed.weight, 1234.5678)
    def forward(self, ids, mask):
        return self.embed(ids)[mask.cumsum(0) - 1] * marker_of_the_source
marker_of_the_source = 2
"""
MAIN = """
import os, torch, compdbg
from layers import Tagger
def backend(graph, inputs):
    assert not any(isinstance(each, torch.SymInt) for each in inputs), "symbolic"
    return graph.forward
model = torch.compile(Tagger(os.environ["SERVICE_TOKEN"]), backend=backend)
try:
    with compdbg.record() as rec:
        for size in (4, 6):
            model(torch.full((size,), 7), torch.ones(size, dtype=torch.bool))
except Exception:
    rec.save("../plain.compdbg")
    rec.save("../values.compdbg", values=True)
    rec.save("../bare.compdbg", source=False)
"""
WEIGHT, SECRET = struct.pack("f", 1234.5678), "correct-horse-battery"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Bundles from a project in a home folder that is gone."""
    folder = tmp_path_factory.mktemp("bundles")
    home = folder / "someone"
    home.mkdir()
    (home / "layers.py").write_text(LAYERS)
    (home / "main.py").write_text(MAIN)
    environment = os.environ | {"HOME": str(home), "SERVICE_TOKEN": SECRET}
    subprocess.run([sys.executable, home / "main.py"], cwd=home, env=environment, check=True)
    shutil.rmtree(home)
    return folder


def content(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_values_secrets_and_home_folders_stay_out(saved):
    plain, values, bare = (content(saved / f"{name}.compdbg") for name in ("plain", "values", "bare"))
    assert [WEIGHT in each for each in (plain, values, bare)] == [False, True, False]
    assert [b"* marker_of_the_source" in each for each in (plain, values, bare)] == [True, True, False]
    assert not any(text.encode() in plain + values + bare for text in (SECRET, "someone"))
    assert not read(saved / "bare.compdbg").attachments


@pytest.mark.parametrize("name", ["plain", "values"])
def test_a_trusted_bundle_is_probed_without_the_project(saved, name):
    recording = compdbg.load(saved / f"{name}.compdbg", trust=True)
    assert recording.refusal() is None
    outcomes = [recording.probe({"ids": (size,), "mask": (size,)}) for size in (4, 8)]
    assert [(each.outcome, each.verified) for each in outcomes] == [("ok", True), ("error", True)]


def test_answers_and_code_survive_another_save(saved, tmp_path):
    recording = compdbg.load(saved / "values.compdbg", trust=True)
    outcome, size_map = recording.probe(), recording.explore({"ids.size(0)": range(5, 8)})
    recording.save(tmp_path / "again.compdbg")
    again = compdbg.load(tmp_path / "again.compdbg", trust=True)
    assert (again.run.probes[0].message, again.run.maps) == (outcome.message, (size_map,))
    assert WEIGHT not in content(tmp_path / "again.compdbg")
    assert again.probe().verified


def test_without_trust_nothing_runs(saved):
    recording = compdbg.load(saved / "plain.compdbg")
    for attempt in (recording.probe, recording.advise, lambda: recording.explore({"ids.size(0)": range(3)})):
        with pytest.raises(compdbg.CompdbgError, match="only if you trust it"):
            attempt()
    done = cli("probe", saved / "plain.compdbg")
    assert (done.returncode, done.stderr.count("\n"), "--trust" in done.stderr) == (2, 1, True)
    with pytest.raises(compdbg.CompdbgError, match="holds no code"):
        compdbg.load(saved / "bare.compdbg", trust=True).probe()


def altered(saved, tmp_path, run=lambda run: run, **parts):
    bundle = read(saved / "plain.compdbg")
    attachments = {**bundle.attachments, **{f"program/{name}": each for name, each in parts.items()}}
    (tmp_path / "altered.compdbg").write_bytes(pack(Bundle(run(bundle.run), attachments)))
    return compdbg.load(tmp_path / "altered.compdbg", trust=True)


@pytest.mark.parametrize(
    ("about", "message"), [(b"{", "damaged"), (json.dumps({"python": "2.7"}).encode(), "Python 2.7")]
)
def test_code_that_cannot_run_here_leaves_the_rest_readable(saved, tmp_path, about, message):
    recording = altered(saved, tmp_path, **{"about.json": about})
    assert recording.findings[0].kind == "error"
    with pytest.raises(compdbg.CompdbgError, match=message):
        recording.probe()


def test_a_damaged_pickle_gives_no_verdict(saved, tmp_path):
    outcome = altered(saved, tmp_path, **{"state/0": b"nonsense"}).probe()
    assert (outcome.outcome, outcome.verified) == ("unknown", False)
    assert "could not run the program" in outcome.message


def test_another_torch_may_disagree_with_the_recording(saved, tmp_path):
    def on_older_torch(run):
        first, failed = run.compiles
        failed = replace(failed, failure=replace(failed.failure, exception="KeyError"))
        return replace(run, compiles=(first, failed), versions={"torch": "2.7.0"})

    outcome = altered(saved, tmp_path, on_older_torch).probe()
    assert (outcome.outcome, outcome.verified, outcome.same_as_recorded) == ("error", False, False)
    assert "The worker on torch" in outcome.message
