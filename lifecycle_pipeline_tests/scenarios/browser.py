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

    def launch(self, job, config):
        self.open(f"/locations/lifecycle/jobs/{job}/playground")
        self.type_config(config)
        self.press_launch(job)

    def type_config(self, config):
        self.page.locator(".CodeMirror").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(config)

    def press_launch(self, name, ending="Success"):
        self.sees("No errors")
        self.photograph(f"launchpad-{name}")
        self.page.get_by_role("button", name="Launch Run").click()
        self.page.wait_for_url(re.compile("/runs/"))
        self.sees(self.page.get_by_text(ending, exact=True))
        self.photograph(f"run-{name}")

    def click(self, link):
        """In this tab, though a run's links open another."""
        self.open(self.sees(link).get_attribute("href"))

    def follow(self, label):
        """A link at the end of a run's log, which must be in sight."""
        link = self.page.locator(f"td:text-is('{label}') + td a").first
        self.sees(link)
        expect(link).to_be_in_viewport()
        self.click(link)

    def act(self, dataset, action, *, confirming=False):
        """By the link on the dataset's page, and then by the one that ends the plan."""
        self.open(f"/assets/Datasets/{dataset}")
        self.click(self.page.get_by_role("link", name=action, exact=True))
        self.press_launch(action)
        if confirming:
            self.confirm(action)

    def confirm(self, name):
        self.follow("Confirm this plan")
        self.press_launch(f"{name}-confirmed")

    def is_cut_off(self):
        """Whether the metadata is wider than its place."""
        table = self.page.locator("table:has(td:text-is('Timestamp'))")
        return table.evaluate("table => table.parentElement.scrollWidth > table.parentElement.clientWidth")

    def photograph(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.wait_for_timeout(1000)
            self.page.screenshot(path=f"{folder}/{name}.png")


@contextmanager
def operating(home, height=800):
    with serving(home, "up") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield Operator(browser.new_page(viewport={"width": 1280, "height": height}), server.url), server
