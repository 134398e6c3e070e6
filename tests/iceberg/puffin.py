"""Writes deletion vectors to a Puffin file."""

import json
import struct
import zlib

from pyroaring import BitMap

MAGIC = b"PFA1"
ROW_POSITION = 2147483645


def vector(positions):
    bitmap = BitMap(positions)
    bitmap.run_optimize()
    body = bytes.fromhex("d1d33964") + struct.pack("<QI", 1, 0) + bitmap.serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def write(path, deletes):
    """Writes a blob for each data file's positions, and returns their offsets and lengths."""
    content, blobs = MAGIC, []
    for target, positions in deletes.items():
        blob = vector(positions)
        blobs.append(
            {
                "type": "deletion-vector-v1",
                "fields": [ROW_POSITION],
                "snapshot-id": -1,
                "sequence-number": -1,
                "offset": len(content),
                "length": len(blob),
                "properties": {"referenced-data-file": target, "cardinality": str(len(positions))},
            }
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    path.write_bytes(content + MAGIC + footer + struct.pack("<II", len(footer), 0) + MAGIC)
    return [(blob["offset"], blob["length"]) for blob in blobs]
