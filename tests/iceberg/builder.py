"""Builds Iceberg tables file by file, with the features that PyIceberg cannot write.

table = Table(folder, [field(1, "id", "long")])
data = table.data_file({"id": [1, 2, 3]})
table.commit([data])
table.commit([table.position_deletes({data: [0]})])
path = table.save()
"""

import copy
import gzip
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import manifests
import puffin
import values
from values import field

EXISTING, ADDED, DELETED = range(3)
DATA, POSITIONS, EQUALITY = range(3)
POSITION_FIELDS = [
    field(2147483546, "file_path", "string", required=True),
    field(2147483545, "pos", "long", required=True),
]
# Commits are a minute apart, from 2024-01-31 12:00:00 UTC.
FIRST_COMMIT_MS = 1_706_702_400_000


@dataclass(eq=False)
class File:
    """A data or delete file. `entry` is what its manifest will say, and may be changed."""

    path: Path
    spec: int
    partition: tuple
    entry: dict
    sequence: int | None = None
    snapshot: int | None = None

    @property
    def uri(self):
        return self.entry["file_path"]


class Table:
    def __init__(self, folder, fields, version=2, spec=(), scheme="file://", codec="deflate"):
        self.folder, self.version, self.scheme, self.codec = Path(folder), version, scheme, codec
        self.schemas, self.specs, self.snapshots = [], [], []
        self.refs, self.properties = {}, {}
        self.known = {}  # The last form of every field there has been.
        self.part_ids = {}
        self.manifests = []  # Pairs of a manifest list's record and that manifest's live files.
        self.sequence = self.next_row = self.saves = 0
        self.names = itertools.count()
        for name in ["data", "metadata"]:
            (self.folder / name).mkdir(parents=True)
        self.evolve(fields)
        self.partition_by(spec)

    @property
    def fields(self):
        return self.schemas[-1]["fields"]

    def evolve(self, fields):
        fields = copy.deepcopy(fields)
        self.schemas.append({"type": "struct", "schema-id": len(self.schemas), "fields": fields})
        self.known |= {each["id"]: each for each in values.walk(fields)}

    def partition_by(self, parts):
        """Makes pairs of a field id and a transform the default spec."""
        spec = []
        for source, transform in parts:
            number = self.part_ids.setdefault((source, transform), 1000 + len(self.part_ids))
            names = {"name": f"part_{number}", "transform": transform}
            spec.append(names | {"source-id": source, "field-id": number})
        if spec not in self.specs:
            self.specs.append(spec)
        self.spec = self.specs.index(spec)

    def partition_of(self, row):
        """The partition of a row that is keyed by field id."""
        sources = [(part["transform"], part["source-id"]) for part in self.specs[self.spec]]
        return tuple(values.transform(t, self.known[n]["type"], row[n]) for t, n in sources)

    def data_file(self, rows, partition=(), fields=None, ids=True, metrics=True, **options):
        """Writes an Arrow table, a dict of columns or a list of rows. Options go to pyarrow."""
        fields = fields or self.fields
        schema = values.arrow_schema(fields)
        if isinstance(rows, list):
            rows = pa.Table.from_pylist(rows, schema)
        rows = pa.table(rows, schema=schema)
        path = self._path("data", "parquet")
        written = rows if ids else rows.cast(pa.schema(map(without_ids, schema)))
        pq.write_table(written, path, store_schema=False, **options)
        file = self._file(path, self.spec, partition, len(rows))
        if metrics:
            file.entry |= values.metrics(fields, rows)
        return file

    def position_deletes(self, deletes, referenced=False, **options):
        """Deletes positions from data files of one partition."""
        pairs = sorted((target.uri, n) for target, positions in deletes.items() for n in positions)
        rows = {"file_path": [uri for uri, _ in pairs], "pos": [n for _, n in pairs]}
        first = next(iter(deletes))
        file = self.data_file(rows, first.partition, POSITION_FIELDS, **options)
        file.spec = first.spec
        file.entry["content"] = POSITIONS
        if referenced and len(deletes) == 1:
            file.entry["referenced_data_file"] = first.uri
        return file

    def vectors(self, deletes):
        """Writes one Puffin file, and returns an entry for each data file's vector."""
        path = self._path("data", "puffin")
        spans = puffin.write(path, {target.uri: each for target, each in deletes.items()})
        files = []
        for (target, positions), (offset, size) in zip(deletes.items(), spans, strict=True):
            files.append(self._file(path, target.spec, target.partition, len(positions)))
            files[-1].entry |= {
                "content": POSITIONS,
                "file_format": "PUFFIN",
                "referenced_data_file": target.uri,
                "content_offset": offset,
                "content_size_in_bytes": size,
            }
        return files

    def equality_deletes(self, rows, keys, beside=None, fields=None, **options):
        """Deletes by the fields `keys`, in the partition of the file `beside` or everywhere."""
        fields = fields or [self.known[key] for key in keys]
        file = self.data_file(rows, beside.partition if beside else (), fields, **options)
        if not beside and [] not in self.specs:
            self.specs.append([])
        file.spec = beside.spec if beside else self.specs.index([])
        file.entry |= {"content": EQUALITY, "equality_ids": list(keys)}
        return file

    def commit(self, add=(), remove=(), merge=False, inherit=True):
        """Returns the new snapshot's id. `merge` rewrites every manifest."""
        # Ids are too large for a double, and are not in the order of commits.
        snapshot = (len(self.snapshots) + 1) * 6364136223846793005 % (1 << 63)
        self.sequence += self.version > 1
        first_row, remove = self.next_row, set(remove)
        kept, entries = [], [(ADDED, file) for file in add]
        for file in add:
            file.snapshot = snapshot
            file.sequence = self.sequence if file.sequence is None else file.sequence
        for listed, files in self.manifests:
            if merge or remove.intersection(files):
                entries += [(DELETED if file in remove else EXISTING, file) for file in files]
            else:
                kept.append((listed, files))
        groups = {}
        for status, file in entries:
            content = min(file.entry["content"], 1)
            groups.setdefault((file.spec, content), []).append((status, file))
        made = [self._manifest(*key, group, snapshot, inherit) for key, group in groups.items()]
        self.manifests = made + kept
        records = [listed for listed, _ in self.manifests]
        for listed in records:
            if self.version >= 3 and listed["content"] == DATA and "first_row_id" not in listed:
                listed["first_row_id"] = self.next_row
                self.next_row += listed["added_rows_count"] + listed["existing_rows_count"]
        path = self._path("metadata", "list.avro")
        header = {"format-version": self.version, "snapshot-id": snapshot}
        manifests.write(path, manifests.list_schema(self.version), records, header, self.codec)
        appends = not remove and all(file.entry["content"] == DATA for file in add)
        record = {
            "snapshot-id": snapshot,
            "timestamp-ms": FIRST_COMMIT_MS + 60_000 * len(self.snapshots),
            "manifest-list": self._uri(path),
            "summary": {"operation": "append" if appends else "overwrite"},
            "schema-id": len(self.schemas) - 1,
        }
        if self.snapshots:
            record["parent-snapshot-id"] = self.snapshots[-1]["snapshot-id"]
        if self.version > 1:
            record["sequence-number"] = self.sequence
        if self.version >= 3:
            record |= {"first-row-id": first_row, "added-rows": self.next_row - first_row}
        self.snapshots.append(record)
        self.refs["main"] = {"snapshot-id": snapshot, "type": "branch"}
        return snapshot

    def metadata(self):
        made = {
            "format-version": self.version,
            "table-uuid": "00000000-0000-4000-8000-000000000001",
            "location": self._uri(self.folder),
            "last-updated-ms": FIRST_COMMIT_MS + 60_000 * len(self.snapshots),
            "last-column-id": max(self.known),
            "schemas": self.schemas,
            "current-schema-id": len(self.schemas) - 1,
            "partition-specs": [{"spec-id": n, "fields": s} for n, s in enumerate(self.specs)],
            "default-spec-id": self.spec,
            "last-partition-id": 999 + len(self.part_ids),
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": self.properties,
            "current-snapshot-id": self.refs.get("main", {}).get("snapshot-id", -1),
            "snapshots": self.snapshots,
            "snapshot-log": [
                {key: each[key] for key in ["snapshot-id", "timestamp-ms"]}
                for each in self.snapshots
            ],
            "refs": self.refs,
        }
        if self.version == 1:
            made |= {"schema": self.schemas[-1], "partition-spec": self.specs[self.spec]}
        else:
            made["last-sequence-number"] = self.sequence
        if self.version >= 3:
            made["next-row-id"] = self.next_row
        return made

    def save(self, metadata=None, hint=False, compress=False):
        """Writes the next metadata file, and returns its path."""
        self.saves += 1
        text = json.dumps(metadata or self.metadata()).encode()
        path = self.folder / "metadata" / f"v{self.saves}{'.gz' * compress}.metadata.json"
        path.write_bytes(gzip.compress(text) if compress else text)
        if hint:
            path.with_name("version-hint.text").write_text(str(self.saves))
        return path

    def _path(self, folder, ending):
        return self.folder / folder / f"{next(self.names):05}.{ending}"

    def _uri(self, path):
        return f"{self.scheme}{path}"

    def _file(self, path, spec, partition, count):
        entry = {
            "content": DATA,
            "file_path": self._uri(path),
            "file_format": "PARQUET",
            "record_count": count,
            "file_size_in_bytes": path.stat().st_size,
        }
        return File(path, spec, tuple(partition), entry)

    def _manifest(self, spec, content, entries, snapshot, inherit):
        parts = self.specs[spec]
        names = [part["name"] for part in parts]
        kinds = [
            values.result_kind(p["transform"], self.known[p["source-id"]]["type"]) for p in parts
        ]
        records = []
        for status, file in entries:
            inherited = inherit and status == ADDED and self.version > 1
            sequence = None if inherited and file.sequence == self.sequence else file.sequence
            changed_by = snapshot if status == DELETED else file.snapshot
            partition = dict(zip(names, file.partition, strict=True))
            records.append(
                {
                    "status": status,
                    "snapshot_id": None if inherited else changed_by,
                    "sequence_number": sequence,
                    "file_sequence_number": None if status == ADDED else sequence,
                    "data_file": file.entry | {"partition": partition},
                }
            )
        header = {
            "schema": json.dumps(self.schemas[-1]),
            "schema-id": len(self.schemas) - 1,
            "partition-spec": json.dumps(parts),
            "partition-spec-id": spec,
            "format-version": self.version,
            "content": "deletes" if content else "data",
        }
        path = self._path("metadata", "manifest.avro")
        partition = list(map(manifests.partition_field, parts, kinds))
        schema = manifests.entry_schema(self.version, partition)
        manifests.write(path, schema, records, header, self.codec)
        live = [file for status, file in entries if status != DELETED]
        listed = {
            "manifest_path": self._uri(path),
            "manifest_length": path.stat().st_size,
            "partition_spec_id": spec,
            "content": content,
            "sequence_number": self.sequence,
            "min_sequence_number": min((file.sequence for file in live), default=self.sequence),
            "added_snapshot_id": snapshot,
            "partitions": [
                values.summary(kind, [file.partition[n] for _, file in entries])
                for n, kind in enumerate(kinds)
            ],
        }
        for wanted, name in enumerate(["existing", "added", "deleted"]):
            counts = [file.entry["record_count"] for status, file in entries if status == wanted]
            listed |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
        return listed, live


def without_ids(column):
    kind = column.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(without_ids, kind))
    return pa.field(column.name, kind, column.nullable)
