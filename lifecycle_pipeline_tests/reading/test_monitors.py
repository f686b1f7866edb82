"""Reports and answers of monitors, which are no plain tables."""

import json

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.reading.support import read
from lifecycle_pipeline_tests.support import at

TIME = {"t": {"type": "datetime", "from": "time"}}
SAR = """Linux 6.1.0 (web) \t03/15/2024 \t_x86_64_\t(2 CPU)

11:40:01 PM  LINUX RESTART

11:40:01 PM     CPU     %user
11:50:01 PM     all      1.50
12:00:01 AM     all      2.50
Average:        all      2.00

11:50:01 PM   PID  Command
12:00:01 AM    77  top -b
"""
VMSTAT = """procs ---memory--- ---timestamp---
 r  b   free                 {zone}
 1  0   {free} 2024-11-03 01:30:00
"""
NMON = """AAA,progname,nmon
AAA,host,web
CPU_ALL,CPU Total web,User%
MEM,Memory MB web,memfree,cached
BBBP,000,uname
ZZZZ,T0001,23:59:00,15-MAR-2024
CPU_ALL,T0001,1.5
MEM,T0001,10,20
ZZZZ,T0002,00:00:00,16-MAR-2024
CPU_ALL,T0002,2.5
MEM,T0002,11,21
"""


def test_sar_goes_on_past_midnight():
    found = read(SAR, TIME | {"hostname": "text", "CPU": "text", "%user": "float"}, table=1)
    assert found.rows == [(at("03-15 23:50:01"), "web", "all", 1.5), (at("03-16 00:00:01"), "web", "all", 2.5)]
    other = read(SAR, TIME | {"Command": "text"}, table=2, unknown_fields="ignore")
    assert (other.rows, other.rejected, found.rejected) == ([(at("03-16 00:00:01"), "top -b")], [], [])


def test_vmstat_names_its_zone_in_each_header():
    content = VMSTAT.format(zone="CDT", free=5) + VMSTAT.format(zone="CST", free=6)
    found = read(content, TIME | {"free": "integer"}, skip=["r", "b"], timezone="America/Chicago")
    assert (found.rows, found.rejected) == ([(at("11-03 06:30"), 5), (at("11-03 07:30"), 6)], [])
    with pytest.raises(InputError, match="with -t"):
        read("procs ---memory---\n r b free\n 1 0 5\n")


def test_nmon_is_read_one_table_at_a_time():
    with pytest.raises(InputError, match=r"(?s)2 tables.*2: MEM, memfree.*input\.table"):
        read(NMON, TIME)
    found = read(NMON, TIME | {"hostname": "text", "memfree": "float", "cached": "float"}, table=2)
    assert (found.rows, found.rejected) == ([(at("03-15 23:59"), "web", 10, 20), (at("03-16"), "web", 11, 21)], [])


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("sort_keys", [False, True])
def test_each_sample_of_prometheus_is_a_row(indent, sort_keys):
    fields = TIME | {"metric": "text", "cpu": "text", "label_value": "text", "value": "float"}
    series = [
        {"metric": {"__name__": "up", "cpu": "0", "value": "}"}, "values": [[1710511500.25, "1"], [1710511560, "NaN"]]},
        {"metric": {}, "values": [[1710511500, "0.1"], [1710511560, "+Inf"]]},
    ]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": series}, "warnings": ["slow"]}
    for content in (answer, series):
        found = read(json.dumps(content, indent=indent, sort_keys=sort_keys), fields)
        assert found.rows == [
            (at("03-15 14:05:00.25"), "up", "0", "}", 1),
            (at("03-15 14:06"), "up", "0", "}", None),
            (at("03-15 14:05"), None, None, None, 0.1),
        ]
        assert found.rejected == [(4, "value: '+Inf' is infinite")]
    series[:] = [dict(reversed(each.items())) for each in series]
    assert read(json.dumps(series), fields).rows == found.rows
    series.clear()
    assert read(json.dumps(answer, indent=indent, sort_keys=sort_keys), fields).rows == []


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_so_is_each_of_cloudwatch(line_end):
    result = {
        "Id": "m1",
        "Label": "CPU",
        "Timestamps": ["2024-03-15T14:05:00Z"],
        "Values": [1.5],
        "StatusCode": "Complete",
    }
    answer = json.dumps({"Messages": [], "MetricDataResults": [result]}, indent=1).replace("\n", line_end)
    found = read(answer, TIME | {"value": "float"}, skip=["metric", "query"])
    assert found.rows == [(at("03-15 14:05"), 1.5)]


def test_pidstat_counts_seconds_and_a_report_without_times_is_refused():
    banner = SAR.partition("\n")[0]
    found = read(f"{banner}\n\n#  Time  PID\n 1710511500  7\n12.00 8\n", TIME | {"PID": "text"}, skip="hostname")
    assert (found.rows, [line for line, _ in found.rejected]) == ([(at("03-15 14:05"), "7")], [5])
    with pytest.raises(InputError, match="have no times"):
        read(f"{banner}\n\nDevice tps\nsda 1.00\n")
