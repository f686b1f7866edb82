import dagster as dg
import pytest

import lifecycle_pipeline as lp


@pytest.fixture
def store(tmp_path, monkeypatch):
    """On the real clock, as Dagster's runs and sensors are."""
    monkeypatch.setenv("LIFECYCLE_HOME", str(tmp_path / "store"))
    return lp.Store(create=True)


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance
