"""Writes a Kafka-style topic to a table exactly once, whenever the process dies.

Each commit records the next offset of each partition that it has rows of. The table is then the only
record of progress, so the broker's own offsets are not needed.
"""

from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa

import datafusion_weir as weir


class Message(Protocol):
    partition: int
    offset: int
    value: bytes


class Consumer(Protocol):
    """What this needs of a client, such as kafka-python's or confluent-kafka's."""

    def seek(self, partition: int, offset: int) -> None: ...
    def poll(self) -> Sequence[Message]: ...


def consume(consumer: Consumer, topic: str, partitions: Sequence[int], table: weir.Table) -> None:
    """Writes until the consumer has nothing more. The table has the columns `part`, `position` and `value`."""

    def resume() -> None:
        for partition in partitions:
            consumer.seek(partition, table.app_version(f"{topic}/{partition}") or 0)

    resume()
    while messages := consumer.poll():
        rows = pa.Table.from_pylist([{"part": m.partition, "position": m.offset, "value": m.value} for m in messages])
        offsets = {f"{topic}/{m.partition}": m.offset + 1 for m in messages}
        if table.append(rows, app_version=offsets).skipped:
            # An earlier run's last commit arrived late.
            resume()
