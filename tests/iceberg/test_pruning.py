"""A filter must work after the files that it cannot need are gone."""

from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from builder import Table
from filters import literal
from shell import check, ids, refused
from values import field

BEFORE, AFTER = map(datetime.fromisoformat, ["1969-12-31 23:30:00", "1970-01-01 00:30:00"])
LOW, HIGH = UUID(int=1), UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")

# A type, a transform, the value to keep, the value to lose, and a filter.
CASES = [
    ("int", "identity", 1, 2, "v = 1"),
    ("int", "identity", None, 2, "v IS NULL"),
    ("int", "bucket[16]", 34, 1, "v = 34"),
    ("long", "bucket[16]", 34, 1, "v IN (34, 35)"),
    ("string", "bucket[16]", "iceberg", "a", "v = 'iceberg'"),
    ("decimal(9, 2)", "bucket[16]", Decimal("14.20"), Decimal("0.01"), "v = 14.2"),
    ("time", "bucket[16]", time(22, 31, 8), time(0), "v = TIME '22:31:08'"),
    ("uuid", "bucket[16]", HIGH.bytes, LOW.bytes, f"v = '{HIGH}'"),
    ("int", "truncate[10]", -1, 0, "v < 0"),
    ("string", "truncate[2]", "abc", "bcd", "v = 'abc'"),
    # Old writers put times before 1970 one partition late, so those may keep a neighbour.
    ("date", "year", date(1969, 5, 1), date(1971, 5, 1), "v < '1969-06-01'"),
    ("timestamp", "month", AFTER, BEFORE, f"v >= {literal(AFTER)}"),
    ("timestamp", "day", BEFORE, AFTER.replace(day=2), f"v <= {literal(BEFORE)}"),
    ("timestamp", "hour", AFTER, BEFORE, f"v = {literal(AFTER)}"),
]
# A manifest list is not trusted for these: writers differ in how they order UUIDs, and a summary
# with no bounds may only be incomplete.
FILE_CASES = [
    ("int", "identity", 1, None, "v IS NOT NULL"),
    ("uuid", "identity", HIGH.bytes, LOW.bytes, f"v = '{HIGH}'"),
]


def build(folder, kind, spec, values, metrics):
    """A table with a commit of one row for each value."""
    table = Table(folder, [field(1, "id", "long"), field(2, "v", kind)], spec=spec)
    files = []
    for n, value in enumerate(values):
        partition = table.partition_of({2: value})
        files.append(table.data_file([{"id": n, "v": value}], partition, metrics=metrics))
        table.commit(files[-1:])
    return table, files


def check_pruned(table, condition):
    path = table.save()
    check([(f"SELECT id FROM '{path}' WHERE {condition}", ids(0))])
    refused(f"SELECT * FROM '{path}'")


@pytest.mark.parametrize(
    ("lost", "kind", "transform", "keep", "lose", "condition"),
    [("manifest", *case) for case in CASES] + [("data file", *case) for case in CASES + FILE_CASES],
)
def test_by_partition(tmp_path, lost, kind, transform, keep, lose, condition):
    table, files = build(tmp_path, kind, [(2, transform)], [keep, lose], metrics=False)
    if lost == "manifest":
        Path(table.manifests[0][0]["manifest_path"].removeprefix("file://")).unlink()
    else:
        table.commit(merge=True)
        files[1].path.unlink()
    check_pruned(table, condition)


@pytest.mark.parametrize(
    ("kind", "keep", "lose", "condition"),
    [
        ("long", 1, 2, "v < 2"),
        ("long", None, 2, "v IS NULL"),
        ("long", 1, None, "v = 1"),
        # Bounds leave out NaN, which is above every number, so `v > 2` alone could want either file.
        ("double", 2.5, 1.5, "v BETWEEN 2 AND 3"),
        ("string", "abcdef", "abzzzz", "v = 'abcdef'"),
        ("timestamp", BEFORE, AFTER, "v < '1970-01-01'"),
    ],
)
def test_by_bounds(tmp_path, kind, keep, lose, condition):
    table, files = build(tmp_path, kind, [], [keep, lose], metrics=True)
    files[1].path.unlink()
    check_pruned(table, condition)


def test_deletes_of_other_partitions(tmp_path):
    table, files = build(tmp_path, "int", [(2, "identity")], [1, 2], metrics=True)
    deletes = [
        table.position_deletes({files[1]: [0]}),
        table.equality_deletes({"id": [0, 1]}, [1], beside=files[1]),
    ]
    table.commit(deletes)
    for file in deletes:
        file.path.unlink()
    check_pruned(table, "v = 1")


@pytest.mark.parametrize("kind", ["int", "long"])
def test_a_truncation_that_java_has_wrapped_around(tmp_path, kind):
    table = Table(tmp_path, [field(1, "id", "int")], spec=[(1, "truncate[10]")])
    least = table.data_file({"id": [-(2**31)]}, (2**31 - 2,))
    table.commit([table.data_file({"id": [3]}, (0,)), least])
    table.evolve([field(1, "id", kind)])
    check([(f"SELECT id FROM '{table.save()}' WHERE id < 0", ids(-(2**31)))])
