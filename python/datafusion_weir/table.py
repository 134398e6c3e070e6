"""A Delta or Iceberg table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._data import Data
from ._engine import Engine, StoreOptions
from ._sql import SOURCE, TARGET, Parameters, clause
from ._target import Target
from .exceptions import InputError
from .merge import Assignments, Merge, assignments
from .result import Result
from .writes import AppVersion, WriteOptions, WriteResult


class Table:
    """A table, from `Connection.table`. Each call works on its newest version, and commits whole or not at all.

    `data` is whatever `Connection.register` takes. It is streamed, so it may be larger than the memory limit. Its
    columns are matched by name, and converted to the table's types.

    Every write takes these keywords:
        app_version: `(application id, version)`, or a dict of those, to record with the commit. If the table has
            those versions or later ones, the write is skipped, so it is safe to repeat.
        message: Text to keep in the table's history.

    `merge_schema=True` adds to the table the columns and nested fields that it lacks.
    """

    def __init__(self, engine: Engine, name: str, store_options: StoreOptions | None) -> None:
        self._target = Target(engine, name, store_options)
        self.location = self._target.table.location
        """The table's path or URL."""

    def _data(self, data: object) -> Data:
        return Data(data, self._target.table.schema)

    def append(
        self,
        data: object,
        *,
        app_version: AppVersion | None = None,
        message: str | None = None,
        merge_schema: bool | None = None,
    ) -> WriteResult:
        """Adds rows. A column that the data lacks gets its default."""
        options = WriteOptions.of(app_version, message, merge_schema)
        return self._target.write(f"INSERT INTO {TARGET} BY NAME SELECT * FROM {SOURCE}", options, self._data(data))

    def upsert(
        self,
        data: object,
        on: str | Sequence[str],
        *,
        app_version: AppVersion | None = None,
        message: str | None = None,
        merge_schema: bool | None = None,
    ) -> WriteResult:
        """Updates the rows whose keys the data has, and inserts the rest. `on` names the key's columns.

        As in SQL, a key with a null matches no row, and a new key that the data has twice is inserted twice.
        """
        if not on:
            raise InputError("an upsert needs a key; give `on` the name of a column")
        keys = on if isinstance(on, str) else ",".join(on)
        options = WriteOptions.of(app_version, message, merge_schema)
        return self._target.write(f"FROM lake_merge('{TARGET}', '{SOURCE}', ?)", options, self._data(data), [keys])

    def merge(
        self,
        data: object,
        on: str,
        *,
        app_version: AppVersion | None = None,
        message: str | None = None,
        merge_schema: bool | None = None,
    ) -> Merge:
        """Starts a merge on a condition such as "target.id = source.id". Add its clauses, and then execute it."""
        return Merge(self._target, self._data(data), on, WriteOptions.of(app_version, message, merge_schema))

    def delete(
        self,
        where: str,
        parameters: Parameters = (),
        *,
        app_version: AppVersion | None = None,
        message: str | None = None,
    ) -> WriteResult:
        """Deletes the rows for which a condition in SQL is true. For all of them, that is "true"."""
        if where is None:
            raise TypeError('delete needs a condition; to delete every row, give "true"')
        options = WriteOptions.of(app_version, message)
        return self._target.write(f"DELETE FROM {TARGET} AS target{clause('WHERE', where)}", options, None, parameters)

    def update(
        self,
        expressions: Assignments,
        where: str | None = None,
        parameters: Parameters = (),
        *,
        app_version: AppVersion | None = None,
        message: str | None = None,
    ) -> WriteResult:
        """Sets columns to expressions in SQL, as in `update({"units": "units + $n"}, "id = 7", {"n": 2})`."""
        update = f"UPDATE {TARGET} AS target SET {assignments(expressions)}{clause('WHERE', where)}"
        return self._target.write(update, WriteOptions.of(app_version, message), None, parameters)

    def scan(self, where: str | None = None, parameters: Parameters = ()) -> Result:
        """The rows, or those for which a condition in SQL is true."""
        return self._target.query(f"SELECT * FROM {TARGET} AS target{clause('WHERE', where)}", parameters)

    def maintain(self, *, steps: Sequence[str] | None = None, **options: Any) -> list[dict[str, Any]]:
        """Drops deleted rows, joins small files, checkpoints and vacuums. Returns what each step did.

        The options are those of `lake_maintain`, such as `dry_run`, `target_size` and `max_seconds`.
        """
        if steps is not None and not steps:
            raise InputError("steps names no step; leave it out to run them all")
        names = steps if steps is None or isinstance(steps, str) else ",".join(steps)
        return self._target.function("lake_maintain", {"steps": names, **options})

    def health(self) -> dict[str, Any]:
        """The table's counts of files and deleted rows, and `advice` on what it needs. This reads only the log."""
        return self._target.function("lake_health", {})[0]

    def version(self) -> int:
        """The number of the newest version, or the sequence number of an Iceberg table's current snapshot."""
        return self._target.engine.call().version(self._target.table)

    def app_version(self, app_id: str) -> int | None:
        """The version that an application last recorded with a write, from which it can resume."""
        return self._target.engine.call().app_version(self._target.table, app_id)

    def __datafusion_table_provider__(self, session: Any) -> object:
        """Lets DataFusion for Python query a Delta table and insert into it."""
        return self._target.provider(session, None)

    def __repr__(self) -> str:
        return f"Table({self.location!r})"
