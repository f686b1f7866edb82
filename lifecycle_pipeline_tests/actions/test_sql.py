import io
import json
from decimal import Decimal

import duckdb
import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.querying.sql import sql_batches
from lifecycle_pipeline.engine.output import encode
from lifecycle_pipeline.store.tables.streams import Stream
from lifecycle_pipeline_tests.support import Clock, add, at, define, select

ODD_NAMES = ['say "hi"', "^.*$", "größe %", "*"]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = lp.Store(tmp_path_factory.mktemp("sql") / "it's [x=9]*", create=True, clock=Clock(at("02-01")))
    define(store, ["7 days: 1 day", "1 year: delete"], {name: {"type": "float"} for name in ODD_NAMES})
    add(store, [{"t": at(t)} | dict(zip(ODD_NAMES, range(4), strict=True)) for t in ("01-01", "01-31")])
    lp.run(store, "d")
    (store.home.parent / "private.csv").write_text("secret\n1\n")
    return store


def test_names_and_paths_stay_text(filled):
    assert lp.sql(filled, "d", "FROM collected").to_dicts() == [
        {"t": at("01-31")} | dict(zip(ODD_NAMES, range(4), strict=True))
    ]
    assert lp.sql(filled, "d", "FROM rule_1;").columns == ["t", *ODD_NAMES, "_rows"]
    assert lp.query(filled, "d", "year").row(0)[1:5] == (0, 1, 2, 3)
    assert select(filled, "FROM rule_2") == select(filled, "FROM rejected") == []


def test_show_tables_lists_only_those_for_users(store):
    define(store, fields={"v": {"type": "float", "operations": ["INCREASE"]}})
    add(store, [("01-01 00:00", 1), ("01-01 00:10", 4)])
    lp.run(store, "d")
    assert select(store, "SHOW TABLES") == [("all_tiers",), ("collected",), ("rejected",), ("rule_1",)]
    assert lp.sql(store, "d", "FROM rule_1").row(0)[1:] == (3, 2)


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM data.rule_1",
        "SELECT 1; DROP TABLE data.rule_1",
        "CREATE TABLE x AS SELECT 1",
        "COPY collected TO '{folder}/out.csv'",
        "COPY (SELECT 1) TO '{segment}' (FORMAT csv, USE_TMP_FILE false)",
        "WITH w AS (COPY (SELECT 1) TO '{segment}' (FORMAT csv, USE_TMP_FILE false)) SELECT 1",
        "FROM read_csv('{folder}/private.csv')",
        "FROM glob('{folder}/*')",
        "FROM read_blob('{home}/catalog.sqlite')",
        "ATTACH '{folder}/other.duckdb'",
        "LOAD httpfs",
        "SET enable_external_access = true",
        "FROM enable_logging(storage = 'file', storage_path = '{folder}/log')",
    ],
)
def test_nothing_is_written_and_nothing_else_is_read(filled, text):
    def files():
        kept = (path for path in filled.home.parent.rglob("*") if path.is_file() and "catalog" not in path.name)
        return {path: path.read_bytes() for path in kept}

    before = files()
    segment = next(path for path in before if path.suffix == ".parquet")
    places = {"folder": filled.home.parent, "home": filled.home, "segment": segment}
    with pytest.raises(lp.LifecycleError, match="The SQL failed"):
        lp.sql(filled, "d", text.format(**{name: str(path).replace("'", "''") for name, path in places.items()}))
    assert files() == before


def test_intervals_come_as_text(filled):
    assert select(filled, "SELECT t - (FROM rule_1 SELECT t), 1 FROM collected") == [("30 days", 1)]


def test_limits_on_time_and_memory_can_be_raised(filled):
    with pytest.raises(lp.LifecycleError, match="time limit"):
        lp.sql(filled, "d", "SELECT sum(hash(range)) FROM range(1000000000000)", timeout=0.1)
    hungry = "SELECT len(list(range)) FROM range(3000000)"
    with pytest.raises(lp.LifecycleError, match="memory cap"):
        lp.sql(filled, "d", hungry, memory="10MB")
    assert lp.sql(filled, "d", hungry, memory="2GB").item() == 3_000_000


def test_large_result_comes_in_pieces_that_make_one_file(filled):
    pieces = list(sql_batches(filled, "d", "FROM range(600000)"))
    assert len(pieces) > 1
    for file_format, read in {"csv": pl.read_csv, "json": pl.read_json, "parquet": pl.read_parquet}.items():
        assert read(io.BytesIO(b"".join(encode(pieces, file_format))))["range"].to_list() == list(range(600_000))


def test_json_has_exact_numbers_and_utc_times(filled):
    frame = lp.sql(
        filled,
        "d",
        "SELECT t, 1.10::DECIMAL(38,9) AS d, 2.0::DOUBLE AS f, "
        "10000000000000000001::HUGEINT AS n, [1] AS l, NULL AS x FROM rule_1",
    )
    assert json.loads(b"".join(encode([frame], "json")), parse_float=Decimal) == [
        {"t": "2024-01-01T00:00:00Z", "d": Decimal("1.1"), "f": 2, "n": 10**19 + 1, "l": [1], "x": None}
    ]
    assert json.loads(b"".join(encode([frame.clear()], "json"))) == []


def test_csv_text_never_runs_as_a_formula():
    frame = pl.DataFrame({"=name": ["=1+1", "@x", "-2", "plain", "", None], "n": [-1] * 6})
    assert b"".join(encode([frame], "csv")) == b"'=name,n\n'=1+1,-1\n'@x,-1\n'-2,-1\nplain,-1\n\"\",-1\n,-1\n"


def test_reading_ends_with_a_query_that_stops_early():
    """A thread that still read rows as Python exits would hang or abort it."""
    taken = []

    def frames(names):
        try:
            for number in range(1000):
                taken.append(number)
                yield pl.select(n=pl.int_range(2048))
        finally:
            taken.append("closed")

    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("rows", Stream({"n": pl.Int64}, frames))
        assert connection.sql("FROM rows WHERE n > 5 LIMIT 1").fetchall() == [(6,)]
    assert taken == [0, "closed"]
