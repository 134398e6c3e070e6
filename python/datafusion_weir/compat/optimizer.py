"""`DeltaTable.optimize`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

from .._sql import quote
from .._target import Target
from .filters import Comparison, partition_condition
from .properties import Commit, CommitProperties, PostCommitHookProperties, WriterProperties, refuse
from .snapshot import Snapshot


class TableOptimizer:
    """Rewrites a table's files, inside the memory limit. No row changes."""

    def __init__(self, target: Target, on_commit: Callable[[], None]) -> None:
        self._target, self._on_commit = target, on_commit

    def compact(
        self,
        partition_filters: Sequence[Comparison] | None = None,
        target_size: int | None = None,
        max_concurrent_tasks: int | None = None,
        max_spill_size: int | None = None,
        max_temp_directory_size: int | None = None,
        min_commit_interval: int | timedelta | None = None,
        writer_properties: WriterProperties | None = None,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> dict[str, Any]:
        """Joins the small files of each partition that the filters choose. Returns metrics."""
        _refuse_limits(max_spill_size, max_temp_directory_size, min_commit_interval)
        commit = _commit(commit_properties, post_commithook_properties, writer_properties, max_concurrent_tasks)
        return self._run(None, partition_filters, target_size, commit)

    def z_order(
        self,
        columns: Iterable[str],
        partition_filters: Sequence[Comparison] | None = None,
        target_size: int | None = None,
        max_concurrent_tasks: int | None = None,
        max_spill_size: int | None = None,
        max_temp_directory_size: int | None = None,
        min_commit_interval: int | timedelta | None = None,
        writer_properties: WriterProperties | None = None,
        *,
        commit_properties: CommitProperties | None = None,
        post_commithook_properties: PostCommitHookProperties | None = None,
    ) -> dict[str, Any]:
        """Orders each partition by several columns at once, so that a filter on any skips files. Returns metrics."""
        _refuse_limits(max_spill_size, max_temp_directory_size, min_commit_interval)
        commit = _commit(commit_properties, post_commithook_properties, writer_properties, max_concurrent_tasks)
        return self._run(list(columns), partition_filters, target_size, commit)

    def _run(
        self, order: list[str] | None, filters: Sequence[Comparison] | None, target_size: int | None, commit: Commit
    ) -> dict[str, Any]:
        before = Snapshot(self._target)
        [(considered,)] = before.files("count(*)", filters)
        own = {field.name for field in before.schema.fields}
        paths = (".".join(map(quote, [name] if name in own else name.split("."))) for name in order or [])
        arguments = {
            "filter": partition_condition(filters, before.schema) if filters else None,
            "target_size": target_size,
            "zorder_by": None if order is None else ", ".join(paths),
        }
        [done] = self._target.function(
            "lake_compact", arguments, commit.without("custom_metadata", "app_transactions").options
        )
        commit.finish(self._target)
        self._on_commit()
        return {
            "numFilesAdded": done["files_out"],
            "numFilesRemoved": done["files_in"],
            "filesAdded": _sizes(done["files_out"], done["bytes_out"]),
            "filesRemoved": _sizes(done["files_in"], done["bytes_in"]),
            "partitionsOptimized": None,
            "numBatches": None,
            "totalConsideredFiles": considered,
            "totalFilesSkipped": max(considered - done["files_in"], 0),
            "preserveInsertionOrder": None,
        }


def _commit(
    commit: CommitProperties | None,
    hooks: PostCommitHookProperties | None,
    writer: WriterProperties | None,
    tasks: int | None,
) -> Commit:
    return Commit(commit, hooks, writer, settings={"datafusion.execution.target_partitions": tasks})


def _refuse_limits(spill_size: int | None, directory_size: int | None, interval: int | timedelta | None) -> None:
    refuse_spill_limits(spill_size, directory_size)
    refuse("Weir commits its work in steps, as lake.maintenance_commit_seconds says", min_commit_interval=interval)


def refuse_spill_limits(spill_size: int | None, directory_size: int | None) -> None:
    remedy = "give connect a memory_limit and a max_spill, and pass that to set_default_connection"
    refuse(remedy, max_spill_size=spill_size, max_temp_directory_size=directory_size)


def _sizes(files: int, size: int) -> str:
    mean = size / files if files else 0.0
    return json.dumps({"avg": mean, "max": None, "min": None, "totalFiles": files, "totalSize": size})
