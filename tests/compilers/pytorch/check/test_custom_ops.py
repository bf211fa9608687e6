"""A custom op that breaks a promise is named. Following the hint, under plain torch, gives eager mode's result."""

import itertools
import re
import subprocess
import sys

import pytest
import torch

import compdbg
from tests.support import cli, needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.usefixtures("no_disk_cache")]
NUMBERS = itertools.count()
X = torch.arange(12.0).view(3, 4)


@pytest.fixture
def define():
    libraries = []

    def defined(schema, kernel, fake):
        libraries.append(library := torch.library.Library(f"own{next(NUMBERS)}", "DEF"))
        name = library.define(schema)
        library.impl(name, kernel, "CPU")
        torch.library.register_fake(f"{library.ns}::{name}", fake, lib=library)
        return getattr(getattr(torch.ops, library.ns), name)

    yield defined
    for library in libraries:
        library._destroy()


def first_finding(function, backend="aot_eager", x=X):
    with compdbg.record(check=True) as recording:
        torch.compile(function, backend=backend)(x.clone())
    return recording.findings[0]


def agrees(function, backend="aot_eager"):
    torch._dynamo.reset()
    return torch.allclose(torch.compile(function, backend=backend)(X.clone()), function(X.clone()))


def test_a_write_that_the_schema_lacks(define):
    def using(schema):
        def fill(values, out):
            out[0].copy_(values.cos())

        op = define(schema, fill, lambda values, out: None)

        def function(x):
            buffer = torch.zeros_like(x)
            op(x, [buffer])
            return buffer * 2

        return function

    found = first_finding(using("fill(Tensor values, Tensor[] out) -> ()"))

    assert (found.kind, found.stage, found.cause) == ("wrong_result", "aot", "undeclared_write")
    assert found.op.endswith(".fill.default")
    assert found.source.text == "op(x, [buffer])"
    assert agrees(using(re.search(r"`(.*)`", found.hints[0])[1]))


def test_a_write_through_numpy_that_mutates_args_lacks():
    def using(mutated):
        @torch.library.custom_op(f"own{next(NUMBERS)}::halve", mutates_args=mutated)
        def halve(rows: torch.Tensor) -> None:
            rows.numpy()[:] /= 2

        halve.register_fake(lambda rows: None)

        def function(x):
            shifted = x + 1
            halve(shifted[1:])
            return shifted.sum(0)

        return function

    found = first_finding(using(()))

    assert (found.cause, found.source.text) == ("undeclared_write", "halve(shifted[1:])")
    assert found.hints == ("Declare the write, with `mutates_args=('rows',)`.",)
    assert agrees(using(("rows",)))


@pytest.mark.parametrize("kernel", [lambda x: x.view_as(x), lambda x: x.detach()])
def test_a_result_that_shares_an_inputs_memory(define, kernel):
    def using(kernel):
        op = define("keep(Tensor x) -> Tensor", kernel, torch.empty_like)

        def function(x):
            state = x + 1
            kept = op(state)
            state.mul_(3)
            return kept + state

        return function

    found = first_finding(using(kernel))

    assert (found.cause, found.source.text) == ("undeclared_alias", "kept = op(state)")
    assert agrees(using(lambda x: kernel(x).clone()))


def test_a_shared_result_that_torch_refuses_as_it_does_in_ci(define):
    op = define("keep(Tensor x) -> Tensor", lambda x: x.view_as(x), torch.empty_like)

    def function(x):
        kept = op(x + 1)
        return kept * 2

    strict = torch._functorch.config.patch(error_on_custom_op_aliasing=True)
    with strict, pytest.raises(RuntimeError, match="may not alias"), compdbg.record() as recording:
        torch.compile(function, backend="aot_eager")(X)

    (found,) = recording.findings
    assert (found.kind, found.cause, found.source.text) == ("error", "undeclared_alias", "kept = op(x + 1)")


@pytest.mark.parametrize(
    ("kernel", "after", "words"),
    [
        (lambda x: x[:2].clone(), lambda y: y * y.size(0), "the sizes [3, 4], but its real result has [2, 4]"),
        (lambda x: x.long(), lambda y: y + y.is_floating_point(), "the dtype torch.float32"),
    ],
)
def test_a_fake_kernel_that_predicts_something_else(define, kernel, after, words):
    op = define("shape(Tensor x) -> Tensor", kernel, torch.empty_like)

    def function(x):
        made = op(x)
        return after(made)

    found = first_finding(function)

    assert (found.cause, found.source.text) == ("wrong_fake_kernel", "made = op(x)")
    assert words in found.explanation


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: x.t().contiguous().t(), "wrong_strides"),
        (lambda x: x[:2].clone(), "wrong_fake_kernel"),
        (lambda x: x.flatten().clone(), "wrong_fake_kernel"),
    ],
)
def test_inductors_assertion_on_a_result_names_the_op(define, kernel, cause):
    op = define("lay(Tensor x) -> Tensor", kernel, torch.empty_like)

    def function(x):
        made = op(x)
        return made.cos()

    with pytest.raises(AssertionError), compdbg.record() as recording:
        torch.compile(function)(X)

    found = recording.findings[0]
    assert (found.cause, found.source.text) == (cause, "made = op(x)")
    assert found.op.endswith(".lay.default")


def test_an_honest_op_is_not_blamed_for_rounding(define):
    op = define("copied(Tensor x) -> Tensor", torch.clone, torch.empty_like)

    def function(x):
        scaled = op(x) / 11.3
        return 1 / (scaled == scaled.amax(dim=-1, keepdim=True)).sum(dim=-1)

    scores = torch.randn(8, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    found = first_finding(function, "inductor", scores)

    assert found.cause == "dropped_casts"
    assert "bfloat16" in found.explanation


LAID_OUT = """import numpy as np
import torch

@torch.library.custom_op("lab::magnitude", mutates_args=())
def magnitude(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.asfortranarray(np.abs(x.numpy())))

@torch.library.register_fake("lab::magnitude")
def _(x):
    return torch.empty_like(x)

print(torch.compile(lambda x: magnitude(x * 2).log1p().sum(0))(torch.ones(3, 4)))
"""


@pytest.mark.slow
def test_advise_mends_a_fake_kernel_for_plain_python(root):
    (root / "lab.py").write_text(LAID_OUT)
    cli("advise", "--apply", "lab.py")

    assert (root / "lab.py").read_text().count(".contiguous()") == 2
    subprocess.run([sys.executable, "lab.py"], check=True)


@pytest.mark.parametrize("fake", [lambda x: x.view(5), lambda x: x + torch.zeros(7)])
def test_an_error_of_a_fake_kernel_is_not_blamed_on_the_inputs(define, fake):
    op = define("twice(Tensor x) -> Tensor", lambda x: x * 2, fake)
    with pytest.raises(RuntimeError), compdbg.record() as recording:
        torch.compile(lambda x: op.default(x) + 1, backend="eager")(X)

    assert op(X).shape == X.shape
    assert "through its fake kernel" in recording.findings[0].explanation


@pytest.mark.parametrize(("told", "check"), [(torch.float32, False), (torch.float32, True), (None, False)])
def test_a_result_of_another_dtype_is_named_once_also_without_a_check(told, check, no_disk_cache):
    # The real result is the larger, so no kernel reads beyond it.
    @torch.library.custom_op("dtypes::widen", mutates_args=())
    def widen(x: torch.Tensor) -> torch.Tensor:
        return x.double() * 2 if x.is_floating_point() else x.long() * 2

    widen.register_fake(lambda x: torch.empty_like(x, dtype=told or torch.float64))

    def function(x):
        made = widen(x)
        return made.cos()

    with compdbg.record(check=check) as recording:
        torch.compile(function)(X)
        widen(X.int())

    found = [(each.kind, each.cause, each.source.text) for each in recording.findings]
    assert found == ([("wrong_result" if check else "misuse", "wrong_fake_kernel", "made = widen(x)")] if told else [])
