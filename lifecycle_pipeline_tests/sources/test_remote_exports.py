import io

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import RuleError
from lifecycle_pipeline_tests.sources.test_remote_files import FIELDS, endpoint, s3  # noqa: F401
from lifecycle_pipeline_tests.support import add, at, define, select


@pytest.mark.server
@pytest.mark.integration
def test_kept_rows_go_to_s3_once_and_erase_and_undo_reach_them(store, s3):  # noqa: F811
    def exported():
        return [pl.read_parquet(io.BytesIO(each.get()["Body"].read()))["v"].to_list() for each in bucket.objects.all()]

    define(store, fields=FIELDS, keep_raw={"cold": {"to": "s3://cold/web/"}})
    add(store, [{"t": at("01-01"), "host": host, "v": v} for host, v in (("a", 1), ("b", 2))])
    with pytest.raises(RuleError, match="cannot be written to s3://cold/web/"):
        lp.run(store, "d")
    assert select(store, "SELECT count(*) FROM collected") == [(2,)]
    bucket = s3.create_bucket(Bucket="cold")
    lp.restart(store, "d", 1)
    lp.run(store, "d")
    assert exported() == [[1, 2]]
    lp.erase(store, "d", where="host = 'a'", yes=True)
    assert exported() == [[2]]
    lp.undo(store, "d")
    assert exported() == []
