"""A meter within a model, in another file than the loop, ends up outside the graph with the same totals."""

import pytest

from compdbg.compilers.pytorch.fix.cures.bookkeeping import put_off
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import answer_of, apply
from tests.compilers.pytorch.fix.test_cures import cases, program
from tests.support import only_on

pytestmark = only_on("2.13", because="the programs show its faults")

MODEL = """import torch

class Meter:
    def __init__(self):
        self.sum, self.count = 0.0, 0

    def update(self, value, rows):
        self.sum += value * rows
        self.count += rows

class Gate(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.open = Meter()

    def forward(self, x):
        gate = super().forward(x).sigmoid()
        self.open.update(gate.mean().item(), x.size(0))
        return (gate * x).sum()
"""
JOB = """import torch

torch.manual_seed(0)
from gates import Gate

gate = Gate()
model = torch.compile(gate, backend="eager")
for batch in torch.randn(12, 4, 3):
    model(batch).backward()
{}
print(round(gate.open.sum, 3), gate.open.count)
"""


@pytest.mark.slow
@pytest.mark.parametrize("last", ["", "gate.forward(batch)"], ids=["compiled calls", "an eager call too"])
def test_a_meter_is_updated_after_each_compiled_call_and_at_once_in_an_eager_one(script, last):
    script.with_name("gates.py").write_text(MODEL)
    script.write_text(JOB.format(last))
    eager = plain_run.run(script, eager=True)
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]
    apply(fix["patch"], script.parent)
    run = plain_run.run(script)

    assert fix["verified"], fix["doubt"]
    assert "from gates import Gate\nfrom gates import put_off\n" in script.read_text()
    assert "capture_scalar_outputs" not in fix["patch"]
    assert (run.breaks, run.recompiles, run.difference(eager)) == (0, 0, None)


@pytest.mark.parametrize(
    ("given", "read", "is_offered"),
    [("[]", "others[-1]", True), ("losses", "others[-1]", False), ("{'train': losses}", "others['train'][-1]", False)],
)
def test_a_list_that_another_name_may_read_is_not_put_off(given, read, is_offered, script):
    body = f"loss = x.sum()\nlosses.append(loss.item())\nreturn loss / {read} if BALANCE else loss"
    _, (case, *_) = cases(script, program(body, f"torch.ones(3), {given}", "losses, BALANCE = [], False", "x, others"))

    assert bool(list(put_off(case))) == is_offered
