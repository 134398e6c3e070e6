"""Rules of the format that random histories meet seldom or never."""

import pytest

from builder import Table
from shell import check, ids
from values import field

FIELDS = [field(1, "id", "long"), field(2, "k", "int")]


def holds(table, *numbers):
    path = table.save()
    count = [{"n": len(numbers)}]
    check(
        [
            (f"SELECT id FROM '{path}'", ids(*numbers)),
            (f"SELECT count(*) AS n FROM '{path}'", count),
        ]
    )


def data(table, *numbers, k=None, partition=()):
    return table.data_file([{"id": n, "k": k} for n in numbers], partition)


def test_a_vector_supersedes_position_files(tmp_path):
    table = Table(tmp_path, FIELDS)
    one, two = data(table, 0, 1, 2), data(table, 3, 4)
    table.commit([one, two, table.position_deletes({one: [0], two: [0]})])
    table.version = 3
    table.commit(table.vectors({one: [1]}))
    holds(table, 0, 2, 4)


@pytest.mark.parametrize("version", [2, 3])
def test_positions_count_from_the_start_of_the_file(tmp_path, version):
    table = Table(tmp_path, FIELDS[:1], version)
    file = table.data_file({"id": range(200_000)}, row_group_size=30_000)
    gone = {*range(0, 65_536, 3), *range(70_000, 150_000), 199_999}
    deletes = (
        table.vectors({file: gone}) if version == 3 else [table.position_deletes({file: gone})]
    )
    table.commit([file, *deletes])
    path, cases = table.save(), []
    for start in [0, 65_000, 149_990]:
        kept = set(range(start, 200_000)) - gone
        sql = f"SELECT count(*) AS n, sum(id) AS total FROM '{path}' WHERE id >= {start}"
        cases.append((sql, [{"n": len(kept), "total": sum(kept)}]))
    check(cases)


def test_a_rewritten_file_keeps_its_old_sequence_number(tmp_path):
    table = Table(tmp_path, FIELDS)
    old = data(table, 0, 1)
    table.commit([old])
    table.commit([table.equality_deletes({"id": [0, 2]}, [1]), data(table, 2)])
    new = data(table, 0, 1)
    new.sequence = old.sequence
    table.commit([new], [old])
    holds(table, 1, 2)


def test_removed_delete_files_do_not_apply(tmp_path):
    table = Table(tmp_path, FIELDS)
    file = data(table, 0, 1, 2)
    table.commit([file])
    deletes = [table.position_deletes({file: [0]}), table.equality_deletes({"id": [1]}, [1])]
    table.commit([*deletes, table.position_deletes({file: [2]})])
    table.commit(remove=deletes)
    holds(table, 0, 1)


def test_equal_partitions_of_other_specs_are_out_of_reach(tmp_path):
    table = Table(tmp_path, FIELDS, spec=[(2, "identity")])
    table.commit([data(table, 0, k=0, partition=[0])])
    table.partition_by([(2, "truncate[10]")])
    file = data(table, 1, 2, k=0, partition=[0])
    table.commit([file])
    table.commit([table.equality_deletes({"id": [0, 1]}, [1], beside=file)])
    holds(table, 0, 2)


def test_a_key_that_is_dropped_and_added_again(tmp_path):
    table = Table(tmp_path, FIELDS)
    table.commit([data(table, 0), data(table, 1, k=1), data(table, 2, k=2)])
    table.commit([table.equality_deletes({"k": [None, 1]}, [2])])
    table.evolve([FIELDS[0], field(3, "k", "string")])
    holds(table, 2)


@pytest.mark.parametrize("default", [None, 7])
def test_a_key_that_older_files_lack(tmp_path, default):
    table = Table(tmp_path, FIELDS[:1], 3)
    table.commit([data(table, 0)])
    table.evolve([FIELDS[0], field(2, "k", "int", default)])
    table.commit([data(table, 1, k=1)])
    table.commit([table.equality_deletes({"k": [default]}, [2])])
    holds(table, 1)


def test_a_key_inside_a_struct(tmp_path):
    point = field(2, "p", [field(3, "x", "int"), field(4, "y", "int")])
    table = Table(tmp_path, [FIELDS[0], point])
    points = [None, {"x": None, "y": 1}, {"x": 1, "y": 1}, {"x": 2, "y": 1}]
    table.commit([table.data_file({"id": range(4), "p": points})])
    keys = [field(2, "p", [field(3, "x", "int")])]
    table.commit([table.equality_deletes({"p": [{"x": None}, {"x": 1}]}, [3], fields=keys)])
    holds(table, 3)


def test_an_unknown_transform_rules_nothing_out(tmp_path):
    table = Table(tmp_path, FIELDS, spec=[(2, "zigzag[4]")])
    table.commit([data(table, 0, k=1, partition=[3])])
    check([(f"SELECT id FROM '{table.save()}' WHERE k = 1", ids(0))])


def test_defaults_of_each_type(tmp_path):
    table = Table(tmp_path, FIELDS[:1], 3)
    table.commit([data(table, 0)])
    uuid = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
    defaults = [
        ("boolean", True, "true"),
        ("long", 2**53 + 1, str(2**53 + 1)),
        ("float", 1.5, "1.5"),
        ("decimal(9, 2)", "-14.20", "-14.2"),
        ("date", "1969-12-31", "DATE '1969-12-31'"),
        ("time", "22:31:08.123456", "TIME '22:31:08.123456'"),
        ("timestamp", "2017-11-16T22:31:08.123456", "TIMESTAMP '2017-11-16 22:31:08.123456'"),
        ("timestamptz", "2017-11-16T22:31:08+00:00", "TIMESTAMPTZ '2017-11-16 22:31:08Z'"),
        ("uuid", uuid, f"'{uuid}'"),
        ("fixed[2]", "00ff", "X'00ff'"),
        ("binary", "0001FF", "X'0001ff'"),
    ]
    added = [field(n, f"c{n}", kind, value) for n, (kind, value, _) in enumerate(defaults, 2)]
    table.evolve([FIELDS[0], *added, field(20, "p", [field(21, "x", "int", 5)], {})])
    tests = [f"c{n} = {sql}" for n, (_, _, sql) in enumerate(defaults, 2)] + ["p['x'] = 5"]
    path = table.save()
    check([(f"SELECT id FROM '{path}' WHERE {test}", ids(0)) for test in tests])


def test_the_oldest_form_of_metadata(tmp_path):
    table = Table(tmp_path, FIELDS, 1, [(2, "identity")])
    table.commit([data(table, 0, k=1, partition=[1]), data(table, 1, k=2, partition=[2])])
    keys = ["format-version", "location", "last-updated-ms", "last-column-id", "schema"]
    keys += ["partition-spec", "current-snapshot-id", "snapshots"]
    metadata = {key: table.metadata()[key] for key in keys}
    del metadata["schema"]["schema-id"], metadata["partition-spec"][0]["field-id"]
    snapshot = metadata["snapshots"][0]
    del snapshot["manifest-list"], snapshot["schema-id"], snapshot["summary"]
    snapshot["manifests"] = [listed["manifest_path"] for listed, _ in table.manifests]
    check([(f"SELECT id FROM '{table.save(metadata)}' WHERE k = 2", ids(1))])


def test_time_follows_the_log_after_a_rollback(tmp_path):
    table = Table(tmp_path, FIELDS)
    first = table.commit([data(table, 0)])
    table.commit([data(table, 1)])
    table.refs["main"]["snapshot-id"] = first
    metadata = table.metadata()
    metadata["last-updated-ms"] += 60_000
    log = metadata["snapshot-log"]
    log.append({"snapshot-id": first, "timestamp-ms": log[-1]["timestamp-ms"] + 60_000})
    select = f"SELECT id FROM '{table.save(metadata)}'"
    check(
        [
            (select, ids(0)),
            (f"{select} TIMESTAMP AS OF '2024-01-31 12:01:30'", ids(0, 1)),
            (f"{select} TIMESTAMP AS OF '2024-01-31 12:02:30'", ids(0)),
        ]
    )


@pytest.mark.parametrize("hint", ["1", "1\n", "v1.metadata.json"])
def test_a_folder_is_read_at_its_hint(tmp_path, hint):
    table = Table(tmp_path / "a table", FIELDS)
    table.commit([data(table, 0)])
    table.save()
    (table.folder / "metadata/version-hint.text").write_text(hint)
    sources = [f"'{table.folder}'", f"'{table.folder}/'", f"lake_scan('{table.folder}')"]
    check([(f"SELECT id FROM {source}", ids(0)) for source in sources])


def test_a_hint_finds_compressed_metadata(tmp_path):
    table = Table(tmp_path, FIELDS)
    table.commit([data(table, 0)])
    table.save(hint=True, compress=True)
    check([(f"SELECT id FROM '{tmp_path}'", ids(0))])


def test_a_filter_is_not_evaluated_on_a_deleted_row(tmp_path):
    table = Table(tmp_path, [field(1, "id", "long"), field(2, "d", "long")])
    table.commit([table.data_file({"id": [1, 2], "d": [0, 5]})])
    table.commit([table.equality_deletes({"id": [1]}, [1])])
    check([(f"SELECT id FROM '{table.save()}' WHERE 10 / d > 0 AND id > 1", ids(2))])


def test_a_partition_comes_before_a_mapped_column(tmp_path):
    table = Table(
        tmp_path, [field(1, "id", "long"), field(2, "s", "string")], spec=[(2, "identity")]
    )
    mapping = '[{"field-id": 1, "names": ["id"]}, {"field-id": 2, "names": ["s"]}]'
    table.properties["schema.name-mapping.default"] = mapping
    partitioned = table.data_file({"id": [1], "s": ["old"]}, ["new"], ids=False, metrics=False)
    table.partition_by([])
    table.commit([partitioned, table.data_file({"id": [2], "s": ["old"]}, ids=False)])
    check([(f"SELECT * FROM '{table.save()}'", [{"id": 1, "s": "new"}, {"id": 2, "s": "old"}])])
