"""What `keep_raw` should have of the model's rows. It shares no code with the product."""

from collections import Counter
from datetime import timedelta

import polars as pl

_AGE = timedelta(hours=130)
_COLUMNS = ["t", "k", "v", "w"]


def entries(folder):
    return {
        "even": {"where": "v % 2 = 0", "for": "130 hours"},
        "case": {"where": "k = 'b' AND v % 5 = 0", "hold": True},
        "cold": {"to": str(folder)},
    }


def is_held(row):
    return row.values["k"] == "b" and row.values["v"] % 5 == 0


def check_kept(model, found, folder, latest_now, cleaned_at):
    """`found` has the kept tables, each with its name as `scope`. Clean-up has just run if there is a `cleaned_at`."""

    def listed(rows):
        return Counter(tuple(map(row.values.get, _COLUMNS)) for row in rows)

    left = [row for row in model.rows if row.tier and not row.is_erased_by_key]
    exported = Counter(row for file in folder.glob("*") for row in pl.read_parquet(file, columns=_COLUMNS).rows())
    assert exported == listed(left)
    assert Counter(found.filter(scope="case")[_COLUMNS].rows()) == listed(filter(is_held, left))
    even = [row for row in left if row.values["v"] % 2 == 0]
    surely = listed(row for row in even if row.time >= latest_now - _AGE)
    possibly = listed(row for row in even if not cleaned_at or row.time >= cleaned_at - _AGE)
    assert surely <= Counter(found.filter(scope="even")[_COLUMNS].rows()) <= possibly
