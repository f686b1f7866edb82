import csv
import json
import math

import polars as pl
import pyarrow.parquet
import pytest
from ruamel.yaml import YAML

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining.init import init, parse_settings
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.reading import inference, text
from lifecycle_pipeline_tests.support import REAL_DATA, at, needs_real_data, select


@pytest.fixture
def start(store, tmp_path):
    """Takes a file through init, apply and collect, and returns the dataset as init wrote it."""

    def start(content, *settings):
        path = tmp_path / "export" if isinstance(content, str) else content
        if isinstance(content, str):
            path.write_text(content)
        (definition := tmp_path / "d.yaml").write_text(init(path, "d", parse_settings(list(settings))))
        lp.apply(store, definition)
        lp.collect(store, "d", path)
        return YAML(typ="safe").load(definition)["datasets"]["d"]

    return start


def test_codes_are_keys_free_text_is_left_out_and_a_late_fraction_counts(start, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "_ROWS_IN_FULL", 100)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 15_000)
    monkeypatch.setattr(inference, "_SAMPLE", 100)
    rows = [
        f"{n},2024-01-01 10:{n % 60:02},{200 + n % 2},0{n % 3}1,{n},disk {n} is nearly full,$5,{n % 2 == 0}"
        for n in range(500)
    ]
    fields = start(
        "\n".join([",when,status_code,zip,load,note,cost,up", *rows, "500,2024-01-02,200,001,0.5,,$6,true"])
    )["fields"]
    summary = {name: (field["type"], field.get("operations")) for name, field in fields.items()}
    assert summary == {
        "when": ("datetime", None),
        "status_code": ("text", ["GROUPBY"]),
        "zip": ("text", ["GROUPBY"]),
        "load": ("float", ["AVG", "MIN", "MAX", "SUM"]),
        "note": ("text", []),
        "cost": ("integer", ["AVG", "MIN", "MAX", "SUM"]),
        "up": ("boolean", None),
    }
    assert "free text: kept in collected, left out of the children" in (tmp_path / "d.yaml").read_text()


def test_what_the_file_settles_is_written_down_for_later_files(start):
    written = start("Report\n\nDay;Clock;kWh\n13/01/2024;10:00;1,5\n", "timezone=Europe/Paris")
    assert written["input"] == {"timezone": "Europe/Paris", "decimal": ","}
    assert written["fields"]["time"] == {"type": "datetime", "from": ["Day", "Clock"], "format": "%d/%m/%Y %H:%M"}


@pytest.mark.parametrize(
    ("content", "asked", "setting"),
    [
        ("t,v\n01/02/2024,1234\n", "--set 'fields.t.format=%m/%d/%Y'", "fields.t.format=%m/%d/%Y"),
        ('t,v\n2024-01-02,"1,234"\n', "--set 'input.decimal=.'", "input.decimal=."),
        ("d,c,v\n01/02/2024,10:00,1234\n", "--set 'fields.time.format=", "fields.time.format=%m/%d/%Y %H:%M"),
        ("2024-01-02,1234\n", "--set 'input.columns=", "input.columns=[t, v]"),
        ("t,v\n45293,1234\n", "--set time_field=", "fields.t.format=spreadsheet_days"),
    ],
)
def test_where_it_cannot_decide_it_names_the_setting_that_would(start, store, content, asked, setting):
    with pytest.raises(LifecycleError, match=asked):
        start(content)
    time = start(content, setting)["time_field"]
    assert select(store, f"SELECT {time}::DATE::TEXT, v FROM collected") == [("2024-01-02", 1234)]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_any_column_name_gives_a_definition_that_applies(start, store, tmp_path, form):
    names = ["a: b # c", "*", "x", "x_MAX", "X", "_rows", "null", "007", "^a.*$", 'it\'s "so"', "bell\a", "é" * 200]
    rows = pl.DataFrame({"t": ["2024-01-01T00:00:00Z", "never"] + ["2024-01-01"] * 2} | dict.fromkeys(names, "1.5"))
    {"csv": rows.write_csv, "jsonl": rows.write_ndjson, "parquet": rows.write_parquet}[form](tmp_path / "rows")
    start(tmp_path / "rows")
    assert select(store, "FROM collected") == [(at("01-01"), *[1.5] * len(names))] * 3


@pytest.mark.parametrize(
    "content",
    [
        "logger,7,x\nt,v\nUTC,°C\n,Avg\n2024-01-02,1\n2024-01-03,2\n",
        "t,v\n2024-01-02,1\n2024-01-03,?\n2024-01-04,2\n2024-01-05,?\n2024-01-05,0\n",
        "#Software: web\n#Fields: date time v\n2024-01-02 00:00:00 1\n#Date: today\n2024-01-03 00:00:00 2\n",
        "#group,false\n#type,long\nx,v\n1704153600,1\n1704153601,2\n",
        "".join(f"#group,false,false\n#datatype,dateTime,long\n,t,v\n,2024-01-0{n + 1},{n}\n\n" for n in (1, 2)),
        "t,v\n2024.01.02.,1\n2024. 01. 03.,2\n",
        "t,v\n2.1.2024.,1\n3.1.2024.,2\n",
        "t,v\n2024-01-02 00:00 to 2024-01-03 00:00,3\n",
        "# Site: a, b, c\n# Made, with, care\n# t;v\n2024-01-02T00:00:00.0/2024-01-03T00:00:00.0;3\n",
        "Source,Site,City,State,Zone,Height\nX,1,-,-,0,5\nYear,Month,Day,v\n2024,1,2,3\n",
        "t,v\n2024-01-02-10.00.00.000001,3\n",
    ],
    ids=[
        "units",
        "placeholders",
        "w3c",
        "annotations",
        "tables",
        "hungarian",
        "croatian",
        "to",
        "iso-interval",
        "date-parts",
        "db2",
    ],
)
def test_exports_of_loggers_and_servers_need_no_setting(start, store, content):
    time = start(content)["time_field"]
    assert select(store, f"SELECT min({time})::DATE::TEXT, sum(v) FROM collected") == [("2024-01-02", 3)]
    assert select(store, "FROM rejected") == []


def test_a_capacity_planning_export_gets_its_structure(start):
    header = "TS;DURATION;SYSNM;OBJNM;SUBOBJNM;VALUE;DS_SYSNM\n"
    assert start(header + "2024-01-01 10:00:00;300;shop;TOTAL_EVENTS;GLOBAL;7;shop\n")["structure"] == "WKLDAT"


def cells(name, column, delimiter=","):
    with (REAL_DATA / name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    return (
        [row[column] for row in rows] if isinstance(column, int) else [row[rows[0].index(column)] for row in rows[1:]]
    )


@needs_real_data
@pytest.mark.parametrize(
    ("name", "column", "delimiter", "settings"),
    [
        ("nycflights13_weather.csv", "wind_gust", ",", []),
        ("nab_ec2_network_in_5abac7.csv", "value", ",", []),
        ("grafana_probes_semicolon.csv", "Value", ";", []),
        ("fluvius_smartmeter_15min.csv", "Volume", ";", ["timezone=Europe/Brussels", "input.repeated_hour=in_order"]),
        ("jmeter_results.csv", "elapsed", ",", []),
        ("ibm_smf84_jes2.csv", "R84SAMPL", ",", []),
        ("sadf_cpu_month_noheader.csv", "idle", ";", ["input.columns=host,seconds,t,user,nice,system,wait,steal,idle"]),
        ("parquet_alltypes_tiny_pages.parquet", "float_col", None, []),
        ("mongod_rs1_first1629.jsonl", "id", None, []),
    ],
)
def test_real_exports_age_with_the_totals_of_an_independent_reading(
    start, store, clock, name, column, delimiter, settings
):
    clock.now = at("2030-01-01")
    start(path := REAL_DATA / name, *settings)
    lp.activate(store, "d", yes=True)
    last, total = f"rule_{len(lp.run(store, 'd'))}", f'"{column}_SUM"'
    if delimiter:
        texts = cells(name, -1 if column == "idle" else column, delimiter)
        values = [0 if cell in ("", "NA", "null") else float(cell.replace(",", ".")) for cell in texts]
    elif name.endswith("jsonl"):
        values, total = [json.loads(line)["id"] for line in path.read_text().splitlines()], "id::BIGINT * _rows"
    else:
        values = pyarrow.parquet.read_table(path)[column].to_pylist()
    assert select(store, f"SELECT sum(_rows), sum({total}) FROM {last}") == [
        (len(values), pytest.approx(math.fsum(values), rel=1e-9))
    ]


def test_a_note_among_rows_is_not_taken_for_their_header(start, store):
    content = "2024-01-01;a;1\n2024-01-02;b;2\nClosed;for;repairs\n2024-01-03;c;4\n"
    with pytest.raises(LifecycleError, match=r"(?s)line 1 is a row already.*input\.columns"):
        start(content)
    start(content, "input.columns=t,k,v")
    assert select(store, "SELECT sum(v) FROM collected") == [(7,)]


def test_first_rows_with_money_and_no_time_are_rejected_and_not_passed_over_as_units(start, store):
    start("t,v\nPending,£5\n2024-01-02,£1\n2024-01-03,+ £2\n")
    assert select(store, "SELECT sum(v), (SELECT list(line) FROM rejected) FROM collected") == [(3, [2])]


def test_footers_hide_neither_the_times_nor_the_numbers(start, store, tmp_path):
    content = "t,v\n" + "2024-01-02,1\n" * 3 + "Made by,us\nThank,you\n"
    with pytest.raises(LifecycleError, match="max_rejected"):
        start(content)
    assert "2 rows of this file would be rejected" in (tmp_path / "d.yaml").read_text()
    fields = start(content, "input.max_rejected=50%")["fields"]
    assert (fields["t"]["type"], fields["v"]["type"]) == ("date", "integer")


def test_a_windows_performance_log_needs_its_zone(start, store):
    log = '"(PDH-CSV 4.0) (Some Time)({})","\\\\PC\\Memory\\Pages/sec"\n"01/13/2024 10:00:00.000","1.5"\n'
    with pytest.raises(LifecycleError, match=r"input\.timezone"):
        start(log.format(300))
    start(log.format(300), "input.timezone=America/New_York")
    assert select(store, "FROM collected") == [(at("2024-01-13 15:00"), 1.5)]


def test_account_numbers_are_keys_and_an_assumed_code_page_is_named(start, tmp_path):
    (path := tmp_path / "bank").write_text("t,Girokonto,Card Number,Größe\n2024-01-02,12,34,5\n", "cp1252")
    types = [field["type"] for field in start(path)["fields"].values()]
    assert types == ["date", "text", "text", "integer"]
    assert "Read as Windows-1252" in (tmp_path / "d.yaml").read_text()


def test_names_stay_text_for_readers_of_older_yaml(start, tmp_path):
    names = ["t", "on", "NO", "17:30", "+10:30", "0o7"]
    assert list(start(",".join(names) + "\n2024-01-02,1,2,3,4,5\n")["fields"]) == names
    older = YAML(typ="safe", pure=True).load("%YAML 1.1\n---\n" + (tmp_path / "d.yaml").read_text())
    assert list(older["datasets"]["d"]["fields"]) == names


@pytest.mark.parametrize("setting", ["time_field=[a]", "fields.v.min=2024-13-45"])
def test_a_setting_of_the_wrong_shape_is_refused(tmp_path, setting):
    (path := tmp_path / "rows.csv").write_text("t,v\n2024-01-01,1\n")
    with pytest.raises(lp.LifecycleError, match=setting.partition("=")[0]):
        init(path, "d", parse_settings([setting]))
