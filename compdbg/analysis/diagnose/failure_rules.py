"""What a failure means, and what to try. No hint here has been tried on the program; `advise` does that."""

import re
from collections.abc import Sequence

from compdbg.analysis.diagnose import misuse_rules
from compdbg.analysis.diagnose.rules import Rule
from compdbg.analysis.diagnose.symbolic import symbols_behind
from compdbg.analysis.diagnose.wording import CAUSAL_PROBE
from compdbg.model import Compile, Failure
from compdbg.model.kinds import FROM_DATA
from compdbg.model.text import listed
from compdbg.shapes import show, variables

_WHO = {"trace": "Dynamo", "aot": "AOTAutograd", "lowering": "Inductor", "codegen": "Inductor's code generator"}
_DOING = {"trace": "tracing", "aot": "tracing", "lowering": "lowering", "guard": "building the guards of"}
_WEAK = "`torch._dynamo.maybe_mark_dynamic`, which recompiles instead"
_UNTRACEABLE = ("Unsupported", "UncapturedHigherOrderOpError")
_OF_ANY_SIZE = ("print_call", "warning_call", "logger_call", "duplicate_input", "setup", "no_fake_kernel")
_SKIPPED = re.compile(r"compiler\.disable|marked as skipped")
_CUSTOM_OP = re.compile(r"(?!aten\.|prims\.)\w+\.\w+\.default")
_SHORTAGES = (
    (r"shared memory, Required: (\d+), Hardware limit: (\d+)", r"\1 bytes of shared memory, and the GPU has \2"),
    (r"resource: ([a-z ]+), Required: (\d+), Hardware limit: (\d+)", r"\2 of the GPU's \1, which has \3"),
    (
        r"Required: (\d+)\s+Hardware limit: ?(\d+)",
        r"\1 of a resource, usually bytes of shared memory, and the GPU has \2",
    ),
    (r"Insufficient registers \((\d+)\).*target of (\d+)", r"\2 registers for each thread, and may use \1"),
)


class Failed:
    """What the rules ask about, and the phrases that they use."""

    def __init__(self, failure: Failure, compile: Compile | None, sizes: Sequence[str]) -> None:
        self.failure, self.compile, self.cause, self.stage = failure, compile, failure.cause, failure.stage
        self.symbols = symbols_behind(compile, sizes) if compile else []
        self.from_data = self.cause in FROM_DATA or any(each.reason == "data" for each in self.symbols)
        # An error at run time without a place in generated code was raised by a line that ran eagerly.
        ran_eagerly = (
            failure.kind == "error" and self.stage == "runtime" and not (failure.compiler_source or failure.op)
        )
        self.is_in_graph = self.stage not in (None, "trace") and not ran_eagerly
        traceback = failure.traceback or ""
        self.package = failure.source and failure.source.package
        self.place, self.sizes = failure.compiler_source, listed(sizes)
        self.who, self.doing = _WHO.get(self.stage or "", "The compiler"), _DOING.get(self.stage or "", "compiling")
        self.where = f" ({self.place})" if self.place else ""
        self.what = "the backward graph" if failure.backward else "this line" if failure.source else "the function"
        self.names, self.count = listed(failure.expressions), len(failure.expressions)
        guard = failure.expressions.get("guard")
        self.guard = None if guard is None else show(guard)
        self.narrowing = guard if self.cause == "constraint" and isinstance(guard, tuple) else ("none",)
        keyword, _, rest = ((self.place and self.place.text) or "").partition(" ")
        self.asserted = failure.asserted or (
            f"`assert {rest}`" if keyword == "assert" and failure.message == "AssertionError" else None
        )
        self.kernel = f"The Triton kernel `{failure.kernel}`" if failure.kernel else "A Triton kernel"
        self.shortage = next(
            (found.expand(words) for pattern, words in _SHORTAGES if (found := re.search(pattern, failure.message))),
            None,
        )
        is_question = keyword in ("if", "elif", "while", "assert") and rest not in ("(", "not (")
        self.is_export = (compile and compile.backend == "export") or re.search(r"torch[/\\]_?export[/\\]", traceback)
        self.or_break = "" if self.is_export else ", or allow a graph break here"
        line = (failure.source and failure.source.text) or ""
        # The truth of a tensor becomes the question whether a number from data is 1.
        self.is_branch = self.cause == "branch_on_tensor" or bool(
            re.match(r"(?:if|elif|while) ", line)
            and (re.search(r"Eq\(u\d+, 1\)", failure.message) or (self.from_data and ".item()" in line))
        )
        self.is_untraceable = failure.exception in _UNTRACEABLE
        self.is_of_any_size = self.cause in _OF_ANY_SIZE or bool(_SKIPPED.search(failure.message))
        self.is_inductors = re.search(r"InductorError|backend='inductor' raised", traceback)
        self.in_sympy = re.search(r"[/\\]sympy[/\\]", traceback[traceback.rfind('File "') :].partition("\n")[0])
        self.question = rest.removesuffix(":") if is_question else None


RULES = (
    Rule("a broken set-up", lambda it: it.cause == "setup", "this machine is not set up for it"),
    *misuse_rules.RULES,
    Rule(
        "an array under inference mode",
        lambda it: it.cause == "array_in_inference",
        "a NumPy array is passed under inference_mode",
        "Dynamo turns a NumPy array into a tensor to guard it. Under `inference_mode` that guard fails at once.",
        "Convert the array with `torch.from_numpy` before the call, or use `torch.no_grad()`.",
    ),
    Rule(
        "a result of an unknown class",
        lambda it: it.cause == "unknown_output",
        "a result is of a class that export cannot take apart",
        "An exported model can return only tensors, numbers, and the containers of those that torch knows.",
        "Return its tensors in a tuple or a dict. For a dataclass, call `torch.export.register_dataclass`.",
    ),
    Rule("DDP's splitter", lambda it: it.cause == "ddp_splitter", "DDP's graph splitter fails"),
    Rule("CUDA graphs in another thread", lambda it: it.cause == "other_thread", "a CUDA graph runs in another thread"),
    Rule("another recomputation", lambda it: it.cause == "recomputed", "a checkpoint's second run differs"),
    Rule(
        "an op that returns its input",
        lambda it: it.cause == "undeclared_alias",
        says="The op returns memory of one of its arguments, and a custom op has to return new tensors.",
        hint="Have the op return a `clone()`.",
    ),
    Rule("a stale cache", lambda it: it.cause == "stale_cache", "a disk cache holds outdated code"),
    Rule(
        "a compile that another thread moved",
        lambda it: it.cause == "missed_compile",
        "torch missed a compile that fits",
        hint="Call `torch._C._dynamo.eval_frame._set_lru_cache(False)` after the warm-up, which fixes their order.",
    ),
    Rule(
        "a compile that the stance forbids",
        lambda it: it.cause == "refused_compile",
        "the warm-up lacks this call",
        hint="Make a call like this one before you set the stance. `forecast` writes a warm-up for all the calls that "
        "`--traffic` has recorded.",
    ),
    Rule(
        "a condition on one expression",
        lambda it: it.cause == "undecided" and it.question and it.count == 1,
        says="{it.who} needs a yes or no for `{it.question}`{it.where}, but {it.names} depends on symbolic sizes.",
    ),
    Rule(
        "a condition",
        lambda it: it.cause == "undecided" and it.question,
        says="{it.who} needs a yes or no for `{it.question}`{it.where}, but that depends on symbolic sizes.",
    ),
    Rule(
        "an unquoted condition",
        lambda it: it.cause == "undecided",
        says="{it.who} needs a yes or no for a condition{it.where}, but that depends on symbolic sizes.",
    ),
    Rule(
        "symbolic integers",
        lambda it: it.cause == "not_concrete" and it.count > 1,
        says="{it.who} needs a plain integer{it.where}, but {it.names} are symbolic.",
    ),
    Rule(
        "a symbolic integer",
        lambda it: it.cause == "not_concrete" and it.count,
        says="{it.who} needs a plain integer{it.where}, but {it.names} is symbolic.",
    ),
    Rule(
        "an unnamed symbolic integer",
        lambda it: it.cause == "not_concrete",
        says="{it.who} needs a plain integer{it.where}, but it was given a size that is symbolic.",
    ),
    Rule(
        "an export's size narrowed",
        lambda it: it.is_export and it.cause == "constraint",
        hint="Give that size `Dim.AUTO` in `dynamic_shapes`, so that torch ties or bounds it. `advise` spells it out.",
    ),
    Rule(
        "a marked size narrowed in a library", lambda it: it.package and it.cause == "constraint", hint=f"Use {_WEAK}."
    ),
    Rule(
        "a marked size made a constant",
        lambda it: it.narrowing[0] == "eq" and isinstance(it.narrowing[1], str) and isinstance(it.narrowing[2], int),
        hint=f"Rewrite this line so that it needs no plain integer, mark the sizes it must equal, or use {_WEAK}.",
    ),
    Rule(
        "a marked size tied to another",
        lambda it: it.narrowing[0] == "eq" and len(variables(it.narrowing)) > 1,
        hint=f"Mark all of these sizes alike, or use {_WEAK}.",
    ),
    Rule(
        "a marked size given a bound",
        lambda it: it.narrowing[0] in ("lt", "le", "gt", "ge"),
        hint=f"Give the mark a `min` and a `max` within which `{{it.guard}}`, or use {_WEAK}.",
    ),
    Rule(
        "a marked size narrowed by a known guard",
        lambda it: it.cause == "constraint" and it.guard,
        says="A size that must stay dynamic was narrowed by the guard `{it.guard}`{it.where}.",
    ),
    Rule(
        "a marked size narrowed",
        lambda it: it.cause == "constraint",
        "a dynamic size was narrowed",
        "A size that must stay dynamic was narrowed by a guard.",
        f"Use {_WEAK}.",
    ),
    Rule(
        "a guard that raises",
        lambda it: it.cause == "guard_raised" and it.guard,
        says="A guard that this line added raises an error when it is checked, even on the call that made it.",
    ),
    Rule(
        "a guard that is false at once",
        lambda it: it.cause == "guard_false" and it.guard,
        says="The guard `{it.guard}` is false on the very call that made it.",
    ),
    Rule(
        "a deferred assertion",
        lambda it: it.cause == "assertion",
        "an assumption does not hold",
        "The compiler could not tell whether this holds, so it assumed so, and checks at run time.",
        "If such values are valid, rewrite the line so that it does not need this, or run it eagerly.",
    ),
    Rule(
        "a generated Triton kernel that is refused",
        lambda it: it.cause == "bad_code" and it.failure.kernel and not it.failure.detail,
        says="Inductor generated the kernel `{it.failure.kernel}`, which Triton or its assembler refuses.",
    ),
    Rule("a kernel of the user's", lambda it: it.cause == "bad_code" and it.failure.detail, "Triton refuses a kernel"),
    Rule(
        "an assertion on the device",
        lambda it: it.cause == "device_assert",
        "a kernel's assertion failed",
        "A kernel on the GPU failed an assertion, most often for an index that is out of range. The GPU reports that "
        "late, so it may be a kernel of this call, of an earlier one, or of eager code.",
        "Map the recorded sizes with `explore`, which waits after each call and also tries eager mode. Or run again "
        "with `CUDA_LAUNCH_BLOCKING=1`, which shows the line.",
    ),
    Rule(
        "bad generated code",
        lambda it: it.cause == "bad_code",
        "the generated code does not compile",
        "Inductor generated code that does not compile.",
    ),
    Rule(
        "an output of a CUDA graph read too late",
        lambda it: it.cause == "overwritten_output",
        "an output of a CUDA graph was overwritten",
        "A CUDA graph writes its results into the same memory each time, and this one was read after the next run.",
        "Clone each result that you keep, outside the compiled function. If it is needed only until the end of a "
        "step that makes several calls, call `torch.compiler.cudagraph_mark_step_begin()` once before each step.",
    ),
    Rule(
        "a result changed in place",
        lambda it: it.cause == "result_written",
        "a result of the compiled function is changed in place",
        "The compiled graph returns this result as a view, and autograd allows no write to such a view.",
        "Clone the result before you change it, or compute a new tensor, as in `x = x * scale`.",
    ),
    Rule(
        "a graph that is kept",
        lambda it: it.cause == "donated_buffer",
        "the backward graph cannot be kept for another pass",
        "The first backward pass did not keep its graph, so it was compiled to write over what the forward pass saved.",
        "Set `torch._functorch.config.donated_buffer = False` before the first call.",
    ),
    Rule(
        "a function that cond or while_loop cannot take",
        lambda it: it.cause == "control_flow",
        "a branch or a loop's body is not allowed",
        "The functions given to `cond` or `while_loop` must change no input, share no tensor, and return alike.",
        "Return new tensors, with `clone` if need be, and the same number from each. Clone one that is passed twice.",
    ),
    Rule(
        "an op that cannot be traced",
        lambda it: it.cause == "no_fake_kernel",
        "an op has no fake kernel",
        "torch traces with tensors that hold no data, and does not know what this op gives for those.",
        "Use another op, or dense tensors in place of sparse ones. For an op of your own, add `register_fake`.",
    ),
    Rule(
        "a meta kernel that predicts other strides",
        lambda it: it.cause == "wrong_strides",
        "a result has other strides than predicted",
        "The op's real result is laid out differently than its meta kernel told Inductor, as when it is channels-last. "
        "In each pair below, the real number comes first.",
        "Make the op's inputs contiguous. If it is a custom op, have its fake function give the real strides.",
    ),
    Rule(
        "a fake kernel that predicts other sizes",
        lambda it: it.cause == "wrong_fake_kernel",
        "a result has other sizes than predicted",
        "The op's real result has other sizes than its fake kernel told Inductor. In each pair below, the real number "
        "comes first.",
        "Have the function that you gave to `register_fake` return the sizes of the real result.",
    ),
    Rule(
        "a kernel that needs a known amount too much",
        lambda it: it.cause == "out_of_resources" and it.shortage,
        says="{it.kernel} needs {it.shortage}.",
    ),
    Rule(
        "a kernel too large for the GPU",
        lambda it: it.cause == "out_of_resources",
        "a Triton kernel does not fit the GPU",
        "No configuration of a Triton kernel fits this GPU.",
        "Choose smaller blocks or fewer stages, as with `kernel_options` for `flex_attention`, or a smaller head size.",
    ),
    Rule(
        "an index out of bounds",
        lambda it: it.cause == "out_of_bounds",
        "an index is out of bounds in a kernel",
        "An index in your data lies outside the tensor that it indexes. Eager mode would raise an `IndexError`.",
        "Make the same call without `torch.compile`, whose error names the index and the line.",
    ),
    Rule(
        "a region that is compiled once",
        lambda it: it.failure.kind == "error" and (it.failure.op or "").endswith("invoke_subgraph"),
        says="This line calls a function under `nested_compile_region`. torch compiles that as a graph of its own, "
        "where less is possible than in the graph round it.",
        hint="Take `nested_compile_region` off that function.",
    ),
    Rule(
        "an op that reads a fake tensor",
        lambda it: "its data is not allocated yet" in it.failure.message,
        says="torch traces with tensors that hold no data, and this op reads the memory of one. A kernel from outside "
        "torch does so, and so does making a tensor from a list of tensors or arrays, which `torch.stack` avoids.",
    ),
    Rule(
        "a subclass that no kernel takes",
        lambda it: "Multiple dispatch failed" in it.failure.message,
        says="An op was given a subclass of `torch.Tensor`, and no handler of torch's or of that class would take it.",
    ),
    Rule(
        "a bare assert",
        lambda it: it.asserted,
        says="{it.who} asserts something that does not hold here{it.where}: {it.asserted}.",
    ),
    CAUSAL_PROBE,
    Rule(
        "a decision on data",
        lambda it: it.cause in FROM_DATA,
        "a decision depends on data",
        "{it.who} needs to know, while compiling, something that only the values in a tensor can tell.",
    ),
    Rule(
        "a library that needs data",
        lambda it: it.package and it.from_data and it.stage != "runtime",
        hint="This line is in `{it.package}`. Look for an option of the model that avoids it{it.or_break}.",
    ),
    Rule(
        "a branch on data",
        lambda it: it.is_branch,
        hint="Choose with `torch.cond` or `torch.where` instead of a branch{it.or_break}.",
    ),
    Rule(
        "an integer from data",
        lambda it: it.from_data and "extract specialized integer" in it.failure.message,
        hint="This needs the exact value. Use a mask or a tensor op instead{it.or_break}.",
    ),
    Rule(
        "a size from data",
        lambda it: it.from_data and it.stage != "runtime",
        hint="State what you know about the value with `torch._check`{it.or_break}.",
    ),
    Rule(
        "symbolic sizes take part",
        lambda it: it.symbols and not (it.from_data or it.is_of_any_size),
        hint="Keep {it.sizes} static. `advise` tries that and other fixes.",
    ),
    Rule(
        "a library's line, after tracing",
        lambda it: it.package and it.is_in_graph,
        hint="This line is in `{it.package}`. Run its module eagerly, by wrapping that in `torch.compiler.disable`.",
    ),
    Rule(
        "one line, after tracing",
        lambda it: it.failure.source and it.is_in_graph,
        hint="Run this line eagerly, under `torch.compiler.disable`. `advise` tries that and other fixes.",
    ),
    Rule(
        "an op that tracing refuses",
        lambda it: it.failure.kind == "error" and it.failure.op and it.failure.source and not it.package,
        hint="If the call works without `torch.compile`, run this line eagerly, under `torch.compiler.disable`.",
    ),
    Rule(
        "what Dynamo cannot trace",
        lambda it: it.is_untraceable,
        says="Dynamo cannot trace {it.what}, for the reason below. That is an error where no graph break is allowed: "
        "under `fullgraph=True`, in an export, and within `cond` and its like.",
    ),
    Rule(
        "a custom op's fake kernel raises",
        lambda it: it.stage == "trace" and it.failure.kind == "error" and _CUSTOM_OP.fullmatch(it.failure.op or ""),
        says="Dynamo traces `{it.failure.op}` through its fake kernel, on tensors that hold no data, and that raised "
        "this error. Eager mode never runs that kernel.",
    ),
    Rule(
        "an op that refuses its inputs",
        lambda it: it.stage == "trace" and it.failure.kind == "error" and it.failure.op,
        says="Dynamo traces with tensors that have sizes and dtypes but no data, and `{it.failure.op}` refused those. "
        "If they do not fit each other, eager mode refuses them too.",
    ),
    Rule(
        "an error in generated code",
        lambda it: it.failure.kind == "error" and it.stage == "runtime" and it.place and it.compile,
        says="The guards of compile {it.compile.id} passed, and then its code raised.",
    ),
    Rule(
        "an error in sympy",
        lambda it: it.failure.kind == "error" and it.in_sympy,
        says="{it.who} failed as it reasoned about symbolic sizes{it.where}. The values in your tensors have no part "
        "in that, and with `dynamic=False` there are no such sizes.",
    ),
    Rule(
        "an error of Inductor's with no stage",
        lambda it: it.failure.kind == "error" and it.stage is None and it.is_inductors,
        says="Dynamo had traced the code, and then Inductor raised an error{it.where} while compiling the graph.",
    ),
    Rule(
        "any other error of the compiler's",
        lambda it: it.failure.kind == "error" and it.stage != "runtime",
        says="{it.who} raised an error{it.where} while {it.doing} {it.what}.",
    ),
)
