"""Appends with deltalake. Each line of input is a writer, a version and the ids to append."""

import json
import sys

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError


def append(table: DeltaTable, writer: str, version: int, ids: list[int]) -> dict[str, int]:
    rows = pa.table({"id": ids, "hits": [0] * len(ids), "part": [id % 2 for id in ids]})
    properties = CommitProperties(app_transactions=[Transaction(writer, version)])
    retries = 0
    while True:
        table.update_incremental()
        if (table.transaction_version(writer) or 0) >= version:
            return {"count": 0, "retries": retries}
        try:
            write_deltalake(table, rows, mode="append", commit_properties=properties)
            return {"count": len(ids), "retries": retries}
        except CommitFailedError:
            # deltalake 1.7 gives up an append that races with any delete, even one of its own.
            retries += 1


def main() -> None:
    table = DeltaTable(sys.argv[1])
    for line in sys.stdin:
        print(json.dumps(append(table, *json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
