"""Changes to the lines that are to blame."""

import ast
import itertools
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.settings import breaks_allowed, setting
from compdbg.compilers.pytorch.fix.cures.sharing import declared_outside, nodes_from, reads_its_frame, tells_a_copy
from compdbg.compilers.pytorch.fix.cures.terms import Terms, paths_in, stored_in
from compdbg.compilers.pytorch.judge.statements import Function, first_line
from compdbg.model.text import listed

_NAMED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs)
_INDUCTORS = ("lowering", "codegen", "runtime")


def contiguous(case: Case) -> Iterator[Change]:
    """Of the tensors that the blamed lines make or read, those that are laid out unusually are copied."""
    for line in case.blamed[:2] if case.finding.stage in _INDUCTORS else ():
        file, statement, later = line.file, line.statement, nodes_from(line)
        terms, read, change = Terms(case, line), _reads(line, statement), None
        strided = [name for name in read if any(held.is_strided for held in terms.held(name))]
        strided = [name for name in strided if terms.one(ast.Name(name)).kind == "tensor"]
        match statement:
            case ast.Assign([ast.Name(target)], value) if _is_strided_later(case, line, target):
                is_atom = isinstance(value, ast.Call | ast.Subscript | ast.Attribute | ast.Name)
                change = file.replace(
                    value, f"{file.segment(value) if is_atom else file.bracketed(value)}.contiguous()"
                )
                term, strided = terms.of(value), [target]
                shared = {target, *(term.aliases if term else paths_in(value))}
            case _ if strided:
                change = file.insert_before(statement, [f"{name} = {name}.contiguous()" for name in strided])
                change, shared = change and Change(shown=(f"# before {line}:",)) + change, set(strided)
        if change and shared.isdisjoint(declared_outside(line)) and not tells_a_copy(case, file, later, shared):
            cost = "a copy, unless Inductor fuses it; a result that was a view of it is one of the copy"
            yield change.described(f"make {listed(strided)} contiguous at {line}", cost, Loss.A_COPY)


def _is_strided_later(case: Case, line: Line, name: str) -> bool:
    numbers = range(line.statement.lineno + 1, getattr(line.file.scope_of(line.statement), "end_lineno", 0) + 1)
    seen = [held for at in numbers for held in case.survey.variables.get((line.file.name, at), {}).get(name, ())]
    return any(held.is_strided for held in seen) and all(held.kind == "tensor" for held in seen)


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
            f"run `{op}` with eager mode's kernel", f"`{op}` runs unfused, anywhere in the process", Loss.ONE_KERNEL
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
            change = line.file.with_torch() + line.file.with_imports("import torch.fx.traceback") + tag + change
            cost = f"{_subject(line.statement, 'that line')} unfused"
            yield change.described(f"run the ops of {line} with eager mode's kernels", cost, Loss.ONE_KERNEL)


def eager_lines(case: Case) -> Iterator[Change]:
    """`y = f(x)` becomes `y = eager_y(x)`, with a helper that torch does not compile."""
    for line in case.blamed:
        if change := _hoisted(line):
            cost = f"{_subject(line.statement, 'that line')} in eager mode, unfused, and the graph breaks there"
            if any(isinstance(outer, ast.For | ast.While) for outer in line.file.ancestors(line.statement)):
                cost += "; since that is in a loop, the rest of the function may run in eager mode too"
            yield change.described(f"run {line} eagerly", cost, Loss.ONE_LINE) + breaks_allowed(case)


def _subject(code: ast.stmt, whole: str) -> str:
    """The start of a sentence that names what some code calls."""
    callees = (
        node.func for node in ast.walk(code.test if isinstance(code, ast.If) else code) if isinstance(node, ast.Call)
    )
    names = list(dict.fromkeys(filter(None, (getattr(it, "attr", getattr(it, "id", "")) for it in callees))))
    return f"{whole}, with {listed(names)}, runs" if names else f"{whole} runs"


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
    if reads_its_frame(moved) or not _can_be_passed(line, moved):
        return None
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    scope = file.scope_of(statement)
    name = file.fresh_name(f"eager_{target.id if isinstance(target, ast.Name) else getattr(scope, 'name', 'line')}")
    call = f"{name}({', '.join(_reads(line, moved))})"
    body = file.segment(moved) if moved is statement else f"return {file.segment(moved)}"
    helper = f"@torch.compiler.disable\ndef {call}:\n{indented(body)}"
    return file.with_helper(statement, helper) + file.replace(moved, call)


def _can_be_passed(line: Line, code: ast.AST) -> bool:
    """A call reads every argument, and reads it at once. The code itself may read a variable later, or never."""
    read, inside, file = set(_reads(line, code)), list(ast.walk(code)), line.file
    scope = file.scope_of(line.statement)
    if any(isinstance(node, ast.Global | ast.Nonlocal) and read & set(node.names) for node in ast.walk(scope)):
        return False
    is_lazy = any(isinstance(node, ast.Lambda | ast.GeneratorExp) for node in inside)
    if is_lazy and read.intersection(stored_in(nodes_from(line))):
        return False
    if not any(isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda | ast.comprehension) for node in inside):
        return True
    bound: set[str] = set()
    for inner, outer in itertools.pairwise([line.statement, *file.ancestors(line.statement)]):
        block = next(
            (block for _, block in ast.iter_fields(outer) if isinstance(block, list) and inner in block), [inner]
        )
        earlier: list[ast.AST] = [step for step in block[: block.index(inner)] if isinstance(step, ast.Assign)]
        earlier += [outer.target] if isinstance(outer, ast.For) and inner in outer.body else []
        bound.update(stored_in(earlier))
        if isinstance(outer, Function):
            bound |= {node.arg for node in ast.walk(outer.args) if isinstance(node, ast.arg)}
    return read <= bound


def _reads(line: Line, code: ast.AST) -> list[str]:
    """The local variables that some code needs, in order."""
    file, inside = line.file, list(ast.walk(code))
    scopes = [scope for scope in file.ancestors(line.statement) if isinstance(scope, Function)]
    local = file.locals_at(line.statement)
    local |= {
        it.name or "" for scope in scopes for step in scope.body for it in ast.walk(step) if isinstance(it, _NAMED)
    }
    bound = {node.arg for node in inside if isinstance(node, ast.arg)}
    bound |= set(paths_in(*(node.target for node in inside if isinstance(node, ast.comprehension))))
    read = [node for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return list(dict.fromkeys(node.id for node in sorted(read, key=file.span) if node.id in local - bound))


def eager_functions(case: Case) -> Iterator[Change]:
    """A function that the compiled one calls gets `@torch.compiler.disable`."""
    compiles = (case.run.compile_by_id.get(call.compile or "") for call in case.calls)
    entries = {(it.source.file, it.source.line) for it in compiles if it and it.source}
    for line in case.blamed[:1]:
        file, function = line.file, line.file.scope_of(line.statement)
        if not isinstance(function, Function) or function.decorator_list or file.scope_of(function) is not file.tree:
            continue
        if (file.name, first_line(function)) not in entries:
            change = file.with_torch() + file.decorated(function, "torch.compiler.disable")
            subject = _subject(line.statement, f"all of `{function.name}`")
            cost = f"{subject} in eager mode, unfused, and the graph breaks at each call of it"
            yield change.described(f"run `{function.name}` eagerly", cost, Loss.ONE_FUNCTION) + breaks_allowed(case)
