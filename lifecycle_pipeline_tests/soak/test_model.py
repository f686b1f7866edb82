"""Any sequence of use cases, against a plain model. Each step must do what the model says, and so must all tables."""

import random
import shutil
import tempfile
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.load_views.control import view_log
from lifecycle_pipeline.engine import time_ranges
from lifecycle_pipeline.model.errors import RefusedError, RuleError
from lifecycle_pipeline.store.segments import files, packing
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.soak import LONG, SEED, model_kept, tally
from lifecycle_pipeline_tests.soak.model import DELETED, GRAINS, KEEP_HOURS, SCOPES, Model, Row, View
from lifecycle_pipeline_tests.soak.model_steps import FIELD, StepModel
from lifecycle_pipeline_tests.support import Clock, at, define, write_rows

RESULTS = {f"v_{operation}": ("v", operation) for operation in ("SUM", "MIN", "LAST")}
AGES = [(24, 72, 144), (12, 48, 120), (36, 96, 240)]  # hours
WINDOW = timedelta(hours=24)
# A key that is missing cannot be told from one that was dropped, so no kind has both.
KINDS = ("missing keys", "dropped keys", "keyed", "drained", "steps")
WITH_ALL_KEYS = ("missing keys", "steps")
KEEPING = ("dropped keys", "keyed", "drained")
STEPS = {
    "collect": 4,
    "resend": 2,
    "correct": 2,
    "cut_line": 0.7,
    "cycle": 4,
    "clean_up": 1.5,
    "change": 2,
    "undo": 2,
    "archive": 0.3,
    "fail_and_restart": 0.3,
    "add_view": 1.5,
    "change_view": 2,
    "load": 4,
    "load_and_roll_back": 1,
    "retract": 3,
    "erase": 2,
}
# In place of random walks: every step, each after those that give it something to do.
QUICK_WALKS = {
    "missing keys": "collect fail_and_restart cycle load erase resend collect load_and_roll_back archive load",
    "dropped keys": "cycle change cycle load collect correct change_view load erase clean_up undo",
    "keyed": "load correct resend cycle collect retract erase resend clean_up load",
    "drained": "collect load_and_roll_back cut_line load collect change_view retract erase add_view",
    "steps": "correct cycle undo collect cycle load erase",
}
done = Counter()


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a few rows are packed, and cut into several ranges of time."""
    monkeypatch.setattr(files, "SMALL_SEGMENT", 6)
    monkeypatch.setattr(packing, "_SAMPLE_ROWS", 6)
    monkeypatch.setattr(time_ranges, "_MOST_ROWS", 12)


class Life:
    """A step that does not apply returns False."""

    def __init__(self, kind, seed):
        self.folder, self.kind, self.chance = Path(tempfile.mkdtemp()), kind, random.Random(seed)
        self.clock = Clock(at("03-12"))
        self.store = lp.Store(self.folder / "store", create=True, clock=self.clock)
        zone = self.chance.choice(["UTC", "America/New_York", "Asia/Kolkata"])
        kind_of_model = StepModel if kind == "steps" else Model
        self.model, self.latest_now = kind_of_model(zone, None if kind == "drained" else AGES[0]), self.clock.now
        self.added_fields, self.values, self.steps = [], iter(range(1, 10**6)), []
        # Most lives have a derived field `w`, an input.where, and kept, held and exported rows.
        self.keeps, self.factor = kind in KEEPING and (seed - SEED) % 3 != 1, 2
        self.added_fields += ["w"] * self.keeps
        self.define()
        self.collect()
        self.add_view()

    def take(self, step):
        self.steps.append(step)
        if getattr(self, step)() is not False:
            done[step] += 1
            self.check()

    def define(self):
        model, summed = self.model, {"type": "float", "operations": ["SUM"]}
        rules = [f"{age} hours: {to}" for age, to in zip(model.ages or (), [*GRAINS.values(), "delete"], strict=False)]
        fields = {
            "k": {"type": "text", "drop_at_rule": model.drop_key_at},
            "v": {"type": "integer", "operations": ["SUM", "MIN", "LAST"]},
        } | dict.fromkeys(self.added_fields, summed)
        fields |= {"c": FIELD} if self.kind == "steps" else {}
        options = {"timezone": model.zone, "keys": ["k"] if self.kind == "keyed" else []}
        if self.keeps:
            fields["w"] = summed | {"expression": f"v * {self.factor}"}
            options |= {"keep_raw": model_kept.entries(self.folder / "cold"), "input": {"where": "v > 0"}}
        define(self.store, rules, fields, **options)

    def derived(self, values):
        return values | {"w": values["v"] * self.factor} if self.keeps else values

    def is_held(self, row):
        return self.keeps and model_kept.is_held(row)

    def some_time(self):
        # A keyed dataset rejects records in the range that its delete rule has passed.
        hours = 100 if self.kind == "keyed" else 200
        return self.latest_now - timedelta(minutes=self.chance.randrange(0, hours * 60, 20))

    def some_row(self, time, key):
        value = next(self.values)
        more = {name: self.chance.choice([None, value / 4]) for name in self.added_fields}
        more |= {"c": self.chance.choice([None, 3, *range(100, 110)])} if self.kind == "steps" else {}
        return {"t": time + timedelta(microseconds=value * (self.kind == "keyed")), "k": key, "v": value} | more

    def collect(self):
        chance, delivered = self.chance, []
        for _ in range(chance.randint(1, 3)):
            times = [self.some_time() for _ in range(3)] if chance.random() < 0.5 else [self.clock.now]
            keys = chance.sample(["a", "b", *[None] * (self.kind == "missing keys")], chance.randint(1, 2))
            delivered.append([self.some_row(time, chance.choice(keys)) for time in times * chance.randint(1, 3)])
        paths = [write_rows(self.store, rows + [rows[0] | {"v": -1}] * self.keeps) for rows in delivered]
        try:
            reports = lp.collect(self.store, "d", paths)
        except lp.BatchesRefusedError as refused:
            reports = refused.reports
        for report, rows in zip(reports, delivered, strict=True):
            assert not report.refusal or any(map(self.model.may_repeat, rows))
            if not report.refusal:
                self.accepted(report, rows)
        for path, report, rows in zip(paths, reports, delivered, strict=True):
            if report.refusal:
                done["refused"] += 1
                self.accepted(*lp.collect(self.store, "d", path, overlap="keep"), rows)

    def accepted(self, report, rows):
        assert report.rows == len(rows)
        self.model.rows += [Row(self.derived(values), report.batch) for values in rows]

    def resend(self):
        """An excerpt of what the tiers hold or a rule has deleted, in any order and with today's fields."""
        known = [
            row
            for row in self.model.rows
            if row.tier != DELETED or (self.kind == "keyed" and not row.is_erased_by_key and not row.is_gone)
        ]
        known += [
            row
            for row in self.model.in_tier(DELETED)
            if self.model.ages and self.kind != "keyed" and not row.is_gone and not row.is_erased_by_key
        ]
        if not known:
            return False
        rows = self.chance.sample(known, min(len(known), self.chance.randint(1, 6)))
        # The space makes its bytes new.
        (path := write_rows(self.store, [row.values for row in rows])).write_text(
            " " * next(self.values) + path.read_text()
        )
        if self.kind != "keyed":
            with pytest.raises(lp.BatchesRefusedError, match=f"{len(rows)} of its {len(rows)} row"):
                lp.collect(self.store, "d", path)
        [report] = lp.collect(self.store, "d", path, overlap="skip")
        assert (report.rows, report.skipped + report.rejected) == (0, len(rows))
        for row in rows:
            row.is_resent |= self.kind == "keyed" and row.tier == 0
        return True

    def correct(self):
        places = Counter((row.time, row.values["k"]) for row in self.model.in_tier(0))
        if not (rows := [row for row in self.model.in_tier(0) if places[row.time, row.values["k"]] == 1]):
            return False
        row = self.chance.choice(rows)
        values = self.some_row(row.time, row.values["k"]) | {"t": row.time}
        [report] = lp.collect(self.store, "d", write_rows(self.store, [values]), overlap="replace")
        assert (report.replacing, report.rejected) == ((0, 1) if self.is_held(row) else (1, 0))
        if report.rejected:
            done["held"] += 1
            return True
        row.values, row.is_resent = self.derived(values), True
        self.model.replaced += 1
        if row.is_read:
            self.load_corrections(row)
        return True

    def load_corrections(self, row):
        self.load()
        if "may keep values" in str(
            [line for line in view_log(self.store, "h", 9) if line.run == lp.view_status(self.store, "h").runs[0].run]
        ):
            near = [each for each in self.model.rows if abs(each.time - row.time) < timedelta(days=7)]
            assert any(each.tier for each in near) or self.model.may_refuse_to_unload()
            self.add_view()
        else:
            done["loaded correction"] += 1

    def cut_line(self):
        """A line is collected while it is being written, perhaps loaded, and then goes on."""
        values = {"t": self.latest_now + timedelta(microseconds=(start := next(self.values))), "k": "a", "v": start}
        values |= {"c": None} if self.kind == "steps" else {}
        (path := self.folder / f"log-{start}").write_text(f"t,k,v\n{values['t'].isoformat()},a,{start}")
        self.accepted(*lp.collect(self.store, "d", path, overlap="keep"), [values])
        # Its batch can be retracted only after the next.
        (row := self.model.rows[-1]).batch = None
        if self.chance.random() < 0.5 and not self.model.view.drains:
            self.load()
        path.write_text(path.read_text() + "000000\n")
        assert lp.collect(self.store, "d", path)[0].replacing == 1
        row.values = self.derived(values | {"v": start * 10**6})
        if row.is_read:
            self.load_corrections(row)

    def cycle(self):
        if not self.model.ages:
            return False
        self.clock.now += timedelta(hours=self.chance.choice([0, 2, 7, 30, -5]))
        self.latest_now = max(self.latest_now, self.clock.now)
        assert [each.raw_rows for each in lp.run(self.store, "d")] == self.model.cycle(self.clock.now)
        return True

    def clean_up(self):
        clean_up(self.store, "d")

    def change(self):
        if self.model.ages:
            dropped_at = self.chance.choice([None, None, 1, 2]) if self.kind not in WITH_ALL_KEYS else None
            self.model.change(self.chance.choice(AGES), dropped_at)
        self.added_fields += [f"more_{len(self.added_fields)}"] * (self.chance.random() < 0.4)
        self.factor += 1
        self.define()

    def undo(self):
        if not (chosen := self.model.undoable[-self.chance.randint(1, 3) :]):
            return False
        standing = [each.cycle for each in lp.cycles(self.store, "d") if not each.undone]
        try:
            lp.undo(self.store, "d", to=standing[-len(chosen)], yes=True)
        except RefusedError:
            assert chosen[0][0] + WINDOW <= self.latest_now
            return False
        assert self.clock.now < chosen[0][0] + WINDOW
        self.model.undo(len(chosen))
        assert lp.activate(self.store, "d", yes=True)
        return True

    def view_settings(self):
        chance, drains = self.chance, self.kind == "drained"
        return {
            "fields": None if self.kind in WITH_ALL_KEYS else chance.choice([None, None, ["v"], ["v"], ["k", "v"]]),
            "is_filtered": not drains and chance.random() < 0.4,
            "keeps_few_hours": chance.random() < 0.3,
            "drains": drains and chance.random() < 0.7,
        }

    def define_view(self, view):
        written = {
            "datasets": ["d"],
            "scopes": list(SCOPES),
            "fields": {"d": view.fields} if view.fields else {},
            "where": "k = $wanted" if view.is_filtered else None,
            "keep": {"hour": f"{KEEP_HOURS // timedelta(hours=1)} hours"} if view.keeps_few_hours else {},
            "drain": view.drains,
        }
        lp.apply(self.store, {"load_views": {"h": written}}, yes=True)

    def add_view(self):
        if self.model.view:
            lp.remove(self.store, "load view", "h", yes=True)
        view, wanted = View(**self.view_settings()), self.chance.choice("ab")
        self.define_view(view)
        self.model.add_view(view, wanted, self.clock.now)
        assert lp.run_view(self.store, "h", parameters={"wanted": wanted}).is_complete

    def change_view(self):
        self.model.change_view(**self.view_settings())
        self.define_view(self.model.view)

    def load(self):
        wanted = self.chance.choice("aab")
        run = lp.run_view(self.store, "h", parameters={"wanted": wanted})
        assert (run.is_complete, run.read, run.loaded) == (True, *self.model.load(wanted, self.clock.now))
        if self.model.view.keeps_few_hours:
            [(oldest,)] = lp.sql(self.store, "d", "SELECT min(t) FROM history_h WHERE scope = 'hour'").rows()
            assert oldest is None or oldest > self.clock.now - KEEP_HOURS - timedelta(hours=1)

    def load_and_roll_back(self):
        if not self.model.unread():
            return False
        view, rows = self.model.view.copy(), {row: (row.tier, row.is_read) for row in self.model.rows}
        self.load()
        self.check()
        assert lp.rollback_view(self.store, "h").is_complete
        self.model.view = view
        for row, before in rows.items():
            row.tier, row.is_read = before
        return True

    def retract(self):
        if not (batches := sorted({row.batch for row in self.model.rows if row.batch})):
            return False
        batch = batches[-self.chance.randint(1, 4) :][0]
        rows = [row for row in self.model.rows if row.batch == batch]
        try:
            assert lp.retract(self.store, "d", batch, yes=True).rows == sum(not row.is_resent for row in rows)
        except RefusedError as refusal:
            if "hold" in refusal.advice:
                assert any(map(self.is_held, rows))
                return False
            assert any(row.tier for row in rows) or ("load view" in str(refusal) and self.model.may_refuse_to_unload())
            return False
        assert not any(row.tier or (self.is_held(row) and not row.is_resent) for row in rows)
        self.model.retract(batch)
        return True

    def erase(self):
        start = oracle.bucket(self.some_time(), "1 day", self.model.zone)
        end, key = self.model.day_after(start, self.chance.randint(1, 4)), self.chance.choice(["a", None, "any"])
        where = {"a": "k = 'a'", None: "k IS NULL", "any": None}[key]
        if key == "any" and any(self.is_held(row) and start <= row.time < end for row in self.model.rows):
            with pytest.raises(RefusedError, match="hold 'case'"):
                lp.erase(self.store, "d", start=start, end=end, yes=True)
            done["held"] += 1
            return
        erased = lp.erase(self.store, "d", where=where, start=start, end=end, yes=True)
        assert erased.rows == self.model.erase(key, start, end)

    def archive(self):
        if not (self.model.in_tier(2) and self.model.in_tier(0)):
            return False
        lp.deactivate(self.store, "d")
        name = lp.unassign(self.store, "d", archive=True, yes=True).archive
        rows = [row.shown() | ({"k": None} if self.model.drop_key_at else {}) for row in self.model.in_tier(0, 1, 2)]
        self.compare(lp.sql(self.store, name, "FROM archive"), rows, GRAINS[2], self.added_fields)
        self.model.archive()
        self.define()
        return True

    def fail_and_restart(self):
        """The segments vanish for a while, and the process is a new one afterwards."""
        model = self.model
        if not (model.ages and any(row.time < model.cutoff(0, self.clock.now) for row in model.in_tier(0))):
            return False
        collected = self.store.folder_of("d") / "collected"
        away = collected.rename(self.folder / "away")
        with pytest.raises(RuleError, match="missing"):
            lp.run(self.store, "d")
        away.rename(collected)
        self.store = lp.Store(self.store.home, clock=self.clock)
        assert lp.restart(self.store, "d", 1)
        return True

    def compare(self, found, rows, grain, sums, may_miss_until=None):
        results, keys = RESULTS | {name: (name, "SUM") for name in sums}, ["k"] * ("k" in found.columns)
        expected = oracle.aggregate(rows, grain, results, keys, self.model.zone, split_weeks=False)
        if may_miss_until:
            present = set(found["t"])
            expected = {
                group: row for group, row in expected.items() if group[0] >= may_miss_until or group[0] in present
            }
        oracle.assert_rows(found, expected, keys)

    def check(self):
        model, view, [verdict] = self.model, self.model.view, lp.verify(self.store, "d")
        counts = len(model.rows) + model.replaced, len(model.in_tier(DELETED)) + model.replaced
        assert (verdict.accepted, verdict.deleted) == counts
        tiers = [
            f"SELECT '{n}' AS scope, * FROM {f'rule_{n}' if n else 'collected'}" for n in range(3 if model.ages else 1)
        ]
        tiers += [f"SELECT '{name}' AS scope, * FROM kept_{name}" for name in ("even", "case") if self.keeps]
        found = lp.sql(self.store, "d", " UNION ALL BY NAME ".join([*tiers, "FROM history_h"]))
        if self.keeps:
            cleaned_at = self.clock.now if self.steps[-1] in ("cycle", "load", "clean_up") else None
            model_kept.check_kept(model, found, self.folder / "cold", self.latest_now, cleaned_at)
        columns = ["t", "k", "v", *self.added_fields]
        expected = Counter(tuple(map(row.values.get, columns)) for row in model.in_tier(0))
        assert Counter(found.filter(scope="0")[columns].rows()) == expected
        for tier, grain in GRAINS.items():
            self.compare(
                found.filter(scope=str(tier)), [row.shown() for row in model.in_tier(tier)], grain, self.added_fields
            )
        for scope, grain in SCOPES.items():
            rows, sums = [copy.shown() for copy in view.loaded], self.added_fields * view.has_all_fields
            self.compare(found.filter(scope=scope), rows, grain, sums, view.may_miss_until[scope])
        if self.kind == "steps":
            done["days with steps"] += model.check_days(lp.query(self.store, "d", "1 day"))
            model.check_history(found)
        if view.wanted == {None}:
            partial = {oracle.bucket(row.time, "1 week", model.zone, split_weeks=False) for row in view.lacks}
            assert not partial & set(found.filter(scope="week")["t"])


class Machine(RuleBasedStateMachine):
    @initialize(kind=st.sampled_from(KINDS), seed=st.integers(0, 2**32))
    def create(self, kind, seed):
        self.life = Life(kind, seed)

    @rule(step=st.sampled_from(list(STEPS)))
    def take(self, step):
        self.life.take(step)

    def teardown(self):
        if hasattr(self, "life"):
            shutil.rmtree(self.life.folder)


def test_the_store_agrees_with_the_model():
    size = {"max_examples": 40, "stateful_step_count": 30} if LONG else {"max_examples": 2, "stateful_step_count": 5}
    done.clear()
    run_state_machine_as_test(Machine, settings=settings(**size))
    tally("model, by Hypothesis", steps=sum(done[step] for step in STEPS), **done)


def walk(kind, seed):
    life = Life(kind, seed)
    try:
        for step in life.chance.choices(list(STEPS), list(STEPS.values()), k=45) if LONG else QUICK_WALKS[kind].split():
            life.take(step)
    except BaseException as error:
        error.add_note(f"walk({kind!r}, {seed}) took: {', '.join(life.steps)}")
        raise
    shutil.rmtree(life.folder)


@pytest.mark.parametrize("kind", KINDS)
def test_the_store_agrees_with_the_model_on_long_walks(kind):
    """Hypothesis prefers short runs of few kinds of step, and the faults are where many meet."""
    done.clear()
    for seed in range(SEED, SEED + (12 if LONG else 1)):
        walk(kind, seed)
    assert done["load"] and done["collect"]
    assert LONG or set(QUICK_WALKS[kind].split()) <= set(done)
    tally("model, on walks", steps=sum(done[step] for step in STEPS), **done)
