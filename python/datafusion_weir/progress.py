"""Telling the user how far a statement has got."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Progress(NamedTuple):
    """How far one step of a statement has got. A total is 0 unless it is known."""

    table: str
    step: str
    files_done: int
    files_total: int
    bytes_done: int
    bytes_total: int
    rows_done: int
    is_finished: bool


class _Bars:
    """Draws a bar for each step that takes more than a second."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self._new_bar = tqdm
        self._bars: dict[str, Any] = {}

    def __call__(self, now: Progress) -> None:
        if now.bytes_total:
            unit, done, total = "B", now.bytes_done, now.bytes_total
        elif now.rows_done:
            unit, done, total = " rows", now.rows_done, 0
        else:
            unit, done, total = " files", now.files_done, now.files_total
        if now.step not in self._bars:
            self._bars[now.step] = self._new_bar(desc=now.step, unit_scale=True, delay=1, leave=False)
        bar = self._bars[now.step]
        bar.unit, bar.total = unit, total or None
        bar.update(done - bar.n)
        if now.is_finished:
            self._bars.pop(now.step).close()


def reporter(progress: bool | Callable[[Progress], None]) -> Callable[..., None] | None:
    """The function that the extension module calls during one statement, if any is wanted."""
    if not progress:
        return None
    show = _Bars() if progress is True else progress

    def report(table: str, step: str, files: tuple[int, int], size: tuple[int, int], rows: int, ended: bool) -> None:
        show(Progress(table, step, *files, *size, rows, ended))

    return report
