"""Names and values on their way into a statement."""

import re
import sys
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import accumulate
from typing import Any
from uuid import UUID

from .exceptions import InputError

Parameters = Sequence[Any] | Mapping[str, Any]

# The names of the table and the rows that one call works on. No other call sees them.
TARGET = "python.python.target"
SOURCE = "python.python.source"

# Brackets, and the quotes and comments in which they do not count.
_TOKENS = re.compile(
    r"""\b[eE]'(?:\\.|[^'])*'|'[^']*'|"[^"]*"|`[^`]*`|(?:\$\$.*?\$\$)|--[^\n]*|/\*.*?\*/|[()]""", re.DOTALL
)


def quote(name: str) -> str:
    """Spells any text as one name."""
    return '"' + name.replace('"', '""') + '"'


def bracket(expression: str) -> str:
    """Makes an operand of the user's expression, even one that ends in a comment."""
    if not isinstance(expression, str):
        raise TypeError(f"an expression is SQL in a str, and not a {type(expression).__name__}")
    depths = list(accumulate({"(": 1, ")": -1}.get(token, 0) for token in _TOKENS.findall(expression)))
    if not expression.strip() or min(depths, default=0) < 0:
        raise InputError("an expression is empty, or closes a bracket that it has not opened")
    return f"({expression}\n)"


def clause(keyword: str, condition: str | None) -> str:
    """The clause with this condition, or nothing if there is none."""
    return "" if condition is None else f" {keyword} {bracket(condition)}"


def call(function: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The query of a table function of the target, and its parameters. An option that is None is left out."""
    given = {name: value for name, value in options.items() if value is not None}
    if strange := [name for name in given if not name.isidentifier()]:
        raise InputError(f"{function} has no option {strange[0]!r}")
    arguments = "".join(f", {name} => ${name}" for name in given)
    return f"SELECT * FROM {function}('{TARGET}'{arguments})", given


def to_values(parameters: Parameters) -> list[Any] | dict[str, Any]:
    """Gives parameters the built-in types that the extension module takes."""
    if isinstance(parameters, Mapping):
        return {name: _to_value(value) for name, value in parameters.items()}
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence):
        raise TypeError("parameters are a list, a tuple or a dict; write one value as [value]")
    return [_to_value(value) for value in parameters]


def _to_value(value: Any) -> Any:
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        # In nanoseconds, numpy would give a time as an integer.
        units = {"M": "datetime64[us]", "m": "timedelta64[us]"}
        plain = value.astype(units.get(value.dtype.kind, value.dtype)).tolist()
        if value.dtype.kind in units and any(type(own) is int for own in (plain if value.ndim else [plain])):
            raise InputError("a parameter is a time that Python cannot hold; give it as text")
        return _to_value(plain)
    for method in ("to_pylist", "to_list"):
        if hasattr(type(value), method):
            return _to_value(getattr(value, method)())
    if hasattr(value, "as_py"):
        return _to_value(value.as_py())
    if isinstance(value, list | tuple | range | AbstractSet):
        items = [_to_value(item) for item in value]
        if any(isinstance(own, float) for own in items) and any(type(own) is int and abs(own) > 2**53 for own in items):
            raise InputError("a parameter's list has a float, and an integer that no float holds; use Decimal")
        return items
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return str(value) if isinstance(value, UUID) else value
