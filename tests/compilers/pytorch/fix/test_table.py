"""Each setting, mark and argument ends the finding of two unlike programs, by torch's own count, and keeps comments."""

import contextlib
import re
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import pytest
import torch
import torch._functorch.config
import torch.fx.experimental._config

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, FixResult, Loss
from compdbg.compilers.pytorch.fix.cures import arguments, candidates, first_call, settings, sizes, structure
from compdbg.compilers.pytorch.fix.cures.loops.cures import mapped, scanned
from compdbg.compilers.pytorch.fix.ops import declarations, kernels
from compdbg.model import Failure
from tests.compilers.pytorch.fix import made_up, test_cures
from tests.compilers.pytorch.fix.support import recorded
from tests.compilers.pytorch.fix.test_cures import LAYER, LEAF, name_of, offered, refused, run, surveyed
from tests.support import only_on

pytestmark = only_on("2.13", because="the programs show its faults")

CONFIGS = (
    torch._dynamo.config,
    torch._functorch.config,
    torch._inductor.config,
    torch.compiler.config,
    torch.fx.experimental._config,
)


class Program(NamedTuple):
    text: str
    shows: str
    """A part of the patched text."""
    graphs: int = 1
    """How many torch compiles once it is patched."""
    breaks: int = 0
    is_wrong: bool = False
    """Only a comparison with eager mode finds its fault."""


def program(body, calls="torch.ones(3)", options="", backend='"eager"', below="", **more):
    return test_cures.program(body, calls, backend=", ".join(filter(None, (backend, options))), **more) + below


HALVING = """
@torch.library.custom_op("halving::halve", mutates_args=())
def halve(rows: torch.Tensor) -> None:
    rows.numpy()[:] /= 2
halve.register_fake(lambda rows: None)
"""
FILLING = """
if earlier := vars(torch.library).pop("kept", None):
    earlier._destroy()
library = torch.library.kept = torch.library.Library("kept", "DEF")
library.define("fill(Tensor values, Tensor out) -> ()")
library.impl("fill", lambda values, out: out.copy_(values).numel() and None, "CPU")
library.impl("fill", lambda values, out: None, "Meta")
"""
NO_ALIASES = "torch._functorch.config.error_on_custom_op_aliasing = True"


def defined(result):
    return f"""
if earlier := vars(torch.library).pop("held", None):
    earlier._destroy()
library = torch.library.held = torch.library.Library("held", "DEF")
library.define("op(Tensor x) -> Tensor")
def kernel(x):
    return {result}
library.impl("op", kernel, "CPU")
library.impl("op", lambda x: torch.empty_like(x), "Meta")
"""


def decorated(namespace, result):
    return f"""
@torch.library.custom_op("{namespace}::own", mutates_args=())
def own(x: torch.Tensor) -> torch.Tensor:
    return {result}
@own.register_fake
def _(x):
    return x.new_empty(x.shape)
"""


def ones(*shapes):
    return "\n".join(f"torch.ones({shape})" for shape in shapes)


def marked(body, marks, options=""):
    below = f"a, b = torch.ones(8), torch.ones(8)\n{marks}\nresults.append(compiled(a, b))\n"
    return program(body, "", options, parameters="x, y").replace("results.append(compiled())\n", below)


def looped(layer, calls, options=""):
    return f"{layer}\ncompiled = torch.compile(net, backend='eager'{options})\nresults = [compiled(x) for x in {calls}]"


def symbolic(test, body, calls="torch.ones(4, 6)", **more):
    """A program whose backend fails where `test` holds for a value with a symbolic size."""
    above = f"""def fussy(graph, given):
    for value in given:
        if {test}:
            raise NotImplementedError("symbolic")
    return graph
"""
    return program(body, calls, "dynamic=True", "fussy", above=above, **more)


def transformer(module, body, options="", **more):
    above = f"nn = torch.nn\nnet = nn.{module}\nCAUSAL = nn.Transformer.generate_square_subsequent_mask(3)"
    return program(body, "torch.randn(3, 1, 4), CAUSAL", options, above=above, **{"parameters": "x, mask"} | more)


def under_ddp(layers):
    return f"""import torch.distributed as dist
def fussy(graph, given):
    if sum(node.op == "call_function" for node in graph.graph.nodes) < 3:
        raise NotImplementedError("a piece")
    return graph
nn = torch.nn
from torch.testing._internal.distributed.fake_pg import FakeStore
dist.is_initialized() or dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
class Net(nn.Sequential):
    def forward(self, x):
        return super().forward(x)
net = nn.parallel.DistributedDataParallel(Net({layers}), bucket_cap_mb=1)
compiled = torch.compile(net, backend=fussy)
results = [compiled(torch.ones(2, 600))]
"""


COUNTER = """class Net(torch.nn.Module):
    {0} = 2
    def forward(self, x):
        return {1}
net = Net()
compiled = torch.compile(net, backend="eager")
results = []
for net.{0} in range(2, 6):
    results.append(compiled(torch.ones(8)))
"""
COUNTERS = COUNTER.format("steps", "x / self.steps"), COUNTER.format("offset", "x[self.offset :].sum()")
STACK = """class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.{0} = torch.nn.{1}
    def forward(self, x):
        for layer in self.{0}:
            x = layer(x)
            {2}
        return x
net = Net()
compiled = torch.compile(net, backend="eager")
results = [compiled(torch.ones(3, requires_grad=True))]
"""
BLOCK = "class Block(torch.nn.Linear):\n    def forward(self, x):\n        return super().forward(x).relu()\n"
NET = f"import gc\n{BLOCK}net = Block(3, 3)\n"
STEP = f"""{NET}{{}}def step(model, x):
    loss = model(x).sum()
    loss.backward()
    return loss.detach()
{{}}results = []
for x in torch.ones(2, 3):
    results.append(step(net, x))
"""
HOOKED = "compiled(torch.ones(3))\nlayer.register_{}\nresults = [compiled(torch.ones(3))]\n"
TWICE = "results[0].sum().backward()\ny = compiled(x)\ny.sum().backward(retain_graph=True)\ny.sum().backward()\n"
SECOND = "slope, = torch.autograd.grad(results[0].sum(), x, create_graph=True)\nslope.{}.backward()\nresults = x.grad\n"
AUTOCAST = """with torch.autocast("cpu"):
    y = compiled(x)
y.sum().backward()
results = [x.grad]
"""
WEIGHTS = "x = torch.randn(8, 8, requires_grad=True)\nw = torch.randn(8, 8)"
FULL_PRECISION = 'with torch.autocast("cpu", enabled=False):\n    return {}'
ENCODER = "TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, 0.0), 1, enable_nested_tensor=False)"
CAPTURE = "torch._dynamo.config.capture_scalar_outputs = True"
FIRST_ONLY = "results[0][0].backward()\nresults = x.grad\n"
ZEROS = "x = torch.zeros(3, requires_grad=True)"
PROGRAMS = {
    settings.separate_symbols: [
        Program(program("return x + 1", ones("3, 3", "3, 4"), "dynamic=True"), "use_duck_shape = False"),
        Program(
            program(
                "return x.sum() * y",
                "torch.ones(4), torch.ones(4)\ntorch.ones(4), torch.ones(5)",
                "dynamic=True",
                parameters="x, y",
            ),
            "use_duck_shape = False",
        ),
    ],
    settings.dynamic_parameters: [
        Program(
            program("return x * 2", "\n".join(f"torch.nn.Parameter(torch.ones({n}))" for n in (2, 3, 4, 5))),
            "force_parameter_static_shapes = False",
            graphs=2,
        ),
        Program(
            program("return x(torch.ones(3))", "\n".join(f"torch.nn.Linear(3, {n}, bias=False)" for n in (2, 4, 5, 6))),
            "force_parameter_static_shapes = False",
            graphs=2,
        ),
    ],
    settings.guarded_hooks: [
        Program(
            program("return layer(x) + 1", above=LAYER, below=HOOKED.format(hook)),
            "skip_nnmodule_hook_guards = False",
            graphs=2,
            is_wrong=True,
        )
        for hook in (
            "forward_hook(lambda module, _, y: y * 2)",
            "forward_pre_hook(lambda module, x: -x[0])",
        )
    ],
    settings.kept_buffers: [
        Program(
            program(body, "x", backend='"aot_eager"', above=WEIGHTS, below=TWICE),
            "donated_buffer = False",
        )
        for body in ("return (x @ w).relu() @ x", "return torch.nn.functional.layer_norm(x * 2, (8,)).sin()")
    ],
    settings.higher_limit: [
        Program(
            program("return x * len(y)", calls, above=above, parameters="x, y"), "recompile_limit = ", graphs=graphs
        )
        for calls, above, graphs in (
            ("\n".join(f"torch.ones(2), {word!r}" for word in "abcdefghi"), "", 9),
            (
                "\n".join(f"torch.ones(2), [None] * {n}" for n in range(3)),
                "torch._dynamo.config.recompile_limit = 2",
                3,
            ),
        )
    ],
    settings.backward_without_autocast: [
        Program(
            program(FULL_PRECISION.format(result), "", backend='"aot_eager"', above=WEIGHTS).replace(
                "results.append(compiled())\n", AUTOCAST
            ),
            "backward_pass_autocast = 'off'",
            is_wrong=True,
        )
        for result in ("x @ w", "torch.nn.functional.linear(x.cos() * 9, w).sum(0)")
    ],
    # The three breaks are DDP's own.
    settings.without_splitting: [
        Program(under_ddp("nn.Linear(600, 600), nn.Linear(600, 600), nn.Tanh()"), "optimize_ddp = False", breaks=3),
        Program(
            under_ddp("nn.Linear(600, 500), nn.LayerNorm(500), nn.Linear(500, 900)"), "optimize_ddp = False", breaks=3
        ),
    ],
    settings.named_by_torch: [
        Program(program("y = x + 1\nreturn y / y.max().item()"), "capture_scalar_outputs = True"),
        Program(program("return (x * 2).nonzero().sum()"), "capture_dynamic_output_shape_ops = True"),
    ],
    settings.undone: [
        Program(refused("name == 'item'", "y = x + 1\nreturn y * y.max().item()", above=CAPTURE), "= False", 2, 1),
        Program(
            program(
                "return torch.from_numpy(numpy.cos(x.numpy()))",
                options="fullgraph=True",
                above="import numpy\ntorch._dynamo.config.trace_numpy = False",
            ),
            "trace_numpy = True",
        ),
    ],
    settings.without_fullgraph: [
        Program(program(body, options="fullgraph=True", above="import gc"), 'backend="eager")', 2, 1)
        for body in ("y = x + 1\ngc.collect(0)\nreturn y * 2", "y = x.sin()\nprint(len(y))\nreturn y.softmax(0)")
    ],
    settings.dynamic_integers: [Program(text, "allow_unspec_int_on_nn_module = True", graphs=2) for text in COUNTERS],
    candidates.dynamic_sources: [Program(text, "dynamic_sources = ") for text in COUNTERS],
    candidates.stated_conditions: [
        Program(
            program("n = x.argmax().item()\nif n < 5:\n    return x + n\nreturn x", options="fullgraph=True"),
            "torch._check(n < 5)",
        ),
        Program(
            program("kept = x[x > 0]\nif kept.size(0) == 0:\n    return x\nreturn kept * 2", options="fullgraph=True"),
            "torch._check(kept.size(0) != 0)",
        ),
    ],
    mapped: [
        Program(
            program(
                "made = []\nfor row in x:\n    made.append(row.softmax(0))\nreturn torch.stack(made)",
                ones("2, 3", "4, 3", "5, 3", "6, 3"),
            ),
            "[made] = all_at_once(",
            graphs=2,
        ),
        Program(
            program(
                "return torch.stack([(x == it).sum() for it in x.unique()]).max()",
                "torch.tensor([1, 1, 2])\ntorch.tensor([1, 2, 3])",
                "fullgraph=True",
            ),
            "all_at_once(turn, x.unique())",
        ),
    ],
    scanned: [
        Program(program(body, ones("2, 3", "4, 3", "5, 3", "6, 3")), "[h] = loop(turn, [h]", graphs=2)
        for body in (
            "h = x[0] * 0\nfor row in x:\n    h = (h + row).tanh()\nreturn h",
            "h = x.sum(0)\nfor at in range(len(x)):\n    h = h.cos() * x[at]\nreturn h",
        )
    ],
    candidates.pins: [
        Program(
            symbolic(
                "torch.is_tensor(value) and value.dim() and value.size(1) == 6 and len(given) > 2", "return x + 1"
            ),
            "mark_static(x, ",
        ),
        Program(
            program("return x.sum(0)", "torch.ones(4, 6)", "dynamic=True", "static").replace(
                "\ndef step",
                "def static(graph, given):\n    *_, node = graph.graph.find_nodes(op='call_method', target='sum')\n"
                "    assert str(node.meta['example_value'].size(0)).isdecimal()\n    return graph\ndef step",
            ),
            "mark_static(x, 1)",
        ),
    ],
    sizes.all_static: [
        Program(symbolic("isinstance(value, torch.SymInt)", "return x.flatten()"), "dynamic=False"),
        Program(symbolic("isinstance(value, torch.SymInt)", "return torch.arange(x)", "5"), "dynamic=False"),
    ],
    sizes.automatic: [
        Program(program("return x.cumsum(0)", ones(2, 3, 4, 5), "dynamic=False"), 'backend="eager")', graphs=2),
        Program(
            looped("net = torch.nn.GELU()", "map(torch.ones, [(2, n) for n in range(2, 12)])", ", dynamic=False"),
            "backend='eager')",
            graphs=2,
        ),
    ],
    sizes.marks: [
        Program(program("return x + 1", ones(2, 3, 4)), "call_marked(compiled, torch.ones(2))"),
        Program(
            "compiled = torch.compile(lambda x: x.sum(0), backend='eager')\nresults = []\nfor n in (2, 3, 4):\n"
            "    rows = torch.ones(5, n)\n    results.append(compiled(rows))\n",
            "    torch._dynamo.maybe_mark_dynamic(rows, 1)\n    results",
        ),
    ],
    sizes.other_marks: [
        Program(marked("return x + y", "torch._dynamo.mark_dynamic(a, 0)"), "torch._dynamo.mark_dynamic(b, 0)"),
        Program(
            marked("return x.view(2, 4) * y.sum()", "torch._dynamo.mark_dynamic(a, 0)"), "maybe_mark_dynamic(a, 0)"
        ),
        Program(
            marked("return x + torch.ones(32)[: len(x)]", "torch._dynamo.mark_dynamic(a, 0, min=4, max=64)"),
            "min=4, max=32)",
        ),
    ],
    candidates.inner_models: [
        *(
            Program(BLOCK + STACK.format(name, layers, stop), f"for block in compiled.{name}:", graphs=1)
            for name, layers, stop in (
                ("layers", "ModuleList([Block(3, 3), Block(3, 3)])", "torch._dynamo.graph_break()"),
                ("steps", "Sequential(Block(3, 3), Block(3, 3), Block(3, 3))", "if x.sum() > 99: break"),
            )
        ),
        Program(STEP.format("@torch.compile(backend='eager')\n", ""), "net.compile(backend='eager')\nfor"),
        Program(STEP.format("", "step = torch.compile(step, backend='eager')\n"), "]\nnet.compile(backend='eager')"),
        Program(
            f"{NET}class Task(torch.nn.Module):\n    def forward(self, x):\n        y = self.net(x)\n"
            "        gc.collect(0)\n        return y\ntask = Task()\ntask.net = net\n"
            "compiled = torch.compile(task, backend='eager')\nresults = [compiled(torch.ones(3))]\n",
            "compiled = task\ncompiled.net.compile(backend='eager')",
        ),
    ],
    first_call.eager_first_call: [
        Program(
            program(body, "torch.ones(3)\ntorch.zeros(3)", above="import threading\nkept, lock = {}, threading.Lock()"),
            "call_eagerly_first(compiled, torch.ones(3))",
        )
        for body in (
            "if 'mask' not in kept:\n    kept['mask'] = torch.arange(3)\nreturn x * kept['mask']",
            "if not kept:\n    with lock:\n        kept['scale'] = 2\nreturn x * kept['scale']",
        )
    ],
    structure.same_mode: [
        Program(
            program("return layer(x)", above=LAYER).replace(
                "results.append(compiled(torch.ones(3)))\n",
                f"x = torch.ones(3)\n{first}\nwith torch.{mode}():\n    results.append(compiled(x))\n",
            ),
            f"with torch.{mode}():\n    compiled(x)",
        )
        for first, mode in (("compiled(x)", "no_grad"), ("with torch.no_grad():\n    compiled(x)", "inference_mode"))
    ],
    structure.without_autograd: [
        Program(
            program(body, "x", backend='"aot_eager"', above=f"x = {LEAF}", below=SECOND.format(loss)), 'backend="eager"'
        )
        for body, loss in (("return x.sin() * x", "sum()"), ("return (x * 2).tanh()", "square().mean()"))
    ],
    arguments.causal_hints: [
        Program(transformer(ENCODER, "return net(x * 2, mask).sum(0)"), "net(x * 2, mask, is_causal=True)"),
        Program(
            transformer(
                "Transformer(4, 2, 1, 1, 4, 0.0)",
                "return net(x, x, src_mask=mask.flip(0), tgt_mask=mask)",
                "fullgraph=True",
                parameters="x, mask=None",
            ),
            "src_is_causal=False, tgt_is_causal=mask is not None)",
        ),
        Program(
            transformer(ENCODER, "pass").replace("torch.compile(step", "torch.compile(net"), "CAUSAL, is_causal=True)"
        ),
    ],
    arguments.stated_sizes: [
        Program(
            program(body, f"torch.randn(3, 3), torch.tensor({given})", above=above, parameters="x, ids"),
            shows,
        )
        for body, given, above, shows in (
            (
                "hot = one_hot(ids).float()\nreturn (hot * x.log_softmax(1)).sum()",
                "[2, 0, 1]",
                "from torch.nn.functional import one_hot",
                "one_hot(ids, num_classes=x.size(-1))",
            ),
            ("return x + x.repeat_interleave(ids, dim=0)", "[2, 0, 1]", "", "dim=0, output_size=x.size(0))"),
        )
    ],
    arguments.unasked_results: [
        Program(
            refused(
                "name == 'multi_head_attention_forward' and node.kwargs['need_weights']",
                "return attention(x, x, x)[0] + x",
                calls="torch.randn(3, 4)",
                above="attention = torch.nn.MultiheadAttention(4, 2)",
            ),
            "attention(x, x, x, need_weights=False)[0]",
        ),
        Program(
            refused(
                "'with_indices' in name or node.kwargs.get('return_indices')",
                "peaks, _ = torch.nn.functional.max_pool1d(x, 2, return_indices=True)\nreturn peaks * 2",
                calls="torch.randn(3, 4)",
            ),
            "peaks = torch.nn.functional.max_pool1d(x, 2)",
        ),
    ],
    kernels.copied_results: [
        Program(
            program("return torch.ops.held.op(x + 1) * 2", backend='"aot_eager"', above=f"{above}{NO_ALIASES}"), shows
        )
        for above, shows in [
            (defined("x.view_as(x)"), "x.view_as(x).clone()"),
            (defined("x.detach() if x.dim() else x"), "else x).clone()"),
        ]
    ],
    kernels.real_dtype: [
        Program(
            program(f"y = {call}(x)\nreturn y + y.is_floating_point()", backend='"aot_eager"', above=above),
            shows,
            is_wrong=True,
        )
        for call, above, shows in [
            ("torch.ops.held.op", defined("x.long()"), "torch.empty_like(x).to(torch.int64)"),
            ("own", decorated("rounding", "x.int()"), "x.new_empty(x.shape).to(torch.int32)"),
        ]
    ],
    declarations.declared_writes: [
        Program(
            program("y = x + 1\nhalve(y)\nreturn y * 2", backend='"aot_eager"', above=HALVING),
            "mutates_args=('rows',)",
            is_wrong=True,
        ),
        Program(
            program("y = x.cos()\ntorch.ops.kept.fill(x, y)\nreturn y.sum()", backend='"aot_eager"', above=FILLING),
            "fill(Tensor values, Tensor(a!) out) -> ()",
            is_wrong=True,
        ),
    ],
    arguments.detached_result: [
        Program(
            program(body, "x", backend='"aot_eager"', above=ZEROS, below=FIRST_ONLY),
            shows,
            is_wrong=True,
        )
        for body, shows in (
            ("length = x.square().sum().sqrt()\nreturn x.sum(), length", "sqrt().detach()"),
            ("return (x + 1).mean(), -x.log()", "(-x.log()).detach()"),
        )
    ],
}


def planted(name, body):
    """A program in which a function of Inductor's raises an error."""
    above = f"from unittest import mock\nfrom torch._inductor.fx_passes import joint_graph, post_grad\n{name}.start()"
    return program(body, backend='"inductor"', above=above)


BFLOAT = "torch.randn(8, 64, dtype=torch.bfloat16)"
TURNED = "x.t().contiguous().t()"
OF_INDUCTOR = {
    kernels.plain_layout: [
        Program(
            program(f"return {call}(x).cos()", "torch.ones(3, 4)", backend='"inductor"', above=above),
            ".t().contiguous()\n",
        )
        for call, above in [("torch.ops.held.op", defined(TURNED)), ("own", decorated("turning", TURNED))]
    ],
    settings.kept_casts: [
        Program(program(body, "torch.randn(64)", backend='"inductor"'), "emulate_precision_casts = True", is_wrong=True)
        for body in ("return x - x.bfloat16().float()", "y = x * 3\nreturn (y.half().float() - y).abs().mean()")
    ],
    settings.casts_in_low_precision: [
        Program(program(body, BFLOAT, backend='"inductor"'), "emulate_precision_casts = True", is_wrong=True)
        for body in (
            "y = x / 11.3\nbest = y == y.amax(-1, keepdim=True)\nreturn best / best.sum(-1, keepdim=True)",
            "y = x * 0.3\nlow = (y <= y.amin(1, keepdim=True)) & (y >= y.amin(1, keepdim=True))\nreturn 1 / low.sum(1)",
        )
    ],
    settings.without_inductor_part: [
        Program(
            planted("mock.patch.object(post_grad.pass_patterns[0], 'apply', lambda graph: 1 / 0)", "return x.cos()"),
            "pattern_matcher = False",
        ),
        Program(
            planted(
                "def constant_folding(graph):\n    raise KeyError\n"
                "mock.patch.object(joint_graph, 'constant_fold_uniform_value', constant_folding)",
                "return x + torch.ones(3)",
            ),
            "joint_graph_constant_folding = False",
        ),
    ],
}
"""These take seconds to compile."""
ASSUMING = (candidates.stated_conditions, arguments.causal_hints, arguments.stated_sizes, arguments.detached_result)
COMMENT = re.compile(r" *(# note \d+)")


@pytest.fixture(autouse=True)
def restored_settings(no_disk_cache):
    with settings_restored():
        yield
    mock.patch.stopall()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextlib.contextmanager
def settings_restored():
    saved = [(config, config.get_config_copy()) for config in CONFIGS]
    try:
        yield
    finally:
        for config, values in saved:
            for name in (name for name, value in config.get_config_copy().items() if value != values[name]):
                setattr(config, name, values[name])


def with_comments(text):
    return "".join(f"{line}  # note {at}\n" if line else "\n" for at, line in enumerate(text.split("\n")))


def cases(script, text, check=False):
    with settings_restored():
        torch.manual_seed(0)
        found = recorded(script, text, check=check).run
        eager, survey = surveyed(script)
    texts = {**found.files, str(script): script.read_text()}
    return eager, [Case(found, finding, found.calls, texts, survey) for finding in found.findings]


def outcome(script, case, change, eager):
    """torch's count of graphs and breaks with a change. An error if the program fails, or its results are others."""
    script.write_text(made_up.text_with(case, change))
    torch._dynamo.reset()
    (counters := torch._dynamo.utils.counters).clear()
    try:
        with settings_restored():
            torch.testing.assert_close(run(script), eager)
    except Exception as error:
        return error
    return counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())


def every(programs, *marks):
    return [
        pytest.param(cure, found, id=f"{name_of(cure)} {at}", marks=marks)
        for cure in programs
        for at, found in enumerate(programs[cure])
    ]


@pytest.mark.parametrize(("cure", "found"), [*every(PROGRAMS), *every(OF_INDUCTOR, pytest.mark.slow)])
def test_torch_confirms_that_a_cure_ends_its_finding(cure, found, script):
    eager, all_cases = cases(script, with_comments(found.text), found.is_wrong)
    case = next((case for case in all_cases if any(cure(case))), None)
    assert case, [other.finding.title for other in all_cases]
    assert cure in (*candidates.BY_CAUSE.get(case.cause, ()), *candidates.BY_KIND[case.finding.kind])
    tried = {}

    def works(change):
        tried[change] = outcome(script, case, change, eager)
        return FixResult(tried[change] == (found.graphs, found.breaks))

    def is_expected(change):
        return found.shows in COMMENT.sub("", made_up.text_with(case, change))

    offers = list(cure(case))
    if isinstance(offers[0], Change):
        change = next((offer for offer in offers if is_expected(offer) and works(offer)), None)
    else:
        change = offers[0].search(works)
    assert change, [(offer.code, result) for offer, result in tried.items()] or offers
    assert is_expected(change)
    assert COMMENT.findall(made_up.text_with(case, change)) == COMMENT.findall(case.texts[str(script)])
    assert bool(change.assumes) == (cure in ASSUMING or "max=" in found.shows)


@pytest.mark.parametrize(
    ("body", "stage", "facts", "expected"),
    [
        ("return x - x.half().float()", "lowering", {"cause": "dropped_casts"}, "emulate_precision_casts = True"),
        ("return x.to(torch.float8_e5m2).float()", "lowering", {"cause": "dropped_casts"}, "emulate_precision_casts"),
        ("return x.bfloat16() / 3 == 1", "codegen", {}, "emulate_precision_casts = True"),
        ("return (x.half() * 3).floor()", "lowering", {}, "emulate_precision_casts = True"),
        ("return x.flip(0)", "codegen", {}, "cpp.simdlen = 1"),
        ("return x.cos()", "lowering", {"traceback": 'File "fx_passes/post_grad.py"'}, "pattern_matcher = False"),
        ("return x.sin()", "lowering", {"cache": "hit"}, "enable_autograd_cache = False"),
        ("return x.sum()", "runtime", {"cache": "hit", "traceback": "KeyError"}, "enable_autograd_cache = False"),
    ],
)
def test_a_fault_of_inductors_gets_the_setting_for_it_and_not_all_of_them(body, stage, facts, expected, script):
    _, (case,) = cases(script, with_comments(refused("True", body)))
    failure = Failure("", "error" if "traceback" in facts else "wrong_result", traceback=facts.get("traceback"))
    run = replace(
        case.run,
        options={},
        calls=tuple(replace(call, failure=None) for call in case.calls),
        compiles=(replace(case.compile, failure=failure, cache=facts.get("cache")),),
    )
    finding = replace(case.finding, kind=failure.kind, stage=stage, cause=facts.get("cause"))
    case = replace(case, run=run, finding=finding, survey=replace(case.survey, options={"backend": "inductor"}))

    changes = [change for change in offered(case) if change.setup and not change.loss.is_workaround]
    assert expected in (text := made_up.text_with(case, changes[0]))
    assert text.count("# note") == case.texts[str(script)].count("# note")
    assert len(changes) <= 2


def test_every_cure_in_the_table_has_its_programs():
    table = {cure for row in (*candidates.BY_CAUSE.values(), *candidates.BY_KIND.values()) for cure in row}
    tested = {cure for cure, found in (PROGRAMS | OF_INDUCTOR | test_cures.PROGRAMS).items() if len(set(found)) >= 2}
    assert table - tested == {settings.without_disk_cache, candidates.contiguous_inputs}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("if x.sum() > 0:\n    return x\nreturn -x", "branch_on_tensor"),
        ("print(x)\nreturn -x", "print_call"),
        ("warnings.warn('late')\nreturn -x", "warning_call"),
        ("log.info('step')\nreturn -x", "logger_call"),
        ("return torch.nn.functional.one_hot(x.long())", "size_from_data"),
    ],
)
@pytest.mark.parametrize("options", ["", "fullgraph=True"])
def test_a_break_and_its_error_have_one_cause_also_in_a_file_without_causes(body, cause, options, script):
    above = "import logging, warnings\nlog = logging.getLogger('job')"
    _, (case, *_) = cases(script, program(body, options=options, above=above))
    assert case.finding.cause == replace(case, finding=replace(case.finding, cause=None)).cause == cause


def test_workarounds_come_last_and_say_what_they_cost(script):
    body = "for _ in range(2):\n    x = x / float(x.max()) if x.sum() > 0 else x\nreturn x"
    _, (case,) = cases(script, program(body, options="fullgraph=True"))
    found = candidates.candidates(case)
    assert [candidate.loss.is_workaround for candidate in found] == sorted(it.loss.is_workaround for it in found)
    [cost] = [change.cost for change in settings.without_fullgraph(case)]
    assert "in a loop, all of its function runs in eager mode, unfused" in cost

    _, (*_, case) = cases(script, PROGRAMS[settings.higher_limit][1].text)
    assert candidates.candidates(case)[-1].loss is Loss.A_HIGHER_LIMIT


@pytest.mark.parametrize(
    "body",
    [
        "y, weights = attention(x, x, x)\nreturn y @ weights",
        "y, _ = attention(x, x, x, need_weights=True)\nreturn y + _.sum()",
        "return attention(x, x, x)[1]",
    ],
)
def test_a_result_that_is_read_is_still_asked_for(body, script):
    text = refused("True", body, calls="torch.randn(4, 4)", above="attention = torch.nn.MultiheadAttention(4, 2)")
    _, (case,) = cases(script, text)
    assert case.blamed
    assert list(arguments.unasked_results(case)) == []


@pytest.mark.parametrize(("options", "is_offered"), [("", False), ("fullgraph=True", True)])
def test_no_limit_is_raised_for_a_schedule_unless_it_ends_the_program(options, is_offered, script):
    calls = "\n".join(f"torch.ones(3), {1 - step / 16}" for step in range(12))
    _, found = cases(
        script, program("return x + math.erf(noise)", calls, options, above="import math", parameters="x, noise")
    )
    [case] = [case for case in found if case.finding.kind == "recompile_limit"]

    assert bool(list(settings.higher_limit(case))) == is_offered
