"""Words what is wrong with generated code: the statement, the rule that it breaks, and the user's lines."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.julia import logs
from compdbg.compilers.julia.collected import Instance, Locate, Problem, Statement, node_name
from compdbg.model import Failure, Source

_PLAIN = "an SSA value, a slot, a global or a constant"
_RULES = (
    (r"invalid :\w+ argument", f"An argument must be {_PLAIN}, but {{part}} is none of these."),
    (r"invalid RHS", "{part} has no value, so it cannot be assigned."),
    (r"invalid LHS", "Only a slot or a global can be assigned to, and {part} is neither."),
    (r"invalid argument to :?return", f"What is returned must be {_PLAIN}, but {{part}} is none of these."),
    (
        r"invalid expression head",
        "Its head belongs to surface syntax, or to nothing; lowered code has no such statement.",
    ),
    (r"invalid number of expression args", "It has too few or too many arguments for its head."),
    (r"SSA value out of range", "It reads {part}, but there is no statement of that number."),
    (r"SSA value used before", "It reads {part}, which has not been computed by then."),
    (r"slot out of range", "It uses the slot {part}, but `slotnames` is not that long."),
    (r"jump out of range", "It jumps to a statement that does not exist."),
    (r"no return at the end", "It is the last, but neither returns nor jumps, so the code runs off its end."),
    (r"slotflags", "`slotnames` and `slotflags` must have one entry for each slot."),
    (r"SSAValue|codelocs|ssaflags", "The tables that go with `code` must have one entry for each statement."),
    (r"fewer slots", "The first slots must be the generated function's own arguments, itself included."),
)
_HINTS = (
    (
        r"argument|invalid RHS",
        "Leave such statements unwrapped, or give the inner expression a statement of its own and pass its SSA value.",
    ),
    (r"out of range|used before", "After adding or removing statements or slots, renumber every reference to them."),
)


def invalid_code(
    instance: Instance, locate: Locate, files: Mapping[str, str], events: Sequence[logs.Event], output: str
) -> Failure:
    """For the first problem of an instance. `events` are the errors that Julia had with it."""
    problem, code = instance.problems[0], instance.codes.get("transformed")
    statement = code.statements[problem.index - 1] if code and problem.index else None
    written = locate(statement.file, statement.line) if statement else None
    wrapper = _line_that_builds(statement, files, locate) if statement and problem.head else None
    lines = [each for each in (written, wrapper, locate(instance.file, instance.line)) if each]
    # A transformation that recurses also rewrites Julia's own methods, whose lines are not the user's to change.
    lines.sort(key=lambda each: each.file not in files)
    event = next(iter(events), None)
    julia = logs.failure_of(event, output) if event else Failure("")
    quoted = f"statement {problem.index}: {statement.text}" if statement else "in the code as a whole"
    return replace(
        julia,
        message="\n".join(filter(None, (f"{problem.rule}, {quoted}", julia.message))),
        stage=julia.stage if julia.stage not in (None, "runtime") else "validation",
        traceback="\n\n".join(each.text for each in events)[:100_000] or None,
        op=problem.head or (statement.op if statement else None),
        node=node_name("transformed", problem.index) if problem.index else None,
        source=lines[0] if lines else None,
        related=tuple(each for each in lines[1:] if each in (written, wrapper) and each != lines[0]),
        detail=" ".join(
            filter(None, (_broken_rule(instance, problem, statement), _consequence(event), _others(instance)))
        ),
        hints=tuple(hint for pattern, hint in _HINTS if re.search(pattern, problem.rule))[:1],
    )


def _broken_rule(instance: Instance, problem: Problem, statement: Statement | None) -> str:
    rule = next((text for pattern, text in _RULES if re.search(pattern, problem.rule)), "")
    whole = f"code generated for `{instance.signature}`"
    what = f"Statement {problem.index} of the {whole}, `{statement.text}`," if statement else f"The {whole}"
    return f"{what} is invalid. {rule.format(part=f'`{problem.part}`' if problem.part else 'its operand')}".strip()


def _consequence(event: logs.Event | None) -> str:
    if event is None:
        return "Julia did not complain, but may compile such code wrongly."
    if event.kind == "internal":
        return f"Julia printed an internal error{f' in {event.stage}' * bool(event.stage)}, and carried on."
    return f"Julia then died of {event.exception}." if event.kind == "signal" else "The script then raised an error."


def _others(instance: Instance) -> str | None:
    others = sorted({problem.index for problem in instance.problems if problem.index} - {instance.problems[0].index})
    listed = ", ".join(map(str, others[:8])) + (f" and {len(others) - 8} more" if len(others) > 8 else "")
    return f"Also invalid: statement{'s' * (len(others) > 1)} {listed}." if others else None


def _line_that_builds(statement: Statement, files: Mapping[str, str], locate: Locate) -> Source | None:
    """The one line of the user's that makes an expression with this statement's function in it."""
    name = re.compile(rf"(?<![\w!]){re.escape(statement.op.rpartition('.')[2].lstrip('%'))}(?![\w!])")
    found = [
        (file, number)
        for file, text in files.items()
        for number, line in enumerate(text.split("\n"), 1)
        if re.search(r"\bExpr\(|\bxcall\(|:\(", line) and name.search(line) and not line.lstrip().startswith("#")
    ]
    return locate(*found[0]) if len(found) == 1 else None
