"""A real Jupyter server on a free port, and a way to work a notebook in it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import expect

SLOW = 120_000
"""Milliseconds for anything that waits on a compile."""

CELLS = "jupyterapp.shell.currentWidget.content.widgets.filter((cell) => cell.model.type === 'code')"
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@dataclass
class Server:
    root: Path
    url: str
    token: str

    def address(self, route):
        return f"{self.url}{route}{'&' if '?' in route else '?'}token={self.token}"

    def write_notebook(self, name, *sources):
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), self.root / name)


@contextlib.contextmanager
def jupyter(root, home, *arguments):
    """Runs `compdbg lab` in `root`, with all of Jupyter's own files under `home`."""
    for plugin, values in SETTINGS.items():
        file = home / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = {f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "data", "runtime")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={root}"),
        *("--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "compdbg", "lab", *arguments, "--", *options],
            cwd=root,
            env={**os.environ, **folders, "IPYTHONDIR": str(home / "ipython")},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + 120
        while not (found := [file for file in home.glob("runtime/jpserver-*.json") if file.stat().st_size]):
            assert process.poll() is None, (home / "server.log").read_text()
            assert time.monotonic() < deadline, (home / "server.log").read_text()
            time.sleep(0.2)
        info = json.loads(found[0].read_text())
        yield Server(root, info["url"], info["token"])
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


class Notebook:
    """The notebook that is open in a page. Cells are counted from 0, among the code cells."""

    def __init__(self, page):
        self.page = page
        self.wait_for_kernel()

    def wait_for_kernel(self):
        ready = """() => {
          const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
          return kernel?.status === "idle" && kernel.connectionStatus === "connected";
        }"""
        self.page.wait_for_function(ready, timeout=SLOW)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def cell(self, index):
        return self.page.locator(".jp-CodeCell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea")

    def panel(self, index):
        return self.cell(index).get_by_role("region", name="compdbg")

    def start(self, index):
        self.cell(index).locator(".jp-InputPrompt").click()
        self.page.keyboard.press("Control+Enter")

    def run(self, index):
        prompt = self.cell(index).locator(".jp-InputPrompt")
        # After a restart, a cell can get the number that it had before.
        self.page.evaluate(f"(index) => void ({CELLS}[index].model.executionCount = null)", index)
        self.start(index)
        expect(prompt).to_have_text(re.compile(r"\d"), timeout=SLOW)

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments])

    def source(self, index):
        return self.page.evaluate(f"(index) => {CELLS}[index].model.sharedModel.getSource()", index)

    def edit(self, index, old, new):
        assert old in self.source(index)
        text = self.source(index).replace(old, new)
        self.page.evaluate(f"([index, text]) => {CELLS}[index].model.sharedModel.setSource(text)", [index, text])

    def restart(self):
        self.command("kernelmenu:restart")
        self.page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
        self.page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status !== 'idle'")
        self.wait_for_kernel()
