"""Changes to what a function is given, other than its sizes."""

import ast
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.model.text import listed


def requiring_grad(case: Case) -> Iterator[Change]:
    """A recurrent state starts as a constant, and is the result of the model from then on."""
    changed = [name.removesuffix(".requires_grad") for name in case.finding.sizes if name.endswith(".requires_grad")]
    tensors = [name for name in changed if name.isidentifier()]
    body = []
    for name in tensors:
        body += [
            f"if torch.is_grad_enabled() and not {name}.requires_grad:",
            f"    {name} = {name}.detach().requires_grad_()",
        ]
    if tensors and not case.is_fault and (change := case.with_caller("call_with_grad", tensors, body)):
        yield change.described(
            f"let {listed(tensors)} require a gradient in every call",
            "where it did not, a gradient is computed and thrown away",
            Loss.A_COPY,
        )


def contiguous(case: Case) -> Iterator[Change]:
    forms = ((each.name, Form(each.shape or (), each.stride or ())) for call in case.calls for each in call.inputs)
    strided = list(dict.fromkeys(name for name, form in forms if name.isidentifier() and not form.is_contiguous))
    body = [f"{name} = {name}.contiguous()" for name in strided]
    if strided and (change := case.with_caller("call_contiguous", strided, body)):
        yield change.described(
            f"make {listed(strided)} contiguous before the call", "a copy, for each call that is not", Loss.A_COPY
        )


def as_tensors(case: Case) -> Iterator[Change]:
    """No guard reads the value in a tensor."""
    kinds = {each.name: each.kind for call in case.calls for each in call.inputs}
    changing = [] if case.is_fault else list(case.finding.sizes)
    numbers = [name for name in changing if name.isidentifier() and kinds.get(name) in ("int", "float")]
    # A tensor of no dimensions leaves the type of a result to the other operands, as a number does.
    body = [f"{each} = torch.tensor({each}{', dtype=torch.float64' * (kinds[each] == 'float')})" for each in numbers]
    cost = "code that branches on it, or uses it as a size, breaks the graph"
    if numbers and (change := case.with_caller("call_with_tensors", numbers, body)):
        yield change.described(f"pass {listed(numbers)} as a tensor", cost, Loss.SOME_VALUES)
    for name in (each for each in changing if each not in kinds):
        key = next(reversed(re.findall(r"\.(\w+)$|\['(\w+)'\]$", name)), ("", ""))
        starts = [(file, value) for file, node in case.all_nodes() if (value := _start_of("".join(key), node))]
        if len(starts) == 1:
            file, value = starts[0]
            change = file.with_torch() + file.replace(value, f"torch.tensor({file.segment(value)})")
            yield (change + Change(needs_rerun=True)).described(f"start `{name}` as a tensor", cost, Loss.SOME_VALUES)


def _start_of(key: str, node: ast.AST) -> ast.expr | None:
    """The number with which an attribute or an optimizer's setting starts."""
    match node:
        case ast.Assign([ast.Attribute(_, name)], value) | ast.keyword(name, value) if name == key:
            return value if isinstance(value, ast.Constant) and type(value.value) in (int, float) else None
    return None
