"""What the wrong use of a compiled or exported object means, and what to try. Each rule is about one cause."""

from compdbg.analysis.diagnose.rules import Rule

RULES = (
    Rule(
        "a checkpoint's keys",
        lambda it: it.cause == "prefixed_keys",
        "a compiled module has other keys",
        hint="Compile with `module.compile()`, which keeps the keys. For a checkpoint that you already have, take "
        "`_orig_mod.` out of its keys, and load it before you compile.",
    ),
    Rule(
        "names that match nothing",
        lambda it: it.cause == "prefixed_names",
        "a compiled module has other names",
        hint="Compile with `module.compile()`, which keeps the names.",
    ),
    Rule(
        "a call of the plain object",
        lambda it: it.cause == "plain_call",
        "the uncompiled original is called",
        hint="Call what `torch.compile` returns. It leaves what it is given as it was.",
    ),
    Rule(
        "a library's call of the plain module",
        lambda it: it.cause == "library_call",
        "a library calls the uncompiled original",
        hint="Compile the module in place, with `module.compile()`, so that every caller runs compiled code.",
    ),
    Rule(
        "a method that calls the plain module",
        lambda it: it.cause == "other_method",
        "a method goes round the compiled module",
        hint="Compile its `forward` instead, with `module.forward = torch.compile(module.forward)`.",
    ),
    Rule(
        "a method that never calls the module",
        lambda it: it.cause == "other_entry",
        "a method goes round the compiled module",
        hint="Give that method to `torch.compile`, or the layers that it calls.",
    ),
    Rule(
        "compiling is switched off",
        lambda it: it.cause == "switched_off",
        "compiling is switched off",
        hint="Switch that back before the call, unless you meant to run eagerly.",
    ),
    Rule(
        "a dispatch mode",
        lambda it: it.cause == "dispatch_mode",
        "a dispatch mode turned compiling off",
        hint="Under the mode, call the uncompiled function or module. Call the compiled one only outside it.",
    ),
    Rule(
        "a copy that runs its original",
        lambda it: it.cause == "shared_weights",
        "a copy runs the original's weights",
        hint="Make the copy before you compile, and then compile each of the two.",
    ),
    Rule(
        "a pickled function",
        lambda it: it.cause == "pickled",
        "a compiled function cannot be pickled",
        hint="Save or send the uncompiled one, and compile it where it arrives.",
    ),
    Rule(
        "another tracer",
        lambda it: it.cause == "traced_again",
        "a compiled object cannot be traced again",
        hint="Trace the module or function as it was before `torch.compile`.",
    ),
    Rule(
        "an input that an export refuses", lambda it: it.cause == "refused_input", "an exported model refuses an input"
    ),
    Rule("what a wrapper lacks", lambda it: it.cause == "not_forwarded", "a compiled object is of another class"),
    Rule(
        "another module of its class",
        lambda it: it.cause == "other_object",
        "the compiled module is never called",
        hint="Compile the module that you call.",
    ),
    Rule(
        "a hook that came late",
        lambda it: it.cause == "unguarded_hook",
        "a hook does not run",
        hint="Set `torch._dynamo.config.skip_nnmodule_hook_guards = False`, or add the hook before the first call.",
    ),
    Rule("an unguarded input", lambda it: it.cause == "unguarded_input", "an input does not fit the compiled code"),
)
