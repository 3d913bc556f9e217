"""The exceptions of DB-API 2.0, and those of `deltalake` among them."""

import builtins


class Warning(builtins.UserWarning):
    """Something that a statement reports without failing."""


class Error(Exception):
    """The base of every failure. `error_class` is a name from docs/errors.md."""

    def __init__(
        self, message: str = "", error_class: str = "INVALID_PYTHON_VALUE", sqlstate: str = "22023"
    ) -> None:
        super().__init__(message)
        self.error_class = error_class
        self.sqlstate = sqlstate


class InterfaceError(Error):
    """A connection or a cursor is used wrongly."""


class DatabaseError(Error):
    """A statement has failed."""


class DataError(DatabaseError):
    """A value is rejected."""


class OperationalError(DatabaseError):
    """A disk, a store or a limit stopped the statement, or another writer came first."""


class IntegrityError(DatabaseError):
    """A row violates a constraint."""


class InternalError(DatabaseError):
    """A bug in Alluvium."""


class ProgrammingError(DatabaseError):
    """The statement is wrong, whatever the rows."""


class NotSupportedError(DatabaseError):
    """Alluvium does not do this."""


DeltaError = Error


class TableNotFoundError(ProgrammingError):
    """There is no such table."""


class SchemaMismatchError(ProgrammingError):
    """The rows do not have the table's columns."""


class CommitFailedError(OperationalError):
    """Another writer's commit conflicts with this one."""


class DeltaProtocolError(NotSupportedError):
    """The table needs a feature that Alluvium lacks."""


_BY_CLASS: dict[str, type[Error]] = {
    "ALLUVIUM_FORKED": InterfaceError,
    "DELTA_INVALID_PROTOCOL_VERSION": DeltaProtocolError,
    "DELTA_MISSING_DELTA_TABLE": TableNotFoundError,
    "DELTA_SCHEMA_MISMATCH": SchemaMismatchError,
    "DELTA_UNSUPPORTED_FEATURES_FOR_READ": DeltaProtocolError,
    "DELTA_UNSUPPORTED_FEATURES_FOR_WRITE": DeltaProtocolError,
    "TABLE_OR_VIEW_NOT_FOUND": TableNotFoundError,
}
_BY_KIND: dict[str, type[Error]] = {
    "AlreadyExists": ProgrammingError,
    "Conflict": CommitFailedError,
    "Data": DataError,
    "Internal": InternalError,
    "NotFound": ProgrammingError,
    "Statement": ProgrammingError,
    "Unsupported": NotSupportedError,
    "Usage": ProgrammingError,
}


def _of_engine(message: str, error_class: str, kind: str, sqlstate: str) -> Error:
    by_kind = IntegrityError if sqlstate.startswith("23") else _BY_KIND.get(kind, OperationalError)
    return _BY_CLASS.get(error_class, by_kind)(message, error_class, sqlstate)


def _error(kind: type[Error], error_class: str, message: str) -> Error:
    from alluvium._native import sqlstate

    return kind(f"[{error_class}] {message}", error_class, sqlstate(error_class))


def _unsupported(what: str) -> Error:
    return _error(NotSupportedError, "UNSUPPORTED_FEATURE", f"{what} is not supported")


def _invalid(message: str) -> Error:
    return _error(ProgrammingError, "INVALID_PYTHON_VALUE", message)
