"""Each workload: its fixture, the SQL that Weir runs, the peers, and a check by another engine."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet as pq

import fixtures
import peers
import plain_reader
from delta_log import Action
from shell import expect

DUCKDB_MAX_FILES = 100_000

Facts = dict[str, int]
Check = Callable[[Path, Facts], None]
Peer = Callable[[Path, str, int], peers.Step]


@dataclass(frozen=True)
class Workload:
    """In `sql`, `t` is the table, `s` the source file, and {names} are the fixture's facts."""

    fixture: Callable[[Path, float], None]
    sql: str
    peers: dict[str, Peer]
    check: Check


def printed_rows(work: Path) -> list[list[int]]:
    """The rows that the statement printed as CSV, less the header."""
    lines = [line for line in (work / "stdout").read_text().splitlines() if line]
    return [[int(value) for value in row] for row in list(csv.reader(lines))[1:]]


def added_files(work: Path) -> list[Action]:
    """The add actions of Weir's commits, less those that a later one removed."""
    live: dict[str, Action] = {}
    for commit in sorted((work / "table" / "_delta_log").glob("?" * 20 + ".json")):
        if not (work / "before" / "_delta_log" / commit.name).exists():
            actions = [json.loads(line) for line in commit.read_text().splitlines() if line]
            for path in (a["remove"]["path"] for a in actions if a.get("remove")):
                live.pop(path, None)
            live |= {a["add"]["path"]: a["add"] for a in actions if a.get("add")}
    return list(live.values())


def new_footers(work: Path) -> list[pq.FileMetaData]:
    paths = [unquote(add["path"]) for add in added_files(work)]
    return [pq.read_metadata(work / "table" / path) for path in paths if not (work / "before" / path).exists()]


def holds(sql: str) -> Check:
    """The table must have exactly the rows of `sql`, where `t` is the table as it was, in well-made files."""

    def check(work: Path, facts: Facts) -> None:
        duck = peers.duck(work)
        for name, table in (("t", work / "before"), ("result", work / "table")):
            if facts.get("files", 0) > DUCKDB_MAX_FILES:
                duck.register(name, plain_reader.read_table(table))
            else:
                duck.sql(f"CREATE VIEW {name} AS FROM delta_scan('{table}/')")
        for source in work.glob("source.*"):
            duck.register("s", peers.arrow_source(work) if source.suffix == ".arrow" else duck.sql(f"FROM '{source}'"))
        digest = "SELECT count(*), sum(hash(*COLUMNS(*))), max(amount) FROM ({})"
        found = duck.sql(digest.format("FROM result")).fetchone()
        expect("(rows, hash, top amount)", found, duck.sql(digest.format(sql)).fetchone())
        stats = [json.loads(add.get("stats") or "{}") for add in added_files(work)]
        covered = {len(s.get(kind, ())) for s in stats for kind in ("minValues", "maxValues", "nullCount")}
        expect("the number of columns with statistics", covered, {len(duck.table("t").columns)})
        expect("the bound on amount true", max(s["maxValues"]["amount"] for s in stats) >= found[2], True)
        groups = [footer.row_group(0) for footer in new_footers(work)]
        codecs = {group.column(c).compression for group in groups for c in range(group.num_columns)}
        expect("the new data compressed", codecs != {"UNCOMPRESSED"}, True)

    return check


def check_point_query(work: Path, facts: Facts) -> None:
    expect("the answer", printed_rows(work), [[fixtures.REAL_ROWS, facts["id_sum"]]])


def check_checkpoint(work: Path, facts: Facts) -> None:
    log = work / "table" / "_delta_log"
    expect("_last_checkpoint's version", json.loads((log / "_last_checkpoint").read_text())["version"], 1030)
    expect("the number of checkpoint files", len(list(log.glob("*1030.checkpoint*.parquet"))) > 0, True)
    counts = f"SELECT count(add.path), count(remove.path) FROM '{log}/*1030.checkpoint*.parquet'"
    expect("(files, tombstones)", peers.duck(work).sql(counts).fetchone(), (facts["files"], facts["tombstones"]))
    entries = "SELECT add.path, (add.size, add.partitionValues, add.stats ->> '$.maxValues.c69') AS entry FROM '{}'"
    old, new = entries.format(f"{work}/before/_delta_log/*.parquet"), entries.format(f"{log}/*1030.checkpoint*.parquet")
    changed = f"SELECT count(*) FROM ({old}) o JOIN ({new}) n USING (path) WHERE o.entry IS DISTINCT FROM n.entry"
    expect("the number of entries altered", peers.duck(work).sql(changed).fetchone()[0], 0)
    # Only the statistics in the new checkpoint keep this query from opening files that do not exist.
    answer = peers.delta_query(work / "table", POINT_QUERY.format(**facts))
    expect("the point query", answer, [(fixtures.REAL_ROWS, facts["id_sum"])])


def check_limit(work: Path, facts: Facts) -> None:
    rows = printed_rows(work)
    expect("the number of rows", len(rows), 20)
    expect("every row intact", all(row in (list(range(259)), list(range(1000, 1259))) for row in rows), True)


def check_scan(work: Path, facts: Facts) -> None:
    sql = SCAN.replace("FROM t", f"FROM '{work}/table/*.parquet'")
    expect("the answer", printed_rows(work), [list(row) for row in peers.duck(work).sql(sql).fetchall()])


def check_rewrite(work: Path, facts: Facts) -> None:
    holds("FROM t")(work, facts)
    stored = sum(footer.num_rows for footer in new_footers(work))
    expect("the number of rows stored", stored, facts["rows"])


def check_compact(work: Path, facts: Facts) -> None:
    holds("FROM t")(work, facts)
    listed = peers.duck(work).sql(f"SELECT count(*) FROM delta_list_files('{work}/table')").fetchone()[0]
    expect("at most 16 files left", listed <= 16, True)


POINT_QUERY = "SELECT count(*) AS n, sum(c0) AS total FROM t WHERE id >= {low}"
SCAN = "SELECT customer % 10 AS k, count(*) AS n, sum(length(note)) AS chars FROM t WHERE price > 2500 GROUP BY k ORDER BY k"
MERGE = "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
READERS: dict[str, Peer] = {"deltalake": peers.deltalake_query, "duckdb": peers.duckdb_query}
MERGED = holds("FROM t ANTI JOIN s USING (id) UNION ALL FROM s")

WORKLOADS = {
    "plan": Workload(fixtures.many_statistics, POINT_QUERY, READERS, check_point_query),
    "checkpoint": Workload(
        fixtures.fat_checkpoint,
        "SELECT * FROM lake_checkpoint('t')",
        {"deltalake": peers.deltalake_checkpoint},
        check_checkpoint,
    ),
    "limit": Workload(fixtures.wide_files, "SELECT * FROM t LIMIT 20", READERS, check_limit),
    "scan": Workload(fixtures.large_orders, SCAN, READERS, check_scan),
    "append": Workload(
        fixtures.profiles,
        "INSERT INTO t SELECT * FROM s",
        {"deltalake": peers.deltalake_append, "ducklake": peers.ducklake_append, "pyiceberg": peers.pyiceberg_append},
        holds("FROM s"),
    ),
    "merge-files": Workload(fixtures.tiny_files, MERGE, {"deltalake": peers.deltalake_merge}, MERGED),
    "merge-rows": Workload(
        fixtures.large_orders, MERGE, {"deltalake": peers.deltalake_merge, "ducklake": peers.ducklake_sql}, MERGED
    ),
    "backfill": Workload(
        fixtures.large_orders,
        "UPDATE t SET amount = amount + customer % 100",
        {"deltalake": peers.deltalake_backfill, "ducklake": peers.ducklake_sql},
        holds("SELECT * REPLACE (amount + customer % 100 AS amount) FROM t"),
    ),
    "delete": Workload(
        fixtures.delete_backlog,
        "DELETE FROM t WHERE id IN (SELECT id FROM s)",
        {"deltalake": peers.deltalake_merge, "ducklake": peers.ducklake_sql},
        holds("FROM t ANTI JOIN s USING (id)"),
    ),
    "rewrite": Workload(
        fixtures.delete_backlog,
        "SELECT * FROM lake_rewrite_deletes('t')",
        {"ducklake": peers.ducklake_rewrite},
        check_rewrite,
    ),
    "compact": Workload(
        fixtures.tiny_files, "SELECT * FROM lake_compact('t')", {"deltalake": peers.deltalake_compact}, check_compact
    ),
}
