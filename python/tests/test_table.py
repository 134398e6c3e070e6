"""Writes and maintenance through `Table`."""

import logging
from decimal import Decimal

import datafusion
import deltalake
import pyarrow as pa
import pytest

import datafusion_weir as weir


def test_each_write(stock):
    assert stock.append(pa.table({"ID": [3]}), message="three").rows_inserted == 1
    done = stock.upsert(pa.table({"units": [21, 40], "id": [2, 4]}), on="id")
    assert (done.version, done.rows_updated, done.rows_inserted) == (3, 1, 1)
    assert stock.update({"units": "coalesce(units, 0) + $n -- why"}, "id = 3", {"n": 30}).rows_updated == 1
    assert stock.delete("id = ?", [1]).rows_deleted == 1
    done = (
        stock.merge(pa.table({"id": [2, 3, 5], "units": [0, 3, 50]}), "target.id = source.id")
        .when_matched_delete("source.units = 0")
        .when_matched_update({"units": "target.units + source.units"})
        .when_not_matched_insert()
        .when_not_matched_by_source_update({"units": "$gone"})
        .execute({"gone": -1})
    )
    assert (done.rows_deleted, done.rows_updated, done.rows_inserted) == (1, 2, 1)
    assert sorted(stock.scan()) == [(3, 33), (4, -1), (5, 50)]
    theirs = pa.table(deltalake.DeltaTable(stock.location).scan()).sort_by("id")
    assert theirs.to_pydict() == {"id": [3, 4, 5], "units": [33, -1, 50]}


def test_an_upsert_compares_keys_as_they_are_stored(lake):
    lake.sql("CREATE TABLE t (k DECIMAL(5, 2), v BIGINT)")
    for value in (1, 2):
        lake.table("t").upsert(pa.table({"k": [Decimal("1.006")], "v": [value]}), on=["k"])
    assert lake.sql("FROM t").fetchall() == [(Decimal("1.01"), 2)]


def test_application_versions(lake, stock):
    rows = pa.table({"id": [9], "units": [9]})
    lake.sql("SET lake.app_id = 'sql'; SET lake.app_version = 5")
    assert [stock.append(rows, app_version=("a", n)).skipped for n in (7, 7, 6, 8)] == [False, True, True, False]
    assert [stock.upsert(rows, "id", app_version={"b": 1, "c": 2}).skipped for _ in range(2)] == [False, True]
    assert [stock.app_version(name) for name in ("a", "c", "sql")] == [8, 2, None]
    lake.sql("DELETE FROM stock WHERE id = 9; DELETE FROM stock WHERE id = 1")
    assert (stock.app_version("sql"), stock.scan().fetchall()) == (5, [(2, 20)])


def test_new_columns(stock):
    rows = pa.table({"id": [3], "note": ["new"]})
    with pytest.raises(weir.InputError, match="note"):
        stock.append(rows)
    stock.append(rows, merge_schema=True)
    assert stock.scan("id = 3").fetchall() == [(3, None, "new")]


def test_a_stream_is_spooled_for_a_retry(lake, stock, tmp_path):
    rival = weir.connect(tmp_path / "lake")
    rival.sql("INSERT INTO stock VALUES (4, 40)")

    def batches():
        yield pa.table({"id": [1], "units": [11]})
        rival.sql("OPTIMIZE stock")
        yield pa.table({"id": [3], "units": [33]})

    merge = stock.merge(batches(), "target.id = source.id")
    done = merge.when_matched_update({"units": "target.units + source.units"}).when_not_matched_insert().execute()
    assert (done.version, sorted(stock.scan())) == (4, [(1, 21), (2, 20), (3, 33), (4, 40)])


def test_a_conflict_is_told_apart(stock, tmp_path):
    def batches():
        yield pa.table({"id": [3]})
        weir.connect(tmp_path / "lake").sql("ALTER TABLE stock ADD CONSTRAINT small CHECK (id < 3)")

    with pytest.raises(weir.ConflictError):
        stock.append(batches())
    assert len(stock.scan().fetchall()) == 2


def test_maintenance_progress_and_warnings(tmp_path, caplog):
    seen = []
    lake = weir.connect(tmp_path, progress=seen.append)
    lake.sql("CREATE TABLE t AS SELECT value AS id FROM range(1000)")
    table = lake.table(tmp_path / "t")
    with caplog.at_level(logging.WARNING, "datafusion_weir"):
        table.delete("id % 2 = 0")
    assert "deleted rows" in caplog.text
    assert table.health()["deleted_rows"] == 500
    assert table.maintain(steps=["rewrite"], dry_run=True)[0]["files"] == 1
    assert [step["step"] for step in table.maintain(threshold=0.2)][:2] == ["rewrite", "compact"]
    assert table.health()["deleted_rows"] == 0
    assert {("write", 1000), ("rewrite", 0)} <= {(now.step, now.rows_done) for now in seen if now.is_finished}
    with pytest.raises(weir.InputError, match="threshold"):
        table.maintain(treshold=0.2)
    assert weir.connect(tmp_path, progress=True).sql("INSERT INTO t FROM t").fetchall() == [(500,)]


def test_datafusion_queries_and_inserts(stock):
    host = datafusion.SessionContext()
    host.register_table("stock", stock)
    host.register_table("first", weir.DeltaTable(stock.location))
    grouped = "SELECT value % 1000 + 10, count(*) FROM range(100000) GROUP BY 1"
    assert host.sql(f"INSERT INTO stock {grouped}").to_pydict() == {"count": [1000]}
    query = "SELECT count(*) AS n, sum(units) AS units FROM stock WHERE id > 1 AND abs(id) < 20"
    assert host.sql(query).to_pydict() == {"n": [11], "units": [1020]}
    assert host.sql("SELECT count(*) AS n FROM first").to_pydict() == {"n": [2]}
    with pytest.raises(Exception, match="zero"):
        host.sql("INSERT INTO stock SELECT value, 1 / (value - 90000) FROM range(100000)").collect()
    host.sql("INSERT OVERWRITE stock SELECT a.id, b.units FROM stock a JOIN first b USING (id)").collect()
    assert (stock.version(), sorted(stock.scan())) == (3, [(1, 10), (2, 20)])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_fault_in_showing_progress_fails_no_write(stock, tmp_path):
    table = weir.connect(tmp_path / "lake", progress=lambda _: 1 / 0).table("stock")
    assert table.delete("id = 1").rows_deleted == 1


def test_a_condition_cannot_leave_its_brackets(stock):
    with pytest.raises(weir.InputError, match="closes a bracket"):
        stock.delete("id = 1) OR (id = 2")
    assert stock.delete("(id = 1) AND ')' <> e'\\')' /* ) */ -- )").rows_deleted == 1


def test_datafusion_stores_no_null_for_a_default(lake):
    lake.sql("CREATE TABLE t (a INT, b INT DEFAULT 5)")
    host = datafusion.SessionContext()
    host.register_table("t", lake.table("t"))
    with pytest.raises(Exception, match="has a default"):
        host.sql("INSERT INTO t (a) VALUES (1)").collect()
    host.sql("INSERT INTO t (b) VALUES (2)").collect()
    assert lake.sql("FROM t").fetchall() == [(None, 2)]
