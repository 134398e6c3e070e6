"""Reading the user's data a batch at a time, whichever library it is from."""

from __future__ import annotations

import itertools
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from ._native import ArrowSchema, Batch, Source, Stream
from .exceptions import InputError, UnsupportedError
from .result import Result, require

Opened = tuple[ArrowSchema | None, Iterator[Batch]]

# About how much of a pandas frame is converted at once.
_CHUNK_BYTES = 4 << 20
_USED_UP = "a stream can be read only once; give a new one, or first copy it with CREATE TEMP TABLE … AS SELECT"

# The streams that have been read from, by their ids. Of those that allow no weak reference, the latest are kept.
_used: WeakValueDictionary[int, object] = WeakValueDictionary()
_used_lately: deque[object] = deque(maxlen=16)


class Data:
    """Rows that statements can read.

    Attributes:
        source: The rows as a table.
        is_repeatable: Whether they can be read again. A stream refuses that, and never looks empty.
        rows_read: How many the latest reading has given.
    """

    def __init__(self, data: object, schema: object = None, keeps_index: bool = False) -> None:
        """`schema` is for an iterator that gives no batch. `keeps_index` treats an index of pandas as pyarrow does."""
        found, batches = _open(data, keeps_index)
        if found is None and schema is None:
            raise InputError("the data has no batch, so its columns are unknown; give an empty table instead")
        self.schema = found or ArrowSchema(schema)
        for name, extension in zip(self.schema.names, self.schema.extensions, strict=True):
            if extension and extension.startswith("pandas."):
                raise UnsupportedError(f"column '{name}' is a {extension}, which Delta cannot store; convert it")
        self.is_repeatable = _is_repeatable(data)
        self._reading = _Reading(lambda: _open(data, keeps_index)[1], None if self.is_repeatable else [batches])
        rows = len(data) if isinstance(data, Sized) and _is_frame(data) else getattr(data, "num_rows", None)
        count = rows if isinstance(rows, int) else None
        self.source = Source(self.schema, self._reading, count, may_refill=not self.is_repeatable)

    @property
    def rows_read(self) -> int:
        return self._reading.rows

    def check_each(self, check: Callable[[Batch], None]) -> None:
        """Has `check` called with each batch, before Weir gets it."""
        self._reading.check = check


class _Reading:
    """Starts each scan. It does not refer to its `Source`, since that cycle would never be collected."""

    def __init__(self, reopen: Callable[[], Iterator[Batch]], only: list[Iterator[Batch]] | None) -> None:
        self._reopen, self._only = reopen, only
        self.rows = 0
        self.check: Callable[[Batch], None] = lambda _: None

    def __call__(self) -> Iterator[Batch]:
        try:
            batches = self._reopen() if self._only is None else self._only.pop()
        except IndexError:
            if self._only is None:
                raise
            raise InputError(_USED_UP) from None
        self.rows = 0
        for batch in batches:
            self.check(batch)
            self.rows += batch.num_rows
            yield batch


def _is_a(data: object, module: str, name: str) -> bool:
    """Like `isinstance`, but imports nothing."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _is_frame(data: object) -> bool:
    return _is_a(data, "pandas", "DataFrame") or _is_a(data, "polars", "DataFrame")


def _is_repeatable(data: object) -> bool:
    if isinstance(data, list | tuple):
        return all(map(_is_repeatable, data))
    # A result says so itself if it is too large to be read again.
    is_query = (
        isinstance(data, Result) or _is_a(data, "polars", "LazyFrame") or _is_a(data, "pyarrow.dataset", "Dataset")
    )
    is_arrow = hasattr(type(data), "__arrow_c_stream__") and isinstance(data, Sized) and not isinstance(data, Iterator)
    return is_query or is_arrow or hasattr(type(data), "__arrow_c_array__")


def _claim(stream: object) -> None:
    """Refuses a stream that an earlier call has read from. A write that was tried again with it would lose rows."""
    if _used.get(id(stream)) is stream or any(own is stream for own in list(_used_lately)):
        raise InputError(_USED_UP)
    try:
        _used[id(stream)] = stream
    except TypeError:
        _used_lately.append(stream)


def _open(data: Any, keeps_index: bool) -> Opened:
    if isinstance(data, Iterator) or (hasattr(type(data), "__arrow_c_stream__") and not _is_repeatable(data)):
        _claim(data)
    if isinstance(data, Result):
        return ArrowSchema(data), data.batches()
    if _is_a(data, "pandas", "DataFrame"):
        return _open_pandas(data, keeps_index)
    if _is_a(data, "polars", "DataFrame"):
        data = _exportable(data)
    if _is_a(data, "polars", "LazyFrame"):
        return _open(data.clear().collect(), keeps_index)[0], _flatten(data.collect_batches, keeps_index)
    if _is_a(data, "pyarrow.dataset", "Dataset"):
        return ArrowSchema(data.schema), _flatten(data.to_batches, keeps_index)
    if _is_a(data, "pyarrow", "RecordBatchReader"):
        # Through the C interface, an exception in the reader's generator would lose its type.
        return ArrowSchema(data.schema), map(Batch, data)
    if _is_a(data, "duckdb", "DuckDBPyRelation"):
        return _open_duckdb(data)
    if hasattr(type(data), "__arrow_c_array__"):
        batch = Batch(data)
        return batch.schema, iter([batch])
    if hasattr(type(data), "__arrow_c_stream__"):
        stream = Stream(data)
        return stream.schema, stream
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        wanted = "a table or stream of pyarrow, Polars, pandas or DuckDB, or an iterator of those"
        raise TypeError(f"rows cannot be taken from a {type(data).__name__}; give {wanted}")
    pieces = iter(data)
    for first in pieces:
        schema, batches = _open(first, keeps_index)
        if schema is not None:
            return schema, itertools.chain(batches, _flatten(lambda: pieces, keeps_index))
    return None, iter([])


def _flatten(pieces: Callable[[], Iterable[Any]], keeps_index: bool) -> Iterator[Batch]:
    for piece in pieces():
        yield from _open(piece, keeps_index)[1]


def _exportable(frame: Any) -> Any:
    """Polars exports an object as its address, and a column of nulls in a layout that arrow-rs refuses."""
    kinds = {name: set(re.findall(r"(?<![\w'])\w+", str(kind))) for name, kind in frame.schema.items()}
    if objects := [name for name in kinds if "Object" in kinds[name]]:
        raise UnsupportedError(f"column '{objects[0]}' holds Python objects, which Delta cannot store; convert it")
    return frame.to_arrow() if any("Null" in own for own in kinds.values()) else frame


def _open_pandas(frame: Any, keeps_index: bool) -> Opened:
    arrow = require("pyarrow", "reading pandas")
    has_names = any(name is not None for name in frame.index.names)
    has_index = not _is_a(frame.index, "pandas", "RangeIndex") if keeps_index else has_names
    index = [f"__index_level_{at}__" if name is None else name for at, name in enumerate(frame.index.names)]
    # An index that is a column too is there already.
    if not has_index or all(name in frame.columns for name in index):
        for at, name in enumerate(index if has_index else []):
            if (
                not frame[name]
                .reset_index(drop=True)
                .equals(frame.index.get_level_values(at).to_series().reset_index(drop=True))
            ):
                raise InputError(f"the index and the column '{name}' differ; rename one, or drop the index")
        index = []

    def part(start: int, end: int) -> Any:
        """Some rows, with the index as columns. Before version 3, pandas copies what it renames."""
        rows = frame.iloc[start:end]
        return (rows.reset_index(names=index)[[*frame.columns, *index]] if index else rows).rename(columns=str)

    schema = arrow.Schema.from_pandas(part(0, 0), preserve_index=False).remove_metadata()
    columns = [frame.iloc[:, at] for at in range(frame.shape[1])]
    for at, values in enumerate([*columns, *map(frame.index.get_level_values, range(len(index)))]):
        if values.dtype == "object":
            kind = arrow.infer_type(values.to_numpy(), from_pandas=True)
            if kind == arrow.date32() and any(isinstance(value, datetime) for value in values.dropna()):
                raise InputError(f"column '{schema.names[at]}' mixes dates and times; use pandas.to_datetime on it")
            schema = schema.set(at, schema.field(at).with_type(kind))

    def chunks() -> Iterator[Batch]:
        # Only Python's objects can be much larger in one row than in another, once they are copied.
        objects = [own for own in columns if own.dtype == "object" or getattr(own.dtype, "storage", "") == "python"]
        most = max(1, _CHUNK_BYTES // (8 * max(len(schema), 8)))
        start, rows = 0, most
        while start < len(frame):
            size = sum(own.iloc[start : start + rows].memory_usage(index=False, deep=True) for own in objects)
            if size > 4 * _CHUNK_BYTES and rows > 1:
                rows //= 2
                continue
            yield from Stream(
                arrow.Table.from_pandas(part(start, start + rows), schema, preserve_index=False, nthreads=1)
            )
            start, rows = start + rows, min(2 * rows, most) if size < _CHUNK_BYTES else rows

    return ArrowSchema(schema), chunks()


_duckdb = threading.local()


def _open_duckdb(relation: Any) -> Opened:
    """DuckDB ends a stream early, with no error, when its connection starts another."""

    def batches() -> Iterator[Batch]:
        _duckdb.latest = own = object()
        yield from Stream(relation)
        if getattr(_duckdb, "latest", own) is not own:
            raise InputError("DuckDB gives one stream at a time; copy one relation with CREATE TEMP TABLE … AS SELECT")

    # Opening the relation itself would run it, and could use up a stream that it reads.
    _duckdb.latest = None
    return Stream(relation.limit(0)).schema, batches()
