"""deltalake's filters, which are lists of `(column, operator, value)`, as SQL."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from datetime import datetime
from typing import Any

from .._engine import to_text
from .._sql import bracket, quote
from ..schema import PrimitiveType, Schema

Comparison = tuple[str, str, Any]
Filters = str | Sequence[Comparison] | Sequence[Sequence[Comparison]]

_OPERATORS = {
    "=": "=",
    "==": "=",
    "!=": "<>",
    "<": "<",
    "<=": "<=",
    ">": ">",
    ">=": ">=",
    "in": "IN",
    "not in": "NOT IN",
}


def partition_condition(filters: Filters | None, schema: Schema) -> str:
    """Values are as the log has them, which is as text. A null partition is only ever equal to an empty one."""
    flags = [field.name for field in schema.fields if field.type == PrimitiveType("boolean")]

    def compare(column: str, operator: str, values: list[Any]) -> str:
        texts = [
            own.isoformat(" ") if isinstance(own, datetime) else to_text(own) for own in values if own not in (None, "")
        ]
        literals = ["'" + text.replace("'", "''") + "'" for text in texts]
        literals = [f"CAST({own} AS BOOLEAN)" for own in literals] if column in flags else literals
        if literals:
            return f"{quote(column)} {operator} ({', '.join(literals)})"
        return {"=": "{} IS NULL", "<>": "{} IS NOT NULL", "NOT IN": "{} IS NOT NULL"}.get(operator, "false").format(
            quote(column)
        )

    return _to_condition(filters, compare)


def row_condition(filters: Filters | None, parameters: list[Any], null_is_value: bool) -> str:
    """Adds the values to `parameters`. As in pyarrow, `in` and `not in` are never null."""

    def compare(column: str, operator: str, values: list[Any]) -> str:
        name, has_null = quote(column), any(own is None for own in values)
        if operator.endswith("IN"):
            parameters.append([own for own in values if own is not None])
            is_in = f"({name} IN (${len(parameters)}) {f'OR {name} IS' if has_null else f'AND {name} IS NOT'} NULL)"
            return is_in if operator == "IN" else f"NOT {is_in}"
        if has_null and null_is_value and operator in ("=", "<>"):
            return f"{name} IS {'' if operator == '=' else 'NOT '}NULL"
        parameters.append(values[0])
        return f"{name} {operator} ${len(parameters)}"

    return _to_condition(filters, compare)


def _to_condition(filters: Filters | None, compare: Callable[[str, str, list[Any]], str]) -> str:
    """All the comparisons of a list must hold, in any one of the lists."""
    if isinstance(filters, str):
        return bracket(filters)
    if not filters:
        return "true"
    lists: Any = [filters] if filters[0] and isinstance(filters[0][0], str) else filters
    if not all(lists):
        raise ValueError("a list of filters is empty; give no filter to match every row")

    def spell(column: str, operator: str, value: Any) -> str:
        known, is_list = _OPERATORS.get(operator.lower()), isinstance(value, list | tuple | AbstractSet)
        if known is None or is_list != known.endswith("IN"):
            raise ValueError(
                f"the filter on {column!r} must compare it with one value, or give 'in' or 'not in' a list"
            )
        return compare(column, known, list(value) if is_list else [value])

    return "(" + " OR ".join(" AND ".join(spell(*each) for each in own) for own in lists) + ")"
