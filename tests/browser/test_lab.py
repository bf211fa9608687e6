"""The widget and the extension, in a real JupyterLab and a real Notebook 7."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import views
from tests.browser.jupyter import Notebook, jupyter
from tests.browser.views import BATCH, box, field, show

LOAD = "import compdbg\nrec = compdbg.load('showcase.compdbg')\n"
TITLE = "2 recompiles: größe.size(0) changed"


@pytest.fixture(scope="module")
def server(tmp_path_factory, showcase):
    root = tmp_path_factory.mktemp("root")
    shutil.copy(showcase, root)
    shutil.copy(Path(__file__).with_name("showcase.py"), root)
    with jupyter(root, tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture
def open_notebook(server, new_page, request):
    def open_it(*sources, theme="light", app="lab"):
        name = re.sub(r"\W", "_", request.node.name)
        server.write_notebook(f"{name}.ipynb", *sources)
        route = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        notebook = Notebook(new_page(server.address(f"{route}/{name}.ipynb"), theme, width=1300))
        notebook.file = server.root / f"{name}.ipynb"
        return notebook

    return open_it


def test_every_view_works_in_a_cell_in_both_themes_while_the_kernel_is_busy(open_notebook):
    notebook = open_notebook(f"{LOAD}display(rec)\nimport time; time.sleep(600)")
    notebook.start(0)
    panel = notebook.panel(0)
    for check in views.CHECKS:
        check(panel)
    views.check_theme(panel, "light")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    views.check_theme(panel, "dark")
    notebook.command("apputils:change-theme", theme="JupyterLab Light")
    expect(notebook.cell(0).locator(".jp-InputPrompt")).to_have_text("[*]:")
    # The keys that worked the panel did not reach JupyterLab, where they add cells and move between them.
    expect(notebook.page.locator(".jp-Cell")).to_have_count(1)
    assert notebook.page.title() != "harm"


@pytest.mark.slow
def test_two_panels_keep_their_own_traits_which_python_reads_sets_and_observes(open_notebook):
    notebook = open_notebook(
        f"{LOAD}one, seen = rec.panel(), []\none.observe(lambda change: seen.append(change.new), 'sizes')\none",
        # Within a box the widget's own view shows it, with no help from the extension.
        "import ipywidgets\ntwo = rec.panel()\nipywidgets.VBox([two])",
        "print(seen[-1], one.selection['view'], two.sizes, two.selection, rec.whatif(one.sizes).verdict)",
        "two.sizes = {'größe': (2**60 + 1, 8)}\ntwo.selection = {'view': 'graph', 'node': 'sort', 'stage': 0}",
    )
    notebook.run(0)
    notebook.run(1)
    one, two = notebook.panel(0), notebook.panel(1)
    field(one, "repeats").fill("9")
    show(one, "Shapes")
    expect(one.get_by_role("status")).to_have_text(re.compile("^Recompiles"))
    expect(two.get_by_role("status")).to_have_text(re.compile("^Reuses"))
    notebook.run(2)
    expect(notebook.output(2)).to_have_text("{'repeats': 9} shapes {} {} recompile")
    notebook.run(3)
    expect(field(two, BATCH)).to_have_value(str(2**60 + 1))
    expect(box(two, "^sort ")).to_have_attribute("aria-selected", "true")
    expect(field(one, BATCH)).to_have_value("10")
    assert notebook.page.evaluate("compdbgShared.modules.size") == 1


def symbolic_norm(panel):
    view = show(panel, "Graph")
    views.choose(panel, "Compile", "0/1 forward")
    return box(view, "layer_norm")


@pytest.mark.slow
def test_a_panel_survives_a_reload_and_a_restart_and_a_reopened_notebook_shows_the_diagnosis(open_notebook):
    notebook = open_notebook(f"{LOAD}rec.refusal = lambda: None\nrec")
    page, panel = notebook.page, notebook.panel(0)
    notebook.run(0)
    field(panel, BATCH).fill("17")
    panel.get_by_role("button", name="Reset").focus()
    page.keyboard.press("Control+s")
    expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    assert TITLE in "".join(json.loads(notebook.file.read_text())["cells"][0]["outputs"][0]["data"]["text/plain"])
    assert notebook.file.stat().st_size < 20_000

    page.reload()
    expect(field(panel, BATCH)).to_have_value("17")
    expect(symbolic_norm(panel)).to_contain_text("= [17, 8]")

    notebook.restart()
    field(panel, BATCH).fill("1")
    expect(panel.get_by_role("status")).to_have_text(re.compile("^Recompiles"))
    panel.get_by_role("button", name="Probe").click()
    expect(panel.get_by_role("alert")).to_contain_text("Run the cell again")

    page.reload()
    notebook.wait_for_kernel()
    expect(notebook.output(0)).to_contain_text(TITLE)
    expect(panel).to_have_count(0)
    notebook.start(0)
    expect(symbolic_norm(panel)).to_contain_text("= [10, 8]")


@pytest.mark.slow
def test_a_panel_opens_in_a_tab_and_its_lines_lead_to_their_file(open_notebook):
    notebook = open_notebook(f"{LOAD}rec")
    notebook.run(0)
    page = notebook.page
    notebook.panel(0).get_by_role("button", name="Open in a tab").click()
    tab = page.locator(".cd-fill")
    field(tab, BATCH).fill("33")
    expect(notebook.cell(0).locator("input[type=number]").first).to_have_value("33")
    tab.get_by_role("button", name="showcase.py:27", exact=True).first.click()
    expect(page.locator(".jp-FileEditor")).to_be_visible()
    page.wait_for_function("getSelection().toString().trim() === 'torch._dynamo.graph_break()'")


def test_a_double_click_opens_a_bundle_with_no_kernel_and_a_bad_one_gets_a_line(server, new_page):
    (server.root / "cut.compdbg").write_bytes((server.root / "showcase.compdbg").read_bytes()[:2000])
    with zipfile.ZipFile(server.root / "later.compdbg", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "compdbg", "version": 99}))
    page = new_page(server.address("lab/workspaces/documents"), "dark", width=1300)
    files = page.locator(".jp-DirListing-item")
    files.filter(has_text="showcase.compdbg").dblclick()
    panel = page.get_by_role("region", name="compdbg")
    views.check_sizes(panel)
    expect(box(show(panel, "Graph"), "layer_norm")).to_be_visible()
    expect(show(panel, "Fixes")).to_contain_text("This viewer has no kernel")
    for name, problem in (("cut", "is damaged or cut short"), ("later", "has format version 99, newer than")):
        files.filter(has_text=f"{name}.compdbg").dblclick()
        expect(page.get_by_role("alert").filter(has_text=f"{name}.compdbg {problem}")).to_be_visible()


@pytest.mark.slow
def test_the_panel_works_in_notebook_7(open_notebook):
    notebook = open_notebook(f"{LOAD}rec", app="notebook")
    notebook.run(0)
    panel = notebook.panel(0)
    views.check_sizes(panel)
    expect(box(show(panel, "Graph"), "layer_norm")).to_be_visible()
