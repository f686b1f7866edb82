import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from lifecycle_pipeline.orchestration.own_pages import only_own_pages

LINK = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document", "accept": "text/html,*/*"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"origin": "https://proxy.test"}, 200),
        ({"host": "proxy.test", "origin": "https://proxy.test"}, 200),
        (LINK, 200),
        (LINK | {"sec-fetch-dest": "image", "accept": "image/*"}, 403),
        (LINK | {"origin": "https://other.test"}, 403),
        ({"origin": "http://127.0.0.1:8000"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "other.test:3000", "origin": "http://other.test:3000"}, 403),
    ],
)
def test_only_its_own_pages_and_the_named_proxy_are_answered(monkeypatch, headers, status):
    monkeypatch.setenv("LIFECYCLE_UI_HOST", "proxy.test")
    client = TestClient(only_own_pages(PlainTextResponse("")), "http://127.0.0.1:3000")
    assert client.get("/graphql", headers=headers).status_code == status
