"""`SparkSession`, on a connection of Alluvium."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from sqlframe.base.session import _BaseSession
from sqlframe.base.types import Row
from sqlglot import exp

from alluvium._native import escape_variables, frame_of_columns
from alluvium.connection import Connection, Parameters, connect
from alluvium.result import Result
from alluvium.spark import _inference, _rows, _sql
from alluvium.spark.catalog import Catalog
from alluvium.spark.dataframe import DataFrame
from alluvium.spark.readwriter import DataFrameReader, DataFrameWriter

#: Settings that only set Spark up for Delta.
_NEEDLESS = ("spark.sql.extensions", "spark.sql.catalog.spark_catalog")
_QUERY = re.compile(r"(?:\s|\(|--[^\n]*\n)*(?:SELECT|WITH|FROM|TABLE|VALUES)\b", re.IGNORECASE)
_CHANGED_VIEW = re.compile(r"\bVIEW\s+(?:IF\s+EXISTS\s+)?`?(\w+)", re.IGNORECASE)


class RuntimeConfig:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def set(self, key: str, value: object) -> None:
        text = str(value).lower() if isinstance(value, bool) else value
        _sql.run(self._db, f"SET {_sql.name(key)} = {_sql.name(text)}")

    def get(self, key: str, default: str | None = None) -> str | None:
        ((_, value),) = _sql.run(self._db, f"SET {_sql.name(key)}").fetchall()
        return default if value in (None, "<undefined>") else str(value)

    def unset(self, key: str) -> None:
        _sql.run(self._db, f"RESET {_sql.name(key)}")


class Functions:
    def __init__(self, session: SparkSession) -> None:
        self._db = session.db

    def register(self, name: str, f: Callable[..., Any], returnType: Any = "STRING") -> Any:
        kind = _sql.data_type(returnType)
        self._db.create_function(name, f, None, kind, null_handling="special")
        return f


class SparkSession(_BaseSession):
    """`SparkSession(alluvium.connect(...))`, or `SparkSession.builder.getOrCreate()`.

    A process has one at a time. `db` is its connection.
    """

    _catalog = Catalog
    _reader = DataFrameReader
    _writer = DataFrameWriter
    _df = _table = DataFrame
    _udf_registration = Functions

    def __init__(self, conn: Connection | None = None, **settings: Any) -> None:
        warehouse = settings.pop("spark.sql.warehouse.dir", "spark-warehouse")
        if conn or not self._has_connection:
            super().__init__(conn or connect(warehouse))
            #: The query of each temporary view that a DataFrame has defined.
            self._views: dict[str, str] = {}
        for key, value in settings.items():
            if key not in _NEEDLESS:
                self.conf.set(key, value)

    @property
    def db(self) -> Connection:
        connection: Connection = self._conn
        return connection

    @property
    def conf(self) -> RuntimeConfig:
        return RuntimeConfig(self.db)

    def sql(self, sqlQuery: str, args: Parameters | None = None, **frames: Any) -> DataFrame:
        """Runs any statement of Alluvium, as it is written. `{name}` stands for one of `frames`."""
        if frames:
            sqlQuery = sqlQuery.format(**{key: self._inlined(one) for key, one in frames.items()})
        result = self.db.sql(sqlQuery, args)
        text = sqlQuery.strip().removesuffix(";")
        # Only a query that stands by itself can become a part of another.
        if _QUERY.match(text) and not (args or result._query.has_acted or {"$", ";"} & set(text)):
            return self._of_text(self._with_views(text), result.columns)
        for view in _CHANGED_VIEW.findall(text):
            self._views.pop(view.lower(), None)
        return self._of_frame(
            result if result.columns else self.db.sql("SELECT 1 AS result LIMIT 0")
        )

    def range(
        self, start: int, end: int | None = None, step: int = 1, numPartitions: object = None
    ) -> DataFrame:
        first, last = (0, start) if end is None else (start, end)
        return self.sql(f"SELECT * FROM range({first:d}, {last:d}, {step:d})")

    def createDataFrame(
        self,
        data: Any,
        schema: Any = None,
        samplingRatio: object = None,
        verifySchema: object = None,
    ) -> DataFrame:
        """A frame of pandas or Arrow is not copied. Types are inferred from all rows."""
        is_typed = not (schema is None or isinstance(schema, list | tuple))
        struct = f"STRUCT<{_sql.columns(schema)}>" if is_typed else ""
        if hasattr(data, "__arrow_c_stream__"):
            frame = self._of_frame(data)
            if not is_typed:
                return frame.toDF(*schema) if schema else frame
            typed = f"CAST(struct({', '.join(map(_sql.name, frame.columns))}) AS {struct})"
            return self._query(
                f"SELECT typed.* FROM (SELECT {typed} AS typed FROM ({frame._text()}))"
            )
        stated = is_typed and self._run(f"SELECT t.* FROM (SELECT CAST(NULL AS {struct}) AS t)")
        given = _inference.columns(list(data), stated.columns if stated else schema)
        types = stated.types if stated else [_inference.sql_type(*one) for one in given.items()]
        columns = [
            (name, kind, _inference.plain(values, "_NTZ" not in kind.upper()))
            for (name, values), kind in zip(given.items(), types, strict=True)
        ]
        return self._of_frame(frame_of_columns([*columns]))

    def _run(self, sql: str, settings: dict[str, object] | None = None) -> Result:
        """`settings` hold for this statement alone."""
        before = {key: self.conf.get(key) for key in settings or {}}
        try:
            for key, value in (settings or {}).items():
                self.conf.set(key, value)
            return _sql.run(self.db, sql)
        finally:
            for key, old in before.items():
                self.conf.unset(key) if old is None else self.conf.set(key, old)

    def _query(self, sql: str) -> DataFrame:
        return self._of_text(self._with_views(sql), self._run(sql).columns)

    def _inlined(self, value: Any) -> str:
        text = (
            f"({value._text()})"
            if isinstance(value, DataFrame)
            else self._to_sql(exp.convert(value))
        )
        return escape_variables(text)

    def _of_frame(self, frame: Any) -> DataFrame:
        view = f"`{self._random_id}`"
        self.db.register(view.strip("`"), frame)
        return self._of_text(f"SELECT * FROM {view}", self.db.table(view).columns)

    def _of_text(self, query: str, names: list[str]) -> DataFrame:
        """sqlglot takes the query as one word, so that it neither refuses nor rewrites it."""
        places = [exp.to_identifier(f"_c{place}") for place, _ in enumerate(names)]
        alias = exp.TableAlias(this=exp.to_identifier(self._auto_incrementing_name), columns=places)
        source = exp.Table(this=exp.Var(this=f"(\n{query}\n)"), alias=alias)
        columns = [
            exp.alias_(exp.column(place), name.lower(), quoted=not name.isidentifier())
            for place, name in zip(places, names, strict=True)
        ]
        frame: DataFrame = self._create_df(exp.select(*columns).from_(source))
        frame.display_name_mapping.update(
            zip((one.args["alias"].sql("spark") for one in columns), names, strict=True)
        )
        frame.display_name_mapping.update((name.lower(), name) for name in names)
        is_distinct = len({name.lower() for name in names}) == len(names)
        return frame._convert_leaf_to_cte() if is_distinct else frame

    def _with_views(self, query: str) -> str:
        """A DataFrame keeps what a view meant when it was made, so it may replace that view."""
        words = set(re.findall(r"\w+", query.lower()))
        used = [
            f"{_sql.name(name)} AS ({text})" for name, text in self._views.items() if name in words
        ]
        return f"WITH {', '.join(used)} SELECT * FROM (\n{query}\n)" if used else query

    def _define_view(self, replaces: str, name: str, query: str) -> None:
        self._run(f"CREATE {replaces} TEMPORARY VIEW {_sql.name(name)} AS {query}")
        self._views[name.lower()] = query

    def _to_sql(self, sql: Any, **options: Any) -> Any:
        """sqlframe spells a float of Python as a decimal. A literal that was parsed has a place."""
        if isinstance(sql, exp.Expression):
            sql = sql.copy()
            for literal in sql.find_all(exp.Literal):
                text = literal.name
                if (
                    literal.is_number
                    and not literal.meta
                    and "." in text
                    and repr(float(text)) == text
                ):
                    literal.set("this", text if "e" in text else f"{text}E0")
        return super()._to_sql(sql, **options)

    def _collect(self, expressions: Any, **options: Any) -> list[Row]:
        parts = expressions if isinstance(expressions, list) else [expressions]
        texts = [part if isinstance(part, str) else self._to_sql(part) for part in parts]
        return _rows.rows([self._run(text) for text in texts][-1])

    @property
    def _is_spark(self) -> bool:
        return True

    class Builder(_BaseSession.Builder):
        @property
        def session(self) -> SparkSession:
            return SparkSession(**self._session_kwargs)

    builder = Builder()
