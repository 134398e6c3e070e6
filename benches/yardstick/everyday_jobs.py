"""The everyday jobs, and how each peer does them. As a program, it does one step of one peer."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import disk
import peers
from everyday_data import SMALL_UPSERTS, STATEMENTS

TPCH_TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
LINE_SUMS = "SELECT count(*) AS n, sum(l_linenumber)::BIGINT AS lines, sum(l_suppkey)::BIGINT AS suppliers FROM t"
ORDER_SUMS = "SELECT count(*) AS n, sum(o_custkey)::BIGINT AS customers FROM t"
SET_ORDER = "UPDATE SET o_custkey = s.o_custkey, o_comment = s.o_comment, o_totalprice = s.o_totalprice"
INSERT_ORDER = """WHEN NOT MATCHED AND s.op <> 'd' THEN INSERT (o_orderkey, o_custkey, o_comment, o_totalprice)
    VALUES (s.o_orderkey, s.o_custkey, s.o_comment, s.o_totalprice)"""


@dataclass(frozen=True)
class Job:
    # The speed-up over the fastest peer that Weir aims for.
    target: float
    # The tables that are loaded first, untimed, and the file of each.
    tables: dict[str, Path]
    statements: list[str]
    # A query of one row on which the engines must then agree. Without it, their numbers of rows must.
    check: str | None = None
    # DuckLake's statements where they differ. It sits out a job with none.
    ducklake: list[str] | None = None
    # Peers that work on a Delta table `t`, which Weir has loaded.
    delta_peers: dict[str, Callable[[Path], object]] = field(default_factory=dict)

    def peers(self) -> list[str]:
        return ([] if self.ducklake == [] else ["ducklake"]) + list(self.delta_peers)

    def loads(self, properties: str = "") -> list[str]:
        return [f"CREATE TABLE {name} {properties} AS SELECT * FROM '{file}'" for name, file in self.tables.items()]


def upserts(files: Iterable[Path]) -> list[str]:
    clauses = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    return [f"MERGE INTO t USING '{file}' s ON t.k = s.k {clauses}" for file in files]


def deltalake_upsert(table: Path, source: Path) -> object:
    import pyarrow.parquet as pq
    from deltalake import DeltaTable

    merge = DeltaTable(table).merge(pq.read_table(source), "t.k = s.k", "s", "t")
    return merge.when_matched_update_all().when_not_matched_insert_all().execute()


def deltalake_z_order(table: Path) -> object:
    from deltalake import DeltaTable

    return DeltaTable(table).optimize.z_order(["l_partkey", "l_suppkey"])


def load(file: Path, check: str) -> Job:
    def with_polars(table: Path) -> object:
        import polars as pl

        rows = pl.scan_csv(file, try_parse_dates=True) if file.suffix == ".csv" else pl.scan_ndjson(file)
        return rows.sink_delta(table)

    return Job(1, {}, [f"CREATE TABLE t AS SELECT * FROM '{file}'"], check, delta_peers={"polars": with_polars})


def partitioned_load(file: Path) -> Job:
    month = "(date_part('year', l_shipdate) * 100 + date_part('month', l_shipdate))::INT"
    rows = f"SELECT *, {month} AS m FROM '{file}'"
    ducklake = [f"CREATE TABLE t AS {rows} LIMIT 0", "ALTER TABLE t SET PARTITIONED BY (m)", f"INSERT INTO t {rows}"]
    return Job(1.2, {}, [f"CREATE TABLE t PARTITIONED BY (m) AS {rows}"], LINE_SUMS, ducklake)


def change_capture(orders: Path, events: Path) -> Job:
    numbered = f"SELECT *, row_number() OVER (PARTITION BY o_orderkey ORDER BY lsn DESC) AS n FROM '{events}'"
    latest, on = f"SELECT * FROM ({numbered}) WHERE n = 1", "ON t.o_orderkey = s.o_orderkey"
    merge = f"""MERGE INTO t USING ({latest}) s {on}
        WHEN MATCHED AND s.op = 'd' THEN DELETE WHEN MATCHED THEN {SET_ORDER} {INSERT_ORDER}"""
    # DuckLake's MERGE cannot both delete and update.
    ducklake = [
        f"CREATE TEMP TABLE s AS {latest}",
        "DELETE FROM t WHERE o_orderkey IN (SELECT o_orderkey FROM s WHERE op = 'd')",
        f"MERGE INTO t USING s {on} WHEN MATCHED THEN {SET_ORDER} {INSERT_ORDER}",
    ]
    return Job(1.5, {"t": orders}, [merge], ORDER_SUMS, ducklake)


def jobs(data: Path) -> dict[str, Job]:
    queries = json.loads((data / STATEMENTS).read_text())
    lines, uuid_lines, changes = data / "lineitem.parquet", {"t": data / "uuid_lines.parquet"}, data / "upsert.parquet"
    z_order = ["OPTIMIZE t ZORDER BY (l_partkey, l_suppkey)"]
    return {
        "load-csv": load(data / "lineitem.csv", LINE_SUMS),
        "load-json": load(data / "orders.json", ORDER_SUMS),
        "load-months": partitioned_load(lines),
        "lookup": Job(20, uuid_lines, queries["lookup"]),
        "upsert-uuid": Job(
            3, uuid_lines, upserts([changes]), LINE_SUMS, None, {"deltalake": lambda t: deltalake_upsert(t, changes)}
        ),
        "trickle": Job(4, uuid_lines, upserts(data / f"upsert{n}.parquet" for n in range(SMALL_UPSERTS)), LINE_SUMS),
        "cdc": change_capture(data / "orders.parquet", data / "events.parquet"),
        "zorder": Job(1.5, {"t": lines}, z_order, LINE_SUMS, [], {"deltalake": deltalake_z_order}),
        "tpch": Job(1, {name: data / f"{name}.parquet" for name in TPCH_TABLES}, queries["tpch"]),
        "tpcds": Job(0.85, {file.stem: file for file in data.glob("tpcds/*.parquet")}, queries["tpcds"]),
    }


def run_step(job: Job, peer: str, work: Path, step: str) -> None:
    """Loads DuckLake's tables, or does the job and prints its time, a sync's time and DuckLake's answer."""
    lake = peers.duck_lake(work) if peer == "ducklake" else None
    if lake and step == "load":
        for statement in job.loads():
            lake.sql(statement)
        return
    if not lake:
        __import__(peer)
    start, answer = time.monotonic(), None
    if lake:
        answer = [sum(len(lake.execute(statement).fetchall()) for statement in job.ducklake or job.statements)]
    else:
        job.delta_peers[peer](work / "t")
    seconds, sync_seconds = time.monotonic() - start, disk.seconds_to_sync()
    print(json.dumps([seconds, sync_seconds, lake.sql(job.check).fetchone() if lake and job.check else answer]))


if __name__ == "__main__":
    data, name, peer, work, step = sys.argv[1:]
    run_step(jobs(Path(data))[name], peer, Path(work), step)
