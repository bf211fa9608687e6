"""Chooses the statements of the user's source that a file keeps.

It starts from the functions that were traced, from what the copy of the program holds, and from the lines that call
and compile. Then it follows names: what kept code mentions is kept too. A name may mean more than it did at run time,
which is why only traced code keeps its literals.
"""

import ast
import builtins
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum

from compdbg.formats.privacy.outline import TORCH, Function, Import, Outline, is_remark, path_of
from compdbg.model.holdings import Reach, Spot

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_CALLED_BY_TORCH = ("forward", "backward", "setup_context", "jvp", "vmap")
_COMPILING = frozenset({"compile", "mark_dynamic", "maybe_mark_dynamic", "mark_static", "mark_unbacked"})
_TAKES_SETTINGS = re.compile(r"torch\.(?:library\.\w+|.*\bconfig\.patch|set_\w+)|\w+\.(?:define|impl)")


class Need(IntEnum):
    """Why a statement is kept."""

    NONE = 0
    SHOWN = 1
    """A reader or a patch needs to see it. Nothing runs it."""
    SETS_UP = 2
    """A reproducer builds the model with it, or a worker runs it as it imports a module."""
    RUNS = 3
    """A call may run it, or read what it defines."""
    TRACED = 4


class Selection:
    def __init__(self, outlines: Mapping[str, Outline], reach: Reach) -> None:
        self.needs: dict[ast.AST, Need] = defaultdict(lambda: Need.NONE)
        """For each statement; and for a function or a lambda, `bodies` has the need of what is in it."""
        self.bodies: dict[ast.AST, Need] = defaultdict(lambda: Need.NONE)
        self._outlines, self._reach = outlines, reach
        self._pending: list[tuple[Outline, ast.stmt, Need]] = []
        self._met: dict[object, Need] = defaultdict(lambda: Need.NONE)
        self._classes: dict[ast.ClassDef, Outline] = {}
        self._attributes: dict[str, Need] = dict.fromkeys((*_CALLED_BY_TORCH, *reach.overrides), Need.RUNS)
        self._changers: dict[str, list[tuple[Outline, ast.stmt]]] = defaultdict(list)
        self._imported = {outline for file, outline in outlines.items() if file in reach.imported}
        self._messages: set[ast.AST] = set()
        self._effects: dict[str, set[str]] = {}
        self._start()
        while self._pending:
            while self._pending:
                self._follow(*self._pending.pop())
            self._keep_methods()

    def need_at(self, spot: Spot) -> Need | None:
        """That of the code object which starts there; None if the source does not show it."""
        outline = self._outlines.get(spot.file)
        if outline is None or (statement := outline.statement_at(spot.line)) is None:
            return None
        if functions := outline.functions_at(spot.line, spot.function):
            return max(self.need_of(outline, function, inside=True) for function in functions)
        return self.needs[statement] if isinstance(statement, ast.ClassDef) or spot.function[:1] == "<" else None

    def need_of(self, outline: Outline, node: ast.AST, inside: bool = False) -> Need:
        """That of an expression, or of what is inside a function."""
        if inside and isinstance(node, Function):
            return self.bodies[node]
        if node in self._messages:
            return Need.TRACED
        if isinstance(node, ast.Constant) and self.needs[outline.statement_of(node)] and _is_setting(outline, node):
            return Need.TRACED
        lambdas = (outer for outer in (node, *outline.around(node)) if isinstance(outer, ast.Lambda))
        return max([self.needs[outline.statement_of(node)], *(self.bodies[outer] for outer in lambdas)])

    def _start(self) -> None:
        reach = self._reach
        for file, outline in self._outlines.items():
            for statement in outline.statements:
                self._index(outline, statement, file in reach.imported)
        for spots, need in ((reach.traced, Need.TRACED), (reach.held, Need.RUNS)):
            for outline, spot in self._placed(spots):
                for function in outline.functions_at(spot.line, spot.function):
                    self._keep_body(outline, function, need)
        for outline, spot in self._placed(reach.shown | reach.complaints):
            if named := outline.statement_at(spot.line):
                self._keep(outline, named, Need.SHOWN)
                if spot in reach.complaints:
                    self._messages.update(_message_of(named))
        for outline, spot in self._placed(reach.calls):
            self._keep_call(outline, spot)
        for outline in self._outlines.values():
            for statement in outline.statements:
                if isinstance(statement, ast.ClassDef) and statement.name in reach.classes:
                    self._keep_class(outline, statement, Need.SETS_UP)
        for name in (TORCH, "__getattr__"):
            self._mention_global(None, name, Need.SETS_UP)

    def _placed(self, spots: Iterable[Spot]) -> Iterator[tuple[Outline, Spot]]:
        return ((self._outlines[spot.file], spot) for spot in spots if spot.file in self._outlines)

    def _index(self, outline: Outline, statement: ast.stmt, is_imported: bool) -> None:
        at_top, changed = outline.scopes[statement] is outline.tree, outline.changes[statement]
        if (at_top and isinstance(statement, Import)) or not _COMPILING.isdisjoint(outline.callees[statement]):
            self._keep(outline, statement, Need.SHOWN)
        elif TORCH in changed and not isinstance(statement, Function):
            # A fix must not add a setting that a later line takes back.
            self._keep(outline, statement, Need.SHOWN)
        if at_top and is_imported:
            changed = changed | self._changed_through(changed, outline) | _handed(statement)
        elif isinstance(statement, ast.Expr) and TORCH not in changed and not _moves(statement):
            return
        for name in changed if at_top else ():
            self._changers[name].append((outline, statement))

    def _changed_through(self, callees: Iterable[str], caller: Outline) -> set[str]:
        """The globals that these functions change, as a decorator does that fills a registry."""
        pending = [caller.imported.get(name, name).rpartition(".")[2] for name in callees]
        found = set(pending)
        while pending:
            new = self._changed_within(pending.pop()) - found
            found |= new
            pending += new
        return found

    def _changed_within(self, name: str) -> set[str]:
        """The globals that the functions of this name store into or call for an effect."""
        if name not in self._effects:
            self._effects[name] = {
                changed
                for outline in self._outlines.values()
                for function in outline.binders.get((outline.tree, name), ())
                if isinstance(function, Function)
                for statement in _statements_in(function)
                for changed in outline.changes[statement]
                if not _is_known(outline, ast.Name(changed)) and outline.scope_with(statement, changed) is outline.tree
            }
        return self._effects[name]

    def _keep_call(self, outline: Outline, spot: Spot) -> None:
        """Keeps the line of a compiled call, and the lines from which a fix learns what else that line may call."""
        if (site := outline.statement_at(spot.line)) is None:
            return
        self._keep(outline, site, Need.SHOWN)
        calls = (part for part in outline.parts[site] if isinstance(part, ast.Call))
        names = {path_of(call.func, {}).rpartition(".")[2] for call in calls if not _is_known(outline, call.func)}
        scope = outline.scopes[site]
        marks = (each for each in outline.statements if "mark_dynamic" in outline.callees[each])
        marked = {name for mark in marks if outline.scopes[mark] is scope for name in outline.mentions[mark]}
        for statement in outline.statements:
            binds = outline.bound_by(statement) | _stored_attributes(outline, statement)
            is_near = outline.scopes[statement] is scope
            if binds & names or (is_near and (binds & marked or not names.isdisjoint(outline.callees[statement]))):
                self._keep(outline, statement, Need.SHOWN)
        for other in self._outlines.values() if isinstance(scope, Function) else ():
            for statement in other.statements:
                if scope.name in other.mentions[statement]:  # type: ignore[attr-defined]
                    self._keep(other, statement, Need.SHOWN)

    def _keep(self, outline: Outline, statement: ast.stmt, need: Need) -> None:
        if self.needs[statement] >= need or is_remark(statement):
            return
        runs_on_import = outline in self._imported and _runs_on_import(outline, statement)
        # A worker runs such a statement, and half of a loop or of a function that it calls might never end.
        self.needs[statement] = need = max(need, Need.SETS_UP) if runs_on_import else need
        for inner in _statements_in(statement) if runs_on_import and isinstance(statement, ast.While) else ():
            self._keep(outline, inner, Need.SETS_UP)
        if need > Need.SHOWN:
            self._pending.append((outline, statement, need))
        if outer := next((each for each in outline.around(statement) if isinstance(each, ast.stmt)), None):
            is_definition = isinstance(outer, Function | ast.ClassDef)
            self._keep(outline, outer, Need.SETS_UP if is_definition else min(need, Need.SETS_UP))

    def _keep_body(self, outline: Outline, function: Function | ast.Lambda, need: Need) -> None:
        if self.bodies[function] >= need:
            return
        self.bodies[function], statement = need, outline.statement_of(function)
        if isinstance(function, ast.Lambda):
            is_importable = outline.scopes[statement] is outline.tree and isinstance(statement, ast.Assign)
            self._keep(outline, statement, Need.SETS_UP if is_importable else Need.SHOWN)
            self._follow_parts(outline, statement, ast.walk(function), min(need, Need.RUNS))
            return
        self._keep(outline, function, min(need, Need.RUNS))
        if isinstance(owner := outline.scopes[function], ast.ClassDef):
            self._keep_class(outline, owner, Need.SETS_UP)
            if need is Need.TRACED:
                self._keep_first_instance(owner.name)
        for inner in _statements_in(function):
            self._keep(outline, inner, need)
            if isinstance(inner, Function):
                self.bodies[inner] = max(self.bodies[inner], need)

    def _keep_class(self, outline: Outline, definition: ast.ClassDef, need: Need) -> None:
        """`need` is that of its constructor."""
        if self._met[definition] >= need:
            return
        self._met[definition], self._classes[definition] = need, outline
        self._keep(outline, definition, Need.SETS_UP)
        for member in outline.members[definition]:
            if not isinstance(member, Function):
                self._keep(outline, member, Need.SETS_UP)
            elif member.name in _CONSTRUCTORS:
                self._keep_body(outline, member, need)
            elif member.name.startswith("__") and member.name.endswith("__"):
                self._keep_body(outline, member, Need.RUNS)
        self._follow_parts(outline, definition, (part for base in definition.bases for part in ast.walk(base)), need)

    def _keep_first_instance(self, name: str) -> None:
        """A reproducer makes the model as the program does."""
        for outline in self._outlines.values():
            makers = [statement for statement in outline.statements if name in outline.callees[statement]]
            if makers:
                self._keep(outline, min(makers, key=lambda statement: statement.lineno), Need.SETS_UP)

    def _keep_methods(self) -> None:
        for definition, outline in list(self._classes.items()):
            methods = [each for each in definition.body if isinstance(each, Function)]
            kept = (method for method in methods if self.bodies[method] >= Need.RUNS)
            by_any_name = any(_looks_up_a_method(node) for method in kept for node in ast.walk(method))
            for member in outline.members[definition]:
                named = (self._attributes.get(name, Need.NONE) for name in outline.bound_by(member))
                need = Need.RUNS if by_any_name else max(named, default=Need.NONE)
                if not isinstance(member, Function):
                    self._keep(outline, member, need)
                elif member.name not in _CONSTRUCTORS:
                    self._keep_body(outline, member, need)

    def _follow(self, outline: Outline, statement: ast.stmt, need: Need) -> None:
        need = min(need, Need.RUNS)
        self._follow_parts(outline, statement, outline.parts[statement], need)
        if isinstance(statement, ast.Nonlocal) and isinstance(scope := outline.scopes[statement], ast.stmt):
            for name in statement.names:
                self._mention(outline, scope, name, need)
        if isinstance(statement, ast.ImportFrom) and outline.scopes[statement] is not outline.tree:
            for alias in statement.names:
                self._mention_global(None, alias.name, need)

    def _follow_parts(self, outline: Outline, statement: ast.stmt, parts: Iterable[ast.AST], need: Need) -> None:
        for part in parts:
            match part:
                case ast.Name(name, ast.Load()):
                    self._mention(outline, statement, name, need)
                case ast.Attribute(owner, name, ast.Load()):
                    self._attributes[name] = max(self._attributes.get(name, need), need)
                    if path_of(owner, {}).partition(".")[0] in outline.imported and not _is_known(outline, owner):
                        self._mention_global(None, name, need)
                case ast.Constant(str(name)):
                    self._attributes[name] = max(self._attributes.get(name, need), need)

    def _mention(self, outline: Outline, statement: ast.stmt, name: str, need: Need) -> None:
        scope = outline.scope_with(statement, name)
        if scope is outline.tree:
            self._mention_global(outline, name, need)
        elif self._met[scope, name] < need:
            self._met[scope, name] = need
            for binder in outline.binders.get((scope, name), ()):
                self._keep_binder(outline, binder, name, need)

    def _mention_global(self, asking: Outline | None, name: str, need: Need) -> None:
        """A name that its own file does not bind comes from another cell, or from an import with a star."""
        if self._met[asking, name] >= need:
            return
        self._met[asking, name] = need
        is_own = asking is not None and (asking.tree, name) in asking.binders
        for outline in [asking] if asking and is_own else self._outlines.values():
            for binder in outline.binders.get((outline.tree, name), ()):
                self._keep_binder(outline, binder, name, need)
        is_library = asking is not None and is_own and _is_known(asking, ast.Name(name))
        for outline, changer in () if is_library else self._changers.get(name, ()):
            self._keep_binder(outline, changer, name, Need.RUNS if name == TORCH else need)

    def _keep_binder(self, outline: Outline, binder: ast.stmt, name: str, need: Need) -> None:
        if isinstance(binder, Function):
            self._keep_body(outline, binder, need)
        elif isinstance(binder, ast.ClassDef):
            self._keep_class(outline, binder, need)
        elif isinstance(binder, ast.ImportFrom):
            self._keep(outline, binder, Need.SETS_UP)
            for alias in binder.names if not _is_known(outline, ast.Name(name)) else ():
                if (alias.asname or alias.name) == name:
                    self._mention_global(None, alias.name, need)
        else:
            self._keep(outline, binder, need)


def _statements_in(function: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(function) if isinstance(node, ast.stmt) and node is not function]


def _stored_attributes(outline: Outline, statement: ast.stmt) -> set[str]:
    parts = outline.parts[statement]
    return {part.attr for part in parts if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store)}


def _handed(statement: ast.stmt) -> set[str]:
    """What a call is given for no result, as when a library is told of a class."""
    match statement:
        case ast.Expr(ast.Call(_, arguments)):
            return {argument.id for argument in arguments if isinstance(argument, ast.Name)}
    return set()


def _moves(statement: ast.Expr) -> bool:
    """Whether a script changes the mode, the device or the dtype of a module, or defines an op on a `Library`."""
    methods = ("to", "cuda", "cpu", "half", "bfloat16", "float", "double", "eval", "define", "impl")
    return path_of(statement.value, {}).rpartition(".")[2] in methods


def _is_known(outline: Outline, node: ast.AST) -> bool:
    """Whether an expression names a part of torch or of Python, which no file of the user's defines."""
    root = path_of(node, {}).partition(".")[0]
    if root in outline.imported:
        return outline.imported[root].partition(".")[0] in ("torch", *sys.stdlib_module_names)
    return hasattr(builtins, root) and (outline.tree, root) not in outline.binders


def _runs_on_import(outline: Outline, statement: ast.stmt) -> bool:
    conditions = (outer for outer in outline.around(statement) if isinstance(outer, ast.If))
    is_guarded = any("__name__" in outline.mentions[condition] for condition in conditions)
    return outline.scopes[statement] is outline.tree and not is_guarded


def _message_of(statement: ast.stmt) -> Iterable[ast.AST]:
    """The part of a `raise`, an `assert` or a `torch._check` that words the error."""
    match statement:
        case (
            ast.Raise(ast.expr() as message)
            | ast.Assert(_, ast.expr() as message)
            | ast.Expr(ast.Call(_, [_, *_, message]))
        ):
            return ast.walk(message)
    return ()


def _is_setting(outline: Outline, literal: ast.AST) -> bool:
    """Whether a literal configures the compiler, defines an op, or names a variable of the environment."""
    child, holder = literal, outline.parents[literal]
    while isinstance(holder, ast.Dict | ast.List | ast.Tuple | ast.Set | ast.keyword):
        child, holder = holder, outline.parents[holder]
    match holder:
        case ast.Assign([target]):
            return bool(re.match(r"torch\..*\bconfig\.", path_of(target, outline.imported)))
        case ast.Subscript(owner):
            return path_of(owner, outline.imported) == "os.environ"
        case ast.Call(ast.Name() | ast.Attribute() as callee, arguments):
            path = path_of(callee, outline.imported)
            if path in ("os.getenv", "os.environ.get"):
                return [child] == arguments[:1]
            return bool(_TAKES_SETTINGS.fullmatch(path)) or (path == "torch.compile" and type(child) is ast.keyword)
    return False


def _looks_up_a_method(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("getattr"), [ast.Name("self" | "cls"), name, *_]):
            return not isinstance(name, ast.Constant)
    return False
