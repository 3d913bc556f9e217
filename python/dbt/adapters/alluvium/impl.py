"""What dbt asks of a warehouse. The statements are in the macros of `dbt/include/alluvium`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from dbt.adapters.base import BaseRelation, Column, ConstraintSupport, available
from dbt.adapters.sql import SQLAdapter
from dbt_common.contracts.constraints import ConstraintType

from alluvium.exceptions import TableNotFoundError
from dbt.adapters.alluvium.connections import AlluviumConnectionManager


@dataclass(frozen=True, eq=False, repr=False)
class AlluviumRelation(BaseRelation):
    quote_character: str = "`"

    def _is_exactish_match(self, field: Any, value: str) -> bool:
        """Names have no case, in quotes or not."""
        own: str | None = self.path.get_lowered_part(field)
        return own == value.lower()


class AlluviumColumn(Column):
    TYPE_LABELS: ClassVar[dict[str, str]] = {"TEXT": "string", "FLOAT": "double"}

    @property
    def quoted(self) -> str:
        return AlluviumAdapter.quote(self.column)

    @property
    def data_type(self) -> str:
        return str(self.dtype)

    @classmethod
    def string_type(cls, size: int) -> str:
        return "string"

    @classmethod
    def numeric_type(cls, dtype: str, precision: Any, scale: Any) -> str:
        return "decimal(38, 6)" if precision is None else f"decimal({precision}, {scale or 0})"


class AlluviumAdapter(SQLAdapter):
    ConnectionManager = AlluviumConnectionManager
    Relation = AlluviumRelation
    Column = AlluviumColumn
    CONSTRAINT_SUPPORT: ClassVar[dict[Any, Any]] = dict.fromkeys(
        ConstraintType, ConstraintSupport.NOT_SUPPORTED
    ) | dict.fromkeys((ConstraintType.check, ConstraintType.not_null), ConstraintSupport.ENFORCED)

    @classmethod
    def date_function(cls) -> str:
        return "current_timestamp()"

    @classmethod
    def quote(cls, identifier: str) -> str:
        return "`" + str(identifier).replace("`", "``") + "`"

    @available
    def string_literal(self, value: object) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024")
        return f"'{escaped}'"

    @classmethod
    def convert_text_type(cls, agate_table: Any, col_idx: int) -> str:
        return "string"

    @classmethod
    def convert_number_type(cls, agate_table: Any, col_idx: int) -> str:
        numbers = agate_table.columns[col_idx].values_without_nulls()
        if any(number != int(number) for number in numbers):
            return "double"
        return "bigint" if all(abs(number) < 2**63 for number in numbers) else "decimal(38, 0)"

    convert_integer_type = convert_number_type

    @classmethod
    def convert_datetime_type(cls, agate_table: Any, col_idx: int) -> str:
        return "timestamp"

    def get_columns_in_relation(self, relation: Any) -> list[AlluviumColumn]:
        with self.connections.exception_handler(""):
            try:
                table = self.connections.get_thread_connection().handle.table(str(relation))
            except TableNotFoundError:
                return []
        return [AlluviumColumn(name, kind) for name, kind, *_ in table.description]

    def expand_column_types(self, goal: Any, current: Any) -> None:
        """Strings have no length to raise."""

    def valid_incremental_strategies(self) -> list[str]:
        return ["append", "merge", "insert_overwrite", "replace_where", "microbatch"]

    def timestamp_add_sql(self, add_to: str, number: int = 1, interval: str = "hour") -> str:
        return f"{add_to} + interval {number} {interval}"

    def debug_query(self) -> None:
        self.execute("show catalogs")
