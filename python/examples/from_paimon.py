"""Copies a Paimon table to a new Delta table: `from_paimon.py WAREHOUSE DATABASE.TABLE LOCATION`."""

import sys

from pypaimon import CatalogFactory

import datafusion_weir as weir


def copy(warehouse: str, name: str, location: str) -> None:
    """pypaimon merges the versions of each key, and streams one snapshot of the rows."""
    reading = CatalogFactory.create({"warehouse": warehouse}).get_table(name).new_read_builder()
    rows = reading.new_read().to_arrow_batch_reader(reading.new_scan().plan().splits())
    with weir.connect(memory_limit="256MiB") as lake:
        lake.register("old", rows)
        lake.sql("CREATE TABLE new LOCATION ? AS SELECT * FROM old", [location])


if __name__ == "__main__":
    copy(*sys.argv[1:])
