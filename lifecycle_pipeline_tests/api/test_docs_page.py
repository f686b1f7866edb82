from base64 import b64encode

import pytest

from lifecycle_pipeline.actions.users import add_user
from lifecycle_pipeline.api.app import build_app
from lifecycle_pipeline_tests.scenarios.browser import needs_chromium
from lifecycle_pipeline_tests.support import define
from lifecycle_pipeline_tests.tabs import tab_on
from lifecycle_pipeline_tests.viewing import define_view


def test_only_a_pages_script_is_spared_the_browsers_login_box(client):
    asking = ({}, {"sec-fetch-dest": "document"}, {"sec-fetch-dest": "empty"})
    challenges = [client.get("/datasets", headers=each).headers["www-authenticate"].split()[0] for each in asking]
    assert challenges == ["Basic", "Basic", "Bearer"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_password_is_read_as_docs_and_as_other_clients_send_it(client, encoding):
    basic = b64encode("reader:pässword".encode(encoding)).decode()
    assert client.get("/datasets", headers={"authorization": f"Basic {basic}"}).status_code == 200


@pytest.mark.server
@needs_chromium
def test_a_wrong_password_is_told_and_the_example_starts_a_load(store):
    add_user(store, "ana", "right")
    define(store)
    define_view(store)
    with tab_on(build_app(store)) as page:
        page.goto("/docs")
        page.get_by_text("/zsa/api/v1/loadviews/{view}/start").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_placeholder("view").fill("n")
        for password, status in (("wrong", "401"), ("right", "202")):
            page.locator(".auth-wrapper .authorize").click()
            basic = page.locator(".auth-container", has_text="Username")
            if status == "202":
                basic.get_by_text("Logout").click()
            basic.locator("input[name=username]").fill("ana")
            basic.locator("input[name=password]").fill(password)
            basic.get_by_text("Authorize", exact=True).click()
            basic.get_by_text("Close").click()
            page.get_by_role("button", name="Execute").click()
            page.locator(".live-responses-table .response-col_status", has_text=status).wait_for()
