"""The files of the everyday jobs: TPC-H and TPC-DS at scale factor 1, and changes to TPC-H's rows."""

import json
import subprocess
import sys
from pathlib import Path

SMALL_UPSERTS = 20
LOOKUPS = 50
# Written last, so that its presence means that the rest is there.
STATEMENTS = "statements.json"

# Each line of an order, under a random key.
UUID_LINES = "SELECT md5(concat_ws('-', l_orderkey, l_linenumber))::UUID::TEXT AS k, * FROM '{data}/lineitem.parquet'"
# Four events for a fifth of the orders, shuffled. One is for a new order, and a tenth are deletes.
EVENTS = """
    SELECT o_orderkey + if(event = 0, 8, 0) AS o_orderkey, o_custkey + event AS o_custkey, o_comment, o_totalprice,
        hash(o_orderkey, event) // 2 AS lsn, if(hash(o_orderkey, event) % 10 = 0, 'd', 'u') AS op
    FROM '{data}/orders.parquet', range(4) AS events(event) WHERE o_custkey % 5 = 0 ORDER BY lsn"""


def generate(data: Path) -> None:
    import duckdb
    import duckdb_extensions

    tpchgen = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([tpchgen, "parquet", "-s", "1", "--output-dir", data], check=True, capture_output=True)
    duck = duckdb.connect()
    for extension in ("tpch", "tpcds"):
        duckdb_extensions.import_extension(extension, con=duck)
        duck.load_extension(extension)
    duck.sql(f"SET enable_progress_bar = false; CALL dsdgen(sf = 1); EXPORT DATABASE '{data}/tpcds' (FORMAT parquet)")

    duck.sql(f"CREATE TABLE lines AS {UUID_LINES.format(data=data)}")
    duck.sql("CREATE VIEW changed AS SELECT * REPLACE (l_suppkey + 1 AS l_suppkey) FROM lines")
    files = {
        "lineitem.csv": f"FROM '{data}/lineitem.parquet'",
        "orders.json": f"FROM '{data}/orders.parquet'",
        "uuid_lines.parquet": "FROM lines",
        "upsert.parquet": "FROM changed WHERE hash(k) % 100 = 0",
        "events.parquet": EVENTS.format(data=data),
    }
    for number in range(SMALL_UPSERTS):
        files[f"upsert{number}.parquet"] = f"FROM changed WHERE hash(k) % 12000 = {number}"
    for name, query in files.items():
        duck.sql(f"COPY ({query}) TO '{data / name}'")

    def texts(query: str) -> list[str]:
        return [text.strip().rstrip(";") for (text,) in duck.sql(query).fetchall()]

    keys = texts(f"SELECT k FROM lines ORDER BY hash(k) LIMIT {LOOKUPS}")
    statements = {
        "lookup": [f"SELECT * FROM t WHERE k = '{key}'" for key in keys],
        "tpch": texts("SELECT query FROM tpch_queries()"),
        "tpcds": texts("SELECT query FROM tpcds_queries()"),
    }
    (data / STATEMENTS).write_text(json.dumps(statements))


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
