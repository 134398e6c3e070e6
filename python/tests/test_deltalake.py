"""The same calls through deltalake and through Weir."""

import datetime as dt
import inspect
import os
import random
import shutil
import uuid
from decimal import Decimal

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import datafusion_weir as weir

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KINDS = ["TableNotFoundError", "SchemaMismatchError", "CommitFailedError", "DeltaError"]
ROW_METRICS = {
    "num_updated_rows",
    "num_deleted_rows",
    "num_source_rows",
    "num_target_rows_inserted",
    "num_target_rows_updated",
    "num_target_rows_deleted",
}


def in_order(rows):
    return sorted(pa.table(rows).to_pylist(), key=repr)


def state(library, path):
    table = library.DeltaTable(path)
    rows, own, protocol = table.to_pyarrow_table(), table.metadata(), table.protocol()
    # When deltalake adds a column, it moves the partition columns to the end of the old ones.
    fields = sorted(table.schema().fields, key=lambda field: field.name in own.partition_columns)
    rows = rows.select([field.name for field in fields])
    return {
        "rows": in_order(rows),
        "arrow": rows.schema,
        "schema": [field.to_json() for field in fields],
        "metadata": (own.name, own.description, own.partition_columns, own.configuration),
        "protocol": (*protocol[:2], sorted(protocol[2] or []), sorted(protocol[3] or [])),
    }


class Pair:
    """A table of each library's."""

    def __init__(self, folder):
        self.paths = {deltalake: str(folder / "theirs"), weir: str(folder / "ours")}

    def each(self, call):
        """What `call(library, path)` returns in each, or the kind of its error."""

        def outcome(library):
            try:
                return call(library, self.paths[library])
            except library.exceptions.DeltaError as error:
                kind = next(name for name in KINDS if isinstance(error, getattr(library.exceptions, name)))
                return Failure(kind, error)

        return outcome(deltalake), outcome(weir)

    def same(self, call):
        theirs, ours = self.each(call)
        assert ours == theirs
        return ours

    def check(self):
        expected = state(deltalake, self.paths[deltalake])
        assert state(weir, self.paths[weir]) == expected
        assert state(deltalake, self.paths[weir]) == expected


class Failure(str):
    def __new__(cls, kind, error):
        failure = super().__new__(cls, kind)
        failure.error = error
        return failure

    def __repr__(self):
        return f"{self}({self.error})"


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


def random_rows(rng, columns, part=None):
    ids = rng.sample(range(40), rng.randint(1, 12))
    makers = {
        "id": (pa.int64(), None),
        "part": (pa.string(), lambda: part or rng.choice(["a", "b c", "é=/"])),
        "units": (pa.int32(), lambda: rng.choice([None, rng.randint(-5, 5)])),
        "name": (pa.string(), lambda: rng.choice([None, "", "it's", "x"])),
        "day": (pa.date32(), lambda: dt.date(2025, 1, rng.randint(1, 3))),
        "price": (pa.decimal128(6, 2), lambda: Decimal(rng.randint(0, 999)) / 100),
    }
    return pa.table({c: pa.array(ids if c == "id" else [makers[c][1]() for _ in ids], makers[c][0]) for c in columns})


def random_predicate(rng, alias=""):
    forms = ["{}id < 20", "{}id % 3 = 0", "{}part = 'a'", "{}units > 0", "{}units IS NULL", "{}name IN ('x', 'it''s')"]
    return rng.choice([" AND ", " OR "]).join(form.format(alias) for form in rng.sample(forms, rng.randint(1, 2)))


def random_merge(rng, rows):
    forms = [
        ("when_matched_delete", [random_predicate(rng, "s.")]),
        ("when_matched_update", [{"units": "t.units + s.units", "name": "'merged'"}, random_predicate(rng, "t.")]),
        ("when_matched_update_all", [None, rng.choice([None, ["name"]])]),
        ("when_not_matched_insert", [{"id": "s.id", "part": "s.part"}, random_predicate(rng, "s.")]),
        ("when_not_matched_insert_all", []),
        ("when_not_matched_by_source_delete", [random_predicate(rng, "t.")]),
        ("when_not_matched_by_source_update", [{"units": "0"}]),
    ]
    clauses = [form for form in forms if rng.random() < 0.5] or forms[4:5]

    def merge(library, path):
        merger = library.DeltaTable(path).merge(rows, "t.id = s.id", source_alias="s", target_alias="t")
        for name, arguments in clauses:
            getattr(merger, name)(*arguments)
        return merger.execute()

    return merge


def random_call(rng, columns):
    rows, predicate, value = random_rows(rng, columns), random_predicate(rng), rng.choice(["new", "é"])
    wider = random_rows(rng, dict.fromkeys([*columns, "day", "price"]))
    narrow, of_a = random_rows(rng, columns[:4]), random_rows(rng, columns, "a")

    def write(library, path, data, **options):
        return library.write_deltalake(path, data, **options)

    def table(library, path):
        return library.DeltaTable(path)

    return rng.choice(
        [
            lambda *at: write(*at, rows, mode="append"),
            lambda *at: write(*at, rows.select(columns[::-1]), mode="append"),
            lambda *at: write(*at, rows, mode="overwrite"),
            lambda *at: write(*at, rows, mode="ignore"),
            lambda *at: write(*at, rows),
            lambda *at: write(*at, of_a, mode="overwrite", predicate="part = 'a'"),
            lambda *at: write(*at, rows, mode="overwrite", predicate="id < 30"),
            lambda *at: write(*at, wider, mode="append"),
            lambda *at: write(*at, wider, mode="append", schema_mode="merge"),
            lambda *at: write(*at, narrow, mode="overwrite", schema_mode="overwrite"),
            lambda *at: table(*at).delete(predicate),
            lambda *at: table(*at).update({"units": "units + 1"}, predicate=predicate),
            lambda *at: table(*at).update(new_values={"name": value}, predicate=predicate),
            lambda *at: table(*at).optimize.compact() and None,
            *(random_merge(rng, rows) for _ in range(5)),
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEIR_SEEDS", "6"))))
def test_random_calls(pair, seed):
    rng = random.Random(seed)
    first = random_rows(rng, ["id", "part", "units", "name"])
    options = {"partition_by": "part"} if seed % 2 else {"configuration": {"delta.enableChangeDataFeed": "true"}}
    pair.same(lambda library, path: library.write_deltalake(path, first, **options))
    for _ in range(20):
        columns = [field.name for field in weir.DeltaTable(pair.paths[weir]).schema().fields]
        theirs, ours = pair.each(random_call(rng, columns))
        if isinstance(theirs, dict) and isinstance(ours, dict):
            assert ours.keys() == theirs.keys()
            theirs, ours = ({key: own[key] for key in ROW_METRICS & own.keys()} for own in (theirs, ours))
        assert ours == theirs
        pair.check()


def test_types_and_protocols(tmp_path):
    nested = pa.struct([pa.field("n", pa.uint8(), metadata={"unit": "kg"}), ("tags", pa.large_list(pa.large_string()))])
    fields = [
        pa.field("id", pa.uint64(), nullable=False, metadata={"comment": "key"}),
        ("at", pa.timestamp("ns", "Europe/Oslo")),
        ("inner", nested),
        ("map", pa.map_(pa.string(), pa.float32())),
        ("kind", pa.dictionary(pa.int8(), pa.string())),
        ("bytes", pa.binary_view()),
    ]
    row = {"id": 1, "at": 1000, "inner": {"n": 2, "tags": ["a", None]}, "map": {"k": 0.5}, "kind": "x", "bytes": b"b"}
    cases = [
        (pa.Table.from_pylist([row], pa.schema(fields)), None),
        (pa.table({"id": [1], "at": pa.array([1], pa.timestamp("us"))}), None),
        (pa.table({"id": [1], "at": pa.array([1], pa.timestamp("us"))}), {"delta.appendOnly": "true"}),
        (pa.table({"id": [1]}), {"delta.enableChangeDataFeed": "true"}),
    ]
    for number, (rows, configuration) in enumerate(cases):
        pair = Pair(tmp_path / str(number))
        options = {"name": "n", "description": "d", "configuration": configuration}
        pair.same(lambda library, path, r=rows, o=options: library.write_deltalake(path, r, **o))
        pair.check()


@pytest.fixture
def filled(pair):
    """Versions 0 to 2, of a partitioned table with a change feed."""

    def fill(library, path):
        options = {"partition_by": ["year"], "configuration": {"delta.enableChangeDataFeed": "true"}}
        library.write_deltalake(path, pa.table({"id": [1, 2], "year": [2024, None], "name": ["a", None]}), **options)
        library.write_deltalake(path, pa.table({"id": [3], "year": [2024], "name": ["c"]}), mode="append")
        library.DeltaTable(path).update(new_values={"name": "z"}, predicate="id = 1")

    pair.same(fill)
    return pair


def test_reading(filled):
    for options in (
        {"partitions": [("year", "=", "2024")], "columns": ["name", "id"]},
        {"filters": [[("id", ">", 2)], [("name", "in", ["z"])]]},
        {"filters": [("name", "not in", ["z"])]},
        {"filters": pc.field("id") < 3, "columns": ["name"]},
    ):
        assert filled.same(lambda library, path, o=options: in_order(library.DeltaTable(path).to_pyarrow_table(**o)))
    filled.same(lambda library, path: in_order(library.DeltaTable(path, version=0).to_pandas()[["id"]]))
    filled.same(lambda library, path: in_order(library.DeltaTable(path).scan(["id"], "id > 1")))
    filled.same(lambda library, path: sorted(library.DeltaTable(path).partitions(), key=repr))
    filled.same(lambda library, path: [*map(os.path.isfile, library.DeltaTable(path).file_uris([("year", "=", 2024)]))])
    filled.same(lambda library, path: (library.DeltaTable(path).count(), library.DeltaTable.is_deltatable(path + "x")))
    filled.same(lambda library, path: [(c["version"], c["operation"]) for c in library.DeltaTable(path).history()])
    assert [own["version"] for own in weir.DeltaTable(filled.paths[weir], 1).history(5)] == [1, 0]
    assert filled.same(lambda library, path: library.DeltaTable(path + "x")) == "TableNotFoundError"


def test_the_change_feed(filled):
    def changes(library, path, **options):
        rows = pa.table(library.DeltaTable(path).load_cdf(**options).read_all())
        return rows.column_names, in_order(rows.select([name for name in rows.column_names if "time" not in name]))

    for options in (
        {},
        {"starting_version": 1, "ending_version": 9},
        {"starting_version": 2, "columns": ["id", "_change_type"]},
        {"starting_version": 9},
        {"starting_version": 9, "allow_out_of_range": True},
        {"starting_timestamp": "2001-01-01T00:00:00Z", "ending_version": 0, "predicate": "year = 2024"},
    ):
        filled.same(lambda library, path, o=options: changes(library, path, **o))


def test_restore_optimize_and_vacuum(filled):
    filled.same(lambda library, path: library.DeltaTable(path).restore(1))
    assert filled.same(lambda library, path: library.DeltaTable(path).restore(3)) == "DeltaError"
    keys = ["numFilesAdded", "numFilesRemoved", "totalConsideredFiles"]
    filled.same(
        lambda library, path: [*map(library.DeltaTable(path).optimize.compact([("year", "=", "2024")]).get, keys)]
    )
    filled.same(lambda library, path: library.DeltaTable(path).optimize.z_order(["id", "name"]) and None)
    filled.check()
    assert filled.same(lambda library, path: library.DeltaTable(path).vacuum(0)) == "DeltaError"
    path = filled.paths[weir]
    table, stray = weir.DeltaTable(path), os.path.join(path, "stray.parquet")
    shutil.copy(table.file_uris()[0], stray)
    listed = table.vacuum(0, enforce_retention_duration=False)
    assert listed and all(os.path.isfile(os.path.join(path, name)) for name in listed)
    assert table.vacuum(0, False, False) == listed
    assert not any(os.path.exists(os.path.join(path, name)) for name in listed)
    assert "stray.parquet" in table.vacuum(0, False, False, full=True) and not os.path.exists(stray)
    filled.check()


def test_alter(pair):
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False)])
    pair.same(lambda library, path: library.DeltaTable.create(path, schema, name="n").version())
    for change in (
        lambda alter, library: alter.add_columns(
            [library.Field("a b", library.schema.ArrayType("long"), metadata={"k": "v"})]
        ),
        lambda alter, _: alter.add_constraint({"positive": "id > 0"}),
        lambda alter, _: alter.drop_constraint("none"),
        lambda alter, _: alter.drop_constraint("positive"),
        lambda alter, _: alter.drop_column_not_null("id"),
        lambda alter, _: alter.set_table_properties({"mine": "it's"}),
        lambda alter, _: alter.set_table_properties({"mine": "it's"}, raise_if_not_exists=False),
        lambda alter, _: alter.set_table_name("other"),
        lambda alter, _: alter.set_table_description("text"),
        lambda alter, _: alter.set_column_metadata("id", {"comment": "key"}),
        lambda alter, library: alter.add_feature(library.TableFeatures.AppendOnly),
    ):
        theirs, ours = pair.each(lambda library, path, c=change: c(library.DeltaTable(path).alter, library))
        assert (ours is None) == (theirs is None), (theirs, ours)
        pair.check()
    table = weir.DeltaTable(pair.paths[weir])
    table.alter.add_feature(weir.TableFeatures.DeletionVectors, allow_protocol_versions_increase=True)
    assert deltalake.DeltaTable(pair.paths[weir]).protocol().reader_features == ["deletionVectors"]


def test_transactions_and_commit_metadata(pair):
    def write(library, path):
        for _ in range(2):
            given = library.CommitProperties({"job": "7"}, app_transactions=[library.Transaction("app", 3)])
            library.write_deltalake(path, pa.table({"id": [1]}), mode="append", commit_properties=given)
        library.write_deltalake(path, pa.table({"id": [1]})[:0], mode="append")
        table = library.DeltaTable(path)
        return table.version(), table.transaction_version("app"), [own.get("job") for own in table.history()]

    assert pair.same(write) == (2, 3, [None, "7", "7"])
    pair.check()


def test_a_merge_adds_columns(filled):
    def merge(library, path):
        rows = pa.table({"id": [1, 9], "extra": [0.5, 1.5]})
        merger = library.DeltaTable(path).merge(rows, "t.id = s.id", "s", "t", merge_schema=True)
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    filled.same(merge)
    filled.check()


def test_a_first_write_keeps_its_predicate(pair):
    def write(library, path, ids):
        library.write_deltalake(path, pa.table({"id": ids}), mode="overwrite", predicate="id < 5")

    with pytest.raises(weir.InputError, match="predicate"):
        write(weir, pair.paths[weir], [1, 7])
    pair.same(lambda *at: write(*at, [1]))
    pair.check()


def test_a_table_that_is_made_again(tmp_path):
    for library, columns in ((weir, {"id": [1]}), (weir, {"name": ["a"]}), (deltalake, {"name": ["b"]})):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        rows = pa.table(columns)
        library.write_deltalake(tmp_path / "t", rows)
        assert weir.DeltaTable(tmp_path / "t").to_pyarrow_table() == rows


def test_what_cannot_be_honoured_is_named(filled):
    table, rows = weir.DeltaTable(filled.paths[weir]), pa.table({"id": [1]})
    refused = {
        "writer_properties.compression": lambda: table.delete(None, weir.WriterProperties(compression="ZSTD")),
        "writer_properties.max_row_group_size": lambda: table.delete(
            None, deltalake.WriterProperties(max_row_group_size=5)
        ),
        "error_on_type_mismatch": lambda: table.update({"id": "1"}, error_on_type_mismatch=False),
        "max_spill_size": lambda: table.merge(rows, "true", max_spill_size=1),
        "keep_versions": lambda: table.vacuum(keep_versions=[0]),
        "ignore_missing_files": lambda: table.restore(0, ignore_missing_files=True),
        "custom_metadata": lambda: table.optimize.compact(commit_properties=weir.CommitProperties({"a": "b"})),
        "txnId": lambda: table.delete(commit_properties=weir.CommitProperties({"txnId": "b"})),
        "to_pyarrow_dataset": lambda: table.to_pyarrow_dataset(),
    }
    for name, call in refused.items():
        with pytest.raises(weir.InputError, match=name):
            call()
    assert weir.DeltaTable(filled.paths[weir]).version() == 2


def test_a_field_is_updated_at_a_hadoop_url(tmp_path):
    weir.write_deltalake(f"file:{tmp_path}/t", pa.table({"id": [1], "a.b": [{"x": 1, "y": 2}]}))
    table = weir.DeltaTable(tmp_path / "t")
    table.merge(pa.table({"id": [1]}), "t.id = s.id", "s", "t").when_matched_update({"t.`a.b`.x": "5"}).execute()
    assert table.to_pyarrow_table().to_pylist() == [{"id": 1, "a.b": {"x": 5, "y": 2}}]


def test_values_that_would_change_are_refused(pair):
    columns = {
        "price": pa.decimal128(3, 2),
        "at": pa.timestamp("us", "UTC"),
        "units": pa.int64(),
        "s": pa.struct({"a": pa.int64()}),
    }
    pair.same(lambda library, path: library.DeltaTable.create(path, pa.schema(columns)).version())
    changes = {
        "price": Decimal("1.255"),
        "at": dt.datetime.fromisoformat("2020-01-01T05"),
        "units": 1.5,
        "s": {"a": 1, "b": 2},
    }
    for name, value in changes.items():
        rows = pa.table({own: pa.array([value]) if own == name else pa.nulls(1, kind) for own, kind in columns.items()})
        assert (
            pair.same(lambda library, path, r=rows: library.write_deltalake(path, r, mode="append"))
            == "SchemaMismatchError"
        )


def test_filters_on_partitions_with_nulls(pair):
    rows = pa.table({"id": [1, 2, 3], "p": ["x", "y", None], "b": [True, False, None]})
    options = {"partition_by": ["p", "b"], "storage_options": {"allow_unsafe_rename": "true"}}
    pair.same(lambda library, path: library.write_deltalake(path, rows, **options))
    for own in (("p", "not in", ["x"]), ("p", "in", ["x", ""]), ("p", "=", ""), ("p", "!=", "x"), ("b", "=", "true")):
        assert pair.same(lambda library, path, f=own: in_order(library.DeltaTable(path).to_pyarrow_table([f])))
    assert (
        pair.same(
            lambda library, path: in_order(library.DeltaTable(path).to_pyarrow_table(filters=[("id", "=", None)]))
        )
        == []
    )


def test_the_arguments_are_deltalakes(filled):
    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        named = [own for own in parameters if own.kind != own.VAR_POSITIONAL]
        return [own.name for own in named if own.kind != own.KEYWORD_ONLY], {own.name for own in named}

    def methods(library, path):
        table = library.DeltaTable(path)
        holders = [table, table.alter, table.optimize, table.merge(pa.table({"id": [1]}), "true")]
        found = {name: own for holder in holders for name, own in vars(type(holder)).items() if name[0] != "_"}
        found = {name: getattr(own, "__func__", own) for name, own in found.items() if not isinstance(own, property)}
        found |= {"write": library.write_deltalake, "open": library.DeltaTable}
        return {name: arguments(own) for name, own in found.items()}

    theirs, ours = filled.each(methods)
    assert ours == {name: theirs[name] for name in ours}
    for name in theirs.keys() - ours.keys():
        with pytest.raises(weir.exceptions.UnsupportedError, match=name):
            getattr(weir.DeltaTable(filled.paths[weir]), name)()


def test_the_size_of_files(tmp_path):
    rows = pa.table({"id": pc.random(400_000)})
    weir.write_deltalake(tmp_path, rows, target_file_size=500_000)
    assert len(weir.DeltaTable(tmp_path).file_uris()) > 2
    weir.write_deltalake(tmp_path, rows, mode="overwrite")
    assert len(weir.DeltaTable(tmp_path).file_uris()) == 1


@pytest.mark.skipif("WEIR_TEST_S3" not in os.environ, reason="scripts/with-servers starts MinIO")
def test_storage_options(lake):
    key, location = os.environ["WEIR_TEST_KEY"], f"s3://weir/{uuid.uuid4()}"
    options = {"AWS_ENDPOINT_URL": os.environ["WEIR_TEST_S3"], "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    options |= {"AWS_ACCESS_KEY_ID": "weir", "AWS_SECRET_ACCESS_KEY": key}
    weir.write_deltalake(location, pa.table({"id": [1, 2]}), storage_options=options)
    weir.DeltaTable(location, storage_options=options).delete("id = 1")
    lake.table(location, options).upsert(pa.table({"id": [2, 3]}), "id")
    assert in_order(deltalake.DeltaTable(location, storage_options=options).scan()) == [{"id": 2}, {"id": 3}]
    with pytest.raises(weir.StorageError) as failure:
        weir.DeltaTable(location, storage_options=options | {"AWS_SECRET_ACCESS_KEY": "not-the-key"})
    assert "not-the-key" not in str(failure.value)
