"""Living a story in a folder. Tests interrupt it, and compare what they see with a run that nothing interrupted."""

import json
import os
import pickle
import shutil
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.users import users
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline_tests.soak.stories import STORIES
from lifecycle_pipeline_tests.soak.stories.steps import SOURCE_VARIABLE, Midway
from lifecycle_pipeline_tests.support import Clock, at

# So that even these few segments are merged.
_CROWD = {"lifecycle_pipeline.store.maintenance.compaction._CROWD": 2}


@dataclass
class Life:
    name: str
    world: Path  # a folder with the store, the files that it collects, and all that it writes
    addresses: list  # of the source, at each stage of its growth
    states: list = field(default_factory=list)  # what is seen before each step, and at the end

    @property
    def steps(self):
        return STORIES[self.name].steps

    def begin(self):
        shutil.rmtree(self.world, ignore_errors=True)
        (self.world / "in").mkdir(parents=True)
        for name, rows in STORIES[self.name].files.items():
            (path := self.world / "in" / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            os.utime(path, (1e9, 1e9))

    @contextmanager
    def opened(self, number):
        """The store, at the time of that step."""
        now = at("04-21") + timedelta(hours=sum(step.hours for step in self.steps[: number + 1]))
        store = lp.Store(self.world / "store", create=True, clock=Clock(now))
        with closing(store.catalog), ExitStack() as patches:
            for name, value in (_CROWD | STORIES[self.name].sizes).items():
                patches.enter_context(patch(name, value))
            if self.addresses:
                address = self.addresses[self.steps[number].stage]
                patches.enter_context(patch.dict(os.environ, {SOURCE_VARIABLE: address}))
            yield store

    def take(self, number):
        with self.opened(number) as store:
            self.steps[number].act(store)

    def observe(self, number):
        """All that users can see, after verify has found the law to hold."""
        with self.opened(number) as store:
            lp.verify(store)
            datasets = {each.dataset.name: _contents(store, each) for each in lp.status(store)}
            return {
                "held": sum(each["held"] for each in datasets.values()),
                "datasets": datasets,
                "definitions": lp.export(store).replace(str(self.world), ""),
                "paused": [each.state == "paused" for each in lp.source_status(store)],
                "users": [(user.name, user.role) for user in users(store)],
                "copies": [name for name in ("backup", "restored") if (self.world / name / "catalog.sqlite").exists()],
                "published": _published(self.world / "by_hand"),
            }

    def run_whole(self):
        self.begin()
        self.states = [self.observe(0)]
        for number, step in enumerate(self.steps):
            self.take(number)
            self.states.append(self.observe(number))
            assert self.states[-1]["held"] == (self.states[-2]["held"] if step.held is None else step.held), step.name
            self._check_outcome(number)

    def check_interrupted(self, number):
        """Nothing acknowledged is missing or doubled. Returns whether the step has taken full effect."""
        step, seen, (before, after) = self.steps[number], self.observe(number), self.states[number : number + 2]
        if step.midway is Midway.NOTHING:
            assert seen in (before, after), step.name
        elif step.midway is Midway.SAME_ROWS:
            assert seen["held"] in (before["held"], after["held"]), step.name
        else:
            surely, possibly = before["held"] & after["held"], before["held"] | after["held"]
            assert seen["held"] & surely == surely and seen["held"] | possibly == possibly, step.name
        for name, rows in seen["published"].items():
            assert rows in (before["published"].get(name), after["published"].get(name)), step.name
        assert all(_published(self.world / "out").values()), step.name
        if seen == after:
            self._check_outcome(number)
        return step.midway is Midway.NOTHING and before != seen == after

    def finish_interrupted(self, number, *, blindly=False):
        """Doing the step again, with no repair, gives what the whole run gave. Blindly, no reader has come by first."""
        if blindly and self.steps[number].repeatable:
            with suppress(NotFoundError, RefusedError):  # it was done already
                self.take(number)
        elif self.check_interrupted(number):
            return
        else:
            self.take(number)
        self.check_done(number)

    def check_done(self, number):
        assert self.observe(number) == self.states[number + 1], self.steps[number].name
        self._check_outcome(number)

    def _check_outcome(self, number):
        with self.opened(number) as store:
            self.steps[number].check(store)

    def as_arguments(self, file):
        """For a process that begins with `from_arguments`."""
        file.write_bytes(pickle.dumps(vars(self)))
        return [file]

    @classmethod
    def from_arguments(cls):
        return cls(**pickle.loads(Path(sys.argv[1]).read_bytes()))


def _contents(store, status):
    name, tiers = status.dataset.name, [tier.name for tier in status.tiers]
    tables = [*tiers, "(SELECT text FROM rejected)", *(f"history_{view}" for view in status.dataset.views)]
    tables += [each.name for each in status.kept if not each.entry.to]
    listed = [f"(SELECT histogram(r::VARCHAR)::VARCHAR FROM {table} r)" for table in tables]
    total = " + ".join(f"(SELECT coalesce(sum(v), 0) FROM {tier})" for tier in tiers)
    held, *rows = lp.sql(store, name, f"SELECT ({total})::BIGINT, {', '.join(listed)}").row(0)
    counts = [status.accepted, status.deleted, len(lp.batches(store, name))]
    return {"held": held, "active": status.dataset.active, "counts": counts, "rows": rows}


def _published(folder):
    return {file.name: sorted(map(str, pl.read_parquet(file).rows())) for file in folder.glob("*.parquet")}


if __name__ == "__main__":
    life = Life.from_arguments()
    for index in range(len(life.steps)):
        life.take(index)
        os.write(1, b"acknowledged\n")
