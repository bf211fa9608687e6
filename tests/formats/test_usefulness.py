"""A default bundle answers as the live recording does, or says that it does not know."""

import os

import pytest
import torch

import compdbg
from tests.analysis import generated
from tests.support import needs_all_hooks

SEEDS = 8 * int(os.environ.get("COMPDBG_CANARY_SEEDS", "1"))
PRIVATE = {"k": (41507, 41508, 1000, 10000, 0.7315, 1, 1.0, 10, None), "text": ("relu", "wqzt", "abc", "hvrk", None)}
"""Values that no source holds, and some that a stand-in may take."""


def causes(recording):
    return [(each.kind, each.compile, each.closest, each.guards, each.source) for each in recording.findings]


@needs_all_hooks
@pytest.mark.parametrize("seed", range(SEEDS))
def test_it_gives_the_same_causes_and_no_other_verdict(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(generated, "CHOICES", generated.CHOICES | PRIVATE | {"stance": ({"stance": "default"},)})
    program = generated.Program(seed)
    calls = [program.changed(call, ["k", "text"]) for call in program.calls]
    with torch._dynamo.config.patch(recompile_limit=program.limit), compdbg.record() as live:
        for call in calls:
            program.run(call)
    live.save(tmp_path / "saved.compdbg")
    saved = compdbg.load(tmp_path / "saved.compdbg")
    assert causes(saved) == causes(live)
    for _ in range(40):
        names = program.chance.sample(generated.ASKABLE, 2)
        sizes = generated.question(calls[-1], program.changed(calls[-1], names))
        try:
            said = live.whatif(sizes).verdict
        except compdbg.CompdbgError:
            continue
        is_private = not sizes.keys().isdisjoint(PRIVATE)
        assert saved.whatif(sizes).verdict in (said, "unknown" if is_private else said), (program.source, calls, sizes)


def test_the_name_of_a_librarys_class_stays_although_a_string_holds_it_too(tmp_path):
    model = getattr(torch.nn, "ConvTranspose" + str(1) + "d")(2, 2, 1)  # So that this source does not hold the name.
    model.architectures = [str(type(model))]
    with compdbg.record() as live:
        compiled = torch.compile(lambda layer, x: layer(x), backend="eager")
        for layer in (model, torch.nn.ReLU()):
            compiled(layer, torch.ones(2, 3))
    live.save(tmp_path / "saved.compdbg")
    assert type(model).__name__ in str(live)
    assert str(compdbg.load(tmp_path / "saved.compdbg")) == str(live)


def saved_failure(function, tmp_path):
    with pytest.raises(torch._dynamo.exc.TorchRuntimeError), compdbg.record() as live:
        torch.compile(function, backend="eager", dynamic=True)(torch.ones(3, 4))
    live.save(tmp_path / "saved.compdbg")
    return live.findings[0], compdbg.load(tmp_path / "saved.compdbg").findings[0]


@needs_all_hooks
def test_an_ops_complaint_about_fake_tensors_stays_readable(tmp_path):
    live, saved = saved_failure(lambda x: x @ x[:2], tmp_path)

    assert "must have same reduction dim" in live.message
    assert saved.message == live.message


@needs_all_hooks
def test_what_the_programs_own_fake_kernel_quotes_does_not(tmp_path):
    private = "".join(reversed("qzvkwxhj"))

    def refuse(x):
        raise RuntimeError(f"no licence for {private}")

    op = torch.library.custom_op("usefulness::op", lambda x: x + 1, mutates_args=(), schema="(Tensor x) -> Tensor")
    op.register_fake(refuse)
    live, saved = saved_failure(op, tmp_path)

    assert private in live.message
    assert private not in repr(saved)
