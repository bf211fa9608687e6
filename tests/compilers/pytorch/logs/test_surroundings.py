"""An error of the set-up, a checkpoint or a cache is named as that. Texts that need a GPU or Windows are stand-ins."""

import os
import re
import subprocess
import sys
import traceback

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.facts.blame.surroundings import KNOWN
from tests.compilers.pytorch.logs.support import load
from tests.support import only_on

RAISED = "torch._inductor.exc.InductorError: "
GENERATED = f'File "/cache/ab/c{"a" * 51}.py", line 9, in call\n    assert_size_stride({{}}, (8, 4), (4, 1))\n'
IN_TORCH = 'Traceback (most recent call last):\n  File "/env/site-packages/torch/{}", line 9, in run\n    step()\n'
TEXTS = {
    "needs Triton": (
        "RuntimeError: Cannot find a working triton installation.",
        f"{RAISED}ModuleNotFoundError: No module named 'triton'",
    ),
    "installed Triton has no `": (
        f"{RAISED}ImportError: cannot import name 'triton_key' from 'triton.compiler.compiler' (compiler.py)",
        f"{RAISED}AttributeError: module 'triton.language' has no attribute 'math'",
    ),
    "and finds none": (
        "RuntimeError: Compiler: cl is not found.",
        f"{RAISED}RuntimeError: Failed to find C compiler. Please specify via CC environment variable.",
    ),
    "cannot find the header `": (
        f"{RAISED}CppCompileError: C++ compile error\n\nOutput:\nk.h:11:10: fatal error: 'omp.h' file not found",
        f"{RAISED}CppCompileError: C++ compile error\n\nOutput:\nk.h(3): fatal error C1083: Cannot open include file: "
        "'algorithm': No such file or directory",
    ),
    "cannot find the library `": (
        f"ld: cannot find -lcuda\n{RAISED}CalledProcessError: Command '['gcc']' returned non-zero exit status 1.",
        f"{RAISED}CppCompileError: C++ compile error\n\nOutput:\n/usr/bin/ld: cannot find -lomp: No such file",
    ),
    "260 characters": (
        f"{RAISED}FileNotFoundError: No such file: 'C:\\cache\\{'k' * 260}.py'",
        f"{RAISED}FileNotFoundError: No such file: 'D:\\\\{'a' * 130}\\\\{'k' * 130}.source'",
    ),
    "missing from the cache": (
        f"{RAISED}FileNotFoundError: No such file: 'C:\\cache\\triton_poi_fused_add_0.cubin'",
        "FileNotFoundError: No such file or directory: '/shared/torchinductor_app/ab/k.py'",
    ),
    "wrapper of another class": (
        "TypeError: Refiner does not support len()",
        "TypeError: 'OptimizedModule' object is not subscriptable",
    ),
    "without a name": (
        "KeyError: 'getpwuid(): uid not found: 1000'",
        f"{RAISED}OSError: No username set in the environment",
    ),
    "may not do": (
        f"{RAISED}AssertionError: daemonic processes are not allowed to have children",
        IN_TORCH.format("_inductor/async_compile.py")
        + "AssertionError: daemonic processes are not allowed to have children",
    ),
    "cannot be read": (
        IN_TORCH.format("_inductor/remote_cache.py") + "json.decoder.JSONDecodeError: Expecting value: line 1 column 1",
        IN_TORCH.format("_inductor/codecache.py") + "ImportError: /cache/ab/k.so: file too short",
    ),
    "saved other tensors": (
        IN_TORCH.format("_functorch/_aot_autograd/runtime_wrappers.py")
        + "CheckpointError: torch.utils.checkpoint: Recomputed values for the following tensors differ",
        IN_TORCH.format("_dynamo/eval_frame.py")
        + "CheckpointError: A different number of tensors was saved during the original forward and recomputation.",
    ),
    "small C module": (
        f"{RAISED}CalledProcessError: Command '['gcc', 'main.c', '-o', 'cuda_utils.so']' returned 1",
        f"{RAISED}AssertionError: libcuda.so cannot found!",
    ),
    "driver cannot load": (
        "After compiling I get RuntimeError: Triton Error [CUDA]: device kernel image is invalid",
        f"{RAISED}RuntimeError: Triton Error [CUDA]: no kernel image is available for execution on the device",
    ),
    "pickle cannot save": (
        "AttributeError: Can't pickle local object 'convert_frame.<locals>._convert_frame'",
        "AttributeError: Can't get local object '_TorchDynamoContext.__call__.<locals>._fn'",
    ),
    "older than any": (
        "torch._inductor.exc.GPUTooOldForTriton: Found a device of capability 6.1",
        f"{RAISED}RuntimeError: Found a device which is too old to be supported by the triton GPU compiler",
    ),
    "no instructions for `": (
        f"{RAISED}ValueError: type fp8e4nv not supported in this architecture.",
        f"{RAISED}RuntimeError: ptxas k.ptx, line 9; error : Feature '.bf16' requires .target sm_80 or higher",
    ),
    "where compiled code is cached": (
        "PermissionError: [Errno 13] Permission denied: '/tmp/torchinductor_app/ab'",
        f"{RAISED}OSError: [Errno 28] No space left on device: '/home/app/.triton/cache/ab'",
    ),
    "cannot compile on this Python": (
        "RuntimeError: Windows not yet supported for torch.compile",
        "RuntimeError: Dynamo is not supported on Python 3.12+",
    ),
    "this call came from another": (
        IN_TORCH.format("_inductor/cudagraph_trees.py").replace("step()", "assert torch._C._is_key_in_tls(attr_name)")
        + "AssertionError",
        IN_TORCH.format("_inductor/cudagraph_trees.py") + "AssertionError: torch._C._is_key_in_tls(attr_name) is false",
    ),
    "does not know its architecture": (
        "RuntimeError: `ptxas` failed with error code 255:\nptxas fatal : Value 'sm_120' is not defined for option 'x'",
        f"{RAISED}PTXASError: ptxas fatal : Value 'sm_90a' is not defined for option 'gpu-name'",
    ),
    "Triton finds no GPU": (
        "RuntimeError: 0 active drivers ([]). There should only be one.",
        f"{RAISED}RuntimeError: 0 active drivers ([]).",
    ),
    "the linker finds no": (
        f"{RAISED}CppCompileError: C++ compile error\n\nOutput:\na.obj : error LNK2019: unresolved external symbol f1",
        f"{RAISED}CppCompileError: C++ compile error\n\nOutput:\nld: a.o: undefined reference to `__kmpc_fork_call'",
    ),
    "cannot cut this one": (
        f"{RAISED}NotImplementedError: DDPOptimizer backend: Found a higher order op in the graph.",
        IN_TORCH.format("_dynamo/backends/distributed.py") + "AttributeError: 'int' object has no attribute 'meta'",
    ),
    "ran without them": (
        GENERATED.format("arg7_1") + "AssertionError: expected size 16==8, stride 4==4 at dim=0",
        GENERATED.format("primals_2") + "AssertionError: expected size 5==4, stride 1==1 at dim=1",
    ),
}


@pytest.mark.parametrize(("words", "text"), [(words, text) for words in TEXTS for text in TEXTS[words]])
def test_its_cause_is_told_in_our_words_with_its_own_hint(words, text, tmp_path):
    (finding,) = load(tmp_path, text).findings
    known = next(known for known in KNOWN if words in known.detail)

    assert (finding.kind, finding.cause, len(finding.hints)) == ("error", known.cause, 1)
    assert known.hint in (None, *finding.hints)
    assert words in finding.explanation


def test_every_known_error_has_its_texts():
    untested = {known.cause for known in KNOWN if not any(words in known.detail for words in TEXTS)}

    assert untested == {"prefixed_keys"}


def test_a_source_file_that_is_gone_is_not_taken_for_a_header(tmp_path):
    text = (
        f"{RAISED}CppCompileError: C++ compile error\n\ncc1plus: fatal error: /cache/k.cpp: No such file or directory"
    )

    assert load(tmp_path, text).findings[0].cause == "bad_code"


def test_a_compilers_output_that_cannot_be_decoded_is_not_taken_for_a_damaged_cache(tmp_path):
    builder = IN_TORCH.format("_inductor/cpp_builder.py").partition("\n")[2]
    text = IN_TORCH.format("_inductor/codecache.py") + builder + "UnicodeDecodeError: 'utf-8' codec can't decode"

    assert "cache" not in load(tmp_path, text).findings[0].explanation


def test_a_result_of_another_size_is_not_taken_for_an_input(tmp_path):
    text = GENERATED.format("buf3") + "AssertionError: expected size 16==8, stride 4==4 at dim=0"

    assert load(tmp_path, text).findings[0].cause is None


@pytest.mark.parametrize("is_saved_compiled", [True, False])
def test_a_checkpoint_with_other_keys_says_which_side_was_compiled(is_saved_compiled, tmp_path):
    # The list of keys is longer than a message may be.
    plain = torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(100)))
    saved, loading = (torch.compile(plain), plain) if is_saved_compiled else (plain, torch.compile(plain))
    with pytest.raises(RuntimeError) as raised:
        loading.load_state_dict(saved.state_dict())
    (finding,) = load(tmp_path, "".join(traceback.format_exception(raised.value))).findings

    assert (finding.stage, finding.source.text) == (None, "loading.load_state_dict(saved.state_dict())")
    assert ("saved from" if is_saved_compiled else "loaded into") in finding.explanation
    plain.compile()
    assert not any("_orig_mod" in key for key in plain.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize(("script", "words"), [(None, "finds none"), ("-include no_such.h", "header `no_such.h`")])
def test_doctor_and_a_recording_name_a_compiler_that_is_really_broken(script, words, tmp_path):
    compiler = tmp_path / "g++"
    if script:
        compiler.write_text(f'#!/bin/sh\nexec g++ {script} "$@"\n')
        compiler.chmod(0o755)
    (tmp_path / "job.py").write_text("import torch\ntorch.compile(lambda x: x + 1)(torch.ones(2))")
    env = os.environ | {"CXX": str(compiler), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    for command in (["doctor"], ["report", "job.py"]):
        done = subprocess.run(
            [sys.executable, "-m", "compdbg", *command],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert words in re.sub(r"\s+", " ", done.stdout), done.stderr


@pytest.mark.parametrize(
    ("text", "file", "stage"),
    [
        ("AssertionError: Node view_7 was invalid, but is output", "_functorch/partitioners.py", "aot"),
        ("RuntimeError: Expected dynamic_shapes to be a list, or so I thought", None, None),
        ("AssertionError: the list of files was empty, but is needed", None, None),
        ("RuntimeError: Input type (float) and weight type (double) should be the same", None, None),
        ("IndexError: list index out of range", None, None),
    ],
)
@only_on("2.13", because="the words are looked up in its source")
def test_a_bare_error_is_placed_only_by_words_that_the_compiler_has(text, file, stage, tmp_path):
    if file is None:
        with pytest.raises(compdbg.CompdbgError):
            load(tmp_path, text)
    else:
        (finding,) = load(tmp_path, text).findings
        assert (finding.stage, finding.compiler_source.file) == (stage, f"torch/{file}")


@pytest.mark.parametrize("error", ["RuntimeError: the devices differ", "IndexError: index 7 is out of range"])
def test_an_error_in_a_node_of_a_graph_has_that_nodes_line(error, tmp_path):
    node = "While executing %sin : [num_users=1] = call_function[target=torch.ops.aten.sin.default](args = (%x,))"
    stack = 'Original traceback:\n  File "/app/net.py", line 31, in forward\n    y = x.sin()\n'
    (finding,) = load(tmp_path, f"{error}\n\n{node}\n{stack}").findings

    assert (finding.source.text, finding.op) == ("y = x.sin()", "aten.sin.default")


def test_a_suppressed_error_of_a_backend_is_read_without_its_first_lines(tmp_path):
    lines = [*IN_TORCH.format("_dynamo/convert_frame.py").splitlines(), f"{RAISED}NameError: name 's4' is not defined"]
    text = "".join(f"W0311 09:41:03.510000 7 torch/_dynamo/convert_frame.py:1009] {line}\n" for line in lines)
    (finding,) = load(tmp_path, text).findings

    assert (finding.kind, finding.stage, finding.exception) == ("error", None, "NameError")
