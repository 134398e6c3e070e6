"""`DeltaTable`."""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self
from urllib.parse import unquote

from .._data import Data
from .._engine import to_text
from .._sql import TARGET, call, clause
from ..exceptions import AlreadyExistsError, InputError, UnsupportedError
from ..merge import assignments
from ..schema import Schema
from ..writes import WriteResult
from .alterer import TableAlterer
from .creation import NewTable, check_mode, find, to_list
from .filters import Filters
from .merger import TableMerger, column_path, milliseconds_since
from .optimizer import TableOptimizer, refuse_spill_limits
from .properties import Commit, CommitProperties, PostCommitHookProperties, WriterProperties, refuse, to_properties
from .snapshot import FILE_PATH, Metadata, ProtocolVersions, Snapshot, select_list, to_target

if TYPE_CHECKING:
    import pandas
    import pyarrow

__all__ = ["DeltaTable", "Metadata", "ProtocolVersions"]

# deltalake's methods that Weir lacks, and what to use instead.
_MISSING = {
    "compact_logs": "use create_checkpoint",
    "create_write_transaction": "use write_deltalake, or lake_add_files in SQL",
    "deletion_vectors": "lake_files, in SQL, counts each file's deleted rows",
    "generate": "use deltalake for that",
    "get_add_actions": "use lake_files in SQL, which streams",
    "repair": "use deltalake for that",
    "to_pyarrow_dataset": "use scan, which streams",
}


def _refuse_nulling(error_on_type_mismatch: bool) -> None:
    refuse(
        "to get a null for a value that does not fit, use TRY_CAST",
        **{"error_on_type_mismatch=False": not error_on_type_mismatch},
    )


class DeltaTable:
    """One version of a Delta table, with the methods of deltalake's class of this name.

    Reading shows that version. A write is made to the newest, and then moves this object there. All of it runs
    inside the memory limit of the default connection.
    """

    def __init__(
        self,
        table_uri: str | os.PathLike[str],
        version: int | None = None,
        storage_options: dict[str, str] | None = None,
        without_files: bool = False,
        log_buffer_size: int | None = None,
        skip_stats: bool = False,
    ) -> None:
        """Opens a version, or the newest. That never loads the list of files, so the last three arguments are moot."""
        if without_files or log_buffer_size is not None or skip_stats:
            message = "without_files, log_buffer_size and skip_stats are not needed: Weir streams the log"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
        self._storage_options = storage_options
        self._target = to_target(table_uri, storage_options)
        self._snapshot = Snapshot(self._target, version)

    @staticmethod
    def is_deltatable(table_uri: str | os.PathLike[str], storage_options: dict[str, str] | None = None) -> bool:
        """Whether there is a table at a path or URL."""
        return find(to_target(table_uri, storage_options)) is not None

    @classmethod
    def create(
        cls,
        table_uri: str | os.PathLike[str],
        schema: Any,
        mode: Literal["error", "append", "overwrite", "ignore"] = "error",
        partition_by: list[str] | str | None = None,
        name: str | None = None,
        description: str | None = None,
        configuration: Mapping[str, str | None] | None = None,
        storage_options: dict[str, str] | None = None,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
        raise_if_key_not_exists: bool = True,
    ) -> Self:
        """Makes an empty table from a `Schema` or an Arrow schema. `mode` says what to do if there is one."""
        check_mode(mode)
        target, properties = (
            to_target(table_uri, storage_options),
            to_properties(configuration, raise_if_key_not_exists),
        )
        columns = Schema.from_json(schema.to_json()) if hasattr(schema, "to_json") else Schema.from_arrow(schema)
        commit = Commit(commit_properties, post_commithook_properties).without("app_transactions")
        table = NewTable(to_list(partition_by), name, description, properties, replaces=mode == "overwrite")
        try:
            commit.finish(target, table.create(target, columns, None, commit))
        except AlreadyExistsError:
            if mode != "ignore":
                raise
        return cls(table_uri, storage_options=storage_options)

    @property
    def table_uri(self) -> str:
        """The table's URL, which ends in a slash."""
        location = self._target.name
        return (location if "://" in location else Path(location).as_uri()).rstrip("/") + "/"

    def version(self) -> int:
        """The number of the version that this object shows."""
        return self._snapshot.version

    def schema(self) -> Schema:
        """Its columns."""
        return self._snapshot.schema

    def metadata(self) -> Metadata:
        """Its id, name, partition columns and properties."""
        return self._snapshot.metadata

    def protocol(self) -> ProtocolVersions:
        """What its readers and writers must implement."""
        return self._snapshot.protocol

    def load_as_version(self, version: int | str | datetime) -> None:
        """Moves to the version with this number, or the newest at this time."""
        self._snapshot = Snapshot(self._target, version)

    def update_incremental(self) -> None:
        """Moves to the newest version."""
        self._snapshot = Snapshot(self._target)

    def history(self, limit: int | None = None) -> Iterator[dict[str, Any]]:
        """The `commitInfo` of this version and those before it, newest first, each with its `version`."""
        commits = f"SELECT version, commit_info FROM lake_history('{TARGET}', full => true) WHERE version <= ? LIMIT ?"
        rows = self._target.query(commits, [self.version(), limit])
        return ({**json.loads(info), "version": version} for version, info in rows)

    def transaction_version(self, app_id: str) -> int | None:
        """The version that an application last recorded, in the table's newest version."""
        return self._target.engine.call().app_version(self._target.table, app_id)

    def count(self) -> int:
        """The number of rows."""
        [(rows,)] = self._target.query(f"SELECT count(*) FROM {self._snapshot.relation()}")
        return int(rows)

    def file_uris(
        self, partition_filters: Filters | None = None, *, file_pruning_predicate: Filters | None = None
    ) -> list[str]:
        """The data files. The filters may name only partition columns."""
        root = self._target.name.rstrip("/")
        paths = self._snapshot.files(FILE_PATH, _either(partition_filters, file_pruning_predicate))
        return [path if "://" in path else f"{root}/{unquote(path)}" for (path,) in paths]

    def partitions(
        self, partition_filters: Filters | None = None, *, file_pruning_predicate: Filters | None = None
    ) -> list[dict[str, str | None]]:
        """The values of each partition, as text."""
        if not (names := self.metadata().partition_columns):
            return []
        rows = self._snapshot.files(
            f"DISTINCT {select_list(names)}", _either(partition_filters, file_pruning_predicate)
        )
        return [{name: _partition_text(own) for name, own in zip(names, row, strict=True)} for row in rows]

    def scan(self, columns: list[str] | None = None, predicate: str | None = None) -> pyarrow.RecordBatchReader:
        """The rows for which a condition in SQL is true, as a stream."""
        return self._snapshot.scan(columns, predicate).to_reader()

    def to_pyarrow_table(
        self,
        partitions: Filters | None = None,
        columns: list[str] | None = None,
        filesystem: None = None,
        filters: Any = None,
        engine: Literal["pyarrow", "datafusion"] = "pyarrow",
    ) -> pyarrow.Table:
        """The rows, in memory. Filters are lists of `(column, operator, value)`, or an expression of pyarrow's."""
        refuse("use storage_options", filesystem=filesystem)
        if engine not in ("pyarrow", "datafusion"):
            raise ValueError(f"engine is 'pyarrow' or 'datafusion', and not {engine!r}")
        return self._snapshot.to_arrow(partitions, columns, filters, engine)

    def to_pandas(
        self,
        partitions: Filters | None = None,
        columns: list[str] | None = None,
        filesystem: None = None,
        filters: Any = None,
        types_mapper: Callable[[Any], Any] | None = None,
        engine: Literal["pyarrow", "datafusion"] = "pyarrow",
    ) -> pandas.DataFrame:
        """Like `to_pyarrow_table`, as a frame."""
        rows = self.to_pyarrow_table(partitions, columns, filesystem, filters, engine=engine)
        return rows.to_pandas(types_mapper=types_mapper)

    def load_cdf(
        self,
        starting_version: int = 0,
        ending_version: int | None = None,
        starting_timestamp: str | None = None,
        ending_timestamp: str | None = None,
        columns: list[str] | None = None,
        predicate: str | None = None,
        allow_out_of_range: bool = False,
    ) -> pyarrow.RecordBatchReader:
        """The change feed of a range of commits, which includes its ends, as a stream."""
        versions, times = (starting_version, ending_version), (starting_timestamp, ending_timestamp)
        return self._snapshot.changes(versions, times, columns, predicate, allow_out_of_range).to_reader()

    def update(
        self,
        updates: dict[str, str] | None = None,
        new_values: dict[str, Any] | None = None,
        predicate: str | None = None,
        writer_properties: WriterProperties | None = None,
        error_on_type_mismatch: bool = True,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> dict[str, Any]:
        """Sets columns to expressions in SQL, or to `new_values`, where the predicate is true. Returns metrics."""
        if (updates is None) == (new_values is None):
            raise ValueError("give either updates or new_values")
        _refuse_nulling(error_on_type_mismatch)
        start, commit = time.monotonic(), Commit(commit_properties, post_commithook_properties, writer_properties)
        values, columns = new_values or {}, [field.name for field in self.schema().fields]
        expressions = updates or {key: f"${at + 1}" for at, key in enumerate(values)}
        sets = assignments({column_path(key, columns): value for key, value in expressions.items()})
        update = f"UPDATE {TARGET} AS target SET {sets}{clause('WHERE', predicate)}"
        done = self._target.write(update, commit.options, None, list(values.values()))
        commit.finish(self._target, done)
        self.update_incremental()
        return {"num_updated_rows": done.rows_updated, **_rewrite_metrics(done, start)}

    def delete(
        self,
        predicate: str | None = None,
        writer_properties: WriterProperties | None = None,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> dict[str, Any]:
        """Deletes the rows for which a condition in SQL is true or, with none, every row. Returns metrics."""
        start, commit = time.monotonic(), Commit(commit_properties, post_commithook_properties, writer_properties)
        done = self._target.write(f"DELETE FROM {TARGET} AS target{clause('WHERE', predicate)}", commit.options)
        commit.finish(self._target, done)
        self.update_incremental()
        return {"num_deleted_rows": done.rows_deleted, **_rewrite_metrics(done, start), "rewrite_time_ms": None}

    def merge(
        self,
        source: object,
        predicate: str,
        source_alias: str | None = None,
        target_alias: str | None = None,
        merge_schema: bool = False,
        error_on_type_mismatch: bool = True,
        writer_properties: WriterProperties | None = None,
        streamed_exec: bool = True,
        max_spill_size: int | None = None,
        max_temp_directory_size: int | None = None,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> TableMerger:
        """Starts a merge. The source is always streamed, and always prunes, so `streamed_exec` is no trade."""
        _refuse_nulling(error_on_type_mismatch)
        refuse_spill_limits(max_spill_size, max_temp_directory_size)
        settings = {"lake.merge_schema": merge_schema}
        commit = Commit(commit_properties, post_commithook_properties, writer_properties, settings=settings)
        table, aliases = Snapshot(self._target), (target_alias or "target", source_alias or "source")
        rows = Data(source, table.schema)
        return TableMerger(table, rows, predicate, aliases, merge_schema, commit, self.update_incremental)

    def restore(
        self,
        target: int | str | datetime,
        *,
        ignore_missing_files: bool = False,
        protocol_downgrade_allowed: bool = False,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> dict[str, Any]:
        """Commits an earlier version's rows, columns and properties as a new version. Returns metrics."""
        refuse(
            "a restore is whole, and keeps the protocol",
            ignore_missing_files=ignore_missing_files,
            protocol_downgrade_allowed=protocol_downgrade_allowed,
        )
        version = Snapshot(self._target, target).version
        if version == Snapshot(self._target).version:
            raise InputError(f"version {version} is the newest already; restore an earlier one", self._target.name)
        commit = Commit(commit_properties, post_commithook_properties, commits_if_empty=True).without(
            "app_transactions"
        )
        [done] = self._target.function("lake_restore", {"version": version}, commit.options)
        commit.finish(self._target)
        self.update_incremental()
        return {"numRemovedFile": done["files_removed"], "numRestoredFile": done["files_added"]}

    def vacuum(
        self,
        retention_hours: int | None = None,
        dry_run: bool = True,
        enforce_retention_duration: bool = True,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
        full: bool = False,
        keep_versions: list[int] | None = None,
    ) -> list[str]:
        """Lists the files that left the table before the retention began and, unless it is a dry run, deletes them.

        `full` adds the old files that the log does not know.
        """
        if retention_hours is not None and retention_hours < 0:
            raise ValueError("retention_hours cannot be negative")
        refuse("give a retention that covers those versions", keep_versions=keep_versions)
        commit = Commit(commit_properties, post_commithook_properties).without("custom_metadata", "app_transactions")
        options = {"retain_hours": retention_hours, "force": not enforce_retention_duration, "lite": not full}
        listed = self._target.query(*call("lake_vacuum", {**options, "dry_run": True}))
        paths = [path for path, _ in listed if not path.endswith("/")]
        if not dry_run:
            self._target.function("lake_vacuum", options)
            commit.finish(self._target)
        return paths

    @property
    def optimize(self) -> TableOptimizer:
        """Compaction and ordering."""
        return TableOptimizer(self._target, self.update_incremental)

    @property
    def alter(self) -> TableAlterer:
        """Changes to the columns, constraints and properties."""
        return TableAlterer(self._target, self.update_incremental)

    def create_checkpoint(self) -> None:
        """Writes a checkpoint of the newest version."""
        self._target.function("lake_checkpoint", {})

    def cleanup_metadata(self) -> None:
        """Deletes the entries of the log that are past its retention."""
        self._target.function("lake_clean_log", {})

    def __datafusion_table_provider__(self, session: Any) -> object:
        """Lets DataFusion for Python query this version, and insert into the table."""
        return self._target.provider(session, self.version())

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name not in _MISSING:
            raise AttributeError(f"DeltaTable has no attribute {name!r}")

        def refuse_method(*arguments: object, **keywords: object) -> NoReturn:
            raise UnsupportedError(f"Weir does not implement DeltaTable.{name}; {_MISSING[name]}")

        return refuse_method

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._target.name, self.version(), self._storage_options)

    def __repr__(self) -> str:
        return f"DeltaTable({self._target.name!r}, version={self.version()})"


def _rewrite_metrics(done: WriteResult, start: float) -> dict[str, Any]:
    return {
        "num_added_files": done.files_added,
        "num_removed_files": done.files_removed,
        "num_copied_rows": done.rows_copied,
        "execution_time_ms": milliseconds_since(start),
        "scan_time_ms": None,
    }


def _either(partition_filters: Filters | None, file_pruning_predicate: Filters | None) -> Filters | None:
    if partition_filters and file_pruning_predicate:
        raise ValueError("give partition_filters or file_pruning_predicate, and not both")
    return partition_filters or file_pruning_predicate


def _partition_text(value: object) -> str | None:
    if isinstance(value, datetime):
        return value.isoformat(" ") if value.tzinfo is None else value.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if isinstance(value, bytes):
        return "".join(f"\\u{byte:04X}" for byte in value)
    return None if value is None else to_text(value)
