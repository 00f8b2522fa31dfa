"""A browser for the tests of the HTML report. Firefox takes longer to drive, so its turn is among the slow tests."""

import shutil

import pytest
from playwright.sync_api import Error, sync_playwright

PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox", "firefox-esr")}


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request):
    if not (program := next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)):
        pytest.skip(f"{request.param} is not on PATH")
    with sync_playwright() as playwright:
        # This channel drives an unpatched Firefox.
        channel = "moz-firefox" if request.param == "firefox" else None
        try:
            browser = getattr(playwright, request.param).launch(executable_path=program, channel=channel)
            browser.new_page().close()
        except Error as error:
            if channel and "unknown command" in error.message:
                pytest.skip(f"this Playwright needs a command that {program} lacks")
            raise
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. No page may log an error, open a dialog or ask for another file."""
    # Not at the top: this file may load before the plug-in has settled which copy of the package is meant.
    from conformance.report import html

    page, trouble, path = browser.new_page(), [], tmp_path / "index.html"
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith((path.as_uri(), "blob:", "data:,")) or trouble.append(r.url))

    def visit(sample, address="", *, width=1280, height=720):
        path.write_text(sample if isinstance(sample, str) else html.report_html(sample), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri() + address)
        if not isinstance(sample, str):
            page.wait_for_selector("body[aria-busy=false]")
        return page

    yield visit
    page.close()
    assert trouble == []
