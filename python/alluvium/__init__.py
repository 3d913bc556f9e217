"""Delta Lake for Python, with no JVM.

`connect` runs Spark's SQL, and is a DB-API 2.0 driver. `DeltaTable` and `write_deltalake` have the
names and arguments of the package `deltalake`.
"""

from alluvium._native import __version__
from alluvium.connection import Connection, connect
from alluvium.cursor import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Cursor,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)
from alluvium.exceptions import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)
from alluvium.query import QueryBuilder
from alluvium.result import Result
from alluvium.schema import DataType, Field, Schema, VariantType
from alluvium.table import DeltaTable, Metadata, TableFeatures, TableProperty
from alluvium.transaction import CommitProperties, PostCommitHookProperties, Transaction
from alluvium.writer import (
    BloomFilterProperties,
    ColumnProperties,
    WriterProperties,
    convert_to_deltalake,
    write_deltalake,
)

apilevel = "2.0"
#: Threads may share a connection, but not a cursor.
threadsafety = 2
#: `:name` with a dict works too.
paramstyle = "qmark"

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "BloomFilterProperties",
    "ColumnProperties",
    "CommitProperties",
    "Connection",
    "Cursor",
    "DataError",
    "DataType",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "DeltaTable",
    "Error",
    "Field",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "Metadata",
    "NotSupportedError",
    "OperationalError",
    "PostCommitHookProperties",
    "ProgrammingError",
    "QueryBuilder",
    "Result",
    "Schema",
    "TableFeatures",
    "TableProperty",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Transaction",
    "VariantType",
    "Warning",
    "WriterProperties",
    "__version__",
    "apilevel",
    "connect",
    "convert_to_deltalake",
    "paramstyle",
    "threadsafety",
    "write_deltalake",
]
