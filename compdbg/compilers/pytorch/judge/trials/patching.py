"""Makes a worker's copy of the program run the text of a patch.

The user's script does not run again, so each kind of edit is run where the script would have run it:

| Edit | How it runs |
|---|---|
| Within a function | The function gets the code that the new text compiles to |
| A new import, helper, setting or decorator | The statement runs in its file's globals |
| To a call, a mark or `torch.compile` | The expression runs, with recorded values for the parts that are unchanged |
| A new mark just before a call | It runs on the recorded arguments of that call |

All of it is compiled with its own file and lines, so that a trace shows whether any edit was left out.
This is the user's code, which a worker runs only with their trust.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import dis
import functools
import gc
import re
import types
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from compdbg.compilers.pytorch.internals.tensors import marks_on, strip_marks
from compdbg.compilers.pytorch.judge.patch import Patch, PatchedFile
from compdbg.compilers.pytorch.judge.sites import (
    At,
    CallSites,
    Passing,
    any_mark_in,
    bound_count,
    calls_in,
    end_of,
    marks_just_before,
    parts_of,
)
from compdbg.compilers.pytorch.judge.statements import DEFINITIONS
from compdbg.compilers.pytorch.runner.copy.local_code import show_as
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall


class Patched:
    """A patch, in force within a `with` block, for a program that has been loaded."""

    def __init__(self, patch: Patch, trees: Mapping[str, ast.Module] | None = None) -> None:
        """`trees` has the new text of some files with additions of ours in its functions."""
        self._files = {file.name: _File(file, (trees or {}).get(file.name)) for file in patch}
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Patched:
        objects = _all_objects() if self._files else []
        functions = [each for each in objects if type(each) is types.FunctionType]
        classes = [each for each in objects if issubclass(type(each), type)]
        for name, file in self._files.items():
            file.install([each for each in functions if each.__code__.co_filename == name], classes, self._undo)
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    @property
    def lacking(self) -> list[str]:
        """The globals that only the new code reads, and that the worker does not have."""
        return [name for file in self._files.values() for name in file.lacking]

    def adapt(self, call: SavedCall, origin: CallSites) -> None:
        """Gives a call the settings and options that it has with the patch, after its state has been loaded."""
        for file in self._files.values():
            file.decorate(self._undo)
            call.modes.config = {k: v for k, v in call.modes.config.items() if not file.reassigns(k, v)}
        if edited := self._edited(origin.compile):
            call.options = edited[0].options(*edited[1:], call.options)

    def caller(self, call: SavedCall, origin: CallSites, callee: Callable[..., Any]) -> Callable[..., Any]:
        """Stands for the user's line: it takes the recorded arguments, and calls `callee` as the new text does."""
        file = self._files.get(origin.call.file) if origin.call else None
        if file is None or origin.call is None:
            return callee
        site, names = file.old_calls[origin.call.end], list(call.arguments)
        assert isinstance(site, ast.Call)
        bound = bound_count(site, Passing(tuple(names[: call.positional]), tuple(names[call.positional :])))
        added_marks = file.marks_added_before(site)

        def line(*args: Any, **kwargs: Any) -> Any:
            values = _values(site, args[bound:], kwargs)
            arguments = dict(zip(map(ast.dump, parts_of(site)), values, strict=True))
            if any(map(self._edited, origin.marks)):
                file.mark(origin.marks, arguments)
            for mark in added_marks:
                file.run_with(mark, arguments)
            if (edited := self._edited(origin.call)) is None:
                return callee(*args, **kwargs)
            return file.call(site, edited[2], [functools.partial(callee, *args[:bound]) if bound else callee, *values])

        return callee if bound is None else line

    def _edited(self, at: At | None) -> tuple[_File, Any, Any] | None:
        file = self._files.get(at.file) if at else None
        if file is None or at is None:
            return None
        old, new = file.old_calls[at.end], file.now(file.old_calls[at.end])
        return None if new is None or ast.dump(old) == ast.dump(new) else (file, old, new)


def _all_objects() -> list[Any]:
    """With those that a worker has inherited, and keeps from the collector."""
    if not gc.get_freeze_count():
        return gc.get_objects()
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    return objects


class _File:
    def __init__(self, patch: PatchedFile, tree: ast.Module | None) -> None:
        self._patch, self._name = patch, patch.name
        self._old, self._new = ast.parse(patch.old), ast.parse(patch.new)
        self._tree = tree or self._new
        self.lacking: list[str] = []
        self.old_calls, self._new_calls = calls_in(self._old), calls_in(self._new)
        self._scope: dict[str, Any] = {}
        self._decorated: list[tuple[Any, Any]] = []
        self._classes: Sequence[type] = ()
        self._reassigned: list[tuple[str, object]] = []

    def now(self, old: ast.expr) -> ast.expr | None:
        end = self._patch.moved.get(end_of(old))
        return self._new_calls.get(end) if end and self.old_calls.get(end_of(old)) is old else None

    def install(self, functions: Sequence[Any], classes: Sequence[type], undo: contextlib.ExitStack) -> None:
        """Functions keep their identity, since models and closures refer to them."""
        scopes = list({id(each.__globals__): each.__globals__ for each in functions}.values()) or [{}]
        self._scope, self._classes = scopes[0], classes
        statements = [*(self._tree.body[self._new.body.index(new)] for new in self._added()), *self._reassignments()]
        added_code = self._compiled(ast.Module(statements, []), "exec")
        for scope in scopes:
            self._provide(scope, _globals_read(added_code))
            exec(added_code, scope)
            self.lacking += self._provide(scope, _globals_read(added_code))
        before, after = (dict(_codes(self._compiled(tree, "exec"), ())) for tree in (self._old, self._tree))
        old_trees, new_trees = dict(_definitions(self._old, ())), dict(_definitions(self._new, ()))
        for function in functions:
            paths = [path for path, each in before.items() if _outline(each) == _outline(function.__code__)]
            if len(paths) != 1 or paths[0] not in after:
                continue
            undo.callback(setattr, function, "__code__", function.__code__)
            newly_read = _globals_read(after[paths[0]]) - _globals_read(before[paths[0]])
            self.lacking += self._provide(function.__globals__, newly_read)
            function.__code__ = after[paths[0]]
            old, new = (getattr(trees.get(paths[0]), "decorator_list", ()) for trees in (old_trees, new_trees))
            if added := new[: len(new) - len(old)]:
                wrapper = functools.reduce(lambda inner, each: self._evaluate(each, {})(inner), added[::-1], function)
                self._decorated.append((function, wrapper))
        show_as(self._name, self._patch.new)
        undo.callback(show_as, self._name, self._patch.old)

    def _provide(self, scope: dict[str, Any], names: Collection[str]) -> list[str]:
        """A worker has only the globals that the old code read. Adds those that an import gives, and names the rest."""
        imports = [node for node in ast.walk(self._old) if isinstance(node, ast.Import | ast.ImportFrom)]
        wanted = sorted(set(names).difference(scope, vars(builtins)))
        for name in wanted:
            for statement in ("import torch", *map(ast.unparse, imports), *self._patch.imports):
                if re.search(rf"\b{name}\b|\*", statement):
                    with contextlib.suppress(ImportError):
                        exec(statement, found := {"__package__": scope.get("__package__")})
                        scope |= {name: found[name]} if name in found else {}
        return [name for name in wanted if name not in scope]

    def decorate(self, undo: contextlib.ExitStack) -> None:
        """Loading the state of a call puts the undecorated functions back."""
        for function, wrapper in self._decorated:
            name = function.__name__
            if function.__globals__.get(name) is function:
                function.__globals__[name] = wrapper
                undo.callback(function.__globals__.__setitem__, name, function)
            for owner in (each for each in self._classes if vars(each).get(name) is function):
                setattr(owner, name, wrapper)
                undo.callback(setattr, owner, name, function)

    def reassigns(self, setting: str, recorded: object) -> bool:
        """Whether a recorded setting came from an assignment that the patch changes."""
        ending = f"config.{setting.partition(':')[2]}"
        return any(target.endswith(ending) and value == recorded for target, value in self._reassigned)

    def options(self, old: ast.expr, new: ast.Call, recorded: Mapping[str, Any]) -> dict[str, Any]:
        given = {each.arg: ast.dump(each.value) for each in getattr(old, "keywords", ())}
        changed = [each for each in new.keywords if given.get(each.arg) != ast.dump(each.value)]
        dropped = given.keys() - {each.arg for each in new.keywords}
        keywords = ast.copy_location(ast.Call(ast.Name("_keywords", ast.Load()), [], changed), new)
        kept = {name: value for name, value in recorded.items() if name not in dropped}
        return {**kept, **self._evaluate(keywords, {"_keywords": dict})}

    def call(self, old: ast.Call, new: ast.Call, values: Sequence[Any]) -> Any:
        """`values` are those of the callee and the arguments. Two arguments may have the same text."""
        pending = list(zip([old.func, *parts_of(old)], values, strict=True))
        holes = {}
        for part in (new.func, *parts_of(new)):
            same = (
                i for i, (each, _) in enumerate(pending) if ast.dump(each) == ast.dump(part) or self.now(each) is part
            )
            if (index := next(same, None)) is not None:
                holes[part] = pending.pop(index)[1]
        return self._filled(new, holes)

    def run_with(self, node: ast.expr, arguments: Mapping[str, Any]) -> Any:
        """`arguments` are the recorded values of a call's parts, by their dumps."""
        parts = {part: arguments[key] for part in ast.walk(node) if (key := ast.dump(part)) in arguments}
        return self._filled(node, parts)

    def marks_added_before(self, call: ast.Call) -> list[ast.Call]:
        old = set(self._patch.moved.values())
        return [mark for mark in marks_just_before(self._new, self.now(call)) if end_of(mark) not in old]

    def mark(self, marks: Sequence[At], arguments: Mapping[str, Any]) -> None:
        """Runs the old statements first, which shows whether they are what made the recorded marks."""
        old: list[Any] = [self.old_calls[each.end] for each in marks]
        tensors = [self.run_with(each.args[0], arguments) for each in old]
        recorded = [copy.deepcopy(marks_on(each)) for each in tensors]
        for statements in (old, [self.now(each) or each for each in old]):
            for tensor in tensors:
                strip_marks(tensor)
            for statement in statements:
                self.run_with(statement, arguments)
            if statements is old and recorded != [marks_on(each) for each in tensors]:
                raise ValueError("the marks of the arguments do not come from the lines that the patch changes")

    def _added(self) -> Iterator[ast.stmt]:
        """The top-level statements that are new, as opposed to those that are edited."""
        old, edited = {_identity(each) for each in self._old.body}, set(self._patch.moved.values())
        for statement in (each for each in self._new.body if _identity(each) not in old):
            is_simple = not hasattr(statement, "body") and not any_mark_in(statement)
            if isinstance(statement, DEFINITIONS) or (is_simple and edited.isdisjoint(calls_in(statement))):
                yield statement

    def _reassignments(self) -> Iterator[ast.stmt]:
        """The assignments to a setting that have another constant now."""
        for (target, old), (same, new) in zip(
            _settings(self._old, ()), _settings(self._new, [*self._added()]), strict=False
        ):
            if target == same and ast.dump(old.value) != ast.dump(new.value) and isinstance(old.value, ast.Constant):
                self._reassigned.append((target, old.value.value))
                yield new

    def _filled(self, node: ast.expr, holes: Mapping[Any, Any]) -> Any:
        names = {each: f"_recorded_{index}" for index, each in enumerate(holes)}
        memo: dict[int, Any] = {id(each): ast.copy_location(ast.Name(names[each], ast.Load()), each) for each in holes}
        return self._evaluate(copy.deepcopy(node, memo), {names[each]: value for each, value in holes.items()})

    def _evaluate(self, node: ast.expr, names: dict[str, Any]) -> Any:
        code = self._compiled(ast.fix_missing_locations(ast.Expression(node)), "eval")
        self._provide(self._scope, _globals_read(code) - names.keys())
        return eval(code, self._scope, names)

    def _compiled(self, tree: Any, mode: str) -> types.CodeType:
        code: types.CodeType = compile(tree, self._name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return code


def _values(call: ast.Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """A value for each of a call's parts. The first `*` and the first `**` take all that no other part does."""
    rest = list(args)
    spare = len(rest) - sum(not isinstance(each, ast.Starred) for each in call.args)
    values: list[Any] = []
    for each in call.args:
        if isinstance(each, ast.Starred):
            values.append(rest[:spare])
            rest, spare = rest[spare:], 0
        else:
            values.append(rest.pop(0))
    others = {name: value for name, value in kwargs.items() if all(each.arg != name for each in call.keywords)}
    for keyword in call.keywords:
        values.append(kwargs[keyword.arg] if keyword.arg else others)
        others = others if keyword.arg else {}
    return values


def _identity(statement: ast.stmt) -> str:
    """What an edit of a definition or an assignment leaves as it is."""
    if isinstance(statement, DEFINITIONS):
        return statement.name
    return ast.dump(statement.targets[0] if isinstance(statement, ast.Assign) else statement)


def _settings(tree: ast.AST, but: Collection[ast.AST]) -> list[tuple[str, ast.Assign]]:
    found = [each for each in ast.walk(tree) if isinstance(each, ast.Assign) and each not in but]
    return [
        (target, each) for each in sorted(found, key=end_of) if "config." in (target := ast.unparse(each.targets[0]))
    ]


def _globals_read(code: types.CodeType) -> set[str]:
    """The body of a class, and a module, read their own names in the same way as globals."""
    names: set[str] = set()
    for inner in (code, *(inner for _, inner in _codes(code, ()))):
        steps = list(dis.get_instructions(inner))
        stored = {step.argval for step in steps if step.opname == "STORE_NAME"}
        names |= {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        names |= {step.argval for step in steps if step.opname == "LOAD_NAME"} - stored - {"__annotations__"}
    return names


def _outline(code: types.CodeType) -> tuple[object, ...]:
    """IPython compiles each statement apart, which gives other bytecode for the same text."""
    return code.co_name, code.co_firstlineno, code.co_argcount, code.co_freevars


def _codes(code: types.CodeType, path: tuple[object, ...]) -> Iterator[tuple[object, types.CodeType]]:
    """The code within some code, under a key that edits elsewhere do not change."""
    seen: Counter[str] = Counter()
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            seen[each.co_name] += 1
            own = (*path, each.co_name, seen[each.co_name])
            yield own, each
            yield from _codes(each, own)


def _definitions(scope: ast.AST, path: tuple[object, ...]) -> Iterator[tuple[object, Any]]:
    """The functions and classes within a scope, under the keys of `_codes`."""
    seen: Counter[str] = Counter()
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        if isinstance(node := pending.pop(), DEFINITIONS):
            seen[node.name] += 1
            own = (*path, node.name, seen[node.name])
            yield own, node
            yield from _definitions(node, own)
        else:
            pending += list(ast.iter_child_nodes(node))[::-1]
