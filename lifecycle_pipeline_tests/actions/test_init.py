import csv
import json
import math
import random
from datetime import timedelta

import polars as pl
import pyarrow.parquet
import pytest
from ruamel.yaml import YAML

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining import init_fields, init_trial
from lifecycle_pipeline.actions.defining.init import init, parse_settings
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.reading import profiles, text
from lifecycle_pipeline_tests.reading.support import workbook
from lifecycle_pipeline_tests.support import REAL_DATA, at, needs_real_data, select


@pytest.fixture
def start(store, tmp_path):
    """Takes a file through init, apply and collect, and returns the dataset as init wrote it."""

    def start(content, *settings):
        path = tmp_path / "export" if isinstance(content, str) else content
        if isinstance(content, str):
            path.write_text(content)
        (definition := tmp_path / "d.yaml").write_text(init(path, "d", parse_settings(list(settings))))
        lp.apply(store, definition, yes=True)
        lp.collect(store, "d", path)
        return YAML(typ="safe").load(definition)["datasets"]["d"]

    return start


def test_codes_are_keys_free_text_is_left_out_and_a_late_fraction_counts(start, tmp_path, monkeypatch):
    monkeypatch.setattr(init_fields, "_ROWS_IN_FULL", 100)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 15_000)
    monkeypatch.setattr(profiles, "_SAMPLE", 100)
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
    assert written["input"] == {"timezone": "Europe/Paris", "decimal": ",", "rows": "samples"}
    assert written["fields"]["time"] == {"type": "datetime", "from": ["Day", "Clock"], "format": "%d/%m/%Y %H:%M"}


@pytest.mark.parametrize(
    ("content", "asked", "setting"),
    [
        ("t,v\n01/02/2024,1234\n", "--set 'fields.t.format=%m/%d/%Y'", "fields.t.format=%m/%d/%Y"),
        ('t,v\n2024-01-02,"1,234"\n', "--set 'input.decimal=.'", "input.decimal=."),
        ("d,c,v\n01/02/2024,10:00,1234\n", "--set 'fields.time.format=", "fields.time.format=%m/%d/%Y %H:%M"),
        ("2024-01-02,1234\n", "--set 'input.columns=", "input.columns=[t, v]"),
        ("t,v\n45293,1234\n", "--set 'fields.t.format=spreadsheet_days'", "fields.t.format=spreadsheet_days"),
        ("x,v\n1704153600,1234\n", "--set time_field=", "time_field=x"),
        ("t,v\n2 Jan 11:06:42,1234\n", "--set 'input.year=", "input.year=2024"),
        ("t,v,made\n2024 j 002 11:06,1234,2020-01-01\n", "--set 'fields.t.format=", "fields.t.format=%Y j %j %H:%M"),
        ("t,v\n2024-01-02,1234\n\nt,x,y\n2024-01-03,1,2\n", "--set 'input.table=", "input.table=1"),
        ('"Time, GMT-05:00",v\n2024-01-02 10:00,1234\n', "--set 'input.timezone=", "input.timezone=-05:00"),
        ("d,MST,v\n2024-01-02,10:00,1234\n", "--set 'input.timezone=", "input.timezone=-07:00"),
    ],
)
def test_where_it_cannot_decide_it_names_the_setting_that_would(start, store, content, asked, setting):
    with pytest.raises(LifecycleError, match=asked):
        start(content)
    time = start(content, setting)["time_field"]
    assert select(store, f'SELECT "{time}"::DATE::TEXT, v FROM collected') == [("2024-01-02", 1234)]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_any_column_name_gives_a_definition_that_applies(start, store, tmp_path, form):
    names = ["a: b # c", "*", "x", "x_MAX", "X", "_rows", "null", "007", "^a.*$", 'it\'s "so"', "bell\a", "é" * 200]
    rows = pl.DataFrame({"t": ["2024-01-01T00:00:00Z", "never"] + ["2024-01-01"] * 2} | dict.fromkeys(names, 1.5))
    {"csv": rows.write_csv, "jsonl": rows.write_ndjson, "parquet": rows.write_parquet}[form](tmp_path / "rows")
    start(tmp_path / "rows")
    assert select(store, "FROM collected") == [(at("01-01"), *[1.5] * len(names))] * 3


@pytest.mark.parametrize(
    "content",
    [
        "logger,7,x\nt,v\nUTC,°C\n,Avg\n2024-01-02,1\n2024-01-03,2\n",
        "t,v\n2024-01-02,1\n2024-01-03,?\n2024-01-04,2\n2024-01-05,?\n2024-01-05,0\n",
        "#Software: web\n#Fields: date time v\n2024-01-02 00:00:00 1\n#Date: today\n2024-01-03 00:00:00 2\n",
        "#group,false\n#type,long\nclock,v\n1704153600,1\n1704153601,2\n",
        "".join(f"#group,false,false\n#datatype,dateTime,long\n,t,v\n,2024-01-0{n + 1},{n}\n\n" for n in (1, 2)),
        "t,v\n2024.01.02.,1\n2024. 01. 03.,2\n",
        "t,v\n2.1.2024.,1\n3.1.2024.,2\n",
        "t,v\n2024-01-02 00:00 to 2024-01-03 00:00,3\n",
        "# Site: a, b, c\n# Made, with, care\n# t;v\n2024-01-02T00:00:00.0/2024-01-03T00:00:00.0;3\n",
        "Source,Site,City,State,Zone,Height\nX,1,-,-,0,5\nYear,Month,Day,v\n2024,1,2,3\n",
        "t,v\n2024-01-02-10.00.00.000001,3\n",
        "TIMESTAMP,RECORD,v\nTS,RN,Volts\n,,Min\n2024-01-02 00:00,0,3\n",
        "t,v\n2024-01-01 24:00,3\n",
        "Datum,v\n20240102,3\n",
        "Day,Time,v\n2024-01-02,0930,3\n",
        "Meters, all sites, by hour, draft\nWann,v\n2024-01-02,3\n",
        "Site,north,roof\nWann;v\n2024-01-02;3\n",
        "Made,2023-05-05\n# Wann,v\n2024-01-02,3\n",
        "t,v,w\n2024-01-02,1,5\nt,w,v\n2024-01-03,5,2\n",
        "t,v\n" + "2024-01-02,0\n" * 200 + "2024-01-03,?\n2024-01-04,unavailable\n2024-01-05,3\n",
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
        "units that name a time",
        "end of day",
        "bare date",
        "bare clock",
        "more commas",
        "other delimiter",
        "commented",
        "reordered",
        "rare placeholders",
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
    content = "2024-01-01;a;1\n2024-01-02;b;2\nClosed for repairs;until;Friday\n2024-01-03;c;4\n"
    with pytest.raises(LifecycleError, match=r"(?s)line 1 is a row already.*input\.columns"):
        start(content)
    start(content, "input.columns=t,k,v")
    assert select(store, "SELECT sum(v) FROM collected") == [(7,)]


def test_first_rows_with_money_and_no_time_are_rejected_and_not_passed_over_as_units(start, store):
    start("t,v\nPending,£5\n2024-01-02,£1\n2024-01-03,+ £2\n")
    assert select(store, "SELECT sum(v), (SELECT list(line) FROM rejected) FROM collected") == [(3, [2])]


def test_footers_hide_neither_the_times_nor_the_numbers(start, store, tmp_path):
    content = "t,v\n" + "2024-01-02,1\n" * 3 + "Made by,us\nThank,you\n"
    written = start(content)
    assert (written["fields"]["t"]["type"], written["fields"]["v"]["type"]) == ("date", "integer")
    assert select(store, "SELECT sum(v), (SELECT count(*) FROM rejected) FROM collected") == [(3, 0)]
    assert "max_rejected" not in (tmp_path / "d.yaml").read_text()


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


def roles(written):
    """Each field as time, key, measure or raw, which only collected has."""

    def role(field):
        if "operations" in field:
            return {(): "raw", ("GROUPBY",): "key"}.get(tuple(field["operations"]), "measure")
        return "time" if field["type"].startswith("date") else "key"

    return {name: role(field) for name, field in written["fields"].items()}


def table(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def minute(number):
    return f"{at('03-01') + timedelta(minutes=number):%F %R}"


def test_numbers_and_codes_that_resemble_times_are_none(start):
    names = "buff,\\\\HOST-T\\% Processor Time,Elapsed Time,cpu_time,batch,firmware,rel,lot,created_at,t"
    rows = [
        [*[1_700_000_000 + n] * 4, 20240301 + n, f"1.2.1{n}", f"10.11.1{n}", f"2024-0{n + 1}", 1_700_000_000, minute(n)]
        for n in range(5)
    ]
    written = start(table(names, rows))
    assert (written["time_field"], [name for name, role in roles(written).items() if role == "time"]) == (
        "t",
        ["t", "created_at"],
    )


@pytest.mark.parametrize("content", ["rx,v\n20240315,1\n", "x,v\n1.2.10,1\n1.2.11,1\n", "t,made\nsoon,3\n"])
def test_a_file_without_times_gets_none(start, content):
    with pytest.raises(LifecycleError, match="No column holds times"):
        start(content)


def test_a_time_of_day_without_a_date_does_not_lose_to_another_column(start):
    with pytest.raises(LifecycleError, match="no column has their dates"):
        start("time,booted,v\n10:00:00,2024-01-01 08:00,1\n")


def test_of_several_times_the_finest_start_is_taken_and_the_others_are_named(start, tmp_path):
    rows = [
        ["2024-04-01 00:00", minute(n + 1), minute(n), minute(n)[:15] + "0", "" if n % 2 else minute(-n), 1]
        for n in range(30)
    ]
    assert start(table("BillingPeriodEnd,ChargeEnd,ChargeStart,Slot,Seen,Cost", rows))["time_field"] == "ChargeStart"
    assert "others: BillingPeriodEnd, ChargeEnd, Slot, Seen" in (tmp_path / "d.yaml").read_text()


@pytest.mark.parametrize(
    ("names", "row", "keys"),
    [
        ("sensor,temp", lambda t, s: [minute(t), s + 1, 20 + s + t], ["sensor"]),
        ("wert,fühler", lambda t, s: [minute(t), (7 * t + 3 * s) % 40, 101 + 2 * s], ["fühler"]),
        ("x,y,busy,errors", lambda t, s: [minute(t), s // 3, s % 3, t + s / 7, int(t == s)], ["x", "y"]),
        ("sensor,v", lambda t, s: [minute(6 * t + s), s, t], ["sensor"]),
        ("plant,v", lambda t, s: [minute(3 * t + s // 2), 1000 + (6 * t + s) % 30, t + s / 7], ["plant"]),
        ("depth,v", lambda t, s: [minute(t), s / 2, t + s / 7], ["depth"]),
        ("TEMP,degC", lambda t, s: [minute(0), 6 * t + s, 20.5], ["TEMP"]),
        ("hour,v", lambda t, s: [minute(1440 * t)[:10], s, t + s / 7], ["hour"]),
        ("description,v", lambda t, s: [minute(t), f"Outgoing traffic on port {s}", t], ["description"]),
        ("host,cpu,mem", lambda t, s: [minute(t), f"h{s}", (t + s) % 5, s], ["host"]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_tells_rows_of_one_time_apart_is_a_key(start, store, names, row, keys):
    written = start(table(f"t,{names}", [row(t, s) for t in range(20) for s in range(6)]))
    assert [name for name, role in roles(written).items() if role == "key"] == keys
    assert (written["input"]["rows"], lp.plan(store, "d").warnings) == ("samples", ())


@pytest.mark.parametrize(("seconds_apart", "is_key"), [(1, True), (1200, False)])
def test_series_that_are_polled_in_turn_have_a_key(start, seconds_apart, is_key):
    rows = (
        f"{at('03-01') + timedelta(hours=hour, seconds=seconds_apart * unit)},{unit},{hour}.5\n"
        for hour in range(5)
        for unit in range(3)
    )
    assert (start("time,x,y\n" + "".join(rows))["fields"]["x"]["operations"] == ["GROUPBY"]) == is_key


def test_a_key_is_found_in_a_long_file_that_goes_series_by_series_and_in_merged_cells(start, tmp_path, monkeypatch):
    monkeypatch.setattr(init_trial, "_CELLS", 600)
    content = table("t,unit,v", [[minute(t), unit, t / 7] for unit in (4, 9) for t in range(500)])
    (path := tmp_path / "long.csv").write_text(content)
    assert "unit: {type: integer, operations: [GROUPBY]}" in init(path)

    def write(sheet):
        sheet.write_row("A1", ["unit", "t", "v"])
        for top, unit in ((1, 4), (3, 9)):
            sheet.merge_range(top, 0, top + 1, 0, unit)
            sheet.write_column(top, 1, [minute(0), minute(1)])
            sheet.write_column(top, 2, [top / 7, top / 9])

    (path := tmp_path / "book").write_bytes(workbook(a=write))
    assert start(path)["fields"]["unit"] == {"type": "integer", "operations": ["GROUPBY"]}


def test_text_in_quotes_stays_text_and_a_huge_counter_is_exact(start, store):
    rows = [{"t": minute(n), "a": {"cpu": str(n), "ok": "true"}, "cpu": n, "octets": 2**64 - 9 + n} for n in (0, 1)]
    written = start("".join(json.dumps(row) + "\n" for row in rows))
    assert [field["type"] for field in written["fields"].values()] == ["datetime", "text", "text", "integer", "decimal"]
    assert select(store, "SELECT sum(octets) FROM collected") == [(2**65 - 17,)]


def test_measures_in_quotes_are_asked_about_and_not_left_out(start):
    content = "".join(json.dumps({"clock": str(1_700_000_000 + n), "value": f"{n}.5"}) + "\n" for n in range(60))
    with pytest.raises(LifecycleError, match=r"fields\.value\.type=float"):
        start(content)
    assert roles(start(content, "fields.value.type=float")) == {"clock": "time", "value": "measure"}


@pytest.mark.parametrize(
    ("keys", "values", "missing"),
    [
        (["NA", "Paris", "Rome"], ["1", "NA", "2"], ["NA"]),
        (["NULL", "Paris", "Rome"], ["1", "3", "2"], ["NULL"]),
        (["NA", "Paris", "Rome"], ["1", "3", "2"], None),
        (["NA", "", "Rome"], ["1", "NA", "2"], None),
        (["NA", "EU", "EU"], ["1", "NA", "2"], None),
    ],
)
def test_na_is_missing_text_only_where_the_file_uses_it_so(start, keys, values, missing):
    assert (
        start(table("t,k,v", zip(map(minute, range(3)), keys, values, strict=True)))["input"].get("missing") == missing
    )


def test_events_keep_the_keys_and_grains_that_save_space_and_plan_agrees(start, store):
    draw = random.Random(1)
    rows = [
        [
            minute(draw.randrange(500_000)),
            f"c{draw.randrange(2500)}",
            draw.randrange(10**6),
            f"s{draw.randrange(9)}",
            draw.randrange(900),
        ]
        for _ in range(4000)
    ]
    written = start(table("t,buyer,order,shop,amount", sorted(rows)))
    assert roles(written) == {"t": "time", "buyer": "raw", "order": "raw", "shop": "key", "amount": "measure"}
    plan = lp.plan(store, "d", as_of="2030")
    assert (written["input"]["rows"], plan.warnings, len(plan.rules)) == ("events", (), 1)
    assert plan.tiers[1].rows_after < len(rows) / 20


@pytest.mark.parametrize(("minutes", "grain"), [(1, "1 hour"), (15, "1 day"), (1440, "1 month")])
def test_the_first_grain_merges_enough_rows_also_for_devices_that_take_turns(start, store, minutes, grain):
    rows = [
        [f"{at('03-01') + timedelta(minutes=minutes * (t + s / 300))}", f"box{s}", t / 7]
        for t in range(3)
        for s in range(300)
    ]
    assert roles(start(table("t,box,v", rows)))["box"] == "key"
    plan = lp.plan(store, "d")
    assert (str(plan.rules[0].step.rule.aggregate), plan.warnings) == (grain, ())


@pytest.mark.parametrize(
    ("lines", "settings", "columns", "rows"),
    [
        (
            [
                "Dec 31 23:59:59 web sshd[7]: a, b; c",
                "<13>Jan  1 00:00:00 db cron: x: y",
                "Jan  1 00:00:01 db last message repeated",
            ],
            ["input.year=2023"],
            "year(time), host, program, message",
            [
                (2023, "web", "sshd", "a, b; c"),
                (2024, "db", "cron", "x: y"),
                (2024, "db", None, "last message repeated"),
            ],
        ),
        (["2024-01-02T03:00:00.5+01:00 web systemd[1]: Started"], [], "hour(time), program", [(2, "systemd")]),
        (["<34>1 2024-01-02T03:00:00Z web su - ID47 - failed"], [], "hour(time), program, pid", [(3, "su", None)]),
        (
            [
                '::1 - - [02/Jan/2024:03:00:00 +0100] "GET /a?b HTTP/1.1" 200 12',
                '::1 - ann [02/Jan/2024:04:00:00 +0100] "POST /a b HTTP/2.0" 500 - "-" "x \\"y\\""',
                'w:80 ::1 - - [02/Jan/2024:05:00:00 +0100] "-" 408 0 "-" "-" 0.02',
            ],
            [],
            "hour(time), method, path, status, bytes",
            [(2, "GET", "/a?b", 200, 12), (3, "POST", "/a b", 500, None), (4, None, None, 408, 0)],
        ),
    ],
    ids=["syslog", "rsyslog", "rfc 5424", "access"],
)
def test_logs_are_known_and_are_events(start, store, lines, settings, columns, rows):
    assert start("\n".join(lines), *settings)["input"]["rows"] == "events"
    assert select(store, f"SELECT {columns} FROM collected ORDER BY time") == rows


def test_an_answer_of_prometheus_has_its_labels_for_keys(start):
    series = [{"metric": {"__name__": "up", "cpu": cpu}, "values": [[1710511500, "1"]]} for cpu in "01"]
    written = start(json.dumps({"status": "success", "data": {"resultType": "matrix", "result": series}}))
    assert roles(written) == {"time": "time", "value": "measure", "metric": "key", "cpu": "key"}


def test_hours_that_are_named_by_their_end_are_stored_at_their_start(start, store):
    start(
        "Date,Hour Ending,MW\n"
        + "".join(f"03/10/2024,{hour:02}:00,1\n" for hour in (1, 2, 4, 5))
        + "03/13/2024,24:00,1\n",
        "timezone=America/Chicago",
    )
    assert select(store, "SELECT list(hour(time) ORDER BY time) FROM collected") == [([6, 7, 8, 9, 4],)]


def test_a_file_with_too_many_bad_rows_is_said_to_be_refused_and_the_limit_is_not_the_advice(start, tmp_path):
    rows = "".join(f"2024-03-{day} 08:00,1\n" for day in range(20, 35))
    with pytest.raises(LifecycleError, match="3 of its 15 rows") as refusal:
        start(f"time,v\n{rows}")
    assert "max_rejected" not in str(refusal.value.next_steps)
    assert "collect would refuse it" in (tmp_path / "d.yaml").read_text()


def test_a_stamp_at_which_the_clocks_leap_shows_that_stamps_are_ends(start, store):
    content = table("t,v", [[f"2024-03-10 {hour:02}:00", 1] for hour in (1, 2, 4, 5)])
    with pytest.raises(LifecycleError, match=r"--set 'input\.time_marks=end'"):
        start(content, "timezone=America/Chicago")
    assert start(content, "timezone=America/Chicago", "input.time_marks=end")["input"]["interval"] == "1 hour"
    assert select(store, "SELECT list(hour(t) ORDER BY t) FROM collected") == [([6, 7, 8, 9],)]


@pytest.mark.parametrize("days", [1, 7])
def test_a_date_that_ends_a_period_stays_as_it_is(start, store, days):
    start(table("Period Ending,v", [[minute(1440 * days * n)[:10], 1] for n in range(3)]))
    assert select(store, 'SELECT min("Period Ending")::TEXT FROM collected') == [("2024-03-01",)]


@pytest.mark.parametrize(
    ("other", "cell"),
    [
        ("read_time", lambda t, s: 1_700_000_000 + 97 * t + s),
        ("bytes_created", lambda t, s: 1_700_000_000 + 97 * t + s),
        ("part_no", lambda t, s: f"1{s}.0{t + 1}.2021"),
        ("last_boot", lambda t, s: minute(-999 * s)),
        ("ingested_at", lambda t, s: minute(999 + t)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_column_with_more_values_is_not_thereby_a_finer_time(start, other, cell):
    rows = [[cell(t, s), minute(t), f"h{s}", 1.5] for t in range(3) for s in range(6)]
    assert start(table(f"{other},time,host,v", rows))["time_field"] == "time"


def test_a_time_with_a_gap_or_a_foreign_month_does_not_lose_to_that_of_the_export(start):
    with pytest.raises(LifecycleError, match="'moment' looks like times"):
        start("moment,exported,v\n3 févr. 2024 10h05,2024-05-01,1\n")
    rows = [[minute(999), minute(t) * (t != 3), 1] for t in range(20)]
    assert start(table("exported,measured,v", rows))["time_field"] == "measured"


@pytest.mark.parametrize(("name", "cell"), [("unit", "{}"), ("description", "Supply air in room {}"), ("fw", "1.{}0")])
def test_series_that_take_turns_on_each_host_keep_their_key(start, name, cell):
    rows = [[f"{minute(t)}:0{s}", host, cell.format(s), t / 7] for host in "ab" for t in range(20) for s in range(3)]
    assert roles(start(table(f"t,host,{name},y", rows)))[name] == "key"


def test_words_among_measurements_do_not_make_them_text_unasked(start):
    cells = [*(n / 7 for n in range(40)), "I/O Timeout", "<0.5", "Bad"]
    content = table("t,flow,rate1", [[minute(n), cell, "nan"] for n, cell in enumerate(cells)])
    with pytest.raises(LifecycleError, match="words among its numbers") as asked:
        start(content)
    setting = asked.value.next_steps.split("'")[1]
    assert roles(start(content, setting)) == {"t": "time", "flow": "measure", "rate1": "measure"}


@pytest.mark.parametrize(("gaps", "chosen"), [(0, "reading_time"), (30, "date")])
def test_a_date_yields_to_a_finer_time_that_its_rows_have(start, gaps, chosen):
    rows = [[minute(40 * n)[:10], "" if n < gaps else 1_709_251_200 + 2400 * n, 1] for n in range(70)]
    assert start(table("date,reading_time,v", rows))["time_field"] == chosen


@pytest.mark.parametrize(("name", "rows_a_day"), [("sunrise", 1), ("runtime", 2)])
def test_not_every_column_like_a_clock_is_joined_to_the_date(start, name, rows_a_day):
    rows = [[minute(1440 * day)[:10], f"06:{day}{n}", 1] for day in range(4) for n in range(rows_a_day)]
    written = start(table(f"date,{name},v", rows))
    assert (written["time_field"], list(written["fields"])) == ("date", ["date", name, "v"])


def test_a_word_that_names_a_series_is_kept_and_a_station_number_is_not_summed(start, store):
    rows = [[minute(t), cpu, 100 + t % 3, 5 * t + n / 7] for t in range(9) for n, cpu in enumerate(["all", 0, 1, 2, 3])]
    written = start(table("t,cpu,StationNumber,pump_fw", rows))
    assert roles(written) == {"t": "time", "cpu": "key", "StationNumber": "key", "pump_fw": "measure"}
    assert select(store, "SELECT count(*) FROM collected WHERE cpu = 'all'") == [(9,)]
