"""What `init` knows of some formats, which their rows alone do not show."""

import re
from dataclasses import dataclass, field
from typing import Any

from lifecycle_pipeline.model.field import GROUPBY
from lifecycle_pipeline.reading import json_series
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.monitors import VMSTAT

_ISO_TIME = r"\d{4}-\d\d-\d\dT\S+"
_QUOTED = r'(?:[^"\\]|\\.)*'
_SYSLOG_START = rf"^(?:<(?P<priority>\d+)>)?(?P<time>[A-Z][a-z]{{2}} +\d+ \d\d:[\d:.]+|{_ISO_TIME})\s+(?P<host>\S+)\s+"
_SYSLOG_TAG = r"(?P<program>[^\s:\[]+)(?:\[(?P<pid>\d+)\])?(?: \([^)]*\))?: ?"
_SYSLOG_5424 = (
    rf"^<(?P<priority>\d+)>1 (?P<time>{_ISO_TIME}) (?P<host>\S+) (?P<program>\S+) (?P<pid>\S+) (?P<kind>\S+) "
    r"(?P<message>.*)"
)
_ACCESS = (
    r"^(?:(?P<site>\S+:\d+) )?(?P<client>\S+) (?P<identity>\S+) (?P<user>\S+) \[(?P<time>[^\]]+)\] "
    rf'"(?:(?P<method>[A-Z]+) )?(?P<path>{_QUOTED}?)(?: (?P<protocol>HTTP/[\d.]+))?" '
    r"(?P<status>\d{3}) (?P<bytes>\d+|-)"
    rf'(?: "(?P<referrer>{_QUOTED})" "(?P<agent>{_QUOTED})")?(?: (?P<rest>.*))?$'
)
_RAW_ONLY: dict[str, Any] = {"type": "text", "operations": []}
_LOG = {"rows": "events", "missing": ["-"]}
_SYSLOG_FIELDS: dict[str, Any] = {
    "priority": {"type": "text"},
    "host": {"type": "text"},
    "pid": _RAW_ONLY,
    "message": _RAW_ONLY,
}


@dataclass(frozen=True)
class Format:
    description: str
    options: dict[str, Any]
    fields: dict[str, dict[str, Any]] = field(default_factory=dict)


# Each with what most of a file's lines match.
_LOGS = {
    _SYSLOG_START + _SYSLOG_TAG: Format(
        "syslog", {"parser": f"{_SYSLOG_START}(?:{_SYSLOG_TAG})?(?P<message>.*)", "rows": "events"}, _SYSLOG_FIELDS
    ),
    _SYSLOG_5424: Format("syslog", {"parser": _SYSLOG_5424} | _LOG, _SYSLOG_FIELDS),
    _ACCESS: Format(
        "a web server's access log",
        {"parser": _ACCESS} | _LOG,
        dict.fromkeys(("client", "identity", "user", "referrer", "agent", "rest"), _RAW_ONLY)
        | {"status": {"type": "integer", "operations": [GROUPBY]}, "bytes": {"type": "integer"}},
    ),
}
# Each with what its start holds.
_TABLES = {
    r"(?m)^#Fields: |^#fields\t": Format("a log", _LOG),
    VMSTAT: Format("a report of vmstat", {}, {"id": {"type": "integer"}}),
    r"(?m)^,result,table,.*\b_time\b": Format("InfluxDB's CSV", {"skip": ["table", "_start", "_stop"]}),
}


def known_format(content: Content) -> Format | None:
    if content.kind != "text":
        return None
    if json_series.holds_series(head := content.read(0, 100_000)):
        return Format("the answer to a query for metrics", {}, {json_series.VALUE: {"type": "float"}})
    text = head.decode("utf-8-sig", errors="replace")
    lines = [line for line in text.splitlines()[:100] if line.strip() and len(line) < 5000]
    for pattern, found in _LOGS.items():
        if sum(bool(re.match(pattern, line)) for line in lines) > len(lines) / 2:
            return found
    return next((found for pattern, found in _TABLES.items() if re.search(pattern, text[:5000])), None)
