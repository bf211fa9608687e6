"""A web service with a pool of threads, from its log of texts to a warm-up. Plain torch judges the result."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import cli

PACKAGES = ("sentence_transformers", "fastapi", "uvicorn", "requests")
COMPILING = "        self.encoder.forward = torch.compile(self.encoder.forward, backend=backend)\n"
WARMING = """\
        __import__("warmup").warm_up(self.encoder.forward)
        torch.compiler.set_stance("fail_on_recompile")
"""


@pytest.fixture
def service(shared, tmp_path):
    if not (shared / "jobs" / "service").is_dir():
        pytest.skip("$COMPDBG_SHARED has no jobs/service")
    if missing := [name for name in PACKAGES if importlib.util.find_spec(name) is None]:
        pytest.skip(f"the service needs {', '.join(missing)}")
    for file in (shared / "jobs" / "service").iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    return tmp_path


def vectors(output):
    return next(line for line in output.splitlines() if line.startswith("OUT"))


@pytest.mark.slow
def test_after_the_warm_up_for_its_recorded_sizes_no_request_compiles(service):
    recorded = cli("run", "--traffic", "sizes.csv", "replay.py", cwd=service)
    assert recorded.returncode == 0, recorded.stderr
    answer = cli("forecast", "replay.compdbg", "--calls", "sizes.csv", "--trust", "--json", cwd=service)
    forecast = json.loads(answer.stdout)
    assert (forecast["verified"], forecast["message"]) == (True, "")
    assert forecast["rows"] >= len((service / "requests.jsonl").read_text().splitlines())

    (service / "warmup.py").write_text(forecast["warmup_code"])
    embedder = (service / "embedder.py").read_text()
    assert COMPILING in embedder
    (service / "embedder.py").write_text(embedder.replace(COMPILING, COMPILING + WARMING))
    environment = {**os.environ, "TORCH_LOGS": "recompiles"}
    served = subprocess.run(
        [sys.executable, "replay.py"], cwd=service, env=environment, capture_output=True, text=True, check=False
    )
    assert served.returncode == 0, served.stderr
    starting, _, serving = served.stderr.partition("SERVICE STARTED")
    assert "Recompiling" in starting
    assert "ecompil" not in serving
    assert vectors(served.stdout) == vectors(recorded.stdout)
