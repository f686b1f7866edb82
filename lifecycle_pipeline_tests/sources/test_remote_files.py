import io
from datetime import UTC, datetime

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.source_control import source_status
from lifecycle_pipeline.actions.querying.publish import publish
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.sources import remote_hdfs
from lifecycle_pipeline_tests.sources import java_servers, servers
from lifecycle_pipeline_tests.sources.feeds.remote_files import s3_resource
from lifecycle_pipeline_tests.sources.webhdfs import webhdfs
from lifecycle_pipeline_tests.support import add, define, select

pytestmark = pytest.mark.server
FIELDS = {"host": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}


@pytest.fixture
def endpoint():
    return java_servers.once(servers.s3)


@pytest.fixture
def s3(monkeypatch):
    return s3_resource(monkeypatch)


def held(store):
    return select(store, "SELECT host, v FROM collected ORDER BY ALL")


def test_partitioned_folders_on_s3_are_collected_once(store, s3, endpoint):
    bucket = s3.create_bucket(Bucket="partitioned")
    for key in ("host=a/day=1/0.csv", "host=b%2F1/day=1/0.csv", "_temporary/0/1.csv", "host=a/_SUCCESS"):
        bucket.put_object(Key=f"in/{key}", Body=b"t,v\n2024-01-01,1")
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "${AWS_SECRET_ACCESS_KEY}"}
    define(store, fields=FIELDS, sources=[{"kind": "files", "path": "s3://partitioned/in/", "options": options}])
    lp.collect(store, "d")
    assert lp.collect(store, "d") == []
    pl.DataFrame({"t": ["2024-01-02"], "v": [2]}).write_parquet(content := io.BytesIO())
    bucket.put_object(Key="in/host=a/day=2/0.parquet", Body=content.getvalue())
    assert source_status(store, check=True)[0].lag == "1 file"
    lp.collect(store, "d")
    assert held(store) == [("a", 1), ("a", 2), ("b/1", 1)]
    assert "dummy-secret" not in lp.export(store)


def test_a_listing_of_several_pages_is_read_to_its_end(store, s3):
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    s3.create_bucket(Bucket="crowded").put_object(Key="in/z.csv", Body=b"t,host,v\n2024-01-01,a,1\n")
    for number in range(1001):
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object("crowded", f"in/{number}.txt", b"other")
    define(store, fields=FIELDS, sources=[{"kind": "files", "path": "s3://crowded/in/*.csv"}])
    lp.collect(store, "d")
    assert held(store) == [("a", 1)]


def test_an_absent_bucket_or_server_fails_the_source(store, s3):
    closed = {"endpoint_url": f"http://127.0.0.1:{servers.free_port()}"}
    for options, cause in (({}, "does not exist"), (closed, "Could not connect")):
        define(store, sources=[{"kind": "files", "path": "s3://absent/in/*.csv", "options": options}])
        with pytest.raises(InputError, match=cause):
            lp.collect(store, "d")


def test_publishing_to_s3(store, s3):
    bucket = s3.create_bucket(Bucket="published")
    define(store, publish="s3://published/d")
    add(store, [("01-01", 1), ("02-01", 2)])
    lp.run(store, "d")
    add(store, [("02-01", 4)])
    assert publish(store, "d").written == ("d-2024-02.parquet",)
    files = [pl.read_parquet(each.get()["Body"].read()) for each in bucket.objects.all()]
    assert [file["v_SUM"].to_list() for file in files] == [[1], [6]]
    with pytest.raises(RefusedError, match="does not exist"):
        publish(store, "d", "s3://absent/d")


def test_webhdfs_files_that_grow_and_publishing(store, clock, tmp_path):
    clock.now = datetime.now(UTC)
    (log := tmp_path / "hdfs" / "in" / "host=a" / "log.csv").parent.mkdir(parents=True)
    with webhdfs(tmp_path / "hdfs") as address:
        define(store, fields=FIELDS, sources=[{"kind": "files", "path": f"hdfs://{address}/in"}])
        for text, total in (("t,v\n2024-01-01,1\n2024-01-02,2", 1), ("t,v\n2024-01-01,1\n2024-01-02,20\n", 21)):
            log.write_text(text)
            lp.collect(store, "d")
            publish(store, "d", f"webhdfs://{address}/out")
            [file] = (tmp_path / "hdfs" / "out").iterdir()
            assert pl.read_parquet(file)["v"].sum() == total
    assert held(store) == [("a", 1), ("a", 20)]
    assert source_status(store, check=True)[0].state == "failing"


def test_a_data_nodes_error_is_tried_again_and_never_content(store, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_hdfs, "_WAITS_SECONDS", (0, 0))
    for number in (1, 2):
        (tmp_path / "hdfs").mkdir(exist_ok=True)
        (tmp_path / "hdfs" / f"{number}.csv").write_text(f"t,host,v\n2024-01-0{number},a,{number}\n")
    with webhdfs(tmp_path / "hdfs", [403, 500, 404, 403]) as address:
        define(store, fields=FIELDS, sources=[{"kind": "files", "path": f"hdfs://{address}/"}])
        with pytest.raises(InputError, match=r"1.csv cannot be read: A data node answers 500"):
            lp.collect(store, "d")
        assert held(store) == [("a", 2)]
        lp.collect(store, "d")
    assert (held(store), select(store, "SELECT * FROM rejected")) == ([("a", 1), ("a", 2)], [])


def test_an_object_that_is_replaced_during_its_download_comes_in_one_version(store, s3, monkeypatch):
    from s3fs import S3FileSystem

    bucket, call = s3.create_bucket(Bucket="replaced"), S3FileSystem._call_s3
    versions = ["t,host,v\n" + "".join(f"2024-01-01,h{n},{v}\n" for n in range(20)) for v in (2, 1)]
    bucket.put_object(Key="a.csv", Body=versions.pop())

    async def replacing(system, method, *given, **named):
        answer = await call(system, method, *given, **named)
        if method == "get_object" and versions:
            bucket.put_object(Key="a.csv", Body=versions.pop())
        return answer

    monkeypatch.setattr(S3FileSystem, "_call_s3", replacing)
    options = {"default_block_size": 100}
    define(store, fields=FIELDS, sources=[{"kind": "files", "path": "s3://replaced/", "options": options}])
    lp.collect(store, "d")
    assert [v for _, v in held(store)] == [1] * 20


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_what_boto3_is_still_downloading_is_passed_over(store, s3, tmp_path, where):
    bucket = s3.create_bucket(Bucket=f"copied-to-{where}")
    names = ["a.csv.20240101", "b.0123abcd", "c.csv", "d.csv.0F3c9aB1", "e.csv.0123abcd", "f.0F3c9aB1"]
    for number, name in enumerate(names):
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / "in" / name).write_text(f"t,host,v\n2024-01-01,{name},{number}\n")
        bucket.upload_file(tmp_path / "in" / name, name)
    path = str(tmp_path / "in") if where == "folder" else f"s3://{bucket.name}"
    define(store, fields=FIELDS, sources=[{"kind": "files", "path": path}])
    lp.collect(store, "d")
    assert [name for name, _ in held(store)] == names[:3]
