"""Running statements on one table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native, _sql
from ._data import Data
from ._engine import Engine, StoreOptions
from ._sql import Parameters, to_values
from .exceptions import InputError
from .result import Result
from .writes import WriteOptions, WriteResult


class Target:
    """A table that its statements call `_sql.TARGET`. It is opened again in each process."""

    def __init__(self, engine: Engine, name: str, store_options: StoreOptions | None) -> None:
        """With no `store_options`, the name may be one of the session's."""
        self.engine, self.name, self.store_options = engine, name, store_options
        self._opened: tuple[_native.Session, _native.Table] | None = None

    @property
    def table(self) -> _native.Table:
        session = self.engine.session
        # An opened Iceberg table keeps its columns, which another writer may have changed.
        if self._opened is None or self._opened[0] is not session or self._opened[1].is_iceberg:
            if self.store_options is None:
                self._opened = session, self.engine.call().open(self.name, None)
            else:
                self._opened = session, self.engine.open_table(self.name, self.store_options)
        return self._opened[1]

    def query(self, text: str, parameters: Parameters = (), options: WriteOptions | None = None) -> Result:
        call = self.engine.call({"target": self.table}, options.settings if options else None)
        statements = _native.split(text)
        if len(statements) != 1:
            raise InputError("an expression cannot have a semicolon, except in quotes")
        return Result(call.sql(statements[0], to_values(parameters), options.commit if options else None, False))

    def function(
        self, name: str, arguments: Mapping[str, Any], options: WriteOptions | None = None
    ) -> list[dict[str, Any]]:
        """The rows of a table function."""
        result = self.query(*_sql.call(name, arguments), options)
        return [dict(zip(result.columns, row, strict=True)) for row in result]

    def write(
        self, text: str, options: WriteOptions, rows: Data | None = None, parameters: Parameters = ()
    ) -> WriteResult:
        """Runs an INSERT, UPDATE, DELETE or MERGE, which may read `rows` as `_sql.SOURCE`."""
        tables: dict[str, _native.Table | _native.Source] = {"target": self.table}
        if rows is not None:
            tables["source"] = rows.source
        return WriteResult(
            *self.engine.call(tables, options.settings).write(text, to_values(parameters), options.commit)
        )

    def provider(self, host: Any, version: int | None) -> object:
        """The capsule for a session of DataFusion for Python."""
        codec = getattr(host, "__datafusion_logical_extension_codec__", lambda: host)()
        return self.table.provider(self.engine.session, version, codec)

    def __reduce__(self) -> tuple[object, ...]:
        return Target, (self.engine, self.name, self.store_options)
