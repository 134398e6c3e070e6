"""Threads, signals, forks and memory. Most of these need a process of their own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest


def test_threads_write_at_once(stock):
    def append(number):
        return stock.append(pa.table({"id": [number]})).version

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(append, range(12))) == list(range(2, 14))


@pytest.mark.parametrize(
    "work",
    [
        "lake.sql('INSERT INTO t SELECT value FROM range(1000000000000)')",
        "lake.sql('SELECT sum(value % 7) FROM range(1000000000000)').to_arrow()",
        "lake.table('t').append(itertools.repeat(pa.table({'id': range(1000)})))",
    ],
)
def test_ctrl_c_cancels_and_commits_nothing(run_python, work):
    # The timer's thread can send the signal only if the GIL has been released.
    program = f"""
        import itertools, os, signal, threading
        import datafusion_weir as weir, pyarrow as pa
        signal.signal(signal.SIGINT, signal.default_int_handler)
        lake = weir.connect("lake", memory_limit="64MiB")
        lake.sql("CREATE TABLE t (id BIGINT)")
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {work}
        except KeyboardInterrupt:
            print(lake.table("t").version(), lake.sql("SELECT count(*) FROM t").fetchall())
    """
    assert run_python(program) == "0 [(0,)]"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(run_python, method):
    program = f"""
        import multiprocessing, os, warnings
        import datafusion_weir as weir, pyarrow as pa

        def append(table, number):
            table.append(pa.table({{"id": [number]}}))
            weir.write_deltalake("lake/t", pa.table({{"id": [number]}}), mode="append")

        if __name__ == "__main__":
            warnings.simplefilter("ignore", DeprecationWarning)
            lake = weir.connect("lake", spill_dir="spill")
            lake.sql("CREATE TABLE t (id BIGINT); CREATE TEMP TABLE kept AS FROM range(5); SET lake.commit_message = 'm'")
            weir.DeltaTable("lake/t")
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                pool.starmap(append, [(lake.table("t"), number) for number in range(4)])
            messages = "SELECT count(message) FROM lake_history('t')"
            print(*lake.sql(f"SELECT sum(id), ({{messages}}), (SELECT count(*) FROM kept) FROM t"))
    """
    assert run_python(program) == "(12, 4, 5)"


def test_a_fork_leaves_its_parents_work_alone(run_python, tmp_path):
    program = """
        import os, sys, warnings
        import datafusion_weir as weir, pyarrow as pa
        warnings.simplefilter("ignore", DeprecationWarning)
        lake = weir.connect(memory_limit="16MiB", spill_dir="spill")
        lake.register("rows", pa.table({"id": [1, 2]}))
        result = lake.sql("SELECT value FROM range(3000000) ORDER BY -value")
        if os.fork() == 0:
            try:
                result.to_arrow()
            except weir.InputError as error:
                print("fork" in str(error), *lake.sql("SELECT sum(id) FROM rows"))
            del result
            sys.exit()
        os.wait()
        print(result.to_arrow().num_rows)
    """
    assert run_python(program) == "True (3,)\n3000000"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_stream_larger_than_the_limit(run_python):
    program = """
        import datafusion_weir as weir, numpy as np, pyarrow as pa

        def mebibytes(key):
            return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(key))

        def batches():
            for start in range(0, 40000, 500):
                yield pa.table({"id": np.arange(start, start + 500), "text": [f"{n:10000}" for n in range(500)]})

        lake = weir.connect("lake", memory_limit="64MiB")
        lake.sql("CREATE TABLE t (id BIGINT, text STRING)")
        next(batches())
        before = mebibytes("VmRSS")
        done = lake.table("t").append(batches()), lake.table("t").upsert(batches(), "id")
        read = sum(batch.num_rows for batch in lake.sql("FROM t").to_reader())
        print(done[0].rows_inserted, done[1].rows_updated, read, mebibytes("VmHWM") - before)
    """
    *rows, added = map(int, run_python(program).split())
    assert rows == [40000] * 3
    assert added <= 64 + 128


def test_no_other_package_is_needed(run_python):
    program = """
        import sys
        sys.modules.update(pyarrow=None, pandas=None, numpy=None, polars=None, arro3=None)
        import datafusion_weir as weir
        lake = weir.connect()
        weir.write_deltalake("t", lake.sql("SELECT 'a' AS name, DATE '2025-01-31' AS day"))
        print(*lake.table("t").scan())
    """
    assert run_python(program) == "('a', datetime.date(2025, 1, 31))"


def test_the_shell():
    def shell(*arguments):
        done = subprocess.run([sys.executable, "-m", "datafusion_weir", *arguments], capture_output=True, check=False)
        return done.returncode, done.stdout

    assert shell("--format", "csv", "-c", "SELECT 1 AS one") == (0, b"one\n1\n")
    assert (shell("-c", "SELEC"), shell("--no-such-flag")) == ((1, b""), (2, b""))


def test_results_can_be_read_while_weir_waits_for_data(run_python):
    program = """
        import datafusion_weir as weir, duckdb, pyarrow as pa
        lake = weir.connect("lake")
        lake.sql("CREATE TABLE t (id BIGINT)")
        table, result = lake.table("t"), lake.sql("SELECT 1 AS id")
        table.append(pa.RecordBatchReader.from_stream(result))
        table.append(duckdb.sql("FROM result"))
        table.append(convert() for convert in (result.to_arrow, result.to_polars, result.to_pandas))
        print(*lake.sql("SELECT sum(id) FROM t"))
    """
    assert run_python(program) == "(5,)"


def test_the_exit_waits_for_no_other_thread(run_python, lake):
    program = """
        import itertools, threading
        import datafusion_weir as weir, duckdb, pyarrow as pa
        lake, started = weir.connect("lake"), threading.Event()
        lake.sql("CREATE TABLE t (id BIGINT)")

        def rows():
            for n in itertools.count():
                if n == 50:
                    started.set()
                yield pa.table({"id": [n]})

        threading.Thread(target=lake.table("t").append, args=[rows()], daemon=True).start()
        started.wait()
        result = lake.sql("FROM range(50000000)")
        print(*duckdb.sql("FROM result LIMIT 1").fetchall())
    """
    assert run_python(program) == "(0,)"
    assert lake.table("t").version() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_frame_of_uneven_rows(run_python):
    program = """
        import datafusion_weir as weir, pandas as pd

        def mebibytes(key):
            return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(key))

        frame = pd.DataFrame({"s": pd.Series(["a"] * 200_000 + ["x" * 100_000] * 4000, dtype=object)})
        lake = weir.connect(memory_limit="64MiB")
        lake.register("frame", frame)
        before = mebibytes("VmRSS")
        print(lake.sql("SELECT sum(octet_length(s)) FROM frame").fetchone()[0], mebibytes("VmHWM") - before)
    """
    total, added = map(int, run_python(program).split())
    assert total == 400_200_000
    assert added <= 64 + 128
