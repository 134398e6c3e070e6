"""Delta's types and schemas, under the names of `deltalake.schema`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from . import _native


class _Json:
    """Something that has a form in a log's `schemaString`."""

    def _to_value(self) -> Any:
        raise NotImplementedError

    def to_json(self) -> str:
        """That form."""
        return json.dumps(self._to_value(), separators=(",", ":"), ensure_ascii=False)


@dataclass
class PrimitiveType(_Json):
    """A type such as "long" or "decimal(10,2)"."""

    type: str

    def _to_value(self) -> Any:
        return self.type


@dataclass(init=False)
class ArrayType(_Json):
    """A list."""

    element_type: DataType
    contains_null: bool
    type = "array"

    def __init__(self, element_type: DataType | str, contains_null: bool = True) -> None:
        self.element_type, self.contains_null = _to_type(element_type), contains_null

    def _to_value(self) -> Any:
        return {"type": "array", "elementType": self.element_type._to_value(), "containsNull": self.contains_null}


@dataclass(init=False)
class MapType(_Json):
    """A map, whose keys are never null."""

    key_type: DataType
    value_type: DataType
    value_contains_null: bool
    type = "map"

    def __init__(self, key_type: DataType | str, value_type: DataType | str, value_contains_null: bool = True) -> None:
        self.key_type, self.value_type = _to_type(key_type), _to_type(value_type)
        self.value_contains_null = value_contains_null

    def _to_value(self) -> Any:
        types = {"keyType": self.key_type._to_value(), "valueType": self.value_type._to_value()}
        return {"type": "map", **types, "valueContainsNull": self.value_contains_null}


@dataclass(init=False)
class Field(_Json):
    """A column, or a field of a struct."""

    name: str
    type: DataType
    nullable: bool
    metadata: dict[str, Any]

    def __init__(
        self, name: str, type: DataType | str, nullable: bool = True, metadata: Mapping[str, Any] | None = None
    ) -> None:
        self.name, self.type, self.nullable, self.metadata = name, _to_type(type), nullable, dict(metadata or {})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Reads what `to_json` gives."""
        return cls(**json.loads(text))

    def _to_value(self) -> Any:
        return {"name": self.name, "type": self.type._to_value(), "nullable": self.nullable, "metadata": self.metadata}


@dataclass(init=False)
class StructType(_Json):
    """Named fields."""

    fields: list[Field]
    type = "struct"

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = [Field.from_json(field.to_json()) for field in fields]

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Reads what `to_json` gives."""
        return cls([Field(**field) for field in json.loads(text)["fields"]])

    def _to_value(self) -> Any:
        return {"type": "struct", "fields": [field._to_value() for field in self.fields]}


class Schema(StructType):
    """A table's columns."""

    @classmethod
    def from_arrow(cls, schema: object) -> Self:
        """The columns that deltalake would give a table for this Arrow schema."""
        return cls.from_json(_native.arrow_to_delta(schema))

    def to_arrow(self) -> _native.ArrowSchema:
        """The columns in Arrow's types, for `pyarrow.schema` or its like."""
        return _native.delta_to_arrow(self.to_json())

    def __arrow_c_schema__(self) -> object:
        return self.to_arrow().__arrow_c_schema__()


DataType = PrimitiveType | ArrayType | MapType | StructType


def _to_type(given: Any) -> DataType:
    """Takes a type of this module or of deltalake, or its JSON once that has been parsed."""
    value = json.loads(given.to_json()) if hasattr(given, "to_json") else given
    match value:
        case str():
            return PrimitiveType(value)
        case {"type": "array"}:
            return ArrayType(value["elementType"], value["containsNull"])
        case {"type": "map"}:
            return MapType(value["keyType"], value["valueType"], value["valueContainsNull"])
        case {"type": "struct"}:
            return StructType([Field(**field) for field in value["fields"]])
        case {"sqlType": stored} | {"type": str(stored)}:
            return _to_type(stored)
    raise TypeError(f"{given!r} is not a Delta type")
