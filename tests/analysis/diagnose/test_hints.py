"""Each hint is followed, and torch is asked whether the fault is gone.

A scenario makes its calls as the user first wrote them, or with `followed` as the hint says. What it does before it
calls `record` is a warm-up.
"""

# torch.compile treats a function of torch's differently from a lambda that calls it.
# ruff: noqa: PLW0108

import contextlib
import copy
import functools
import pickle
import re
import types

import pytest
import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch._dynamo import config
from torch._dynamo.utils import counters
from torch.fx.experimental import _config as shape_config
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode
from transformers.pipelines.pt_utils import PipelineDataset

import compdbg
from compdbg.analysis.diagnose import breaks, failure_rules, guard_rules
from compdbg.compilers.pytorch.record.errors import backward_errors
from tests.models.architectures import build
from tests.support import needs_all_hooks, torch_is

pytestmark = needs_all_hooks
eager = functools.partial(torch.compile, backend="eager")
aot = functools.partial(torch.compile, backend="aot_eager")
ones, mark = torch.ones, torch._dynamo.mark_dynamic
SCENARIOS = {}


def follows(module, name):
    def register(scenario):
        SCENARIOS[module, name] = scenario
        return scenario

    return register


guard, failure = functools.partial(follows, guard_rules), functools.partial(follows, failure_rules)
backward, graph_break = functools.partial(follows, backward_errors), functools.partial(follows, breaks)


def calls(function, *series):
    for arguments in zip(*series, strict=True):
        function(*arguments)


def arguments(name, function, first, then, **options):
    """The hint is about what is passed: the values in `then` in place of those in `first`."""
    guard(name)(lambda followed, _: calls(eager(function, **options), then if followed else first))


def setting(owner, followed, **values):
    return owner.patch(**values) if followed else contextlib.nullcontext()


class Plain:
    scale = 2


class Other:
    scale = 2


def new_class():
    return type("Layer", (), {"scale": 2})()


def new_function():
    scope = {}
    exec("def double(x): return x * 2", scope)
    return scope["double"]


X, DOUBLE = ones(2), new_function()
arguments("a class made anew", lambda it: X * it.scale, [new_class(), new_class()], [Plain(), Plain()])
arguments("another type", lambda it: X * it.scale, [Plain(), Other()], [Plain(), Plain()])
arguments("another object", lambda it: it(X), [DOUBLE, new_function()], [DOUBLE, DOUBLE])
arguments("other strides", torch.sin, [ones(2, 3), ones(3, 2).T], [ones(2, 3), ones(3, 2).T.contiguous()])
arguments("another length", sum, [[X, X + 1], [X]], [[X, X + 1], [X, X * 0]])
arguments("another sort of tensor", torch.sin, [X, X.double()], [X, X.double().float()])
arguments("another sort of dispatch", torch.sin, [X, TwoTensor(X, X + 1)], [X, X + 1])
arguments("other keys", lambda it: sum(it.values()), [{"a": X}, {"b": X}], [{"a": X}, {"a": X + 1}])
arguments("a key comes or goes", lambda it: X + ("a" in it), [{}, {"a": 1}], [{"a": 0}, {"a": 1}])
arguments("None in some calls", lambda it: X + 1 if it is None else X + it, [None, ones(2)], [X * 0, ones(2)])
arguments("other aliasing", lambda it: it[0] * it[1], [(X, X), (X, X + 1)], [(X, X.clone()), (X, X + 1)])
arguments(
    "another number",
    lambda it: X * it.step,
    *([types.SimpleNamespace(step=kind(n)) for n in (1, 2)] for kind in (complex, torch.tensor)),
)
arguments(
    "a float", lambda it: X.clamp(max=it), [0.5, 0.6, 0.7], list(map(torch.tensor, (0.5, 0.6, 0.7))), dynamic=False
)
arguments(
    "an attribute comes or goes",
    lambda it: X + hasattr(it, "seen"),
    [types.SimpleNamespace(), types.SimpleNamespace(seen=1)],
    [types.SimpleNamespace(seen=None), types.SimpleNamespace(seen=None)],
)


@guard("a guarded object was freed")
def _(followed, record):
    class Descent(torch.optim.Optimizer):
        def step(self):
            self.state[weight]["last"].copy_(weight.grad)

    weight = nn.Parameter(ones(2))
    optimizer = Descent([weight], {})
    optimizer.state[weight]["last"], weight.grad = ones(2), ones(2)
    step = eager(optimizer.step)
    for _ in range(3):
        weight.grad = weight.grad.copy_(X) if followed else ones(2)
        step()


@guard("the size of a parameter or a buffer")
def _(followed, record):
    with setting(config, followed, force_parameter_static_shapes=False):
        calls(eager(lambda weight: weight * 2), [nn.Parameter(ones(size)) for size in (2, 3, 4, 5)])


def test_a_buffer_that_grows_gets_the_hint_that_works():
    def scenario(followed, record):
        holder = nn.Module()
        compiled = eager(lambda: holder.seen.sum())
        with setting(
            config, followed, force_parameter_static_shapes=False, force_nn_module_property_static_shapes=False
        ):
            for size in (2, 3, 4, 5):
                holder.register_buffer("seen", ones(size))
                compiled()

    findings, _, before = played(scenario, followed=False)
    assert "force_parameter_static_shapes = False" in findings[0].hints[0]
    assert (before, played(scenario, followed=True)[2]) == (4, 2)


@guard("an index into a list, or a key of a dict")
def _(followed, record):
    slots, layer = [ones(2) for _ in range(4)], nn.Identity()
    compiled = eager(torch.sin if followed else lambda: slots[layer.position].sin())
    for layer.position in range(4):
        compiled(slots[layer.position]) if followed else compiled()


def scheduled(rate, make_scheduler):
    weight = nn.Parameter(ones(2))
    weight.grad = ones(2)
    optimizer = torch.optim.Adam([weight], lr=rate)
    scheduler, step = make_scheduler(optimizer), eager(lambda: optimizer.step())
    for _ in range(4):
        step()
        scheduler.step()


@guard("a scheduled learning rate")
def _(followed, record):
    scheduled(torch.tensor(0.1) if followed else 0.1, lambda it: torch.optim.lr_scheduler.ExponentialLR(it, 0.9))


@guard("a scheduled momentum")
def _(followed, record):
    cycle = functools.partial(torch.optim.lr_scheduler.CyclicLR, base_lr=0.1, max_lr=0.2, cycle_momentum=not followed)
    scheduled(torch.tensor(0.1), cycle)


@guard("other keywords")
def _(followed, record):
    compiled = eager(lambda **terms: X + sum(terms.values()))
    compiled(scale=1, **({"shift": 0} if followed else {}))
    compiled(scale=1, shift=0)


@guard("a counter")
def _(followed, record):
    class Counting(nn.Module):
        def forward(self, x):
            self.steps += 1
            return x / self.steps

    model = Counting()
    model.steps = torch.tensor(0) if followed else 0
    calls(eager(model), [X] * 3)


@guard("a static size")
def _(followed, record):
    with config.patch(automatic_dynamic_shapes=False):
        calls(eager(torch.sin, dynamic=followed or None), [ones(2), ones(3), ones(4)])


@guard("0/1 specialization")
def _(followed, record):
    batches = [ones(4), ones(1)]
    for batch in batches if followed else ():
        torch._dynamo.decorators.mark_unbacked(batch, 0)
    calls(eager(lambda x: x * 2, dynamic=True), batches)


@guard("duck sizing")
def _(followed, record):
    with setting(shape_config, followed, use_duck_shape=False):
        calls(eager(torch.sin, dynamic=True), [ones(3, 3), ones(3, 4)])


@guard("a pinned size")
def _(followed, record):
    rows = (lambda x: x.sum(0)) if followed else lambda x: sum(x[at] for at in range(len(x)))
    calls(eager(rows), [ones(size) for size in (2, 3, 4, 5)])


@guard("a branch on a size")
def _(followed, record):
    compiled, sizes = eager(lambda x: x + 1 if len(x) > 4 else x - 1, dynamic=True), [ones(3), ones(7)]
    calls(compiled, sizes if followed else [])
    record()
    calls(compiled, sizes)


@guard("another string or flag")
def _(followed, record):
    compiled = eager(lambda mode: X + (mode == "sum"))
    calls(compiled, ["sum", "mean"] if followed else [])
    record()
    calls(compiled, ["sum", "mean"])


@guard("inference mode")
def _(followed, record):
    compiled = eager(lambda x: x + 1)
    for mode in (torch.no_grad if followed else torch.inference_mode, torch.no_grad):
        mode()(compiled)(X)


@guard("another mode")
def _(followed, record):
    compiled = eager(lambda x: x + 1)
    for on in (followed, True):
        torch.autocast("cpu", enabled=on)(compiled)(X)


@guard("a growing container")
def _(followed, record):
    history = []
    compiled = eager(torch.sin if followed else lambda x: history.append(x.sin()))
    for _ in range(4):
        history += [result] if (result := compiled(X)) is not None else []


@guard("an iterator has moved on")
def _(followed, record):
    items, compiled = iter((X, X + 1, X + 2)), eager(torch.sin if followed else lambda it: next(it).sin())
    for _ in range(2):
        compiled(next(items) if followed else items)


@guard("other metadata")
def _(followed, record):
    class Scaled(TwoTensor):
        def __tensor_flatten__(self):
            return ["a", "b"], getattr(self, "factor", 1)

        @staticmethod
        def __tensor_unflatten__(inner, factor, size, stride):
            scaled = Scaled(inner["a"], inner["b"], size, stride)
            scaled.factor = factor
            return scaled

    compiled = eager(lambda x: x.sin())
    for factor in (1, 2):
        scaled = Scaled(X * factor, X * factor)
        scaled.factor = 1 if followed else factor
        compiled(scaled)


@guard("another transform")
def _(followed, record):
    def wave(x):
        return x.sin()

    def both(function, x):
        return torch.vmap(function)(x) + torch.vmap(function, randomness="same")(x)

    eager(both)(wave, ones(3, 2)) if followed else both(eager(wave), ones(3, 2))


@guard("a tensor that starts to need a gradient")
def _(followed, record):
    cell, state = eager(nn.Linear(2, 2)), X
    for _ in range(3):
        state = cell(state).detach() if followed else cell(state)


@graph_break("a branch on data")
def _(followed, record):
    eager((lambda x: torch.where(x.sum() > 0, x, -x)) if followed else lambda x: x if x.sum() > 0 else -x)(X)


@graph_break("a transformer that is not told what its mask is")
def _(followed, record):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 1, enable_nested_tensor=False)
    eager(encoder)(ones(3, 1, 4), nn.Transformer.generate_square_subsequent_mask(3), is_causal=followed or None)


@failure("a transformer that is not told what its mask is")
def _(followed, record):
    decoder, x = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 4), 1), ones(3, 1, 4)
    eager(decoder, fullgraph=True)(x, x, torch.zeros(3, 3), tgt_is_causal=False if followed else None)


@graph_break("a line of a library's")
def _(followed, record):
    model = build("jetmoe")
    eager(model.norm)(ones(2, 32)) if followed else eager(model.layers[0].mlp)(ones(1, 2, 32))


def marked(size, **bounds):
    tensor = ones(size)
    mark(tensor, 0, **bounds)
    return tensor


@failure("a marked size made a constant")
def _(followed, record):
    rows = ones(3)
    (torch._dynamo.maybe_mark_dynamic if followed else mark)(rows, 0)
    eager(lambda x: x + ones(3))(rows)


@failure("a marked size narrowed in a library")
def _(followed, record):
    rows = ones(3)
    (torch._dynamo.maybe_mark_dynamic if followed else mark)(rows, 0)
    eager(transformers.pytorch_utils.Conv1D(2, 3))(rows)


@failure("a marked size given a bound")
def _(followed, record):
    eager(lambda x: x + 1 if len(x) < 9 else x)(marked(3, min=2, max=8 if followed else 99))


@failure("a compile that the stance forbids")
def _(followed, record):
    compiled = eager(lambda x: x + 1)
    calls(compiled, [ones(4), ones(5), *([ones(1)] if followed else [])])
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(ones(1))


@failure("a result changed in place")
def _(followed, record):
    result = aot(lambda x: (x * 2).unsqueeze_(0))(ones(2, requires_grad=True))
    (result.clone() if followed else result).mul_(2)


@failure("a graph that is kept")
def _(followed, record):
    with setting(torch._functorch.config, followed, donated_buffer=False):
        model = torch.compile(nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)))
        for keep in (False, True):
            model(ones(3, 2)).sum().backward(retain_graph=keep)


@failure("an op that cannot be traced")
def _(followed, record):
    twice = torch.library.custom_op("hints::twice", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor")
    if followed:
        twice.register_fake(torch.empty_like)
    eager(lambda x: twice(x), fullgraph=True)(X)


@failure("a function that cond or while_loop cannot take")
def _(followed, record):
    keep = (lambda x: x.clone()) if followed else lambda x: x
    aot(lambda x: torch.cond(x.sum() > 0, keep, lambda x: -x, (x,)), fullgraph=True)(X)


@failure("an op that tracing refuses")
def _(followed, record):
    def measure(x):
        return torch.abs(x, out=torch.empty(2, dtype=torch.float64))

    line = torch.compiler.disable(measure) if followed else measure
    eager(lambda x: line(x))(X.to(torch.complex64))


@failure("a branch on data")
def _(followed, record):
    choose = (lambda x: torch.where(x.sum() > 0, x, -x)) if followed else lambda x: x if x.sum() > 0 else -x
    eager(choose, fullgraph=True)(X)


@failure("an integer from data")
def _(followed, record):
    def repeat(x, count):
        return x * count if followed else sum(x for _ in range(count.sum().item()))

    eager(repeat, fullgraph=True)(X, torch.tensor([1, 2]))


@failure("a size from data")
def _(followed, record):
    def largest(x, count):
        number = count.sum().item()
        if followed:
            torch._check(number > 1)
        return x + 1 if number > 1 else x

    eager(largest, fullgraph=True)(X, torch.tensor([1, 2]))


@failure("a deferred assertion")
def _(followed, record):
    def weigh(x, keep):
        return x * keep - x * ~keep if followed else x[keep] - x[~keep]

    torch.compile(weigh, fullgraph=True)(ones(3), torch.tensor([True, False, False]))


@failure("a meta kernel that predicts other strides")
def _(followed, record):
    turn = torch.library.custom_op("hints::turn", lambda x: x.T * 2, mutates_args=(), schema="(Tensor x) -> Tensor")
    turn.register_fake(lambda x: x.T * 2 if followed else x.new_empty(x.T.shape))
    torch.compile(lambda x: turn(x))(ones(2, 3))


@backward("a gradient of another class")
def _(followed, record):
    weight = TwoTensor(ones(2), ones(2)).requires_grad_()
    pair = TwoTensor(ones(2), ones(2))
    if followed:
        aot(lambda it: it * 2 * pair)(weight).sum().backward()
    else:
        (aot(lambda it: it * 2)(ones(2, requires_grad=True)) * pair).sum().backward()


@failure("symbolic sizes take part")
def _(followed, record):
    enlarge = nn.Upsample(scale_factor=2.0, mode="area")
    torch.compile(lambda x: enlarge(x), dynamic=not followed)(ones(1, 3, 15, 19))


@failure("one line, after tracing")
def _(followed, record):
    def floor(x):
        return x.cummin(-3).values

    line = torch.compiler.disable(floor) if followed else floor
    torch.compile(lambda x: line(x))(ones(0))


@graph_break("DDP or FSDP, round a module that is never traced")
def _(followed, record):
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        model, wrap = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), nn.parallel.DistributedDataParallel
        (wrap(eager(model)) if followed else eager(wrap(model)))(ones(2, 3))
    finally:
        dist.destroy_process_group()
    assert counters["stats"]["unique_graphs"] == followed


@backward("an input changed in place")
def _(followed, record):
    batch = ones(3)
    loss = aot(lambda x, weight: (x * weight).sum())(batch.clone() if followed else batch, ones(1, requires_grad=True))
    batch.zero_()
    loss.backward()


@backward("a sparse gradient")
def _(followed, record):
    table = aot(lambda weight: weight * 2)(ones(3, 2, requires_grad=True))
    nn.functional.embedding(torch.tensor([1]), table, sparse=not followed).sum().backward()


@backward("a second backward pass")
def _(followed, record):
    losses = aot(lambda x, y: (x.exp().sum(), y.exp().sum()))(ones(2, requires_grad=True), ones(3, requires_grad=True))
    for loss in [sum(losses)] if followed else losses:
        loss.backward()


@backward("a double backward pass")
def _(followed, record):
    x = ones(2, requires_grad=True)
    (slope,) = torch.autograd.grad((eager if followed else aot)(lambda x: (x**3).sum())(x), x, create_graph=True)
    slope.sum().backward()


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 3)

    def forward(self, x):
        return self.inner(x)


class Stepper(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.inner = nn.Linear(3, 3)

    def forward(self, x):
        return super().forward(x) + 1

    def twice(self, x):
        return self(self(x))

    def inside(self, x):
        return self.inner(x)


@failure("a checkpoint's keys")
def _(followed, record):
    trained = Stepper()
    trained = (trained.compile(backend="eager") or trained) if followed else eager(trained)
    Stepper().load_state_dict(trained.state_dict())


@guard("a view of another tensor")
def _(followed, record):
    given = [ones(8)[:8], ones(8)[:4], ones(3)]
    calls(eager(lambda x: x * 2, dynamic=True), [each.clone() for each in given] if followed else given)


@failure("another module of its class")
def _(followed, record):
    model = Stepper()
    average = copy.deepcopy(model)
    (average if followed else model).compile(backend="eager")
    average(ones(3))
    assert counters["stats"]["unique_graphs"]


@failure("a hook that came late")
def _(followed, record):
    model, ran = Holder(), []
    with setting(config, followed, skip_nnmodule_hook_guards=False):
        compiled = eager(model)
        compiled(ones(3))
        model.inner.register_forward_hook(lambda *_: ran.append(1))
        compiled(ones(3))
    assert ran


@failure("an op that returns its input")
def _(followed, record):
    @torch.library.custom_op("hints::first_rows", mutates_args=())
    def first_rows(x: torch.Tensor) -> torch.Tensor:
        return x[:1].clone() if followed else x[:1]

    first_rows.register_fake(lambda x: x.new_empty(1))
    aot(lambda x: first_rows(x) + 1)(ones(3))


@failure("names that match nothing")
def _(followed, record):
    model = nn.Linear(2, 2)
    kept = dict(model.named_parameters())
    model = (model.compile(backend="eager") or model) if followed else eager(model)
    assert [kept[name] for name, _ in model.named_parameters()]


@failure("a call of the plain object")
def _(followed, record):
    plain = Stepper()
    fast = eager(plain)
    (fast if followed else plain)(ones(3))
    assert counters["stats"]["unique_graphs"] == followed


@failure("a library's call of the plain module")
def _(followed, record):
    module = Stepper()
    module.compile(backend="eager") if followed else eager(module)
    PipelineDataset([ones(3)], module, {})[0]
    assert counters["stats"]["unique_graphs"] == followed


@failure("a method that calls the plain module")
def _(followed, record):
    module = Stepper()
    if followed:
        module.forward = eager(module.forward)
    (module if followed else eager(module)).twice(ones(3))
    assert bool(counters["stats"]["unique_graphs"]) == followed


@failure("a method that never calls the module")
def _(followed, record):
    module = Stepper()
    (eager(module.inside) if followed else eager(module).inside)(ones(3))
    assert counters["stats"]["unique_graphs"] == followed


@failure("compiling is switched off")
def _(followed, record):
    with torch.compiler.set_stance("default" if followed else "force_eager"):
        eager(lambda x: x + 1)(X)
    assert counters["stats"]["unique_graphs"] == followed


@failure("a dispatch mode")
def _(followed, record):
    module = Stepper()
    fast = eager(module)
    with FlopCounterMode(display=False):
        (module if followed else fast)(ones(3))
    fast(ones(3))
    assert counters["stats"]["unique_graphs"] == followed


@failure("a copy that runs its original")
def _(followed, record):
    module = Stepper()
    other = copy.deepcopy(module)
    for each in (module, other):
        each.forward = eager(each.forward)
    other = other if followed else copy.deepcopy(module)
    nn.init.zeros_(other.weight)
    assert torch.equal(other(ones(3)), module(ones(3))) != followed


@failure("a pickled function")
def _(followed, record):
    sent = pickle.loads(pickle.dumps(nn.functional.relu if followed else eager(nn.functional.relu)))
    eager(sent)(X)


@failure("another tracer")
def _(followed, record):
    module = Stepper()
    torch.fx.symbolic_trace(module if followed else eager(module))


@failure("an array under inference mode")
def _(followed, record):
    with torch.inference_mode():
        eager(lambda frame: torch.as_tensor(frame) / 255)(X if followed else X.numpy())


@failure("a result of an unknown class")
def _(followed, record):
    class Keeping(nn.Module):
        def forward(self, x):
            return {"keys": x + 1} if followed else types.SimpleNamespace(keys=x + 1)

    torch.export.export(Keeping(), (X,))


@backward("a backward pass under a transform")
def _(followed, record):
    x = ones(3, requires_grad=True)
    if followed:
        torch.compile(torch.func.jacrev(lambda x: x.sin()))(x.detach())
    else:
        result = torch.compile(lambda x: x.sin())(x)
        torch.vmap(lambda row: torch.autograd.grad(result, x, row)[0])(torch.eye(3))


@guard("a size that an option keeps static")
def _(followed, record):
    calls(eager(lambda x: x + 1, dynamic=None if followed else False), [ones(size) for size in range(2, 6)])


@failure("a fake kernel that predicts other sizes")
def _(followed, record):
    first = torch.library.custom_op("hints::first", lambda x: x[:1] + 1, mutates_args=(), schema="(Tensor x) -> Tensor")
    first.register_fake(lambda x: torch.empty_like(x[:1] if followed else x))
    torch.compile(lambda x: first(x).cos())(ones(3))


@graph_break("a bound method of a tensor")
def _(followed, record):
    eager(lambda x: x.add(1))(X) if followed else eager(lambda add: add(X) + 1)(X.add)


@failure("a region that is compiled once")
def _(followed, record):
    @torch.library.custom_op("hints::gather_into", mutates_args=["total"])
    def gather_into(total: torch.Tensor) -> None:
        total += 1

    def layer(total):
        gather_into(total)
        return total * 2

    layer = layer if followed else torch.compiler.nested_compile_region(layer)
    with torch.no_grad():
        aot(lambda x: layer(layer(x) + x), fullgraph=True)(ones(3))


@failure("an export's size narrowed")
def _(followed, record):
    first, second = [torch.export.Dim.AUTO] * 2 if followed else torch.export.dims("first", "second")
    torch.export.export(nn.CosineSimilarity(), (ones(3, 2), ones(3, 2)), dynamic_shapes=({0: first}, {0: second}))


NEED_A_GPU = {"an output of a CUDA graph read too late", "a kernel too large for the GPU", "an assertion on the device"}
FAULTS_OF_2_13 = {"symbolic sizes take part", "one line, after tracing", "a region that is compiled once"}
NEED_A_RACE = {"a compile that another thread moved"}
"""`forecast/test_threads.py` follows it."""
CURES_NOTHING = {"an index out of bounds"}
SAME_CURE = {
    "a marked size tied to another": "a marked size made a constant",
    "a marked size narrowed": "a marked size made a constant",
    "a saved tensor changed in place": "an input changed in place",
    "a library that needs data": "a line of a library's",
    "a library's line, after tracing": "one line, after tracing",
}


def hinted(module):
    return {rule.name: rule.hint for rule in getattr(module, "RULES", None) or module._RULES if rule.hint}


def played(scenario, followed):
    """The findings, the error, and how much torch compiled after the warm-up."""
    torch._dynamo.reset()
    counters.clear()
    try:
        with compdbg.record() as recording:
            scenario(followed, counters.clear)
    except Exception as error:
        return recording.findings, error, 0
    return recording.findings, None, counters["stats"]["unique_graphs"]


@pytest.mark.parametrize(("module", "name"), SCENARIOS, ids=[f"{m.__name__.split('.')[-1]}: {n}" for m, n in SCENARIOS])
def test_following_a_hint_ends_its_fault(module, name, no_disk_cache):
    if name in FAULTS_OF_2_13 and not torch_is("2.13"):
        pytest.skip("the scenario shows a fault of torch 2.13")
    words = ".*".join(map(re.escape, re.split(r"\{it\.\w+\}", hinted(module)[name])))
    findings, _, before = played(SCENARIOS[module, name], followed=False)
    assert any(re.fullmatch(words, hint) for hint in findings[0].hints), findings[0]

    _, error, after = played(SCENARIOS[module, name], followed=True)
    assert error is None
    if module is guard_rules:
        assert after < before
    if module is breaks:
        assert not counters["graph_break"]


def test_every_hint_is_followed_by_a_test():
    modules = (guard_rules, failure_rules, backward_errors, breaks)
    untested = {name for module in modules for name in hinted(module) if (module, name) not in SCENARIOS}

    assert untested == NEED_A_GPU | NEED_A_RACE | CURES_NOTHING | set(SAME_CURE)
    assert set(SAME_CURE.values()) <= {name for _, name in SCENARIOS}


def branching_on_the_spot(x):
    return x + 1 if x.sum().item() > 0 else x


def branching_later(x):
    total = x.sum().item()
    if total > 0:
        return x + 1
    return x


@pytest.mark.parametrize("function", [branching_on_the_spot, branching_later])
def test_capturing_a_number_is_no_hint_where_a_branch_needs_it(function):
    findings, _, _ = played(lambda followed, _: eager(function)(X), followed=False)
    assert [hint[:25] for hint in findings[0].hints] == ["Choose with `torch.where`"]

    with config.patch(capture_scalar_outputs=True):
        played(lambda followed, _: eager(function)(X), followed=True)
    assert counters["graph_break"] or counters["unimplemented"]


@pytest.mark.parametrize("function", [lambda x: sum(row for row in x), lambda x: torch.cat([x] * x.size(0))])
def test_symbolic_sizes_are_no_hint_where_the_code_pins_them(function):
    sizes = [ones(2, 2), ones(3, 2)]
    findings, _, before = played(lambda followed, _: calls(eager(function), sizes), followed=False)
    _, _, after = played(lambda followed, _: calls(eager(function, dynamic=True), sizes), followed=True)

    assert after == before
    assert not [hint for finding in findings for hint in finding.hints if "dynamic=True" in hint]


@pytest.mark.parametrize("function", [lambda x, at: x[at], lambda x, at: nn.functional.embedding(at, x)])
def test_running_eagerly_is_no_hint_for_an_index_that_eager_mode_refuses(function):
    arguments = ones(2, 2), torch.tensor([5])
    findings, _, _ = played(lambda followed, _: aot(function)(*arguments), followed=False)

    with pytest.raises(IndexError):
        function(*arguments)
    assert findings[0].cause == "out_of_bounds"
    assert "eagerly" not in " ".join(findings[0].hints)


def test_a_string_that_changes_is_never_read_as_a_pattern():
    def scenario(followed, record):
        calls(eager(lambda x, mark: x + len(mark)), [X, X], ["(", "[["])

    findings, _, _ = played(scenario, followed=False)
    assert "mark changed" in findings[0].title
