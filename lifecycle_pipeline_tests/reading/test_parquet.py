import io
import uuid
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.reading.support import read
from lifecycle_pipeline_tests.support import at


def written(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_is_in_utc_and_keeps_its_year(store_schema):
    times = [datetime(2024, 7, 1), datetime(1500, 1, 1), datetime(9999, 1, 1)]
    content = written(
        {"t": times, "s": [{"at": times[0]}] * 3}, use_deprecated_int96_timestamps=True, store_schema=store_schema
    )
    found = read(content, {"s.at": "datetime"}, timezone="America/Chicago")
    assert (found.rows, len(found.rejected)) == ([(at("07-01"), at("07-01")), (at("1500-01-01"), at("07-01"))], 1)


def test_a_timestamp_of_the_old_notation_is_in_utc():
    content = written({"t": pa.array([at("07-01")], pa.timestamp("ms", "UTC"))}, store_schema=False)
    # Takes the newer notation out of the footer, which leaves TIMESTAMP_MILLIS.
    newer, length = b"\x4c\x8c\x11\x1c\x1c\x00\x00\x00\x00", int.from_bytes(content[-8:-4], "little")
    content = content[:-8].replace(newer, b"") + (length - len(newer)).to_bytes(4, "little") + b"PAR1"
    assert read(content, {}, timezone="America/Chicago").rows == [(at("07-01"),)]


def test_types_that_frames_lack():
    name, time = uuid.uuid5(uuid.NAMESPACE_DNS, "a"), pa.array([at("07-01")], pa.timestamp("us", "+05:30"))
    columns = {
        "t": time,
        "id": pa.array([name.bytes], pa.uuid()),
        "raw": [b"\xff\x00"],
        "doc": pa.array(["{}"], pa.json_()),
        "big": pa.array([7], pa.decimal256(50, 2)),
        "times": pa.ListArray.from_arrays([0, 1], time),
    }
    fields = dict.fromkeys(("id", "raw", "doc"), "text") | {"big": "float"}
    assert read(written(columns), fields, skip="times").rows == [(at("07-01"), str(name), "ff00", "{}", 7)]


def test_a_page_that_fails_its_checksum_is_refused():
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    content = written({"t": [at("07-01")], "v": [0x1122334455]}, **options)
    with pytest.raises(InputError, match="checksum"):
        read(content.replace(b"\x55\x44\x33", b"\x55\x44\x34"))
