import threading
from datetime import timedelta

import polars as pl
import pytest
from starlette.testclient import TestClient

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.pages.app import build_pages
from lifecycle_pipeline.pages.downloads import CsvDownload
from lifecycle_pipeline_tests.pages.reading import all_pages, csv_of, table_of, text_of
from lifecycle_pipeline_tests.support import add, define, select


def test_statistics_chart_many_entries_of_kept_rows_and_stack_only_what_adds_up(store, client):
    define(store, keep_raw={f"copy_{number}": {} for number in range(9)})
    add(store, [("01-01 10:05", 1), ("01-01 10:10", 2)])
    lp.run(store, "d")
    answer = client.get("statistics")
    assert (answer.status_code, "kept_copy_8" in answer.text) == (200, True)
    found = lp.stats(store, "d")
    for total in found.of("all")[:2]:
        assert sum(part.value for part in found.parts_of(total)) == total.value


def test_an_empty_dataset_says_so_and_downloads_its_headers(store, client):
    define(store)
    said = {"data": "holds no rows", "statistics": "Nothing was held", "log": "Activated.", "rejected": "no rejected"}
    for page, text in said.items():
        answer = client.get(page)
        assert (answer.status_code, text in answer.text) == (200, True)
        assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
        assert "," in client.get(f"{page}?format=csv").text.splitlines()[0]


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("data?by=7 hours", 400, "is not a grain"),
        ("data?from=soon&format=csv", 400, "'soon' is not a time"),
        ("data?wher=1", 400, "Did you mean 'where'?"),
        ("data?chart=w", 400, "no result 'w'"),
        ("statistics?period=1 minute", 400, "from '1 hour'"),
        ("log?rule=9&format=csv", 404, "numbered 1 to 1"),
        ("log?offset=-1", 400, "from 0 to"),
        ("rejected?format=xlsx", 400, "format=csv"),
        ("logs", 404, "Did you mean 'log'?"),
        ("log/more", 404, "/lifecycle/DATASET/"),
        ("/../dd/log", 404, "Did you mean 'd'?"),
    ],
)
def test_a_bad_address_is_told_why(store, client, address, status, message):
    define(store)
    answer = client.get(address)
    assert (answer.status_code, message in text_of(answer.text)) == (status, True), text_of(answer.text)


def test_they_only_read_and_wait_for_a_store(tmp_path):
    client = TestClient(build_pages(lambda: lp.Store(tmp_path / "later")))
    assert client.get("/", follow_redirects=False).headers["location"] == "/assets/overview"
    assert "There is no store" in client.get("/lifecycle/d/log").text
    define(lp.Store(tmp_path / "later", create=True))
    assert [client.request(way, "/lifecycle/d/log").status_code for way in ("GET", "POST")] == [200, 405]


def test_the_log_in_pages_and_filtered_in_the_datasets_zone(store, clock, client):
    define(store, timezone="Asia/Tokyo")
    for day in (1, 2):
        clock.now += timedelta(days=1)
        add(store, [(f"01-0{day}", 1), {"t": "never"}])
        lp.run(store, "d")
    messages = [entry.message for entry in lp.logs(store, "d", since="1 year")]
    assert [row["message"] for row in all_pages(client, "log?limit=3", "Older")] == [
        " ".join(each.split()) for each in reversed(messages)
    ]
    assert [row["message"] for row in csv_of(client.get("log?format=csv"))] == messages
    assert [row["level"] for row in table_of(client.get("log?level=warning"))] == ["WARNING"] * 2
    assert [row["time"] for row in table_of(client.get("log?rule=1&since=2025-06-03 09:00"))] == [
        "2025-06-03 09:00 JST"
    ]


def test_rejected_rows_in_pages_newest_first(store, client):
    define(store, input={"max_rejected": 1})
    for batch in (1, 2, 3):
        add(store, [(f"01-0{batch}", 1), *({"t": f"never {batch} {number}"} for number in range(batch))])
    stored = select(store, "SELECT source, line::VARCHAR, reason, text FROM rejected ORDER BY batch DESC, line")
    for rows in (all_pages(client, "rejected?limit=2", "Older"), csv_of(client.get("rejected?format=csv"))):
        assert [(row["source"], row["line"], row["reason"], row["text"]) for row in rows] == stored
    assert len(stored) == 6
    assert "no more rows" in client.get("rejected?offset=6").text


def test_users_text_stays_text(store, client, tmp_path):
    text = '=1+"><i>$x$\x1b'
    define(store, (), {text[:-1]: {"type": "text"}, "v": {"type": "float", "unit": "<i>"}})
    pl.DataFrame({"t": ["2024-01-01", "=<i>"], text[:-1]: text, "v": 1}).write_csv(path := tmp_path / "<i>.csv")
    lp.collect(lp.Store(store.home, who="@<i>"), "d", [path])
    for address in ("data", "data?by=all", "data?by=<i>", "log", "rejected"):
        page = client.get(address).text
        assert ("&lt;i&gt;" in page, "<i>" in page, "\x1b" in page) == (True, False, False)
    [row] = csv_of(client.get("data?format=csv"))
    assert row[f"'{text[:-1]}"] == f"'{text}"
    assert csv_of(client.get("rejected?format=csv"))[0]["text"].startswith("'=<i>")
    assert csv_of(client.get("log?format=csv"))[-1]["who"] == "'@<i>"


def test_a_download_begins_before_its_last_rows_and_a_late_failure_breaks_it_off():
    begun = threading.Event()

    def rows():
        yield pl.DataFrame({"v": [1]})
        assert begun.wait(60)
        raise DamageError("A segment is missing.")

    download = CsvDownload(rows, "d.csv")
    begun.set()
    with pytest.raises(DamageError):
        TestClient(download).get("/")


def test_a_download_that_is_not_fetched_holds_up_no_erasure(store):
    define(store)
    add(store, [("01-01", 1)])
    download = CsvDownload(lambda: lp.query_batches(store, "d", "all"), "d.csv")
    lp.erase(store, "d", end="2025", yes=True)
    assert csv_of(TestClient(download).get("/"))[0]["v_SUM"] == "1.0"
