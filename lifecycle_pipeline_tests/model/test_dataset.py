import pytest

from lifecycle_pipeline.model.errors import DefinitionError
from lifecycle_pipeline_tests.support import define


def test_a_retention_of_zero_is_refused(store):
    with pytest.raises(DefinitionError, match="more than zero"):
        define(store, rules=(), retention="0 days")
