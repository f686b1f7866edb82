"""The product, and what an expert would write by hand in DuckDB and ClickHouse. All of them sync what they write."""

from datetime import UTC, datetime

import polars as pl

from benchmarks.shapes import NOW


class Lifecycle:
    name = "lifecycle"

    def __init__(self, folder, shape, tiers=1):
        import lifecycle_pipeline as lp
        import lifecycle_pipeline.actions.ageing.moves
        import lifecycle_pipeline.actions.collecting.collect
        import lifecycle_pipeline.store.segments.packing

        self.lp, self.shape, self.tiers = lp, shape, tiers
        self.store = lp.Store(folder, create=True)
        lp.apply(self.store, shape.definitions(tiers), yes=True)
        lp.activate(self.store, "d", yes=True)

    def load(self, path):
        self.lp.collect(self.store, "d", [path])

    def age(self):
        self.lp.run(self.store, "d", as_of=NOW)

    def answer(self, tier):
        columns = ", ".join(["epoch(t)::BIGINT AS t", *self.shape.keys, "_rows", *_result_names(self.shape)])
        return self.lp.sql(self.store, "d", f"SELECT {columns} FROM rule_{tier + 1}", memory="8GB")

    def raw_rows(self):
        return self.lp.status(self.store)[0].tiers[0].held.rows


def _result_names(shape):
    return [f"{name}_{operation}" for name in shape.metric_names for operation in shape.operations]


def _aggregates(shape, tier, tiers, count_all):
    """A tier that will be aggregated again also keeps the counts that weight its averages."""
    results = {"_rows": "sum(_rows)" if tier else count_all}
    for name in shape.metric_names:
        weight = f"{name}_n" if shape.noisy else "_rows"
        if tier == 0:
            results |= {f"{name}_{each}": f"{each.lower()}({name})" for each in shape.operations}
        else:
            results[f"{name}_AVG"] = f"sum({name}_AVG * {weight}) / sum({weight})"
            results |= {f"{name}_{each}": f"{each.lower()}({name}_{each})" for each in ("MIN", "MAX")}
        if shape.noisy and tiers > 1:
            results[weight] = f"sum({weight})" if tier else f"count({name})"
    return results


class DuckDB:
    name = "DuckDB"

    def __init__(self, folder, shape, tiers=1):
        import duckdb

        folder.mkdir(exist_ok=True)
        self.shape, self.tiers = shape, tiers
        self.db = duckdb.connect(folder / "peer.duckdb")
        self.db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET preserve_insertion_order = false")

    def load(self, path):
        # Plain timestamps spare DuckDB its time-zone arithmetic.
        if path.suffix == ".csv":
            kind = "BIGINT" if self.shape.metric_type == "integer" else "DOUBLE"
            types = {"t": "TIMESTAMP"} | dict.fromkeys(self.shape.keys, "VARCHAR")
            types |= dict.fromkeys(self.shape.metric_names, kind) | dict.fromkeys(self.shape.texts, "VARCHAR")
            rows = f"FROM read_csv('{path}', columns = {types}, header = true, auto_detect = false, quote = '\"')"
        else:
            rows = f"SELECT * REPLACE (make_timestamp(epoch_us(t)) AS t) FROM '{path}'"
        self.db.execute(f"CREATE TABLE tier_0 AS {rows}; CHECKPOINT")

    def aggregates(self, tier):
        return _aggregates(self.shape, tier, self.tiers, "count(*)")

    def age(self):
        shape = self.shape
        for tier in range(self.tiers):
            due = f"t < TIMESTAMP '{datetime.fromtimestamp(shape.cutoff(tier), UTC):%F %T}'"
            grain = shape.grains[tier] * 10**6
            columns = [f"make_timestamp(epoch_us(t) // {grain} * {grain}) AS t", *shape.keys]
            columns += [f"{value} AS {name}" for name, value in self.aggregates(tier).items()]
            self.db.execute(
                f"BEGIN; CREATE TABLE tier_{tier + 1} AS SELECT {', '.join(columns)} FROM tier_{tier} WHERE {due} "
                f"GROUP BY ALL; DELETE FROM tier_{tier} WHERE {due}; COMMIT"
            )
        self.db.execute("CHECKPOINT")

    def answer(self, tier):
        columns = ", ".join(
            ["epoch(t)::BIGINT AS t", *self.shape.keys, "_rows::BIGINT AS _rows", *_result_names(self.shape)]
        )
        return self.db.sql(f"SELECT {columns} FROM tier_{tier + 1}").pl()

    def raw_rows(self):
        return self.db.sql("SELECT count(*) FROM tier_0").fetchall()[0][0]


class ClickHouse:
    """Sorted by its keys, which makes ageing faster and loading slower."""

    name = "ClickHouse, sorted"
    sort = True
    settings = "fsync_after_insert = 1, fsync_part_directory = 1"

    def __init__(self, folder, shape, tiers=1):
        from chdb import session

        self.shape, self.tiers = shape, tiers
        self.db = session.Session(str(folder))
        self.query("CREATE DATABASE IF NOT EXISTS peer")
        self.query("USE peer")
        self.query("SET max_insert_threads = 2, prefer_column_name_to_alias = 1, max_partitions_per_insert_block = 0")

    def query(self, sql, output="CSV"):
        return self.db.query(sql, output)

    def columns(self):
        shape = self.shape
        key = "String" if shape.series > 100_000 else "LowCardinality(String)"
        metric = "Int64" if shape.metric_type == "integer" else "Nullable(Float64)" if shape.noisy else "Float64"
        columns = {"t": "DateTime('UTC')"} | dict.fromkeys(shape.keys, key) | dict.fromkeys(shape.metric_names, metric)
        return ", ".join(f"{name} {kind}" for name, kind in (columns | dict.fromkeys(shape.texts, "String")).items())

    def engine(self, tier):
        order = f"({', '.join([*self.shape.keys, 't'])})" if self.sort and tier == 0 else "tuple()"
        cutoff, size = self.shape.cutoff(min(tier, self.tiers - 1)), self.shape.partition
        partitions = f"PARTITION BY intDiv(toUInt32(t) - {cutoff % size}, {size})" if tier < self.tiers else ""
        return f"ENGINE MergeTree {partitions} ORDER BY {order} SETTINGS {self.settings}"

    def load(self, path):
        self.query(f"CREATE TABLE tier_0 ({self.columns()}) {self.engine(0)}")
        self.insert(path)

    def insert(self, path):
        # Merges in the background would take the cores from what is being timed.
        self.query("SYSTEM STOP MERGES tier_0")
        self.query(
            f"INSERT INTO tier_0 FROM INFILE '{path}' FORMAT {'CSVWithNames' if path.suffix == '.csv' else 'Parquet'}"
        )

    def aggregates(self, tier):
        return _aggregates(self.shape, tier, self.tiers, "count()")

    def summaries(self, tier):
        shape = self.shape
        groups = [f"toStartOfInterval(t, INTERVAL {shape.grains[tier] // 3600} HOUR)", *shape.keys]
        results = (f"{value} AS {name}" for name, value in self.aggregates(tier).items())
        return (
            f"SELECT {', '.join([f'{groups[0]} AS t', *shape.keys, *results])} FROM tier_{tier} "
            f"WHERE t < {shape.cutoff(tier)} GROUP BY {', '.join(groups)}"
        )

    def age(self):
        shape = self.shape
        for tier in range(self.tiers):
            cutoff, source = shape.cutoff(tier), f"tier_{tier}"
            self.query(f"CREATE TABLE tier_{tier + 1} {self.engine(tier + 1)} AS {self.summaries(tier)}")
            held = self.query(f"SELECT DISTINCT partition FROM system.parts WHERE table = '{source}' AND active", "TSV")
            due = [f"DROP PARTITION {each}" for each in map(int, str(held).split()) if each < cutoff // shape.partition]
            self.query(f"ALTER TABLE {source} {', '.join(due)}")

    def answer(self, tier):
        columns = ", ".join(
            ["toInt64(t) AS t", *self.shape.keys, "toInt64(_rows) AS _rows", *_result_names(self.shape)]
        )
        return pl.read_parquet(self.query(f"SELECT {columns} FROM tier_{tier + 1}", "Parquet").bytes())

    def raw_rows(self):
        return int(str(self.query("SELECT count() FROM tier_0")))


class UnsortedClickHouse(ClickHouse):
    name = "ClickHouse, unsorted"
    sort = False


class ClickHouseTTL(ClickHouse):
    """ClickHouse's own ageing. Sums stand in for averages, which it would average again."""

    name = "ClickHouse TTL … GROUP BY"

    def load(self, path):
        shape = self.shape
        groups = ", ".join([*shape.keys, "toStartOfHour(t)"])
        extra = [f"{name}_{end} Float64 DEFAULT {name}" for name in shape.metric_names for end in ("min", "max")]
        sets = [f"{name} = sum({name})" for name in ["_rows", *shape.metric_names]]
        sets += [f"{name}_{end} = {end}({name}_{end})" for name in shape.metric_names for end in ("min", "max")]
        self.query(
            f"CREATE TABLE tier_0 ({self.columns()}, _rows UInt64 DEFAULT 1, {', '.join(extra)}) ENGINE MergeTree "
            f"PARTITION BY toYYYYMM(t) ORDER BY ({groups}) SETTINGS {self.settings}"
        )
        self.insert(path)
        self.ttl = f"if(t < {shape.cutoff(0)}, t, t + INTERVAL 50 YEAR) GROUP BY {groups} SET {', '.join(sets)}"

    def age(self):
        self.query(f"ALTER TABLE tier_0 MODIFY TTL {self.ttl} SETTINGS materialize_ttl_after_modify = 0")
        self.query("SYSTEM START MERGES tier_0")
        self.query("OPTIMIZE TABLE tier_0 FINAL")

    def answer(self, tier):
        results = [f"{n} / _rows AS {n}_AVG, {n}_min AS {n}_MIN, {n}_max AS {n}_MAX" for n in self.shape.metric_names]
        columns = ", ".join(["toInt64(toStartOfHour(t)) AS t", *self.shape.keys, "toInt64(_rows) AS _rows", *results])
        due = f"SELECT {columns} FROM tier_0 WHERE t < {self.shape.cutoff(0)}"
        return pl.read_parquet(self.query(due, "Parquet").bytes())

    def raw_rows(self):
        return int(str(self.query(f"SELECT count() FROM tier_0 WHERE t >= {self.shape.cutoff(0)}")))


PEERS = [DuckDB, ClickHouse, UnsortedClickHouse]
