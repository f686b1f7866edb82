"""From format 1 to format 2."""

import json
import re
import sqlite3
from pathlib import Path
from typing import Any

from lifecycle_pipeline.model import calendar
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.periods import Age, Grain
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.migrations import format_2_positions
from lifecycle_pipeline.store.migrations.format_2_definitions import in_full

_EARLIEST = -27454550400000000
_KEPT_RUNS = 1000


# Its files of rejected rows have no column `kind`. They are not rewritten, and these reasons stand in for it.
REJECTED_KINDS = {
    "the line went on after its start had been collected as a row": "cut short",
    "the line is not valid UTF-8; input.encoding names another encoding": "encoding",
    "it may repeat a row of an earlier file, whose rows have aged": "not comparable",
}


def migrate(store: Store) -> None:
    for kind, name, body in store.rows("SELECT kind, name, body FROM definitions WHERE json_valid(body)"):
        written = json.dumps(in_full(kind, json.loads(body)))
        store.execute("UPDATE definitions SET body = ? WHERE kind = ? AND name = ?", written, kind, name)
    _describe_histories(store)
    for statement in Path(__file__).with_suffix(".sql").read_text().split(";\n"):
        store.execute(statement)
    format_2_positions.migrate(store)


def _describe_histories(store: Store) -> None:
    """Format 1 knew only which rows were pending. `pending` and `earlier` get whole states in place of those."""
    states = {}
    for history in store.rows("SELECT * FROM histories"):
        known = states[history["dataset"], history["name"]] = {"created": history["created"]} | _known_of(
            store, history
        )
        state = json.dumps(known | {"pending": json.loads(history["pending"] or "null")})
        store.execute("UPDATE histories SET pending = ? WHERE dataset = ? AND name = ?", state, *history[:2])
    store.execute("DELETE FROM loads WHERE run NOT IN (SELECT run FROM load_runs)")
    for dataset, run, earlier in store.rows("SELECT dataset, run, earlier FROM loads"):
        tables = {name: pending for name, pending in json.loads(earlier).items() if (dataset, name) in states}
        whole = json.dumps({name: states[dataset, name] | {"pending": pending} for name, pending in tables.items()})
        store.execute("UPDATE loads SET earlier = ? WHERE dataset = ? AND run = ?", whole, dataset, run)


def _known_of(store: Store, history: sqlite3.Row) -> dict[str, Any]:
    """Its filter, and the rows for which the catalog cannot show that the table agrees with the tiers."""
    dataset, view_name, created = history["dataset"], history["view"], history["created"]
    view = json.loads(
        store.value("SELECT body FROM definitions WHERE kind = 'load_views' AND name = ?", view_name) or "{}"
    )
    [(name, numbers)] = store.rows("SELECT name, field_numbers FROM datasets WHERE id = ?", dataset)
    commits = store.rows("SELECT id, kind, at FROM commits WHERE dataset = ? ORDER BY id", dataset)
    loads = [commit for commit in commits if commit["kind"] == "load" and commit["id"] > created]
    if not view or not loads:
        return {}

    def before(end: int | None, at: int = 2**62) -> list[int]:
        last_batch = store.value("SELECT max(id) FROM batches WHERE dataset = ? AND at <= ?", dataset, at)
        return [1, last_batch or 0, _EARLIEST, _EARLIEST if end is None else end]

    def was_logged(table: str, *patterns: str) -> bool:
        return any(store.value(f"SELECT 1 FROM {table} WHERE message GLOB ?", pattern) for pattern in patterns)

    where = (view.get("where") or "").strip()
    runs = store.column(
        "SELECT parameters FROM load_runs WHERE view = ? AND kind != 'rollback' ORDER BY run", view_name
    )
    bound = [{key: value for key, value in json.loads(run).items() if f"${key}" in where} for run in runs] or [{}]
    named = {
        field: f"f{number}"
        for field, number in json.loads(numbers).items()
        if field.replace('"', '""').casefold() in where.casefold()
    }
    held = store.rows("SELECT layout, earliest, latest FROM tables WHERE dataset = ? AND name = ?", *history[:2])
    layout, earliest, latest = held[0] if held else ('{"keys": []}', None, None)
    all_end = (
        max(latest or _EARLIEST, store.value("SELECT max(latest) FROM batches WHERE dataset = ?", dataset) or _EARLIEST)
        + 1
    )
    aged_end = store.value("SELECT max(cutoff) FROM rule_runs WHERE dataset = ?", dataset)
    since = {commit["kind"] for commit in commits if commit["id"] > created}
    was_aged = any(commit["kind"] in ("move", "archive") and commit["id"] < created for commit in commits)
    runs_are_gone, changed = len(runs) >= _KEPT_RUNS - 1, f"Applied: change load view {view_name};*[-+~] "

    keys = {key["id"]: key["name"] for key in json.loads(layout)["keys"]}
    children = store.column("SELECT layout FROM tables WHERE dataset = ? AND name NOT LIKE 'history/%'", dataset)
    dropped = {*store.column("SELECT field FROM lost_keys WHERE dataset = ?", dataset)}
    dropped |= {key for child in children for key in keys.keys() - {each["id"] for each in json.loads(child)["keys"]}}
    gained = _columns_gained(store, view_name)

    doubts = {
        all_end: was_logged("log", f"{changed}where:*", f"{changed}keep*")
        or any(each != bound[-1] for each in bound)
        or (runs_are_gone and "$" in where)
        or ("erase" in since and (name in view.get("fields", {}) or bool(gained & {*keys.values()})))
        or bool(store.value("SELECT 1 FROM deletions WHERE dataset = ? AND commit_id = 0", dataset)),
        (aged_end or all_end - 1): ("erase" in since and "move" in since and bool(dropped))
        or (was_aged and (runs_are_gone or bool(where) or "undo" in since))
        or (was_aged and was_logged("load_log", f"'{name}': the rows of * can no longer supply*")),
    }
    reshaped = [commit["at"] for commit in commits if commit["kind"] == "reshape" and commit["id"] > loads[0]["id"]]
    lost = {key: before(aged_end or all_end, loads[0]["at"]) for key in keys.keys() & dropped if was_aged}
    lost |= {key: before(all_end, reshaped[-1]) for key, key_name in keys.items() if reshaped and key_name in gained}
    whole_from, scope = _EARLIEST, history["name"].rpartition("/")[2]
    if age := view.get("keep", {}).get(scope):
        zone = json.loads(layout).get("zone", "UTC")
        kept = Calendar(Grain(1, scope), zone).start(calendar.before(loads[-1]["at"], Age.parse(age), zone))
        whole_from = min(kept, earliest or kept)
    return {
        "filter": {"where": view["where"], "parameters": bound[-1], "fields": named} if where else None,
        "uncertain": before(max((end for end, applies in doubts.items() if applies), default=None)),
        "lost_keys": lost,
        "whole_from": whole_from,
    }


def _columns_gained(store: Store, view: str) -> set[str]:
    """The names, later ones too, of those that a history did not have from the start. Only the log recorded them."""
    gained = set[str]()
    for message in store.column("SELECT message FROM log WHERE message LIKE 'Applied: change %' ORDER BY id"):
        for said in re.findall(rf"; history_{re.escape(view)}((?:;? (?:loses|gains|renames) [^;]*)+)", message):
            for verb, names in re.findall(r" (gains|renames) ([^;]*)", said):
                pairs = (each.rpartition(" to ") for each in names.split(", "))
                gained |= set(names.split(", ")) if verb == "gains" else {now for was, _, now in pairs if was in gained}
    return gained
