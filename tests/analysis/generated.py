"""Generated programs and calls, on which `whatif` is held against what torch then does."""

import contextlib
import dataclasses
import linecache
import os
import random

import torch
from torch._dynamo.backends.common import aot_autograd

import compdbg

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
    "BREAK",
    "BREAK",
    "x = x + 1 if is_long(x) else x - 1; AFTER",
    "x = x + 1 if y.sum() > {n} else x - 1; AFTER",
    "self.calls += 1",
)
CHOICES = {
    "rows": (1, 2, 3, 4, 5, 6, 8, 9, 12, 17),
    "columns": (1, 2, 3, 4, 6, 7, 10),
    "other_rows": (0, 1, 2, 3, 4, 5, 8),
    "layout": ("dense", "transposed", "stepped", "offset"),
    "dtype": (torch.float32, torch.float64),
    "k": (0, 1, 2, 3, 7, -4, 1.0, 0.5, 2.0, float("inf"), float("-inf"), True, False, None),
    "text": ("relu", "gelu", "a == b", "it's  # so", "", None),
    "grad": (True, False),
    "training": (True, False),
    "alias": (None, "same", "view"),
    "autocast": (False, True),
    "default_dtype": (torch.float32, torch.float64),
    "scale": (2, 3, 0.5),
    "flag": (True, False),
    "history": (0, 1, 2),
    "stance": ("default", "default", "eager_on_recompile", "force_eager"),
}
SIZES = ("rows", "columns", "other_rows")
ASKABLE = (*SIZES, "layout", "dtype", "k", "text", "grad", "training")
"""What a question can change. The rest varies among the recorded calls, and stays as in the last one."""
VERDICTS = ("reuse", "recompile", "eager", "error")
FIRST = {name: values[0] for name, values in CHOICES.items()}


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
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        # Compiled code leaves this line out, so it tells when a frame runs eagerly.
        witness = "torch.compiler.is_compiling() or ran_eagerly()"
        body = [each.format(n=chance.randint(2, 5)) for each in chance.sample(STATEMENTS, chance.randint(2, 4))]
        body = [each.replace("BREAK", "torch._dynamo.graph_break(); AFTER") for each in body]
        lines = [witness, "x = x * 1 if x is not y else x", "y = y * 1 if x is not y else y", *body, "return x * 3"]
        self.source = "def forward(self, x, y, k, text):\n" + "".join(
            f"    {line.replace('AFTER', f'{witness}; x = x * 1')}\n" for line in lines
        )
        name = f"<generated {seed}>"
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(True), name)
        is_long = torch.compiler.disable(lambda x: x.size(0) > 5)
        self.scope = {"__name__": "generated", "torch": torch, "is_long": is_long, "ran_eagerly": bool}
        exec(compile(self.source, name, "exec"), self.scope)
        self.model = type("Model", (torch.nn.Module,), {"forward": self.scope["forward"], "calls": 0})()
        self.options = {"dynamic": chance.choice([None, None, True, False])}
        backend = aot_autograd(fw_compiler=lambda graph, _: graph) if chance.random() < 0.15 else "eager"
        self.compiled = torch.compile(self.model, backend=backend, **self.options)
        self.limit = chance.choice([8, 8, 8, 2, 3])
        varied = [*chance.sample(SIZES, 2), *chance.sample(list(CHOICES), chance.randint(0, 3))]
        self.calls = [self.changed(FIRST, [*SIZES, "k", "text"])]
        for _ in range(chance.randint(1, 4)):
            self.calls.append(self.changed(self.calls[-1], chance.sample(varied, chance.randint(1, 2))))

    def changed(self, call, names):
        return call | {name: self.chance.choice(CHOICES[name]) for name in names}

    @contextlib.contextmanager
    def settings(self, call):
        model = self.model.train(call["training"])
        model.scale, model.flag, model.history = call["scale"], call["flag"], [None] * call["history"]
        torch.set_default_dtype(call["default_dtype"])
        try:
            with torch.set_grad_enabled(call["grad"]), torch.autocast("cpu", enabled=call["autocast"]):
                yield
        finally:
            torch.set_default_dtype(torch.float32)

    def run(self, call):
        torch.compiler.set_stance(call["stance"])
        with self.settings(call):
            self.compiled(**arguments(call))

    def torch_does(self, call):
        """The first thing that is not a reuse. A forked process makes the call, so that the cache stays as it is."""
        if (child := os.fork()) == 0:
            try:
                self.scope["ran_eagerly"] = lambda: os._exit(VERDICTS.index("eager"))
                torch._dynamo.callback.on_compile_start(lambda *_: os._exit(VERDICTS.index("recompile")))
                self.run(call)
                os._exit(VERDICTS.index("reuse"))
            finally:
                os._exit(VERDICTS.index("error"))
        return VERDICTS[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


def arguments(call):
    rows, columns, dtype = call["rows"], call["columns"], call["dtype"]
    x = {
        "dense": lambda: torch.ones(rows, columns, dtype=dtype),
        "transposed": lambda: torch.ones(columns, rows, dtype=dtype).t(),
        "stepped": lambda: torch.ones(rows, 2 * columns, dtype=dtype)[:, ::2],
        "offset": lambda: torch.ones(rows + 2, columns, dtype=dtype)[2:],
    }[call["layout"]]().detach()
    y = {None: torch.ones(call["other_rows"], 2, dtype=torch.float32), "same": x, "view": x[:1].detach()}
    return {"x": x, "y": y[call["alias"]], "k": call["k"], "text": call["text"]}


def question(last, call):
    """What a user would give `whatif` to ask about `call`."""
    sizes, before = {}, arguments(last)
    for name, value in arguments(call).items():
        if isinstance(value, torch.Tensor):
            sizes |= {name: tuple(value.shape), f"{name}.dtype": value.dtype}
            if {last["layout"], call["layout"]} != {"dense"}:
                sizes |= {f"{name}.stride({dim})": stride for dim, stride in enumerate(value.stride())}
                sizes[f"{name}.storage_offset()"] = value.storage_offset()
        elif repr(value) != repr(before[name]):
            sizes[name] = value
    names = {"grad": "grad_enabled", "training": "training"}
    return sizes | {name: call[key] for key, name in names.items() if call[key] != last[key]}


def answers(seed, count):
    """Records one program, and asks `count` questions about it."""
    torch._dynamo.reset()
    program = Program(seed)
    chance, last = program.chance, program.calls[-1]
    with torch._dynamo.config.patch(recompile_limit=program.limit), torch.compiler.set_stance("default"):
        with compdbg.record() as recording:
            for call in program.calls:
                program.run(call)
        while count:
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
            story = f"seed {seed}, {program.options}, limit {program.limit}\n{program.source}{calls}\n{sizes}\n{said}"
            yield Answer(said.verdict, program.torch_does(call), set(names) <= set(SIZES), story)
            count -= 1
