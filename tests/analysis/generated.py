"""Generated programs and calls, on which `whatif` is held against what torch then does."""

import contextlib
import dataclasses
import inspect
import linecache
import os
import random

import torch
from torch._dynamo.backends.common import aot_autograd

import compdbg
from compdbg.compilers.pytorch.record.calls.dispatch import forget_frames_put_off

STATEMENTS = (
    "x = x + 1 if x.size(0) > {n} else x - 1",
    "x = x * 2 if x.size(1) % {n} == 0 else x",
    "x = x.sin() if x.size(0) == y.size(0) else x.cos()",
    "x = x + 1 if x.numel() > {n} * {n} else x",
    "x = x + y.sum()",
    "x = torch.cat([x, x])",
    "x = x[: x.size(0) // 2 + 1]",
    "x = x.t()",
    "x = x.contiguous() + (1 if x.is_contiguous() else 2)",
    "x = x * k if k is not None else x",
    "x = x + 1 if k is not None and k > {n} else x",
    "x = x + (2 if isinstance(k, float) else 3)",
    "x = x + 1 if k else x",
    "x = x.relu() if text == 'relu' else x + 1",
    "x = x + len(text or '')",
    "x = x + 1 if x is y else x - 1",
    "x = x * self.scale",
    "x = x + 1 if self.training else x",
    "x = x + 1 if id(self.flag) and self.flag else x",
    "x = x + len(self.history)",
    "x = x + 1 if x.dtype == torch.float32 else x",
    "x = x + 1 if torch.is_grad_enabled() else x",
    "x = x + 1 if x.is_meta else x + torch.ones(()).dim()",
    "BREAK",
    "BREAK",
    "x = x + 1 if y.is_meta or y.sum() > {n} else x - 1; AFTER",
    "self.calls += 1",
)
UNGUARDED = (
    "x = x + 1 if is_long(x) else x - 1; AFTER",
    "chosen = pick(x); AFTER; x = chosen(x)",
    "parts = pieces(x); AFTER; x = x + len(parts)",
    "note(self, x); AFTER; x = x + 1 if self.was_long else x",
    "x = clipped(x); AFTER",
    "x = widened(x); AFTER",
    "self.rows = x.size(0); BREAK; x = x + 1 if self.rows > {n} else x",
    "self.kept = x.detach() * 2; BREAK; x = x + self.kept.sum()",
    "values = x.detach()[:, 0].tolist() if not x.is_meta else []; AFTER; x = x + len(values)",
    "x = routed(x); AFTER",
    "x = repeated(x); AFTER",
    "x = tail(x); AFTER",
)
"""These hand something to traced code where no guard covers it. A program has one at most."""
HELPERS = """
def small(x):
    return x + 1
def big(x):
    return x - 1
def broken(x):
    x = x * 2
    torch._dynamo.graph_break()
    return x + 2
is_long = torch.compiler.disable(lambda x: x.size(0) > 5)
pick = torch.compiler.disable(lambda x: big if len(x) > 5 else small)
pieces = torch.compiler.disable(lambda x: [None] * (len(x) // 4))
note = torch.compiler.disable(lambda model, x: setattr(model, "was_long", len(x) > 5))
clipped = torch.compiler.disable(lambda x: x if len(x) < 6 else x[:1].clone())
widened = torch.compiler.disable(lambda x: x if len(x) < 6 else x.double())
def routed(x):
    for _ in range(1):
        x = pick(x)(x)
    return x
def repeated(x):
    for _ in range(2):
        x = broken(x)
    return x
def tail(x):
    x = x * 2
    torch._dynamo.graph_break()
    return big(x) if len(x) > 5 else x
"""
DEVICES = ("cpu", "meta", *(["cuda:0"] if torch.cuda.is_available() else []))
STANCES = (
    *({"stance": name} for name in ("default", "force_eager", "eager_on_recompile", "fail_on_recompile")),
    *({"stance": name} for name in ("eager_then_compile", "aot_eager_then_compile")),
    {"skip_guard_eval_unsafe": True},
    {"force_backend": "eager"},
    {"force_backend": "aot_eager"},
)
CHOICES = {
    "rows": (1, 2, 3, 4, 5, 6, 8, 9, 12, 17),
    "columns": (1, 2, 3, 4, 6, 7, 10),
    "other_rows": (0, 1, 2, 3, 4, 5, 8),
    "layout": ("dense", "transposed", "stepped", "offset"),
    "dtype": (torch.float32, torch.float64),
    "device": DEVICES,
    "k": (0, 1, 2, 3, 7, -4, 1.0, 0.5, 2.0, float("inf"), float("-inf"), True, False, None),
    "text": ("relu", "gelu", "a == b", "it's  # so", "", None),
    "grad": (True, False),
    "training": (True, False),
    "alias": (None, "same", "view"),
    "autocast": (False, True),
    "default_dtype": (torch.float32, torch.float64),
    "default_device": (None, *DEVICES),
    "scale": (2, 3, 0.5),
    "flag": (True, False),
    "history": (0, 1, 2),
    "stance": STANCES,
}
SIZES = ("rows", "columns", "other_rows")
ASKABLE = (*SIZES, "layout", "dtype", "device", "k", "text", "grad", "training")
"""What a question can change. The rest varies among the recorded calls, and stays as in the last one."""
VERDICTS = ("reuse", "recompile", "eager", "error")
FIRST = {name: values[0] for name, values in CHOICES.items()}


def without_shapes(guards):
    return [guard.guard_type != "SHAPE_ENV" for guard in guards]


def without_x(guards):
    return [guard.name != "x" for guard in guards]


def rows_unbacked():
    from torch.fx.experimental.dynamic_spec import ParamsSpec, ShapeVar, TensorSpec

    return ParamsSpec({"x": TensorSpec([ShapeVar("rows"), None])})


FILTERS = (
    *(function for name, function in sorted(vars(torch.compiler).items()) if name.endswith("_unsafe")),
    without_shapes,
    without_x,
)
KEYWORDS = {
    "dynamic": (0.5, lambda chance: chance.choice([True, False])),
    "backend": (0.15, lambda chance: chance.choice(["aot_eager", aot_autograd(fw_compiler=lambda graph, _: graph)])),
    "fullgraph": (0.1, lambda chance: True),
    "options": (0.2, lambda chance: {"guard_filter_fn": chance.choice(FILTERS)}),
    "mode": (0.05, lambda chance: chance.choice(["default", "reduce-overhead", "max-autotune-no-cudagraphs"])),
    "name": (0.05, lambda chance: "named"),
    "disable": (0.01, lambda chance: True),
    "recompile_limit": (0.15, lambda chance: chance.choice([1, 2, 3])),
    "isolate_recompiles": (0.15, lambda chance: True),
    "shapes_spec": (0.05, lambda chance: rows_unbacked()),
}
"""For each keyword of `torch.compile`: how often it is given, and its value."""


def drawn_options(chance, inductor):
    known = inspect.signature(torch.compile).parameters
    options = {
        name: draw(chance) for name, (share, draw) in KEYWORDS.items() if name in known and chance.random() < share
    }
    if "options" in options:
        options.pop("mode", None)
    if "shapes_spec" in options:
        options.pop("dynamic", None)
    if inductor and ("mode" in options or chance.random() < 0.02):
        options["backend"] = "inductor"
    elif "mode" in options:
        options["backend"] = lambda graph, inputs, mode=None: graph
    return {"backend": "eager", **options}


@dataclasses.dataclass
class Answer:
    said: str
    truth: str
    sizes_alone: bool
    story: str

    @property
    def is_wrong(self):
        return self.said not in (self.truth, "unknown")


class Program:
    def __init__(self, seed, inductor=False):
        self.chance = chance = random.Random(seed)
        # Compiled code leaves this line out, so it tells when a frame runs eagerly.
        witness = "torch.compiler.is_compiling() or ran_eagerly()"
        body = chance.sample(STATEMENTS, chance.randint(2, 4))
        if chance.random() < 0.2:
            body[chance.randrange(len(body))] = chance.choice(UNGUARDED)
        body = [line.format(n=chance.randint(2, 5)) for line in body]
        body = [line.replace("BREAK", "torch._dynamo.graph_break(); AFTER") for line in body]
        lines = [witness, "x = x * 1 if x is not y else x", "y = y * 1 if x is not y else y", *body, "return x * 3"]
        self.source = "def forward(self, x, y, k, text):\n" + "".join(
            f"    {line.replace('AFTER', f'{witness}; x = x * 1')}\n" for line in lines
        )
        name, text = f"<generated {seed}>", self.source + HELPERS
        linecache.cache[name] = (len(text), None, text.splitlines(True), name)
        self.scope = {"__name__": "generated", "torch": torch, "ran_eagerly": bool}
        exec(compile(text, name, "exec"), self.scope)
        self.model = type("Model", (torch.nn.Module,), {"forward": self.scope["forward"], "calls": 0})()
        self.options = drawn_options(chance, inductor)
        self.story = f"seed {seed}, {self.options}"
        self.compiled = torch.compile(self.model, **self.options)
        self.limit = chance.choice([8, 8, 8, 2, 3])
        varied = [*chance.sample(SIZES, 2), *chance.sample(list(CHOICES), chance.randint(0, 3))]
        varied += ["stance"] if chance.random() < 0.15 else []
        self.calls = [self.changed(FIRST, [*SIZES, "k", "text", *(["stance"] if chance.random() < 0.15 else [])])]
        for _ in range(chance.randint(1, 4)):
            self.calls.append(self.changed(self.calls[-1], chance.sample(varied, chance.randint(1, 2))))

    def changed(self, call, names):
        return call | {name: self.chance.choice(CHOICES[name]) for name in names}

    @contextlib.contextmanager
    def settings(self, call):
        model = self.model.train(call["training"])
        model.scale, model.flag, model.history = call["scale"], call["flag"], [None] * call["history"]
        device = torch.device(call["default_device"]) if call["default_device"] else contextlib.nullcontext()
        torch.set_default_dtype(call["default_dtype"])
        try:
            with torch.set_grad_enabled(call["grad"]), torch.autocast("cpu", enabled=call["autocast"]), device:
                yield
        finally:
            torch.set_default_dtype(torch.float32)

    def run(self, call):
        torch.compiler.set_stance(**call["stance"])
        given = arguments(call)
        with self.settings(call):
            self.compiled(**given)

    def torch_does(self, call, to_the_end=False):
        """The first thing that is not a reuse. A forked process makes the call, so that the cache stays as it is.

        With `to_the_end`, a compile or an eager run is finished, and counts as an error if it fails. Under `fullgraph`,
        torch raises once a call has run with no compiled frame.
        """

        def stop(*_):
            os._exit(VERDICTS.index("recompile"))

        def finish(*_):
            torch._dynamo.convert_frame.register_bytecode_hook(stop)

        if (child := os.fork()) == 0:
            try:
                eager = []
                self.scope["ran_eagerly"] = lambda: (
                    eager.append(True) if to_the_end else os._exit(VERDICTS.index("eager"))
                )
                torch._dynamo.callback.on_compile_start(finish if to_the_end else stop)
                self.run(call)
                os._exit(VERDICTS.index("eager" if eager else "reuse"))
            finally:
                os._exit(VERDICTS.index("error"))
        return VERDICTS[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


def arguments(call):
    rows, columns, kind = call["rows"], call["columns"], {"dtype": call["dtype"], "device": call["device"]}
    x = {
        "dense": lambda: torch.ones(rows, columns, **kind),
        "transposed": lambda: torch.ones(columns, rows, **kind).t(),
        "stepped": lambda: torch.ones(rows, 2 * columns, **kind)[:, ::2],
        "offset": lambda: torch.ones(rows + 2, columns, **kind)[2:],
    }[call["layout"]]().detach()
    y = {None: torch.ones(call["other_rows"], 2, device=call["device"]), "same": x, "view": x[:1].detach()}
    return {"x": x, "y": y[call["alias"]], "k": call["k"], "text": call["text"]}


def question(last, call):
    """What a user would give `whatif` to ask about `call`."""
    sizes, before = {}, arguments(last)
    for name, value in arguments(call).items():
        if isinstance(value, torch.Tensor):
            sizes |= {name: tuple(value.shape), f"{name}.dtype": value.dtype, f"{name}.device": value.device}
            if {last["layout"], call["layout"]} != {"dense"}:
                sizes |= {f"{name}.stride({dim})": stride for dim, stride in enumerate(value.stride())}
                sizes[f"{name}.storage_offset()"] = value.storage_offset()
        elif repr(value) != repr(before[name]):
            sizes[name] = value
    names = {"grad": "grad_enabled", "training": "training"}
    return sizes | {name: call[key] for key, name in names.items() if call[key] != last[key]}


def answers(seed, count, inductor=False):
    """Records one program, and asks `count` questions about it. Inductor takes seconds for each compile."""
    torch._dynamo.reset()
    forget_frames_put_off()
    program = Program(seed, inductor)
    chance, last = program.chance, program.calls[-1]
    with torch._dynamo.config.patch(recompile_limit=program.limit), torch.compiler.set_stance("default"):
        with compdbg.record() as recording:
            for call in program.calls:
                # Options and stances make some calls fail, and the program goes on.
                with contextlib.suppress(Exception):
                    program.run(call)
        assert not [note for note in recording.run.notes if "compdbg failed" in note], program.story
        # With `disable=True` nothing is compiled, and `whatif` refuses every question.
        assert bool(recording.calls) != ("disable" in program.options), program.story
        while count and recording.calls:
            names = chance.sample(SIZES if chance.random() < 0.5 else ASKABLE, chance.randint(0, 2))
            call = program.changed(last | {name: chance.choice(program.calls)[name] for name in SIZES[:1]}, names)
            sizes = question(last, call)
            try:
                said = recording.whatif(sizes)
            except compdbg.CompdbgError:
                continue  # A value of another kind than the recorded one is refused.
            calls = [
                {name: value for name, value in each.items() if value is not FIRST[name]} for each in program.calls
            ]
            story = f"{program.story}, limit {program.limit}\n{program.source}{calls}\n{sizes}\n{said}"
            yield Answer(
                said.verdict, program.torch_does(call, said.verdict == "error"), set(names) <= set(SIZES), story
            )
            count -= 1
