"""Derived fields and input.where."""

import sqlite3
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.stream import Post, accept_posts
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import DefinitionError, InputError, RefusedError, UnconfirmedError
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline_tests.support import add, assert_law, at, define, definitions, offer, select, write_rows

SUMMED = {"type": "integer", "operations": ["SUM"]}
UNSUMMARISED = {"type": "text", "operations": []}


def derived(expression, kind="integer", **keys):
    return {"type": kind, "expression": expression} | keys


def test_fields_come_from_each_other_with_times_in_the_zone_and_age_like_any(store):
    fields = {
        "cost": derived('"Größe" * CASE WHEN night THEN 0.1 ELSE 0.3 END', "decimal", scale=2, operations=["SUM"]),
        "night": derived("hour(T) < 6", "boolean"),
        "day": derived("t", "date"),
        "Größe": SUMMED,
    }
    define(store, ["7 days: 1 day"], fields, timezone="Asia/Kolkata")
    sizes = {"01-01 18:30": 1, "01-02 00:29": 2, "01-02 00:30": 5}
    add(store, [{"t": at(t), "Größe": size} for t, size in sizes.items()])
    lp.run(store, "d")
    assert select(store, "SELECT night, day, cost FROM rule_1 ORDER BY 1") == [
        (False, date(2024, 1, 2), Decimal("1.50")),
        (True, date(2024, 1, 2), Decimal("0.30")),
    ]


def test_a_zone_may_be_an_offset(store):
    define(store, (), timezone="+05:30", input={"where": "t::TIMESTAMP::TIME = '06:00'"})
    assert add(store, [("01-01 00:30", 1)])[0].rows == 1


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("v +", "cannot be read as SQL"),
        ("v > 10MB", "'MB' is left over after v > 10"),
        ("hour(t::TIME)", "write ::TIMESTAMP::TIME"),
        ("w * 2", "no field 'w'"),
        ("x + 1", "computed from itself: x from x"),
        ("sum(v)", "aggregates"),
        ("lag(v) OVER ()", "only its own row"),
        ("(SELECT count(*) FROM read_text('rows.csv'))", "only its own row"),
        ("1) FROM given; SELECT (2", "cannot be read as SQL"),
        ("random() * v", r"random\(\), so the same row"),
        ("date_diff('day', t, now())", r"now\(\)"),
        ("year(current_date)", "current_date"),
        ("t", "gives TIMESTAMP WITH TIME ZONE, and the field is integer"),
        ("no_such(v)", "no_such"),
        ("length(regexp_extract(v::TEXT, '('))", "missing \\)"),
        ("'one'::INTEGER + 1", "fails on every row"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_line(store, tmp_path, expression, said):
    lines = ["datasets:", " d:", "  time_field: t", "  fields:", "   t: {type: datetime}", "   v: {type: float}"]
    lines += ["   x:", "    type: integer", f'    expression: "{expression}"']
    (path := tmp_path / "d.yaml").write_text("\n".join(lines))
    with pytest.raises(DefinitionError, match=rf"d\.yaml:9: datasets\.d\.fields\.x\.expression: .*{said}"):
        lp.apply(store, path)
    assert lp.status(store) == []


def test_a_condition_must_be_one_and_the_time_is_never_derived(store):
    with pytest.raises(DefinitionError, match=r"input\.where: It must be true or false"):
        define(store, input={"where": "v + 1"})
    with pytest.raises(DefinitionError, match="time field cannot be derived"):
        define(store, (), {"t": derived("u", "datetime"), "u": {"type": "datetime"}})


def test_rows_on_which_it_fails_are_rejected_and_can_be_collected_after_a_correction(store):
    def fields(expression):
        return {"s": {"type": "text"}, "n": derived(expression, max=50), "share": derived("1 / n", "float")}

    define(store, (), fields("CASE WHEN s = 'bad' THEN error('no') ELSE s END"))
    texts = ["4", "four", "1.5", "0", "99", "bad", None]
    [report] = add(store, [{"t": at("01-01"), "s": text} for text in texts])
    assert (report.rows, report.rejected) == (2, 5)
    assert select(store, "SELECT n, share FROM collected ORDER BY n") == [(4, 0.25), (None, None)]
    reasons = dict(select(store, "SELECT line, reason FROM rejected"))
    assert "'four'" in reasons[2] and "of share fails" in reasons[4] and "above the maximum" in reasons[5]
    define(store, (), fields("length(s)"))
    assert lp.collect_rejected(store, "d", overlap="keep")[0].rows == 5
    assert_law(store)


def test_where_skips_rows_before_other_expressions_can_fail_on_them(store):
    fields = {"v": SUMMED, "twice": derived("2 * v"), "share": derived("1 / v", "float")}
    define(store, (), fields, input={"where": "twice <> 0"})
    [report] = offer(store, [("01-01", 0), ("01-02", 2), ("01-03", None)])
    assert (report.rows, report.skipped, report.rejected) == (1, 2, 0)
    assert "Skipped by input.where: 2." in str(report) and "collected before" not in str(report)
    # An export has the derived columns, which are computed again.
    lp.collect(store, "d", pl.DataFrame({"t": [at("01-04")], "v": [4], "Twice": [0]}))
    assert select(store, "SELECT twice, share FROM collected ORDER BY t") == [(4, 0.5), (8, 0.25)]


def test_in_the_vertical_layout_a_condition_leaves_other_metrics_alone(store):
    fields = {"cpu": SUMMED, "mem": SUMMED, "percent": derived("cpu * 100", operations=["SUM"])}
    define(store, (), fields, layout="vertical", input={"where": "cpu >= 0"})
    offer(store, [{"t": at("01-01"), "OBJNM": "cpu", "VALUE": 2}, {"t": at("01-02"), "OBJNM": "cpu", "VALUE": -1}])
    offer(store, [{"t": at("01-01"), "OBJNM": "mem", "VALUE": 7}])
    assert lp.query(store, "d", "all").select("cpu", "mem", "percent", "_rows").rows() == [(2, 7, 200, 2)]


@pytest.mark.parametrize("rows", ["samples", "events"])
def test_a_changed_expression_names_the_rows_that_stay_and_hides_no_repeat(store, rows):
    def written(case):
        fields = {"url": UNSUMMARISED, "page": derived(f"{case}(url)", "text"), "v": SUMMED}
        return definitions(fields=fields | {"w": derived(f"v + {len(case)}")}, input={"rows": rows})

    lp.apply(store, written("upper"))
    lp.activate(store, "d", yes=True)
    aged, fresh = ({"t": at(t), "url": "a", "v": 1} for t in ("01-01", "2025-05-31"))
    offer(store, [aged, fresh, fresh | {"url": "b"}])
    lp.run(store, "d")
    plan = str(lp.apply(store, written("reverse")))
    assert "(3 rows in the tiers, up to 2025-05-31T00:00:00Z) keep their old values of 'page'" in plan
    [report] = offer(store, [fresh | {"url": "c"}, fresh, aged], overlap="skip")
    assert (report.rows, report.skipped, report.rejected) == (1, 1, 1)
    assert select(store, "SELECT page, w FROM collected ORDER BY 1") == [("A", 6), ("B", 6), ("c", 8)]
    with pytest.raises(UnconfirmedError, match="values of 'page'"):
        lp.erase(store, "d", where="url = 'a'")


def test_corrections_are_derived_from_the_whole_row(store, tmp_path):
    fields = {"a": SUMMED, "b": SUMMED, "ratio": derived("a / b", "float")}
    define(store, (), fields)
    offer(store, [{"t": at(t), "a": 1, "b": 2} for t in ("01-01", "01-02")])
    [report] = offer(store, [{"t": at("01-02"), "b": 0}, {"t": at("01-01"), "b": 4}], overlap="replace")
    assert (report.replacing, report.rejected, report.skipped) == (1, 1, 0)
    (log := tmp_path / "log").write_text("t,a,b\n2024-01-03,10,1")
    lp.collect(store, "d", log)
    define(store, (), fields | {"ratio": derived("2 * a / b", "float")})
    log.write_text(log.read_text() + "0\n")
    lp.collect(store, "d", log)
    assert select(store, "SELECT b, ratio FROM collected ORDER BY t") == [(4, 0.25), (2, 0.5), (10, 2)]


def test_a_derived_identity_finds_its_record_and_cannot_change(store):
    fields = {"name": UNSUMMARISED, "id": derived("lower(name)", "text"), "v": SUMMED}
    define(store, (), fields, keys=["id"])
    for name, value in (("A", 1), ("a", 2)):
        lp.collect(store, "d", write_rows(store, [{"t": at("01-01"), "name": name, "v": value}]))
    assert select(store, "SELECT id, v FROM collected") == [("a", 2)]
    with pytest.raises(RefusedError, match="expression of the key 'id'"):
        define(store, (), fields | {"id": derived("upper(name)", "text")}, keys=["id"])


def test_sql_follows_a_renamed_field_and_keeps_one_from_removal(store):
    fields = {"v": SUMMED, "w": derived("list_sum(list_transform([1, 2], lambda v: v)) + length('é v') + V")}
    define(store, (), fields, input={"where": "v > 0"}, keep_raw={"big": {"where": "v > 5", "hold": True}})
    add(store, [("01-01", 1)])
    assert lp.rename_field(store, "d", "v", "the value").notes == ()
    lp.rename_field(store, "d", "w", "x")
    add(store, [("01-02", 2), ("01-03", 0)])
    assert select(store, "SELECT x FROM collected ORDER BY t") == [(7,), (8,)]
    with pytest.raises(RefusedError, match=r"named in fields\.x\.expression"):
        lp.remove_field(store, "d", "the value", yes=True)
    assert "in keep_raw.big.where" in str(list(map(str, lp.usages(store, "d", field="the value"))))


def test_rows_from_a_database_and_from_posts_are_derived_and_filtered_too(store, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "rows.sqlite")) as database:
        database.executescript(
            "CREATE TABLE rows (id INTEGER PRIMARY KEY, t TEXT, v INTEGER); "
            "INSERT INTO rows VALUES (1, '2024-01-01', 1), (2, '2024-01-02', -2)"
        )
    sources = [{"kind": "database", "url": f"sqlite:///{path}", "table": "rows", "cursor": "id"}]
    define(store, (), {"v": SUMMED, "odd": derived("v % 2 = 1", "boolean")}, input={"where": "v > 0"}, sources=sources)
    lp.collect(store, "d")
    posts = [Post(b'{"t": "2024-01-03", "v": %d}' % value) for value in (-3, 4)]
    assert [(each.rows, each.skipped) for each in accept_posts(store, "d", posts)] == [(0, 1), (1, 0)]
    assert select(store, "SELECT v, odd FROM collected ORDER BY v") == [(1, True), (4, False)]


def test_a_derived_key_tells_series_apart_in_the_repeated_hour(store, tmp_path):
    fields = {"name": UNSUMMARISED, "host": derived("lower(name)", "text"), "high": derived("v > 1", "boolean")}
    options = {"timezone": "Europe/Berlin", "repeated_hour": "in_order"}
    define(store, (), fields | {"v": SUMMED}, input=options)
    lines = (f"2024-10-27 02:{30 * (v % 2):02},{name},{v}" for v in range(4) for name in "AB")
    (path := tmp_path / "rows.csv").write_text("\n".join(["t,name,v", *lines, ""]))
    lp.collect(store, "d", path)
    expected = [(at("10-27") + timedelta(minutes=30 * v), v) for v in range(4) for _ in "AB"]
    assert select(store, "SELECT t, v FROM collected ORDER BY v") == expected


def test_sources_tell_series_apart_by_what_only_derived_keys_come_from():
    fields = dict.fromkeys(["the name", "body", "note", "lower"], UNSUMMARISED) | {
        "site": {"type": "text"},
        "v": SUMMED,
    }
    fields |= {
        "short": derived("""lower("The Name") || 'note'""", "text", operations=[]),
        "host": derived("short || (v > hour(t)) || body", "text"),
        "size": derived("length(body)"),
    }
    definition = DatasetDefinition.model_validate(definitions((), fields)["datasets"]["d"])
    columns = Columns(definition.input, definition)
    assert columns.of_series == ["site", "the name"]
    assert columns.unfilled(["t", "the name", "body", "note", "lower", "site"]) == ["v"]


def test_erase_reads_its_whole_filter_and_names_rejected_rows_that_a_derived_one_misses(store):
    define(store, (), {"mail": UNSUMMARISED, "id": derived("mail::INTEGER + 1", operations=["GROUPBY"])})
    add(store, [{"t": at("01-01"), "mail": mail} for mail in ("1", "one")])
    with pytest.raises(InputError, match="'k' is left over"):
        lp.erase(store, "d", where="id > 1k", yes=True)
    with pytest.raises(UnconfirmedError, match="1 rejected row, as 'id' was never computed"):
        lp.erase(store, "d", where="id = 2")
