"""Compiles the model alone, where the step that calls it holds something that cannot be compiled."""

import ast
from collections.abc import Iterable, Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.terms import paths_in
from compdbg.compilers.pytorch.fix.handed_on import without_compiling
from compdbg.compilers.pytorch.fix.origins import variables_given
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import Function
from compdbg.model import Finding, Source
from compdbg.model.text import listed

_MAX_MODELS = 2
"""Such as an encoder and a decoder. More are a model's own layers."""
_DEFAULTS = {"backend": "inductor", "dynamic": None, "fullgraph": False}


def inner_models(case: Case) -> Iterator[Change]:
    """`model = torch.compile(model)` becomes `model.net.compile()`, and so does a `torch.compile` of the step."""
    name, line = case.survey.defined_at or ("", 0)
    step = case.files[name].function_around(line) if name in case.files else None
    owner = next(case.files[name].ancestors(step)) if step else None
    models = _models(case, case.files[name], step) if step else []
    if len(sites := list(dict.fromkeys(place.compile for place in case.located))) != 1:
        return
    if step and not isinstance(owner, ast.ClassDef):
        names, change = models, _of_a_function(case, step, *sites[0], models) if models and sites[0] else None
    else:
        own, method = ([it.arg for it in step.args.args[:1]], step.name) if step else ([], "forward")
        is_own = all([path.partition(".")[0]] == own for path in models)
        paths = [path.removeprefix(own[0]) for path in models if is_own] or _core(case)
        names = [f"self{path}" if path else "forward" for path in paths]
        change = _of_a_method(*sites[0], paths, method) if sites[0] else _under_a_library(case, owner, paths)
    if change and names:
        rest = f", such as the rest of `{step.name}`," if step else ""
        yield (change + Change(needs_rerun=True)).described(
            f"compile only {listed(names)}, and not the code that calls it",
            f"that code{rest} runs in eager mode, unfused",
            Loss.ALL_BUT_THE_MODEL,
        )


def _leading_to(finding: Finding) -> list[Source]:
    return [source for source in (*finding.callers, finding.source) if source]


def _models(case: Case, file: SourceFile, step: Function) -> list[str]:
    """The modules with most weights that a step or its object's other methods call, or else hand on.

    None if the finding is in one.
    """
    owner = next(file.ancestors(step))
    calls = [
        node for node in ast.walk(owner if isinstance(owner, ast.ClassDef) else step) if isinstance(node, ast.Call)
    ]

    def weights_of(nodes: Iterable[ast.expr]) -> dict[ast.expr, int]:
        seen = ((node, case.survey.variables.get((file.name, node.lineno), {})) for node in nodes)
        return {node: it.weights for node, names in seen for it in names.get(ast.unparse(node), ()) if it.weights}

    weights = weights_of(call.func for call in calls) or weights_of(part for call in calls for part in call.args)
    heavy = dict.fromkeys(ast.unparse(node) for node in weights if 4 * weights[node] >= max(weights.values()))
    models = [path for path in heavy if not any(path.startswith(f"{other}.") for other in heavy)]
    lines = {node.lineno for node in weights if ast.unparse(node) in models}
    own = [source for source in _leading_to(case.finding) if source.file in case.files]
    inner = {source.function for source in own} & {"forward"} - {step.name}
    is_within = inner or any(source.file == file.name and source.line in lines for source in own)
    return [] if is_within or not own or len(models) > _MAX_MODELS else models


def _core(case: Case) -> list[str]:
    """The outermost submodule with most of the weights that does not lead to the finding, or to any break."""
    breaks = (it for it in case.run.findings if it.kind == "graph_break" and not it.expected)
    leading = [source for finding in (case.finding, *breaks) for source in _leading_to(finding)]
    inside = [any(it.file == core.file and it.line in core.lines for it in leading) for core in case.survey.cores]
    return [core.path for at, core in enumerate(case.survey.cores) if not any(inside[at:])][:1]


def _options_at(file: SourceFile, site: ast.expr) -> str:
    return ", ".join(map(file.on_one_line, getattr(site, "keywords", ())))


def _of_a_method(file: SourceFile, site: ast.expr, paths: list[str], method: str) -> Change | None:
    """The models are named from the object that was compiled."""
    statement = next(file.ancestors(site))
    match statement, site:
        case ast.Expr(), ast.Call(ast.Attribute(owner), []):
            pass
        case ast.Assign([owner]), ast.Call(_, [compiled]):
            owner = compiled.value if isinstance(compiled, ast.Attribute) and compiled.attr == method else owner
        case _:
            return None
    lines = [f"{file.on_one_line(owner)}{path}.compile({_options_at(file, site)})" for path in paths]
    if _only_compiles(statement):
        return file.overwrite(statement, "\n".join(lines))
    return file.replace(site, file.segment(compiled)) + file.insert_after(statement, lines)


def _under_a_library(case: Case, owner: ast.AST | None, paths: list[str]) -> Change | None:
    """The library no longer compiles, and the models are compiled where the program makes their owner."""
    made = [
        (file, node)
        for file, node in case.all_nodes()
        if isinstance(node, ast.Assign) and isinstance(owner, ast.ClassDef)
        if any(isinstance(it, ast.Call) and owner.name in paths_in(it.func) for it in ast.walk(node.value))
    ]
    if len(made) != 1 or not all(paths) or (change := without_compiling(case.files.values())) is None:
        return None
    (file, statement), seen = made[0], case.survey.options
    given = (f"{name}={seen[name]!r}" for name, default in _DEFAULTS.items() if seen.get(name) not in (None, default))
    options, name = ", ".join(given), file.on_one_line(statement.targets[0])
    return change + file.insert_after(statement, [f"{name}{path}.compile({options})" for path in paths])


def _of_a_function(case: Case, step: Function, file: SourceFile, site: ast.expr, models: list[str]) -> Change | None:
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
        lines.append(f"{names[root] if root in parameters else root}{dot}{rest}.compile({_options_at(file, site)})")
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
