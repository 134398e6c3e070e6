"""What Weir cannot read, or must not do, fails with a message that says why."""

from pathlib import Path

import pytest

from builder import Table
from shell import check, ids, refused
from values import field

FIELDS = [field(1, "id", "long")]


@pytest.fixture
def table(tmp_path_factory):
    # The folder is not named after the test, whose words the messages are searched for.
    table = Table(tmp_path_factory.mktemp("t") / "orders", FIELDS, 3)
    table.commit([table.data_file({"id": [1, 2, 3]})])
    return table


def contents(table):
    return {path: path.is_file() and path.read_bytes() for path in table.folder.rglob("*")}


@pytest.mark.parametrize("source", ["'{}'", "'{}/'", "lake_scan('{}')"])
def test_a_folder_without_a_hint(table, source):
    table.save()
    refused(f"SELECT * FROM {source.format(table.folder)}", "orders", "metadata")


@pytest.mark.parametrize("hint", ["", "7", "not a version"])
def test_a_hint_that_leads_nowhere(table, hint):
    table.save()
    (table.folder / "metadata/version-hint.text").write_text(hint)
    refused(f"SELECT * FROM '{table.folder}'", "orders")


@pytest.mark.parametrize("named_by", ["file", "folder", "folder without a hint"])
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO '{}' VALUES (4)",
        "DELETE FROM '{}' WHERE id = 1",
        "UPDATE '{}' SET id = 0",
        "MERGE INTO '{}' t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE",
        "CREATE OR REPLACE TABLE '{}' AS SELECT 1 AS id",
        "ALTER TABLE '{}' ADD COLUMN n INT",
        "OPTIMIZE '{}'",
        "VACUUM '{}'",
        "SELECT * FROM lake_history('{}')",
    ],
)
def test_writes_and_other_functions(table, statement, named_by):
    path = table.save(hint=named_by == "folder")
    before = contents(table)
    refused(statement.format(path if named_by == "file" else table.folder), "orders", "iceberg")
    assert contents(table) == before


def test_a_drop(table):
    table.save(hint=True)
    before = contents(table)
    refused(f"DROP TABLE '{table.folder}'", "orders")
    assert contents(table) == before


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"file_format": "ORC"}, "orc"),
        ({"file_format": "AVRO"}, "avro"),
    ],
)
@pytest.mark.parametrize("deletes", [False, True])
def test_files_of_other_kinds(table, change, word, deletes):
    rows = {"id": [2]}
    file = table.equality_deletes(rows, [1]) if deletes else table.data_file(rows)
    file.entry |= change
    table.commit([file])
    refused(f"SELECT * FROM '{table.save()}'", "orders", word)


def test_an_encrypted_data_file(table):
    file = table.data_file({"id": [2]})
    file.entry["key_metadata"] = b"key"
    file.path.write_bytes(b"PARE" + file.path.read_bytes()[4:-4] + b"PARE")
    table.commit([file])
    refused(f"SELECT * FROM '{table.save()}'", "orders", "encrypt")


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM read_parquet('{}')",
        "COPY (SELECT 1 AS id) TO '{}' STORED AS PARQUET",
        "CREATE TABLE t (id BIGINT) LOCATION '{}'",
        "CREATE TEMP TABLE t (id BIGINT); SELECT * FROM lake_add_files('t', '{}')",
    ],
)
def test_using_its_folder_for_plain_files(table, statement):
    table.save(hint=True)
    before = contents(table)
    refused(statement.format(table.folder), "orders", "iceberg")
    assert contents(table) == before


def test_a_folder_that_holds_a_table(table):
    path = table.save(hint=True)
    refused(f"SELECT * FROM '{table.folder.parent}'", "orders", "iceberg")
    queries = [f"'{table.folder}/data/*.parquet'", f"read_json('{path}')"]
    check(
        [(f"SELECT count(*) AS id FROM {q}", ids(n)) for q, n in zip(queries, [3, 1], strict=True)]
    )


def test_a_promoted_date_that_partitions(table):
    table.evolve([*FIELDS, field(2, "day", "date")])
    table.partition_by([(2, "identity")])
    table.evolve([*FIELDS, field(2, "day", "timestamp")])
    refused(f"SELECT * FROM '{table.save()}'", "orders", "promoted")


def test_a_file_without_the_struct_that_partitions_it(table):
    table.evolve([*FIELDS, field(2, "r", {"type": "struct", "fields": [field(3, "a", "long")]})])
    table.partition_by([(3, "identity")])
    table.commit([table.data_file({"id": [4]}, [5], fields=FIELDS)])
    refused(f"SELECT * FROM '{table.save()}'", "orders", "struct r")


def test_a_file_with_no_ids_and_no_mapping(table):
    table.commit([table.data_file({"id": [2]}, ids=False)])
    refused(f"SELECT * FROM '{table.save()}'", "orders", "name-mapping")


def test_equality_deletes_without_their_key(table):
    table.commit([table.equality_deletes({"n": [1]}, [1], fields=[field(9, "n", "long")])])
    refused(f"SELECT * FROM '{table.save()}'", "orders", "lacks the column")


def test_a_manifest_list_that_ends_after_its_header(table):
    snapshot = table.snapshots[-1]
    snapshot["summary"]["total-data-files"] = "1"
    path = Path(snapshot["manifest-list"].removeprefix("file://"))
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(whole[-16:]) + 16])
    refused(f"SELECT count(*) FROM '{table.save()}'", "orders", "fewer files")


def test_an_encrypted_manifest_list(table):
    table.snapshots[-1]["key-id"] = "k"
    keys = {"encryption-keys": [{"key-id": "k", "encrypted-key-metadata": "a2V5"}]}
    refused(f"SELECT * FROM '{table.save(table.metadata() | keys)}'", "orders", "encrypt")


@pytest.mark.parametrize("kind", ["geometry", "geography(srid:4326, spherical)", "tensor"])
def test_types(table, kind):
    table.evolve([*FIELDS, field(2, "shape", kind)])
    refused(f"SELECT * FROM '{table.save()}'", "orders", kind.split("(")[0])


def test_a_later_format_version(table):
    path = table.save(table.metadata() | {"format-version": 4})
    refused(f"SELECT * FROM '{path}'", "orders", "version 4")


@pytest.mark.parametrize(
    ("clause", "word"),
    [
        ("VERSION AS OF 987654321", "987654321"),
        ("VERSION AS OF 'no such tag'", "no such tag"),
        ("TIMESTAMP AS OF '2024-01-31 11:59:59'", "2024-01-31"),
    ],
)
def test_a_snapshot_that_there_is_not(table, clause, word):
    refused(f"SELECT * FROM '{table.save()}' {clause}", "orders", word)
