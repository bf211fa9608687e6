"""Starts the browser for the tests and the benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium():
    """The one that $COMPDBG_CHROMIUM names, else the one on PATH, else Playwright's own."""
    path = os.environ.get("COMPDBG_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()
