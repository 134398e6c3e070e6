"""`DeltaTable.alter`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from .._sql import TARGET, bracket, quote
from .._target import Target
from ..exceptions import InputError
from ..schema import Field, Schema
from .properties import Commit, CommitProperties, PostCommitHookProperties, TableFeatures, to_properties
from .snapshot import Snapshot


class TableAlterer:
    """Changes a table's definition. No data file is rewritten."""

    def __init__(self, target: Target, on_commit: Callable[[], None]) -> None:
        self._target, self._on_commit = target, on_commit

    def _sql(self, action: str, commit: Commit, parameters: list[Any] | None = None) -> None:
        self._target.query(
            f"ALTER TABLE {TARGET} {action}", parameters or [], commit.without("app_transactions").options
        )
        commit.finish(self._target)
        self._on_commit()

    def _set(self, properties: list[tuple[str, str]], commit: Commit) -> None:
        pairs = ", ".join("? = ?" for _ in properties)
        self._sql(f"SET TBLPROPERTIES ({pairs})", commit, [text for pair in properties for text in pair])

    def _change(
        self,
        part: Literal["name", "description", "columns", "metadata"],
        text: str,
        commit: Commit,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        options = commit.without("app_transactions").options
        call = self._target.engine.call(None, options.settings)
        call.alter(self._target.table, part, text, list((metadata or {}).items()), options.commit)
        commit.finish(self._target)
        self._on_commit()

    def add_feature(
        self,
        feature: TableFeatures | list[TableFeatures],
        allow_protocol_versions_increase: bool = False,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Adds features to the protocol. Unless it lists them already, its versions must be allowed to rise."""
        given = feature if isinstance(feature, list) else [feature]
        names = [TableFeatures[str(own).rpartition(".")[2]].value for own in given]
        protocol = Snapshot(self._target).protocol
        binds_readers = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "variantType"} & set(names)
        rises = protocol.min_writer_version < 7 or (binds_readers and protocol.min_reader_version < 3)
        if rises and not allow_protocol_versions_increase:
            raise InputError("that raises the table's protocol versions; pass allow_protocol_versions_increase=True")
        properties = [("delta.minWriterVersion", "7"), *((f"delta.feature.{name}", "supported") for name in names)]
        self._set(properties, Commit(commit_properties, post_commithook_properties))

    def add_columns(
        self,
        fields: Field | list[Field],
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Adds columns, which are null in the rows that exist."""
        columns = Schema(fields if isinstance(fields, list) else [fields])
        self._change("columns", columns.to_json(), Commit(commit_properties, post_commithook_properties))

    def add_constraint(
        self,
        constraints: dict[str, str],
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Adds CHECK constraints, by name. Each is checked against the rows that exist, and has its own commit."""
        for name, condition in constraints.items():
            commit = Commit(commit_properties, post_commithook_properties)
            self._sql(f"ADD CONSTRAINT {quote(name)} CHECK {bracket(condition)}", commit)

    def drop_constraint(
        self,
        name: str,
        raise_if_not_exists: bool = True,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Drops a CHECK constraint."""
        action = f"DROP CONSTRAINT {'' if raise_if_not_exists else 'IF EXISTS '}{quote(name)}"
        self._sql(action, Commit(commit_properties, post_commithook_properties))

    def drop_column_not_null(
        self,
        column_name: str,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Lets a column hold nulls."""
        self._sql(
            f"ALTER COLUMN {quote(column_name)} DROP NOT NULL", Commit(commit_properties, post_commithook_properties)
        )

    def set_table_properties(
        self,
        properties: dict[str, str],
        raise_if_not_exists: bool = True,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Sets properties. A key that is not Delta's or Weir's needs `raise_if_not_exists=False`."""
        self._set(to_properties(properties, raise_if_not_exists), Commit(commit_properties, post_commithook_properties))

    def set_table_name(
        self,
        name: str,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Sets the name in the table's metadata."""
        self._change("name", name, Commit(commit_properties, post_commithook_properties))

    def set_table_description(
        self,
        description: str,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Sets the description in the table's metadata."""
        self._change("description", description, Commit(commit_properties, post_commithook_properties))

    def set_column_metadata(
        self,
        column: str,
        metadata: dict[str, str],
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> None:
        """Sets some keys of a column's metadata."""
        self._change("metadata", column, Commit(commit_properties, post_commithook_properties), metadata)
