"""`Table` for the tables of an Iceberg catalog."""

import datafusion
import pyarrow as pa
import pytest

import datafusion_weir as weir


@pytest.fixture
def stock(lake, tmp_path):
    lake.sql(f"ATTACH 'sqlite:///{tmp_path}/c.db' AS ice (TYPE iceberg, WAREHOUSE '{tmp_path}/ice')")
    lake.sql("CREATE SCHEMA ice.shop; CREATE TABLE ice.shop.stock (id BIGINT, units BIGINT)")
    return lake.table("ice.shop.stock")


def test_each_write(stock):
    assert stock.append(pa.table({"id": [1, 2], "units": [10, 20]}), app_version=("feed", 1)).rows_inserted == 2
    assert stock.append(pa.table({"id": [9]}), app_version=("feed", 1)).skipped
    done = stock.upsert(pa.table({"units": [21, 30], "id": [2, 3]}), on="id")
    assert (done.version, done.rows_updated, done.rows_inserted) == (2, 1, 1)
    assert stock.update({"units": "units + 1"}, "id = ?", [3]).rows_updated == 1
    assert stock.merge(pa.table({"id": [1]}), "target.id = source.id").when_matched_delete().execute().rows_deleted == 1
    stock.maintain()
    assert sorted(stock.scan()) == [(2, 21), (3, 31)]
    assert (stock.version(), stock.app_version("feed")) == (stock.health()["version"], 1)


def test_a_table_follows_its_columns(lake, stock):
    stock.append(pa.table({"id": [1], "note": ["a"]}), merge_schema=True)
    lake.sql("ALTER TABLE ice.shop.stock DROP COLUMN units")
    assert list(stock.scan()) == [(1, "a")]


def test_datafusion_is_refused_by_name(stock):
    with pytest.raises(weir.exceptions.UnsupportedError, match="Iceberg"):
        stock.__datafusion_table_provider__(datafusion.SessionContext())
