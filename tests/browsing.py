"""A local page in a real browser."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def opened(file, width=1200):
    """Yields the page, and fails if it logged an error, opened an alert or asked for any file."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    url, faults = file.resolve().as_uri(), []

    def answer(dialog):
        if dialog.type != "beforeunload":
            faults.append(dialog.message)
        dialog.accept()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("dialog", answer)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: faults.append(line.text))
        page.on("request", lambda request: request.url == url or faults.append(request.url))
        page.goto(url)
        yield page
    assert not faults
