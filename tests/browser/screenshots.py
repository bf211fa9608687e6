"""Retakes the pictures in docs/images: `python -m tests.browser.screenshots [GPT2_BUNDLE]`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

import compdbg
from benchmarks.viewer import record_gpt2
from tests.browser.browsers import chromium
from tests.browser.views import choose, field, show
from tests.support import program

IMAGES = Path(__file__).parents[2] / "docs" / "images"


def recorded(name):
    with program(name) as run:
        try:
            with compdbg.record(cold=True) as recording:
                run()
        except Exception as error:
            print(f"{name} raised {type(error).__name__}")
    return recording


def take(browser, folder, small, failed, large):
    def open_page(recording, theme):
        recording.save(folder / "page.html")
        page = browser.new_page(viewport={"width": 900, "height": 1000}, color_scheme=theme)
        page.goto((folder / "page.html").as_uri())
        panel = page.get_by_role("region", name="compdbg")
        # As in a cell, where the panel takes only the height that it needs.
        panel.evaluate("(panel) => panel.classList.remove('cd-fill')")
        return panel

    def shoot(panel, name):
        expect(panel.get_by_role("progressbar")).to_have_count(0, timeout=60_000)
        panel.page.mouse.move(0, 0)
        top, whole = panel.get_by_role("tablist").bounding_box()["y"] - 1, panel.bounding_box()
        height = min(whole["y"] + whole["height"] - top, 300 if name == "diff" else 1000)
        panel.page.screenshot(path=IMAGES / f"{name}.png", clip={**whole, "y": top, "height": height}, full_page=True)

    panel = open_page(small, "light")
    shoot(panel, "overview")
    show(panel, "Guards").get_by_role("button", name="x.size(0) <= 4096").click()
    shoot(panel, "guards")
    panel = open_page(small, "dark")
    nodes = show(panel, "Code").get_by_role("listbox", name="Nodes")
    nodes.press("Home")
    nodes.get_by_text("aten.var_mean").first.click()
    shoot(panel, "code")
    panel = open_page(failed, "dark")
    field(panel, "x.size(1)").fill("8")
    show(panel, "Shapes")
    shoot(panel, "shapes")
    panel = open_page(large, "light")
    view = show(panel, "Graph")
    choose(panel, "Stage", "Post-grad graph")
    view.get_by_role("searchbox").fill("h.3.mlp.c_fc aten.addmm")
    view.get_by_role("searchbox").press("Enter")
    view.get_by_role("searchbox").fill("")
    shoot(panel, "graph")
    view.get_by_role("button", name="Close").click()
    choose(panel, "Stage", "Pass remove_noop_ops")
    choose(panel, "Compare with", "Against previous")
    shoot(panel, "diff")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(scratch) / "gpt2.compdbg"
        if not bundle.exists():
            record_gpt2(bundle)
        recordings = recorded("recompile_training_batch"), recorded("area_upsample"), compdbg.load(bundle)
        with chromium() as running:
            take(running, Path(scratch), *recordings)
        tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("tour", "workloads", "edit")]
        subprocess.run(
            [sys.executable, "-m", "pytest", "-m", "", *tests],
            env={**os.environ, "COMPDBG_SCREENSHOTS": scratch},
            check=True,
        )
        for name in ("tour", "map", "fixes", "time", "edit"):
            shutil.copy(Path(scratch) / f"{name}.png", IMAGES)
