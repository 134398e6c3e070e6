"""Query, change and maintain Delta Lake tables inside a fixed memory limit.

Start with `connect`. `DeltaTable` and `write_deltalake` take the arguments of the package `deltalake`.
"""

from ._native import VERSION as __version__
from .compat.properties import CommitProperties, PostCommitHookProperties, TableFeatures, Transaction, WriterProperties
from .compat.table import DeltaTable, Metadata, ProtocolVersions
from .compat.writer import write_deltalake
from .connection import Connection, connect, default_connection, set_default_connection
from .exceptions import ConflictError, InputError, StorageError, WeirError
from .merge import Merge
from .progress import Progress
from .result import Result
from .schema import Field, Schema
from .table import Table
from .writes import WriteResult

__all__ = [
    "CommitProperties",
    "ConflictError",
    "Connection",
    "DeltaTable",
    "Field",
    "InputError",
    "Merge",
    "Metadata",
    "PostCommitHookProperties",
    "Progress",
    "ProtocolVersions",
    "Result",
    "Schema",
    "StorageError",
    "Table",
    "TableFeatures",
    "Transaction",
    "WeirError",
    "WriteResult",
    "WriterProperties",
    "__version__",
    "connect",
    "default_connection",
    "set_default_connection",
    "write_deltalake",
]
