import os
import subprocess
import sys
from pathlib import Path

import pytest

import datafusion_weir as weir


@pytest.fixture
def worker():
    command = [Path(sys.executable).with_name("weir"), "worker", "--listen", "127.0.0.1:0"]
    variables = os.environ | {"WEIR_WORKER_TOKEN": "a-secret"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        yield process.stdout.readline().split()[-1]
        process.terminate()


def connect(tmp_path, worker, token):
    lake = weir.connect(tmp_path, workers=[worker], worker_token=token)
    lake.sql("CREATE TABLE t AS SELECT value AS id FROM range(100); SET lake.min_distributed_bytes = 0")
    return lake


def test_a_connection_uses_its_workers(tmp_path, worker):
    with connect(tmp_path, worker, "a-secret") as lake:
        assert "tasks=1" in str(lake.sql("EXPLAIN ANALYZE DELETE FROM t WHERE id > 9").fetchall())
        assert lake.sql("SELECT sum(id) AS total FROM t").fetchall() == [(45,)]


def test_a_wrong_token_is_refused(tmp_path, worker):
    with connect(tmp_path, worker, "another") as lake, pytest.raises(weir.InputError, match="refused the token"):
        lake.sql("DELETE FROM t WHERE id > 9")
