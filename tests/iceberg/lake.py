"""A catalog that Weir, PyIceberg and DuckDB share."""

from importlib import resources
from pathlib import Path

import duckdb
from pyiceberg.catalog.sql import SqlCatalog

import shell
from shell import bag


def connect_duckdb():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name in ["avro", "iceberg"]:
        folder = Path(resources.files(f"duckdb_extension_{name}"))
        connection.execute(f"LOAD '{next(folder.rglob('*.duckdb_extension'))}'")
    return connection


class Lake:
    """A SQL catalog with the namespace `n`. Weir attaches it as `ice`."""

    def __init__(self, folder):
        self.folder, self.flags = folder, []
        uri, warehouse = f"sqlite:///{folder}/catalog.db", f"file://{folder}/warehouse"
        self.catalog = SqlCatalog("default", uri=uri, warehouse=warehouse)
        self.catalog.create_namespace_if_not_exists("n")
        self.attach = f"ATTACH '{uri}' AS ice (TYPE iceberg, WAREHOUSE '{warehouse}');"

    def run(self, *statements):
        """Runs statements in one process, and returns what it printed."""
        done = shell.run(self.attach + ";\n".join(statements), *self.flags)
        if done.returncode:
            raise AssertionError(f"{done.stderr}\n{statements}")
        return done.stdout

    def rows(self, sql):
        return shell.query(sql, after=self.attach)[0].to_pylist()

    def refused(self, sql, *words):
        shell.refused(self.attach + sql, *words)

    def table(self, name="t"):
        return self.catalog.load_table(f"n.{name}")

    def register(self, built, name="t"):
        """Adds a table of `builder.py` to the catalog."""
        self.catalog.register_table(f"n.{name}", f"file://{built.save()}")

    def duckdb(self, sql, name="t"):
        """Runs a query of `{}` in DuckDB."""
        source = f"iceberg_scan('{self.table(name).metadata_location}')"
        return connect_duckdb().sql(sql.format(source)).to_arrow_table().to_pylist()

    def check(self, rows, name="t", pyiceberg=True):
        """Checks that each engine reads these rows. PyIceberg cannot apply equality deletes."""
        assert bag(self.rows(f"SELECT * FROM ice.n.{name}")) == bag(rows), "Weir"
        assert bag(self.duckdb("SELECT * FROM {}", name)) == bag(rows), "DuckDB"
        if pyiceberg:
            assert bag(self.table(name).scan().to_arrow().to_pylist()) == bag(rows), "PyIceberg"

    def files(self, name="t"):
        """The live data and delete files."""
        table = self.table(name)
        manifests = table.current_snapshot().manifests(table.io)
        return [own.data_file for each in manifests for own in each.fetch_manifest_entry(table.io)]

    def maintain(self, options="", name="t"):
        return self.run(f"SELECT * FROM lake_maintain('ice.n.{name}'{options})")
