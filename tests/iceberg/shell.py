"""Runs the `weir` binary that WEIR_BINARY names."""

import os
import subprocess
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import pyarrow.parquet as pq

SEEDS = range(*map(int, os.environ.get("WEIR_ICEBERG_SEEDS", "0..10").split("..")))


def run(sql, *flags):
    command = [os.environ["WEIR_BINARY"], "--threads", "2", "--format", "csv", *flags, "-c", sql]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def query(*queries, after=""):
    """Returns an Arrow table for each query, from one process that runs `after` first."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{n}.parquet") for n in range(len(queries))]
        pairs = list(zip(queries, paths, strict=True))
        done = run(after + ";\n".join(f"COPY ({sql}) TO '{path}'" for sql, path in pairs))
        if done.returncode:
            failed = next((sql for sql, path in pairs if not path.exists()), queries[-1])
            raise AssertionError(f"{failed}\n{done.stderr}")
        return [pq.ParquetFile(path).read() for path in paths]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return str(value) if isinstance(value, UUID) else value


def bag(rows):
    """Rows in no order. They are compared as text, so that NaN equals NaN."""
    return Counter(repr(plain(row)) for row in rows)


def check(cases):
    """Checks pairs of a query and the rows, as dicts, that it must return."""
    results = query(*(sql for sql, _ in cases))
    for (sql, rows), result in zip(cases, results, strict=True):
        got, wanted = bag(result.to_pylist()), bag(rows)
        extra, missing = list(got - wanted), list(wanted - got)
        if extra or missing:
            raise AssertionError(
                f"{sql}\n{len(extra)} extra: {extra[:3]}\n{len(missing)} missing: {missing[:3]}"
            )


def ids(*numbers):
    return [{"id": number} for number in numbers]


def refused(sql, *words):
    """Checks that a statement fails cleanly, with all these words in its message."""
    done = run(sql)
    assert done.returncode == 1, (sql, done.stdout, done.stderr)
    message = done.stderr.lower()
    assert "panic" not in message and "internal error" not in message, done.stderr
    for word in words:
        assert str(word).lower() in message, done.stderr
