"""Workers read and change Iceberg tables as one process does."""

import os
import subprocess

import pytest

from builder import Table
from shell import ids
from values import field

SMALL_TASKS = "SET lake.min_distributed_bytes = 0; SET lake.min_task_bytes = 1;"


@pytest.fixture
def on_workers(lake, monkeypatch):
    """Returns a function that runs a statement, and checks that workers had a part in it."""
    monkeypatch.setenv("WEIR_WORKER_TOKEN", "only-for-these-tests")
    command = [os.environ["WEIR_BINARY"], "--threads", "1", "worker", "--listen", "127.0.0.1:0"]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    lake.flags = ["--workers", ",".join(own.stdout.readline().split()[-1] for own in workers)]
    lake.attach += SMALL_TASKS

    def run(statement):
        assert "tasks=" in lake.run(f"EXPLAIN ANALYZE {statement}"), statement

    yield run
    for worker in workers:
        worker.kill()
        worker.communicate()


@pytest.mark.parametrize("version", [2, 3])
def test_each_kind_of_statement(lake, on_workers, version):
    lake.run(
        "CREATE TABLE ice.n.t (id BIGINT, n BIGINT) PARTITIONED BY (bucket(4, id)) "
        f"TBLPROPERTIES ('format-version' = '{version}')",
        "INSERT INTO ice.n.t SELECT value, 0 FROM range(100)",
    )
    on_workers("INSERT INTO ice.n.t SELECT id + 100, n FROM ice.n.t")
    row_ids = "SELECT id, _row_id FROM {} WHERE id BETWEEN 10 AND 199 ORDER BY id"
    before = version == 3 and lake.duckdb(row_ids)
    on_workers("DELETE FROM ice.n.t WHERE id < 10")
    on_workers("UPDATE ice.n.t SET n = 1 WHERE id % 3 = 0")
    on_workers(
        """MERGE INTO ice.n.t t USING (SELECT value AS id FROM range(150, 210)) s ON t.id = s.id
           WHEN MATCHED THEN UPDATE SET n = 2 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 2)"""
    )
    rows = [{"id": n, "n": 2 if n >= 150 else int(n % 3 == 0)} for n in range(10, 210)]
    lake.check(rows)
    lake.maintain()
    lake.check(rows)
    assert len(lake.files()) == 4
    assert lake.table().scan(row_filter="id = 153").to_arrow().to_pylist() == [rows[143]]
    assert not before or lake.duckdb(row_ids) == before


def test_equality_deletes_reach_the_workers(lake, on_workers):
    table = Table(lake.folder / "built", [field(1, "id", "long")])
    table.commit([table.data_file({"id": range(n, n + 5)}) for n in range(0, 20, 5)])
    table.commit([table.equality_deletes({"id": [1, 2, 17]}, [1])])
    lake.register(table)
    on_workers("SELECT sum(id) FROM ice.n.t")
    lake.run("CREATE TABLE ice.n.total AS SELECT sum(id) AS id FROM ice.n.t")
    lake.check(ids(170), "total")
