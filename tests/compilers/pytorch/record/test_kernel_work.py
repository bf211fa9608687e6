"""The nodes and buffers of each call of a kernel, held against the generated code and against what Inductor runs."""

import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import async_compile, ir
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.virtualized import V

import compdbg
from compdbg.model.graph import last_graph
from tests.models.architectures import batch, build
from tests.support import needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.usefixtures("no_disk_cache", "unbuilt")]

MARKS = {"sin", "cos", "atan", "erf", "sinh", "cosh", "log1p", "asin", "floor", "ceil"}
"""Ops that C++ calls by their own names, and that no other op of these programs brings with it."""


@pytest.fixture
def unbuilt(monkeypatch):
    """Only the text of a kernel matters here, and building it is slow."""
    monkeypatch.setattr(async_compile.AsyncCompile, "cpp_pybinding", lambda *args: lambda *buffers: None)


def attention_under_a_mask(x, scores):
    query = (x.sin() @ x[0, :8]).view(2, 1, 8, 8)
    key = x.cos().view(2, 1, 8, 8)
    mask = scores.atan()[:1, :8].expand(2, 1, 8, 8)
    return F.scaled_dot_product_attention(query, key, key, attn_mask=mask)


def stored_after_it_was_viewed(x, scores):
    early = x.sin().permute(0, 2, 1)
    product = torch.bmm(early, x)
    return (product + early).erf()


def computed_twice(x, scores):
    cheap = scores.floor()
    return (cheap.cos() @ scores + cheap).sinh()


def one_kernel_three_times(x, scores):
    for _ in range(3):
        scores = scores.atan() @ scores
    return scores


def joined_and_changed(x, scores):
    joined = torch.cat([scores.sin(), scores @ scores]) @ scores
    x.copy_(joined.view(2, 8, 8).cosh())
    return scores.log1p().sum(1).asin()


def scattered(x, scores):
    rows = torch.arange(4) * 2
    base = scores.sin() @ scores
    return base.index_put((rows,), scores[:4].cos()) @ scores.ceil()


def convolved(x, scores):
    return F.conv2d(x.sinh()[None], scores.erf().view(8, 2, 2, 2), scores[0].cos()).atan()


def branched(x, scores):
    return torch.cond(x.ceil().sum() > 0, lambda s: (s.sin() @ s).sin(), lambda s: (s.sin() @ s).cos(), (scores,))


def trained(x, scores):
    return (F.layer_norm((x.sin() @ scores).sinh(), (8,)) @ scores).cos()


PROGRAMS = [
    attention_under_a_mask,
    stored_after_it_was_viewed,
    computed_twice,
    one_kernel_three_times,
    joined_and_changed,
    scattered,
    convolved,
    branched,
    trained,
]


def code_of(function):
    """Each listing of a program, with the graph that it was made from."""
    inputs = [torch.rand(shape, requires_grad=function is trained) for shape in ((2, 8, 8), (8, 8))]
    with compdbg.record() as recording:
        result = torch.compile(function)(*inputs)
        if function is trained:
            result.sum().backward()
    assert recording.run.notes == ()
    stages = recording.compiles[0].stages
    return [(stage.listing, last_graph(stages, stage.backward)) for stage in stages if stage.name == "codegen"]


def nodes_in(graph, kernel):
    for key in kernel.subgraph:
        graph = graph.subgraphs[key]
    return [node for node in graph.nodes if node.name in kernel.nodes]


def marks_among(nodes):
    return {node.op.split(".")[1] for node in nodes if "." in node.op} & MARKS


def texts_of(listing, kernel):
    lines = listing.text.split("\n")
    return ["\n".join(lines[first - 1 : last]) for first, last in kernel.lines]


def marks_by_buffer(body, call):
    """Follows the variables of a C++ kernel to each store. Also gives the buffers that it has leave to write."""
    arguments = re.findall(r"\w+", call.partition("(")[2])
    parameters = dict(zip(re.findall(r"\* (\w+_ptr\d+)", body.partition("{")[0]), arguments, strict=False))
    carried, stored = {}, {}
    for line in body.split("\n"):
        if match := re.match(r"\s*(\w+)\.store\((\w+)", line):
            target, value = match[2], match[1]
        elif match := re.match(r"\s*(?:[\w:<>]+ )?(\w+)(?:\[.*?\])? = (.*)", line):
            target, value = match.groups()
        else:
            continue
        words = set(re.findall(r"\w+", value))
        marks = (words & MARKS).union(*(carried.get(word, ()) for word in words))
        if target in parameters:
            stored[parameters[target]] = stored.get(parameters[target], set()) | marks
        else:
            carried[target] = marks
    return stored, {buffer for name, buffer in parameters.items() if "out_ptr" in name}


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_call_has_the_ops_of_its_body_and_a_buffer_those_that_are_stored_in_it(function):
    codes = code_of(function)
    assert len(codes) == (2 if function is trained else 1)
    for listing, graph in codes:
        calls = re.findall(r"(?m)^ +((?:\w+ = )?(?:cpp_fused|extern_kernels\.|torch\.ops\.aten\.).*)", listing.text)
        assert sorted(texts_of(listing, kernel)[-1].strip() for kernel in listing.kernels) == sorted(calls)
        for kernel in listing.kernels:
            nodes = nodes_in(graph, kernel)
            if kernel.kind != "cpp":
                (node,) = nodes
                assert node.op.split(".")[1] in kernel.name
                continue
            body, call = texts_of(listing, kernel)
            assert marks_among(nodes) == set(re.findall(r"(\w+)\(", body)) & MARKS, kernel
            stored, writable = marks_by_buffer(body, call)
            assert writable == set(kernel.buffers), kernel
            for buffer in writable:
                holders = [node for node in nodes if buffer in node.lowering.buffers]
                assert marks_among(holders) == stored.get(buffer, set()), (kernel, buffer)


def test_the_kernel_that_builds_a_mask_has_no_line_of_the_attention():
    ((listing, graph),) = code_of(attention_under_a_mask)
    (mask,) = (node for node in graph.nodes if node.op == "aten.atan.default")
    holders = [node for node in graph.nodes if node.lowering and set(node.lowering.buffers) & {*mask.lowering.buffers}]
    assert holders == [mask]
    lines = {node.source.text for kernel in listing.kernels if kernel.kind == "cpp" for node in nodes_in(graph, kernel)}
    assert not [line for line in lines if "scaled_dot_product" in line]


def test_each_call_of_one_kernel_has_its_own_node_and_line_of_code():
    ((listing, _),) = code_of(one_kernel_three_times)
    calls = [kernel for kernel in listing.kernels if kernel.kind == "cpp"]
    assert len({kernel.name for kernel in calls}) == len({kernel.lines[0] for kernel in calls}) == 1
    in_order = sorted(calls, key=lambda kernel: kernel.lines[1])
    assert [kernel.nodes for kernel in in_order] == [("atan",), ("atan_1",), ("atan_2",)]


def nodes_run(step):
    """For each call of a C++ kernel, the nodes whose functions Inductor runs for it, seen without compdbg."""
    calls, running = [], set()

    def made(loops):
        ir.IRNode.__post_init__(loops)
        function, name = loops.inner_fn, V.graph.current_node.name if V.graph.current_node else None

        def noting(*index):
            running.add(name)
            return function(*index)

        if not re.search(r"make_loader|noting", getattr(function, "__qualname__", "")):
            object.__setattr__(loops, "inner_fn", noting)

    def commented(scheduling, schedule, name):
        running.clear()
        with V.set_ops_handler(V.MockHandler()):
            for loops in (part.node.data for node in schedule for part in node.get_nodes()):
                loops.inner_fn(*loops.inner_fn_args())
        calls.append(set(running))

    with (
        mock.patch.object(ir.Loops, "__post_init__", made, create=True),
        mock.patch.object(CppScheduling, "codegen_comment", commented),
    ):
        step()
    torch._dynamo.reset()
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "bert", "llama"])
def test_a_models_kernels_have_the_nodes_whose_functions_they_run(architecture):
    model = build(architecture)

    def step():
        torch.compile(model)(**batch(model, 2, 9), use_cache=False).last_hidden_state.sum().backward()

    expected = nodes_run(step)
    with compdbg.record() as recording:
        step()
    stages = recording.compiles[0].stages
    calls = [
        nodes_in(last_graph(stages, stage.backward), kernel)
        for stage in stages
        if stage.name == "codegen"
        for kernel in stage.listing.kernels
        if kernel.kind == "cpp"
    ]
    for nodes, run in zip(calls, expected, strict=True):
        assert run <= {node.name for node in nodes}
        # A copy or a scatter has no function of its own, and a reduction's is that of its input.
        others = [node for node in nodes if node.name not in run and node.lowering.kind == "pointwise"]
        assert all(re.search("clone|copy|index_put", node.op) for node in others), others
