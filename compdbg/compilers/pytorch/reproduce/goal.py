"""What a reproducer has to do, and whether a run of one did it."""

import re
from dataclasses import dataclass

from compdbg.compilers.pytorch.facts import messages
from compdbg.compilers.pytorch.logs import errors
from compdbg.compilers.pytorch.logs.tracebacks import chains_in
from compdbg.model import FAULTS, KINDS, Call, Compile, Failure, Finding, Guard, Run
from compdbg.model.identity import Identity
from compdbg.process.children import Ended
from compdbg.shapes import variables

_REPRODUCIBLE = (*FAULTS, "recompile_limit", "recompile", "graph_break")


@dataclass(frozen=True)
class Goal:
    finding: Finding | None
    """None if the script only has to make the calls."""
    compile: Compile | None
    call: Call | None
    guard: Guard | None = None
    """The most telling of those that failed, for a recompile."""

    @property
    def kind(self) -> str | None:
        return self.finding.kind.removesuffix("_limit") if self.finding else None

    @property
    def stage(self) -> str | None:
        return self.finding.stage if self.finding else None

    @property
    def backward(self) -> bool:
        return bool(self.finding and self.finding.backward)

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS


def goal_of(run: Run) -> Goal:
    """The first finding that a script can show. Without a program, a graph shows no branch and no break."""
    findings = [each for each in run.findings if each.kind in _REPRODUCIBLE]
    if run.origin != "recording":
        findings.sort(key=lambda each: (KINDS.index(each.kind), each.kind == "recompile" and each.source is not None))
    finding = next(iter(findings), None)
    if finding is None:
        compile = next((each for each in reversed(run.compiles) if not each.skipped), None)
    else:
        compile = run.compile_by_id.get(finding.compile or "")
    numbered = run.call_by_number.get(finding.call or 0) if finding else None
    visiting = (call for call in run.calls if compile and any(visit.compile == compile.id for visit in call.visits))
    closest = run.compile_by_id.get(finding.closest or "") if finding else None
    guard = closest.guards[finding.guards[0]] if closest and finding and finding.guards else None
    return Goal(finding, compile, numbered or next(visiting, None), guard)


def is_met(goal: Goal, ending: Ended) -> bool:
    finding = goal.finding
    if finding is None or ending.status in (0, None):
        return finding is None and ending.status == 0
    if finding.kind == "crash":
        return ending.signal is not None and finding.identity.is_like(Identity("crash", exception=ending.signal))
    chains = chains_in(ending.stderr.split("\n"))
    if not chains:
        return False
    failure = errors.failure_of(chains[-1], exact=True)
    if finding.kind == "wrong_result":
        return failure.exception == "AssertionError" and bool(
            re.search("not close|do not match|not equal", failure.message)
        )
    if goal.kind == "recompile":
        return "fail_on_recompile" in failure.message and _may_be_for(goal.guard, ending.stderr)
    if finding.kind == "graph_break":
        said = failure.message.partition(": ")[2]
        if finding.subject and (printed_type := messages.graph_break(said, None).type):
            return finding.identity.is_like(Identity("graph_break", (printed_type,)))
        # A break that has no type has only torch's words.
        return _words(finding.message)[:3] == _words(said)[:3]
    # Outside a lowering, the op that a message names need not be the one at fault. The words say more than the class.
    printed = Identity("error", stage=failure.stage, op=failure.op if finding.stage == "lowering" else None)
    return finding.identity.is_like(printed) and _says_the_same(failure, finding.message)


def _may_be_for(guard: Guard | None, printed: str) -> bool:
    """The recorded inputs break a guard on inputs again. Any other has to be among the reasons that torch prints."""
    if guard is None or guard.kind in ("shape", "tensor", "global"):
        return True
    words = re.findall(r"[A-Za-z_]\w*", next(iter(variables(guard.expr or 0) or guard.reads), ""))
    reasons = printed.rpartition("guard failure(s)")
    return not words or not reasons[1] or words[-1] == "training" or words[-1] in re.findall(r"\w+", reasons[2])


def describe(ending: Ended) -> str:
    """What a run did, to follow the word `it`."""
    if ending.status is None:
        return "took too long"
    if ending.status == 0:
        return "ran without an error"
    chains = chains_in(ending.stderr.split("\n"))
    if ending.status < 0 or not chains:
        return f"was killed by {ending.signal}" if ending.status < 0 else f"exited with {ending.status}"
    message = errors.failure_of(chains[-1], exact=True).message.splitlines()[0]
    return f"raised {message.partition(' filename: ')[0][:200]}"


def _says_the_same(printed: Failure, message: str) -> bool:
    words = _words(message)
    # Dynamo prints this class in place of the first error's, and its own advice ahead of that error's text.
    if printed.exception == "UserError" and len(words) > 1:
        return " ".join(words[1:]) in " ".join(_words(printed.message, most=None))
    return _words(printed.message) == words


def _words(message: str, most: int | None = 8) -> list[str]:
    """The class and the start of a message, up to where sizes, symbols, paths or names may differ."""
    line = re.sub(r"\S*[/\\]\S*|\((?!\)).*|\[.*", " ", message.partition("\n")[0])
    return re.findall(r"\b[A-Za-z]{2,}\b", line)[:most]
