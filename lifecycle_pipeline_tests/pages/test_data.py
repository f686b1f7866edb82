import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.pages import data, query_process, question
from lifecycle_pipeline_tests.pages.reading import all_pages, csv_of, link_to, table_of, text_of
from lifecycle_pipeline_tests.support import add, at, define

FIELDS = {"host": {"type": "text"}, "v": {"type": "float", "operations": ["SUM", "MAX"]}}


def hourly(start, end, hosts=("a", "b")):
    times = pl.datetime_range(at(start), at(end), "1h", closed="left", eager=True).to_frame("t")
    return times.join(pl.DataFrame({"host": hosts}), how="cross").with_columns(v=1.5)


def test_the_first_sight_is_the_last_30_days_that_have_rows_and_not_a_stray_one(store, client):
    define(store, (), FIELDS)
    lp.collect(store, "d", pl.concat([hourly("01-01", "03-01"), hourly("2205-01-01", "2205-01-01 01:00", ["a"])]))
    answer = client.get("data")
    rows = csv_of(client.get(link_to(answer, "Download CSV")))
    assert (rows[0]["t"], rows[-1]["t"]) == ("2024-01-31T00:00:00Z", "2024-02-29T00:00:00Z")
    assert sum(int(row["_rows"]) for row in rows) == 30 * 24 * 2
    first = {"t": "2024-01-31", "host": "a", "v_SUM": "36", "v_MAX": "1.5", "_rows": "24", "_grain": "1 day"}
    assert table_of(answer)[0] == first
    assert [row["t"] for row in table_of(client.get(link_to(answer, "Show them.")))] == ["2205-01-01"]


def test_pages_of_rows_add_up_to_the_query_and_the_chart_marks_each_grain(store, clock, client):
    clock.now = at("10-28")
    define(store, ["2 days: 1 day"], FIELDS, timezone="Europe/Brussels")
    lp.collect(store, "d", hourly("10-23 22:00", "10-27 03:00"))
    lp.run(store, "d")
    rows = all_pages(client, "data?by=hour&limit=25", "Later")
    assert [(row["host"], float(row["v_SUM"]), row["_grain"]) for row in rows] == (
        lp.query(store, "d", "hour")["host", "v_SUM", "_grain"].rows()
    )
    assert [row["t"] for row in rows[-6::2]] == [
        "2024-10-27 02:00 CEST",
        "2024-10-27 02:00 CET",
        "2024-10-27 03:00 CET",
    ]
    page = client.get("data?by=hour&chart=v_MAX").text
    assert all(text in page for text in (">by 1 day<", ">by 1 hour<", 'aria-label="v_MAX over time"'))


@pytest.mark.parametrize("options", ["by=hour&from=now-4h&to=now&", ""])
def test_the_range_stays_as_it_was_from_page_to_page(store, clock, client, options):
    clock.now = at("02-01")
    define(store, (), FIELDS)
    lp.collect(store, "d", hourly("01-01", "02-01", ["a"]))
    four, first = (client.get(f"data?{options}limit={limit}") for limit in (4, 2))
    assert ('value="now-4h"' in first.text) == bool(options)
    clock.now = at("02-02")
    lp.collect(store, "d", hourly("02-01", "02-02", ["a"]))
    second = client.get(link_to(first, "Later"))
    assert table_of(first) + table_of(second) == table_of(four)
    assert table_of(client.get(link_to(second, "Earlier"))) == table_of(first)


def test_many_series_are_drawn_in_part_and_very_many_merged(store, client, monkeypatch):
    define(store, (), FIELDS)
    hosts = [f"h{number:02}" for number in range(30)]
    lp.collect(
        store, "d", hourly("01-01", "01-01 02:00", hosts).with_columns(v=pl.col("host").str.slice(1).cast(float))
    )
    answer = client.get("data?by=all")
    assert "10 of 30 series" in text_of(answer.text)
    assert [host for host in hosts if f">{host}</text>" in answer.text] == hosts[20:]
    assert [row["v_SUM"] for row in table_of(client.get(link_to(answer, "merge them all")))] == ["870"]
    monkeypatch.setattr(question, "_MOST_SERIES", 29)
    monkeypatch.setattr(data, "MOST_CHARTED_ROWS", 1)
    answer = client.get("data")
    assert [row["v_SUM"] for row in table_of(answer)] == ["435", "435"]
    assert all(text in answer.text for text in ("they are merged", "too many rows to chart"))


def test_the_largest_float_is_listed_but_not_drawn(store, client):
    define(store, (), FIELDS)
    add(store, [("01-01", 1.7e308), ("01-02", -1.7e308)])
    assert [row["v_MAX"] for row in table_of(client.get("data"))] == ["1.7e+308", "-1.7e+308"]


def test_dates_decimals_missing_values_and_odd_names(store, client):
    fields = {"t": {"type": "date"}, "a, b": {"type": "integer", "operations": ["GROUPBY"]}}
    fields |= {"^v$": {"type": "decimal", "scale": 2, "operations": ["SUM"]}, "w": {"type": "float"}}
    define(store, (), fields)
    add(store, [{"t": "2024-01-01", "a, b": 2024, "^v$": "1234.50"}, {"t": "2024-01-02", "w": 0.000123456}])
    assert [list(row.values())[:4] for row in table_of(client.get("data", params={"keys": ["", "a, b"]}))] == [
        ["2024-01-01", "2024", "1,234.50", ""],
        ["2024-01-02", "", "", "0.000123"],
    ]


def test_buckets_that_only_steps_cross_are_paged_whichever_result_is_drawn(store, client):
    define(store, (), {"count": {"type": "float", "operations": ["INCREASE"]}, "v": {"type": "float"}})
    add(store, [{"t": at(f"01-0{day}"), "count": 10 * day, "v": 1} for day in (1, 4, 5, 6)])
    rows = all_pages(client, "data?by=day&chart=v&limit=2", "Later")
    assert [row["_rows"] for row in rows] == ["1", "0", "0", "1", "1", "1"]


@pytest.mark.server
def test_a_condition_filters_and_is_ended_at_its_limits(store, client, monkeypatch):
    define(store, (), FIELDS)
    lp.collect(store, "d", hourly("01-01", "01-02"))

    def ask(where, **options):
        return client.get("data", params={"by": "day", "where": where} | options)

    assert [row["host"] for row in table_of(ask("host = 'b'")) + csv_of(ask("host < 'b'", format="csv"))] == ["b", "a"]
    assert "Did you mean 'host'?" in text_of(ask("hots = 'b'", format="csv").text)
    assert "No rows match" in ask("host = 'c'").text
    slow = "levenshtein(repeat(host, 300000), repeat('z', 300000)) > 0"
    for limit, value, message in (("MEMORY", 1, "memory limit"), ("SECONDS", 0.5, "time limit")):
        with monkeypatch.context() as patched:
            patched.setattr(query_process, limit, value)
            answer = ask(slow)
        assert (answer.status_code, message in answer.text) == (400, True)
    # It would wait for ever for a reader that had been left running.
    lp.erase(store, "d", where="host = 'a'", yes=True)


def test_the_options_for_dashboards(store, clock, client):
    clock.now = at("01-10")
    define(store, (), FIELDS, timezone="Europe/Berlin")
    lp.collect(store, "d", hourly("01-01", "01-09 23:00", ["a"]).with_columns(v=pl.col("t").dt.day().cast(float)))
    asked = "data?by=auto&points=3&from=now-3d/d&order_by=-v_MAX&limit=2"
    assert [row["t"] for row in all_pages(client, asked, "Next")] == ["2024-01-09", "2024-01-08", "2024-01-07"]
    assert csv_of(client.get(f"{asked}&local_times=true&format=csv"))[0]["t"] == "2024-01-09T00:00:00+01:00"
