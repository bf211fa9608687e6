"""Compiles the model alone, where the step that calls it holds something that cannot be compiled."""

import ast
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.origins import variables_given
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import Function
from compdbg.model.text import listed

_MAX_MODELS = 2
"""Such as an encoder and a decoder. More are a model's own layers."""


def inner_models(case: Case) -> Iterator[Change]:
    """`model = torch.compile(model)` becomes `model.net.compile()`, and so does a `torch.compile` of the step."""
    name, line = case.survey.defined_at or ("", 0)
    step = case.files[name].function_around(line) if name in case.files else None
    sites = list(dict.fromkeys(place.compile for place in case.located))
    if step is None or len(sites) != 1 or sites[0] is None or not (models := _models(case, case.files[name], step)):
        return
    is_method = isinstance(next(case.files[name].ancestors(step)), ast.ClassDef)
    file, site = sites[0]
    options = ", ".join(map(file.on_one_line, getattr(site, "keywords", ())))
    if change := (_of_a_method if is_method else _of_a_function)(case, step, file, site, models, options):
        names = listed("forward" if is_method and "." not in path else path for path in models)
        yield (change + Change(needs_rerun=True)).described(
            f"compile only {names}, and not the code that calls it",
            f"that code, such as the rest of `{step.name}`, runs in eager mode, unfused",
            Loss.ALL_BUT_THE_MODEL,
        )


def _models(case: Case, file: SourceFile, step: Function) -> list[str]:
    """The modules with most weights that a step or its object's other methods call. None if the finding is in one."""
    owner = next(file.ancestors(step))
    calls = [
        node for node in ast.walk(owner if isinstance(owner, ast.ClassDef) else step) if isinstance(node, ast.Call)
    ]
    weights: dict[str, int] = {}
    for call in calls:
        for held in case.survey.variables.get((file.name, call.lineno), {}).get(ast.unparse(call.func), ()):
            weights |= {ast.unparse(call.func): held.weights} if held.weights else {}
    heavy = [path for path in weights if 4 * weights[path] >= max(weights.values())]
    models = [path for path in heavy if not any(path.startswith(f"{other}.") for other in heavy)]
    lines = {call.lineno for call in calls if ast.unparse(call.func) in models}
    leading = (*case.finding.callers, case.finding.source)
    own = [source for source in leading if source and source.file in case.files]
    inner = {source.function for source in own} & {"forward"} - {step.name}
    is_within = inner or any(source.file == file.name and source.line in lines for source in own)
    return [] if is_within or not own or len(models) > _MAX_MODELS else models


def _of_a_method(
    case: Case, step: Function, file: SourceFile, site: ast.expr, models: list[str], options: str
) -> Change | None:
    """The models are named from the object that was compiled."""
    statement, own = next(file.ancestors(site)), [it.arg for it in step.args.args[:1]]
    match statement, site:
        case ast.Expr(), ast.Call(ast.Attribute(owner), []):
            pass
        case ast.Assign([owner]), ast.Call(_, [compiled]):
            owner = compiled.value if isinstance(compiled, ast.Attribute) and compiled.attr == step.name else owner
        case _:
            return None
    if any([path.partition(".")[0]] != own for path in models):
        return None
    lines = [f"{file.on_one_line(owner)}{path.removeprefix(own[0])}.compile({options})" for path in models]
    if _only_compiles(statement):
        return file.overwrite(statement, "\n".join(lines))
    return file.replace(site, file.segment(compiled)) + file.insert_after(statement, lines)


def _of_a_function(
    case: Case, step: Function, file: SourceFile, site: ast.expr, models: list[str], options: str
) -> Change | None:
    """The models are named as the first caller has them, before its loop."""
    first, statement = case.located[0], next(file.ancestors(site))
    if first.call is None or first.kept not in (passing := (case.original or case).survey.passing):
        return None
    caller, call = first.call
    parameters = {it.arg for it in ast.walk(step.args) if isinstance(it, ast.arg)}
    names, lines = variables_given(call, passing[first.kept]), []
    for root, dot, rest in (path.partition(".") for path in models):
        if root in parameters and root not in names:
            return None
        lines.append(f"{names[root] if root in parameters else root}{dot}{rest}.compile({options})")
    around = [it for it in caller.ancestors(call) if caller.scope_of(it) is caller.scope_of(call)]
    loops = [it for it in around if isinstance(it, ast.For | ast.While)]
    added = caller.insert_before(loops[-1] if loops else next(it for it in around if isinstance(it, ast.stmt)), lines)
    if statement is step:
        return added and file.undecorated(site) + added
    if not (isinstance(statement, ast.Assign) and isinstance(site, ast.Call) and site.args and added):
        return None
    if _only_compiles(statement):
        return file.overwrite(statement, "") + added
    return file.replace(site, file.segment(site.args[0])) + added


def _only_compiles(statement: ast.AST) -> bool:
    match statement:
        case ast.Assign([target], ast.Call(_, [compiled])):
            return ast.unparse(target) == ast.unparse(compiled)
    return True
