"""PyIceberg and DuckDB must read what each kind of statement writes."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo

from shell import SEEDS, bag, ids

COLUMNS = "id BIGINT, kind VARCHAR, day DATE, amount INT"
COPY_ON_WRITE = "".join(
    f", 'write.{statement}.mode' = 'copy-on-write'" for statement in ["delete", "update", "merge"]
)
PROPERTIES = [f"'format-version' = '{n}'{modes}" for modes in ["", COPY_ON_WRITE] for n in [2, 3]]
PARTITIONING = ["", "kind", "bucket(3, id)", "month(day), truncate(1, kind)", "truncate(20, id)"]


def some_rows(rng, keys):
    kinds = ["'a'", "'ab'", "'b/c'", "'é'", "''", "NULL"]
    days = ["'1969-12-31'", "'2024-02-29'", "'2024-03-01'", "NULL"]
    rows = ", ".join(
        f"({key}, CAST({rng.choice(kinds)} AS VARCHAR), CAST({rng.choice(days)} AS DATE), {key % 7})"
        for key in keys
    )
    return f"SELECT * FROM (VALUES {rows}) AS v (id, kind, day, amount)"


def some_change(rng, step):
    """A statement on the table `{}`, which means the same to DuckDB."""
    where = rng.choice(
        ["id % 5 = 1", "kind = 'a'", "day < DATE '2024-03-01' AND amount > 2", "id < 8", "id = 31"]
    )
    fresh = range(100 * step, 100 * step + 20)
    return rng.choice(
        [
            f"INSERT INTO {{}} {some_rows(rng, fresh)}",
            f"DELETE FROM {{}} WHERE {where}",
            f"UPDATE {{}} SET amount = amount + 10 WHERE {where}",
            f"UPDATE {{}} SET kind = 'moved', day = NULL WHERE {where}",
            f"""MERGE INTO {{}} AS t USING ({some_rows(rng, rng.sample(range(80), 25))}) AS s
                ON t.id = s.id
                WHEN MATCHED AND s.amount = 0 THEN DELETE
                WHEN MATCHED THEN UPDATE SET kind = s.kind, amount = t.amount + 1
                WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.kind, s.day, s.amount)""",
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_statements_against_duckdb(lake, seed):
    rng, model = random.Random(seed), duckdb.connect()
    parts = PARTITIONING[seed % len(PARTITIONING)]
    parts = parts and f"PARTITIONED BY ({parts})"
    properties, first = PROPERTIES[seed % len(PROPERTIES)], some_rows(rng, range(60))
    lake.run(
        f"CREATE TABLE ice.n.t ({COLUMNS}) {parts} TBLPROPERTIES ({properties})",
        f"INSERT INTO ice.n.t {first}",
    )
    model.execute(f"CREATE TABLE t ({COLUMNS}); INSERT INTO t {first}")
    for step in range(1, 8):
        change = some_change(rng, step)
        lake.run(change.format("ice.n.t"))
        model.execute(change.format("t"))
        if rng.random() < 0.25:
            lake.maintain()
        lake.check(model.sql("FROM t").to_arrow_table().to_pylist())
    for where in ["kind = 'ab'", "id = 41", "day >= DATE '2024-03-01'", "kind IS NULL"]:
        wanted = bag(model.sql(f"FROM t WHERE {where}").to_arrow_table().to_pylist())
        assert bag(lake.duckdb(f"FROM {{}} WHERE {where}")) == wanted
        found = lake.table().scan(row_filter=where.replace("DATE ", "")).to_arrow()
        assert bag(found.to_pylist()) == wanted


# Each type's name, a literal, its value, the literal as PyIceberg's filters take it, and transforms.
TYPES = [
    ("BOOLEAN", "true", True, "true", []),
    ("INT", "-7", -7, "-7", ["bucket(5, c)", "truncate(4, c)"]),
    ("BIGINT", "-9000000000", -9000000000, "-9000000000", ["bucket(5, c)", "truncate(7, c)"]),
    ("FLOAT", "-1.5", -1.5, "-1.5", []),
    ("DOUBLE", "2.25", 2.25, "2.25", []),
    ("DECIMAL(9, 2)", "-12.34", Decimal("-12.34"), "-12.34", ["bucket(5, c)", "truncate(50, c)"]),
    ("DECIMAL(38, 2)", "1.28", Decimal("1.28"), "1.28", ["bucket(5, c)"]),
    ("DATE", "'1969-12-30'", date(1969, 12, 30), "'1969-12-30'", ["year(c)", "day(c)"]),
    (
        "TIMESTAMP_NTZ",
        "'1969-12-31 23:59:59.5'",
        datetime(1969, 12, 31, 23, 59, 59, 500000),
        "'1969-12-31T23:59:59.5'",
        ["hour(c)", "month(c)", "bucket(5, c)"],
    ),
    (
        "TIMESTAMP WITH TIME ZONE",
        "'2024-03-01 01:00:00+02:00'",
        datetime(2024, 2, 29, 23, tzinfo=UTC),
        "'2024-02-29T23:00:00+00:00'",
        ["day(c)"],
    ),
    ("VARCHAR", f"'{'é' * 70}'", "é" * 70, f"'{'é' * 70}'", ["bucket(5, c)", "truncate(3, c)"]),
    ("BYTEA", "X'616263'", b"abc", None, ["bucket(5, c)", "truncate(2, c)"]),
]


@pytest.mark.parametrize(("kind", "literal", "value", "wanted", "transforms"), TYPES)
def test_others_find_a_value_by_its_partition_and_bounds(
    lake, kind, literal, value, wanted, transforms
):
    for n, parts in enumerate(["", *(f"PARTITIONED BY ({own})" for own in ["c", *transforms])]):
        lake.run(
            f"CREATE TABLE ice.n.t{n} (id INT, c {kind}) {parts}",
            f"INSERT INTO ice.n.t{n} VALUES (1, {literal}), (2, NULL), (3, {literal})",
            f"DELETE FROM ice.n.t{n} WHERE id = 3",
        )
        rows = [{"id": 1, "c": value}, {"id": 2, "c": None}]
        lake.check(rows, f"t{n}")
        for where, row in zip(
            [f"c = {wanted}" if wanted else EqualTo("c", value), "c IS NULL"], rows, strict=True
        ):
            found = lake.table(f"t{n}").scan(row_filter=where).to_arrow().to_pylist()
            assert bag(found) == bag([row]), parts


def test_nested_columns(lake):
    lake.run(
        """CREATE TABLE ice.n.t AS SELECT value AS id, named_struct('a', value, 'b', ['x']) AS s,
           [named_struct('c', value)] AS l, MAP {'k': value} AS m FROM range(3)""",
        "UPDATE ice.n.t SET id = 9 WHERE s.a = 1",
        "DELETE FROM ice.n.t WHERE id = 2",
    )
    row = {"s": {"a": 1, "b": ["x"]}, "l": [{"c": 1}], "m": [("k", 1)]}
    other = {"s": {"a": 0, "b": ["x"]}, "l": [{"c": 0}], "m": [("k", 0)]}
    lake.check([{"id": 9} | row, {"id": 0} | other])


@pytest.mark.parametrize("version", [2, 3])
def test_overwrite_truncate_and_time_travel(lake, version):
    lake.run(
        f"CREATE TABLE ice.n.t TBLPROPERTIES ('format-version' = '{version}') AS "
        "SELECT value AS id FROM range(4)",
        "DELETE FROM ice.n.t WHERE id = 1",
    )
    before = lake.table().current_snapshot().snapshot_id
    lake.run("INSERT OVERWRITE ice.n.t SELECT id + 10 FROM ice.n.t")
    lake.check(ids(10, 12, 13))
    assert [own.content for own in lake.files()] == [0]
    assert bag(lake.rows(f"SELECT * FROM ice.n.t VERSION AS OF {before}")) == bag(ids(0, 2, 3))
    history = lake.rows("SELECT version, operation FROM lake_history('ice.n.t')")
    assert [row["operation"] for row in history] == ["overwrite", "delete", "append"]
    assert history[1]["version"] == before
    lake.run("TRUNCATE TABLE ice.n.t")
    lake.check([])
    assert lake.table().current_snapshot().summary["total-records"] == "0"


def test_columns_are_added_renamed_and_dropped_by_id(lake):
    lake.run(
        "CREATE TABLE ice.n.t (id INT NOT NULL, a VARCHAR, b INT)",
        "INSERT INTO ice.n.t VALUES (1, 'x', 10)",
        "ALTER TABLE ice.n.t RENAME COLUMN a TO name",
        "ALTER TABLE ice.n.t DROP COLUMN b",
        "ALTER TABLE ice.n.t ADD COLUMN b DATE",
        "INSERT INTO ice.n.t VALUES (2, 'y', '2024-01-31')",
    )
    lake.check([{"id": 1, "name": "x", "b": None}, {"id": 2, "name": "y", "b": date(2024, 1, 31)}])
    lake.refused("INSERT INTO ice.n.t VALUES (NULL, 'z', NULL)", "id", "null")


@pytest.mark.parametrize("modes", ["", COPY_ON_WRITE])
def test_rows_keep_their_lineage(lake, modes):
    lineage = "SELECT id, _row_id, _last_updated_sequence_number AS changed FROM {} ORDER BY id"
    lake.run(
        f"CREATE TABLE ice.n.t (id BIGINT, n INT) TBLPROPERTIES ('format-version' = '3'{modes})",
        "INSERT INTO ice.n.t SELECT value, 0 FROM range(4)",
        "INSERT INTO ice.n.t VALUES (4, 0)",
    )
    first = lake.duckdb(lineage)
    assert [row["_row_id"] for row in first] == [0, 1, 2, 3, 4]
    lake.run("UPDATE ice.n.t SET n = 1 WHERE id = 2", "DELETE FROM ice.n.t WHERE id = 0")
    wanted = [first[1], first[2] | {"changed": 3}, first[3], first[4]]
    assert lake.duckdb(lineage) == wanted
    lake.run("OPTIMIZE ice.n.t", "INSERT INTO ice.n.t VALUES (5, 0)")
    *old, new = lake.duckdb(lineage)
    assert old == wanted and new["_row_id"] > 4


def test_compaction_in_several_commits_after_an_upgrade(lake):
    lake.run(
        "CREATE TABLE ice.n.t (id BIGINT) PARTITIONED BY (bucket(4, id))",
        *(f"INSERT INTO ice.n.t SELECT value FROM range({n}, {n + 50})" for n in [0, 50]),
        "ALTER TABLE ice.n.t SET TBLPROPERTIES ('format-version' = '3')",
        "SET lake.maintenance_commit_seconds = 0",
        "OPTIMIZE ice.n.t",
    )
    lake.check(ids(*range(100)))
    assert len(lake.table().snapshots()) > 3 and len(lake.files()) == 4
    assert lake.duckdb("SELECT count(DISTINCT _row_id) AS id FROM {}") == ids(100)


def test_a_partition_field_keeps_its_name(lake):
    lake.run(
        "CREATE TABLE ice.n.t (a INT, c INT) PARTITIONED BY (a)",
        "ALTER TABLE ice.n.t RENAME COLUMN a TO b",
    )
    lake.refused("ALTER TABLE ice.n.t ADD COLUMN a INT", "partition field")
    lake.refused("ALTER TABLE ice.n.t RENAME COLUMN c TO a", "partition field")
    lake.run("ALTER TABLE ice.n.t RENAME COLUMN b TO a")
    assert lake.table().schema().column_names == ["a", "c"]


def test_the_name_mapping_follows_the_columns(lake):
    def import_file(name, **columns):
        pq.write_table(pa.table(columns), lake.folder / name)
        lake.table().add_files([f"file://{lake.folder / name}"])

    lake.run("CREATE TABLE ice.n.t (a BIGINT, s STRUCT<x BIGINT>)")
    import_file("old.parquet", a=[1], s=[{"x": 1}])
    lake.run(
        "ALTER TABLE ice.n.t RENAME COLUMN a TO b",
        "ALTER TABLE ice.n.t ADD COLUMN s.y BIGINT",
        "SET lake.merge_schema = true",
        "INSERT INTO ice.n.t BY NAME SELECT 2 AS b, 'p' AS c",
    )
    import_file("new.parquet", b=[3], s=[{"x": 3, "y": 4}], c=["q"])
    old, new = {"b": 1, "s": {"x": 1, "y": None}}, {"b": 3, "s": {"x": 3, "y": 4}}
    lake.check([old | {"c": None}, {"b": 2, "s": None, "c": "p"}, new | {"c": "q"}])
    lake.refused("ALTER TABLE ice.n.t ADD COLUMN a BIGINT", "name-mapping", "another name")


@pytest.mark.parametrize(("kind", "least"), [("INT", -(2**31)), ("BIGINT", -(2**63))])
def test_a_truncation_that_would_wrap_around(lake, kind, least):
    lake.run(f"CREATE TABLE ice.n.t (id {kind}) PARTITIONED BY (truncate(10, id))")
    lake.refused(f"INSERT INTO ice.n.t VALUES ('{least}')", least, "truncate")
    lake.run(f"INSERT INTO ice.n.t VALUES ('{least + 8}')")
    lake.check(ids(least + 8))


def test_odd_names_and_folders(lake):
    lake.run(
        f"""CREATE TABLE ice.n."a/b" LOCATION '{lake.folder}/w#1 ?' AS SELECT 1 AS id""",
        'INSERT INTO ice.n."a/b" VALUES (2)',
        'OPTIMIZE ice.n."a/b"',
    )
    assert bag(lake.table("a/b").scan().to_arrow().to_pylist()) == bag(ids(1, 2))


def test_an_application_version_is_written_once(lake):
    lake.run("CREATE TABLE ice.n.t (id BIGINT)")
    for version in [1, 1, 2, 1]:
        settings = ["SET lake.app_id = 'feed'", f"SET lake.app_version = {version}"]
        lake.run(*settings, f"INSERT INTO ice.n.t VALUES ({version})")
    lake.check(ids(1, 2))
    assert lake.rows("SELECT * FROM lake_transactions('ice.n.t')") == [
        {"app_id": "feed", "app_version": 2}
    ]


def test_a_copy_to_delta_and_back(lake):
    delta = f"'{lake.folder}/delta'"
    lake.run(
        "CREATE TABLE ice.n.t AS SELECT value AS id FROM range(3)",
        f"CREATE TABLE {delta} AS SELECT * FROM ice.n.t",
        f"CREATE TABLE ice.n.back AS SELECT * FROM {delta}",
    )
    lake.check(ids(0, 1, 2), "back")


def test_namespaces_and_names(lake):
    lake.run(
        "CREATE SCHEMA ice.m",
        "CREATE TABLE ice.m.a AS SELECT 1 AS id",
        "CREATE TABLE IF NOT EXISTS ice.m.a AS SELECT 2 AS id",
        "ALTER TABLE ice.m.a RENAME TO ice.n.t",
        "DROP SCHEMA ice.m",
    )
    lake.check(ids(1))
    assert lake.catalog.list_namespaces() == [("n",)]
    lake.refused("CREATE TABLE ice.n.t (id INT)", "n.t", "exists")
    lake.refused("DROP SCHEMA ice.n", "n")
    lake.run("DROP TABLE ice.n.t")
    assert lake.catalog.list_tables("n") == []


def test_a_name_is_never_respelt_as_a_column_or_another_table(lake):
    lake.run(
        'CREATE TABLE ice.n.t AS SELECT 1 AS id, 2 AS "T", 3 AS "N"',
        'CREATE TABLE ice.n."Ab" AS SELECT 1 AS id',
        "CREATE TABLE ice.n.ab AS SELECT 2 AS id",
    )
    assert lake.rows("SELECT t.id FROM ICE.n.t") == ids(1)
    assert lake.rows('SELECT "Ab".id + 10 * ab.id AS id FROM ice.n."Ab", ice.n.ab') == ids(21)
    lake.run("CREATE TEMP TABLE ab (id INT)", 'DELETE FROM ice.n."Ab"', 'DROP TABLE ice.n."Ab"')
    lake.check(ids(2), "ab")
    assert sorted(lake.catalog.list_tables("n")) == [("n", "ab"), ("n", "t")]


def test_a_path_is_a_delta_table_whatever_the_default_catalog(lake):
    lake.run(
        "SET datafusion.catalog.default_catalog = 'ice'",
        "SET datafusion.catalog.default_schema = 'n'",
        "CREATE TABLE t AS SELECT 1 AS id",
        f"CREATE TABLE '{lake.folder}/copy' AS SELECT * FROM t",
    )
    assert (lake.folder / "copy/_delta_log").is_dir()
    assert lake.catalog.list_tables("n") == [("n", "t")]


def test_a_failed_create_leaves_no_table(lake):
    lake.refused("CREATE TABLE ice.n.t AS SELECT 1 / (value - 5) AS id FROM range(9)", "zero")
    assert lake.catalog.list_tables("n") == []


@pytest.mark.parametrize(
    ("statement", "word"),
    [
        ("CREATE TABLE ice.n.u (id INT) TBLPROPERTIES ('format-version' = '1')", "version"),
        ("CREATE TABLE ice.n.u (id INT) CLUSTER BY (id)", "cluster by"),
        ("CREATE TABLE ice.n.u (id INT CHECK (id > 0))", "check"),
        ("CREATE TABLE ice.n.u (id INT) PARTITIONED BY (day(id))", "day"),
        ("CREATE TABLE ice.n.u (_row_id INT) TBLPROPERTIES ('format-version' = '3')", "reserves"),
        ("ALTER TABLE ice.n.t SET TBLPROPERTIES ('delta.appendOnly' = 'true')", "only for delta"),
        ("EXPLAIN FORMAT indent ATTACH 'x://u:key@h' AS x", "cannot be explained"),
        ("OPTIMIZE ice.n.absent", "its catalog does not have it"),
        ("CREATE OR REPLACE TABLE ice.n.t (id INT)", "or replace"),
        ("CREATE TABLE ice.absent.u (id INT)", "absent"),
        ("SELECT * FROM lake_files('ice.n.t')", "iceberg"),
        ("SET lake.read_only = true; INSERT INTO ice.n.t VALUES (2)", "read-only"),
        ("SET lake.read_only = true; DROP TABLE ice.n.t", "read-only"),
    ],
)
def test_refusals(lake, statement, word):
    lake.run("CREATE TABLE ice.n.t AS SELECT 1 AS id")
    before = lake.table().metadata_location
    lake.refused(statement, word)
    assert lake.catalog.list_tables("n") == [("n", "t")]
    assert lake.table().metadata_location == before
