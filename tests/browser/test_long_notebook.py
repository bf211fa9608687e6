"""A notebook as people really work in one: with edits, reruns, slips and a restart, in two browsers."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.jupyter import SLOW, Notebook, jupyter
from tests.browser.views import field, show

CELLS = {
    "imports": "import torch",
    "fails": "def tile(x):\n    return x @ x.repeat(3, 1)\ntorch.compile(tile, backend='eager')(torch.ones(2, 5))",
    "too soon": "%compdbg",
    "load": "%load_ext compdbg",
    "typo": "%compdbg --debgu",
    "explain": "%compdbg",
    "on": "%compdbg on",
    "noisy": "def noisy(x):\n    print('step')\n    return -x\ntorch.compile(noisy, backend='eager')(torch.ones(2));",
    "scale": "# Scales 📏.\ndef scale(x):\n    if x.sum() > 0:\n        return x * 2\n    return x - 1",
    "scaled": "fast = torch.compile(scale, backend='eager')\nfast(torch.ones(2)), fast(-torch.ones(2))",
    "halves": "half = torch.compile(lambda x: x / 2, backend='eager')\nhalf(torch.ones(2)), half(torch.ones(2).int())",
    "show": "%compdbg",
    "earlier": "%compdbg --cell N",
    "count": "seen = torch._dynamo.utils.counters\nprint(dict(seen['graph_break']), seen['stats']['unique_graphs'])",
}
AT = {name: index for index, name in enumerate(CELLS)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with jupyter(tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.mark.parametrize("browser", [pytest.param("chromium", marks=pytest.mark.slow), "firefox"], indirect=True)
def test_from_a_failure_through_edits_to_an_applied_fix_that_runs(browser, server, new_page):
    name = browser.browser_type.name
    server.write_notebook(f"{name}.ipynb", *CELLS.values())
    notebook = Notebook(new_page(server.address(f"lab/workspaces/{name}/tree/{name}.ipynb"), width=1300))

    def run(*names):
        for each in names:
            notebook.run(AT[each])
        return notebook.output(AT[names[-1]])

    def heading(name):
        return run(name).get_by_role("heading", level=3)

    run("imports", "fails", "too soon", "load", "typo")
    expect(heading("explain")).to_contain_text("in tile")

    expect(run("on", "noisy")).to_contain_text("compdbg: graph break: a call of print")
    first = re.search(r"--cell \d+", notebook.output(AT["noisy"]).inner_text())[0]
    expect(run("scale", "scaled")).to_contain_text("compdbg: graph break")
    expect(heading("show")).to_contain_text("in scale")
    expect(run("halves")).to_contain_text("compdbg: recompile: x.dtype changed")
    expect(heading("show")).to_contain_text("x.dtype changed")
    notebook.edit(AT["earlier"], "--cell N", first)
    expect(heading("earlier")).to_contain_text("in noisy")

    notebook.edit(AT["noisy"], "    print('step')\n", "")
    notebook.edit(AT["halves"], ".int()", "")
    run("noisy", "halves")
    expect(heading("show")).to_contain_text("in scale")
    panel = notebook.panel(AT["show"])
    expect(show(panel, "Overview").get_by_role("button", name="rewritten since")).to_have_count(2)

    # The earlier panel leads with another finding. Its button has to work on the one that is picked.
    panel = notebook.panel(AT["earlier"])
    show(panel, "Overview").get_by_role("button", name=re.compile("graph break.*in scale")).click()
    view = show(panel, "Fixes")
    view.get_by_role("button", name="Find fixes").click()
    fix = view.get_by_role("article").first
    expect(fix).to_have_text(re.compile(r"^verified.*In\[\d+\]:3", re.DOTALL), timeout=SLOW)
    apply_and_undo(notebook, fix)

    notebook.restart()
    expect(run("imports", "scale", "scaled")).to_have_text(re.compile(r"tensor\(\[2., 2.\]\), tensor\(\[-2., -2.\]\)"))
    expect(run("count")).to_have_text("{} 1")


def apply_and_undo(notebook, fix):
    cell, apply = AT["scale"], fix.get_by_role("button", name="Apply")
    notebook.edit(cell, "x - 1", "x - 7")
    apply.click()
    expect(fix.get_by_role("alert")).to_contain_text("has changed since it ran")
    assert notebook.source(cell) == CELLS["scale"].replace("x - 1", "x - 7")

    notebook.edit(cell, "x - 7", "x - 1")
    lock = "([at, editable]) => jupyterapp.shell.currentWidget.model.cells.get(at).setMetadata('editable', editable)"
    notebook.page.evaluate(lock, [cell, False])
    apply.click()
    notebook.page.evaluate(lock, [cell, True])
    assert notebook.source(cell) == CELLS["scale"]
    notebook.page.wait_for_timeout(600)  # The editor takes edits within half a second for one.
    apply.click()
    expect(fix.get_by_role("alert")).to_contain_text("Edited In[")
    expect(fix.locator(".cd-removed").first).to_contain_text("if x.sum() > 0:")
    patched = notebook.source(cell)
    assert patched.startswith("# Scales 📏.\n")
    assert "if x.sum()" not in patched

    notebook.cell(cell).locator(".cm-content").click()
    notebook.page.keyboard.press("Control+z")
    expect(notebook.cell(cell)).to_contain_text("if x.sum() > 0:")
    assert notebook.source(cell) == CELLS["scale"]
    apply.click()
    expect(notebook.cell(cell)).not_to_contain_text("if x.sum() > 0:")
    assert notebook.source(cell) == patched


STALLS = """%%compdbg --check
import asyncio, time
@torch.compiler.disable
def stall(x):
    time.sleep(200 if len(x) == 7 else 0)
    return x
await asyncio.sleep(0)
torch.compile(lambda x: stall(x + 1), backend="eager")(torch.ones(2))"""
BREAKS = "%%compdbg --cold --break aten.add\ntorch.compile(lambda x: x + 41)(torch.ones(3))"


@pytest.mark.slow
@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_in_notebook_7_probes_outlive_an_interrupt_and_an_absurd_size_and_the_debuggers_take_commands(server, new_page):
    server.write_notebook(
        "seven.ipynb", "%load_ext compdbg\nimport torch", STALLS, BREAKS, CELLS["fails"], "%compdbg --debug"
    )
    notebook = Notebook(new_page(server.address("notebooks/seven.ipynb"), width=1300))
    notebook.run(0)
    notebook.run(1)
    panel = notebook.panel(1)
    expect(notebook.output(1)).to_contain_text("tensor([2., 2.])")
    probe, result = (
        panel.get_by_role("button", name="Probe", exact=True),
        panel.get_by_role("group", name="Probe result"),
    )

    field(panel, "x.size(0)").fill("7")
    probe.click()
    expect(panel.get_by_text("Probing", exact=True)).to_be_visible(timeout=SLOW)
    notebook.command("kernelmenu:interrupt")
    expect(panel.get_by_role("alert")).to_contain_text("Interrupted")
    field(panel, "x.size(0)").fill("9" * 30)
    expect(panel.get_by_role("alert").first).to_contain_text("x.size(0) cannot be past")
    field(panel, "x.size(0)").fill(str(2**45))
    probe.click()
    expect(result).to_contain_text("too large to try", timeout=SLOW)
    field(panel, "x.size(0)").fill("5")
    probe.click()
    expect(result).to_contain_text("compiles and runs", timeout=SLOW)

    def debug(cell, *commands):
        notebook.start(cell)
        for command in commands:
            prompt = notebook.output(cell).locator("input.jp-Stdin-input").last
            prompt.fill(command, timeout=SLOW)
            prompt.press("Enter")
            expect(notebook.output(cell)).to_contain_text(command)
            if command is not commands[-1]:
                expect(notebook.output(cell).locator("input.jp-Stdin-input")).to_have_count(1)
        notebook.wait_for_kernel()
        return notebook.output(cell)

    expect(debug(2, "p args[1] * 1001", "continue")).to_contain_text(re.compile(r"41041.*tensor\(\[42., ", re.DOTALL))
    notebook.run(3)
    expect(debug(4, "p __name__.upper()", "quit")).to_contain_text("'TORCH.")
