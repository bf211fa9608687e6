"""Compiles the model alone, where the step that calls it holds something that cannot be compiled."""

import ast
from collections.abc import Iterator, Sequence

from compdbg.compilers.pytorch.fix.case import Case, root_of
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.models import choices_among, named_in
from compdbg.compilers.pytorch.fix.cures.terms import paths_in
from compdbg.compilers.pytorch.fix.origins import variables_given
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import Function, first_line
from compdbg.compilers.pytorch.judge.trials.eager_run import EACH, ModulePart
from compdbg.model import FAULTS
from compdbg.model.text import listed
from compdbg.shapes import names

_DEFAULTS = {"backend": "inductor", "dynamic": None, "fullgraph": False}


def inner_models(case: Case) -> Iterator[Change]:
    """`model = torch.compile(model)` becomes `model.net.compile()`, and so does a `torch.compile` of the step.

    Each change compiles less than the one before.
    """
    if not may_help(case):
        return
    file, step = compiled_step(case) or (None, None)
    owner = next(file.ancestors(step)) if file and step else None
    is_method = case.survey.module is not None or isinstance(owner, ast.ClassDef)
    rest = f", such as the rest of `{step.name}`," if step else ""
    if root := case.survey.module:
        choices = list(choices_among(case, root.children if case.survey.method == "forward" else [root]))
    elif file and step:
        found = choices_among(case, named_in(case, file, step))
        choices = [_of_self(step, models) if is_method else models for models in found]
    else:
        return
    prefix = "" if not is_method else case.survey.known_as.name if case.survey.known_as else "self"
    for models in filter(None, choices):
        if is_method:
            change = in_place_of_a_method(case, models)
        else:
            change = _of_a_function(case, step, models) if step else None
        if change:
            summary = f"compile only {_spoken(models, prefix)}, and not the code that calls it"
            cost = f"that code{rest} runs in eager mode, unfused"
            yield Change(summary, cost, Loss.ALL_BUT_THE_MODEL, needs_rerun=True) + change


def in_place_of_a_method(case: Case, models: Sequence[ModulePart]) -> Change | None:
    """Compiles some parts of the object whose method the program compiles, and no longer that method."""
    file, step = compiled_step(case) or (None, None)
    site = case.located[0].compile
    if site and not (step and site[1] in step.decorator_list):
        return _of_a_method(case, *site, models, step.name if step else case.survey.method)
    return _where_it_is_made(case, next(file.ancestors(step)) if file and step else None, models)


def compiled_step(case: Case) -> tuple[SourceFile, Function] | None:
    """The function that the program compiles, if it is the user's."""
    name, line = case.survey.defined_at or ("", 0)
    step = case.files[name].function_around(line) if name in case.files else None
    return (case.files[name], step) if step and first_line(step) == line else None


def uncompiled(case: Case) -> Change | None:
    """The step is no longer compiled. None where the program decides at run time whether it is."""
    if (found := case.located[0].compile) is None:
        return case.asked.undone if case.asked and not case.asked.test else None
    file, site = found
    statement = next(file.ancestors(site))
    if any(
        isinstance(it, ast.If | ast.IfExp) and "__main__" not in ast.unparse(it.test) for it in file.ancestors(site)
    ):
        return None
    match statement, site:
        case ast.FunctionDef(), _:
            return file.undecorated(site)
        case (ast.Assign() | ast.Expr()) as alone, _ if _only_compiles(alone):
            return file.overwrite(alone, "")
        case _, ast.Call(_, [compiled]):
            return file.replace(site, file.segment(compiled))
    return None


def options_of(case: Case) -> str:
    """The keywords of the program's `torch.compile`, as it wrote them, or else as a library passed them."""
    if site := case.located[0].compile:
        return ", ".join(map(site[0].on_one_line, getattr(site[1], "keywords", ())))
    seen, asked = case.survey.options, case.asked
    given = {name: repr(seen[name]) for name, default in _DEFAULTS.items() if seen.get(name) not in (None, default)}
    given |= {"backend": asked.backend} if asked and asked.backend else {}
    return ", ".join(f"{name}={value}" for name, value in given.items())


def may_help(case: Case) -> bool:
    """A recompile is worth it only where it never ends, and no size is its cause, which the model would meet too."""
    if len({place.compile for place in case.located}) != 1:
        return False
    if case.finding.kind in (*FAULTS, "graph_break"):
        return True
    return case.run.outlook.state in ("growing", "limit") and not any(map(names.split, case.finding.sizes))


def _of_self(method: Function, models: Sequence[ModulePart]) -> list[ModulePart]:
    """With their paths from the method's object. None if one has no such path."""
    own = method.args.args[0].arg if method.args.args else ""
    if not all(root_of(model.path) == own for model in models):
        return []
    return [model._replace(path=model.path.removeprefix(own)) for model in models]


def _spoken(models: Sequence[ModulePart], prefix: str) -> str:
    def words(model: ModulePart) -> str:
        path, is_list, within = (prefix + model.path if model.path else "forward").partition(EACH)
        owner = f"each block of `{path}`" if is_list else f"`{path}`"
        return f"`{within.removeprefix('.')}` in {owner}" if within else owner

    return listed(map(words, models), quoted=False)


def _compiling(file: SourceFile, models: Sequence[ModulePart], owner: str, options: str) -> list[str]:
    """A method is compiled as a function, and then bound. A deep copy binds it anew, to its own weights."""
    lines = []
    for model in models:
        path, is_list, within = (owner + model.path).partition(EACH)
        item = file.fresh_name("block")
        name = item + within if is_list else path
        given = ", ".join(filter(None, [f"type({name}).{model.method}", options]))
        bound = f"{name}.{model.method} = torch.compile({given}).__get__({name})"
        line = f"{name}.compile({options})" if model.compiles_itself else bound
        lines.append(f"for {item} in {path}:\n{indented(line)}" if is_list else line)
    return lines


def _with_torch(file: SourceFile, models: Sequence[ModulePart]) -> Change:
    return Change() if all(model.compiles_itself for model in models) else file.with_torch()


def _of_a_method(
    case: Case, file: SourceFile, site: ast.expr, models: Sequence[ModulePart], method: str
) -> Change | None:
    """The models are named from the object that was compiled."""
    statement = next(file.ancestors(site))
    match statement, site:
        case ast.Expr(), ast.Call(ast.Attribute(owner), []):
            pass
        case ast.Assign([owner]), ast.Call(_, [compiled]):
            owner = compiled.value if isinstance(compiled, ast.Attribute) and compiled.attr == method else owner
        case _, ast.Call(_, [compiled]) if getattr(compiled, "attr", None) != method:
            return _through_a_helper(file, site, models)
        case _:
            return None
    lines, imports = (
        _compiling(file, models, file.on_one_line(owner), options_of(case)),
        _with_torch(file, models),
    )
    if _only_compiles(statement):
        return imports + file.overwrite(statement, "\n".join(lines))
    return imports + file.replace(site, file.segment(compiled)) + file.insert_after(statement, lines)


def _through_a_helper(file: SourceFile, site: ast.Call, models: Sequence[ModulePart]) -> Change:
    """Where the compiled module gets no name, as in `return torch.compile(model)`."""
    name, lines = file.fresh_name("compile_parts"), [*_compiling(file, models, "model", "**options"), "return model"]
    helper = "\n".join([f"def {name}(model, **options):", *map(indented, lines)])
    return file.with_helper(site, helper) + file.with_keywords(site, {}, name)


def _where_it_is_made(case: Case, owner: ast.AST | None, models: Sequence[ModulePart]) -> Change | None:
    """For a library that compiles, or a decorated method. The models are compiled where their owner is made."""
    made = _last_bound(case) or [
        (file, node, file.on_one_line(node.targets[0]))
        for file, node in case.all_nodes()
        if isinstance(node, ast.Assign) and isinstance(owner, ast.ClassDef)
        if isinstance(node.value, ast.Call) and owner.name in paths_in(node.value.func)
    ]
    asked = case.asked
    if len(made) != 1 or (change := asked.undone if asked else uncompiled(case)) is None:
        return None
    file, statement, name = made[0]
    lines = _compiling(file, models, name, options_of(case))
    if asked and asked.test:
        lines = ["\n".join([f"if {asked.test}:", *map(indented, lines)])]
    return change + _with_torch(file, models) + file.insert_after(statement, lines)


def _last_bound(case: Case) -> list[tuple[SourceFile, ast.Assign, str]]:
    """The statement that last gave a value to the module's variable, and to no other, before the module was called."""
    if case.holder is None:
        return []
    name, line = case.holder
    file, scope = line.file, line.file.scope_of(line.statement)
    own = (node for node in ast.walk(scope) if isinstance(node, ast.Assign) and file.scope_of(node) is scope)
    last = line.statement.lineno
    earlier = [it for it in own if it.lineno < last and [*map(ast.unparse, it.targets)] == [root_of(name)]]
    return [(file, max(earlier, key=file.span), name)] if earlier else []


def _of_a_function(case: Case, step: Function, models: Sequence[ModulePart]) -> Change | None:
    """The models are named as the first caller has them, before its loop."""
    first = case.located[0]
    if first.call is None or first.kept not in (passing := (case.original or case).survey.passing):
        return None
    caller, call = first.call
    parameters = {it.arg for it in ast.walk(step.args) if isinstance(it, ast.arg)}
    given, lines = variables_given(call, passing[first.kept]), []
    for model in models:
        root = root_of(model.path)
        if root in parameters and root not in given:
            return None
        name = given[root] if root in parameters else root
        lines += _compiling(caller, [model._replace(path=model.path.removeprefix(root))], name, options_of(case))
    statement = next(it for it in caller.ancestors(call) if isinstance(it, ast.stmt))
    added = caller.insert_before(caller.outermost_loop(call) or statement, lines)
    change = uncompiled(case)
    return change and added and change + _with_torch(caller, models) + added


def _only_compiles(statement: ast.AST) -> bool:
    match statement:
        case ast.Assign([target], ast.Call(_, [compiled])):
            return ast.unparse(target) == ast.unparse(compiled)
    return True
