import ast
import linecache

import pytest

from compdbg.compilers.pytorch.fixing.change import edited
from compdbg.compilers.pytorch.fixing.source import SourceFile
from compdbg.whatif.advise_patch import unified_diff
from tests.fixing.support import apply

TEXT = '"""Größe."""\nimport torch\n\n\ndef f(x):\n    é = "ü"; y = x + 1  # sum\n    return y\n'
SAVED = {
    "plain": TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "bom": "\ufeff" + TEXT,
    "tabs": TEXT.replace("    ", "\t"),
    "no last newline": TEXT.rstrip(),
    "form feed": TEXT.replace("\n\n\n", "\n\f\n\n"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_patch_applies_to_a_file_however_it_was_saved(way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my model.py"
    path.write_bytes(SAVED[way].encode())
    texts = {str(path): "".join(linecache.getlines(str(path)))}
    file = SourceFile(str(path), texts[str(path)])
    total = file.statement_at(6)
    change = file.with_imports("import math") + file.with_helper(total, "def g(x):\n    return x + 1")
    change += file.replace(total.value, "g(x)") + file.within(file.statement_at(7), "with torch.no_grad():")
    apply(unified_diff(texts, edited(texts, change.edits)), tmp_path)
    patched = path.read_bytes()
    assert ast.unparse(ast.parse(patched)).splitlines()[1:] == [
        *("import torch", "import math", "", "def g(x):", "    return x + 1", ""),
        *("def f(x):", "    é = 'ü'", "    y = g(x)", "    with torch.no_grad():", "        return y"),
    ]
    assert b"# sum" in patched
    assert patched.count(b"\r\n") == (patched.count(b"\n") if way == "crlf" else 0)


def test_nothing_is_inserted_before_a_statement_that_shares_its_line():
    file = SourceFile("model.py", "def f(x):\n    if x: return 1\n    elif x < 0:\n        return 2\n")
    assert file.insert_before(file.statement_at(2), ["pass"]) is None
    assert file.insert_before(file.statement_at(3), ["pass"]) is None


def test_a_setting_goes_after_whatever_the_program_does_to_torch():
    text = '"""Uses torch.compile."""\nfrom torch import nn\ndef run():\n    model(x)\nPATCHED = patch()\n'
    file = SourceFile("model.py", text + 'if __name__ == "__main__":\n    run()\n')
    new = edited({"model.py": file.text}, file.with_setting(4, "torch.setting = 1").edits)["model.py"]
    assert [line for line in new.splitlines() if line][2:7] == [
        *("import torch", "def run():", "    model(x)", "PATCHED = patch()", "torch.setting = 1")
    ]
