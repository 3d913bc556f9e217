"""`DeltaTable`, as `delta-spark` spells it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from sqlframe.base.column import Column
from sqlglot import exp

from alluvium.exceptions import _invalid
from alluvium.spark import _sql
from alluvium.spark.dataframe import DataFrame
from alluvium.spark.session import SparkSession

#: SQL, or a column of `functions`.
Expression: TypeAlias = str | Column
Values = Mapping[str, Expression]
#: Among aliases, that of the table, which any other DataFrame stands for.
_TARGET = "target"


def _text(value: Expression, aliases: Mapping[str, str] | None = None) -> str:
    """`aliases` names the DataFrames that a column such as `frame["id"]` may come from."""
    if isinstance(value, str):
        return f"({value}\n)"
    tree = value.column_expression.copy()
    for column in tree.find_all(exp.Column):
        if column.table in SparkSession().known_ids:
            alias = (aliases or {}).get(column.table) or (aliases or {}).get(_TARGET)
            column.set("table", alias and exp.to_identifier(alias, quoted=True))
    return f"({tree.sql('spark')})"


def _where(condition: Expression | None, word: str = "WHERE", **aliases: str) -> str:
    return "" if condition is None else f" {word} {_text(condition, aliases)}"


def _assignments(values: Values, **aliases: str) -> str:
    return ", ".join(f"{_sql.table(key)} = {_text(one, aliases)}" for key, one in values.items())


class DeltaTable:
    """Each call is the statement of the same name."""

    def __init__(self, spark: SparkSession, name: str, alias: str | None = None) -> None:
        self._spark, self._name, self._alias = spark, name, alias

    @classmethod
    def forName(cls, sparkSession: SparkSession, tableOrViewName: str) -> Self:
        table = cls(sparkSession, _sql.table(tableOrViewName))
        sparkSession._run(f"DESCRIBE HISTORY {table._name} LIMIT 1")
        return table

    @classmethod
    def forPath(cls, sparkSession: SparkSession, path: str | os.PathLike[str]) -> Self:
        return cls.forName(sparkSession, f"delta.{_sql.name(os.fspath(path))}")

    @classmethod
    def isDeltaTable(cls, sparkSession: SparkSession, identifier: str | os.PathLike[str]) -> bool:
        return bool(sparkSession.catalog.tableExists(f"delta.{_sql.name(os.fspath(identifier))}"))

    def alias(self, aliasName: str) -> Self:
        return type(self)(self._spark, self._name, aliasName)

    def toDF(self) -> DataFrame:
        frame = self._spark._query(f"SELECT * FROM {self._name}")
        return frame.alias(self._alias) if self._alias else frame

    def delete(self, condition: Expression | None = None) -> DataFrame:
        return self._run(f"DELETE FROM {self._target()}{_where(condition)}")

    def update(self, condition: Expression | None = None, set: Values | None = None) -> DataFrame:
        return self._run(
            f"UPDATE {self._target()} SET {_assignments(set or {})}{_where(condition)}"
        )

    def merge(self, source: DataFrame, condition: Expression) -> DeltaMergeBuilder:
        return DeltaMergeBuilder(self, source, condition)

    def history(self, limit: int | None = None) -> DataFrame:
        return self._run(f"DESCRIBE HISTORY {self._name}" + (f" LIMIT {limit:d}" if limit else ""))

    def detail(self) -> DataFrame:
        return self._run(f"DESCRIBE DETAIL {self._name}")

    def vacuum(self, retentionHours: float | None = None) -> DataFrame:
        retention = "" if retentionHours is None else f" RETAIN {float(retentionHours)} HOURS"
        return self._run(f"VACUUM {self._name}{retention}")

    def optimize(self) -> DeltaOptimizeBuilder:
        return DeltaOptimizeBuilder(self)

    def restoreToVersion(self, version: int) -> DataFrame:
        return self._run(f"RESTORE {self._name} TO VERSION AS OF {version:d}")

    def restoreToTimestamp(self, timestamp: str) -> DataFrame:
        return self._run(f"RESTORE {self._name} TO TIMESTAMP AS OF {_sql.string(timestamp)}")

    def generate(self, mode: str) -> None:
        self._run(f"GENERATE {_sql.name(mode)} FOR TABLE {self._name}")

    def _target(self) -> str:
        return f"{self._name} AS {_sql.name(self._alias)}" if self._alias else self._name

    def _run(self, sql: str) -> DataFrame:
        return self._spark._of_frame(self._spark._run(sql))


class DeltaOptimizeBuilder:
    def __init__(self, table: DeltaTable) -> None:
        self._table = table
        self._conditions: list[str] = []

    def where(self, partitionFilter: str) -> Self:
        self._conditions.append(_text(partitionFilter))
        return self

    def executeCompaction(self) -> DataFrame:
        return self._run("")

    def executeZOrderBy(self, *cols: str | list[str]) -> DataFrame:
        names = [name for one in cols for name in ([one] if isinstance(one, str) else one)]
        return self._run(f" ZORDER BY ({', '.join(map(_sql.table, names))})")

    def _run(self, order: str) -> DataFrame:
        where = _where(" AND ".join(self._conditions) or None)
        return self._table._run(f"OPTIMIZE {self._table._name}{where}{order}")


class DeltaMergeBuilder:
    def __init__(self, table: DeltaTable, source: DataFrame, condition: Expression) -> None:
        known = table._spark.name_to_sequence_id_mapping.items()
        alias = next(
            (name.strip("`") for name, ids in known if source.sequence_id in ids), "source"
        )
        table = table.alias(table._alias or exp.to_table(table._name, dialect="spark").name)
        self._table, self._evolution = table, ""
        self._aliases = {
            source.branch_id: alias,
            source.sequence_id: alias,
            _TARGET: str(table._alias),
        }
        on = _text(condition, self._aliases)
        self._using = f"USING ({source._text()}) AS {_sql.name(alias)} ON {on}"
        self._clauses: dict[str, list[str]] = {
            "MATCHED": [],
            "NOT MATCHED": [],
            "NOT MATCHED BY SOURCE": [],
        }

    def whenMatchedUpdate(
        self, condition: Expression | None = None, set: Values | None = None
    ) -> Self:
        return self._add(
            "MATCHED", condition, f"UPDATE SET {_assignments(set or {}, **self._aliases)}"
        )

    def whenMatchedUpdateAll(self, condition: Expression | None = None) -> Self:
        return self._add("MATCHED", condition, "UPDATE SET *")

    def whenMatchedDelete(self, condition: Expression | None = None) -> Self:
        return self._add("MATCHED", condition, "DELETE")

    def whenNotMatchedInsert(
        self, condition: Expression | None = None, values: Values | None = None
    ) -> Self:
        if not values:
            raise _invalid("whenNotMatchedInsert needs values")
        given = ", ".join(_text(one, self._aliases) for one in values.values())
        return self._add(
            "NOT MATCHED",
            condition,
            f"INSERT ({', '.join(map(_sql.table, values))}) VALUES ({given})",
        )

    def whenNotMatchedInsertAll(self, condition: Expression | None = None) -> Self:
        return self._add("NOT MATCHED", condition, "INSERT *")

    def whenNotMatchedBySourceUpdate(
        self, condition: Expression | None = None, set: Values | None = None
    ) -> Self:
        return self._add(
            "NOT MATCHED BY SOURCE", condition, f"UPDATE SET {_assignments(set or {})}"
        )

    def whenNotMatchedBySourceDelete(self, condition: Expression | None = None) -> Self:
        return self._add("NOT MATCHED BY SOURCE", condition, "DELETE")

    def withSchemaEvolution(self) -> Self:
        self._evolution = "WITH SCHEMA EVOLUTION"
        return self

    def execute(self) -> DataFrame:
        clauses = " ".join(clause for kind in self._clauses.values() for clause in kind)
        return self._table._run(
            f"MERGE {self._evolution} INTO {self._table._target()} {self._using} {clauses}"
        )

    def _add(self, when: str, condition: Any, action: str) -> Self:
        self._clauses[when].append(
            f"WHEN {when}{_where(condition, 'AND', **self._aliases)} THEN {action}"
        )
        return self
