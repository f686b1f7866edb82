"""The bytes in which other stores hold a frame: a time `t`, text keys, and numbers. Servers listen on loopback."""

import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.error import URLError
from urllib.request import urlopen

import polars as pl

from benchmarks.harness import size_of
from lifecycle_pipeline_tests.orchestration.serving import eventually, free_port

_NUMBER_CODECS = ("", "Delta, ", "DoubleDelta, ", "Gorilla, ", "FPC, ", "T64, ", "GCD, Delta, ", "ALP, ")
_INFLUX = """
reporting-enabled = false
bind-address = "127.0.0.1:{rpc_port}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
cache-snapshot-memory-size = "2g"
cache-max-memory-size = "4g"
{data}
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
log-enabled = false
"""
_COMPACT_AT_ONCE = 'cache-snapshot-write-cold-duration = "3s"\ncompact-full-write-cold-duration = "3s"'


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    def ask(self, path, body=None):
        with urlopen(f"http://127.0.0.1:{self.port}/{path}", body) as answer:
            return answer.read().decode()

    def is_up(self):
        with suppress(URLError):
            return self.ask("ping") is not None


@contextmanager
def serving(line, port, environment=None):
    with subprocess.Popen(line, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually((server := Server(process, port)).is_up)
            yield server
        finally:
            process.terminate()


def victoria(folder):
    address = f"-httpListenAddr=127.0.0.1:{(port := free_port())}"
    return serving(["victoria-metrics", f"-storageDataPath={folder}", address, "-retentionPeriod=100y"], port)


def influxd(folder, data_settings=""):
    folder.mkdir()
    settings = _INFLUX.format(folder=folder, port=(port := free_port()), rpc_port=free_port(), data=data_settings)
    (config := folder / "config").write_text(settings)
    return serving(["influxd", "-config", config], port)


def _write_lines(ask, rows, keys):
    """As InfluxDB's line protocol, which both servers take. Neither has empty tags or missing values."""
    escaped = {key: pl.col(key).str.replace_all(r"[, =]", r"\$0").replace("", "-") for key in keys}
    tags = [pl.format(f",{key}={{}}", value) for key, value in escaped.items()]
    fields = [pl.format(f"{name}={{}}", pl.col(name).cast(pl.Float64)) for name in rows.drop("t", *keys).columns]
    values = pl.concat_str(fields, separator=",", ignore_nulls=True)
    lines = pl.concat_str(pl.lit("m"), *tags, pl.format(" {} {}", values, pl.col("t").dt.epoch("ms")))
    for part in rows.filter(values != "").select(lines).iter_slices(1_000_000 // rows.width // 10):
        ask("write?db=d&precision=ms", part.to_series().str.join("\n").item().encode())


def victoria_metrics(folder, rows, keys):
    """With its index, after a forced merge. It keeps about twelve digits of a float."""
    for path in ("internal/force_flush", "internal/force_merge"):
        with victoria(folder) as server:
            if "flush" in path:
                _write_lines(server.ask, rows, keys)
            server.ask(path)
            time.sleep(3)
    return size_of(folder / "data") + size_of(folder / "indexdb")


def influxdb(folder, rows, keys):
    """Its data files alone, in one shard."""
    with influxd(folder, _COMPACT_AT_ONCE) as server:
        server.ask("query", b"q=CREATE DATABASE d WITH SHARD DURATION 5200w")
        _write_lines(server.ask, rows, keys)
        eventually(lambda: not size_of(folder / "wal") and len(list(folder.rglob("*.tsm*"))) == 1)
    return size_of(folder, "*.tsm")


def clickhouse(folder, rows, keys):
    """Sorted by series and time, with whichever codec is the smallest for each column. Its columns alone."""
    from chdb import session

    folder.mkdir()
    rows.write_parquet(path := folder / "rows.parquet")
    types = {"t": "DateTime('UTC')"} | dict.fromkeys(keys, "LowCardinality(String)")
    for values in rows.drop(*types):
        kind = "Int64" if values.dtype.is_integer() else "Float64"
        types[values.name] = f"Nullable({kind})" if values.has_nulls() else kind
    smallest, engine = {}, f"MergeTree ORDER BY ({', '.join([*keys, 't'])})"
    with session.Session(str(folder / "db")) as db:
        db.query("SET allow_experimental_codecs = 1, allow_suspicious_codecs = 1")
        for codec in _NUMBER_CODECS:
            columns = []
            for name, kind in types.items():
                is_for_floats, is_for_integers = codec[:3] in ("ALP", "FPC"), codec[:3] in ("T64", "GCD")
                fits = name not in keys and not (is_for_integers if "Float" in kind else is_for_floats)
                columns.append(f"{name} {kind} CODEC({codec * fits}ZSTD(12))")
            db.query(
                f"CREATE OR REPLACE TABLE t ({', '.join(columns)}) ENGINE {engine} SETTINGS min_bytes_for_wide_part = 0"
            )
            db.query(f"INSERT INTO t FROM INFILE '{path}' FORMAT Parquet")
            db.query("OPTIMIZE TABLE t FINAL")
            sizes = db.query("SELECT name, data_compressed_bytes FROM system.columns WHERE table = 't'", "Parquet")
            for name, size in pl.read_parquet(sizes.bytes()).rows():
                smallest[name] = min(size, smallest.get(name, size))
    return sum(smallest.values())


PEERS = {"VictoriaMetrics": victoria_metrics, "InfluxDB": influxdb, "ClickHouse": clickhouse}
