"""Weir must read what PyIceberg writes as PyIceberg does."""

import random
from datetime import UTC, time
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.transforms import parse_transform
from pyiceberg.types import DecimalType, DoubleType, LongType, StringType

from filters import literal
from history import POOLS, TIMES
from shell import bag, check, ids, query, run
from values import field

UUIDS = [UUID(int=n) for n in [0, 255, 2**127 - 1, 2**127, 0xF79C3E09677C4BBDA4793F349CB785E7]]
LIST = {"type": "list", "element-id": 101, "element": "int", "element-required": False}
MAP = {"type": "map", "key-id": 102, "key": "string", "value-id": 103, "value-required": False}
INNER = {"type": "struct", "fields": [field(104, "a", "int"), field(105, "b", "string")]}
COLUMNS = {
    **{f"c_{kind.split('(')[0]}": (kind, pool) for kind, pool in POOLS.items()},
    "c_wide": ("decimal(38, 2)", POOLS["decimal(9, 2)"]),
    "c_time": ("time", [time(0), time(12, 30, 1, 5), time(23, 59, 59, 999999)]),
    "c_uuid": ("uuid", [each.bytes for each in UUIDS]),
    "c_fixed": ("fixed[3]", [b"\0\0\0", b"abc", b"\xff\x00\x80"]),
    "c_binary": ("binary", [b"", b"abc", b"\xff" * 20]),
    "c_list": (LIST, [[], [1, None, 3]]),
    "c_map": (MAP | {"value": INNER}, [[], [("k", {"a": 1, "b": "x"}), ("l", {"a": None})]]),
    "c_struct": (
        [field(106, "x", "float"), field(107, "y", LIST | {"element-id": 108})],
        [{"x": 1.5, "y": [1]}, {"x": None, "y": None}],
    ),
}
FIELDS = [field(1, "id", "long", required=True)] + [
    field(n, name, kind) for n, (name, (kind, _)) in enumerate(COLUMNS.items(), 2)
]


@pytest.fixture
def create(tmp_path):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("n")

    def create(parts=(), fields=FIELDS, version=2):
        schema = Schema.model_validate({"type": "struct", "fields": fields})
        table = catalog.create_table("n.t", schema, properties={"format-version": str(version)})
        repartition(table, parts)
        return table

    return create


def repartition(table, parts):
    with table.update_spec() as update:
        for column, transform in parts:
            update.add_field(column, parse_transform(transform))


def append(table, first, count=12, **options):
    rng = random.Random(first)
    rows = [
        {"id": n} | {name: rng.choice([*pool, None]) for name, (_, pool) in COLUMNS.items()}
        for n in range(first, first + count)
    ]
    schema = table.schema().as_arrow()
    storage = pa.schema(f.with_type(getattr(f.type, "storage_type", f.type)) for f in schema)
    table.append(pa.Table.from_pylist(rows, storage).cast(schema), **options)


def scan(table, **options):
    return table.scan(**options).to_arrow().to_pylist()


def source(table, options=""):
    return f"lake_scan('{table.metadata_location}'{options})"


def local(uri):
    return Path(uri.removeprefix("file://"))


def spell(value):
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, time):
        return f"TIME '{value}'"
    return f"'{value}'" if isinstance(value, UUID) else literal(value)


def filters(table, rows, column):
    present = sorted({row[column] for row in rows} - {None})
    select = f"SELECT id FROM {source(table)} WHERE {column}"
    yield f"{select} IS NULL", ids(*(row["id"] for row in rows if row[column] is None))
    rows = [row for row in rows if row[column] is not None]
    for value in dict.fromkeys([present[0], present[len(present) // 2], present[-1]]):
        yield f"{select} = {spell(value)}", ids(*(r["id"] for r in rows if r[column] == value))
        yield f"{select} < {spell(value)}", ids(*(r["id"] for r in rows if r[column] < value))


@pytest.mark.parametrize("version", [1, 2])
def test_every_type(create, version):
    table = create(version=version)
    for first in range(0, 24, 4):
        append(table, first, 4)
    table.delete("id = 5")
    rows = scan(table)
    cases = [(f"SELECT * FROM {source(table)}", rows)]
    for column in ["c_uuid", "c_time", "c_fixed", "c_binary", "c_wide"][version - 1 :: 2]:
        cases += filters(table, rows, column)
    check(cases)
    schema = query(f"SELECT * FROM {source(table)}")[0].schema
    assert schema.field("c_time").type == pa.time64("ns")
    assert "string" in str(schema.field("c_uuid").type)


@pytest.mark.parametrize(
    "parts",
    [
        [("c_timestamp", "hour"), ("c_string", "truncate[2]")],
        [("c_timestamptz", "day"), ("c_long", "bucket[4]")],
        [("c_date", "month"), ("c_decimal", "identity")],
        [("c_timestamptz", "identity"), ("c_string", "bucket[5]")],
        [("c_time", "identity"), ("c_binary", "bucket[3]")],
        [("c_boolean", "identity"), ("c_int", "truncate[10]")],
        [("c_uuid", "bucket[4]"), ("c_date", "year")],
        [("c_fixed", "identity"), ("c_decimal", "bucket[3]")],
    ],
    ids=str,
)
def test_hidden_partitions(create, parts):
    flat = [each for each in FIELDS if isinstance(each["type"], str)]
    table = create(parts[:1], flat)
    append(table, 0)
    repartition(table, parts[1:])
    append(table, 100)
    rows = scan(table)
    cases = [(f"SELECT * FROM {source(table)}", rows)]
    for column, _ in parts:
        cases += filters(table, rows, column)
    check(cases)


def test_nested_fields_follow_their_ids(create):
    table = create()
    append(table, 0)
    with table.update_schema() as update:
        update.rename_column("c_map.value.a", "renamed")
        update.delete_column("c_map.value.b")
        update.update_column("c_struct.x", DoubleType())
        update.update_column("c_list.element", LongType())
        update.move_first("c_struct.y")
    with table.update_schema() as update:
        update.add_column(("c_map", "value", "b"), StringType())
    check([(f"SELECT * FROM {source(table)}", scan(table))])


def test_a_decimal_gains_digits(create):
    table = create()
    append(table, 0)
    before = scan(table)
    with table.update_schema() as update:
        update.update_column("c_decimal", DecimalType(20, 2))
    check([(f"SELECT * FROM {source(table)}", before), *filters(table, before, "c_decimal")])


def test_tags_and_branches(create):
    table = create(fields=FIELDS[:3])
    empty = source(table)
    append(table, 0)
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "first").create_branch(first, "work").commit()
    append(table, 100, branch="work")
    append(table, 200)
    with table.update_schema() as update:
        update.rename_column("c_int", "renamed")
    on_branch = [
        {"id": row["id"], "renamed": row["c_int"], "c_long": row["c_long"]}
        for row in scan(table, snapshot_id=table.snapshot_by_name("work").snapshot_id)
    ]
    path = table.metadata_location
    check(
        [
            (f"SELECT * FROM {empty}", []),
            (f"SELECT * FROM '{path}'", scan(table)),
            (f"SELECT * FROM '{path}' VERSION AS OF 'main'", scan(table)),
            (f"SELECT * FROM '{path}' VERSION AS OF 'first'", scan(table, snapshot_id=first)),
            (f"SELECT * FROM '{path}' VERSION AS OF {first}", scan(table, snapshot_id=first)),
            (f"SELECT * FROM '{path}' VERSION AS OF 'work'", on_branch),
        ]
    )


def test_imported_files_without_ids(create, tmp_path):
    fields = [field(1, "id", "long"), field(2, "s", "string"), field(3, "l", LIST)]
    table = create(fields=[*fields, field(4, "m", MAP | {"value": INNER})])
    kind = pa.map_(pa.string(), pa.struct({"a": pa.int32(), "b": pa.string()}))
    columns = {
        "s": ["a", None],
        "id": [1, 2],
        "l": pa.array([[1], None], pa.list_(pa.int32())),
        "m": pa.array([[("k", {"a": 1, "b": "x"})], []], kind),
    }
    pq.write_table(pa.table(columns), tmp_path / "imported.parquet")
    table.add_files([f"file://{tmp_path}/imported.parquet"])
    with table.update_schema() as update:
        update.rename_column("s", "renamed")
    check([(f"SELECT * FROM {source(table)}", scan(table))])


def test_a_copy_to_delta(create, tmp_path):
    table = create(fields=[each for each in FIELDS if each["name"] not in ("c_time", "c_fixed")])
    append(table, 0)
    done = run(f"CREATE TABLE '{tmp_path}/copy' AS SELECT * FROM '{table.metadata_location}'")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "copy/_delta_log").is_dir()
    assert bag(query(f"SELECT * FROM '{tmp_path}/copy'")[0].to_pylist()) == bag(scan(table))


def test_files_that_pyiceberg_skips_are_not_opened(create):
    table = create([("c_timestamptz", "day"), ("c_long", "bucket[4]")], FIELDS[:11])
    append(table, 0, 40)
    start = TIMES[-3].replace(tzinfo=UTC)
    theirs = f"c_timestamptz >= '{start.isoformat()}' AND c_long IN (-1, 0, 1, 34)"
    rows = scan(table, row_filter=theirs)
    needed = {task.file.file_path for task in table.scan(row_filter=theirs).plan_files()}
    others = {task.file.file_path for task in table.scan().plan_files()} - needed
    assert rows and others
    for uri in others:
        local(uri).unlink()
    ours = f"c_timestamptz >= {literal(start)} AND c_long IN (-1, 0, 1, 34)"
    check([(f"SELECT * FROM {source(table)} WHERE {ours}", rows)])
