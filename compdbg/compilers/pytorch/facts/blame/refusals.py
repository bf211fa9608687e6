"""Explains the error by which the stance `fail_on_recompile` refuses to compile."""

import re
from collections.abc import Mapping
from dataclasses import replace

from compdbg.compilers.pytorch.facts.blame.reasons import Reason, read_reason
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.model import Failure
from compdbg.model.text import counted, listed
from compdbg.shapes import Scalar, names, truth, variables

_MAX_SHOWN = 3
_MISSED = (
    "A compile of the warm-up fits this call, and torch passed it over. That happens where threads call at once, "
    "since each moves the compile that it used to the front while the others search."
)
_REASON = re.compile(r"^[ -]*(!?[\d/]{3,30}: .*)", re.MULTILINE)
_COMPARES_A_STRING = re.compile(r"""(?:[=!]=| in) [(\[{]?['"]""")
_GLOBAL = "GLOBAL_STATE changed: "
_OF_A_TENSOR = re.compile(r"tensor '(.{1,500}?)' (dtype|dispatch key set|device index) mismatch")
_OTHER = {
    "dtype": "another dtype",
    "device index": "another device",
    "dispatch key set": "another device, or with `inference_mode` or autocast set otherwise",
}


def with_refusal(failure: Failure, text: str, naming: Naming, given: Mapping[str, Scalar] | None) -> Failure:
    """`text` is the whole error, and `given` are the known variables of the frame that was refused.

    `given` is None after a graph break, where a size may have come out of a tensor. Only the error itself quotes those.
    """
    if "Unexpected recompilation: runtime guards failed" in text:
        return replace(failure, cause="missed_compile", sizes=(), detail=_MISSED)
    # The compiles that came later are the more general ones.
    reasons = [read_reason(each, naming) for each in _REASON.findall(text)]
    reasons.sort(key=lambda each: [int(number) for number in re.findall(r"\d+", each.rival or "")], reverse=True)
    opening = "torch's stance forbids compiling, and the warm-up has no call like this one."
    if not reasons:
        lack = None if "guard failure" in text else "torch names no guard; the function may never have been compiled."
        return replace(failure, sizes=(), detail=" ".join(filter(None, [opening, lack])))
    shown = reasons[:_MAX_SHOWN]
    values = {name: value for each in shown for name, value in each.values.items()} | dict(given or {})
    read = list(dict.fromkeys(name for each in shown for guard in each.guards for name in variables(guard.expr or 0)))
    sentences = [opening, *(f"Compile {each.rival} {_demand(each, values)}." for each in shown)]
    if more := len(reasons) - len(shown):
        sentences.append(f"It also misses {counted(more, 'earlier compile')}.")
    known = [f"{name} = {values[name]}" for name in read if type(values.get(name)) in (int, float, bool)]
    if known and given is not None:
        sentences.append(f"This call has {listed(known)}.")
    return replace(failure, sizes=tuple(name for name in read if name in (given or ())), detail=" ".join(sentences))


def _demand(reason: Reason, values: Mapping[str, Scalar]) -> str:
    """What a compile needs. A string may be the user's data, so only the error itself quotes one."""
    if reason.code.startswith(_GLOBAL):
        return f"was made with {listed(re.findall(r'[a-z_]{3,}', reason.code.removeprefix(_GLOBAL)))} set otherwise"
    if (said := _OF_A_TENSOR.match(reason.code)) and "'" not in said[1]:
        return f"was made for `{said[1]}` with {_OTHER[said[2]]}"
    # torch names a whole chain such as `2 <= n <= 8`.
    failed = [each for each in reason.guards if each.expr is not None and truth(each.expr, values) is False]
    guards = failed or reason.guards
    if all(guard.expr is not None for guard in guards):
        if not any(_COMPARES_A_STRING.search(guard.text) for guard in guards):
            return f"needs `{' and '.join(guard.text for guard in guards)}`"
        subjects = (name for guard in guards for name in variables(guard.expr or 0) if not names.split(name))
        return f"needs another value of {listed(subjects)}"
    text = guards[0].text
    return "fails the guard that torch quotes" if "'" in text else f"needs `{text}`"
