"""A patch keeps each of the user's comments, once, and their spelling of what it moves."""

import ast
import collections
import io
import re
import textwrap
import tokenize
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pytest
import torch

from compdbg.compilers.pytorch.fix.cures import (
    assertions,
    bookkeeping,
    branches,
    checks,
    effects,
    guarded,
    inputs,
    lines,
    rewrites,
    settings,
    totals,
)
from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.judge.patch import PatchedFile
from tests.compilers.pytorch.fix import generated, made_up, plain_run
from tests.compilers.pytorch.fix.support import apply, recorded
from tests.support import only_on

LITERALS = ("0x10", "1_000", "1e-3", "2.50", '"mean"', "r'\\d'", '"""two\n  lines"""')


class Body(NamedTuple):
    """That of a function in which `HERE` marks the line of a finding, and what the finding says besides."""

    cure: Callable
    text: str
    facts: dict | None = None


def without_keyword(case):
    (line,) = case.blamed
    yield line.file.with_keywords(line.statement.value, {"fullgraph": None, "dynamic": True})
    yield line.file.with_keywords(line.statement.value, {"mode": None})
    yield line.file.with_keywords(line.statement.value, {"mode": "None"}, "compile_blocks")
    yield line.file.with_first_argument(line.statement.value, "call_marked")
    yield line.file.within(line.statement, "with torch.no_grad():")


def reassigned(case):
    yield settings.setting(replace(case, run=replace(case.run, options={"config.a": ""})), "config.a", 64)


def checked(case):
    (line,) = case.blamed
    return (assertions._change(((line, answer),)) for answer in assertions._answers(case, line, None))


FAULT = {"kind": "error", "stage": "lowering", "backend": "inductor"}
SCALED = "HERE return (\n    x * 2.50\n    * rate\n)"
BODIES = {
    "assignments": Body(
        branches.with_where, "HERE if x.sum() > 1e-3:\n    y = x * 0x10\nelse:\n    y = x - 2.50\nreturn y"
    ),
    "a side that logs": Body(
        branches.with_where, "HERE if x.sum() > 0:\n    print(\n        0x10,\n    )\n    x = x * 2.50\nreturn x"
    ),
    "one side": Body(branches.with_where, "HERE if not(x.sum() > 1e-3):\n    x = (x *\n         1_000)\nreturn x"),
    **{
        f"an early return, {cure.__name__}": Body(
            cure,
            "HERE if (\n    x.max() > 1e-3\n    and x.sum() < 1_000\n    and x.min() > 0\n):\n"
            "    return (\n        x\n        + 2.50\n    )\nreturn x.clamp(\n    max=0x10,\n)",
        )
        for cure in (branches.with_where, branches.with_cond)
    },
    "a guard that returns": Body(
        guarded.without_guard,
        "HERE if not (x > 1e-3).any():\n    return x.sum() * 0\ny = (\n    x\n    * 2.50\n)\nreturn y.sum() / 0x10",
    ),
    "a guard with two sides": Body(
        guarded.without_guard,
        "HERE if (x > 0).sum() > 0:\n    y = x.mean() * 2.50\nelse:\n    y = 1e-3\nreturn y",
    ),
    "a guard in a loop": Body(
        guarded.without_guard,
        "m = x > 0\nfor _ in range(2):\n    HERE if not m.any():\n        continue\n    x[m] += x[m] * 2.50\nreturn x",
    ),
    "a total": Body(
        totals.as_tensor_total,
        "state.loss = 2.50\nHERE state.loss += (\n    x + 0x10\n).sum().item()\nreturn state.loss",
    ),
    "a guard that logs": Body(
        guarded.without_guard, "HERE if not x.any():\n    print(0x10)\n    return x.sum() * 0\nreturn x.mean() * 2.50"
    ),
    "a flag": Body(branches.with_cond, "HERE if (\n    rate\n    and x.sum() > 1e-3\n):\n    x = x * 2.50\nreturn x"),
    "steps": Body(
        branches.with_cond,
        'HERE if x.sum() > 0:\n    a = pool(x * 1, "mean"); b = tag(a, """two\n  lines""")\n    return a, b\n'
        "a = find(\n    x,\n    r'\\d',\n)\nreturn (\n    a,\n    x,\n)",
    ),
    "two results": Body(
        branches.with_cond, "HERE if x.any():\n    a = x * 2.50; b = a\nelse: a = b0; b = 0x10\nreturn a + b"
    ),
    **{
        f"an expression, {cure.__name__}": Body(
            cure, "HERE y = 1 + (\n    x * 2.50\n    if x.sum() > 1e-3\n    else\n    x - 0x10\n)\nreturn y"
        )
        for cure in (branches.with_where, branches.with_cond)
    },
    "a raise": Body(
        checks.in_graph, 'HERE if (x < 1e-3).any():\n    raise ValueError(\n        "mean"\n    )\nreturn x'
    ),
    "an assert": Body(
        checks.split_assert, 'HERE assert (\n    x.min() > 1e-3\n    and x.max() < 1_000\n), "mean"\nreturn x'
    ),
    "a log": Body(effects.without_test, 'HERE if (x.max() >\n        1_000):\n    print("mean")\nreturn x'),
    "a print": Body(effects.logging, 'HERE print(\n    "mean",\n)\nreturn x'),
    "a last statement": Body(effects.moved_out, 'y = x + 1\nHERE keep(\n    y,\n    """two\n  lines""",\n)\nreturn y'),
    "a negated assert": Body(checks.in_graph, 'HERE assert not (\n    x > 1e-3\n).any(), (\n    "mean"\n)\nreturn x'),
    "a bare assert": Body(checks.in_graph, "HERE assert not (\n    x > 2\n).any()\nreturn x"),
    "a meter": Body(
        bookkeeping.put_off, "HERE seen.append(\n    (x\n    * 1e-3).sum().item()\n    + 2.50\n)\nreturn x"
    ),
    "an eager value": Body(lines.eager_lines, 'HERE y = (\n    f(x, """two\n  lines""")\n    + 1e-3\n)\nreturn y'),
    "an eager store": Body(lines.eager_lines, "HERE x[0x10] = f(\n    2.50,\n)\nreturn x"),
    "an eager elif": Body(
        lines.eager_lines, "if a:\n    pass\nHERE elif(x.sum() >\n    1e-3):\n    return x\nreturn -x"
    ),
    "an eager function": Body(lines.eager_functions, SCALED),
    "eager kernels": Body(lines.fallbacks, SCALED, FAULT),
    "a layout": Body(lines.contiguous, "HERE y = (\n    x.t()\n    [::2]\n)\nreturn y * 2.50", FAULT),
    "an augmented write": Body(
        rewrites.out_of_place, "x = x * 1\nHERE x *= (\n    x\n    + 1e-3\n); n = 0x10\nreturn x"
    ),
    "a stored item": Body(rewrites.out_of_place, "x = x * 1\nHERE x[\n    0x10\n] = 2.50\nreturn x"),
    "a chain of writes": Body(rewrites.out_of_place, "HERE (x.add_(1e-3)\n    .mul_(\n        2.50\n    ))\nreturn x"),
    "inplace": Body(rewrites.out_of_place, "HERE return F.relu(\n    x\n    * 1e-3,\n    inplace=True,\n)"),
    "one tensor twice": Body(rewrites.distinct_inputs, "HERE return Pair.apply(\n    x,\n    (\n    x\n    ),\n)"),
    "a copied argument": Body(inputs.contiguous, SCALED),
    "a leaf": Body(inputs.requiring_grad, SCALED.replace("rate", "w"), {"sizes": {"x.requires_grad": True}}),
    "a number": Body(inputs.as_tensors, SCALED, {"sizes": {"rate": 0.5}}),
    "a rate": Body(
        inputs.tensor_rate, "HERE y = Adam(\n    x,\n    lr=\n    1e-3,\n)", {"sizes": {"param_groups[0]['lr']": 1}}
    ),
    "keywords": Body(
        without_keyword, 'HERE return torch.compile(\n    x\n    , fullgraph=\n    True,\n    mode=(\n"a"),\n)'
    ),
    "a setting": Body(reassigned, "HERE config.a = max(\n    8,\n    9,\n)"),
    "a check": Body(checked, "HERE if rows * 1_000 > (x or\n 1):\n    return x"),
}


def tokens(text):
    return list(tokenize.generate_tokens(io.StringIO(text).readline))


def comments(text):
    return collections.Counter(token.string for token in tokens(text) if token.type == tokenize.COMMENT)


def script_with(body, indent):
    """The line that continues a string starts with two spaces, and must not move."""
    body = re.sub(r"(?m)^(?!  lines)((?:    )*)", lambda margin: indent * (len(margin[1]) // 4 + 1), body)
    caller = f"fast = torch.compile(step)\ndef run(x, rate):\n{indent}return fast(x, rate)"
    return f"import torch\n\n\ndef step(x, rate):\n{body}\n\n\n{caller}\n"


def commented(text, words):
    """With a comment above, beside and below each line that can have one."""
    result = []
    for line in text.split("\n"):
        margin, begins, ends = re.match(r"\s*", line)[0], not line.startswith("  lines"), not line.endswith('"""two')
        result += [f"{margin}# {words('above', len(result))}"] if begins and line else []
        result += [f"{line}  # {words('beside', len(result))}" if ends and line else line]
        result += [f"{margin}# {words('below', len(result))}"] if ends and line else []
    return "\n".join(result)


def new_texts(cure, text, facts=None):
    names, given = (
        generated.surroundings(trains=cure is inputs.requiring_grad),
        {"x": torch.ones(3, 4).t(), "rate": 0.5},
    )
    case = made_up.blaming(text, names, given, **facts or {})
    changes = list(cure(case))
    assert changes
    return case.texts[made_up.FILE], [made_up.text_with(case, change) for change in changes]


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(
    ("indent", "words"),
    [("    ", "{} {} é".format), ("\t", lambda place, number: "noqa")],
    ids=["all unlike", "all alike, with tabs"],
)
def test_comments_anywhere_stay_and_change_nothing_else(name, indent, words):
    cure, text, facts = BODIES[name].cure, script_with(BODIES[name].text, indent), BODIES[name].facts
    old, patches = new_texts(cure, commented(text, words), facts)

    for new, plain in zip(patches, new_texts(cure, text, facts)[1], strict=True):
        assert comments(new) == comments(old), new
        assert re.sub(r"_\d+\b", "", ast.dump(ast.parse(new))) == re.sub(r"_\d+\b", "", ast.dump(ast.parse(plain)))
        assert indent == "    " or not re.search(r"(?m)^    ", new), new


@pytest.mark.parametrize("name", BODIES)
def test_literals_keep_their_spelling(name):
    cure, body, facts = BODIES[name]
    old, patches = new_texts(cure, script_with(body, "    "), facts)
    for new in patches:
        assert [literal for literal in LITERALS if literal in old and literal not in new] == []
        assert not re.search(r"\b(16|1000|0\.001|2\.5)\b|'mean'", new)


def patched_body(cure, body):
    new = new_texts(cure, script_with(textwrap.dedent(body).strip(), "    "))[1][0]
    return textwrap.dedent(new.partition("def step(x, rate):\n")[2].partition("\n\n\n")[0])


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
    assert patched_body(branches.with_where, body).split("\n") == [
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
    assert patched_body(rewrites.out_of_place, "x = -x\nHERE x *= x + 1; n = 2  # type: ignore\nreturn x").split(
        "\n"
    ) == [*("x = -x", "x = x * (x + 1)", "n = 2  # type: ignore", "return x")]


def test_a_cure_that_forgets_the_comments_still_keeps_them():
    def careless(case):
        yield case.blamed[0].file.overwrite(case.blamed[0].statement, "")

    body = "# One.\nHERE if x:  # Two.\n    x = 1\n    # Three.\nreturn x"
    assert patched_body(careless, body) == "# One.\n# Two.\n# Three.\nreturn x"


def test_a_patch_that_drops_a_comment_is_never_handed_over():
    old = "x = 1  # why\ny = 2  # why\n"
    assert rewritten((PatchedFile("model.py", old, "x = 3  # why\ny = 2  # why\n", {}),))
    assert rewritten((PatchedFile("model.py", old, "x = '# why'\ny = 2  # why\n", {}),)) is None


@only_on("2.13", because="the program shows its faults")
@pytest.mark.slow
def test_a_verified_patch_of_commented_code_runs_under_plain_python(script):
    text = """
        def settle(x):
            for step in range(0x4):  # a few rounds
                # The largest decides.
                if x.max() > 3e-1:  # still large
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
