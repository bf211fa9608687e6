"""A step that a library calls, and that logs in a way which cannot be compiled, ends with only its model compiled."""

import os
import subprocess
import sys

import pytest

from tests.compilers.pytorch.fix.support import answer_of, apply
from tests.support import cli, only_on

pytestmark = only_on("2.13", because="the programs show its faults")

LIBRARY = """import gc
import torch

def log(value):
    gc.collect(0)

def fit(task, batches):
    step = task.step
    if hasattr(task, "_orig_mod"):
        step = task.dynamo_ctx(task._orig_mod.step)
    optimizer = torch.optim.SGD(task.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        step(batch).backward()
        optimizer.step()
"""
JOB = """import torch
import fitting

class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(3, 8), torch.nn.Linear(8, 1)

    def forward(self, x):
        return self.last(self.first(x).relu().softmax(-1) * 2).tanh()

    def step(self, x):
        loss = self(x).sum()
        fitting.log(loss)
        return loss * 2

torch.manual_seed(0)
task = torch.compile(Task(), backend="eager")
fitting.fit(task, torch.randn(3, 4, 3))
"""


@pytest.fixture
def job(script, install):
    install("fitting", LIBRARY)
    script.write_text(JOB)
    return script


def test_only_the_model_is_compiled_and_the_steps_are_still_compared(job):
    (fix, *_) = answer_of("advise", job, "--all")["fixes"]
    assert (fix["verified"], fix["workaround"], fix["after"]["graph_breaks"]) == (True, True, 0), fix["doubt"]
    assert fix["compared"] >= 3
    apply(fix["patch"], job.parent)

    assert 'task = Task()\ntask.compile(backend="eager")\n' in job.read_text()
    logs = {**os.environ, "TORCH_LOGS": "graph_breaks,graph_code"}
    said = subprocess.run([sys.executable, job], env=logs, check=True, capture_output=True, text=True).stderr
    assert ("TRACED GRAPH" in said, "Graph break" in said) == (True, False)


@pytest.mark.slow
def test_a_slip_in_a_step_that_is_no_longer_compiled_is_found(job):
    edited = JOB.replace('torch.compile(Task(), backend="eager")', 'Task()\ntask.compile(backend="eager")')
    job.with_name("new.py").write_text(edited.replace("loss * 2", "loss * 3"))
    labels = ("--label", f"a/{job.name}", "--label", f"b/{job.name}")
    diff = subprocess.run(["diff", "-u", *labels, job, job.with_name("new.py")], capture_output=True, check=False)
    job.with_name("edit.diff").write_bytes(diff.stdout)
    done = cli("verify", job.name, "--patch", "edit.diff", cwd=job.parent)

    assert done.returncode == 1
    assert done.stdout.startswith("unverified edit: other results")


SHELL = """import gc
import torch

class Shell(torch.nn.Sequential):
    def forward(self, x):
        for part in self:
            x = part(x)
        return x

    def compile(self, *args, **kwargs):
        return super().compile(*args, **kwargs)

    def encode(self, rows):
        return [self(row) for row in rows]

class Pool(torch.nn.Module):
    def forward(self, x):
        x = x.sum(-1)
        gc.collect(0)
        return x + 1

class Trainer:
    def __init__(self, model, **options):
        self.model, self.options = model, options

    def fit(self, rows):
        train(self.model, rows, **self.options)

def train(model, rows, use_compile=False, compile_backend=None):
    step = torch.compile(model, backend=compile_backend) if use_compile else model
    for row in rows:
        step(row).sum().backward()
"""
ENCODER = """import gc
import torch
import shells

class Encoder(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu().softmax(-1).cos().exp() * 2

torch.manual_seed(0)
"""
NARROWED = {
    "within a library's module": (
        """model = shells.Shell(Encoder(3, 8), shells.Pool())
model.compile(backend="eager")
print(model.encode(torch.randn(3, 4, 3)))
""",
        'Pool())\nmodel[0].compile(backend="eager")\n',
    ),
    "where a library compiles": (
        """class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder(3, 8)

    def forward(self, x):
        y = self.encoder(x)
        gc.collect(0)
        return y + 1

task = Task().train()
shells.train(task, torch.randn(3, 4, 3), use_compile=True, compile_backend="eager")
""",
        "task.encoder.compile(backend='eager')\nshells.train(task, torch.randn(3, 4, 3))\n",
    ),
    "a library's module that a library compiles": (
        """def main():
    shell = shells.Shell(Encoder(3, 8), shells.Pool())
    shells.train(shell, torch.randn(3, 4, 3), use_compile=True, compile_backend="eager")

main()
""",
        "Pool())\n    shell[0].compile(backend='eager')\n",
    ),
    "a list that grows in each call": (
        """class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.losses = Encoder(3, 8), []

    def forward(self, x):
        loss = self.encoder(x).sum()
        self.losses.append(loss.item())
        return loss / len(self.losses)

task = Task()
task = torch.compile(task, backend="eager")
for row in torch.randn(6, 4, 3):
    task(row)
""",
        'task = Task()\ntask.encoder.compile(backend="eager")\nfor',
    ),
    "one of torch's own, which is copied later": (
        """import copy

class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(*(it for _ in range(3) for it in (torch.nn.Linear(3, 3), torch.nn.Tanh())))

    def forward(self, x):
        y = self.body(x)
        gc.collect(0)
        return y + 1

task = Task()
task = torch.compile(task, backend="eager")
for row in torch.randn(3, 4, 3):
    task(row)
twin = copy.deepcopy(task.body)
torch.nn.init.zeros_(twin[4].weight)
assert not torch.equal(twin(row), task.body(row))
""",
        'task.body.forward = torch.compile(type(task.body).forward, backend="eager").__get__(task.body)',
    ),
    "an op that reads memory at any index": (
        """@torch.compile(backend="eager")
def step(x, targets):
    scores = net(x).log_softmax(-1)
    gc.collect(0)
    return torch.nn.functional.ctc_loss(scores, targets, (5, 5), (2, 2))

net = Encoder(3, 8)
for row in torch.randn(3, 5, 2, 3):
    step(row, torch.randint(1, 8, (2, 2))).backward()
""",
        'net.compile(backend="eager")\nfor',
    ),
    "labels with a mark for padding": (
        """@torch.compile(backend="eager")
def step(x, labels):
    scores = net(x).log_softmax(-1)
    gc.collect(0)
    kept = labels >= 0
    return torch.nn.functional.ctc_loss(scores, labels[kept], torch.tensor([5, 5]), kept.sum(-1))

net = Encoder(3, 8)
for row in torch.randn(3, 5, 2, 3):
    step(row, torch.tensor([[3, 7], [5, -100]])).backward()
""",
        'net.compile(backend="eager")\nfor',
    ),
    "a compiled module without a name": (
        """def build():
    return torch.compile(shells.Shell(Encoder(3, 8), shells.Pool()), backend="eager")

model = build()
for row in torch.randn(3, 4, 3):
    model(row)
""",
        "def compile_parts(model, **options):\n    model[0].compile(**options)\n    return model\n",
    ),
    "statements without a model": (
        """@torch.compile(backend="eager")
def step(x, scale):
    y = (x * scale).sin().cos()  # the features
    y = y.exp().softmax(-1) + 1
    top = y.amax(-1)
    gc.collect(0)
    return top - y.mean()

for row in torch.randn(3, 4, 3):
    step(row, 2)
""",
        "    top = y.amax(-1)\n    return y, top\n\n\ndef step(x, scale):\n    y, top = step_graph(x, scale)\n    gc",
    ),
    "a step whose optimizer has most operations": (
        """@torch.compile(backend="eager")
def step(model, optimizer, x):
    model(x).sum().backward()
    optimizer.step()

net = Encoder(3, 8)
adam = torch.optim.Adam(net.parameters(), foreach=True)
for row in torch.randn(3, 4, 3):
    step(net, adam, row)
""",
        'net.compile(backend="eager")\nfor',
    ),
    "within the model that a decorated method calls": (
        """class Engine:
    def __init__(self):
        self.net = shells.Shell(Encoder(3, 8), shells.Pool())

    @torch.compile(backend="eager")
    def step(self, x):
        return self.net(x) * 2

engine = Engine()
for row in torch.randn(3, 4, 3):
    engine.step(row)
""",
        'engine = Engine()\nengine.net[0].compile(backend="eager")\n',
    ),
    "a module that only a trainer holds, with a backend that is computed": (
        """backend = "eager"
trainer = shells.Trainer(shells.Shell(Encoder(3, 8), shells.Pool()), use_compile=True, compile_backend=backend)
trainer.fit(torch.randn(3, 4, 3))
""",
        "Pool()))\ntrainer.model[0].compile(backend=backend)\n",
    ),
    "a step that is also called uncompiled, with an argument named as the model's": (
        """class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder(3, 8)

    def forward(self, x):
        y = self.encoder(x * 2)
        gc.collect(0)
        return y

task = Task()
task(torch.ones(4, 3))
shells.train(task, torch.randn(3, 4, 3), use_compile=True, compile_backend="eager")
task(torch.ones(4, 3))
""",
        "compile(backend='eager')",
    ),
    "statements that call `super`, with a backend that is computed": (
        """class Task(Encoder):
    def forward(self, x):
        y = super().forward(x).sin()
        gc.collect(0)
        return y + 1

backend = "eager"
task = Task(3, 8)
shells.train(task, torch.randn(3, 4, 3), use_compile=True, compile_backend=backend)
""",
        "task.forward_graph = torch.compile(type(task).forward_graph, backend=backend).__get__(task)",
    ),
    "statements of a step of which nothing was compiled, behind a switch": (
        """class Task(torch.nn.Linear):
    def forward(self, x):
        y = torch.nn.functional.linear(x, self.weight).tanh().exp()
        for _ in range(2):
            gc.collect(0)
        return y

task = Task(3, 8)
if torch.get_num_threads():
    task = torch.compile(task, backend="eager")
for rows in (4, 5, 6):
    task(torch.randn(rows, 3))
""",
        '():\n    task.forward_graph = torch.compile(type(task).forward_graph, backend="eager").__get__(task)\nfor',
    ),
    "statements before a call that breaks, where a setting would recompile in each call": (
        """import collections
history = collections.defaultdict(list)

def noted(loss):
    for name in "ab":
        history[name].append(loss.item())
    return loss * len(history["a"])

@torch.compile(backend="eager")
def step(x):
    loss = x.sin().cos().exp().sum()
    return noted(loss)

for _ in range(20):
    step(torch.ones(4, 3))
""",
        "    loss = step_graph(x)\n    return noted(loss)",
    ),
    "a model into which a setting would move the break": (
        """class Body(Encoder):
    def forward(self, x):
        return super().forward(x) * (2 if x.size(0) > 1 else 3)

class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Body(3, 8)

    def forward(self, x):
        kept = x[x[:, 0] > -99]
        kept = kept[kept[:, 1] > -99]
        return self.body(kept)

task = Task()
task = torch.compile(task, backend="eager")
for row in torch.randn(3, 4, 3):
    task(row)
""",
        'task.body.compile(backend="eager")',
    ),
    "two steps": (
        """@torch.compile(backend="eager")
def step(model, x):
    y = model(x)
    gc.collect(0)
    return y * 2

@torch.compile(backend="eager")
def score(model, x):
    y = model(x)
    gc.collect(0)
    return y.sum()

net = Encoder(3, 8)
for row in torch.randn(3, 4, 3):
    step(net, row)
    score(net, row)
""",
        "\n\ndef score(",
    ),
    "a model that is handed on": (
        """def scores(model, x):
    return model(x).sum()

@torch.compile(backend="eager")
def step(model, x):
    first = scores(model, x)
    gc.collect(0)
    return first * 2

net = Encoder(3, 8)
for row in torch.randn(3, 4, 3):
    step(net, row)
""",
        'net.compile(backend="eager")\nfor',
    ),
}


@pytest.mark.parametrize("name", NARROWED)
@pytest.mark.slow
def test_the_model_is_found_wherever_it_is_called(name, script, install):
    install("shells", SHELL)
    script.write_text(ENCODER + NARROWED[name][0])
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]
    assert (fix["verified"], fix["compared"] >= 3) == (True, True), fix["doubt"]
    apply(fix["patch"], script.parent)

    assert NARROWED[name][1] in script.read_text()
    logs = {**os.environ, "TORCH_LOGS": "graph_breaks,graph_code"}
    said = subprocess.run([sys.executable, script], env=logs, check=True, capture_output=True, text=True).stderr
    assert ("TRACED GRAPH" in said, "Graph break" in said) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        "if len(sys.argv) < 2:\n    step = torch.compile(step, backend='eager')\nfor row in rows:\n    step(net, row)",
        "task = shells.Shell(net, shells.Pool())\n"
        "shells.train(task, rows, use_compile=len(sys.argv) < 2, compile_backend='eager')",
    ],
)
def test_a_switch_of_the_programs_keeps_turning_the_compiler_off(start, script, install):
    install("shells", SHELL)
    step = "def step(model, x):\n    y = model(x)\n    gc.collect(0)\n    return y * 2\n"
    script.write_text(f"import sys\n{ENCODER}{step}net, rows = Encoder(3, 8), torch.randn(3, 4, 3)\n{start}\n")
    fixes = answer_of("advise", script, "--all")["fixes"]
    assert bool(fixes) == ("use_compile" in start)
    for fix in fixes[:1]:
        apply(fix["patch"], script.parent)

    logs = {**os.environ, "TORCH_LOGS": "graph_code"}
    done = subprocess.run([sys.executable, script, "off"], env=logs, check=True, capture_output=True, text=True)
    assert "TRACED GRAPH" not in done.stderr


RUNS_ONCE = """import gc
import os
import torch

os.mkdir("output")
net = torch.nn.Linear(3, 3)

@torch.compile(backend="eager")
def step(x):
    y = net(x)
    gc.collect(0)
    z = y.sin()
    return z / z.max().item()

step(torch.ones(3))
"""


@pytest.mark.slow
def test_a_program_that_cannot_run_twice_still_gets_what_a_replay_can_cure(script):
    script.write_text(RUNS_ONCE)
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]
    assert (fix["verified"], fix["tried"], "capture_scalar_outputs" in fix["patch"]) == (True, "replay", True)


@pytest.mark.slow
def test_a_switch_that_reaches_accelerate_keeps_its_other_effects(script, install):
    pytest.importorskip("accelerate")
    trainer = """import accelerate, sys
def train(model, rows, torch_compile=False, torch_compile_backend="eager"):
    print("tuned" if torch_compile else "plain", file=sys.stderr)
    backend = torch_compile_backend if torch_compile else "no"
    model = accelerate.Accelerator(cpu=True, dynamo_backend=backend).prepare(model)
    for row in rows:
        model(row).sum().backward()
"""
    install("shells", SHELL + trainer)
    start = "task = shells.Shell(Encoder(3, 8), shells.Pool())\n"
    script.write_text(f"{ENCODER}{start}shells.train(task, torch.randn(3, 4, 3), torch_compile=True)\n")
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]
    assert (fix["verified"], fix["after"]["graph_breaks"]) == (True, 0), fix["doubt"]
    assert 'torch_compile=True, torch_compile_backend="no")' in fix["patch"]


METRICS = """import gc
import torch

class Net(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x)

net = Net(torch.nn.Linear(4, {width}), torch.nn.Linear({width}, 4))

def step(x):
    y = net(x)
    gc.collect(0)
    for _ in range(6):
        y = y.sin()
    return y

compiled = torch.compile(step, backend="eager")
for x in torch.ones(2, 8, 4):
    print(compiled(x).sum())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("width", "is_offered"), [(256, True), (4, False)])
def test_a_model_of_few_operations_is_compiled_alone_if_they_are_most_of_the_work(script, width, is_offered):
    script.write_text(METRICS.format(width=width))
    fixes = answer_of("advise", script, "--all")["fixes"]

    assert any('net.compile(backend="eager")' in fix["patch"] for fix in fixes) == is_offered


@pytest.mark.slow
def test_a_last_break_goes_with_the_little_work_before_it_though_no_compile_is_spared(script):
    last = "for _ in range(6):\n        y = y[:1].sin()\n    return y.tolist()"
    text = METRICS.format(width=4096).replace("gc.collect(0)\n    ", "").replace("(x).sum()", "(x)")
    script.write_text(text.replace("for _ in range(6):\n        y = y.sin()\n    return y", last))
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]

    assert (fix["verified"], fix["before"]["compiles"], fix["after"]["graph_breaks"]) == (True, 1, 0)
