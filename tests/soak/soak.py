"""Runs eight Weir processes and a deltalake appender on one table, killing them at random.

It passes if Weir and DuckDB then read every acknowledged write exactly once, and no statement
failed but an upsert that raced another.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

import duckdb
import duckdb_extensions

from processes import Place, Process
from workers import Ledger, Worker

Row = tuple[int | str, ...]

ROLES = ["append", "append", "upsert", "upsert", "delete", "delete", "compact", "checkpoint"]
MEAN_SECONDS_BETWEEN_KILLS = 0.7


def on_minio() -> Place:
    """The server of `scripts/with-servers`."""
    variables = {
        "AWS_ENDPOINT_URL": os.environ["WEIR_TEST_S3"],
        "AWS_ACCESS_KEY_ID": "weir",
        "AWS_SECRET_ACCESS_KEY": os.environ["WEIR_TEST_KEY"],
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return Place(f"s3://weir/soak-{uuid.uuid4()}", variables)


def query(shell: list[str], place: Place, sql: str) -> list[Row]:
    output = subprocess.check_output([*shell, "-c", sql], env=place.variables, text=True)
    return [tuple(json.loads(line).values()) for line in output.splitlines()]


def read_with_duckdb(place: Place) -> list[Row]:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for extension in ("httpfs", "delta"):
        duckdb_extensions.import_extension(extension, con=connection)
        connection.load_extension(extension)
    if endpoint := place.variables.get("AWS_ENDPOINT_URL"):
        connection.execute(
            "CREATE SECRET (TYPE s3, KEY_ID 'weir', SECRET ?, ENDPOINT ?, REGION 'us-east-1', "
            "URL_STYLE 'path', USE_SSL false)",
            [place.variables["AWS_SECRET_ACCESS_KEY"], endpoint.removeprefix("http://")],
        )
    return list(
        connection.execute("SELECT id, hits FROM delta_scan(?)", [place.location]).fetchall()
    )


def write(shell: list[str], place: Place, attach: str, seconds: float, seed: int) -> Ledger:
    ledger, chance, stop = Ledger(), random.Random(seed), threading.Event()
    appender = [sys.executable, str(Path(__file__).with_name("appender.py")), place.location]
    processes = [Process(shell, place, attach) for _ in ROLES] + [Process(appender, place)]
    threads = []
    for number, (role, process) in enumerate(zip([*ROLES, "deltalake"], processes, strict=True)):
        worker = Worker(number, role, process, ledger, random.Random(chance.random()))
        threads.append(threading.Thread(target=worker.run, args=[stop]))
        threads[-1].start()

    end = time.monotonic() + seconds
    while (
        not stop.wait(chance.expovariate(1 / MEAN_SECONDS_BETWEEN_KILLS)) and time.monotonic() < end
    ):
        if chance.choice(processes).kill():
            ledger.note("kills")
    stop.set()
    for thread, process in zip(threads, processes, strict=True):
        thread.join()
        process.kill()
    return ledger


def soak(shell: list[str], place: Place, seconds: float, seed: int) -> bool:
    location = place.location.replace("'", "''")
    columns = "(id BIGINT, hits BIGINT, part BIGINT) PARTITIONED BY (part)"
    query(shell, place, f"CREATE TABLE t {columns} LOCATION '{location}'")
    attach = f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{location}';"
    ledger = write(shell, place, attach, seconds, seed)

    history = "SELECT split_part(engine, '/', 1) AS engine, operation, count(*) FROM lake_history('t') GROUP BY 1, 2"
    for engine, operation, count in query(shell, place, attach + history):
        ledger.events[f"commits: {operation} by {engine}"] = int(count)
    for event, count in sorted(ledger.events.items()):
        print(f"{count:8}  {event}")

    expected: Counter[Row] = Counter(ledger.hits.items())
    readers = {
        "Weir": Counter(query(shell, place, attach + "SELECT id, hits FROM t")),
        "DuckDB": Counter(read_with_duckdb(place)),
    }
    for reader, found in readers.items():
        print(f"{found.total():8}  rows read by {reader}, of {expected.total()} expected")
        if found != expected:
            lost, extra = list(expected - found)[:10], list(found - expected)[:10]
            ledger.faults.append(f"{reader} lacks {lost}, and has {extra} too")
    print("\n".join(ledger.faults) or "passed")
    return not ledger.faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weir", required=True, help="the shell")
    parser.add_argument("--minio", action="store_true", help="in place of a temporary folder")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        place = on_minio() if args.minio else Place(f"{folder}/t", {})
        print(f"{args.seconds:g} seconds on {'MinIO' if args.minio else 'the local disk'}")
        shell = [args.weir, "--format", "json", "--memory-limit", "64MiB", "--spill-dir", folder]
        return 0 if soak(shell, place, args.seconds, args.seed) else 1


if __name__ == "__main__":
    sys.exit(main())
