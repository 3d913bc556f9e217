"""A DataFrame, whose calls `sqlframe` turns into one query."""

from typing import Any, Self

from sqlframe.base.catalog import Column
from sqlframe.base.dataframe import (
    _BaseDataFrameNaFunctions,
    _BaseDataFrameStatFunctions,
)
from sqlframe.base.group import _BaseGroupedData

from alluvium.result import Result
from alluvium.spark import _sql
from alluvium.spark._mended import Mended


class DataFrame(Mended):
    _na = _BaseDataFrameNaFunctions
    _stat = _BaseDataFrameStatFunctions
    _group_data = _BaseGroupedData

    def toArrow(self, batch_size: int | None = None) -> Any:
        return self._result().to_arrow()

    def toPandas(self) -> Any:
        return self._result().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._result().__arrow_c_stream__(requested_schema)

    def show(self, n: int = 20, truncate: object = None, vertical: bool = False) -> None:
        self._result().show(n)

    def _repr_html_(self) -> str:
        return self._result()._repr_html_()

    def explain(self, extended: object = None, mode: str | None = None) -> None:
        for row in self.session._run(f"EXPLAIN {self._text()}"):
            print(row[-1])

    def createOrReplaceTempView(self, name: str) -> None:
        self.session._define_view("OR REPLACE", name, self._text())

    def createTempView(self, name: str) -> None:
        self.session._define_view("", name, self._text())

    def createGlobalTempView(self, name: str) -> None:
        self.session._run(f"CREATE GLOBAL TEMPORARY VIEW {_sql.name(name)} AS {self._text()}")

    def cache(self, *storage_level: object, **options: object) -> Self:
        """Does nothing, so each action reads the tables again."""
        return self

    persist = unpersist = cache

    def _update_display_name_mapping(self, *columns: Any) -> None:
        """sqlframe would take the backticks around a name for a part of it."""
        super()._update_display_name_mapping(*columns)
        for key, name in self.display_name_mapping.items():
            if len(name) > 2 and name[0] == name[-1] == "`":
                self.display_name_mapping[key] = name[1:-1].replace("``", "`")

    def _text(self) -> str:
        (query,) = self._get_expressions(optimize=False)
        return str(self.session._to_sql(query))

    def _result(self) -> Result:
        result: Result = self.session._run(self._text())
        return result

    @property
    def _typed_columns(self) -> list[Column]:
        columns = self._result().description
        return [Column(name, None, kind, True, False, False) for name, kind, *_ in columns]
