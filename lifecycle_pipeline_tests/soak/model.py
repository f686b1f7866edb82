"""What a store should hold, as plain lists of rows. It shares no code with the product."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from lifecycle_pipeline_tests import oracle

GRAINS = {1: "1 hour", 2: "1 day"}
SCOPES = {"hour": "1 hour", "day": "1 day", "week": "1 week"}
DELETED = 3
KEEP_HOURS = timedelta(hours=72)
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(eq=False)
class Row:
    values: dict
    batch: int
    tier: int = 0
    has_key: bool = True  # where it is now, its key `k` is still known
    is_read: bool = False  # by the view
    # Erased from every place, or from those that know its key.
    is_gone: bool = False
    is_erased_by_key: bool = False
    is_erased: bool = False  # while a tier held it
    is_resent: bool = False  # by a later batch, so it outlasts the retraction of its own
    origin: "Row | None" = None  # of a history's copy

    @property
    def time(self):
        return self.values["t"]

    def shown(self):
        return self.values if self.has_key else self.values | {"k": None}


@dataclass
class View:
    fields: list | None = None
    is_filtered: bool = False  # by `k = $wanted`
    keeps_few_hours: bool = False
    drains: bool = False
    loaded: list = field(default_factory=list)  # a copy of each row, as it was loaded
    lacks: list = field(default_factory=list)  # the rows that had been deleted before it was added
    has_all_fields: bool = True  # and always had
    # By scope: buckets that start earlier may be missing. Those that are there must be whole.
    may_miss_until: dict = field(default_factory=lambda: dict.fromkeys(SCOPES, LONG_AGO))
    wanted: set = field(default_factory=set)  # the filter of each run
    # It holds rows that it cannot tell apart, so it may refuse to give up a batch.
    is_in_doubt: bool = False

    @property
    def has_key(self):
        return self.fields is None or "k" in self.fields

    def copy(self):
        return replace(self, loaded=[*self.loaded], may_miss_until={**self.may_miss_until}, wanted={*self.wanted})


@dataclass
class Model:
    zone: str
    ages: tuple | None  # in hours; None for an orphan
    drop_key_at: int | None = None
    rows: list = field(default_factory=list)
    replaced: int = 0
    undoable: list = field(default_factory=list)  # each cycle's time, and where each row was before
    keys_lost_until: datetime = LONG_AGO
    deleted_until: datetime = LONG_AGO
    view: View | None = None

    def in_tier(self, *tiers):
        return [row for row in self.rows if row.tier in tiers]

    def cutoff(self, source, now):
        return oracle.bucket(now - timedelta(hours=self.ages[source]), GRAINS[min(source + 1, 2)], self.zone)

    def day_after(self, time, days=1):
        start = oracle.bucket(time, "1 day", self.zone)
        return oracle.bucket(start + timedelta(days=days, hours=3), "1 day", self.zone)

    def cycle(self, now):
        """Returns how many rows each rule takes."""
        before, taken = {row: (row.tier, row.has_key) for row in self.rows}, []
        for source in range(DELETED):
            taken.append(len(due := [row for row in self.in_tier(source) if row.time < self.cutoff(source, now)]))
            for row in due:
                row.tier += 1
            self._drop_keys()
        self._note_deleted(due)
        if any(taken):
            self.undoable.append((now, before))
        return taken

    def _note_deleted(self, rows):
        self.deleted_until = max([self.deleted_until, *(self.day_after(row.time) for row in rows)])

    def _drop_keys(self):
        for row in self.in_tier(*range(self.drop_key_at or DELETED, DELETED)):
            row.has_key, self.keys_lost_until = False, max(self.keys_lost_until, self.day_after(row.time))

    def change(self, ages, drop_key_at):
        if (drop_key_at or DELETED) < (self.drop_key_at or DELETED):
            self.undoable.clear()
        self.ages, self.drop_key_at = ages, drop_key_at
        self._drop_keys()

    def undo(self, back):
        before = self.undoable[-back:][0][1]
        del self.undoable[-back:]
        for row in self.rows:
            row.tier, row.has_key = before.get(row, (0, True))
            if row.is_gone or (row.is_erased_by_key and row.has_key):
                row.tier, row.is_erased = DELETED, True

    def add_view(self, view, wanted, now):
        """And loads it, from the tiers as they are."""
        self.view = view
        view.has_all_fields = view.fields is None
        view.is_in_doubt = bool(self.in_tier(DELETED)) or self.keys_lost_until > LONG_AGO
        view.may_miss_until["hour"] = max((self.day_after(row.time) for row in self.in_tier(2)), default=LONG_AGO)
        for scope in SCOPES if view.is_filtered else ():
            view.may_miss_until[scope] = max(view.may_miss_until[scope], self.keys_lost_until)
        view.lacks = [Row(row.values, row.batch, has_key=False) for row in self.in_tier(DELETED) if not row.is_erased]
        for scope in SCOPES if self.deleted_until > LONG_AGO else ():
            view.may_miss_until[scope] = max(view.may_miss_until[scope], self.deleted_until)
        for row in self.rows:
            row.is_read = row.tier != 0
        self._take(self.in_tier(1, 2), wanted, as_raw=False)
        self.load(wanted, now)

    def change_view(self, **settings):
        view, had_key = self.view, self.view.has_key
        vars(view).update(settings)
        view.has_all_fields &= view.fields is None
        view.is_in_doubt |= view.has_key and not had_key
        if not view.has_key:
            view.loaded = [replace(copy, has_key=False) for copy in view.loaded]

    def unread(self):
        return [row for row in self.rows if not (row.is_read or row.is_erased_by_key)]

    def load(self, wanted, now):
        """Returns how many rows it reads, and how many of them pass."""
        view, unread = self.view, self.unread()
        for copy in view.loaded:
            copy.values = copy.origin.values
        passed = self._take(unread, wanted, as_raw=True)
        self._note_deleted(self.in_tier(0) * view.drains)
        for row in self.rows:
            row.is_read = True
            row.tier = DELETED if view.drains else row.tier
        if view.keeps_few_hours:
            view.may_miss_until["hour"] = max(view.may_miss_until["hour"], now - KEEP_HOURS)
        return len(unread), passed

    def _take(self, rows, wanted, as_raw):
        view = self.view
        view.wanted.add(wanted if view.is_filtered else None)
        passing = [row for row in rows if not view.is_filtered or row.values["k"] == wanted]
        view.loaded += [
            Row(row.values, row.batch, has_key=view.has_key and (as_raw or row.has_key), origin=row) for row in passing
        ]
        return len(passing)

    def retract(self, batch):
        gone = {row for row in self.rows if row.batch == batch and not row.is_resent}
        self.rows = [row for row in self.rows if row not in gone]
        self.view.loaded = [copy for copy in self.view.loaded if copy.origin not in gone]
        for row in self.rows:
            row.batch = None if row.batch == batch else row.batch

    def may_repeat(self, values):
        """Whether a sample could be taken for one that was accepted: otherwise it is certainly new."""
        time, key = values["t"], values["k"]
        if any((row.time, row.values["k"]) == (time, key) for row in self.in_tier(0)) or time < self.deleted_until:
            return True
        for tier, grain in GRAINS.items():
            bucket = oracle.bucket(time, grain, self.zone)
            alike = (
                row for row in self.in_tier(tier) if row.values["k"] == key or not row.has_key or not row.values["k"]
            )
            times = [row.time for row in alike if oracle.bucket(row.time, grain, self.zone) == bucket]
            if times and min(times) <= time <= max(times):
                return True
        # A view's finest scope may be its weeks.
        return time < self.deleted_until + timedelta(days=7) and self.deleted_until > LONG_AGO

    def may_refuse_to_unload(self):
        """A history cannot subtract a minimum from rows that it alone still knows of."""
        cannot_tell = len(self.view.wanted) > 1 or self.keys_lost_until > LONG_AGO or self.view.has_key is False
        return self.view.is_in_doubt or bool(self.in_tier(DELETED)) or (cannot_tell and bool(self.in_tier(1, 2)))

    def erase(self, key, start, end):
        """`key` is a value, None for a missing one, or 'any'. Returns how many rows leave the tiers."""

        def is_meant(row):
            return start <= row.time < end and key in (row.values["k"], "any")

        held = len(self.in_tier(0, 1, 2))
        for row in filter(is_meant, self.rows):
            row.is_erased_by_key, row.is_gone = True, row.is_gone or key == "any"
            row.is_erased |= row.tier != DELETED and (row.has_key or key == "any")
            row.tier = DELETED if row.has_key or key == "any" else row.tier
        view = self.view
        view.loaded = [copy for copy in view.loaded if not (is_meant(copy) and (copy.has_key or key == "any"))]
        view.is_in_doubt |= key != "any" and (not view.has_key or self.keys_lost_until > LONG_AGO)
        return held - len(self.in_tier(0, 1, 2))

    def archive(self):
        self._note_deleted(self.in_tier(0, 1, 2))
        for row in self.rows:
            row.tier, row.is_gone = DELETED, True
        self.undoable.clear()
