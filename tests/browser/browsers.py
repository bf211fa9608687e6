"""Starts a browser for the tests and the benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def chromium():
    """The one that $COMPDBG_CHROMIUM names, else the one on PATH, else Playwright's own."""
    path = os.environ.get("COMPDBG_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    return _running("chromium", executable_path=path, args=QUIET)


def firefox():
    """Likewise. Playwright drives a Firefox that it did not build through WebDriver BiDi, on this channel."""
    path = os.environ.get("COMPDBG_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    return _running("firefox", executable_path=path, channel="moz-firefox" if path else None)


@contextlib.contextmanager
def _running(kind, **options):
    with sync_playwright() as playwright:
        browser = getattr(playwright, kind).launch(**options)
        try:
            yield browser
        finally:
            browser.close()
