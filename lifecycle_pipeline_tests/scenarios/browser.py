"""An operator in Chromium, against a real `lifecycle up`. With SCREENSHOTS=FOLDER, pages are saved there."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from lifecycle_pipeline_tests.orchestration.serving import serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE = 240_000  # milliseconds, for a busy machine

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


class Operator:
    def __init__(self, page, url):
        self.page, self.url = page, url
        page.set_default_timeout(PATIENCE)

    def open(self, path):
        self.page.goto(self.url + path)

    def sees(self, what):
        found = self.page.get_by_text(what) if isinstance(what, str | re.Pattern) else what
        expect(found.first).to_be_visible(timeout=PATIENCE)
        return found.first

    def entry(self, label):
        """The value of one key in an asset's metadata."""
        return self.page.locator(f"tr:has(> td:first-child :text-is('{label}')) > td:last-child")

    def window(self, label):
        self.entry(label).get_by_text("[Show Markdown]").click()
        return self.page.get_by_role("dialog")

    def launch(self, job, config):
        self.open(f"/locations/lifecycle/jobs/{job}/playground")
        self.page.locator(".CodeMirror").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(config)
        self.sees("No errors")
        self.photograph(f"launchpad-{job}")
        self.page.get_by_role("button", name="Launch Run").click()
        self.page.wait_for_url(re.compile("/runs/"))
        self.sees(self.page.get_by_text("Success", exact=True))

    def confirm(self, job, keys):
        """Launches the job for its plan, and again with that plan's code."""
        self.launch(job, f"{{{keys}}}")
        advice = self.sees(re.compile("launch it again with")).inner_text()
        self.photograph(f"plan-{job}")
        self.launch(job, f"{{{keys}, {re.search('confirm: [0-9a-z]+', advice)[0]}}}")

    def photograph(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.wait_for_timeout(1000)
            self.page.screenshot(path=f"{folder}/{name}.png")


@contextmanager
def operating(store, height=1000):
    with serving(store.home, "up") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield Operator(browser.new_page(viewport={"width": 1400, "height": height}), server.url), server
