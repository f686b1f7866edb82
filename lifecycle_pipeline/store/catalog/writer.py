"""Changes to the catalog, made at once or kept for a commit."""

from dataclasses import dataclass, field
from typing import Any

from lifecycle_pipeline.store.home import Store


@dataclass
class Deferred:
    """Keeps statements, to be run when a commit has happened. Their parameters must suit JSON."""

    store: Store
    statements: list[tuple[Any, ...]] = field(default_factory=list)

    def execute(self, sql: str, *parameters: Any) -> int:
        self.statements.append((sql, *parameters))
        return 0


Writer = Store | Deferred


def store_of(writer: Writer) -> Store:
    return writer.store if isinstance(writer, Deferred) else writer


def insert(writer: Writer, table: str, on_conflict: str = "ABORT", /, **values: Any) -> int:
    """Returns the new row's id."""
    marks = ", ".join("?" * len(values))
    return writer.execute(
        f"INSERT OR {on_conflict} INTO {table} ({', '.join(values)}) VALUES ({marks})", *values.values()
    )


def upsert(writer: Writer, table: str, identity: dict[str, Any], /, **values: Any) -> None:
    row, changes = identity | values, ", ".join(f"{name} = excluded.{name}" for name in values)
    columns, marks = ", ".join(row), ", ".join("?" * len(row))
    writer.execute(
        f"INSERT INTO {table} ({columns}) VALUES ({marks}) ON CONFLICT DO UPDATE SET {changes}", *row.values()
    )
