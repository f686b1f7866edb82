"""Any sequence of use cases, against a plain list of raw rows that each know their tier."""

import random
import shutil
import tempfile
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining.unassigning import unassign
from lifecycle_pipeline.actions.load_views.running import run_view
from lifecycle_pipeline.actions.recovering.cycle_history import cycles
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.retract import retract
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.model.errors import RefusedError, RuleError
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.soak import LONG, SEED, tally
from lifecycle_pipeline_tests.support import Clock, at, define, write_rows

FIELDS = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM", "MIN", "LAST"]}}
RESULTS = {f"v_{operation}": ("v", operation) for operation in FIELDS["v"]["operations"]}
AGES = [(24, 72, 144), (12, 48, 120), (36, 96, 240)]  # hours
GRAINS = {1: "1 hour", 2: "1 day"}
SCOPES = {"day": "1 day", "week": "1 week"}
DELETED, WINDOW = 3, timedelta(hours=24)
done = Counter()


class Lifecycle(RuleBasedStateMachine):
    @initialize(zone=st.sampled_from(["UTC", "America/New_York", "Asia/Kolkata"]), seed=st.integers(0, 2**32))
    def create(self, zone, seed):
        self.folder, self.zone, self.chance = Path(tempfile.mkdtemp()), zone, random.Random(seed)
        self.clock = Clock(at("03-12"))
        self.store = lp.Store(self.folder / "store", create=True, clock=self.clock)
        self.rows = []  # with their batch, tier, and whether the view has loaded them
        self.undoable = []  # each cycle's time, and the tier that each row was in before
        self.latest_now = self.clock.now
        self.fields, self.ages, self.values = dict(FIELDS), AGES[0], iter(range(1, 10**6))
        self.define()
        lp.apply(self.store, {"load_views": {"h": {"datasets": ["d"], "scopes": list(SCOPES)}}})
        self.collect(2)
        self.load()
        self.cycle(0)
        self.collect(3)

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder)

    def define(self):
        rules = [f"{age} hours: {what}" for age, what in zip(self.ages, [*GRAINS.values(), "delete"], strict=True)]
        define(self.store, rules, self.fields, timezone=self.zone)

    def in_tier(self, *tiers):
        return [row for row in self.rows if row["tier"] in tiers]

    def some_time(self):
        return self.clock.now - timedelta(minutes=self.chance.randrange(0, 200 * 60, 20))

    @rule(files=st.integers(1, 3))
    def collect(self, files):
        delivered = [[] for _ in range(files)]
        for rows in delivered:
            times = [self.some_time() for _ in range(3)] if self.chance.random() < 0.6 else [self.clock.now]
            rows += [{"t": t, "k": self.chance.choice(["a", "b", None]), "v": next(self.values)} for t in times * 3]
        reports = lp.collect(self.store, "d", [write_rows(self.store, rows) for rows in delivered])
        for report, rows in zip(reports, delivered, strict=True):
            self.rows += [row | {"batch": report.batch, "tier": 0, "loaded": False} for row in rows]
        done["collect"] += 1

    @rule(hours=st.sampled_from([0, 2, 7, 30, -5]))
    def cycle(self, hours):
        self.clock.now += timedelta(hours=hours)
        self.latest_now = max(self.latest_now, self.clock.now)
        before = {row["v"]: row["tier"] for row in self.rows}
        lp.run(self.store, "d")
        for source, age in enumerate(self.ages):
            cutoff = oracle.bucket(self.clock.now - timedelta(hours=age), GRAINS[min(source + 1, 2)], self.zone)
            for row in self.in_tier(source):
                row["tier"] += row["t"] < cutoff
        if any(row["tier"] != before[row["v"]] for row in self.rows):
            self.undoable.append((self.clock.now, before))
        done["cycle"] += 1

    @rule(ages=st.sampled_from(AGES), new_field=st.booleans())
    def change(self, ages, new_field):
        self.ages = ages
        if new_field:
            self.fields[f"more_{len(self.fields)}"] = {"type": "float"}
        self.define()
        done["change"] += 1

    @precondition(lambda self: any(not row["loaded"] for row in self.rows))
    @rule()
    def load(self):
        run_view(self.store, "h")
        for row in self.rows:
            row["loaded"] = not row.get("erased")
        done["load"] += 1

    @precondition(lambda self: self.undoable)
    @rule(back=st.integers(1, 3))
    def undo(self, back):
        chosen = self.undoable[-back:]
        standing = [each.cycle for each in cycles(self.store, "d") if not each.undone]
        try:
            undo(self.store, "d", to=standing[-len(chosen)], yes=True)
        except RefusedError:
            assert chosen[0][0] + WINDOW <= self.latest_now
            return
        assert self.clock.now < chosen[0][0] + WINDOW
        del self.undoable[-back:]
        for row in self.rows:
            row["tier"] = DELETED if row.get("gone") else chosen[0][1].get(row["v"], 0)
        assert lp.activate(self.store, "d", yes=True)
        done["undo"] += 1

    @precondition(lambda self: self.rows)
    @rule(back=st.integers(1, 4))
    def retract(self, back):
        batch = sorted({row["batch"] for row in self.rows})[-back:][0]
        rows = [row for row in self.rows if row["batch"] == batch]
        try:
            retract(self.store, "d", batch, yes=True)
        except RefusedError as refusal:
            # A history cannot subtract a minimum from rows that it alone still knows of.
            needs_lost_rows = "load view" in str(refusal) and self.in_tier(DELETED)
            assert any(row["tier"] for row in rows) or needs_lost_rows
            return
        assert not any(row["tier"] for row in rows)
        self.rows = [row for row in self.rows if row["batch"] != batch]
        done["retract"] += 1

    @rule(key=st.sampled_from(["a", None, "any"]), days=st.integers(1, 3))
    def erase(self, key, days):
        start = oracle.bucket(self.some_time(), "1 day", self.zone)
        end = oracle.bucket(start + timedelta(days=days, hours=3), "1 day", self.zone)
        where = {"a": "k = 'a'", None: "k IS NULL", "any": None}[key]
        chosen = [row for row in self.rows if start <= row["t"] < end and key in (row["k"], "any")]
        erased = erase(self.store, "d", where=where, start=start, end=end, yes=True)
        assert erased.rows == sum(row["tier"] != DELETED for row in chosen)
        for row in chosen:
            row.update(tier=DELETED, gone=True, erased=True, loaded=False)
        done["erase"] += 1

    @precondition(lambda self: self.in_tier(2) and self.in_tier(0))
    @rule()
    def archive(self):
        lp.deactivate(self.store, "d")
        name = unassign(self.store, "d", archive=True, yes=True).archive
        self.check(lp.sql(self.store, name, "FROM archive"), self.in_tier(0, 1, 2), GRAINS[2])
        for row in self.rows:
            row.update(tier=DELETED, gone=True)
        self.undoable.clear()
        self.define()
        done["archive"] += 1

    @rule()
    def fail_and_restart(self):
        """The segments vanish for a while, and the process is a new one afterwards."""
        cutoff = oracle.bucket(self.clock.now - timedelta(hours=self.ages[0]), GRAINS[1], self.zone)
        if any(row["t"] < cutoff for row in self.in_tier(0)):
            collected = self.store.folder_of("d") / "collected"
            away = collected.rename(self.folder / "away")
            with pytest.raises(RuleError, match="missing"):
                lp.run(self.store, "d")
            away.rename(collected)
            self.store = lp.Store(self.store.home, clock=self.clock)
            assert lp.restart(self.store, "d", 1)
            done["restart"] += 1

    def check(self, found, rows, grain):
        expected = oracle.aggregate(rows, grain, RESULTS, ["k"], self.zone, split_weeks=False)
        oracle.assert_rows(found, expected, ["k"])

    @invariant()
    def every_row_is_where_it_belongs(self):
        [verdict] = verify(self.store, "d")
        assert (verdict.accepted, verdict.deleted) == (len(self.rows), len(self.in_tier(DELETED)))
        collected = lp.sql(self.store, "d", "SELECT t, k, v FROM collected").rows()
        assert Counter(collected) == Counter((row["t"], row["k"], row["v"]) for row in self.in_tier(0))
        places = [*(f"SELECT '{tier}' AS scope, * FROM rule_{tier}" for tier in GRAINS), "FROM history_h"]
        found = lp.sql(self.store, "d", " UNION ALL BY NAME ".join(places))
        for place, grain in (GRAINS | SCOPES).items():
            rows = self.in_tier(place) if place in GRAINS else [row for row in self.rows if row["loaded"]]
            self.check(found.filter(scope=str(place)), rows, grain)


def test_the_store_agrees_with_a_list_of_rows():
    size = {"max_examples": 25, "stateful_step_count": 25} if LONG else {"max_examples": 2, "stateful_step_count": 12}
    done.clear()
    run_state_machine_as_test(Lifecycle, settings=settings(**size))
    tally("model, by Hypothesis", steps=done.total(), **done)


def test_undo_after_erasures_and_retractions():
    """Hypothesis seldom strings these together, and their bookkeeping is the most delicate."""
    machine, chance = Lifecycle(), random.Random(SEED)
    done.clear()
    machine.create("America/New_York", SEED)
    for _ in range(40 if LONG else 2):
        for _ in range(chance.randint(1, 3)):
            machine.collect(2)
            machine.cycle(chance.choice([0, 2, 7]))
        machine.load()
        machine.erase(chance.choice(["a", None, "any"]), chance.randint(1, 3))
        machine.undo(chance.randint(1, 3))
        machine.retract(chance.randint(1, 4))
        machine.every_row_is_where_it_belongs()
    machine.teardown()
    tally("model, on a walk", steps=done.total(), **done)
