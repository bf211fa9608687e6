import ast
import linecache
import sys
import textwrap

import pytest

from compdbg.compilers.pytorch.fix.callees import may_call_others
from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.edits import UneditableError, patched
from compdbg.compilers.pytorch.fix.origins import before_call
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.sites import Passing, calls_in
from tests.compilers.pytorch.fix.support import apply

TEXT = '"""Größe."""\nimport torch\n\n\ndef f(x):\n    é = "ü"; y = x + 1  # sum\n    return y\n'
SAVED = {
    "plain": TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "bom": "\ufeff" + TEXT,
    "tabs": TEXT.replace("    ", "\t"),
    "two spaces": TEXT.replace("    ", "  "),
    "no last newline": TEXT.rstrip(),
    "form feed": TEXT.replace("\n\n\n", "\n\f\n\n"),
}


def opened(path, content):
    path.write_bytes(content)
    return SourceFile(str(path), "".join(linecache.getlines(str(path))))


def patch_of(file, change):
    return patched({file.name: file.text}, change.edits)


@pytest.mark.parametrize("way", SAVED)
def test_a_patch_applies_to_a_file_however_it_was_saved(way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my model.py"
    file = opened(path, SAVED[way].encode())
    total = file.statement_at(6)
    change = file.with_imports("import math") + file.with_helper(total, "def g(x):\n    return x + 1")
    change += file.replace(total.value, "g(x)") + file.within(file.statement_at(7), "with torch.no_grad():")
    patch = patch_of(file, change)
    apply(rewritten(patch).diff, tmp_path)
    result = path.read_bytes()
    assert ast.unparse(ast.parse(result)).splitlines()[1:] == [
        *("import torch", "import math", "", "def g(x):", "    return x + 1", ""),
        *("def f(x):", "    é = 'ü'", "    y = g(x)", "    with torch.no_grad():", "        return y"),
    ]
    assert path.read_text(encoding="utf-8-sig") == patch[0].new
    assert b"# sum" in result
    assert result.count(b"\r\n") == (result.count(b"\n") if way == "crlf" else 0)
    indent = {"tabs": "\t", "two spaces": "  "}.get(way, "    ")
    assert {f"{indent}return x + 1", f"{indent * 2}return y"} <= set(patch[0].new.split("\n"))


def test_a_file_in_another_encoding_keeps_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "# coding: latin-1\ndef f(x):\n    # Größe\n    x = x + 1\n    y = x * 2\n    return y\n"
    file = opened(tmp_path / "model.py", text.encode("latin-1"))
    apply(rewritten(patch_of(file, file.replace(file.statement_at(5).value, "g(x)"))).diff, tmp_path)
    assert (tmp_path / "model.py").read_bytes() == text.replace("x * 2", "g(x)").encode("latin-1")


def test_a_call_on_many_lines_keeps_its_layout_and_is_found_again():
    text = """\
        y = torch.compile(
            model,  # the encoder
            fullgraph=True,
        )(
            größe,
            *rest, **batch
        )
    """
    file = SourceFile("model.py", textwrap.dedent(text))
    call = file.tree.body[0].value
    change = file.with_keywords(call.func, {"fullgraph": None, "dynamic": True}) + file.with_first_argument(call, "via")
    [patch] = patch_of(file, change)
    assert "    model,  # the encoder\n    dynamic=True,\n" in patch.new
    now = calls_in(ast.parse(patch.new))
    assert [ast.unparse(now[patch.moved[end]]) for end in calls_in(file.tree)] == [
        "via(torch.compile(model, dynamic=True), größe, *rest, **batch)",
        "torch.compile(model, dynamic=True)",
    ]


def test_a_bare_decorator_gets_keywords_and_a_helper_stays_above_the_comments():
    file = SourceFile(
        "model.py", "#!/usr/bin/env python\nimport torch\n\n\n# Doubles.\n@torch.compile\ndef f(x): ...\n"
    )
    function = file.tree.body[1]
    change = file.with_keywords(function.decorator_list[0], {"dynamic": False}) + file.with_helper(function, "A = 1")
    assert patch_of(file, change)[0].new == (
        "#!/usr/bin/env python\nimport torch\n\n\nA = 1\n\n# Doubles.\n@torch.compile(dynamic=False)\ndef f(x): ...\n"
    )


def test_nothing_is_inserted_before_a_statement_that_shares_its_line():
    file = SourceFile("model.py", "def f(x):\n    if x: return 1\n    elif x < 0:\n        return 2\n")
    assert file.insert_before(file.statement_at(2), ["pass"]) is None
    assert file.insert_before(file.statement_at(3), ["pass"]) is None


FUNCTIONS = "def build(): ...\ndef run():\n    fast(x)\n"
MAIN = 'if __name__ == "__main__":\n    run()\n'
PLACES = {
    "after the imports": f"import os\nimport torch\nSETTING\nLOG = logger()\n{FUNCTIONS}{MAIN}",
    "in a module that another runs": f"import torch\nSETTING\n{FUNCTIONS}",
    "though a function is decorated": f"import torch\nSETTING\n{FUNCTIONS}@torch.compile\ndef fast(x): ...\nrun()\n",
    "beside torch.compile": "import torch\nclass Net: ...\nnet = Net()\nSETTING\nfast = torch.compile(net)\nfast(x)\n",
    "after a late import": f"import torch\n{FUNCTIONS}import speedups\nSETTING\n{MAIN}",
    "after a call for its effect": f"import torch, speedups\n{FUNCTIONS}speedups.install()\nSETTING\n{MAIN}",
    "after a loaded config": "import torch\nfast = torch.compile(f)\ntorch._dynamo.config.load_config(saved)\n"
    "SETTING\nfast(x)\n",
    "after a function that sets it": "import torch\ndef tune():\n    torch._inductor.config.load_config(saved)\n"
    "done = tune()\nSETTING\nfast(x)\n",
    "after a lowering": "import torch\nfrom torch._inductor import lowering\n@lowering.register_lowering(op)\n"
    f"def lower(x): ...\n{FUNCTIONS}SETTING\n{MAIN}",
    "before the first call": "import torch\nSETTING\nfast(x)\nimport plots\nother = torch.compile(g)\n",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_setting_goes_where_a_reader_looks_for_it_and_nothing_undoes_it(place):
    text = PLACES[place].replace("SETTING\n", "")
    file = SourceFile("model.py", text)
    line = next(number for number, code in enumerate(text.splitlines(), 1) if code.strip() == "fast(x)")
    new = patch_of(file, file.with_setting(line, "SETTING"))[0].new
    assert [code for code in new.splitlines() if code] == PLACES[place].splitlines()


def test_settings_follow_all_new_imports_and_a_cell_needs_none_of_torch():
    file = SourceFile("model.py", "import torch  # first\n\n\ndef run():\n    fast(x)\n")
    change = file.with_imports("import a") + file.with_setting(5, "a.on = 1")
    change += file.with_imports("import b") + file.with_setting(5, "b.on = 1")
    assert patch_of(file, change)[0].new.startswith(
        "import torch  # first\nimport a\nimport b\n\na.on = 1\nb.on = 1\n\n\ndef run"
    )
    cell = SourceFile("In[3]", "x = torch.ones(2)\nfast(x)\n")
    assert patch_of(cell, cell.with_setting(2, "SETTING"))[0].new == "SETTING\n\nx = torch.ones(2)\nfast(x)\n"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("loss = fast(rows, mask=m).sum()", "mark(rows, 0)\nmark(m['k'], 1)\n"),
        ("print(fast(rows, **batch))", "mark(rows, 0)\nmark(batch[\"mask\"]['k'], 1)\n"),
        ("fast(rows[:n], mask=m)", None),
        ("fast(load(), mask=m)", None),
        ("[fast(rows, mask=m) for rows in data]", None),
        ("y = fast(rows, mask=m) if ready else 0", None),
        ("while fast(rows, mask=m): pass", None),
    ],
)
def test_a_mark_stands_before_a_call_only_where_it_reaches_the_same_tensor(statement, expected):
    file = SourceFile("model.py", f"import torch\n{statement}\n")
    [call] = [node for node in calls_in(file.tree).values() if ast.unparse(node.func) == "fast"]
    change = before_call(file, call, Passing(("x",), ("mask",)), ["mark(x, 0)", "mark(mask['k'], 1)"])
    assert (change and patch_of(file, change)[0].new) == (expected and f"import torch\n{expected}{statement}\n")


@pytest.mark.parametrize("value", ["(\n" + '    "a line "\n' * 500 + ")", " + ".join(["1"] * 400)], ids=["text", "sum"])
def test_a_long_string_or_sum_does_not_stand_in_the_way_of_an_edit(value):
    file, limit = SourceFile("model.py", f"LONG = {value}\ny = f(x)\n"), sys.getrecursionlimit()
    [patch] = patch_of(file, file.replace(file.tree.body[1].value, "g(x)"))
    assert (patch.new, sys.getrecursionlimit()) == (file.text.replace("f(x)", "g(x)"), limit)


@pytest.mark.parametrize("statement", ["LONG = (" + '"a" ' * 4000 + ")", "(y): int = 1"], ids=["text", "syntax"])
def test_python_that_libcst_cannot_read_is_named_in_one_line(statement):
    file = SourceFile("model.py", f"{statement}\ny = f(x)\n")
    with pytest.raises(UneditableError, match=r"^model\.py cannot be patched: LibCST[^\n]*$"):
        patch_of(file, file.replace(file.tree.body[1].value, "g(x)"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for x in rows: model(x)", False),
        ("def run(f): f(x)\nrun(model)\nrun(f=model)", False),
        ("def timed(f): f(x)\n@timed\ndef model(x): ...", False),
        ("def run(f): f(x)\nrun(model)\nrun(load)", True),
        ("def run(f): f(x)\nfor each in (model, load): run(each)", True),
        ("def timed(f): f(x)\n@timed\ndef model(x): ...\n@timed\ndef load(x): ...", True),
        ("[layer(x) for layer in layers]", True),
        ("f = table[name]\nf(x)", True),
        ("f = functools.partial(model, weights)\nf(x)", True),
    ],
)
def test_the_text_shows_whether_a_line_may_call_several_things(text, expected):
    file = SourceFile("model.py", text)
    [call] = [each for each in calls_in(file.tree).values() if ast.unparse(each).endswith("(x)")]
    assert may_call_others({file.name: file}, file, call) is expected
