"""These tests run in headless Chromium. With SCREENSHOTS set to a folder, each leaves one there."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; as root, run `. .ci/services` first")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture
def page(browser, request):
    with browser.new_context(ignore_https_errors=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.photograph = lambda moment="": (
            (folder := os.environ.get("SCREENSHOTS"))
            and (
                page.screenshot(
                    path=f"{folder}/{request.node.name[5:40]}{moment}.png", full_page=True
                )
            )
        )
        yield page
        assert errors == []
