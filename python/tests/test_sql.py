"""Statements, their parameters and their results."""

import datetime as dt
import math
import uuid
import weakref
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import datafusion_weir as weir
from datafusion_weir import exceptions

VALUES = [
    None,
    True,
    0,
    -(2**63),
    2**63 - 1,
    10**30,
    0.1,
    -1e300,
    math.inf,
    "",
    "it's ''; DROP TABLE t; -- \\ $1 ? é\n",
    b"\x00\xff'",
    Decimal("-0.050"),
    Decimal("1E+3"),
    dt.date(1, 1, 1),
    dt.time(23, 59, 59, 999999),
    dt.datetime(9999, 12, 31, 23, 59, 59, 999999),
    dt.datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo")).astimezone(dt.UTC),
    [1, None, -3],
    [["a"], []],
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_parameter_comes_back_as_it_went(lake, value):
    assert lake.sql("SELECT ?", [value]).fetchall() == [(value,)]
    assert lake.sql("SELECT $v AS v", {"v": value}).to_arrow()["v"].to_pylist() == [value]


def test_parameters_of_other_types(lake):
    tokyo = dt.datetime(2025, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    values = [np.int32(3), np.datetime64("2025-01-02T03", "ns"), uuid.UUID(int=1), tokyo, -dt.timedelta(hours=25)]
    [row] = lake.sql("SELECT $1, CAST($2 AS STRING), $3, $4, $4 + $5, isnan($6)", [*values, math.nan])
    assert row == (3, "2025-01-02T03:00:00", str(uuid.UUID(int=1)), tokyo, tokyo - dt.timedelta(hours=25), True)


def test_parameters_in_every_kind_of_statement(lake, stock, tmp_path):
    lake.sql("INSERT INTO stock VALUES (?, ?)", (3, -30))
    lake.sql("UPDATE stock SET units = 1-$n WHERE id IN ($ids)", {"n": -1, "ids": {1, 2}})
    lake.sql("DELETE FROM stock WHERE id IN (?)", [[]])
    lake.sql("CREATE TABLE copy LOCATION ? AS SELECT * FROM stock WHERE id NOT IN (?)", [str(tmp_path / "it's"), []])
    assert sorted(lake.sql("SELECT * FROM copy")) == [(1, 2), (2, 2), (3, -30)]
    assert lake.sql("SELECT id FROM stock VERSION AS OF ? ORDER BY id DESC LIMIT ?", [1, 1]).fetchall() == [(2,)]
    lake.sql("SET lake.commit_message = ?", ["a 'b'"])
    lake.sql("DELETE FROM stock")
    assert lake.sql("SELECT message FROM lake_history(?) LIMIT 1", ["stock"]).fetchall() == [("a 'b'",)]


@pytest.mark.parametrize(
    ("statement", "parameters", "cause"),
    [
        ("SELECT $a, $b", {"a": 1}, r"no value was given for the parameter \$b"),
        ("SELECT ?", [1, 2], "2 values were given for 1"),
        ("SELECT ?", [object()], "cannot be this object"),
        ("SELECT ?", [[1, "a"]], "mixes"),
        ("SELECT ?", [[2**53 + 1, 0.5]], "no float holds"),
        ("SELECT ?", [np.datetime64("20000-01-01")], "cannot hold"),
        ("SELECT ?", [Decimal("NaN")], "finite"),
        ("SELECT ?; SELECT ?", [1, 2], "give them names"),
        (" -- nothing", None, "no statement"),
    ],
)
def test_bad_parameters(lake, statement, parameters, cause):
    with pytest.raises(weir.InputError, match=cause):
        lake.sql(statement, parameters)


def test_a_script_is_parsed_before_it_runs(lake):
    with pytest.raises(weir.InputError, match="SELCT"):
        lake.sql("CREATE VIEW v AS SELECT 1; SELCT 2")
    assert lake.sql("CREATE VIEW v AS SELECT $a; FROM v", {"a": "it's"}).fetchall() == [("it's",)]


def test_objects_are_those_of_pyarrow(lake):
    rows = pa.table(
        {
            "m": pa.array([[("a", 1)], None, [("b", None)]], pa.map_(pa.string(), pa.int32())),
            "s": [{"x": [1.5], "y": "a"}, None, {"x": None, "y": "b"}],
            "d": pa.array(["x", None, "x"]).dictionary_encode(),
            "n": pa.array([Decimal("1.50"), None, Decimal("-0.01")]),
            "z": pa.nulls(3),
        }
    ).slice(1)
    lake.register("rows", rows)
    assert lake.sql("FROM rows").fetchall() == [tuple(row.values()) for row in rows.to_pylist()]
    assert lake.sql("SELECT INTERVAL '1 month', map(['a'], [1])").fetchall() == [("1 mons", [("a", 1)])]
    with pytest.raises(weir.InputError, match="Python cannot hold"):
        lake.sql("SELECT arrow_cast(9223372036854775807, 'Timestamp(µs)')").fetchall()


def test_a_result_goes_to_each_library(lake):
    lake.sql("CREATE TABLE t AS SELECT value AS id, 'n' || value AS name FROM range(2)")
    result, expected = lake.sql("SELECT * FROM t ORDER BY id"), {"id": [0, 1], "name": ["n0", "n1"]}
    assert result.to_arrow() == pa.table(expected) == result.to_reader().read_all() == pa.table(result)
    assert result.to_polars().to_dict(as_series=False) == result.to_pandas().to_dict("list") == expected
    assert duckdb.sql("SELECT max(name) FROM result").fetchall() == [("n1",)]
    assert (result.fetchone(), result.fetchall(), result.fetchone()) == ((0, "n0"), [(1, "n1")], None)
    assert lake.sql("SELECT * FROM t WHERE false").to_polars().columns == ["id", "name"]


def test_a_result_streams_and_is_never_short(lake):
    endless = lake.sql("SELECT value FROM range(1000000000000)")
    assert endless.fetchmany(2) == [(0,), (1,)]
    assert "rows or more, 20 shown" in repr(endless)
    large = lake.sql("FROM range(2000000)")
    assert large.to_arrow().num_rows == 2_000_000
    with pytest.raises(weir.InputError, match="only once"):
        large.to_arrow()
    failing = lake.sql("SELECT 1 / (value - 50000) FROM range(100000)")
    with pytest.raises(weir.InputError, match="zero"):
        failing.fetchmany(100_000)
    for read in (failing.fetchone, failing.to_arrow):
        with pytest.raises(weir.InputError, match="has failed"):
            read()


def test_a_result_shows_as_a_table(lake):
    result = lake.sql("SELECT '<b>' AS tag, NULL AS nothing")
    assert repr(result) == "tag  nothing\n---  -------\n<b>  NULL\n(1 row)"
    assert "<td>&lt;b&gt;</td>" in result._repr_html_()


def test_errors_have_kinds(lake, stock, tmp_path):
    with pytest.raises(weir.InputError, match=r"\^\^\^\^"):
        lake.sql("SELECT unit FROM stock")
    with pytest.raises(exceptions.NotFoundError):
        lake.table(tmp_path / "none")
    with pytest.raises(exceptions.AlreadyExistsError):
        lake.sql("CREATE TABLE stock (id INT)")
    with pytest.raises(weir.InputError, match="read-only"):
        weir.connect(tmp_path / "lake", read_only=True).sql("DELETE FROM stock")
    next((tmp_path / "lake/stock").glob("*.parquet")).unlink()
    with pytest.raises(weir.StorageError) as failure:
        weir.connect(tmp_path / "lake").sql("FROM stock")
    assert failure.value.table.endswith("stock") and not failure.value.may_have_committed


def test_options(tmp_path, monkeypatch):
    for option in ({"memory_limit": "lots"}, {"threads": 0}, {"max_spill": -1}):
        with pytest.raises(weir.InputError, match=next(iter(option))):
            weir.connect(**option)
    monkeypatch.setenv("WEIR_WAREHOUSE", str(tmp_path))
    monkeypatch.setenv("WEIR_THREADS", "3")
    with weir.connect() as lake:
        lake.sql("CREATE TABLE t AS SELECT 1 AS id")
        assert lake.sql("SHOW datafusion.execution.target_partitions").fetchone()[1] == "3"
    assert (tmp_path / "t/_delta_log").is_dir()
    with pytest.raises(weir.InputError, match="closed"):
        lake.sql("SELECT 1")


def test_a_result_that_is_dropped_is_freed_at_once(lake):
    result = lake.sql("FROM range(1000000000)")
    assert result.fetchone() == (0,)
    reference = weakref.ref(result)
    del result
    assert reference() is None
