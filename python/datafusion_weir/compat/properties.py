"""The options that deltalake's writes take, and what Weir makes of them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from .. import _native
from .._engine import to_text
from .._target import Target
from ..exceptions import ConflictError, InputError, UnsupportedError
from ..writes import WriteOptions, WriteResult


@dataclass
class Transaction:
    """A version of an application, to record with a commit."""

    app_id: str
    version: int
    last_updated: int | None = None


@dataclass
class CommitProperties:
    """What to record with a commit, and how often to try it again."""

    custom_metadata: dict[str, Any] | None = None
    max_commit_retries: int | None = None
    app_transactions: list[Transaction] | None = None


@dataclass
class PostCommitHookProperties:
    """What to do after a commit."""

    create_checkpoint: bool = True
    cleanup_expired_logs: bool | None = None


class WriterProperties:
    """Parquet options. Weir chooses its own, so a write refuses any that is set."""

    def __init__(self, **options: Any) -> None:
        vars(self).update(options)


class TableFeatures(Enum):
    """The features of the Delta protocol."""

    AppendOnly = "appendOnly"
    ChangeDataFeed = "changeDataFeed"
    CheckConstraints = "checkConstraints"
    ColumnMapping = "columnMapping"
    DeletionVectors = "deletionVectors"
    DomainMetadata = "domainMetadata"
    GeneratedColumns = "generatedColumns"
    IcebergCompatV1 = "icebergCompatV1"
    IdentityColumns = "identityColumns"
    Invariants = "invariants"
    RowTracking = "rowTracking"
    TimestampWithoutTimezone = "timestampNtz"
    V2Checkpoint = "v2Checkpoint"
    VariantType = "variantType"


def refuse(remedy: str = "leave it out", **arguments: object) -> None:
    """Fails if any of these arguments is given: is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise UnsupportedError(f"Weir does not implement {name}; {remedy}")


def to_properties(given: Mapping[Any, Any] | None, only_known: bool) -> list[tuple[str, str]]:
    """Table properties as text. One that is None is not set."""
    properties = [(str(key), to_text(value)) for key, value in (given or {}).items() if value is not None]
    for key, _ in properties:
        if only_known and not key.startswith(("delta.", "lake.")):
            raise InputError(f"'{key}' is not a property of Delta's; to keep it, pass False for raising on such keys")
    return properties


class Commit:
    """The options of one of deltalake's calls.

    Attributes:
        options: They, as Weir takes them.
    """

    def __init__(
        self,
        commit_properties: CommitProperties | None,
        hooks: PostCommitHookProperties | None,
        writer_properties: WriterProperties | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        commits_if_empty: bool = False,
    ) -> None:
        self._given, self._hooks = commit_properties or CommitProperties(), hooks or PostCommitHookProperties()
        for name, value in vars(writer_properties or WriterProperties()).items():
            remedy = (
                "Weir chooses how to encode files, and the table property delta.parquet.compression.codec the codec"
            )
            refuse(remedy, **{f"writer_properties.{name}": value})
        transactions = self._given.app_transactions or []
        for transaction in transactions:
            refuse("it is the time of the commit", **{"Transaction.last_updated": transaction.last_updated})
        retries = self._given.max_commit_retries
        all_settings = {
            "lake.max_commit_attempts": None if retries is None else retries + 1,
            "lake.auto_checkpoint": None if hooks is None else hooks.create_checkpoint,
            "lake.merge_schema": False,
            **(settings or {}),
        }
        versions = [(transaction.app_id, transaction.version) for transaction in transactions]
        self.options = WriteOptions(
            # deltalake records an application's version, and leaves it to the caller to skip a repeat.
            _native.Commit(versions, json.dumps(self._given.custom_metadata or {}), True, commits_if_empty),
            {name: to_text(value) for name, value in all_settings.items() if value is not None},
        )

    def without(self, *names: str) -> Commit:
        """Refuses the members of `commit_properties` that this call cannot record."""
        members = {f"commit_properties.{name}": getattr(self._given, name) or None for name in names}
        refuse("this call cannot record it", **members)
        return self

    def finish(self, table: Target, done: WriteResult | None = None) -> None:
        """Does what follows the commit."""
        if done is not None and done.skipped:
            cause = "another writer recorded the same application version first, so nothing was written"
            raise ConflictError(f"Table '{table.name}': {cause}", table.name)
        if self._hooks.cleanup_expired_logs:
            table.function("lake_clean_log", {})
