"""Reads the guards that Dynamo prints: a tree from torch 2.4 on, and a flat list before that."""

import re
from collections.abc import Iterable

from compdbg.compilers.pytorch.facts.guard_text import RawGuard, raw_guard, split_comment
from compdbg.compilers.pytorch.logs.draft import Draft

TREE = "TREE_GUARD_MANAGER:"
_MAX_GUARD = 20_000
_BRANCH = re.compile(r"((?:\| )*)\+- (?:([A-Z_]+)(?:: (.*))?$|(.*))")
_MANAGER = re.compile(r"source=(.{1,2000}?)(?:, accessed_by=|, type=|$)")
_ARGUMENT = re.compile(r"FrameLocalsGuardAccessor\(key='(\w+)', framelocals_idx=(\d{1,6})\)")
_MODULE = re.compile(r"(.+?)\.(?:_modules|_parameters|_buffers|_forward_hooks|_forward_pre_hooks|param_groups)\b")
_SOURCE = r"[LG]\['[^']+'\](?:\.\w+|\['[^']*'\]|\[-?\d+\])*"
_FLAT = tuple(
    (check, re.compile(pattern.replace("@", _SOURCE)))
    for check, pattern in (
        ("TENSOR_MATCH", r"check_tensor\((.{1,2000}?), [\w.]+, DispatchKeySet"),
        ("TYPE_MATCH", r"___check_type_id\((.*), \d+\)$"),
        ("ID_MATCH", r"___check_obj_id\((.*), \d+\)$"),
        ("LENGTH_CHECK", r"len\((.*)\) == \d+$"),
        ("NO_HASATTR", r"(?:not )?hasattr\((@),"),
        ("OBJECT_ALIASING", r"(@) is @$"),
        ("EQUALS_MATCH", r"(@) == (?:-?[\d.e+-]+|True|False|'.*'|[\[(][-\d, ]*[\])])$"),
        ("GLOBAL_STATE", r"(?:not )?(?:___\w+\(\)$|utils_device|___skip_backend_check)()"),
        ("SHAPE", r"()(?=.*\.(?:size\(\)\[|stride\(\)\[|storage_offset\(\)))|()(?=.*@ *[-+*/%<>])|()(?=.*[<>]=? @)"),
    )
)


def take_guards(draft: Draft, text: str) -> None:
    if TREE in text:
        _take_tree(draft, text.partition(TREE)[2].split("\n"))
    else:
        take_flat_guards(draft, text.split("\n"))


def _take_tree(draft: Draft, lines: Iterable[str]) -> None:
    found: list[RawGuard] = []
    owners: list[str] = []
    for line in lines:
        branch = _BRANCH.match(line.strip()[:_MAX_GUARD])
        if branch is None:
            continue
        depth, check, code = len(branch[1]) // 2, branch[2], branch[3]
        if check is None:
            manager = _MANAGER.search(branch[4])
            owners[depth:] = ["L"] * (depth - len(owners)) + [manager[1] if manager else "L"]
            note_module(draft, owners[-1])
            if argument := _ARGUMENT.search(branch[4]):
                draft.order[argument[1]] = int(argument[2])
        elif code:
            source = owners[depth - 1] if 0 < depth <= len(owners) else "L"
            # Each condition of a guard has a line of its own, and only those on marks must be read together.
            goes_on = check == "DIMENSION_DYNAMIC_MARKING_GUARD" and found and found[-1][:2] == (check, source)
            parts = (*found.pop().parts, code) if goes_on else (code,)
            found.append(raw_guard(check, source, parts, check == "LAMBDA_GUARD" and depth == 0))
    draft.raw_guards = found


def take_flat_guards(draft: Draft, lines: Iterable[str]) -> None:
    draft.raw_guards = [
        _classified(code) for line in lines if (code := line.strip()[:_MAX_GUARD]) and code != "GUARDS:"
    ]
    for raw in draft.raw_guards:
        note_module(draft, raw.source)


def _classified(part: str) -> RawGuard:
    code = split_comment(part)[0]
    if code.endswith("___is_grad_enabled()"):
        mode = "false" if code.startswith("not ") else "true"
        return RawGuard("GLOBAL_STATE", "L", (f'{{"grad_mode": {mode}}}',))
    for check, pattern in _FLAT if len(code) < 3000 else ():
        if match := pattern.match(code):
            return RawGuard(check, match[1] or "L", (part,))
    return RawGuard("LAMBDA_GUARD", "L", (part,))


def note_module(draft: Draft, source: str) -> None:
    """A log names a module's class but not its bases, so a module is known by what is read from it."""
    if ("._" in source or ".param_groups" in source) and (match := _MODULE.match(source)):
        draft.modules.add(match[1])
