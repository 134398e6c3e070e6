"""Building a MERGE, one clause at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

from ._data import Data
from ._sql import SOURCE, TARGET, Parameters, bracket, clause, quote
from ._target import Target
from .exceptions import InputError
from .writes import WriteOptions, WriteResult

# Expressions in SQL by column. A struct's field is a tuple, such as `("address", "city")`.
Assignments = Mapping[str, str] | Mapping[tuple[str, ...], str] | Mapping[str | tuple[str, ...], str]


class Merge:
    """A merge, from `Table.merge`. A row gets the first clause of its kind whose `where` holds.

    Conditions and values are SQL, in which the table is `target` and the data is `source`.
    """

    def __init__(
        self, table: Target, rows: Data, on: str, options: WriteOptions, aliases: tuple[str, str] = ("target", "source")
    ) -> None:
        self._table, self._rows, self._options = table, rows, options
        self._start = (
            f"MERGE INTO {TARGET} AS {quote(aliases[0])} USING {SOURCE} AS {quote(aliases[1])} ON {bracket(on)}"
        )
        self._clauses: list[str] = []

    def _when(self, kind: str, where: str | None, action: str) -> Self:
        self._clauses.append(f" WHEN {kind}{clause('AND', where)} THEN {action}")
        return self

    def when_matched_update(self, expressions: Assignments | None = None, where: str | None = None) -> Self:
        """Sets these columns of a row that has a source row or, with none, sets all from the source's."""
        return self._when("MATCHED", where, f"UPDATE SET {'*' if expressions is None else assignments(expressions)}")

    def when_matched_delete(self, where: str | None = None) -> Self:
        """Deletes a row that has a source row."""
        return self._when("MATCHED", where, "DELETE")

    def when_not_matched_insert(self, expressions: Mapping[str, str] | None = None, where: str | None = None) -> Self:
        """Inserts these columns for a source row that has no match or, with none, inserts that row."""
        if expressions is None:
            return self._when("NOT MATCHED", where, "INSERT *")
        names, values = ", ".join(map(quote, expressions)), ", ".join(map(bracket, expressions.values()))
        return self._when("NOT MATCHED", where, f"INSERT ({names}) VALUES ({values})")

    def when_not_matched_by_source_update(self, expressions: Assignments, where: str | None = None) -> Self:
        """Sets these columns of a row that has no source row."""
        return self._when("NOT MATCHED BY SOURCE", where, f"UPDATE SET {assignments(expressions)}")

    def when_not_matched_by_source_delete(self, where: str | None = None) -> Self:
        """Deletes a row that has no source row."""
        return self._when("NOT MATCHED BY SOURCE", where, "DELETE")

    def execute(self, parameters: Parameters = ()) -> WriteResult:
        """Runs the merge, in one commit. Its SQL may use `parameters`."""
        if not self._clauses:
            raise InputError("a merge needs a clause, such as when_matched_update()")
        return self._table.write(self._start + "".join(self._clauses), self._options, self._rows, parameters)


def assignments(expressions: Assignments) -> str:
    """What follows SET."""
    if not expressions:
        raise InputError("an update needs a column to set")
    paths = (".".join(map(quote, [name] if isinstance(name, str) else name)) for name in expressions)
    return ", ".join(f"{path} = {bracket(value)}" for path, value in zip(paths, expressions.values(), strict=True))
