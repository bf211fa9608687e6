"""Changes to what a function is given, other than its sizes."""

import ast
from collections.abc import Iterator

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.sharing import tells_a_copy
from compdbg.compilers.pytorch.fix.cures.terms import Terms
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.model.text import listed

_ONLY_ARITHMETIC = "code that is added later and branches on it, or uses it as a size, breaks the graph"


def requiring_grad(case: Case) -> Iterator[Change]:
    """A recurrent state starts as a constant, and is the result of the model from then on. It is made a leaf.

    Without weights that are trained, the results would start to require a gradient, which the caller may not expect.
    """
    changed = [name.removesuffix(".requires_grad") for name in case.finding.sizes if name.endswith(".requires_grad")]
    seen = (pair for names in case.survey.variables.values() for pair in names.items() if pair[0] not in changed)
    is_trained = any(held.needs_grad and not held.has_history for _, kinds in seen for held in kinds)
    tensors = [name for name in changed if is_trained and _may_be_replaced(case, name, "requires_grad")]
    body = []
    for name in tensors:
        body += [
            f"if torch.is_grad_enabled() and not {name}.requires_grad:",
            f"    {name} = {name}.detach().requires_grad_()",
        ]
    if tensors and (change := case.with_caller("call_with_grad", tensors, body)):
        yield change.described(
            f"let {listed(tensors)} require a gradient in every call",
            "where it did not, a gradient is computed and thrown away",
            Loss.A_COPY,
        )


def contiguous(case: Case) -> Iterator[Change]:
    """An argument that is laid out unusually is copied before the call."""
    forms = ((it.name, Form(it.shape or (), it.stride or ())) for call in case.calls for it in call.inputs)
    unusual = dict.fromkeys(name for name, form in forms if not form.is_contiguous)
    strided = [name for name in unusual if _may_be_replaced(case, name)]
    body = [f"{name} = {name}.contiguous()" for name in strided]
    if strided and (change := case.with_caller("call_contiguous", strided, body)):
        yield change.described(
            f"make {listed(strided)} contiguous before the call",
            "a copy, for each call that is not; a result that was a view of it is one of the copy",
            Loss.A_COPY,
        )


def _may_be_replaced(case: Case, name: str, *attributes: str) -> bool:
    """Whether an argument is always a tensor, of which the function reads the values and none of `attributes`."""
    if not name.isidentifier() or case.frame is None:
        return name.isidentifier()
    file, function = case.frame
    code = list(ast.walk(function))
    asked = {f"{name} is None", f"{name} is not None", *(f"{name}.{attribute}" for attribute in attributes)}
    is_asked = any(ast.unparse(node) in asked for node in code if isinstance(node, ast.Compare | ast.Attribute))
    return not is_asked and not tells_a_copy(case, file, code, {name})


def as_tensors(case: Case) -> Iterator[Change]:
    """A number that changes is passed as a tensor, whose value no guard reads.

    That is the same only in arithmetic with a floating tensor that has dimensions, which decides the result's type.
    """
    if case.frame is None:
        return
    file, function = case.frame
    kinds = {it.name: it.kind for call in case.calls for it in call.inputs}
    uses = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    numbers = [
        name
        for name in case.finding.sizes
        if name.isidentifier() and kinds.get(name) in ("int", "float")
        if all(_acts_as_a_tensor(case, file, use, kinds[name] == "float") for use in uses if use.id == name)
    ]
    # Where the recorded calls pass an `int`, a later one may well pass a `float`.
    body = [f"{name} = torch.tensor({name}, dtype=torch.float64)" for name in numbers]
    if numbers and (change := case.with_caller("call_with_tensors", numbers, body)):
        yield change.described(f"pass {listed(numbers)} as a tensor", _ONLY_ARITHMETIC, Loss.SOME_VALUES)


def _acts_as_a_tensor(case: Case, file: SourceFile, use: ast.expr, is_float: bool) -> bool:
    """Python adds and multiplies floats as `float64` does. It divides by zero otherwise, and its integers are exact."""
    outer = next(file.ancestors(use))
    statement = next(node for node in file.ancestors(use) if isinstance(node, ast.stmt))
    if isinstance(outer, ast.UnaryOp) and isinstance(outer.op, ast.USub):
        return _acts_as_a_tensor(case, file, outer, is_float)
    if not isinstance(outer, ast.BinOp) or not isinstance(outer.op, ast.Add | ast.Sub | ast.Mult | ast.Div):
        return False
    other = Terms(case, Line(file, statement)).of(outer.right if outer.left is use else outer.left)
    if other and other.is_tensor:
        return other.is_float and bool(other.shape)
    is_alike = other and other.dtype in ("int", "float") and is_float and not isinstance(outer.op, ast.Div)
    return bool(is_alike) and _acts_as_a_tensor(case, file, outer, is_float)


def tensor_rate(case: Case) -> Iterator[Change]:
    """Each group's rate becomes a tensor, which torch's optimizers take, and its schedulers update in place."""
    if not any(name.endswith("['lr']") and "param_groups" in name for name in case.finding.sizes):
        return
    nodes = list(case.all_nodes())
    made = [(file, node) for file, node in nodes if isinstance(node, ast.Assign) and _makes_an_optimizer(node.value)]
    # What reads the rate from its group would get one tensor that changes, in place of a number.
    is_read = any(isinstance(it, ast.Subscript) and ast.unparse(it.slice) == "'lr'" for _, it in nodes)
    if not made or is_read:
        return
    change = Change(needs_rerun=True)
    for file, statement in made:
        group, optimizer = file.fresh_name("group"), file.on_one_line(statement.targets[0])
        loop = f'for {group} in {optimizer}.param_groups:\n    {group}["lr"] = torch.tensor({group}["lr"])'
        change += file.with_torch() + file.insert_after(statement, [loop])
    yield change.described(
        "give the optimizer its learning rate as a tensor",
        "the rate is rounded to `float32`, and a scheduler's `get_last_lr` gives tensors",
        Loss.SOME_VALUES,
    )


def _makes_an_optimizer(value: ast.expr) -> bool:
    if not isinstance(value, ast.Call):
        return False
    owner = ast.unparse(value.func).split(".")[-2:-1]
    return owner == ["optim"] or any(keyword.arg == "lr" for keyword in value.keywords)
