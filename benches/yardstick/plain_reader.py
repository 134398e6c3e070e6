"""Reads a checkpointed, unpartitioned Delta table file by file.

For checks only, where DuckDB cannot: it takes over 23 GB on half a million deletion vectors.
"""

import json
import struct
import uuid
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from delta_log import Z85, Action


def live_files(table: Path) -> Iterator[tuple[str, Action | None]]:
    """Each live file's path and deletion vector."""
    log, live = table / "_delta_log", dict[str, Action | None]()
    version = max(path.name[:20] for path in log.glob("*.checkpoint*.parquet"))
    for part in log.glob(f"{version}.checkpoint*.parquet"):
        for batch in pq.ParquetFile(part).iter_batches(columns=["add.path", "add.deletionVector"]):
            live |= {add["path"]: add.get("deletionVector") for add in batch["add"].to_pylist() if add}
    for commit in sorted(path for path in log.glob("?" * 20 + ".json") if path.stem > version):
        added = {}
        for action in map(json.loads, filter(str.strip, commit.open())):
            if remove := action.get("remove"):
                del live[remove["path"]]
            elif add := action.get("add"):
                added[add["path"]] = add.get("deletionVector")
        live |= added
    yield from live.items()


def unz85(text: str) -> bytes:
    words = (text[at : at + 5] for at in range(0, len(text), 5))
    return b"".join(sum(Z85.index(c) * 85**i for i, c in enumerate(reversed(w))).to_bytes(4) for w in words)


def deleted_positions(table: Path, vector: Action) -> BitMap64:
    code, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    if vector["storageType"] == "i":
        return BitMap64.deserialize(unz85(code)[4:size])
    with (table / code[:-20] / f"deletion_vector_{uuid.UUID(bytes=unz85(code[-20:]))}.bin").open("rb") as file:
        file.seek(vector["offset"])
        length, data, checksum = struct.unpack(f">I{size}sI", file.read(size + 8))
    if (length, checksum) != (size, zlib.crc32(data)):
        raise SystemExit("wrong result: a deletion vector's length or checksum is off")
    return BitMap64.deserialize(data[4:])


def read_file(table: Path, path: str, vector: Action | None) -> pa.Table:
    rows = pq.ParquetFile(table / unquote(path)).read(use_threads=False)
    rows = rows.cast(pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in rows.schema))
    if vector:
        deleted = deleted_positions(table, vector)
        rows = rows.filter([position not in deleted for position in range(len(rows))])
    return rows


def read_table(table: Path) -> pa.Table:
    files, parts = live_files(table), []
    while group := [read_file(table, *file) for file in islice(files, 1000)]:
        parts.append(pa.concat_tables(group).combine_chunks())
    return pa.concat_tables(parts)
