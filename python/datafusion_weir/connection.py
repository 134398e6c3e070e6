"""A connection: one memory limit, and SQL inside it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from . import _native
from ._data import Data
from ._engine import Engine, Options, WorkerOptions, to_location, to_store_options
from ._sql import Parameters, to_values
from .exceptions import InputError
from .progress import Progress
from .result import Result, require
from .table import Table

# The statements that change the session itself. Any other runs in a copy of it.
_SESSION_VERBS = {"SET", "RESET", "PREPARE", "DEALLOCATE"}


class Connection:
    """A session with a memory limit, from `connect`.

    Threads may use it at once, and share the limit. In another process, after `fork` or by `pickle`, it has the
    same options and settings, and a limit of its own.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def sql(self, statements: str, parameters: Parameters | None = None) -> Result:
        """Runs statements, and returns the result of the last. One that writes has run when this returns.

        Args:
            statements: One statement, or several with semicolons between them. All are parsed before any is run.
            parameters: A list of values for `?` or `$1`, or a dict for `$name`. They are bound as values, and never
                read as SQL. A list that is alone in `IN (…)` stands for its items.
        """
        script = _native.split(statements)
        values = None if parameters is None else to_values(parameters)
        if not script:
            raise InputError("there is no statement to run")
        if len(script) > 1 and values and isinstance(values, list):
            raise InputError("several statements cannot share a list of parameters; give them names, in a dict")
        if len(script) > 1:
            self._engine.call().check_syntax(script, values or None)
        for statement in script[:-1]:
            for _ in self._start(statement, values):
                pass
        return Result(self._start(script[-1], values))

    def _start(self, statement: _native.Statement, values: list[object] | dict[str, object] | None) -> _native.Rows:
        changes_session = statement.verb in _SESSION_VERBS
        # The placeholders of PREPARE are for EXECUTE to fill.
        own_values = None if statement.verb == "PREPARE" else values
        rows = self._engine.call().sql(statement, own_values, None, changes_session)
        if changes_session:
            self._engine.note_settings()
        return rows

    def register(self, name: str, data: object, schema: object = None) -> None:
        """Lets SQL read data by a name, in place of any data that had it. Nothing is copied.

        Args:
            name: The name, which no table or view may have.
            data: A table, frame or stream of pyarrow, Polars, pandas or DuckDB, anything else that has
                `__arrow_c_stream__`, or an iterator of those. A stream or an iterator can be read once.
            schema: The Arrow schema to use if an iterator gives no batch.
        """
        rows = Data(data, schema)
        self._engine.session.register(name, rows.source)
        self._engine.registered[name] = rows

    def unregister(self, name: str) -> None:
        """Frees a name that `register` gave, if it did."""
        if self._engine.registered.pop(name, None):
            self._engine.session.register(name, None)

    def table(self, name: str | os.PathLike[str], storage_options: Mapping[str, object] | None = None) -> Table:
        """Opens a table by its name, or else a Delta table by its path or URL.

        Args:
            name: A name of this connection's, of its warehouse or of an attached Iceberg catalog, a path, or a URL.
            storage_options: How to reach a URL's store, such as `aws_region`. They override the environment.
        """
        if isinstance(name, str) and storage_options is None and not {"/", os.sep} & set(name):
            return Table(self._engine, name, None)
        return Table(self._engine, to_location(name), to_store_options(storage_options))

    def close(self) -> None:
        """Waits for any checkpoint that is being written, and ends the session. The end of the process does too."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(
    warehouse: str | os.PathLike[str] | None = None,
    *,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    max_spill: int | str | None = None,
    read_only: bool | None = None,
    workers: str | Sequence[str] | None = None,
    worker_token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    no_tls: bool | None = None,
    progress: bool | Callable[[Progress], None] = False,
) -> Connection:
    """Starts a session. An option that is not given comes from the shell's variable, such as `WEIR_MEMORY_LIMIT`.

    Args:
        warehouse: The path or URL of a folder that keeps tables, schemas and views.
        memory_limit: Bytes, or a size such as "256MiB". Weir adds at most this and 128 MiB to the process. The
            default is half of the machine's memory.
        threads: How many threads do the work. The default is one for each core.
        spill_dir: Where to put what does not fit in memory. The default is the temporary folder.
        max_spill: The most disk to use for that.
        read_only: Whether to refuse every statement that would write.
        workers: The workers to send large jobs to, each as "host:port". Start them with `weir worker`.
        worker_token: The secret that they were started with.
        tls_ca: A file with the certificate of the authority that signed theirs. The default is the system's.
        no_tls: Whether to send rows and the token in plain text, even between machines.
        progress: True to draw bars with tqdm, or a function to call with each `Progress`.
    """
    if progress is True:
        require("tqdm", "a progress bar")
    warehouse, spill_dir = warehouse or _variable("warehouse"), spill_dir or _variable("spill_dir")
    count = str(_variable("threads") if threads is None else threads)
    if count != "None" and not (count.isdecimal() and 0 < int(count) < 1 << 16):
        raise InputError(f"threads must be a whole number from 1 to 65535, and not {count}")
    options = Options(
        warehouse=to_location(warehouse) if warehouse else None,
        memory_limit=_size("memory_limit", memory_limit),
        threads=int(count) if count.isdecimal() else None,
        spill_dir=to_location(spill_dir) if spill_dir else None,
        max_spill=_size("max_spill", max_spill),
        read_only=_switch("read_only", read_only),
        workers=_workers(workers, worker_token, tls_ca, no_tls),
        progress=progress,
    )
    engine = Engine(options)
    # Starting the session finds any fault in the options.
    engine.note_settings()
    return Connection(engine)


def _variable(option: str) -> str | None:
    return os.environ.get(f"WEIR_{option.upper()}") or None


def _switch(option: str, given: bool | None) -> bool:
    is_set = (_variable(option) or "0").lower() not in ("0", "f", "false", "n", "no", "off")
    return is_set if given is None else given


def _workers(
    given: str | Sequence[str] | None, token: str | None, tls_ca: str | os.PathLike[str] | None, no_tls: bool | None
) -> WorkerOptions | None:
    addresses = _variable("workers") if given is None else given
    if not addresses:
        return None
    tls_ca = tls_ca or _variable("tls_ca")
    return WorkerOptions(
        addresses=addresses.split(",") if isinstance(addresses, str) else list(addresses),
        token=token or _variable("worker_token") or "",
        authority=Path(tls_ca).read_text() if tls_ca else None,
        no_tls=_switch("no_tls", no_tls),
    )


def _size(option: str, given: int | str | None) -> int | None:
    size = _variable(option) if given is None else given
    if size is None:
        return None
    if (parsed := _native.parse_size(str(size))) is None:
        raise InputError(f"{option} must be a positive size, such as '256MiB' or '2GB', and not {size!r}")
    return parsed


_default: dict[str, Connection] = {}


def default_connection() -> Connection:
    """The connection of `DeltaTable` and `write_deltalake`. Unless it has been set, it is `connect()`."""
    return _default.get("connection") or _default.setdefault("connection", connect())


def set_default_connection(connection: Connection) -> None:
    """Has `DeltaTable` and `write_deltalake` use this connection, and so its memory limit."""
    _default["connection"] = connection
