"""A Trino server on loopback, which reads Delta tables on the local disk."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trino

START_SECONDS = 300


class Trino:
    def __init__(self, port: int) -> None:
        self.connection = trino.dbapi.connect(host="127.0.0.1", port=port, user="weir")
        self.tables = 0

    def run(self, sql: str) -> list[Any]:
        return list(self.connection.cursor().execute(sql).fetchall())

    def read(self, table: Path) -> list[Any]:
        self.tables += 1
        name = f"t{self.tables}"
        self.run(f"CALL delta.system.register_table('lake', '{name}', '{table.as_uri()}')")
        return self.run(f"SELECT * FROM delta.lake.{name}")


def configure(folder: Path, port: int) -> None:
    files = {
        "jvm.config": ["-Xmx2G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"],
        "node.properties": [
            "node.environment=test",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
        ],
        "config.properties": [
            f"http-server.http.port={port}",
            f"discovery.uri=http://127.0.0.1:{port}",
            f"plugin.dir={folder / 'plugins'}",
            f"catalog.config-dir={folder / 'catalog'}",
        ],
        "catalog/delta.properties": [
            "connector.name=delta_lake",
            "delta.register-table-procedure.enabled=true",
            "hive.metastore=file",
            f"hive.metastore.catalog.dir={(folder / 'metastore').as_uri()}",
        ],
    }
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(lines))


@contextmanager
def start(prefix: Path, folder: Path) -> Iterator[Trino]:
    """Runs the server that conda has installed under `prefix`, with its files in `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    configure(folder, port)
    home = prefix / "opt/trino-server"
    (folder / "plugins").mkdir()
    (folder / "plugins/delta-lake").symlink_to(home / "plugin/delta-lake")
    command = [f"{home}/bin/launcher.py", "run", f"--etc-dir={folder}", f"--data-dir={folder}/data"]
    environment = {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(["python3", *command], stdout=log, stderr=log, env=environment)
    try:
        deadline = time.monotonic() + START_SECONDS
        while "SERVER STARTED" not in (text := (folder / "log").read_text()):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Trino did not start:\n{text[-3000:]}")
            time.sleep(1)
        client = Trino(port)
        client.run("CREATE SCHEMA delta.lake")
        yield client
    finally:
        server.kill()
        server.wait()
