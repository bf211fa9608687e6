"""The user's own command is the program: it runs again wherever a copy cannot stand for it."""

import json
import os
import subprocess
import sys
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient

from compdbg.process import confinement
from tests.cli.support import PYTHON, launch

BRANCH = """\
def clip(x):
    if x.sum() > 0:
        x = x + 1
    else:
        x = x - 1
    return x
"""
SAVES = f"""\
import fcntl, os, pathlib, sys, torch

{BRANCH}
result = torch.compile(clip, backend="eager")(torch.ones(int(input())))
os.makedirs("out", exist_ok=True)
torch.save(result, pathlib.Path(__file__).resolve().parent / "out" / "last.pt")
with open("out/lock", "a") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    lock.write("run\\n")
os.rename("out", "moved"), os.rename("moved", "out")
pathlib.Path("done").touch(), os.remove("done")
"""
RANKS = """\
import os, sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        if x.size(0) == 11:
            raise ValueError("eleven")
        y = self.layer(x)
        self.top = y.max().item()
        return y


def scaled(x):
    if x.size(0) == 11:
        raise ValueError("eleven")
    print("scaling")
    return x.sin() * 2


dist.init_process_group("gloo")
mesh, given = init_device_mesh("cpu", (2,)), lambda x: x
if sys.argv[1] == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(Net())
elif sys.argv[1] == "fsdp":
    model = fully_shard(Net(), mesh=mesh)
else:
    model, given = scaled, lambda x: distribute_tensor(x, mesh, [Shard(0)]).requires_grad_()
compiled = torch.compile(model, backend="eager")
for rows in (4, 6, 8):
    compiled(given(torch.randn(rows, 4))).sum().backward()
dist.destroy_process_group()
"""
SPAWNS = f"""\
import torch

{BRANCH}
def work(rank):
    print(torch.compile(clip, backend="eager")(torch.ones(2 + rank)))


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
LIBRARY = """\
import torch


def fit(model, batches, compile_dynamic=False):
    compiled = torch.compile(model, backend="eager", dynamic=compile_dynamic)
    return [float(compiled(batch).sum()) for batch in batches]


def convert(model, example, dynamic_shapes=None):
    return torch.export.export(model, example, dynamic_shapes=dynamic_shapes).module()
"""
CONTEXT = """\
import contextvars, torch

SCALE = contextvars.ContextVar("scale")
SCALE.set(3)


@torch.compiler.disable
def scale():
    return SCALE.get()


def step(x):
    return (x * scale()).view(2, -1)


torch.compile(step, backend="eager")(torch.ones(4))
"""


def answer(folder, *words, **options):
    done = launch([*PYTHON, "-m", "compdbg", words[0], "--json", *words[1:]], folder, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def breaks_under_plain_python(folder, *command, **options):
    options["env"] = {**options.get("env", os.environ), "TORCH_LOGS": "graph_breaks,recompiles"}
    done = launch(command, folder, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stderr


def confined_by(way, folder):
    environment = {**os.environ, confinement.SETTING: way}
    command = confinement.confined([sys.executable, "-c", ""], str(folder))
    if subprocess.run(command, env=environment, capture_output=True, check=False).returncode:
        pytest.skip(f"this system has no {way}")
    return environment


@pytest.fixture
def installed(tmp_path):
    """The environment in which a library of ours is installed."""
    (site := tmp_path / "site").mkdir()
    (site / "fitter-1.dist-info").mkdir()
    (site / "fitter.py").write_text(LIBRARY)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


@pytest.fixture
def torchrun(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    confined_by("overlay", tmp_path)
    return ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2", "ranks.py"]


@pytest.fixture(autouse=True)
def on_the_loopback(monkeypatch, confinable):
    if not confinable:
        pytest.skip("a program runs again unasked only where it can be confined")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.mark.parametrize("way", ["landlock", pytest.param("overlay", marks=pytest.mark.slow)])
def test_a_rerun_reads_its_input_saves_renames_and_locks_and_leaves_no_trace(way, tmp_path):
    (tmp_path / "job.py").write_text(SAVES)
    found = answer(tmp_path, "advise", "--all", "--rerun", "job.py", input="3\n", env=confined_by(way, tmp_path))
    assert [(fix["verified"], fix["tried"]) for fix in found["fixes"]] == [(True, "rerun")], found["message"]
    assert (tmp_path / "out" / "lock").read_text() == "run\n"
    assert sorted(os.listdir(tmp_path)) == ["job.py", "out"]


@pytest.mark.parametrize(("rows", "outcome"), [(6, "ok"), pytest.param(5, "invalid", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_probe_falls_through_to_the_program_where_the_copy_lacks_something(rows, outcome, tmp_path):
    (tmp_path / "job.py").write_text(CONTEXT)
    found = answer(tmp_path, "probe", "--set", f"x.size(0)={rows}", "job.py")
    assert (found["outcome"], found["verified"]) == (outcome, True), found["message"]


@pytest.mark.slow
def test_without_confinement_the_program_runs_only_once(tmp_path):
    (tmp_path / "job.py").write_text(CONTEXT + "open('runs', 'a').write('run')\n")
    found = answer(tmp_path, "probe", "job.py", env={**os.environ, confinement.SETTING: "none"})
    assert (found["outcome"], (tmp_path / "runs").read_text()) == ("unknown", "run")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("ddp", "args[0]"), ("fsdp", "x"), ("dtensor", "x")])
@pytest.mark.parametrize(("rows", "outcome"), [(10, "ok"), (11, "invalid")])
def test_ranks_make_a_probe_together(kind, size, rows, outcome, torchrun, tmp_path):
    found = answer(tmp_path, "probe", "--set", f"{size}.size(0)={rows}", "--", *torchrun, kind)
    assert (found["outcome"], found["verified"]) == (outcome, True), found["message"]


GATHERS = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")

@torch.compile(backend="eager")
def step(x):
    dist.all_reduce(x)
    if x.sum() > 0:
        x = x * 2
    return x + 1

print(step(torch.ones(3)))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_a_step_with_a_collective_is_tried_on_other_inputs(torchrun, tmp_path):
    (tmp_path / "ranks.py").write_text(GATHERS)
    (fix, *_) = answer(tmp_path, "advise", "--all", "--", *torchrun)["fixes"]
    assert (fix["verified"], fix["other_inputs"] > 0) == (True, True), fix["doubt"]


@pytest.mark.slow
def test_ranks_are_mapped_and_timed_together(torchrun, tmp_path):
    found = answer(tmp_path, "explore", "--range", "args[0].size(0)=9..12", "--", *torchrun, "ddp")
    assert sorted((region["outcome"], region["count"]) for region in found["regions"]) == [("invalid", 1), ("ok", 3)]
    assert answer(tmp_path, "profile", "--", *torchrun, "ddp")["verified"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ddp", "fsdp", "dtensor"])
def test_ranks_are_cured_together(kind, torchrun, tmp_path):
    found = answer(tmp_path, "advise", "--all", "--apply", "--stop-after", "2", "--", *torchrun, kind)
    assert found["fixes"][0]["verified"]
    assert "tried on a new run of at most 2 compiled calls" in found["message"]
    log = breaks_under_plain_python(tmp_path, *PYTHON, "-m", "torch.distributed.run", *torchrun[1:], kind)
    assert "in user code at " + str(tmp_path / "ranks.py") not in log


@pytest.mark.slow
def test_spawned_processes_run_the_patched_script_behind_a_shell(tmp_path):
    (tmp_path / "job.py").write_text(SPAWNS)
    found = answer(tmp_path, "advise", "--all", "--apply", "--", "sh", "-c", f"{sys.executable} job.py")
    assert found["fixes"][0]["other_inputs"] > 0
    assert "Graph break" not in breaks_under_plain_python(tmp_path, *PYTHON, "job.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "status", "said"),
    [("y = self.layer(x) + dist.get_rank()", 1, "other results"), ("y = self.layer(x * 1)", 0, "other inputs")],
    ids=["wrong on the second rank alone", "right"],
)
def test_an_edit_is_judged_on_every_rank(line, status, said, torchrun, tmp_path):
    new = RANKS.replace("y = self.layer(x)", line)
    (tmp_path / "new.py").write_text(new)
    diff = launch(["diff", "-u", "--label", "ranks.py", "--label", "ranks.py", "ranks.py", "new.py"], tmp_path).stdout
    done = launch([*PYTHON, "-m", "compdbg", "verify", "--patch", "-", "--", *torchrun, "ddp"], tmp_path, input=diff)
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "call", "cure"),
    [
        ("return x * x.max().item()", "fitter.fit(step, [torch.ones(3)])", "capture_scalar_outputs"),
        ("return x * 2", "fitter.fit(step, map(torch.ones, range(2, 7)), compile_dynamic=False)", "dynamic=None"),
        ("return x * 2", "fitter.fit(step, map(torch.ones, range(2, 7)))", "dynamic_sources = \"L['x']\""),
    ],
)
def test_where_a_library_compiles_the_patch_goes_in_the_users_file(body, call, cure, installed, tmp_path):
    (tmp_path / "job.py").write_text(f"import fitter\nimport torch\n\n\ndef step(x):\n    {body}\n\n\nprint({call})\n")
    found = answer(tmp_path, "advise", "--all", "--apply", "job.py", env=installed)
    assert (found["fixes"][0]["verified"], cure in (tmp_path / "job.py").read_text()) == (True, True)
    log = breaks_under_plain_python(tmp_path, *PYTHON, "job.py", env=installed)
    assert ("Graph break" in log, log.count("Recompiling function") <= 1) == (False, True)


@pytest.mark.slow
def test_where_a_library_exports_it_is_given_other_shapes(installed, tmp_path):
    script = """\
        import fitter
        import torch

        class Placed(torch.nn.Module):
            def forward(self, x):
                return x + torch.ones(16)[: x.size(0)]

        shapes = {"x": {0: torch.export.Dim("length")}}
        print(fitter.convert(Placed(), (torch.ones(4),), dynamic_shapes=shapes)(torch.ones(9)))
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    assert answer(tmp_path, "advise", "--apply", "job.py", env=installed)["fixes"][0]["verified"]
    assert "fitter.convert(" in (tmp_path / "job.py").read_text()
    assert launch([*PYTHON, "job.py"], tmp_path, env=installed).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "said"), [([], "ok"), ([os.path.join(os.path.dirname(sys.executable), "pytest"), "-s"], "unknown")]
)
def test_a_script_that_records_itself_runs_again_but_a_test_session_does_not(runner, said, tmp_path):
    body = CONTEXT.replace("SCALE.set(3)", "").rpartition("torch.compile(")[0] + textwrap.dedent("""\
        def test_it():
            import compdbg

            SCALE.set(3)
            for rows in (2, 4):
                torch._dynamo.reset()
                with compdbg.record() as recording:
                    torch.compile(step, backend="eager")(torch.ones(rows))
            print("the probe is", recording.probe({"x.size(0)": 6}).outcome)


        if __name__ == "__main__":
            test_it()
    """)
    (tmp_path / "test_job.py").write_text(body)
    assert f"the probe is {said}" in launch([*PYTHON, *runner, "test_job.py"], tmp_path).stdout


@pytest.mark.parametrize(
    "question",
    [
        'probe({"x.size(0)": 6}, rerun=rerun).verified',
        pytest.param('forecast([{"x.size(0)": 6}], rerun=rerun).verified', marks=pytest.mark.slow),
        pytest.param("profile(rerun=rerun).verified", marks=pytest.mark.slow),
        pytest.param('explore({"x.size(0)": [4, 6]}, rerun=rerun).regions[0].outcome == "ok"', marks=pytest.mark.slow),
    ],
)
def test_the_cells_of_a_notebook_stand_in_for_the_copy_only_if_that_is_asked_for(question, tmp_path):
    asked = f"[rec.{question} for rerun in (False, True)]"
    cells = ("%load_ext compdbg", f"%%compdbg rec\n{CONTEXT}", asked)
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()

    assert notebook.cells[-1].outputs[-1].data["text/plain"] == "[False, True]"
