"""A patch keeps each of the user's comments, once, and their spelling of what it moves."""

import ast
import collections
import io
import re
import textwrap
import tokenize
from types import SimpleNamespace

import pytest

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.cures import assertions, branches, effects, lines, loops, rewrites, settings
from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.patch import PatchedFile
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import apply, recorded
from tests.support import only_on

LITERALS = ("0x10", "1_000", "1e-3", "2.50", '"mean"', "r'\\d'", '"""two\n  lines"""')


class Blaming(SimpleNamespace):
    """The little that a cure asks of a case, for the statement on the line that is marked with `HERE`."""

    with_caller = Case.with_caller

    def __init__(self, text, **facts):
        file = SourceFile("model.py", text.replace("HERE ", ""))
        self.line = Line(file, file.statement_at(text[: text.index("HERE")].count("\n") + 1))
        function = file.scope_of(self.line.statement)
        sites = [node for node in ast.walk(file.tree) if ast.unparse(getattr(node, "func", ast.Pass())) == "fast"]
        finding = SimpleNamespace(
            source=None, stage="trace", message="Data-dependent branching, duplicate tensor input"
        )
        usual = {"finding": finding, "is_fault": True, "is_first_frame": True, "frame": (file, function)}
        super().__init__(**usual | facts, blamed=[self.line], survey=SimpleNamespace(options={}))
        self.located = [SimpleNamespace(call=(file, site), compile=None) for site in sites]
        self.line_at, self.variables_at = lambda source: self.line, lambda line: {"rows": "int"}
        self.files, self.all_nodes = {file.name: file}, list
        self._signature, self._if_shared = lambda wanted: ("x", "x"), lambda site_of: Change()


def moved_out(case):
    case.is_fault = False
    return effects.moved_out(case)


def contiguous(case):
    case.finding.stage, case.variables_at = "lowering", lambda line: {}
    case.survey.variables = {("model.py", 999): {"y": "strided"}}
    return lines.contiguous(case)


def without_keyword(case):
    yield case.line.file.with_keywords(case.line.statement.value, {"fullgraph": None, "dynamic": True})
    yield case.line.file.with_keywords(case.line.statement.value, {"mode": None})
    yield case.line.file.with_keywords(case.line.statement.value, {"mode": "None"}, "compile_blocks")
    yield case.line.file.with_first_argument(case.line.statement.value, "call_marked")
    yield case.line.file.within(case.line.statement, "with torch.no_grad():")


def reassigned(case):
    case.all_nodes, case.run = (
        lambda: [(case.line.file, case.line.statement)],
        SimpleNamespace(options={"config.a": ""}),
    )
    yield settings.setting(case, "config.a", 64)


def checked(case):
    case.compile, case.nodes = None, ()
    return (assertions._change(((case.line, answer),)) for answer in assertions._answers(case, case.line, None))


BODIES = {
    "assignments": (
        branches.branchless,
        "HERE if x.sum() > 1e-3:\n    y = x * 0x10\nelse:\n    y = x - 2.50\nreturn y",
    ),
    "one side": (branches.branchless, "HERE if not(x.sum() > 1e-3):\n    x = (x *\n         1_000)\nreturn x"),
    "an early return": (
        branches.branchless,
        "HERE if (\n    x.sum() > 1e-3\n    and x.max() < 1_000\n    and x.min() > 0\n):\n"
        "    return (\n        x\n        + 2.50\n    )\nreturn x.clamp(\n    max=0x10,\n)",
    ),
    "steps": (
        branches.branchless,
        'HERE if x.sum() > 0:\n    a = pool(x, "mean"); b = tag(a, """two\n  lines""")\n    return a, b\n'
        "a = find(\n    x,\n    r'\\d',\n)\nreturn (\n    a,\n    x,\n)",
    ),
    "two results": (
        branches.branchless,
        "HERE if x.any():\n    a = x * 2.50; b = a\nelse: a = b0; b = 0x10\nreturn a + b",
    ),
    "an expression": (
        branches.branchless,
        "HERE y = 1 + (\n    x * 2.50\n    if x.sum() > 1e-3\n    else\n    x - 0x10\n)\nreturn y",
    ),
    "attributes": (
        branches.branchless,
        "HERE if x.sum() > 1e-3:\n    seen.low = (x *\n        2.50)\nelif seen.rate < 0x10:\n    seen.low = x\n"
        "else:\n    seen.high = x + 1_000\nreturn x",
    ),
    "a loop": (
        loops.without_exit,
        "for step in range(\n    0x10\n):\n    top = x.clamp(\n        max=1_000\n    )\n    HERE if top < 1e-3:\n"
        "        break\n    x = (x /\n        2.50)\nreturn x",
    ),
    "a raise": (
        effects.within_branches,
        'HERE if (x < 1e-3).any():\n    raise ValueError(\n        """two\n  lines"""\n    )\nreturn x',
    ),
    "an assert": (
        effects.within_branches,
        'HERE assert (\n    x.min() > 1e-3\n    and x.max() < 1_000\n), "mean"\nreturn x',
    ),
    "a log": (effects.within_branches, 'HERE if (x.max() >\n        1_000):\n    print("mean")\nreturn x'),
    "a last statement": (moved_out, 'y = x + 1\nHERE keep(\n    y,\n    """two\n  lines""",\n)\nreturn y'),
    "an eager value": (lines.eager_lines, 'HERE y = (\n    f(x, """two\n  lines""")\n    + 1e-3\n)\nreturn y'),
    "an eager store": (lines.eager_lines, "HERE x[0x10] = f(\n    2.50,\n)\nreturn x"),
    "an eager elif": (lines.eager_lines, "if a:\n    pass\nHERE elif(x.sum() >\n    1e-3):\n    return x\nreturn -x"),
    "a layout": (contiguous, "HERE y = (\n    x.t()\n    * 2.50\n)\nreturn y"),
    "an augmented write": (rewrites.out_of_place, "HERE x *= (\n    x\n    + 1e-3\n); n = 0x10\nreturn x"),
    "a stored item": (rewrites.out_of_place, "HERE x[\n    0x10\n] = 2.50\nreturn x"),
    "a chain of writes": (rewrites.out_of_place, "HERE (x.add_(1e-3)\n    .mul_(\n        2.50\n    ))\nreturn x"),
    "inplace": (rewrites.out_of_place, "HERE return dropout(\n    x,\n    1e-3,\n    inplace=True,\n)"),
    "a division": (
        rewrites.plain_division,
        "HERE return torch.div(\n    rows + 0x10,\n    2,\n    rounding_mode='floor',\n)",
    ),
    "one tensor twice": (rewrites.distinct_inputs, "HERE return Product.apply(\n    x,\n    (\n    x\n    ),\n)"),
    "keywords": (
        without_keyword,
        'HERE return torch.compile(\n    x\n    , fullgraph=\n    True,\n    mode=(\n"a"),\n)',
    ),
    "a setting": (reassigned, "HERE config.a = max(\n    8,\n    9,\n)"),
    "a check": (checked, "HERE if rows * 1_000 > (x or\n 1):\n    return x"),
}


def tokens(text):
    return list(tokenize.generate_tokens(io.StringIO(text).readline))


def comments(text):
    return collections.Counter(token.string for token in tokens(text) if token.type == tokenize.COMMENT)


def script_with(body, indent):
    """The line that continues a string starts with two spaces, and must not move."""
    body = re.sub(r"(?m)^(?!  lines)((?:    )*)", lambda margin: indent * (len(margin[1]) // 4 + 1), body)
    return f"import torch\n\n\ndef step(x):\n{body}\n\n\nfast(x)\n"


def commented(text, words):
    """With a comment above, beside and below each line that can have one."""
    result = []
    for line in text.split("\n"):
        margin, begins, ends = re.match(r"\s*", line)[0], not line.startswith("  lines"), not line.endswith('"""two')
        result += [f"{margin}# {words('above', len(result))}"] if begins and line else []
        result += [f"{line}  # {words('beside', len(result))}" if ends and line else line]
        result += [f"{margin}# {words('below', len(result))}"] if ends and line else []
    return "\n".join(result)


def new_texts(cure, text):
    case = Blaming(text)
    changes = list(cure(case))
    assert changes
    edits = [edits for change in changes for edits in (change.edits, *(side.patched for side in change.sides))]
    return case.line.file.text, [patched({"model.py": case.line.file.text}, each)[0].new for each in edits], changes


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(
    ("indent", "words"),
    [("    ", "{} {} é".format), ("\t", lambda place, number: "noqa")],
    ids=["all unlike", "all alike, with tabs"],
)
def test_comments_anywhere_stay_and_change_nothing_else(name, indent, words):
    cure, text = BODIES[name][0], script_with(BODIES[name][1], indent)
    old, patches, _ = new_texts(cure, commented(text, words))

    for new, plain in zip(patches, new_texts(cure, text)[1], strict=True):
        assert comments(new) == comments(old), new
        assert re.sub(r"_\d+\b", "", ast.dump(ast.parse(new))) == re.sub(r"_\d+\b", "", ast.dump(ast.parse(plain)))
        assert indent == "    " or not re.search(r"(?m)^    ", new), new


@pytest.mark.parametrize("name", BODIES)
def test_literals_keep_their_spelling(name):
    old, _, changes = new_texts(BODIES[name][0], script_with(BODIES[name][1], "    "))
    for change in changes:
        new = patched({"model.py": old}, change.edits)[0].new
        assert [literal for literal in LITERALS if literal in old and literal not in new] == []
        assert not re.search(r"\b(16|1000|0\.001|2\.5)\b|'mean'", new)


def patched_body(cure, body):
    new = new_texts(cure, script_with(textwrap.dedent(body).strip(), "    "))[1][0]
    return textwrap.dedent(new.partition("def step(x):\n")[2].partition("\n\n\n")[0])


def test_each_comment_stays_with_the_side_that_it_is_about():
    body = """
        # Scale.
        HERE if x.sum() > 0:  # mostly
            # Twice.
            y = x * 2  # exact
        else:  # rarely
            y = x - 1
            # No more.
        return y
    """
    assert patched_body(branches.branchless, body).split("\n") == [
        "# Scale.",
        "y = torch.where(",
        "    x.sum() > 0,  # mostly",
        "    # Twice.",
        "    x * 2,  # exact",
        "    # rarely",
        "    x - 1,",
        ")",
        "# No more.",
        "return y",
    ]


def test_a_statement_keeps_the_comment_beside_it_and_its_neighbour_on_the_line():
    assert patched_body(rewrites.out_of_place, "HERE x *= x + 1; n = 2  # type: ignore\nreturn x").split("\n") == [
        *("x = x * (x + 1)", "n = 2  # type: ignore", "return x")
    ]


def test_a_cure_that_forgets_the_comments_still_keeps_them():
    def careless(case):
        yield case.line.file.overwrite(case.line.statement, "")

    body = "# One.\nHERE if x:  # Two.\n    x = 1\n    # Three.\nreturn x"
    assert patched_body(careless, body) == "# One.\n# Two.\n# Three.\nreturn x"


def test_a_patch_that_drops_a_comment_is_never_handed_over():
    old = "x = 1  # why\ny = 2  # why\n"
    assert rewritten((PatchedFile("model.py", old, "x = 3  # why\ny = 2  # why\n", {}),))
    assert rewritten((PatchedFile("model.py", old, "x = '# why'\ny = 2  # why\n", {}),)) is None


@only_on("2.13", because="the program shows its faults")
def test_a_verified_patch_of_commented_code_runs_under_plain_python(script):
    text = """
        def settle(x):
            for step in range(0x4):  # a few rounds
                # The largest decides.
                top = x.max()
                if top < 3e-1:  # small enough
                    break  # early
                x = x / 2.0  # halve
            if x.sum() > 1e-3:  # mostly
                # Twice.
                return (x  # the input
                        * 2.00)
            # Otherwise less.
            return x - 1_0  # rarely

        torch.compile(settle, backend="eager")(torch.ones(3))
    """
    (fix,) = recorded(script, text).advise(all=True)
    old, eager = script.read_text(), plain_run.run(script, eager=True)
    apply(fix.patch, script.parent)
    run, new = plain_run.run(script), script.read_text()

    assert (fix.verified, run.breaks, run.difference(eager)) == (True, 0, None)
    assert comments(new) == comments(old)
    assert all(literal in new for literal in ("0x4", "3e-1", "1e-3", "2.00", "1_0"))
