import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.sources.remote_hdfs import Hdfs
from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.feeds import FIELDS
from lifecycle_pipeline_tests.sources.hdfs_folder import HdfsFolder
from lifecycle_pipeline_tests.support import add, define, select

pytestmark = java_servers.MARKS


@pytest.fixture
def folder(store, clock):
    """By the store's clock, its files have long settled."""
    clock.now = datetime.now(UTC) + timedelta(days=1)
    made = HdfsFolder()
    define(store, fields=FIELDS, sources=[{"kind": "files", "path": made.url}])
    return made


def collected(store):
    lp.collect(store, "d")
    return select(store, "SELECT host, v FROM collected ORDER BY v")


def test_odd_names_appended_rows_and_a_file_that_may_not_be_read(store, folder):
    folder.write(name := "host=é %41+/a #?&.csv", b"t,v\n2024-01-01,1\n")
    folder.write("closed.csv", b"t,host,v\n2024-01-01,b,2\n")
    folder.ask("PUT", "closed.csv", "SETPERMISSION", permission=0)
    with pytest.raises(InputError, match=r"closed.csv cannot be read: Permission denied"):
        lp.collect(store, "d")
    assert lp.status(store)[0].accepted == 1
    folder.ask("PUT", "closed.csv", "SETPERMISSION", permission=644)
    folder.write(name, b"2024-01-02,3", "APPEND")
    assert collected(store) == [("é A+", 1), ("b", 2), ("é A+", 3)]


def test_the_cut_line_of_a_file_that_is_still_open_waits_until_it_is_closed(store, folder):
    rows, may_end = [(f"h{number:04}", 10**15 + number) for number in range(1000)], threading.Event()
    # Rows have 34 bytes, and HDFS shows multiples of 512, so no line end is the last byte that it shows.
    content = ("t,host,v\n" + "\n".join(f"2024-01-01,{host},{v}" for host, v in rows)).encode()

    def writer():
        yield content[:25_000]
        may_end.wait(300)
        yield content[25_000:]

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(folder.write, "open.csv", writer(), blocksize=2**14)
        try:
            eventually(lambda: folder.listing().get("open.csv", [0])[0] == 2**14, 60)
            early = collected(store)
            assert (early == rows[: len(early)], 400 < len(early) < 800) == (True, True)
        finally:
            may_end.set()
        writing.result()
    assert (collected(store), select(store, "SELECT * FROM rejected")) == (rows, [])


def test_a_published_file_is_replaced_in_one_step(store, monkeypatch):
    folder = HdfsFolder()
    define(store)
    monkeypatch.setattr(Hdfs, "rm", lambda *_: pytest.fail("it was absent for a moment"))
    for total in (1, 2):
        add(store, [(f"01-0{total}", 1)])
        lp.publish(store, "d", folder.url)
        assert list(folder.listing()) == ["d-2024-01.parquet"]
        assert pl.read_parquet(folder.ask("GET", "d-2024-01.parquet", "OPEN").content)["v_SUM"].sum() == total
