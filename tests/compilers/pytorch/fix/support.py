"""Does what a user does with a fix: applies its patch with git, and runs the program again."""

import contextlib
import json
import runpy
import shutil
import subprocess
import textwrap

import torch

import compdbg
from tests.compilers.pytorch.fix import plain_run
from tests.support import EXPECTED, PROGRAMS, cli

FAULTS = ("error", "crash", "wrong_result", "recompile_limit")


def apply(patch, folder):
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=folder, check=True)


def recorded(script, text=None, **options):
    if text is not None:
        script.write_text("import torch\n\n" + textwrap.dedent(text))
    torch._dynamo.reset()
    settings = {"capture_scalar_outputs": False, "capture_dynamic_output_shape_ops": False, "recompile_limit": 8}
    with torch._dynamo.config.patch(settings), contextlib.suppress(Exception), compdbg.record(**options) as recording:
        runpy.run_path(str(script), run_name="__main__")
    return recording


def answer_of(command, script, *options):
    done = cli(command, script.name, "--json", *options, cwd=script.parent)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def advise_and_apply(name, folder):
    """What `advise` answers, and what is still wrong after its first patch; None if it has no verified patch."""
    script = folder / f"{name}.py"
    shutil.copy(PROGRAMS / script.name, script)
    kind = EXPECTED[name]["kind"] if name in EXPECTED else "error"
    answer = answer_of("advise", script, *["--check"] * (kind == "wrong_result"))
    best = next(iter(answer["fixes"]), None)
    if best is None or not best["verified"] or best["patch"] is None:
        return answer, None
    apply(best["patch"], folder)
    done = cli("run", "--check", "-o", "after.compdbg", script.name, cwd=folder)
    findings = answer_of("report", folder / "after.compdbg")["findings"]
    remaining = [each for each in findings if each["kind"] in (*FAULTS, kind)]
    assert remaining or done.returncode == 0, done.stderr
    return answer, remaining


def flaw(fix, script, findings, eager):
    """Why torch does not bear a fix out when plain Python runs the patched script, if it does not.

    `findings` are those of the unpatched script, the one to cure first. `eager` is its run in eager mode.
    """
    original = script.read_bytes()
    apply(fix.patch, script.parent)
    try:
        run = plain_run.run(script)
    finally:
        script.write_bytes(original)
    if difference := run.difference(eager):
        return difference
    cured, *others = (each.kind for each in findings)
    told = {*others, *(each.kind for each in fix.new_findings)}
    if not run.graphs:
        return "nothing is compiled"
    if run.hit_limit and "recompile_limit" not in others:
        return "it reaches the recompile limit"
    if run.breaks and "graph_break" not in told:
        return f"it breaks the graph {run.breaks} times"
    # A program that failed never showed the recompiles of its later calls.
    if run.recompiles and cured in ("recompile", "recompile_limit") and "recompile" not in told:
        return f"it recompiles {run.recompiles} times"
    return None
