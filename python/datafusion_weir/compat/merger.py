"""The builder that `DeltaTable.merge` returns."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from .._data import Data
from .._sql import quote
from ..merge import Merge
from .properties import Commit, refuse
from .snapshot import Snapshot


def column_path(key: str, columns: list[str], alias: str | None = None) -> tuple[str, ...]:
    """The column or field that a key of `updates` means. Its parts may be in quotes, after the table's alias."""
    if key in columns:
        return (key,)
    parts = re.findall(r'`(?:[^`]|``)*`|"(?:[^"]|"")*"|[^.]+', key) or [key]
    path = tuple(part[1:-1].replace(part[0] * 2, part[0]) if part.startswith(("`", '"')) else part for part in parts)
    return path[1:] if len(path) > 1 and path[0] == alias else path


def milliseconds_since(start: float) -> int:
    return round(1000 * (time.monotonic() - start))


class TableMerger:
    """A merge. A row gets the first clause of its kind whose predicate holds. Values and predicates are SQL."""

    def __init__(
        self,
        table: Snapshot,
        rows: Data,
        predicate: str,
        aliases: tuple[str, str],
        merges_schema: bool,
        commit: Commit,
        on_commit: Callable[[], None],
    ) -> None:
        self._merge = Merge(table.target, rows, predicate, commit.options, aliases)
        self._target, self._rows, self._aliases, self._merges_schema = table.target, rows, aliases, merges_schema
        self._columns = [field.name for field in table.schema.fields]
        self._commit, self._on_commit = commit, on_commit

    def _by_name(self, updates: Mapping[str, str]) -> dict[Any, str]:
        paths = {column_path(key, self._columns, self._aliases[0]): value for key, value in updates.items()}
        known = {name.lower() for name in self._columns}
        if self._merges_schema and any(path[0].lower() not in known for path in paths):
            remedy = "add the column with alter.add_columns, or use the clauses that take all columns"
            refuse(remedy, **{"merge_schema with a new column in updates, or with except_cols": True})
        return {path[0] if len(path) == 1 else path: value for path, value in paths.items()}

    def _all(self, except_cols: list[str] | None) -> dict[str, str] | None:
        """The source's columns, or None for a `*`, which can add columns to the table."""
        if self._merges_schema and not except_cols:
            return None
        names = [name for name in self._rows.schema.names if name not in (except_cols or [])]
        names = [name for name in names if self._merges_schema or name in self._columns]
        return self._by_name({quote(name): f"{quote(self._aliases[1])}.{quote(name)}" for name in names})

    def when_matched_update(self, updates: dict[str, str], predicate: str | None = None) -> Self:
        """Sets some columns of a row that has a source row."""
        self._merge.when_matched_update(self._by_name(updates), predicate)
        return self

    def when_matched_update_all(self, predicate: str | None = None, except_cols: list[str] | None = None) -> Self:
        """Sets each column that the source has."""
        self._merge.when_matched_update(self._all(except_cols), predicate)
        return self

    def when_matched_delete(self, predicate: str | None = None) -> Self:
        """Deletes a row that has a source row."""
        self._merge.when_matched_delete(predicate)
        return self

    def when_not_matched_insert(self, updates: dict[str, str], predicate: str | None = None) -> Self:
        """Inserts a row with these columns, for a source row that has no match."""
        values = self._by_name(updates)
        refuse("give the whole struct", **{"inserting a field": any(isinstance(key, tuple) for key in values)})
        self._merge.when_not_matched_insert(values, predicate)
        return self

    def when_not_matched_insert_all(self, predicate: str | None = None, except_cols: list[str] | None = None) -> Self:
        """Inserts a source row that has no match."""
        self._merge.when_not_matched_insert(self._all(except_cols), predicate)
        return self

    def when_not_matched_by_source_update(self, updates: dict[str, str], predicate: str | None = None) -> Self:
        """Sets some columns of a row that has no source row."""
        self._merge.when_not_matched_by_source_update(self._by_name(updates), predicate)
        return self

    def when_not_matched_by_source_delete(self, predicate: str | None = None) -> Self:
        """Deletes a row that has no source row."""
        self._merge.when_not_matched_by_source_delete(predicate)
        return self

    def execute(self) -> dict[str, Any]:
        """Runs the merge, and returns its metrics. Those that Weir does not measure are None."""
        start = time.monotonic()
        done = self._merge.execute()
        self._commit.finish(self._target, done)
        self._on_commit()
        return {
            "num_source_rows": self._rows.rows_read,
            "num_target_rows_inserted": done.rows_inserted,
            "num_target_rows_updated": done.rows_updated,
            "num_target_rows_deleted": done.rows_deleted,
            "num_target_rows_copied": done.rows_copied,
            "num_output_rows": done.rows_inserted + done.rows_updated + done.rows_copied,
            "num_target_files_scanned": None,
            "num_target_files_skipped_during_scan": None,
            "num_target_files_added": done.files_added,
            "num_target_files_removed": done.files_removed,
            "execution_time_ms": milliseconds_since(start),
            "scan_time_ms": None,
            "rewrite_time_ms": None,
        }
