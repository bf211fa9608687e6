"""Check my edit, and the other jobs that may run the cells again, in a real JupyterLab."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.jupyter import SLOW, Notebook, jupyter
from tests.browser.views import field, show

SETUP = "%load_ext compdbg\nimport torch"
BRANCH = "    if size > 1:\n        return x / size\n    return x"
MODEL = f"def clip(x):\n    size = x.abs().max()\n{BRANCH}"
RECORD = """%%compdbg
compiled = torch.compile(clip, backend="eager")
for dtype in (torch.float32, torch.float64):
    x = torch.arange(4, dtype=dtype)
    y = compiled(x)
print(y)"""
WRONG, RIGHT = "    return x / size", "    return x / size.where(size > 1, 1)"


IN_CONTEXT = """import contextvars
LIMIT = contextvars.ContextVar("limit")
LIMIT.set(3)

@torch.compiler.disable
def limit():
    return LIMIT.get()

def clip(x):
    return (x + 1).clamp(max=limit()).view(2, -1)"""


@pytest.fixture
def notebook(new_page, tmp_path_factory, request):
    with jupyter(tmp_path_factory.mktemp("edit"), tmp_path_factory.mktemp("home")) as server:
        server.write_notebook("a.ipynb", SETUP, getattr(request, "param", MODEL), RECORD)
        opened = Notebook(new_page(server.address("lab/tree/a.ipynb"), width=1085, height=1500))
        opened.command("application:toggle-left-area")
        for index in range(3):
            opened.run(index)
        yield opened


@pytest.mark.slow
def test_an_edit_is_judged_before_it_has_run_and_a_rerun_is_only_offered(notebook):
    view = show(notebook.panel(2), "Fixes")
    check, card = view.get_by_role("button", name="Check my edit"), view.get_by_role("article", name="Your edit")
    rerun = view.get_by_role("button", name="Run the cells again")
    check.click()
    expect(view.get_by_role("alert")).to_contain_text("nothing has changed")

    notebook.edit(1, BRANCH, WRONG)
    check.click()
    expect(view.get_by_role("progressbar")).to_be_visible()
    view.get_by_role("button", name="Cancel").click()
    expect(view.get_by_role("alert")).to_have_text("Cancelled.", timeout=SLOW)
    check.click()
    expect(card.get_by_role("alert")).to_contain_text("unverified edit", timeout=SLOW)
    expect(card.locator("pre")).to_contain_text("x = tensor(")
    expect(rerun).to_have_count(0)
    screenshots(notebook, "edit")

    notebook.edit(1, WRONG, RIGHT)
    check.click()
    expect(card).to_contain_text("Results: the same", timeout=SLOW)
    expect(card.get_by_text("verified edit", exact=True)).to_be_visible()
    expect(card).to_contain_text("fewer graph breaks")
    expect(card).to_contain_text("remains recompile: x.dtype changed")
    screenshots(notebook, "edit-right")

    notebook.edit(2, "arange", "ones")
    check.click()
    expect(rerun).to_be_visible(timeout=SLOW)
    screenshots(notebook, "edit-offer")
    rerun.click()
    expect(card.get_by_role("alert")).to_contain_text("other results", timeout=2 * SLOW)
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[2]:")


@pytest.mark.slow
@pytest.mark.parametrize("notebook", [IN_CONTEXT], ids=["a context variable"], indirect=True)
def test_a_probe_that_needs_the_real_cells_asks_before_it_runs_them(notebook):
    panel = notebook.panel(2)
    result, rerun = panel.get_by_role("group", name="Probe result"), panel.get_by_role("button", name="Run the cells")
    field(panel, "x.size(0)").fill("6")
    panel.get_by_role("button", name="Probe", exact=True).click()
    expect(rerun).to_be_visible(timeout=SLOW)
    expect(result).to_contain_text("not verified")
    screenshots(notebook, "probe-offer")
    rerun.click()
    expect(result.get_by_text("verified", exact=True)).to_be_visible(timeout=2 * SLOW)
    expect(rerun).to_have_count(0)
    screenshots(notebook, "probe-rerun")


def screenshots(notebook, name):
    if folder := os.environ.get("COMPDBG_SCREENSHOTS"):
        for theme, suffix in (("Dark", "-dark"), ("Light", "")):
            notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
            expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
            notebook.panel(2).screenshot(path=Path(folder) / f"{name}{suffix}.png")
