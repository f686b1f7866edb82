"""What the steps of a model's rows come to. It shares no code with the product."""

from dataclasses import dataclass, field
from datetime import timedelta

from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.soak.model import DELETED, LONG_AGO, SCOPES, Model

FIELD = {"type": "integer", "operations": list(oracle.STEP_OPERATIONS), "max_gap": "50 hours"}
MAX_GAP = timedelta(hours=50)


@dataclass
class StepModel(Model):
    """Its rows have the counter `c`."""

    carried: list = field(default_factory=list)  # each series' last deleted row
    cut: object = LONG_AGO
    before_cycles: list = field(default_factory=list)
    # The days and series in which a late row may lie among summarised ones.
    doubted: set = field(default_factory=set)

    def cycle(self, now):
        held, before = self.in_tier(0, 1, 2), (self.carried, self.cut)
        self._note_late_rows()
        if any(taken := super().cycle(now)):
            self.before_cycles.append(before)
        if deleted := [row for row in held if row.tier == DELETED]:
            values = sorted((row for row in self.carried + deleted if row.values["c"] is not None), key=_order)
            self.carried, self.cut = (
                list({row.values["k"]: row for row in values}.values()),
                max(self.cut, self.cutoff(2, now)),
            )
        return taken

    def undo(self, back):
        self.carried, self.cut = self.before_cycles[-back:][0]
        del self.before_cycles[-back:]
        super().undo(back)

    def archive(self):
        self.carried, self.cut = [], LONG_AGO
        super().archive()

    def _group(self, row):
        return oracle.bucket(row.time, "1 day", self.zone), row.values["k"]

    def _note_late_rows(self):
        for row in self.in_tier(0):
            for tier, grain in ((1, "1 hour"), (2, "1 day")):
                own = oracle.bucket(row.time, grain, self.zone)
                aged = (each for each in self.in_tier(tier) if each.values["k"] == row.values["k"])
                times = [each.time for each in aged if oracle.bucket(each.time, grain, self.zone) == own]
                # Late rows of one hour become one summary before they meet that of their day.
                is_one_hour = (
                    tier == 2 and len({oracle.bucket(each, "1 hour", self.zone) for each in (row.time, *times)}) == 1
                )
                if times and (min(times) <= row.time <= max(times) or is_one_hour):
                    self.doubted.add(self._group(row))

    def _walked(self, rows, grain, **how):
        values = [row.values for row in rows]
        return oracle.walk(values, "c", grain, ["k"], zone=self.zone, split_weeks=False, max_gap=MAX_GAP, **how)

    def check_days(self, found):
        """Of a query by day. Returns how many have a value."""
        self._note_late_rows()
        rows = self.in_tier(0, 1, 2) + [row for row in self.carried if not row.is_erased_by_key]
        # A cut is known only for as long as some value is carried over it.
        walked = self._walked(rows, "1 day", since=self.cut)
        found = found.filter(found["t"] >= self.cut)
        assert walked.keys() <= set(found.select("t", "k").rows())
        return _compare(found, walked, lambda group: group in self.doubted)

    def check_history(self, found):
        view = self.view
        whole = [scope for scope in SCOPES if view.may_miss_until[scope] == LONG_AGO]
        for scope in whole:
            _compare(found.filter(scope=scope), self._walked(view.loaded, SCOPES[scope]), lambda group: True)


def _order(row):
    return row.time, row.values["c"]


def _compare(found, walked, may_be_missing):
    for row in found.to_dicts():
        expected = walked.get(group := (row["t"], row["k"]), {})
        for operation in oracle.STEP_OPERATIONS:
            value = row[f"c_{operation}"]
            is_excused = value is None and may_be_missing(group)
            assert is_excused or oracle.same(value, expected.get(operation)), (group, operation, value, expected)
    return found["c_INCREASE"].count()
