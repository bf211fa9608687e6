import runpy
from pathlib import Path

import pytest
from playwright.sync_api import expect

import compdbg
from tests.browser import browsers

expect.set_options(timeout=30_000)


# Not for the whole session: Playwright holds an event loop, beside which no other test could run its own.
@pytest.fixture(scope="module")
def browser(request):
    with getattr(browsers, getattr(request, "param", "chromium"))() as running:
        yield running


@pytest.fixture
def new_page(browser):
    """Opens pages 900 pixels wide, and fails the test if a script of ours throws in one."""
    pages, errors = [], []

    def open_page(url, theme="light", width=900, height=1000):
        page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=theme)
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert [error for error in errors if "/static/lab/" not in error and "/static/notebook/" not in error] == []


@pytest.fixture
def open_run(new_page, tmp_path):
    def open_it(run, theme="light", width=900):
        compdbg.Recording(run).save(tmp_path / "page.html", values=True)
        return new_page((tmp_path / "page.html").as_uri(), theme, width).get_by_role("region", name="compdbg")

    return open_it


@pytest.fixture(scope="session")
def showcase(tmp_path_factory):
    """The bundle of showcase.py, which is recorded once however many processes run the tests."""
    from filelock import FileLock

    base = tmp_path_factory.getbasetemp()
    bundle = (base.parent if base.name.startswith("popen-") else base) / "showcase.compdbg"
    with FileLock(f"{bundle}.lock"):
        if not bundle.exists():
            with compdbg.record(cold=True) as recording:
                runpy.run_path(str(Path(__file__).with_name("showcase.py")))["program"]()
            # Its hostile text is a comment, which only a bundle with values holds.
            recording.save(bundle, values=True)
    return bundle
