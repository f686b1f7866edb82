"""One step from each format to the next. A store takes them when it is first opened, whole or not at all.

A step is written against the format that it reads. It leans on no default of today's code, as those change.
"""

import fcntl
import json
from contextlib import suppress

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.store.disk import drawing_on_reserve, if_writable, keep_reserve
from lifecycle_pipeline.store.home import FORMAT_VERSION, Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.migrations import format_2
from lifecycle_pipeline.store.paths import database_path

# By the format that they read: the step, and that format's column for a commit that the catalog may lack.
_STEPS = {1: (format_2.migrate, "committing")}


def migrate(store: Store) -> None:
    """On a disk that takes no write, a copy of the catalog is migrated in memory, and can only be read."""
    with if_writable():
        drawing_on_reserve(store.home, lambda: _take_steps(store))
        keep_reserve(store.home)
        return
    with store.catalog_in_memory():
        _take_steps(store)


def _take_steps(store: Store) -> None:
    while True:
        with store.transaction():
            if (version := store.value("PRAGMA user_version")) >= FORMAT_VERSION:
                return
            step, pending = _STEPS[version]
            if not (names := store.column(f"SELECT name FROM datasets WHERE {pending}")):
                step(store)
                store.execute(f"PRAGMA user_version = {version + 1}")
        for name in names:
            _replay(store, name, version, pending)


def _replay(store: Store, name: str, version: int, pending: str) -> None:
    """A commit's statements are written for the format that it was made in."""
    from lifecycle_pipeline.store.tables.connections import connect
    from lifecycle_pipeline.store.tables.database import READ_ONLY, attach, last_commit_in

    with Lock(store, name, "database").shared(), connect() as connection:
        commit, statements = 0, "[]"
        if (path := database_path(store, name)).exists():
            # A damaged file must not keep the other datasets shut. One that another program holds is waited for.
            with path.open("rb") as file, suppress(DamageError):
                fcntl.lockf(file, fcntl.LOCK_SH)
                attach(connection, path, READ_ONLY)
                commit, statements = last_commit_in(connection)
        with store.transaction():
            if store.value("PRAGMA user_version") != version:
                return
            if store.value("SELECT last_commit FROM datasets WHERE name = ?", name) == commit - 1:
                for statement in json.loads(statements):
                    store.execute(*statement)
                store.execute("UPDATE datasets SET last_commit = ? WHERE name = ?", commit, name)
            store.execute(f"UPDATE datasets SET {pending} = 0 WHERE name = ?", name)
