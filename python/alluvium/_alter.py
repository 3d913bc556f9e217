"""`DeltaTable.alter`."""

from enum import Enum
from types import SimpleNamespace
from typing import Unpack

from alluvium import _calls, _native
from alluvium._calls import Extras
from alluvium.exceptions import _invalid
from alluvium.schema import Field, Schema


class TableFeatures(Enum):
    """The values are the names in the protocol."""

    AppendOnly = "appendOnly"
    ChangeDataFeed = "changeDataFeed"
    CheckConstraints = "checkConstraints"
    ColumnMapping = "columnMapping"
    DeletionVectors = "deletionVectors"
    DomainMetadata = "domainMetadata"
    GeneratedColumns = "generatedColumns"
    IcebergCompatV1 = "icebergCompatV1"
    IdentityColumns = "identityColumns"
    Invariants = "invariants"
    RowTracking = "rowTracking"
    TimestampWithoutTimezone = "timestampNtz"
    V2Checkpoint = "v2Checkpoint"
    VariantType = "variantType"
    VariantTypePreview = "variantType-preview"


class TableAlterer:
    """Each call is one commit."""

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    def add_feature(
        self,
        feature: TableFeatures | list[TableFeatures],
        allow_protocol_versions_increase: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        features = [one.value for one in (feature if isinstance(feature, list) else [feature])]
        self._alter(extras, features=features, may_upgrade=allow_protocol_versions_increase)

    def add_columns(self, fields: Field | list[Field], **extras: Unpack[Extras]) -> None:
        schema = Schema(fields if isinstance(fields, list) else [fields])
        self._alter(extras, schema=schema.to_json())

    def drop_columns(
        self,
        column_names: str | list[str],
        raise_if_not_exists: bool = True,
        **extras: Unpack[Extras],
    ) -> None:
        """The table needs column mapping."""
        columns = [column_names] if isinstance(column_names, str) else column_names
        self._alter(extras, columns=columns, must_exist=raise_if_not_exists)

    def drop_column_not_null(self, column_name: str, **extras: Unpack[Extras]) -> None:
        self._alter(extras, nullable=column_name)

    def add_constraint(self, constraints: dict[str, str], **extras: Unpack[Extras]) -> None:
        """Each is stored as Spark's SQL of the same meaning, or refused."""
        self._alter(extras, constraints=constraints)

    def drop_constraint(
        self, name: str, raise_if_not_exists: bool = True, **extras: Unpack[Extras]
    ) -> None:
        self._alter(extras, constraint=name, must_exist=raise_if_not_exists)

    def set_table_properties(
        self, properties: dict[str, str], raise_if_not_exists: bool = True, **extras: Unpack[Extras]
    ) -> None:
        self._alter(extras, properties=_calls.properties(properties, raise_if_not_exists))

    def set_table_name(self, name: str, **extras: Unpack[Extras]) -> None:
        if not name:
            raise _invalid("the name of a table cannot be empty")
        self._alter(extras, name=name)

    def set_table_description(self, description: str, **extras: Unpack[Extras]) -> None:
        self._alter(extras, description=description)

    def set_column_metadata(
        self, column: str, metadata: dict[str, str], **extras: Unpack[Extras]
    ) -> None:
        self._alter(extras, column=column, metadata=metadata)

    def _alter(self, extras: Extras, **change: object) -> None:
        _native.alter(self._table, _calls.options(extras), SimpleNamespace(**change))
