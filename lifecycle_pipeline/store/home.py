"""A store: a folder with a catalog, and a folder for each dataset."""

import getpass
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lifecycle_pipeline.model.errors import DamageError, NotFoundError, RefusedError
from lifecycle_pipeline.model.instants import to_instant
from lifecycle_pipeline.store.files import make_folder, sync_folder

FORMAT_VERSION = 1
CATALOG = "catalog.sqlite"
_BUSY_SECONDS = 3600


def default_home() -> Path:
    return Path(os.environ.get("LIFECYCLE_HOME") or "lifecycle_data")


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user without a name
        return f"uid {os.getuid()}"


class _ThreadsConnection:
    """Closed when its thread ends. A bare connection would wait for the garbage collector."""

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self.connection.close).atexit = False
        self.connection.row_factory = sqlite3.Row
        self.connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")


class Store:
    """Opens the store at `home` (default: $LIFECYCLE_HOME, or ./lifecycle_data). Threads may share one.

    `who` is named in the log, and `notify` is told of waits and of progress on long work.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        *,
        create: bool = False,
        who: str | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.home = Path(home or default_home()).expanduser().resolve()
        if "?" in str(self.home):
            problem = f"{self.home} has a '?' in it, which DuckDB reads as the start of options."
            raise RefusedError(problem, "Choose another folder.")
        self.who = who or _login_name()
        self.clock = clock
        self.notify = notify
        self._local = threading.local()
        if create:
            make_folder(self.home)
            # It holds password hashes. Opening it while this process has it open would drop SQLite's locks.
            if not (self.home / CATALOG).exists():
                (self.home / CATALOG).touch(0o660)
        elif not (self.home / CATALOG).is_file():
            raise NotFoundError(
                f"There is no store at {self.home}.",
                "Create one with 'lifecycle apply FILE.yaml', or point LIFECYCLE_HOME at yours.",
            )
        self._check_version()

    def now(self) -> int:
        return to_instant(self.clock())

    def folder_of(self, dataset: str) -> Path:
        return self.home / "datasets" / dataset

    @property
    def catalog(self) -> sqlite3.Connection:
        if not hasattr(self._local, "own"):
            self._local.own = _ThreadsConnection(self.home / CATALOG)
        catalog: sqlite3.Connection = self._local.own.connection
        return catalog

    def rows(self, sql: str, *parameters: Any) -> Sequence[sqlite3.Row]:
        return self.catalog.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        found = self.rows(sql, *parameters)
        return found[0][0] if found else None

    def execute(self, sql: str, *parameters: Any) -> int:
        """Returns the id of the row inserted, if any."""
        return self.catalog.execute(sql, parameters).lastrowid or 0

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        """One view of the catalog, and all or none of the changes. Inside another, it joins that one."""
        if self.catalog.in_transaction:
            yield
            return
        self.catalog.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
        with self.catalog:
            yield

    def _check_version(self) -> None:
        try:
            version = self.value("PRAGMA user_version")
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise DamageError(f"{self.home / CATALOG} cannot be read: {error}.", "Restore it from a backup.") from None
        if version > FORMAT_VERSION:
            raise RefusedError(
                f"The store at {self.home} has format {version}, and this release reads up to {FORMAT_VERSION}.",
                "Upgrade lifecycle_pipeline.",
            )
        if version == 0:
            self._create_tables()

    def _create_tables(self) -> None:
        from lifecycle_pipeline.store.locks import Lock

        with Lock(self, "store", "setup").exclusive("setting up the store"):
            if self.value("PRAGMA user_version") == 0:
                schema = "\n".join(path.read_text() for path in sorted(Path(__file__).with_name("schema").iterdir()))
                self.catalog.executescript(
                    f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )
                sync_folder(self.home)
