import subprocess
import sys
import textwrap

import pytest

import datafusion_weir as weir


@pytest.fixture
def lake(tmp_path):
    with weir.connect(tmp_path / "lake", memory_limit="64MiB") as connection:
        yield connection


@pytest.fixture
def stock(lake):
    lake.sql("CREATE TABLE stock (id BIGINT, units BIGINT); INSERT INTO stock VALUES (1, 10), (2, 20)")
    return lake.table("stock")


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a process of its own, and returns what it prints."""

    def run(program):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(program))
        done = subprocess.run(
            [sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=150, check=False
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
