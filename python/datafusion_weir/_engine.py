"""A native session in each process that uses a connection."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing.util import Finalize, is_exiting

from . import _native
from ._data import Data
from .exceptions import InputError
from .progress import Progress, reporter

StoreOptions = tuple[tuple[str, str], ...]

# How many tables that were opened by their locations keep their cached logs.
_OPEN_TABLES = 64
# The setting that one write uses up. A copy in another process would let a second write use it.
_APP_VERSION = "lake.app_version"


@dataclass(frozen=True)
class WorkerOptions:
    """The arguments of `connect` that say how to reach workers. `authority` is a certificate in PEM."""

    addresses: list[str]
    token: str = field(repr=False)
    authority: str | None
    no_tls: bool


@dataclass(frozen=True)
class Options:
    """The arguments of `connect`."""

    warehouse: str | None
    memory_limit: int | None
    threads: int | None
    spill_dir: str | None
    max_spill: int | None
    read_only: bool
    workers: WorkerOptions | None
    progress: bool | Callable[[Progress], None]


class _Process:
    """What belongs to one process."""

    def __init__(self, options: Options) -> None:
        self.session = session = _native.Session(
            options.warehouse,
            options.memory_limit,
            options.threads,
            options.spill_dir,
            options.max_spill,
            options.read_only,
            options.workers,
        )
        self.defaults = dict(session.settings())

        @lru_cache(_OPEN_TABLES)
        def open_table(location: str, store_options: StoreOptions) -> _native.Table:
            return _native.Call(session, {}, {}, None).open(location, store_options)

        self.open_table = open_table
        # Unlike `atexit`, this also runs when a child of `multiprocessing` ends, and never in a fork.
        self.close = Finalize(self, _close, (session, open_table.cache_clear), exitpriority=0)


def _close(session: _native.Session, forget_tables: Callable[[], None]) -> None:
    forget_tables()
    session.close(is_exiting())


class Engine:
    """Threads do not survive `fork`, so each process starts its own session, with the same settings and data."""

    def __init__(self, options: Options, settings: Mapping[str, str] | None = None) -> None:
        self.options = options
        self.settings = dict(settings or {})
        self.registered: dict[str, Data] = {}
        self._processes: dict[int, _Process] = {}
        self._is_closed = False

    def _process(self) -> _Process:
        if self._is_closed:
            raise InputError("the connection is closed")
        if known := self._processes.get(os.getpid()):
            return known
        process = _Process(self.options)
        for name, value in self.settings.items():
            process.session.set(name, value)
        # A stream's position may be shared with the parent, as an open file's is, so it stays there.
        for name, data in list(self.registered.items()):
            if data.is_repeatable:
                process.session.register(name, data.source)
        return self._processes.setdefault(os.getpid(), process)

    @property
    def session(self) -> _native.Session:
        return self._process().session

    def call(
        self,
        tables: Mapping[str, _native.Source | _native.Table] | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> _native.Call:
        """Prepares a request that sees some more tables, and has some other settings."""
        return _native.Call(self.session, dict(tables or {}), dict(settings or {}), reporter(self.options.progress))

    def open_table(self, location: str, store_options: StoreOptions) -> _native.Table:
        if store_options and ("://" not in location or location.startswith("file:")):
            raise InputError(
                f"a local table takes no storage_options, such as {store_options[0][0]}; leave them out", location
            )
        return self._process().open_table(location, store_options)

    def note_settings(self) -> None:
        """Remembers what SET has changed, for other processes."""
        process = self._process()
        changed = dict(process.session.settings()).items() - process.defaults.items()
        self.settings = {name: value for name, value in changed if name != _APP_VERSION}

    def close(self) -> None:
        self._is_closed = True
        self.registered.clear()
        if process := self._processes.pop(os.getpid(), None):
            process.close()

    def __reduce__(self) -> tuple[object, ...]:
        return Engine, (self.options, self.settings)


def to_location(location: str | os.PathLike[str]) -> str:
    """A URL as it is, or a path that does not depend on the working directory."""
    text = os.fspath(location)
    if not text:
        raise InputError("a location cannot be empty; give a path or a URL")
    # Hadoop spells a local URL with one slash.
    text = re.sub("^file:/(?!/)", "file:///", text)
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def to_store_options(options: Mapping[str, object] | None) -> StoreOptions:
    given = sorted((key.lower(), to_text(value)) for key, value in (options or {}).items())
    # These give deltalake leave to commit unsafely, which Weir never needs.
    return tuple((key, value) for key, value in given if not key.endswith("allow_unsafe_rename"))


def to_text(value: object) -> str:
    """A value as a setting or a property spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
