"""One version of a table, and reading it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from .._engine import to_location, to_store_options
from .._sql import TARGET, clause, quote
from .._target import Target
from ..connection import default_connection
from ..exceptions import InputError, NotFoundError
from ..result import Result, require
from ..schema import Schema
from .filters import Filters, partition_condition, row_condition

if TYPE_CHECKING:
    import pyarrow


@dataclass
class Metadata:
    """A table's `metaData` action, apart from its schema."""

    id: str
    name: str | None
    description: str | None
    partition_columns: list[str]
    created_time: int | None
    configuration: dict[str, str]


class ProtocolVersions(NamedTuple):
    """A table's `protocol` action."""

    min_reader_version: int
    min_writer_version: int
    writer_features: list[str] | None
    reader_features: list[str] | None


def to_target(uri: str | os.PathLike[str], storage_options: Mapping[str, object] | None) -> Target:
    return Target(default_connection()._engine, to_location(uri), to_store_options(storage_options))


def to_time(time: str | datetime) -> datetime:
    """A time with no zone is in UTC."""
    parsed = datetime.fromisoformat(time) if isinstance(time, str) else time
    return parsed.replace(tzinfo=UTC) if parsed.tzinfo is None else parsed.astimezone(UTC)


class Snapshot:
    """The newest version of a table, or the one with a number, or the newest at a time."""

    def __init__(self, target: Target, when: int | str | datetime | None = None) -> None:
        if isinstance(when, int) and when < 0:
            raise InputError(f"there is no version {when}; they start at 0")
        self.target = target
        moment = to_time(when) if isinstance(when, str | datetime) else when
        self.version, protocol, metadata = target.engine.call().info(target.table, moment)
        self._protocol, self._metadata = json.loads(protocol), json.loads(metadata)

    @property
    def protocol(self) -> ProtocolVersions:
        members = ("minReaderVersion", "minWriterVersion", "writerFeatures", "readerFeatures")
        return ProtocolVersions(*map(self._protocol.get, members))

    @property
    def metadata(self) -> Metadata:
        members = ("id", "name", "description", "partitionColumns", "createdTime", "configuration")
        return Metadata(*map(self._metadata.get, members))

    @property
    def schema(self) -> Schema:
        return Schema.from_json(self._metadata["schemaString"])

    def relation(self, function: str = "lake_scan") -> str:
        return f"{function}('{TARGET}', version => {self.version})"

    def scan(self, columns: list[str] | None, where: str | None, parameters: list[Any] | None = None) -> Result:
        query = f"SELECT {select_list(columns)} FROM {self.relation()}{clause('WHERE', where)}"
        return self.target.query(query, parameters or [])

    def to_arrow(
        self, partitions: Filters | None, columns: list[str] | None, filters: Any, engine: str
    ) -> pyarrow.Table:
        """The rows in the types that the table declares. `filters` may also be an expression of pyarrow's."""
        arrow = require("pyarrow", "reading a DeltaTable")
        declared, parameters = arrow.schema(self.schema), list[Any]()
        where = partition_condition(partitions, self.schema)
        if filters is None or isinstance(filters, list | tuple | str):
            where += " AND " + row_condition(filters, parameters, engine == "datafusion")
            rows = self.scan(columns or None, where, parameters).to_arrow()
        else:
            batches = (batch.filter(filters) for batch in self.scan(None, where).to_reader())
            kept = [batch if columns is None else batch.select(columns) for batch in batches]
            rows = arrow.Table.from_batches(kept) if kept else declared.empty_table()
        rows = rows.select(columns) if columns is not None and len(columns) != rows.num_columns else rows
        return rows.cast(arrow.schema([declared.field(name) for name in rows.column_names]))

    def files(self, selected: str, filters: Filters | None) -> Result:
        """Selects from `FILE_PATH` and the partition columns, for the files that the filters choose."""
        names = self.metadata.partition_columns
        values = "".join(f", get_field(partition, ${at + 1}) AS {quote(name)}" for at, name in enumerate(names))
        files = f"SELECT path AS {FILE_PATH}{values} FROM {self.relation('lake_files')}"
        return self.target.query(
            f"SELECT {selected} FROM ({files}) WHERE {partition_condition(filters, self.schema)}", names
        )

    def changes(
        self,
        versions: tuple[int, int | None],
        times: tuple[str | None, str | None],
        columns: list[str] | None,
        predicate: str | None,
        allows_out_of_range: bool,
    ) -> Result:
        """The change feed, within both ranges. Each includes its ends."""
        newest, (first, last) = Snapshot(self.target), versions
        last = newest.version if last is None else min(last, newest.version)
        if times[0] is not None:
            first = max(first, self._version_at(to_time(times[0]) - timedelta(milliseconds=1)) + 1)
        if times[1] is not None:
            last = min(last, self._version_at(to_time(times[1])))
        if first > last:
            if not allows_out_of_range:
                raise InputError(
                    f"the range has no version, and the newest is {newest.version}; see allow_out_of_range"
                )
            first, last, predicate = newest.version, newest.version, "false"
        end = Snapshot(self.target, last)
        for own in (Snapshot(self.target, first), end):
            if own.metadata.configuration.get("delta.enableChangeDataFeed", "").lower() != "true":
                raise InputError(
                    f"version {own.version} has no change feed; set delta.enableChangeDataFeed, or start later"
                )
        partitions = end.metadata.partition_columns
        data = [field.name for field in end.schema.fields if field.name not in partitions]
        version = "arrow_cast(_commit_version, 'UInt64') AS _commit_version"
        time = "arrow_cast(_commit_timestamp AT TIME ZONE 'UTC', 'Timestamp(ms)') AS _commit_timestamp"
        feed = f"SELECT {select_list([*data, *partitions])}, _change_type, {version}, {time}"
        feed += f" FROM lake_changes('{TARGET}', from_version => {first}, to_version => {last})"
        return self.target.query(f"SELECT {select_list(columns)} FROM ({feed}){clause('WHERE', predicate)}")

    def _version_at(self, time: datetime) -> int:
        """The newest version at a time, or -1 if there was none."""
        try:
            return Snapshot(self.target, max(time, datetime.fromtimestamp(0, UTC))).version
        except NotFoundError:
            return -1


# A name that no partition column is likely to have.
FILE_PATH = quote("path of the file")


def select_list(columns: list[str] | None) -> str:
    return "*" if columns is None else ", ".join(map(quote, columns))
