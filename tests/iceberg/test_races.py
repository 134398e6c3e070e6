"""Writers that run at once lose nothing."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException

from shell import ids


def at_once(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        for job in [pool.submit(job) for job in jobs]:
            job.result()


def test_pyiceberg_appends_beside_changes_and_maintenance(lake):
    lake.run("CREATE TABLE ice.n.t AS SELECT value AS id FROM range(10)")

    def append():
        left = list(range(100, 130))
        while left:
            try:
                lake.table().append(pa.table({"id": left[-1:]}))
                left.pop()
            except CommitFailedException:
                continue

    inserts = [f"INSERT INTO ice.n.t VALUES ({n})" for n in range(200, 220)]
    deletes = [f"DELETE FROM ice.n.t WHERE id = {n}" for n in range(8)]
    at_once(
        append,
        lambda: lake.run(*inserts),
        lambda: lake.run(*deletes),
        lambda: [lake.maintain() for _ in range(3)],
    )
    lake.check(ids(8, 9, *range(100, 130), *range(200, 220)))


@pytest.mark.parametrize("version", [2, 3])
def test_no_increment_is_lost_and_no_key_is_inserted_twice(lake, version):
    lake.run(
        f"CREATE TABLE ice.n.t (id BIGINT, n INT) TBLPROPERTIES ('format-version' = '{version}')"
    )
    count = """MERGE INTO ice.n.t t USING (SELECT value AS id FROM range({})) s ON t.id = s.id
               WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 1)"""
    merges = [count.format(n) for n in range(1, 6)]
    at_once(*[lambda: lake.run(*merges)] * 3, lambda: [lake.maintain() for _ in range(3)])
    lake.check([{"id": n, "n": 3 * (5 - n)} for n in range(5)])
