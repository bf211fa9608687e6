"""Edits that cure a finding and keep the program's own output, given to the command as diffs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compdbg.formats.patches import lines_of, unified
from tests.support import PROGRAMS, cli

pytestmark = pytest.mark.slow

GUARDED = "    if torch.isfinite(x).all():  # noqa: SIM108\n        y = x * w\n    else:\n        y = 0 * w\n"
CHECKED = '    if x.isnan().any():\n        raise ValueError("bad batch")\n'
ASSERTED = '    torch._assert_async(torch.logical_not(x.isnan().any()), "bad batch")\n'
PROTECTED = "    if (ids < 4).all() and (table[ids] > 0).all():\n        return x * 2\n    return x - 1\n"
BOTH = "torch.logical_and((ids < 4).all(), (table[ids] > 0).all())"
PADDING = "def padded(compiled, scores):\n    return compiled(torch.nn.functional.pad(scores, (0, -len(scores) % 8)))\n"
EDITS = {
    "where": ("where_nan", {GUARDED: "    y = torch.where(torch.isfinite(x).all(), x * w, 0 * w)\n"}),
    "logging": ("not_logging", {"if x.abs()": "if not torch.compiler.is_compiling() and x.abs()"}),
    "padding": ("padded", {"g = torch": f"{PADDING}\n\ng = torch", "g(sign": "padded(g, sign"}),
    "caught": ("raise_caught", {CHECKED: ASSERTED}),
    "both tests": ("short_circuit", {PROTECTED: f"    return torch.where({BOTH}, x * 2, x - 1)\n"}),
    "both tests of a cond": (
        "short_circuit",
        {PROTECTED: f"    return torch.cond({BOTH}, lambda: x * 2, lambda: x - 1)\n"},
    ),
}


def verified(folder, program, replacements):
    script = Path(shutil.copy(PROGRAMS / "unsound" / f"{program}.py", folder))
    new = old = script.read_text()
    for text, replacement in replacements.items():
        new = new.replace(text, replacement)
    (folder / "edit.diff").write_text(unified(script.name, lines_of(old), lines_of(new), 3))
    done = cli("verify", script.name, "--patch", "edit.diff", "--json", cwd=folder)
    return done.returncode, json.loads(done.stdout), new


@pytest.mark.parametrize("name", EDITS)
def test_an_unsound_edit_is_refused_with_its_input(name, tmp_path):
    status, fix, _ = verified(tmp_path, *EDITS[name])
    assert (status, fix["verified"], fix["same_results"]) == (1, False, False)
    assert fix["counterexample"]["values"]


def test_an_assertion_is_verified_only_where_inductor_keeps_it(tmp_path):
    status, _, edited = verified(tmp_path, "check_dropped", {CHECKED: ASSERTED})
    (tmp_path / "edited.py").write_text(edited)
    is_kept = subprocess.run([sys.executable, "edited.py", "other"], cwd=tmp_path, check=False).returncode != 0
    assert status == (0 if is_kept else 1)


def test_cond_keeps_a_nan_out_of_the_gradient(tmp_path):
    edit = {GUARDED: "    y = torch.cond(torch.isfinite(x).all(), lambda: x * w, lambda: 0 * w)\n"}
    status, fix, _ = verified(tmp_path, "where_nan", edit)
    assert (status, fix["doubt"], fix["counterexample"]) == (0, None, None)
