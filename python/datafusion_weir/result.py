"""The rows of a statement."""

from __future__ import annotations

import atexit
import html
import importlib
import itertools
import sys
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from . import _native
from .exceptions import InputError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

Row = tuple[Any, ...]

# So much is read before `sql` returns. That runs a write, and finds most errors.
_FIRST_ROWS = 1000
_FIRST_BYTES = 1 << 20
# A result of at most this size is kept, so that it can be read again.
_KEPT_BYTES = 4 << 20
_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 60

atexit.register(_native.end_streams)


def require(package: str, purpose: str) -> Any:
    """Imports a package that Weir does not depend on."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{purpose} needs {package}; pip install {package}", name=package) from error


class Result:
    """The rows of a statement, which are computed as they are read.

    A result of up to 4 MiB can be read any number of times, and a larger one once. Until it has been read to
    its end, closed or dropped, its statement keeps a part of the memory limit. One thread reads it at a time.
    """

    def __init__(self, rows: _native.Rows) -> None:
        self._schema = rows.schema
        self._rest: _native.Rows | None = rows
        self._kept: list[_native.Batch] | None = []
        self._kept_bytes = 0
        self._taken = 0
        self._failure: str | None = None
        # The batch that `fetchone` and its like convert next, and what is left of the one before.
        self._next_batch = 0
        self._unfetched: deque[Row] = deque()
        self._shown: list[list[str]] = []
        self._first_rows = 0
        while self._first_rows <= _FIRST_ROWS and self._kept_bytes <= _FIRST_BYTES and (batch := self._take()):
            self._shown += batch.texts(_SHOWN_ROWS - len(self._shown))
            self._first_rows += batch.num_rows
        self._has_more = self._rest is not None

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._schema.names

    def _take(self) -> _native.Batch | None:
        # Ctrl-C can come between any two of these lines, and must not leave a result that lacks a batch.
        self._failure = "the statement has failed; run it again"
        batch = None if self._rest is None else next(self._rest, None)
        if batch is None:
            self._rest = None
        else:
            self._taken += 1
            if self._kept is not None:
                self._kept.append(batch)
                self._kept_bytes += batch.nbytes
        self._failure = None
        return batch

    def _batch(self, position: int) -> _native.Batch | None:
        if self._failure:
            raise InputError(self._failure)
        if position < self._taken:
            if self._kept is None:
                raise InputError("a result of over 4 MiB can be read only once; run the statement again")
            return self._kept[position]
        if self._rest is not None and self._kept_bytes > _KEPT_BYTES:
            self._kept = None
        return self._take()

    def batches(self) -> Iterator[_native.Batch]:
        """The rows from the first on, in batches that have `__arrow_c_array__`."""
        # Unlike a generator, this does not look finished after an exception.
        return itertools.takewhile(bool, map(self._batch, itertools.count()))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Row]:
        """The rows from the first on, as tuples."""
        return (row for batch in self.batches() for row in zip(*batch.columns(), strict=True))

    def fetchmany(self, size: int = 1) -> list[Row]:
        """The next rows that no `fetch` method has given."""
        if self._failure:
            raise InputError(self._failure)
        while len(self._unfetched) < size and (batch := self._batch(self._next_batch)):
            rows, self._failure = (
                zip(*batch.columns(), strict=True),
                "the reading was interrupted; run the statement again",
            )
            self._unfetched.extend(rows)
            self._next_batch, self._failure = self._next_batch + 1, None
        return [self._unfetched.popleft() for _ in range(min(size, len(self._unfetched)))]

    def fetchone(self) -> Row | None:
        """The next row, or None after the last."""
        return next(iter(self.fetchmany()), None)

    def fetchall(self) -> list[Row]:
        """All the rows that no `fetch` method has given. They are then in memory."""
        return self.fetchmany(sys.maxsize)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows as a stream, for any library that takes Arrow's PyCapsule interface."""
        return _native.export_stream(self._schema, self.batches())

    def to_reader(self) -> pyarrow.RecordBatchReader:
        """The rows as a stream of pyarrow's."""
        arrow = require("pyarrow", "to_reader")
        return arrow.RecordBatchReader.from_batches(arrow.schema(self._schema), map(arrow.record_batch, self.batches()))

    def to_arrow(self) -> pyarrow.Table:
        """All the rows, in memory."""
        return require("pyarrow", "to_arrow").table(_Collected(self))

    def to_polars(self) -> polars.DataFrame:
        """All the rows, in memory."""
        return require("polars", "to_polars").DataFrame(_Collected(self))

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """All the rows, in memory. The options are those of `pyarrow.Table.to_pandas`."""
        require("pandas", "to_pandas")
        return self.to_arrow().to_pandas(**options)

    def close(self) -> None:
        """Stops the statement, and frees what it holds."""
        self._failure, self._rest, self._kept = "the result has been closed", None, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _cells(self) -> list[list[str]]:
        def cut(text: str) -> str:
            text = "".join(character if character.isprintable() else " " for character in text[: _SHOWN_CHARACTERS + 1])
            return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"

        return [[cut(text) for text in row] for row in [self.columns, *self._shown]]

    def _footer(self) -> str:
        count = f"{self._first_rows:,} row{'' if self._first_rows == 1 else 's'}{' or more' if self._has_more else ''}"
        return count + (f", {len(self._shown)} shown" if self._first_rows > len(self._shown) else "")

    def __repr__(self) -> str:
        if not self.columns:
            return "Done"
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([*lines, f"({self._footer()})"])

    def _repr_html_(self) -> str | None:
        if not self.columns:
            return None

        def line(tag: str, row: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in row) + "</tr>"

        names, *rows = self._cells()
        body = "".join(line("td", row) for row in rows)
        return f"<table><thead>{line('th', names)}</thead><tbody>{body}</tbody></table><small>{self._footer()}</small>"


class _Collected:
    """A whole result. It is read here, since an exception would lose its type inside another library."""

    def __init__(self, result: Result) -> None:
        self._schema = _native.ArrowSchema(result)
        self._batches = list(result.batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _native.export_stream(self._schema, iter(self._batches))
