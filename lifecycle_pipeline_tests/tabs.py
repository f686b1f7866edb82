"""A tab of Chromium on an app that this process serves, at a free port of loopback."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import sync_playwright

from lifecycle_pipeline_tests.scenarios.browser import CHROMIUM


@contextmanager
def tab_on(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=CHROMIUM)
                page = browser.new_page(base_url=address, viewport={"width": 1280, "height": 800})
                page.set_default_timeout(90_000)
                yield page
        finally:
            server.should_exit = True
            thread.join()
