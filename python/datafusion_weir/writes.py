"""What a write is given, and what it did."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from . import _native

AppVersion = tuple[str, int] | Mapping[str, int]


class WriteResult(NamedTuple):
    """What a write did.

    Attributes:
        version: The version that it committed or, if it had nothing to change, the version that it read.
        rows_copied: The rows that it wrote again, unchanged, because they shared a file with changed ones.
        skipped: Whether it did nothing, because the table already had its application versions.
    """

    version: int
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_copied: int
    files_added: int
    files_removed: int
    skipped: bool


class WriteOptions(NamedTuple):
    """The options of one commit, and the settings of its statement."""

    commit: _native.Commit
    settings: dict[str, str]

    @staticmethod
    def of(app_version: AppVersion | None, message: str | None, merge_schema: bool | None = None) -> WriteOptions:
        if isinstance(app_version, Mapping):
            versions = list(app_version.items())
        elif app_version is None or (isinstance(app_version, tuple) and len(app_version) == 2):
            versions = [app_version] if app_version else []
        else:
            raise TypeError("app_version is (application id, version), or a dict of those")
        settings = {} if message is None else {"lake.commit_message": message}
        if merge_schema is not None:
            settings["lake.merge_schema"] = str(bool(merge_schema)).lower()
        return WriteOptions(_native.Commit(versions, "{}", False, False), settings)
