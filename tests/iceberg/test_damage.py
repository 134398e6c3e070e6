"""A damaged table gives an error that names the file, and never the wrong rows."""

import random

import pytest

from builder import Table
from shell import refused, run
from values import field

FILES = ["metadata", "list", "manifest", "delete manifest", "data", "positions", "keys", "vector"]


def build(folder, codec="deflate"):
    """Returns a table with every kind of file, and the path of one of each."""
    table = Table(folder / "orders", [field(1, "id", "long")], codec=codec)
    one, two = table.data_file({"id": [1, 2, 3]}), table.data_file({"id": [4, 5]})
    positions, keys = table.position_deletes({one: [0]}), table.equality_deletes({"id": [2]}, [1])
    table.commit([one, two, positions])
    table.version = 3
    [vector] = table.vectors({two: [1]})
    table.commit([keys, vector])
    manifests = sorted(table.folder.glob("metadata/*.manifest.avro"))
    paths = [table.save(), max(table.folder.glob("metadata/*.list.avro")), *manifests[:2]]
    paths += [file.path for file in [one, positions, keys, vector]]
    return table, dict(zip(FILES, paths, strict=True))


def select(paths):
    return f"SELECT * FROM '{paths['metadata']}'"


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "garbage"])
@pytest.mark.parametrize("name", FILES)
def test_a_ruined_file(tmp_path, name, damage):
    _, paths = build(tmp_path)
    path, content = paths[name], paths[name].read_bytes()
    if damage == "missing":
        path.unlink()
    else:
        cut = content[:20] if name == "vector" else content[:-20]
        garbage = random.Random(0).randbytes(len(content))
        path.write_bytes({"empty": b"", "cut": cut, "garbage": garbage}[damage])
    refused(select(paths), "orders", path.name)


@pytest.mark.parametrize("name", ["manifest", "delete manifest"])
def test_a_manifest_that_ends_after_its_header(tmp_path, name):
    """That is a whole Avro file with no entries, but shorter than the list says."""
    _, paths = build(tmp_path)
    content = paths[name].read_bytes()
    paths[name].write_bytes(content[: content.index(content[-16:]) + 16])
    refused(select(paths), "orders", paths[name].name)


def test_a_vector_with_the_wrong_checksum(tmp_path):
    _, paths = build(tmp_path)
    content = bytearray(paths["vector"].read_bytes())
    # This byte is in the last position, so the bitmap is still well formed.
    content[content.index(b"PFA1", 4) - 6] ^= 1
    paths["vector"].write_bytes(content)
    refused(select(paths), "orders", "checksum")


def test_cut_compressed_metadata(tmp_path):
    path = build(tmp_path)[0].save(compress=True)
    path.write_bytes(path.read_bytes()[:-20])
    refused(f"SELECT * FROM '{path}'", "orders", path.name)


@pytest.mark.parametrize(
    "change",
    [
        {"current-snapshot-id": 5, "refs": {}},
        {"current-schema-id": 5},
        {"partition-specs": []},
        {"schemas": "none"},
        {"snapshots": []},
    ],
    ids=str,
)
def test_metadata_that_contradicts_itself(tmp_path, change):
    table, _ = build(tmp_path)
    refused(f"SELECT * FROM '{table.save(table.metadata() | change)}'", "orders")


@pytest.mark.parametrize("keys", [None, [], [99]])
def test_an_equality_delete_without_its_keys(tmp_path, keys):
    table, _ = build(tmp_path)
    file = table.equality_deletes({"id": [3]}, [1])
    file.entry["equality_ids"] = keys
    table.commit([file])
    refused(f"SELECT * FROM '{table.save()}'", "orders")


@pytest.mark.parametrize("name", ["list", "manifest", "delete manifest"])
def test_changed_bytes(tmp_path, name):
    """Avro has no checksums, so the read may succeed."""
    _, paths = build(tmp_path, codec="null")
    rng, content = random.Random(name), paths[name].read_bytes()
    start = content.index(content[-16:]) + 16
    for _ in range(10):
        at = rng.randrange(start, len(content) - 16)
        patch = rng.choice([b"\xfe" + b"\xff" * 7 + b"\x7f", b"\x01", rng.randbytes(1)])
        paths[name].write_bytes(content[:at] + patch + content[at + len(patch) :])
        done = run(select(paths))
        assert done.returncode in (0, 1) and "panic" not in done.stderr, (at, patch, done.stderr)
