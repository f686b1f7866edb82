import pytest

pytest.register_assert_rewrite("lifecycle_pipeline_tests.soak.life")


@pytest.fixture(scope="session")
def states(tmp_path_factory):
    from lifecycle_pipeline_tests.soak import life

    return life.run_whole(tmp_path_factory.mktemp("whole"))
