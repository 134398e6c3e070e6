"""`write_deltalake`."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Literal

from .. import _native
from .._data import Data
from .._sql import SOURCE, TARGET, bracket, clause
from .._target import Target
from ..exceptions import AlreadyExistsError, ConflictError, InputError
from ..result import Result
from ..schema import Schema
from .columns import check_columns
from .creation import NewTable, check_mode, find, to_list
from .properties import Commit, CommitProperties, PostCommitHookProperties, WriterProperties, refuse, to_properties
from .snapshot import Snapshot, to_target
from .table import DeltaTable


def write_deltalake(
    table_or_uri: str | os.PathLike[str] | DeltaTable,
    data: object,
    *,
    partition_by: list[str] | str | None = None,
    mode: Literal["error", "append", "overwrite", "ignore"] = "error",
    name: str | None = None,
    description: str | None = None,
    configuration: Mapping[str, str | None] | None = None,
    schema_mode: Literal["merge", "overwrite"] | None = None,
    storage_options: dict[str, str] | None = None,
    predicate: str | None = None,
    target_file_size: int | None = None,
    writer_properties: WriterProperties | None = None,
    commit_properties: CommitProperties | None = None,
    post_commithook_properties: PostCommitHookProperties | None = None,
) -> None:
    """Writes rows to a table in one commit, and makes the table if there is none. The rows are streamed.

    Args:
        table_or_uri: A path, a URL, or a table, which then moves to its newest version.
        data: Whatever `Connection.register` takes.
        partition_by: The partition columns of a new table. For any other, they must be its own.
        mode: What to do if the table exists.
        name: The name of a new table. So too `description`, and its properties in `configuration`.
        schema_mode: "merge" adds new columns. "overwrite", with that mode, replaces the columns.
        storage_options: How to reach the store.
        predicate: With "overwrite", SQL that chooses the rows to replace. Every new row must satisfy it.
        target_file_size: The bytes of the files to write.
    """
    check_mode(mode)
    if schema_mode not in (None, "merge", "overwrite"):
        raise InputError(f"schema_mode is 'merge', 'overwrite' or None, and not {schema_mode!r}")
    if mode != "overwrite" and (predicate is not None or schema_mode == "overwrite"):
        raise InputError(f"{'predicate' if predicate is not None else 'schema_mode=overwrite'} needs mode='overwrite'")
    if isinstance(table_or_uri, DeltaTable):
        target = table_or_uri._target
        target = target if storage_options is None else to_target(target.name, storage_options)
    else:
        target = to_target(table_or_uri, storage_options)
    settings = {"lake.merge_schema": schema_mode == "merge", "lake.target_file_size": target_file_size}
    commit = Commit(
        commit_properties, post_commithook_properties, writer_properties, settings=settings, commits_if_empty=True
    )
    new = NewTable(to_list(partition_by), name, description, to_properties(configuration, False))
    existing = find(target)
    if existing and mode == "ignore":
        return
    if existing and mode == "error":
        raise AlreadyExistsError(f"Table '{target.name}': it exists; use mode='append' or 'overwrite'", target.name)
    rows = Data(data, existing.schema if existing else None, keeps_index=True)
    if existing is None:
        if predicate is not None:
            rows.check_each(lambda batch: _check_rows(batch, predicate, target))
        try:
            commit.finish(target, new.create(target, Schema.from_arrow(rows.schema), rows, commit))
        except AlreadyExistsError as error:
            if mode == "error":
                raise
            if mode != "ignore" and not rows.is_repeatable:
                raise ConflictError(
                    f"{error}; nothing was written, so write again, from a new stream", target.name
                ) from None
            existing = None if mode == "ignore" else find(target)
    if existing and schema_mode == "overwrite":
        refuse(
            "replace the columns and the rows of the whole table",
            **{"predicate with schema_mode='overwrite'": predicate},
        )
        own = existing.metadata
        partitions = own.partition_columns if partition_by is None else new.partition_by
        new = NewTable(partitions, name or own.name, description or own.description, new.properties, replaces=True)
        commit.finish(target, new.create(target, Schema.from_arrow(rows.schema), rows, commit))
    elif existing:
        _check_definition(existing, new, partition_by is not None)
        check_columns(existing, rows.schema, schema_mode == "merge")
        verb = "OVERWRITE" if mode == "overwrite" and predicate is None else "INTO"
        insert = f"INSERT {verb} {TARGET} BY NAME{clause('REPLACE WHERE', predicate)} SELECT * FROM {SOURCE}"
        commit.finish(target, target.write(insert, commit.options, rows))
    if isinstance(table_or_uri, DeltaTable):
        table_or_uri.update_incremental()


def _check_rows(batch: _native.Batch, predicate: str, target: Target) -> None:
    """A new table has no rows to replace, but its own must satisfy the predicate."""
    [count] = _native.split(f"SELECT count(*) FROM {SOURCE} WHERE {bracket(predicate)} IS NOT TRUE")
    if Result(target.engine.call({"source": Data(batch).source}).sql(count, None, None, False)).fetchall() != [(0,)]:
        raise InputError(f"Table '{target.name}': a row does not satisfy the predicate; filter the data", target.name)


def _check_definition(table: Snapshot, given: NewTable, has_partitions: bool) -> None:
    own, location = table.metadata, table.target.name
    if has_partitions and given.partition_by != own.partition_columns:
        cause = f"it is partitioned by {own.partition_columns}, and not {given.partition_by}; leave partition_by out"
        raise InputError(f"Table '{location}': {cause}", location)
    pairs = [("name", given.name, own.name), ("description", given.description, own.description)]
    pairs += [(key, value, own.configuration.get(key)) for key, value in given.properties]
    if differing := [key for key, wanted, found in pairs if wanted not in (None, found)]:
        message = "'%s' exists, so it keeps its own %s; DeltaTable.alter changes that"
        logging.getLogger("datafusion_weir").warning(message, location, ", ".join(differing))
