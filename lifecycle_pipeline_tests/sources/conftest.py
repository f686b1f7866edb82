import pytest

from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.sources.tables import SERVERS, SQLite, create


@pytest.fixture(scope="package")
def postgresql():
    with servers.postgresql() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with servers.mariadb() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return SQLite(tmp_path / "plant.db")


@pytest.fixture(params=["sqlite", *SERVERS])
def database(request, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", servers.PASSWORD)
    found = request.getfixturevalue(request.param)
    create(found)
    return found
