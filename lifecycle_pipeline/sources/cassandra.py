"""The rows of a Cassandra table, by its first clustering column."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError, model_validator

from lifecycle_pipeline.model.base import Frozen, InvalidAt
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.http import microseconds_of
from lifecycle_pipeline.sources.names import Names
from lifecycle_pipeline.sources.scanned import ScannedSource
from lifecycle_pipeline.sources.secrets import Options

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.scanning import ScannedTable

Consistency = Literal["LOCAL_QUORUM", "QUORUM", "ALL", "LOCAL_ONE", "ONE"]


class Connection(Frozen):
    """What `options` may hold."""

    username: Annotated[str | None, Field(validation_alias=AliasChoices("username", "user"))] = None
    password: str = ""
    port: Annotated[int, Field(ge=1, le=65535)] = 9042
    datacenter: str = ""
    # One replica alone may lack a row until the scans have moved past it.
    consistency: Annotated[Consistency, BeforeValidator(lambda level: str(level).upper())] = "LOCAL_QUORUM"
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 30


def _lateness(written: Any) -> Any:
    if type(written) is not int or written < 0:
        microseconds_of(str(written))
    return written


class CassandraSource(ScannedSource):
    hosts: Names
    table: str
    cursor: str
    lateness: Annotated[int | str, BeforeValidator(_lateness)] = "1 hour"
    options: Options = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if "." not in self.table:
            raise InvalidAt("give it with its keyspace, as in plant.readings", "table")
        try:
            Connection.model_validate({key: value for key, value in self.options.items() if "${" not in str(value)})
        except ValidationError as error:
            fault, known = error.errors()[0], ", ".join(Connection.model_fields)
            problem = f"the options are {known}" if fault["type"] == "extra_forbidden" else fault["msg"]
            raise InvalidAt(problem, "options", fault["loc"][0]) from None
        return self

    @property
    def identity(self) -> str:
        return f"{self.table} by {self.cursor} at cassandra {','.join(sorted(self.hosts))}"

    @property
    def label(self) -> str:
        return self.name or f"{self.table} at {self.hosts[0]}"

    def _table(self) -> "ScannedTable":
        with needing_extra("cassandra"):
            from lifecycle_pipeline.sources.cassandra_table import CassandraTable

        return CassandraTable(self, self._definition, self._now)
