"""Why a failed guard exists, and what to try. No hint here has been tried on the program; `advise` does that."""

import re
from collections.abc import Sequence
from itertools import pairwise

from compdbg.analysis.diagnose.misses import Miss, most_in_a_frame, pinned_value, subjects_of
from compdbg.analysis.diagnose.rules import Rule
from compdbg.model import Source
from compdbg.model.text import listed
from compdbg.shapes import names, variables

_ASKED = ("decision", "required")
_REGISTERED = re.compile(r"force_parameter_static_shapes|\._(?:buffers|parameters)\['\w+'\]' size mismatch")
_WHO = {
    "trace": "Tracing",
    "aot": "AOTAutograd",
    "lowering": "Inductor's lowering",
    "codegen": "Inductor's code generator",
}


def for_a_pinned_size(sizes: str, source: Source | None) -> str:
    if source and source.package:
        return (
            f"`{source.package}` needs a plain integer for {sizes} here. Pad or resize to a few sizes, or compile "
            "only the submodules that do not reach this line."
        )
    return (
        f"Rewrite this line so that it needs no plain integer for {sizes}, move it out of the compiled function, "
        "or pad to a few sizes."
    )


class FailedGuard:
    """What the rules ask about, and the phrases that they use. `misses` are all that have this cause."""

    def __init__(self, miss: Miss, misses: Sequence[Miss]) -> None:
        self.guard = guard = miss.guards[0]
        self.kind, self.cause, self.topic, self.words = guard.kind, guard.cause, guard.topic, miss.words or ""
        self.now_symbolic, self.repeats = miss.turns_symbolic, most_in_a_frame(misses) > 1
        self.sizes = listed(subjects_of(miss.alike)) or "the size"
        self.is_kept_static = miss.compile.options.get("dynamic") == "False"
        symbolic = {source for symbol in miss.compile.symbols for source in symbol.sources}
        is_pinned = not self.now_symbolic and not symbolic.isdisjoint(subjects_of(miss.guards))
        self.is_pinned_again = self.cause == "static" and is_pinned
        """Then the finding about that pin has the line, and the hint."""
        self.unpin = for_a_pinned_size(self.sizes, guard.source)
        self.name = next(iter(subjects_of([guard]) or guard.reads), "").removesuffix(".*")
        self.pinned = type(pinned_value(guard))
        self.is_decision = guard.kind == "shape" and guard.cause in _ASKED and isinstance(guard.expr, tuple)
        self.counts = self.repeats and isinstance(guard.expr, tuple) and guard.expr[0] == "eq"
        self.is_state = miss.closest is not None and self.name in miss.closest.state
        self.made_again = any(each.text == guard.text for each in miss.compile.guards)
        self.parameter, self.indexed = _parameter(miss), _indexed(misses)
        self.who = _WHO.get(guard.stage or "", "The compiler")
        self.where = (f" for {guard.op}" if guard.op else "") + (" in the backward graph" if guard.backward else "")
        self.where += f" ({guard.compiler_source})" if guard.compiler_source else ""
        wanted = [each.guards[0].text.rpartition(" == ")[2] for each in misses if each.failed]
        self.grows = self.repeats and all(
            a.isdecimal() and b.isdecimal() and int(a) < int(b) for a, b in pairwise(wanted)
        )
        self.only_one = all(each.values.get(name) == 1 for each in misses for name in subjects_of(each.guards[:1]))
        """A size of 1 has a compile of its own in any case, so no pin is to blame for that."""
        self.stays_pinned = not (self.now_symbolic or self.only_one) if self.pinned is int else self.counts
        self.keywords = miss.came + miss.went and all(key.isidentifier() for key in miss.came + miss.went)
        self.outer = listed(miss.outer_sizes, quoted=False, most=2)
        self.view = next(iter(re.findall(r"(?<!\S)(\S+?)(?:\._base\.| is a view$)", guard.text)), None)
        self.keys = None if self.grows else _key_changes(miss)


def _key_changes(miss: Miss) -> str:
    """Such as `mask was added`."""
    changes = ((miss.came, "added"), (miss.went, "left out"))
    return " and ".join(
        f"{listed(items, quoted=False, most=2)} {'was' if len(items) == 1 else 'were'} {verb}"
        for items, verb in changes
        if items
    )


def _parameter(miss: Miss) -> str | None:
    """The parameter or the buffer among the tensors whose sizes changed."""
    changed = [parts[0] for parts in map(names.split, subjects_of(miss.guards)) if parts and parts[1] == "size"]
    known = {guard.reads[0] for guard in (miss.closest.guards if miss.closest else ()) if guard.type == "Parameter"}
    told = changed if _REGISTERED.search(miss.words or "") else []
    # An op ties the size of its input to that of a weight, so the input's guard may be the first to fail.
    size = re.compile(rf"(\S+) is torch\.\w+\[.*\b{re.escape(str(pinned_value(miss.guards[0])))}\b")
    tied = [found[1] for it in miss.guards[1:] if it.kind == "parameter" and (found := size.match(it.text))]
    return next(iter([name for name in changed if name in known] or told or tied), None)


def _indexed(misses: Sequence[Miss]) -> str | None:
    """The list or dict of which each compile reads just the item that the changing value names."""
    found = []
    for miss in misses:
        if miss.closest and miss.failed and (index := pinned_value(miss.guards[0])) is not None:
            read = {name for guard in miss.closest.guards for name in (*guard.reads, *variables(guard.expr or 0))}
            read |= {name for guard in miss.closest.guards for name in re.findall(r"check_tensor\((.*?), ", guard.text)}
            items = {(name[: each.start()], each[1]) for name in read for each in re.finditer(r"\[([^][]+)\]", name)}
            others = {name for name, key in items if key != repr(index)}
            found.append({name for name, _ in items} - others)
    return min(set.intersection(*found), default=None) if len(found) > 1 else None


RULES = (
    Rule(
        "a guarded object was freed",
        lambda it: "got deallocated" in it.words and it.topic != "class",
        "an object that it was compiled for was freed",
        "That object has been freed, and torch dropped the compile with it.",
        "Keep that object and change its contents, as with `copy_` for a tensor, or `zero_grad(set_to_none=False)` for "
        "gradients.",
    ),
    Rule(
        "a class made anew",
        lambda it: it.topic == "class" and (it.made_again or "got deallocated" in it.words),
        "the class of {it.name} is defined anew",
        "The class has the same name as before, but is another class.",
        "Define the class once, outside the loop or the function that makes its instances.",
    ),
    Rule("a size within a tensor subclass", lambda it: it.outer, "{it.outer} changed"),
    Rule(
        "other keywords",
        lambda it: it.keywords,
        says="A function that takes `**kwargs` is compiled for one set of keywords.",
        hint="Give the same keywords in every call, or warm up each set of them.",
    ),
    Rule("a dict gains or loses items", lambda it: it.keys, "{it.keys}"),
    Rule(
        "the size of a parameter or a buffer",
        lambda it: it.parameter and not it.now_symbolic,
        "{it.parameter} has another size",
        "The sizes of parameters and buffers never turn symbolic, so each new size of `{it.parameter}` compiles again.",
        "Set `torch._dynamo.config.force_parameter_static_shapes = False`, and for a layer of torch's own "
        "`force_nn_module_property_static_shapes = False` too.",
    ),
    Rule(
        "an index into a list, or a key of a dict",
        lambda it: it.indexed,
        says="It picks an item of `{it.indexed}`, and Dynamo builds that choice into the graph.",
        hint="Look the item of `{it.indexed}` up outside the compiled function, and pass it in instead of `{it.name}`.",
    ),
    Rule(
        "a scheduled learning rate",
        lambda it: it.pinned is float and it.name.endswith("['lr']"),
        says="The learning rate is a Python float, which the compiled step takes for a constant.",
        hint="Give the optimizer `lr=torch.tensor(...)`. A scheduler then updates that tensor in place.",
    ),
    Rule(
        "a scheduled momentum",
        lambda it: it.pinned is float and re.search(r"\['(?:betas|momentum)'\]", it.name),
        says="The momentum is a Python float, which the compiled step takes for a constant.",
        hint="If a scheduler such as `OneCycleLR` or `CyclicLR` changes it, give that `cycle_momentum=False`.",
    ),
    Rule(
        "a float",
        lambda it: it.pinned is float and not it.now_symbolic,
        says="`{it.name}` is a Python float, which this graph takes for a constant.",
        hint="Keep `{it.name}` in a tensor with no dimensions, and update that in place.",
    ),
    Rule(
        "a counter",
        lambda it: it.pinned is int and it.is_state and not names.split(it.name),
        says="Dynamo takes the integers in modules and globals for constants.",
        hint="Keep `{it.name}` in a tensor, or use it only outside the compiled function.",
    ),
    Rule(
        "a size that turns symbolic",
        lambda it: it.now_symbolic and (it.cause == "static" or it.pinned is int),
        says="Sizes and numbers start out static; the new compile leaves it symbolic.",
    ),
    Rule(
        "a size that an option keeps static",
        lambda it: it.cause == "static" and it.is_kept_static,
        says="`dynamic=False` keeps every size static, so each new value compiles again.",
        hint="Leave out `dynamic=False`, or pad to a few sizes.",
    ),
    Rule(
        "a size that stays pinned when it is symbolic",
        lambda it: it.is_pinned_again,
        says="The size started out static. It is symbolic in the new compile, where the code pins it again.",
    ),
    Rule(
        "a static size",
        lambda it: it.cause == "static" and not it.is_pinned_again,
        says="Sizes and numbers start out static, and each new value compiles again.",
        hint="Sizes that will vary can start out symbolic, with `torch._dynamo.mark_dynamic` or `dynamic=True`.",
    ),
    Rule(
        "0/1 specialization",
        lambda it: it.cause == "zero_one",
        says="Sizes of 0 and 1 always get a compile of their own.",
        hint="`torch._dynamo.decorators.mark_unbacked` makes one compile serve 0 and 1 too.",
    ),
    Rule(
        "duck sizing",
        lambda it: it.cause == "duck",
        says="The two were equal in the call that made that compile, so they share one symbol.",
        hint="Set `torch.fx.experimental._config.use_duck_shape = False`, or start with unequal sizes.",
    ),
    Rule(
        "a view of another tensor",
        lambda it: it.view,
        "{it.view} is a view of another tensor in some calls",
        "With symbolic sizes, a compile for a view such as a slice also depends on the tensor that it was taken from.",
        "Pass a `clone()` of the view, also in a warm-up.",
    ),
    Rule(
        "other strides",
        lambda it: it.cause == "layout",
        says="The tensor is laid out differently in memory.",
        hint="Pass the tensor through `.contiguous()` before the call.",
    ),
    Rule(
        "a guard from a disk cache",
        lambda it: it.cause == "cache",
        says="A disk cache brought this guard back without its origin, which a recording with `--cold` shows.",
    ),
    Rule(
        "a question about a size",
        lambda it: it.cause in _ASKED,
        says="{it.who} added this guard{it.where}.",
    ),
    Rule(
        "a pinned size", lambda it: it.kind == "shape" and it.stays_pinned and not it.is_pinned_again, hint="{it.unpin}"
    ),
    Rule(
        "a branch on a size",
        lambda it: it.is_decision and it.pinned is not int,
        hint="Each side of this guard compiles once. Warm both up, or keep all calls on one side, as by padding.",
    ),
    Rule(
        "inference mode",
        lambda it: it.topic == "dispatch" and "ADInplaceOrView" in it.words and it.words.count("Autograd") < 2,
        "one call ran under inference_mode and another did not",
        "A tensor has other dispatch keys under `torch.inference_mode()`, and so has one that was made there.",
        "Make every call in the same mode, the warm-up too: all under `inference_mode`, or all under `no_grad`.",
    ),
    Rule(
        "another sort of dispatch",
        lambda it: it.topic == "dispatch",
        "a tensor has another class, device or layout",
        "torch picks its kernels by these, so each needs a compile.",
        "Give the tensor the same class, device and layout in every call.",
    ),
    Rule(
        "a growing container",
        lambda it: it.topic == "length" and it.grows,
        says="It is longer in each call, and a compile is made for one length.",
        hint="Return the new item and add it outside the compiled function, or in one under `torch.compiler.disable`.",
    ),
    Rule(
        "another length",
        lambda it: it.topic == "length",
        says="A compile is made for one length of each list or dict that it reads.",
        hint="Keep its length the same in every call, or stack its items into one tensor.",
    ),
    Rule(
        "other keys",
        lambda it: it.topic == "keys",
        says="A compile that goes through a dict is made for its keys, in their order.",
        hint="Give the dict the same keys in the same order in every call, or read it by key instead of in a loop.",
    ),
    Rule(
        "a key comes or goes",
        lambda it: it.topic == "member",
        says="Dynamo builds the answer to `in` or `get` into the graph.",
        hint="Fill in the key before the first call, so that every call finds it.",
    ),
    Rule(
        "an attribute comes or goes",
        lambda it: it.topic == "attribute",
        says="Dynamo builds into the graph whether an object has this attribute.",
        hint="Set the attribute before the first call, as in `__init__`.",
    ),
    Rule(
        "None in some calls",
        lambda it: it.topic == "none",
        says="A compile is made either for `None` or for a value.",
        hint="Start with a real value, such as an empty or a zero tensor, or warm up both ways.",
    ),
    Rule(
        "an iterator has moved on",
        lambda it: it.topic == "iterator",
        says="A compile is made for one position of an iterator.",
        hint="Call `next` outside the compiled function, and pass in what it gives.",
    ),
    Rule(
        "other aliasing",
        lambda it: it.topic == "aliasing",
        says="A compile is made for which of its inputs are the same object.",
        hint="Pass separate objects in every call, with `clone` if need be.",
    ),
    Rule(
        "other metadata",
        lambda it: it.topic == "subclass",
        says="What a tensor subclass keeps beside its tensors, such as a placement, is a constant of the graph.",
        hint="Keep that the same in every call, or move what changes into one of its tensors.",
    ),
    Rule(
        "another transform",
        lambda it: it.topic == "transform",
        says="A compile is made for the `vmap`, `grad` or `jvp` that is on round it.",
        hint="Compile the transformed function as a whole, instead of transforming the compiled one.",
    ),
    Rule(
        "another context",
        lambda it: it.topic in ("saved_hooks", "function_mode", "device", "setting"),
        says="A compile is made for the contexts and settings of torch that were on.",
    ),
    Rule(
        "another mode",
        lambda it: it.kind == "global",
        hint="Make every call in the same mode. Each mode, such as with and without gradients, needs its own compile.",
    ),
    Rule(
        "a tensor that starts to need a gradient",
        lambda it: it.name.endswith(".requires_grad") and pinned_value(it.guard) is False,
        says="Whatever is computed from a weight needs a gradient, and a compile is made either with one or without.",
        hint="Detach what you keep for the next call, or give the first call a tensor that needs a gradient too.",
    ),
    Rule(
        "another sort of tensor",
        lambda it: it.kind == "tensor" or it.topic == "form",
        says="A compile is made for one dtype, device and rank of each tensor, and for the sizes of its weights.",
        hint="Give the tensor the same dtype, device, rank and `requires_grad` in every call.",
    ),
    Rule(
        "another type",
        lambda it: it.kind == "type",
        says="A compile is made for one class of each value that it reads.",
        hint="Give it the same type in every call, and define its class only once.",
    ),
    Rule(
        "another object",
        lambda it: it.kind == "identity",
        says="Dynamo tells functions, classes and some other objects apart by their identity.",
        hint="Pass the same object in every call: make it once, outside the loop.",
    ),
    Rule(
        "another string or flag",
        lambda it: it.kind == "value" and it.guard.text.endswith(("'", '"', " None", " True", " False")),
        hint="Each value of it compiles once. Warm them all up, or choose between them outside the compiled function.",
    ),
    Rule(
        "another number",
        lambda it: it.kind == "value",
        says="Dynamo builds this value into the graph.",
        hint="Keep a number that changes in a tensor, or use it only outside the compiled function.",
    ),
)
