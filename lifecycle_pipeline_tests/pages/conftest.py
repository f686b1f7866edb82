import pytest
from starlette.testclient import TestClient

from lifecycle_pipeline.pages.app import build_pages


@pytest.fixture
def client(store):
    return TestClient(build_pages(lambda: store), "http://127.0.0.1/lifecycle/d/")
