import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import Clock, at

pytest.register_assert_rewrite("lifecycle_pipeline_tests.oracle")

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("soak", settings.get_profile("quick"), max_examples=400, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    """Or the garbage collector would spend seconds on going through Dagster's and Polars' modules again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def clock():
    return Clock(at("2025-06-01"))


@pytest.fixture
def store(tmp_path, clock):
    return lp.Store(tmp_path / "store", create=True, clock=clock)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI everything is installed, so a skip there hides a test."""
    report = yield
    if report.skipped and os.environ.get("CI") and "shared/data" not in str(report.longrepr):
        report.outcome = "failed"
    return report
