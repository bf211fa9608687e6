"""Calls of an exported program and of an AOTInductor package, with inputs that do not fit."""

import random

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import compdbg
from tests.support import cli, needs_all_hooks, torch_is

pytestmark = needs_all_hooks


class Scaling(nn.Module):
    def forward(self, rows, *, gains):
        return (rows * 2).sum(dim=1), gains + 1


class Halving(nn.Module):
    def forward(self, rows):
        if rows.size(0) > 8:
            rows = rows[::2]
        return rows.cos()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    shapes = {"rows": {0: Dim("batch", max=16), 1: Dim("length")}, "gains": None}
    exported = export(Scaling(), (torch.ones(4, 6),), {"gains": torch.ones(2, 3)}, dynamic_shapes=shapes)
    path = str(tmp_path_factory.mktemp("package") / "model.pt2")
    return torch._inductor.aoti_compile_and_package(exported, package_path=path)


def served(package, rows, gains, check=False):
    with compdbg.record(check=check) as recording:
        model = torch._inductor.aoti_load_package(package)
        results = model(rows, gains=gains)
    pairs = zip(results, Scaling()(rows, gains=gains), strict=True)
    return recording.findings, all(a.shape == b.shape and torch.allclose(a, b.float()) for a, b in pairs)


ROWS, GAINS = torch.arange(60.0).view(5, 12), torch.arange(6.0).view(2, 3)


@pytest.mark.parametrize(
    ("rows", "gains"), [(ROWS[:, :6], GAINS), (ROWS, GAINS.view(3, 2).t())], ids=["gaps", "turned"]
)
@pytest.mark.parametrize(("check", "kind"), [(False, "misuse"), (True, "wrong_result")])
def test_a_package_reads_other_strides_wrongly(package, rows, gains, check, kind):
    (found,), is_right = served(package, rows, gains, check)

    assert not is_right
    assert (found.kind, found.stage, found.source.text) == (kind, "runtime", "results = model(rows, gains=gains)")
    assert found.hints == ("Pass it through `.contiguous()`.",)
    assert served(package, rows.contiguous(), gains.contiguous(), check) == ((), True)


@pytest.mark.parametrize(
    ("rows", "gains", "words"),
    [
        (ROWS.double(), GAINS, "`args[0]` has the dtype `float64`, and the package was compiled for `float32`"),
        (ROWS, torch.ones(4, 3), "`gains` has the size 4 in dimension 0, and the package was compiled for 2"),
    ],
)
def test_a_package_takes_another_dtype_or_size(package, rows, gains, words):
    (found,), is_right = served(package, rows, gains)

    assert not is_right
    assert words in found.explanation


@pytest.mark.parametrize("rows", [ROWS[:1], ROWS[2:], torch.ones(16, 2)])
def test_inputs_that_fit_a_package_are_no_findings(package, rows):
    assert served(package, rows, GAINS) == ((), True)


def test_a_script_that_only_serves_a_package_is_watched(package, root):
    call = "model(torch.ones(4, 9)[:, :6], gains=torch.ones(2, 3))"
    (root / "serve.py").write_text(f"import torch\nmodel = torch._inductor.aoti_load_package({package!r})\n{call}\n")

    assert f"serve.py:3    {call}" in cli("report", "serve.py").stdout


def refusal(shapes, *arguments):
    def program():
        model = export(Halving(), (torch.ones(4, 3),), dynamic_shapes=shapes).module()
        model(*arguments)

    with pytest.raises((AssertionError, ValueError)), compdbg.record() as recording:
        program()
    (found,) = recording.findings
    assert (found.kind, found.stage, found.cause) == ("error", "guard", "refused_input")
    return found


def test_a_refusal_has_the_line_that_made_the_guard():
    found = refusal(({0: Dim.AUTO},), torch.ones(12, 3))

    assert (found.source.text, found.related[0].text) == ("if rows.size(0) > 8:", "model(*arguments)")
    assert "`rows.size(0) = 12`" in found.explanation


def test_a_refusal_of_a_size_that_was_never_declared():
    found = refusal(({0: Dim("batch", max=8)},), torch.ones(4, 5))

    assert "needs `rows.size(1) == 3`" in found.explanation
    assert found.hints == ("Give `rows.size(1)` a `Dim` in the export's `dynamic_shapes`.",)


def test_a_refusal_of_other_arguments():
    assert refusal(None, torch.ones(4, 3), torch.ones(1)).source.text == "model(*arguments)"


class Pairing(nn.Module):
    def forward(self, rows, extra, step=2, *, mask):
        rows = rows * step if rows.size(0) % 4 == 0 else rows
        return rows.sum(1)[:, None] + extra["wide"][::2], mask.sum(), rows.narrow(1, 0, 5)


@pytest.mark.skipif(torch_is("2.8"), reason="its checks are not code")
@pytest.mark.parametrize("how", ["plain", "strict", "loaded"])
def test_whatif_says_which_inputs_an_exported_program_takes(how, tmp_path):
    def arguments(rows, width, wide, three, mask):
        return (torch.ones(rows, width), {"wide": torch.ones(wide, three)}, 3), {"mask": torch.ones(mask)}

    rows = {0: Dim.AUTO, 1: Dim("width", min=6, max=40)}
    shapes = {"rows": rows, "extra": {"wide": {0: Dim.AUTO}}, "step": None, "mask": {0: Dim("mask", max=9)}}
    with compdbg.record() as recording:
        program = export(Pairing(), *arguments(8, 9, 16, 3, 7), dynamic_shapes=shapes, strict=how == "strict")
        model = program.module()
    if how == "loaded":
        torch.export.save(program, tmp_path / "pairing.pt2")
        with compdbg.record() as recording:
            model = torch.export.load(tmp_path / "pairing.pt2").module()
    recording.save(tmp_path / "export.compdbg")
    opened, draw, verdicts = compdbg.load(tmp_path / "export.compdbg"), random.Random(0).choice, set()
    names = "rows.size(0)", "rows.size(1)", "extra['wide'].size(0)", "extra['wide'].size(1)", "mask.size(0)"
    for _ in range(150):
        count = draw([1, 4, 4, 6, 12])
        sizes = count, draw([5, 6, 40, 41]), 2 * count - draw([0, 1, 2]), draw([3, 3, 3, 4]), draw([1, 9, 10])
        args, kwargs = arguments(*sizes)
        try:
            model(*args, **kwargs)
            real = "reuse"
        except AssertionError:
            real = "error"
        verdicts.add(real)
        assert opened.whatif(dict(zip(names, sizes, strict=True))).verdict == real, sizes

    assert verdicts == {"reuse", "error"}
    source = recording.whatif({"rows.size(0)": 6}).failed_guards[0].source
    assert source is None if how == "loaded" else "% 4" in source.text
    with pytest.raises(compdbg.CompdbgError, match="`whatif` says which inputs fit"):
        recording.probe({"rows.size(0)": 4})


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.temperature = nn.Parameter(torch.ones(3)), 1.0

    def forward(self, scores):
        return scores * self.gain / self.temperature


def test_check_compares_a_package_with_its_original(tmp_path):
    def kinds():
        return [(each.kind, each.source.text) for each in recording.findings]

    original = Tempered()
    with compdbg.record(check=True) as recording:
        exported = export(original, (GAINS[:1],))
        path = torch._inductor.aoti_compile_and_package(exported, package_path=str(tmp_path / "model.pt2"))
        model = torch._inductor.aoti_load_package(path)
        model(GAINS[1:])
        assert (kinds(), recording.run.compared) == ([], 1)
        assert len(model(GAINS)) == 1
        original.temperature = 2.0
        assert not torch.equal(model(GAINS[:1]), original(GAINS[:1]))
        with torch.no_grad():
            original.gain += 1
        model(GAINS[1:] + 1)

    assert [kind for kind, _ in kinds()] == ["wrong_result"] * 2
    assert "has the sizes [1, 3]" in recording.findings[0].message
    assert "keeps the Python values" in recording.findings[1].explanation


class Squeezing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def forward(self, rows):
        return self.layer(rows[0] if rows.size(0) == 1 else rows)


def reloaded(program, folder):
    torch.export.save(program.run_decompositions(), folder / "program.pt2")
    return torch.export.load(folder / "program.pt2")


@pytest.mark.parametrize("passed", [lambda program, _: program, reloaded], ids=["as it is", "reloaded"])
def test_check_compares_an_exported_program_with_its_original(passed, tmp_path):
    original = Squeezing()
    with compdbg.record(check=True) as recording:
        model = passed(export(original, (GAINS,), dynamic_shapes=({0: Dim("rows")},)), tmp_path).module()
        model(GAINS + 1)
        single = model(GAINS[:1])

    (found,) = recording.findings
    assert single.shape != original(GAINS[:1]).shape
    assert (found.kind, found.source.text, recording.run.compared) == ("wrong_result", "single = model(GAINS[:1])", 2)


class Remembering(Squeezing):
    def __init__(self):
        super().__init__()
        self.register_buffer("slots", torch.zeros(4))

    def forward(self, rows):
        return self.slots.index_copy_(0, rows[0, :1].long(), rows[1, :1]).sum()


def test_an_export_that_is_meant_to_differ_is_not_compared(tmp_path):
    original, stateful = Squeezing(), Remembering()
    with compdbg.record(check=True) as recording:
        tuned, edited = (reloaded(export(original, (GAINS,)), tmp_path).module() for _ in range(2))
        tuned.load_state_dict(Squeezing().state_dict())
        last = edited.graph.output_node()
        with edited.graph.inserting_before(last):
            last.args = ((edited.graph.call_function(torch.neg, tuple(last.args[0])),),)
        edited.recompile()
        cache = reloaded(export(stateful, (GAINS,)), tmp_path).module()
        results = [model(GAINS) for model in (tuned, edited)], [cache(torch.ones(2, 3) * at) for at in (1, 2)]

    assert not any(torch.allclose(result, original(GAINS)) for result in results[0])
    assert results[1][1] != stateful(torch.ones(2, 3) * 2)
    assert (recording.findings, recording.run.compared or 0) == ((), 0)


def test_a_watched_export_can_be_compiled_and_exported_again():
    original = Squeezing()
    with compdbg.record(check=True) as recording:
        model = export(original, (GAINS,)).module()
        direct = torch.compile(model, backend="eager", fullgraph=True)(GAINS)
        within = torch.compile(lambda rows: model(rows) + 0, backend="eager", fullgraph=True)(GAINS)
        again = [export(model, (GAINS,), strict=strict).module()(GAINS) for strict in (False, True)]

    assert all(torch.allclose(result, original(GAINS)) for result in (direct, within, *again))
    assert recording.findings == ()
