"""Refusing the columns that deltalake would, although SQL would take them, and round or fill them."""

from __future__ import annotations

from collections.abc import Iterator

from .._native import ArrowSchema
from ..exceptions import InputError, SchemaMismatchError
from ..schema import ArrayType, DataType, Field, MapType, PrimitiveType, Schema, StructType
from .snapshot import Snapshot

_INTEGERS = ("byte", "short", "integer", "long")


def check_columns(table: Snapshot, data: ArrowSchema, merges: bool) -> None:
    own = table.schema
    faults = [] if merges else list(_unpaired(data.names, own.fields, ""))
    try:
        faults = faults or list(_faults(Schema.from_arrow(data), own, "", merges))
    except InputError:
        # A type that no column can have may still be converted to the table's, as a column of nulls is.
        return
    if faults:
        raise SchemaMismatchError(f"Table '{table.target.name}': {faults[0]}", table.target.name)


def _unpaired(names: list[str], fields: list[Field], prefix: str) -> Iterator[str]:
    remedy = "use the table's columns, or schema_mode='merge'"
    known = {field.name for field in fields}
    yield from (f"it has no column '{prefix}{name}'; {remedy}" for name in names if name not in known)
    for field in fields:
        is_computed = any(key.startswith(("delta.generationExpression", "delta.identity.")) for key in field.metadata)
        if field.name not in names and not is_computed and not prefix:
            yield f"the data has no column '{field.name}'; {remedy}"


def _faults(given: DataType, own: DataType, path: str, merges: bool) -> Iterator[str]:
    match given, own:
        case StructType(), StructType():
            prefix, types = path and f"{path}.", {field.name: field.type for field in own.fields}
            if not merges:
                yield from _unpaired([field.name for field in given.fields], own.fields, prefix)
            for field in given.fields:
                if field.name in types:
                    yield from _faults(field.type, types[field.name], prefix + field.name, merges)
        case ArrayType(), ArrayType():
            yield from _faults(given.element_type, own.element_type, path, merges)
        case MapType(), MapType():
            yield from _faults(given.value_type, own.value_type, path, merges)
        case PrimitiveType(type=found), PrimitiveType(type=wanted) if _may_change(found, wanted):
            yield f"'{path}' is a {wanted}, and the data's is a {found}, whose values could change; cast it"


def _may_change(found: str, wanted: str) -> bool:
    if found.startswith("decimal(") and wanted.startswith("decimal("):
        return _scale(found) > _scale(wanted)
    if found.startswith("timestamp"):
        return wanted == "date" or (found, wanted) == ("timestamp_ntz", "timestamp")
    return found in ("float", "double") and wanted in _INTEGERS


def _scale(decimal: str) -> int:
    return int(decimal.rstrip(")").rpartition(",")[2])
