"""Schemas, partition values and bounds. PyIceberg does the hashing and the encoding."""

from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.transforms import parse_transform
from pyiceberg.types import IcebergType

EPOCH = datetime.fromisoformat("1970-01-01")


def field(number, name, kind, default=None, required=False):
    """A field as metadata spells it. A list of fields as the kind makes a struct."""
    if isinstance(kind, list):
        kind = {"type": "struct", "fields": kind}
    made = {"id": number, "name": name, "type": kind, "required": required}
    if default is not None:
        made |= {"initial-default": default, "write-default": default}
    return made


def children(parent):
    return parent["type"].get("fields", []) if isinstance(parent["type"], dict) else []


def walk(fields):
    for each in fields:
        yield each
        yield from walk(children(each))


def arrow_schema(fields):
    return schema_to_pyarrow(Schema.model_validate({"type": "struct", "fields": fields}))


def stored(value):
    """Times are stored as microseconds from 1970, and dates as days."""
    if isinstance(value, datetime):
        return (value.replace(tzinfo=None) - EPOCH) // timedelta(microseconds=1)
    return (value - EPOCH.date()).days if isinstance(value, date) else value


def transform(name, kind, value):
    return parse_transform(name).transform(IcebergType.model_validate(kind))(stored(value))


def result_kind(name, kind):
    if name.startswith(("identity", "truncate", "void")):
        return kind
    return "date" if name == "day" else "int"


def encode(kind, value):
    return None if value is None else to_bytes(IcebergType.model_validate(kind), stored(value))


def metrics(fields, rows):
    """The counts and bounds of the top-level columns. Bounds leave out NaN."""
    counts, nulls, nans, lower, upper = {}, {}, {}, {}, {}
    for each in fields:
        number, kind = each["id"], each["type"]
        if isinstance(kind, dict):
            continue
        column = rows[each["name"]]
        counts[number], nulls[number] = len(column), column.null_count
        column = column.drop_null()
        if pa.types.is_floating(column.type):
            numbers = column.filter(pc.invert(pc.is_nan(column)))
            nans[number], column = len(column) - len(numbers), numbers
        if len(column):
            low, high = pc.min(column).as_py(), pc.max(column).as_py()
            # Writers shorten long text, so a bound need not be a value of the file.
            if kind == "string" and each["name"] != "file_path":
                low = low[:4]
                high = high if len(high) <= 4 else high[:3] + chr(ord(high[3]) + 1)
            lower[number], upper[number] = encode(kind, low), encode(kind, high)
    found = {
        "value_counts": counts,
        "null_value_counts": nulls,
        "nan_value_counts": nans,
        "lower_bounds": lower,
        "upper_bounds": upper,
    }
    return {name: [{"key": k, "value": v} for k, v in m.items()] for name, m in found.items()}


def is_nan(value):
    return isinstance(value, float) and str(value) == "nan"


def summary(kind, values):
    """What a manifest list says of one partition field."""
    plain = [value for value in values if value is not None and not is_nan(value)]
    return {
        "contains_null": None in values,
        "contains_nan": any(map(is_nan, values)),
        "lower_bound": encode(kind, min(plain, default=None)),
        "upper_bound": encode(kind, max(plain, default=None)),
    }
