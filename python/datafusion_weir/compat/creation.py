"""Making a table as deltalake does: with no property or feature that it is not given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._data import Data
from .._target import Target
from ..exceptions import InputError, NotFoundError
from ..schema import Schema
from ..writes import WriteResult
from .properties import Commit
from .snapshot import Snapshot


class NewTable(NamedTuple):
    """What a table is given, besides its columns. The extension module reads these attributes."""

    partition_by: list[str]
    name: str | None
    description: str | None
    properties: list[tuple[str, str]]
    replaces: bool = False

    def create(self, target: Target, schema: Schema, rows: Data | None, commit: Commit) -> WriteResult:
        call, place = target.engine.call(None, commit.options.settings), (target.name, target.store_options or ())
        return WriteResult(
            *call.create(place, schema.to_json(), self, rows.source if rows else None, commit.options.commit)
        )


def find(target: Target) -> Snapshot | None:
    """The newest version of a table, if there is one."""
    try:
        return Snapshot(target)
    except NotFoundError:
        return None


def check_mode(mode: str) -> None:
    if mode not in ("error", "append", "overwrite", "ignore"):
        raise InputError(f"mode is 'error', 'append', 'overwrite' or 'ignore', and not {mode!r}")


def to_list(names: Sequence[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])
