"""deltalake's filters, which are lists of `(column, operator, value)`, as SQL."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from datetime import datetime
from typing import Any

from .._engine import to_text
from .._sql import bracket, quote

Comparison = tuple[str, str, Any]
Filters = str | Sequence[Comparison] | Sequence[Sequence[Comparison]]

_OPERATORS = {"=": "=", "==": "=", "!=": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}


def to_condition(filters: Filters | None, spell: Callable[[Any], str | None]) -> str:
    """The comparisons of a list must all hold, and of several lists, one. `spell` gives None for a null."""
    if isinstance(filters, str):
        return bracket(filters)
    if not filters:
        return "true"
    lists: Any = [filters] if filters[0] and isinstance(filters[0][0], str) else filters
    if not all(lists):
        raise ValueError("a list of filters is empty; give no filter to match every row")
    return "(" + " OR ".join(" AND ".join(_compare(*each, spell=spell) for each in own) for own in lists) + ")"


def _compare(column: str, operator: str, value: Any, *, spell: Callable[[Any], str | None]) -> str:
    name, operator, is_list = quote(column), operator.lower(), isinstance(value, list | tuple | AbstractSet)
    if operator in ("in", "not in") and is_list:
        items = [spell(item) for item in value]
        known = ", ".join(item for item in items if item is not None)
        # Like pyarrow's `isin`, this is never null.
        is_in = f"({name} IN ({known}) AND {name} IS NOT NULL)" if known else "false"
        is_in = f"({is_in} OR {name} IS NULL)" if None in items else is_in
        return is_in if operator == "in" else f"NOT {is_in}"
    if operator not in _OPERATORS or is_list:
        raise ValueError(
            f"the filter on {column!r} must compare it with one value, or use 'in' or 'not in' with a list"
        )
    spelled = spell(value)
    if spelled is None and operator in ("=", "==", "!="):
        return f"{name} IS {'NOT ' if operator == '!=' else ''}NULL"
    return f"{name} {_OPERATORS[operator]} {spelled or 'NULL'}"


def partition_value(value: Any) -> str | None:
    """A value as the log has it, which is text. There, an empty one is null."""
    if value is None or value == "":
        return None
    return "'" + (value.isoformat(" ") if isinstance(value, datetime) else to_text(value)).replace("'", "''") + "'"


def binding_to(parameters: list[Any]) -> Callable[[Any], str | None]:
    """Spells each value as a placeholder, and adds it to `parameters`."""

    def spell(value: Any) -> str | None:
        if value is None:
            return None
        parameters.append(value)
        return f"${len(parameters)}"

    return spell
