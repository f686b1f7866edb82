"""A store: a folder with a catalog, and a folder for each dataset."""

import getpass
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from lifecycle_pipeline.model.advice import Action, Advice, Interface, spelled
from lifecycle_pipeline.model.errors import DamageError, NotFoundError, RefusedError
from lifecycle_pipeline.model.instants import to_instant
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.store.catalog_file import Catalog, copy_in_memory, opening, turn_to_write, unshared
from lifecycle_pipeline.store.disk import if_writable, keep_reserve, scratch_file
from lifecycle_pipeline.store.files import make_folder, sync_folder

FORMAT_VERSION = 2
CATALOG = "catalog.sqlite"


def default_home() -> Path:
    return expanded(os.environ.get("LIFECYCLE_HOME") or "lifecycle_data")


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user without a name
        return f"uid {os.getuid()}"


class _ThreadsCatalog:
    """Closed when its thread ends. A bare connection would wait for the garbage collector."""

    def __init__(self, path: Path) -> None:
        self.connection = Catalog(path)
        # At exit, other threads may still be using theirs.
        weakref.finalize(self, self.connection.close).atexit = threading.current_thread() is threading.main_thread()


class _Connections(threading.local):
    own: _ThreadsCatalog | None = None
    # For one reading, on a disk that takes no write.
    unshared: sqlite3.Connection | None = None
    in_memory: sqlite3.Connection | None = None

    @property
    def current(self) -> sqlite3.Connection | None:
        return self.in_memory or (self.own.connection if self.own and self.own.connection.is_open else self.unshared)


class Store:
    """Opens the store at `home` (default: $LIFECYCLE_HOME, or ./lifecycle_data). Threads may share one.

    `who` is named in the log, and `notify` is told of waits and of progress on long work. Advice is spelled
    for the `interface`.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        *,
        create: bool = False,
        who: str | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        notify: Callable[[str], None] = lambda message: None,
        interface: Interface = "python",
    ) -> None:
        self.home = expanded(home or default_home()).resolve()
        if "?" in str(self.home):
            problem = f"{self.home} has a '?' in it, which DuckDB reads as the start of options."
            raise RefusedError(problem, "Choose another folder.")
        self.who = who or _login_name()
        self.clock = clock
        self.notify = notify
        self.interface = interface
        # By a dataset's id: where its data.duckdb is read from, if it could not be migrated on its own disk.
        self.migrated_copies: dict[int, Path] = {}
        self._in_memory: sqlite3.Connection | None = None
        self._path = self.home / CATALOG
        self._connections = _Connections()
        if create:
            make_folder(self.home)
            if not self._path.exists():
                self._path.touch(0o660)  # it holds password hashes
        elif not self._path.is_file():
            raise NotFoundError(
                f"There is no store at {self.home}.",
                ("Create one with ", Action("apply", definitions="FILE.yaml"), ", or point LIFECYCLE_HOME at yours."),
            )
        self._check_version()

    def now(self) -> int:
        return to_instant(self.clock())

    def folder_of(self, dataset: str) -> Path:
        return self.home / "datasets" / dataset

    def spelled(self, advice: Advice) -> str:
        return spelled(advice, self.interface)

    def scratch_file(self) -> IO[bytes]:
        return scratch_file(self.home)

    def _current(self) -> sqlite3.Connection | None:
        if self._in_memory and not self._connections.in_memory:
            self._connections.in_memory = copy_in_memory(self._in_memory, read_only=True)
        return self._connections.current

    @contextmanager
    def catalog_in_memory(self) -> Iterator[None]:
        """Inside the block, changes go to a copy. Afterwards this object reads that copy, and takes no change."""
        with self._readable() as catalog:
            self._connections.in_memory = copy = copy_in_memory(catalog)
        yield
        self._in_memory, self._connections.in_memory = copy, None

    @property
    def catalog(self) -> sqlite3.Connection:
        """This thread's connection. Use it within a `transaction`."""
        if connection := self._current():
            return connection
        with opening(self._path):
            self._connections.own = _ThreadsCatalog(self._path)
        return self._connections.own.connection

    @contextmanager
    def _readable(self) -> Iterator[sqlite3.Connection]:
        connections = self._connections
        if not self._current():
            with opening(self._path):
                with if_writable():
                    connections.own = _ThreadsCatalog(self._path)
                if not connections.current:
                    try:
                        with unshared(self._path) as connections.unshared:
                            yield self.catalog
                    finally:
                        connections.unshared = None
                    return
        yield self.catalog

    def rows(self, sql: str, *parameters: Any) -> Sequence[sqlite3.Row]:
        with self._readable() as catalog:
            return catalog.execute(sql, parameters).fetchall()

    def column(self, sql: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *parameters)]

    def mapping(self, sql: str, *parameters: Any) -> dict[Any, Any]:
        return {row[0]: row[1] for row in self.rows(sql, *parameters)}

    def value(self, sql: str, *parameters: Any) -> Any:
        found = self.rows(sql, *parameters)
        return found[0][0] if found else None

    def execute(self, sql: str, *parameters: Any) -> int:
        """Returns the id of the row inserted, if any."""
        catalog = self.catalog
        with nullcontext() if catalog.in_transaction else turn_to_write(self._path):
            return catalog.execute(sql, parameters).lastrowid or 0

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        """One view of the catalog, and all or none of the changes. Inside another, it joins that one."""
        with self._readable() if read_only else nullcontext(self.catalog) as catalog:
            if catalog.in_transaction:
                yield
                return
            with nullcontext() if read_only else turn_to_write(self._path), catalog:
                catalog.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
                yield

    def empty_log(self) -> None:
        """Of the catalog. Writers wait while it tries, so it outlasts a long reader in many short tries."""
        catalog, patience = self.catalog, self.value("PRAGMA busy_timeout")
        catalog.execute("PRAGMA busy_timeout = 50")
        try:
            while True:
                with turn_to_write(self._path):
                    if not self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                        return
                time.sleep(0.2)
        finally:
            catalog.execute(f"PRAGMA busy_timeout = {patience}")

    def _check_version(self) -> None:
        try:
            version = self.value("PRAGMA user_version")
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise DamageError(f"{self._path} cannot be read: {error}.", "Restore it from a backup.") from None
        if version > FORMAT_VERSION:
            raise RefusedError(
                f"The store at {self.home} has format {version}, and this release reads up to {FORMAT_VERSION}.",
                "Upgrade lifecycle_pipeline.",
            )
        if version == 0:
            self._create_tables()
        elif version < FORMAT_VERSION:
            from lifecycle_pipeline.store.migrations import migrate

            migrate(self)

    def _create_tables(self) -> None:
        catalog = self.catalog
        with turn_to_write(self._path):
            if self.value("PRAGMA user_version") == 0:
                schema = "\n".join(
                    path.read_text() for path in sorted(Path(__file__).parent.glob("catalog/schema/*.sql"))
                )
                catalog.executescript(f"BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")
                sync_folder(self.home)
                keep_reserve(self.home)
