"""The recipes, and the Python in the manual."""

import os
import random
import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import duckdb
import duckdb_extensions
import pytest

import datafusion_weir as weir

PACKAGE = Path(__file__).parent.parent


def recipe(name):
    return SimpleNamespace(**runpy.run_path(PACKAGE / "examples" / name))


@pytest.mark.parametrize("page", ["../README.md", "../docs/python.md", "README.md"])
def test_the_examples_of_each_page_run(run_python, page):
    blocks = re.findall(r"```python\n(.*?)```", (PACKAGE / page).read_text(), re.DOTALL)
    assert blocks
    assert run_python("".join(blocks) + "print('done')").endswith("done")


class Broker:
    """A topic of three partitions, whose consumer dies now and then."""

    def __init__(self):
        self.rng, self.positions = random.Random(1), {}

    def seek(self, partition, offset):
        self.positions[partition] = offset

    def poll(self):
        messages = []
        for partition, start in self.positions.items():
            self.positions[partition] = end = min(start + self.rng.randint(1, 9), 20 * (partition + 1))
            messages += [SimpleNamespace(partition=partition, offset=at, value=b"v") for at in range(start, end)]
        if self.rng.random() < 0.5:
            raise ConnectionError
        return messages


def test_the_consumer_writes_exactly_once(lake):
    lake.sql("CREATE TABLE events (part INT, position BIGINT, value BINARY)")
    broker, deaths = Broker(), 0
    while True:
        try:
            recipe("consumer.py").consume(broker, "clicks", [0, 1, 2], lake.table("events"))
            break
        except ConnectionError:
            deaths += 1
    assert deaths > 2
    expected = [(partition, at) for partition in range(3) for at in range(20 * (partition + 1))]
    assert sorted(lake.sql("SELECT part, position FROM events")) == expected


def test_a_ducklake_table_is_copied(tmp_path):
    duckdb_extensions.import_extension("ducklake")
    with duckdb.connect() as old:
        old.sql(f"ATTACH 'ducklake:{tmp_path}/old.db' AS old; USE old")
        old.sql("CREATE TABLE t AS SELECT range AS id, [range] AS ids FROM range(1000); DELETE FROM t WHERE id > 1")
    recipe("from_ducklake.py").copy(f"{tmp_path}/old.db", "t", f"{tmp_path}/new")
    assert sorted(weir.connect().table(tmp_path / "new").scan()) == [(0, [0]), (1, [1])]


WRITE_PAIMON = """
import pyarrow as pa
from pypaimon import CatalogFactory, Schema
catalog = CatalogFactory.create({"warehouse": "old"})
catalog.create_database("db", False)
columns = pa.schema([pa.field("id", pa.int64(), False), ("name", pa.string())])
catalog.create_table("db.t", Schema.from_pyarrow_schema(columns, primary_keys=["id"], options={"bucket": "2"}), False)
for rows in ({"id": [1, 2], "name": ["a", "b"]}, {"id": [2, 3], "name": ["B", None]}):
    builder = catalog.get_table("db.t").new_batch_write_builder()
    write = builder.new_write()
    write.write_arrow(pa.table(rows, columns))
    builder.new_commit().commit(write.prepare_commit())
"""


@pytest.mark.skipif(
    "WEIR_PAIMON_PYTHON" not in os.environ, reason="pypaimon needs an older pyarrow, and so its own Python"
)
def test_a_paimon_table_is_copied(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(weir.__file__).parent.parent)}
    for arguments in (["-c", WRITE_PAIMON], [PACKAGE / "examples/from_paimon.py", "old", "db.t", "new"]):
        subprocess.run([os.environ["WEIR_PAIMON_PYTHON"], *arguments], cwd=tmp_path, env=environment, check=True)
    assert sorted(weir.connect().table(tmp_path / "new").scan()) == [(1, "a"), (2, "B"), (3, None)]
