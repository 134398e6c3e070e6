"""Appends with deltalake. Each line of input is a writer, a version and the ids to append."""

import json
import sys
from functools import cache

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError

# A local folder's listing may miss a commit that lands during it, and show the next one, or its checksum,
# which is written after it. deltalake 1.7 then reports a gap. A real gap would be reported twice at one version.
GAP_MESSAGES = (
    "Invalid table version",
    "is missing or unavailable",
    "is newer than log segment version",
)


@cache
def open_table(location: str) -> DeltaTable:
    return DeltaTable(location)


def append(location: str, writer: str, version: int, ids: list[int]) -> dict[str, int]:
    rows = pa.table({"id": ids, "hits": [0] * len(ids), "part": [id % 2 for id in ids]})
    properties = CommitProperties(app_transactions=[Transaction(writer, version)])
    retries = 0
    gaps: set[str] = set()
    while True:
        try:
            table = open_table(location)
            table.update_incremental()
            if (table.transaction_version(writer) or 0) >= version:
                return {"count": 0, "retries": retries}
            write_deltalake(table, rows, mode="append", commit_properties=properties)
            return {"count": len(ids), "retries": retries}
        except CommitFailedError:
            # deltalake 1.7 gives up an append that races with any delete, even one of its own.
            retries += 1
        except DeltaError as error:
            if str(error) in gaps or not any(message in str(error) for message in GAP_MESSAGES):
                raise
            gaps.add(str(error))


def main() -> None:
    for line in sys.stdin:
        print(json.dumps(append(sys.argv[1], *json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
