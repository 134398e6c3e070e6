"""Maintenance keeps every row, and every file that a snapshot needs."""

from pathlib import Path

import pyarrow as pa
import pytest

from builder import DATA, EQUALITY, Table
from shell import bag, ids
from values import field

EXPIRE = "ALTER TABLE ice.n.t SET TBLPROPERTIES ('history.expire.max-snapshot-age-ms' = '0')"
VACUUM = "SELECT * FROM lake_vacuum('ice.n.t', retain_hours => 0, force => true)"


def local(uri):
    return Path(uri.removeprefix("file://"))


def with_backlog(lake, version):
    """Registers a table with deletes of both kinds, and returns its rows."""
    table = Table(lake.folder / "built", [field(1, "id", "long")], version)
    low, high = (table.data_file({"id": range(n, n + 50)}) for n in [0, 50])
    table.commit([low, high])
    if version == 2:
        table.commit([table.position_deletes({low: [0], high: [0]})])
    else:
        table.commit(table.vectors({low: [0], high: [0]}))
    table.commit([table.equality_deletes({"id": [7, 8, 57]}, [1]), table.data_file({"id": [7]})])
    lake.register(table)
    return [n for n in range(100) if n not in [0, 50, 8, 57]]


@pytest.mark.parametrize("version", [2, 3])
def test_equality_deletes_become_positions(lake, version):
    rows = with_backlog(lake, version)
    lake.maintain(", steps => 'checkpoint'")
    assert EQUALITY not in [own.content for own in lake.files()]
    lake.check(ids(*rows))


@pytest.mark.parametrize("version", [2, 3])
def test_changes_under_equality_deletes(lake, version):
    rows = with_backlog(lake, version)
    lake.run("DELETE FROM ice.n.t WHERE id = 9", "UPDATE ice.n.t SET id = 57 WHERE id = 58")
    lake.check(ids(57, *(n for n in rows if n not in [9, 58])), pyiceberg=False)


@pytest.mark.parametrize("version", [2, 3])
def test_maintenance_reaches_a_fixed_point(lake, version):
    rows = with_backlog(lake, version)
    advice = "SELECT advice FROM lake_health('ice.n.t')"
    assert "delete files" in lake.rows(advice)[0]["advice"]
    lake.maintain()
    lake.check(ids(*rows))
    assert [own.content for own in lake.files()] == [DATA]
    settled = lake.table().metadata_location
    lake.maintain()
    assert lake.table().metadata_location == settled
    assert lake.rows(advice) == [{"advice": None}]


def test_manifests_are_merged_as_they_pile_up(lake):
    lake.run(
        "CREATE TABLE ice.n.t (id BIGINT) "
        "TBLPROPERTIES ('commit.manifest.min-count-to-merge' = '4')",
        *(f"INSERT INTO ice.n.t VALUES ({n})" for n in range(14)),
    )
    table = lake.table()
    assert len(table.current_snapshot().manifests(table.io)) <= 4
    lake.check(ids(*range(14)))


def test_tags_and_branches_keep_their_files(lake):
    lake.run("CREATE TABLE ice.n.t (id BIGINT)")
    snapshots, files = [], []
    for n in range(6):
        lake.run(f"INSERT OVERWRITE ice.n.t VALUES ({n})")
        snapshots.append(lake.table().current_snapshot().snapshot_id)
        files.append(local(lake.files()[0].file_path))
    lake.table().manage_snapshots().create_tag(snapshots[1], "audit").commit()
    lake.table().manage_snapshots().create_branch(snapshots[3], "work").commit()
    lake.run(EXPIRE, "SELECT * FROM lake_clean_log('ice.n.t')", VACUUM)
    assert [own.exists() for own in files] == [False, True, False, True, False, True]
    lake.check(ids(5))
    for name, n in [("audit", 1), ("work", 3)]:
        assert bag(lake.rows(f"SELECT * FROM ice.n.t VERSION AS OF '{name}'")) == bag(ids(n))


def test_vacuum_takes_only_old_orphans(lake):
    lake.run("CREATE TABLE ice.n.t AS SELECT 1 AS id")
    data = local(lake.table().location()) / "data"
    orphan, notes = data / "left.parquet", data / "notes.txt"
    orphan.touch(), notes.touch()
    lake.maintain()
    lake.refused("SELECT * FROM lake_vacuum('ice.n.t', retain_hours => 0)", "force")
    assert orphan.exists()
    lake.run(VACUUM)
    assert not orphan.exists() and notes.exists()
    lake.check(ids(1))


def test_vacuum_spares_another_table_in_its_folder(lake):
    lake.run("CREATE TABLE ice.n.t AS SELECT 1 AS id")
    first = lake.table()
    other = lake.catalog.create_table("n.other", first.schema(), location=first.location())
    other.append(first.scan().to_arrow())
    lake.refused(VACUUM, "n/t", "another table")
    lake.check(ids(1), "other")


@pytest.mark.parametrize("inside", ["", "/inner"])
def test_a_delta_table_spares_an_iceberg_table_in_its_folder(lake, inside):
    delta = lake.folder / "delta"
    lake.run(f"CREATE TABLE '{delta}' AS SELECT 1 AS id")
    lake.refused(f"CREATE TABLE ice.n.t (id INT) LOCATION '{delta}'", "other files")
    lake.catalog.create_table("n.t", pa.schema({"id": pa.int64()}), f"file://{delta}{inside}")
    lake.run("INSERT INTO ice.n.t VALUES (5)", VACUUM.replace("ice.n.t", str(delta)))
    lake.check(ids(5))
    if not inside:
        lake.refused(VACUUM, "_delta_log", "another table")


def test_vacuum_spares_a_delta_table_in_its_folder(lake):
    delta = f"'{lake.folder}/warehouse/n/t/data/delta'"
    lake.run("CREATE TABLE ice.n.t AS SELECT 1 AS id", f"CREATE TABLE {delta} AS SELECT 2 AS id")
    lake.refused(VACUUM, "_delta_log", "another table")
    assert lake.rows(f"SELECT max(id + 1) AS id FROM {delta}") == ids(3)


def test_vacuum_stops_at_a_missing_file(lake):
    lake.run("CREATE TABLE ice.n.t AS SELECT 1 AS id")
    path = local(lake.files()[0].file_path)
    moved = path.rename(path.with_name("moved.parquet"))
    lake.refused(VACUUM, "n/t", path.name)
    assert moved.exists()
