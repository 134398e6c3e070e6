"""Data from other libraries."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import datafusion_weir as weir
from datafusion_weir import exceptions

ROWS = pa.table({"id": range(5000), "name": [None if n < 2000 else f"n{n}" for n in range(5000)]})
REPEATABLE = {
    "table": lambda: ROWS,
    "batch": lambda: ROWS.to_batches()[0],
    "list": lambda: ROWS.to_batches(700),
    "dataset": lambda: pyarrow.dataset.dataset(ROWS),
    "polars": lambda: pl.DataFrame(ROWS),
    "lazy": lambda: pl.DataFrame(ROWS).lazy(),
    "pandas": lambda: ROWS.to_pandas(),
    "objects": lambda: pd.DataFrame(ROWS.to_pydict(), dtype=object).iloc[::-1],
    "indexed": lambda: ROWS.to_pandas().set_index("id"),
    "duckdb": lambda: duckdb.connect().from_arrow(ROWS),
}
STREAMS = {
    "reader": lambda: ROWS.to_reader(700),
    "batches": lambda: iter(ROWS.to_batches(700)),
    "mixed": lambda: iter([ROWS[:10], pl.DataFrame(ROWS[10:3000]), ROWS[3000:].select([1, 0]).to_pandas()]),
}


@pytest.mark.parametrize("kind", [*REPEATABLE, *STREAMS])
def test_each_kind_of_data(lake, kind):
    lake.register("Rows", (REPEATABLE | STREAMS)[kind]())
    assert lake.sql("SELECT id, name FROM rows ORDER BY id").to_arrow().to_pylist() == ROWS.to_pylist()
    if kind in REPEATABLE:
        assert lake.sql("SELECT count(*) FROM rows").fetchall() == [(5000,)]
    else:
        with pytest.raises(weir.InputError, match="only once"):
            lake.sql("SELECT count(*) FROM rows")


LAYOUTS = {
    "plain": lambda values: values,
    "list": lambda values: pa.ListArray.from_arrays(range(len(values) + 1), values),
    "struct": lambda values: pa.StructArray.from_arrays([values], ["n"]),
    "dictionary": lambda values: pa.DictionaryArray.from_arrays(range(len(values)), values),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("as_reader", [False, True])
def test_a_stream_may_refill_its_buffer(lake, layout, as_reader):
    def batch(numbers):
        return pa.record_batch({"v": LAYOUTS[layout](pa.array(numbers))})

    def refilled():
        buffer = np.zeros(100, dtype="int64")
        for start in range(0, 5000, 100):
            buffer[:] = range(start, start + 100)
            yield batch(buffer)

    expected = batch(np.arange(5000))
    lake.register("s", pa.RecordBatchReader.from_batches(expected.schema, refilled()) if as_reader else refilled())
    lake.sql("CREATE TABLE t AS SELECT * FROM s")
    assert lake.sql("SELECT v FROM t ORDER BY v").to_arrow().to_pylist() == expected.to_pylist()


def test_two_streams_of_duckdb_lose_no_rows(lake):
    other = duckdb.connect()
    lake.register("a", other.sql("FROM range(2500000)"))
    lake.register("b", other.sql("FROM range(2500000)"))
    try:
        assert lake.sql("SELECT count(*) FROM (FROM a UNION ALL FROM b)").fetchall() == [(5_000_000,)]
    except weir.InputError as error:
        assert "one stream at a time" in str(error)


def test_a_result_feeds_a_write(lake, stock):
    assert stock.append(lake.sql("SELECT value AS id FROM range(100000)")).rows_inserted == 100_000


def test_registered_names(lake, stock):
    with pytest.raises(weir.InputError, match="has that name"):
        lake.register("stock", ROWS)
    lake.register("a.b", ROWS)
    lake.register("a.b", ROWS[:1])
    assert lake.sql('SELECT count(*) FROM "a.b"').fetchall() == [(1,)]
    lake.unregister("a.b")
    lake.unregister("stock")
    assert [row[2] for row in lake.sql("SHOW TABLES") if row[1] != "information_schema"] == ["stock"]


def test_data_that_cannot_be_read(stock):
    for data in ({"id": [1]}, [{"id": 1}], "rows.csv", 7):
        with pytest.raises(TypeError, match="rows cannot be taken"):
            stock.append(data)
    with pytest.raises(exceptions.SchemaMismatchError, match="one schema"):
        stock.append(iter([pa.table({"id": [1]}), pa.table({"id": [1.5]})]))
    with pytest.raises(exceptions.UnsupportedError, match="pandas.period"):
        stock.append(pd.DataFrame({"id": pd.period_range("2025-01", periods=2, freq="M")}))
    assert stock.append(iter([])).rows_inserted == 0
    assert stock.version() == 1


@pytest.mark.parametrize(
    "wrap", [iter, lambda batches: pa.RecordBatchReader.from_batches(ROWS.select([0]).schema, batches)]
)
def test_an_exception_comes_back_as_itself(stock, wrap):
    failure = ZeroDivisionError("mine")

    def batches():
        yield from ROWS.select([0]).to_batches(100)
        raise failure

    with pytest.raises(ZeroDivisionError) as caught:
        stock.append(wrap(batches()))
    assert caught.value is failure
    assert stock.version() == 1


@pytest.mark.parametrize("kind", STREAMS)
def test_a_retry_needs_a_new_stream(stock, kind):
    rows = STREAMS[kind]()
    with pytest.raises(weir.InputError, match="name"):
        stock.append(rows, app_version=("a", 1))
    with pytest.raises(weir.InputError, match="only once"):
        stock.append(rows, app_version=("a", 1), merge_schema=True)
    assert stock.app_version("a") is None


def test_duckdb_over_a_stream_is_run_once(stock):
    relation = duckdb.connect().from_arrow(ROWS.select([0]).to_reader(100))
    assert stock.append(relation).rows_inserted == 5000


def test_awkward_frames(lake):
    frame = pd.DataFrame({"num_rows": [1], 7: ["a"], "id": [2]}).set_index("id", drop=False)
    lake.register("frame", frame)
    assert lake.sql('SELECT num_rows, "7", id FROM frame').fetchall() == [(1, "a", 2)]


def test_awkward_columns_of_polars(stock):
    assert stock.append(pl.DataFrame({"id": [3], "units": [None]})).rows_inserted == 1
    with pytest.raises(exceptions.UnsupportedError, match="Python objects"):
        stock.append(pl.DataFrame({"id": pl.Series([object()], dtype=pl.Object)}))


def test_slices_of_nested_columns(lake):
    inner = pa.struct({"b": pa.struct({"c": pa.int64()})})
    values = [None if n == 3 else {"b": None if n == 4 else {"c": n}} for n in range(9)]
    columns = {
        "s": pa.array(values, inner),
        "l": pa.array([[own, own] for own in values], pa.list_(inner)),
        "f": pa.array([[own, None] for own in values], pa.list_(inner, 2)),
        "v": pa.ListArray.from_arrays(range(10), pa.array([None, *values], inner)[1:]),
    }
    rows = pa.table(columns)
    batch = rows.to_batches()[0]
    for data in (rows[2:], rows[2:].to_reader(2), batch[2:], batch.to_struct_array()[2:]):
        lake.register("rows", data)
        assert lake.sql("FROM rows").to_arrow().to_pylist() == rows[2:].to_pylist()


def test_what_would_lose_values_is_refused(lake):
    day = pd.Timestamp("2020-01-01 05:00").to_pydatetime()
    for frame in (pd.DataFrame({"x": [day.date(), day]}), pd.DataFrame({"x": [1]}, pd.Index([5], name="x"))):
        with pytest.raises(weir.InputError, match="'x'"):
            lake.register("frame", frame)
    assert lake.sql("SELECT 2 IN (?), 2 IN (?)", [pd.Series([1, 2]), pa.array([1])]).fetchall() == [(True, False)]
