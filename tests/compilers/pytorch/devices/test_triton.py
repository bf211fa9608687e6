"""Triton's real words, raised where Inductor builds its code. No Triton runs here."""

import re
from dataclasses import replace

import pytest
import torch
from torch._inductor.graph import GraphLowering

import compdbg
from compdbg.compilers.pytorch.record import inductor_hooks
from tests.compilers.pytorch.devices import triton_texts as texts
from tests.compilers.pytorch.logs.support import load
from tests.support import needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.usefixtures("no_disk_cache")]
KERNEL = "triton_poi_fused_mul_1"
ERRORS = {
    "code": (
        texts.from_a_subprocess(KERNEL, "triton.compiler.errors.CompilationError", texts.WRONG_TYPES),
        f"the kernel `{KERNEL}`, which Triton",
    ),
    "registers": (texts.REGISTERS, f"`{KERNEL}` needs 94 registers for each thread, and may use 32"),
    "shared memory": (
        texts.from_a_subprocess(KERNEL, "RuntimeError", texts.SHARED_MEMORY),
        f"`{KERNEL}` needs 131072 bytes of shared memory, and the GPU has 101376",
    ),
}


def two_kernels(x):
    y = x.sin() @ x
    return y * 4


def failing(monkeypatch, text, edit):
    """The finding where the generated code reads as `edit` has it, and building it raises `text`."""

    def build(graph, *args, **kwargs):
        raise RuntimeError(text)

    listing_of = inductor_hooks.listing_of

    def renamed(code, kernels):
        last = [each for each in kernels if each.kind == "cpp"][-1].name
        kernels = [replace(each, name=KERNEL, kind="triton") if each.name == last else each for each in kernels]
        return listing_of(edit(re.sub(rf"\b{last}\b", KERNEL, code)), kernels)

    monkeypatch.setattr(inductor_hooks, "listing_of", renamed)
    monkeypatch.setattr(GraphLowering, "_compile_to_module_lines", build)
    with pytest.raises(torch._dynamo.exc.TorchDynamoException), compdbg.record() as recording:
        torch.compile(two_kernels)(torch.ones(4, 4))
    return recording.findings[0]


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_gets_its_stage_its_kernel_its_numbers_and_the_users_line(kind, monkeypatch, tmp_path):
    text, words = ERRORS[kind]
    finding = failing(monkeypatch, text, str)
    assert (finding.stage, finding.source.text) == ("codegen", "return y * 4")
    assert words in finding.explanation
    pasted = load(tmp_path, f"torch._inductor.exc.InductorError: RuntimeError: {text}\n").findings[0]
    assert (pasted.stage, words.rpartition("`")[2] in pasted.explanation) == ("codegen", True)


def test_an_error_in_the_users_own_kernel_gets_its_line(monkeypatch, tmp_path):
    _, head, line, *_ = texts.NOT_A_POWER.split("\n")
    (file := tmp_path / "kernels.py").write_text(f"@triton.autotune(\n    [],\n)\n@triton.jit\n{head}\n{line}\n")
    copy = f"\n# Original path: {file}:1\nrow_kernel_0 = async_compile.triton('row_kernel', '''\n''')\n"
    error = texts.from_a_subprocess("row_kernel", "triton.compiler.errors.CompilationError", texts.NOT_A_POWER)
    finding = failing(monkeypatch, error, lambda code: code + copy)
    assert (finding.stage, str(finding.source), finding.source.text) == ("codegen", "kernels.py:6", line.strip())
    assert "`row_kernel`: arange's range must be a power of 2" in finding.explanation
    assert "next_power_of_2" in finding.hints[0]
