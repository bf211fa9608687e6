"""Changes to the lines that are to blame."""

import ast
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.settings import breaks_allowed, setting
from compdbg.compilers.pytorch.fix.source import Function, first_line

_UNMOVABLE = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)
_INDUCTORS = ("lowering", "codegen", "runtime")


def contiguous(case: Case) -> Iterator[Change]:
    """Of the tensors that the lines read or make, those that are laid out unusually."""
    for line in case.blamed[:2] if case.finding.stage in _INDUCTORS and case.is_fault else ():
        statement, change = line.statement, None
        read = [name for name in _reads(line, statement) if case.variables_at(line).get(name) == "strided"]
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            after = case.survey.variables.items()
            if any(
                file == line.file.name and n > statement.lineno and kinds.get(target.id) == "strided"
                for (file, n), kinds in after
            ):
                is_atom = isinstance(statement.value, ast.Call | ast.Subscript | ast.Attribute | ast.Name)
                value = line.file.segment(statement.value) if is_atom else line.file.bracketed(statement.value)
                read, change = [target.id], line.file.replace(statement.value, f"{value}.contiguous()")
        if change is None and read:
            change = line.file.insert_before(statement, [f"{name} = {name}.contiguous()" for name in read])
            change = change and Change(shown=(f"# before {line}:",)) + change
        if change is not None:
            yield change.described(
                f"make `{'` and `'.join(read)}` contiguous at {line}", "a copy, unless Inductor fuses it", Loss.A_COPY
            )


def fallbacks(case: Case) -> Iterator[Change]:
    """Has Inductor call eager mode's kernels, without breaking the graph."""
    finding = case.finding
    if case.survey.options.get("backend") != "inductor" or finding.stage not in _INDUCTORS:
        return
    tag = Change()
    if finding.kind != "error" or finding.stage == "runtime":
        # The keys of torch's disk caches leave both kinds of fallback out, so they would serve the old code.
        tag = setting(case, "torch.compiler.config.cache_key_tag", f"fallback for {finding.op or 'one line'}")
    op = finding.op or ""
    lowered = any(n.op == op for s in (case.compile.stages if case.compile else ()) if s.graph for n in s.graph.nodes)
    if re.fullmatch(r"aten\.\w+\.\w+", op) and (lowered or (case.compile and case.compile.cache == "hit")):
        lines = (
            "from torch._inductor.lowering import make_fallback",
            f"make_fallback(torch.ops.{op}, warn=False, override_decomp=True)",
        )
        yield (tag + case.with_setup(*lines)).described(
            f"run `{op}` with eager mode's kernel", "that op is not fused, anywhere in the process", Loss.ONE_KERNEL
        )
    if op in case.survey.decomposable and lowered:
        added = f"decompositions.update(torch._decomp.get_decompositions([torch.ops.{op}]))"
        yield (tag + case.with_setup("from torch._inductor.decomposition import decompositions", added)).described(
            f"compile `{op}` as the simpler ops that torch can express it in",
            "those may be slower than its own kernel, anywhere in the process",
            Loss.ONE_KERNEL,
        )
    for line in case.blamed[:1]:
        if change := line.file.within(line.statement, 'with torch.fx.traceback.annotate({"fallback_to_eager": True}):'):
            yield (
                line.file.with_torch() + line.file.with_imports("import torch.fx.traceback") + tag + change
            ).described(f"run the ops of {line} with eager mode's kernels", "those ops are not fused", Loss.ONE_KERNEL)


def eager_lines(case: Case) -> Iterator[Change]:
    for line in case.blamed:
        if change := _hoisted(line):
            cost = "a graph break, and that line is not compiled"
            yield change.described(f"run {line} eagerly", cost, Loss.ONE_LINE) + breaks_allowed(case)


def _hoisted(line: Line) -> Change | None:
    file, statement = line.file, line.statement
    moved: ast.expr | ast.stmt
    match statement:
        case (
            ast.Assign(targets=[ast.Subscript() | ast.Attribute()])
            | ast.AugAssign(target=ast.Subscript() | ast.Attribute())
        ):
            moved = statement
        case ast.Assign(value=value) | ast.AugAssign(value=value) | ast.Expr(value=value) | ast.If(test=value):
            moved = value
        case ast.Return(value=ast.expr() as value) | ast.AnnAssign(value=ast.expr() as value):
            moved = value
        case _:
            return None
    code = ast.unparse(moved)
    if any(isinstance(each, _UNMOVABLE) for each in ast.walk(moved)) or re.search(r"\bsuper\(|\.__\w+(?<!__)\b", code):
        return None
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    scope = file.scope_of(statement)
    name = file.fresh_name(f"eager_{target.id if isinstance(target, ast.Name) else getattr(scope, 'name', 'line')}")
    call = f"{name}({', '.join(_reads(line, moved))})"
    body = file.segment(moved) if moved is statement else f"return {file.segment(moved)}"
    helper = f"@torch.compiler.disable\ndef {call}:\n{indented(body)}"
    return file.with_helper(statement, helper) + file.replace(moved, call)


def _reads(line: Line, node: ast.AST) -> list[str]:
    """The local variables that some code needs, in order."""
    inside = list(ast.walk(node))
    bound = {each.arg for each in inside if isinstance(each, ast.arg)}
    loops = [each.target for each in inside if isinstance(each, ast.comprehension)]
    bound |= {each.id for target in loops for each in ast.walk(target) if isinstance(each, ast.Name)}
    local = line.file.locals_at(line.statement) - bound
    read = [
        each for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load) and each.id in local
    ]
    return list(dict.fromkeys(each.id for each in sorted(read, key=line.file.span)))


def eager_functions(case: Case) -> Iterator[Change]:
    entries = {
        case.run.compile_by_id[call.compile].source for call in case.calls if call.compile in case.run.compile_by_id
    }
    for line in case.blamed[:1]:
        function = line.file.scope_of(line.statement)
        if (
            not isinstance(function, Function)
            or function.decorator_list
            or line.file.scope_of(function) is not line.file.tree
        ):
            continue
        if any(each and (each.file, each.line) == (line.file.name, first_line(function)) for each in entries):
            continue
        change = line.file.with_torch() + line.file.decorated(function, "torch.compiler.disable")
        cost = "a graph break at each call of it, and it is not compiled"
        yield change.described(f"run `{function.name}` eagerly", cost, Loss.ONE_FUNCTION) + breaks_allowed(case)
