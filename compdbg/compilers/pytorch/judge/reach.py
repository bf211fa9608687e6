"""How far a patch reaches: only the compiler, the bodies of functions, or the whole program."""

import ast
import copy
from collections.abc import Iterator

from compdbg.compilers.pytorch.judge.patch import Patch, PatchedFile, Position
from compdbg.compilers.pytorch.judge.sites import calls_in, end_of, is_compile, is_mark
from compdbg.compilers.pytorch.judge.statements import DEFINITIONS, Alignment, header_of, nodes_of
from compdbg.model import Source

_SETTINGS_NEED = ("torch", "logging", "warnings")
"""The modules that a setting may name. torch has imported them all."""
_COMPILE_OPTIONS = ("fullgraph", "dynamic", "backend", "mode", "options", "disable")
_OUTPUT = ("print", "pprint", "write", "log", "debug", "info", "warn", "warning", "error", "exception", "critical")


def changes_eager_mode(patch: Patch) -> bool:
    """False only if all that it touches is the compiler's settings, its marks and the uses of `torch.compile`."""
    return any(next(_for_eager_mode(Alignment(_uncompiled(it.old), _uncompiled(it.new))), None) for it in patch)


def only_sets_options(patch: Patch) -> bool:
    """Whether it adds nothing but settings and their imports, at a file's top level, where they are sure to run."""
    return all(
        not (aligned.removed or aligned.modified)
        and all(it in aligned.new.body and _only_for_compiler(it) for it in aligned.added)
        for aligned in (file.alignment for file in patch)
    )


def edits_output(patch: Patch) -> bool:
    """Whether a statement that it changes, or one within that, prints or logs."""
    changed = (statement for file in patch for side in file.alignment.changed for statement in side)
    callees = (node.func for statement in changed for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(ast.unparse(callee).rpartition(".")[2] in _OUTPUT for callee in callees)


def settings_in(patch: Patch) -> set[str]:
    """The last names of the attributes in the statements that it adds or edits, among them the settings."""
    new = (statement for file in patch for statement in file.alignment.changed[1])
    return {node.attr for statement in new for node in nodes_of(statement) if isinstance(node, ast.Attribute)}


def _for_eager_mode(aligned: Alignment) -> Iterator[ast.stmt]:
    """The changed statements that may alter what eager mode does."""
    yield from (it for it in (*aligned.removed, *aligned.added) if not _only_for_compiler(it))
    for old in aligned.modified:
        new = aligned.paired[old]
        if not (_only_for_compiler(old) and _only_for_compiler(new)) and _without_options(old) != _without_options(new):
            yield old


def _only_for_compiler(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import(names):
            return all(alias.name.partition(".")[0] in _SETTINGS_NEED and not alias.asname for alias in names)
        case ast.Assign([ast.Attribute() as target], ast.Constant()) | ast.Expr(
            ast.Call(ast.Attribute(target, "add"), [ast.Name() | ast.Attribute()], [])
        ):
            name = ast.unparse(target)
            return name.startswith("torch.") and "config." in name
        case ast.Expr(value):
            return is_mark(value)
    return False


def _uncompiled(text: str) -> str:
    """The same program without `torch.compile`. A method of that name stays, since it may be the user's own."""

    class Stripping(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST | None:
            match node := self.generic_visit(node):
                case ast.Call(_, [compiled]) if is_compile(node):
                    return compiled
                case ast.Assign([ast.Name(name)], ast.Name(same)) if name == same:
                    return None
                case ast.FunctionDef():
                    node.decorator_list = [it for it in node.decorator_list if not is_compile(it)]
            if getattr(node, "body", None) == [] and isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                vars(node)["body"] = [ast.Pass()]
            return node

    return ast.unparse(Stripping().generic_visit(ast.parse(text)))


def _without_options(statement: ast.stmt) -> list[str]:
    class Stripping(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            self.generic_visit(node)
            if not is_compile(node) or (ast.unparse(node.func) != "torch.compile" and _has_own_keywords(node)):
                return node
            return ast.Call(node.func, node.args, []) if node.args else node.func

    return [ast.dump(Stripping().visit(copy.deepcopy(part))) for part in header_of(statement)]


def _has_own_keywords(call: ast.Call) -> bool:
    return any(keyword.arg not in _COMPILE_OPTIONS for keyword in call.keywords)


def written_by_hand(name: str, old: str, new: str) -> PatchedFile:
    """Of an edit's calls, only the uses of `torch.compile` are followed into the new text."""
    aligned, moved = Alignment(old, new), dict[Position, Position]()
    for before in aligned.modified:
        uses = [_compiles_in(statement) for statement in (before, aligned.paired[before])]
        if len(uses[0]) == len(uses[1]):
            moved |= {end_of(first): end_of(second) for first, second in zip(*uses, strict=True)}
    return PatchedFile(name, old, new, moved)


def _compiles_in(statement: ast.stmt) -> list[ast.expr]:
    own = set(nodes_of(statement))
    return sorted((call for call in calls_in(statement).values() if call in own and is_compile(call)), key=end_of)


def beyond_a_replay(patch: Patch) -> Source | None:
    """A statement of an edit by hand that a replay cannot run as the program would.

    A replay gives functions their new bodies, and runs new imports, definitions and settings. Whether it reaches
    an edited body is for the trial to show.
    """
    for file in patch:
        aligned = file.alignment
        inner = {node for tree in (aligned.old, aligned.new) for node in _within_functions(tree)}
        for statement in _for_eager_mode(aligned):
            is_new = statement in aligned.added
            is_setup = statement in aligned.new.body and isinstance(
                statement, DEFINITIONS | ast.Import | ast.ImportFrom
            )
            is_definition = isinstance(statement, DEFINITIONS) and statement in aligned.modified
            if is_definition or not (statement in inner or (is_new and is_setup)):
                line = file.old_line(statement.lineno) if is_new else statement.lineno
                return Source(
                    file.name, line, (file.new if is_new else file.old).split("\n")[statement.lineno - 1].strip()
                )
    return None


def _within_functions(tree: ast.Module) -> Iterator[ast.AST]:
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return (node for function in functions for statement in function.body for node in ast.walk(statement))
