"""Kept rows in a folder or a bucket, as plain Parquet under users' names.

No transaction covers such a place. So a file is listed before it is written, counts from the commit that takes its
rows, and is removed again if that commit never comes or is taken back. All of this is in a changing session.
"""

import json
import os
from collections.abc import Collection, Mapping
from io import BytesIO

import polars as pl

from lifecycle_pipeline.engine.publish_target import target_at
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.exports import Export
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import replay_pending_commit


def prepare_target(store: Store, dataset: Dataset, target: str) -> None:
    """Refuses one that cannot be reached, or that still has rows which are about to be written again."""
    try:
        target_at(target).names()
    except OSError as error:
        raise _unwritable(target, error) from None
    if problems := remove_withdrawn(store, dataset, [target]):
        raise RefusedError(problems[0], "Remove the cause, or the file.")


def write_export(
    store: Store, dataset: Dataset, name: str, target: str, rows: pl.DataFrame, names: Mapping[str, str]
) -> Export:
    """`names` has the name in the file of each of the rows' columns."""
    rows.rename(dict(names)).write_parquet(content := BytesIO(), compression="zstd")
    earliest, latest = time_span(rows, dataset.time)
    file = f"{dataset.name}-{name}-{to_datetime(earliest):%Y%m%dT%H%M%SZ}-{os.urandom(6).hex()}.parquet"
    columns = json.dumps(dict(names))
    export = Export(file, name, None, target, str(store.home), rows.height, columns, earliest, latest)
    catalog.exports.add(store, dataset, export)
    try:
        target_at(target).replace(file, [content.getvalue()])
    except OSError as error:
        raise _unwritable(target, error) from None
    return export


def read_export(export: Export) -> pl.DataFrame:
    """With columns named by field id."""
    ids = {name: field for field, name in json.loads(export.columns).items()}
    return pl.read_parquet(target_at(export.target).read(export.file)).rename(ids)


def _unwritable(target: str, error: OSError) -> RefusedError:
    problem = f"The rows to keep cannot be written to {target}: {error.strerror or error}."
    return RefusedError(problem, "Remove the cause, or change 'to' in keep_raw.")


def remove_withdrawn(store: Store, dataset: Dataset, targets: Collection[str] | None = None) -> list[str]:
    """Returns the problems. Such a file stays listed, and every clean-up tries it again."""
    # The commit of a file that seems withdrawn may have gone through.
    replay_pending_commit(store, dataset.name, wait=True)
    problems: dict[str, str] = {}
    for each in catalog.exports.withdrawn(store, dataset):
        if each.target in problems or (targets is not None and each.target not in targets):
            continue
        place = f"{each.target.rstrip('/')}/{each.file}"
        try:
            if each.home == str(store.home):
                target_at(each.target).remove(each.file)
            else:
                # In the store that this one is a copy of, the file may hold the only copy of its rows.
                warning = f"{place} no longer counts, but the store at {each.home} wrote it, so it is left there."
                catalog.log.add(store, dataset.id, f"{warning} Unless that store is in use, remove it.", "WARNING")
                store.notify(warning)
        except OSError as error:
            problems[each.target] = f"{place} no longer counts, and cannot be removed: {error.strerror or error}."
        else:
            catalog.exports.remove(store, each)
    return list(problems.values())


def remove_or_warn(store: Store, dataset: Dataset) -> None:
    """For work that is complete without it."""
    for problem in remove_withdrawn(store, dataset):
        catalog.log.add(store, dataset.id, warning := f"{problem} The next cycle tries again.", "WARNING")
        store.notify(warning)
