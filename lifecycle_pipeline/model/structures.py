"""Built-in structures, which a dataset takes with `structure: NAME`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.field import NUMBER_TYPES

TIME, DURATION = "TS", "DURATION"
PROMETHEUS, STALE = "PROMETHEUS", "stale"
SHARE = "share (0 to 1)"
_OPERATIONS = {
    "level": ["WAVG"],
    "count": ["SUM"],
    "setting": ["LAST"],
    "sample": ["AVG", "MIN", "MAX", "LAST", "INCREASE"],
}
_SETTING_OPERATIONS = ("FIRST", "LAST", "MIN", "MAX", "COUNT", "DISTINCT", "GROUPBY")


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    description: str
    # A level is averaged by duration, a count is added up, and of a setting the last value is kept.
    # A sample may be of any kind.
    kind: Literal["level", "count", "setting", "sample"] = "level"

    @property
    def operation(self) -> str:
        return ", ".join(_OPERATIONS[self.kind])

    @property
    def field(self) -> dict[str, Any]:
        bounds = {"min": 0, "max": 1} if self.unit == SHARE else {}
        described = {"unit": self.unit, "description": self.description, "operations": [*_OPERATIONS[self.kind]]}
        return {"type": "float" if self.unit else "text"} | described | bounds


@dataclass(frozen=True)
class Structure:
    id: int
    name: str
    layout: Literal["horizontal", "vertical"]
    description: str
    subject: str  # the key that names what was measured
    metrics: tuple[Metric, ...]

    time_field: ClassVar[str] = TIME

    @property
    def takes_performance(self) -> bool:
        return any(metric.kind != "setting" for metric in self.metrics)

    @property
    def fields(self) -> dict[str, dict[str, Any]]:
        def key(name: str, description: str) -> dict[str, dict[str, Any]]:
            # Exports of every kind may use the column names of systems.
            usual = name.replace(self.subject, "SYSNM")
            return {name: {"type": "text", "description": description} | ({"from": usual} if usual != name else {})}

        duration = {"type": "float", "unit": "seconds", "min": 0, "operations": ["SUM"]}
        return {
            TIME: {"type": "datetime", "description": "When the sample starts"},
            DURATION: duration | {"description": "How long the sample lasts"},
            **key(self.subject, "What was measured"),
            **key("SUBOBJNM", "The part that was measured, or GLOBAL for the whole"),
            **key(f"DS_{self.subject}", "Its name in the source system"),
            **{metric.name: metric.field for metric in self.metrics},
        }


class Posts(Structure):
    """A row for each post or comment. Summaries keep their counts, and not what was said."""

    @property
    def fields(self) -> dict[str, dict[str, Any]]:
        def text(description: str, *operations: str) -> dict[str, Any]:
            return {"type": "text", "description": description, "operations": [*operations]}

        return {
            TIME: {"type": "datetime", "description": "When it was posted"},
            self.subject: text("The page, channel, account or search that the source follows", "GROUPBY"),
            "KIND": text("post, comment or repost", "GROUPBY"),
            "ID": text("Its id at the service", "COUNT"),
            "PARENT_ID": text("What it answers or repeats"),
            "AUTHOR": text("Who posted it", "DISTINCT"),
            "TEXT": text("What it says"),
            **{metric.name: metric.field | {"type": "integer"} for metric in self.metrics},
        }


class PrometheusSamples(Structure):
    """A row for each sample. To Prometheus, any fall of a counter is a reset."""

    time_field = "time"

    @property
    def fields(self) -> dict[str, dict[str, Any]]:
        special = f"In place of a value: NaN, +Inf, -Inf, or {STALE} where the series ended"
        return {
            self.time_field: {"type": "datetime", "description": "When it was scraped"},
            self.subject: {"type": "text", "description": "The metric's name"},
            "labels": {"type": "text", "description": 'Its other labels, such as {cpu="0",mode="idle"}'},
            **{metric.name: metric.field | {"unit": "", "reset_below": 1} for metric in self.metrics},
            "special": {"type": "text", "description": special, "operations": []},
        }


_CPU = (
    Metric("CPU_UTIL", SHARE, "Time that the processors were busy"),
    Metric("CPU_UTIL_USER", SHARE, "Time in programs"),
    Metric("CPU_UTIL_SYSTEM", SHARE, "Time in the kernel"),
    Metric("CPU_UTIL_WAIO", SHARE, "Time waiting for input or output"),
    Metric("CPU_UTIL_IDLE", SHARE, "Time idle"),
    Metric("CPU_UTILMHZ", "MHz", "Clock cycles in use"),
    Metric("CPU_RUN_QUEUE", "processes", "Waiting for a processor"),
    Metric("LOAD_AVG", "processes", "Running or waiting to run"),
    Metric("CPU_NUM", "processors", "Logical processors", "setting"),
    Metric("CPU_MHZ", "MHz", "Clock rate of one processor", "setting"),
)
_MEMORY = (
    Metric("MEM_UTIL", SHARE, "Memory in use"),
    Metric("MEM_USED", "bytes", "Memory in use"),
    Metric("MEM_FREE", "bytes", "Memory not in use"),
    Metric("MEM_CACHED", "bytes", "Memory that holds cached files"),
    Metric("SWAP_SPACE_UTIL", SHARE, "Swap space in use"),
    Metric("MEM_PAGE_IN_RATE", "pages/s", "Pages read from disk"),
    Metric("MEM_PAGE_OUT_RATE", "pages/s", "Pages written to disk"),
    Metric("TOTAL_REAL_MEM", "bytes", "Memory installed", "setting"),
)
_DISK = (
    Metric("DISK_UTIL", SHARE, "Time that the disk was busy"),
    Metric("DISK_IO_RATE", "operations/s", "Reads and writes"),
    Metric("DISK_READ_RATE", "bytes/s", "Data read"),
    Metric("DISK_WRITE_RATE", "bytes/s", "Data written"),
    Metric("DISK_TRANSFER_RATE", "bytes/s", "Data read and written"),
    Metric("DISK_RESPONSE_TIME", "seconds", "Time for one operation"),
    Metric("DISK_QUEUE_SIZE", "operations", "Waiting for the disk"),
    Metric("TOTAL_FS_UTIL", SHARE, "File system space in use"),
    Metric("TOTAL_FS_USED", "bytes", "File system space in use"),
    Metric("TOTAL_FS_FREE", "bytes", "File system space left"),
    Metric("TOTAL_FS_SIZE", "bytes", "File system space in all", "setting"),
)
_NETWORK = (
    Metric("NET_UTIL", SHARE, "Bandwidth in use"),
    Metric("NET_IN_BIT_RATE", "bits/s", "Data received"),
    Metric("NET_OUT_BIT_RATE", "bits/s", "Data sent"),
    Metric("NET_IN_BYTE_RATE", "bytes/s", "Data received"),
    Metric("NET_OUT_BYTE_RATE", "bytes/s", "Data sent"),
    Metric("NET_IN_PKT_RATE", "packets/s", "Packets received"),
    Metric("NET_OUT_PKT_RATE", "packets/s", "Packets sent"),
    Metric("NET_ERROR_RATE", "errors/s", "Packets damaged or dropped"),
    Metric("NET_BANDWIDTH", "bits/s", "Speed of the link", "setting"),
)
_SYSTEM = (
    Metric("AVAILABILITY", SHARE, "Time that the system was up"),
    Metric("OS_TYPE", "", "Operating system", "setting"),
    Metric("HW_MODEL", "", "Model of the machine", "setting"),
)
_DRIVERS = (
    Metric("TOTAL_EVENTS", "events", "Orders, calls or other events in the sample", "count"),
    Metric("BYSET_EVENTS", "events", "Events of the set that SUBOBJNM names", "count"),
    Metric("TOTAL_ERRORS", "events", "Events that failed", "count"),
    Metric("EVENT_RATE", "events/s", "How fast events came"),
    Metric("EVENT_RESPONSE_TIME", "seconds", "Time for one event"),
    Metric("EVENTS_CURRENT", "events", "Under way at once"),
    Metric("USERS_CURRENT", "users", "Active at once"),
)
_DOMAIN = (
    Metric("OWNER", "", "Who answers for the domain", "setting"),
    Metric("BUSINESS_UNIT", "", "Whom it serves", "setting"),
    Metric("ENVIRONMENT", "", "Production, test or the like", "setting"),
    Metric("LOCATION", "", "Where it runs", "setting"),
    Metric("CRITICALITY", "", "How much depends on it", "setting"),
    Metric("VERSION", "", "The release in use", "setting"),
    Metric("LICENSED_USERS", "users", "How many may use it", "setting"),
)
_ANSWERS = (
    Metric("LIKES", "likes", "Likes or reactions, when it was collected", "count"),
    Metric("REPLIES", "replies", "Comments on it, when it was collected", "count"),
)
_SHARES = Metric("SHARES", "shares", "Shares or reposts, when it was collected", "count")
_QUOTES = Metric("QUOTES", "quotes", "Posts that quoted it, when it was collected", "count")
_VIEWS = Metric("VIEWS", "views", "Times it was shown, when it was collected", "count")
_VALUE = Metric("value", "any", "The sample of a gauge or a counter", "sample")

STRUCTURES = (
    Structure(1, "SYSCPU", "horizontal", "Processors of systems", "SYSNM", _CPU),
    Structure(2, "SYSMEM", "horizontal", "Memory of systems", "SYSNM", _MEMORY),
    Structure(3, "SYSDSK", "horizontal", "Disks and file systems", "SYSNM", _DISK),
    Structure(4, "SYSNET", "horizontal", "Network interfaces", "SYSNM", _NETWORK),
    Structure(11, "SYSDAT", "vertical", "Any metric of systems", "SYSNM", _CPU + _MEMORY + _DISK + _NETWORK + _SYSTEM),
    Structure(12, "WKLDAT", "vertical", "Business drivers", "WKLDNM", _DRIVERS),
    Structure(13, "APPDAT", "vertical", "Configuration of domains", "APPNM", _DOMAIN),
    Posts(21, "FACEBOOK", "horizontal", "Posts and comments on Facebook", "FOLLOWED", (*_ANSWERS, _SHARES)),
    Posts(22, "TWITTER", "horizontal", "Posts and replies on X", "FOLLOWED", (*_ANSWERS, _SHARES, _QUOTES, _VIEWS)),
    Posts(23, "YOUTUBE", "horizontal", "Videos and comments on YouTube", "FOLLOWED", (*_ANSWERS, _VIEWS)),
    PrometheusSamples(31, PROMETHEUS, "horizontal", "Samples from Prometheus", "metric", (_VALUE,)),
)
_PERFORMANCE = {
    metric.name for metric in _CPU + _MEMORY + _DISK + _NETWORK + _SYSTEM + _DRIVERS if metric.kind != "setting"
}


def structure_named(name: object) -> Structure:
    """By name, in any letter case, or by id."""
    for structure in STRUCTURES:
        if str(name).upper() in (structure.name, str(structure.id)):
            return structure
    hint = suggest(str(name), (structure.name for structure in STRUCTURES))
    raise InvalidAt(f"there is no built-in structure '{name}'. {hint}", "structure")


def with_structure(written: dict[str, Any]) -> dict[str, Any]:
    """The written definition, completed by its structure. What is written wins, key by key."""
    structure, own = structure_named(written["structure"]), written.get("fields") or {}
    if not isinstance(own, dict) or not all(isinstance(field, dict) for field in own.values()):
        return written | {"time_field": structure.time_field}
    fields = structure.fields
    for name, field in own.items():
        fields[name] = _completed(field, fields.get(name, _custom(structure, field)))
        if not structure.takes_performance and name != DURATION:
            _check_is_setting(structure, name, fields[name])
    given: dict[str, Any] = {
        "layout": structure.layout,
        "time_field": structure.time_field,
        "indexes": [structure.subject],
    }
    if isinstance(structure, Posts):
        options = written.get("input") or {}
        written = written | ({"input": {"rows": "events"} | options} if isinstance(options, dict) else {})
    elif structure.takes_performance and DURATION in structure.fields:
        given["weight_field"] = DURATION
    return _completed(written, given) | {"structure": structure.name, "fields": fields}


def _completed(written: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return given | {key: value for key, value in written.items() if value is not None or key not in given}


def _custom(structure: Structure, field: dict[str, Any]) -> dict[str, Any]:
    if not structure.takes_performance:
        return {"operations": ["LAST"]}
    return {"operations": ["WAVG"]} if field.get("type") in NUMBER_TYPES and DURATION in structure.fields else {}


def _check_is_setting(structure: Structure, name: str, field: dict[str, Any]) -> None:
    operations = field["operations"] if isinstance(field.get("operations"), list | tuple) else ()
    if name.upper() in _PERFORMANCE or any(str(each).upper() not in _SETTING_OPERATIONS for each in operations):
        message = f"{structure.name} holds configuration and takes no performance metric: use SYSDAT or WKLDAT for it"
        raise InvalidAt(message, "fields", name)
