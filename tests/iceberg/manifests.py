"""The Avro schemas of manifests and manifest lists, for each format version."""

import fastavro

LOGICAL = {
    "date": {"type": "int", "logicalType": "date"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": False},
    "timestamptz": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": True},
    "time": {"type": "long", "logicalType": "time-micros"},
    "uuid": {"type": "fixed", "name": "uuid_fixed", "size": 16, "logicalType": "uuid"},
    "binary": "bytes",
}


def required(number, name, kind):
    return {"field-id": number, "name": name, "type": kind}


def optional(number, name, kind):
    return required(number, name, ["null", kind]) | {"default": None}


def record(name, fields):
    return {"type": "record", "name": name, "fields": fields}


def array(number, kind):
    return {"type": "array", "items": kind, "element-id": number}


def by_column(number, name, key, kind):
    pair = [required(key, "key", "int"), required(key + 1, "value", kind)]
    items = record(f"k{key}_v{key + 1}", pair)
    return optional(number, name, {"type": "array", "logicalType": "map", "items": items})


def partition_field(part, kind):
    number = part["field-id"]
    if kind == "decimal(9, 2)":
        fixed = {"type": "fixed", "name": f"fixed_{number}", "size": 4}
        kind = fixed | {"logicalType": "decimal", "precision": 9, "scale": 2}
        return optional(number, part["name"], kind)
    return optional(number, part["name"], LOGICAL.get(kind, kind))


def entry_schema(version, partition):
    file = [
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(137, "nan_value_counts", 138, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
        optional(131, "key_metadata", "bytes"),
    ]
    entry = [required(0, "status", "int")]
    if version == 1:
        file.insert(5, required(105, "block_size_in_bytes", "long") | {"default": 1 << 26})
        entry.append(required(1, "snapshot_id", "long"))
    else:
        file.insert(0, required(134, "content", "int"))
        file.append(optional(135, "equality_ids", array(136, "int")))
        file.append(optional(143, "referenced_data_file", "string"))
        entry.append(optional(1, "snapshot_id", "long"))
        entry.append(optional(3, "sequence_number", "long"))
        entry.append(optional(4, "file_sequence_number", "long"))
    if version >= 3:
        file.append(optional(142, "first_row_id", "long"))
        file.append(optional(144, "content_offset", "long"))
        file.append(optional(145, "content_size_in_bytes", "long"))
    return record("manifest_entry", [*entry, required(2, "data_file", record("r2", file))])


def list_schema(version):
    summary = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ]
    fields = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
    ]
    if version > 1:
        fields.append(required(517, "content", "int"))
        fields.append(required(515, "sequence_number", "long"))
        fields.append(required(516, "min_sequence_number", "long"))
    fields.append(required(503, "added_snapshot_id", "long"))
    count = optional if version == 1 else required
    for n, status in enumerate(["added", "existing", "deleted"]):
        fields.append(count(504 + n, f"{status}_files_count", "int"))
        fields.append(count(512 + n, f"{status}_rows_count", "long"))
    fields.append(optional(507, "partitions", array(508, record("r508", summary))))
    if version >= 3:
        fields.append(optional(520, "first_row_id", "long"))
    return record("manifest_file", fields)


def write(path, schema, records, header, codec):
    header = {key: str(value) for key, value in header.items()}
    with path.open("wb") as out:
        fastavro.writer(out, schema, records, codec, metadata=header, sync_marker=b"s" * 16)
