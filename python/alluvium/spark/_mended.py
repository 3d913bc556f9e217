"""The calls of a DataFrame that sqlframe lacks, or gives another meaning than PySpark does."""

from collections.abc import Callable, Mapping
from typing import Any

from sqlframe.base import functions as F
from sqlframe.base.dataframe import BaseDataFrame
from sqlframe.base.window import Window

from alluvium.spark import _sql

_FLOATS = ("float", "double")
_NUMBERS = ("tinyint", "smallint", "int", "bigint", "decimal", *_FLOATS)


def _has_type(value: object, kind: str) -> bool:
    if isinstance(value, bool | str):
        return kind == ("boolean" if isinstance(value, bool) else "string")
    return kind.partition("(")[0] in _NUMBERS


def _listed(names: Any) -> Any:
    return list(names) if isinstance(names, list | tuple) else [names]


def _column(name: str) -> Any:
    return F.col(name if name.isidentifier() else _sql.name(name))


def _present(name: str, kind: str) -> Any:
    """The column, with null for NaN."""
    return F.when(~F.isnan(_column(name)), _column(name)) if kind in _FLOATS else _column(name)


class Mended(BaseDataFrame):
    def __getattr__(self, name: str) -> Any:
        """sqlframe takes any name for a column, even that of a method which it lacks."""
        if name.startswith("_") or name.lower() not in map(str.lower, self.columns):
            raise AttributeError(f"the DataFrame has no column or method {name!r}")
        return super().__getattr__(name)

    @property
    def dtypes(self) -> list[tuple[str, str]]:
        return [(column.name, column.dataType) for column in self._typed_columns]

    def selectExpr(self, *expr: Any) -> Any:
        items = ", ".join(f"{one}\n" for given in expr for one in _listed(given))
        return self.session._query(f"SELECT {items} FROM ({self._text()})")

    def take(self, num: int) -> Any:
        return self.limit(num).collect()

    def subtract(self, other: Any) -> Any:
        return self.session._query(f"({self._text()}) EXCEPT ({other._text()})")

    def orderBy(self, *cols: Any, ascending: Any = None) -> Any:
        """Replaces the order so far, which sqlframe would put first."""
        frame = self.copy()
        if not frame.expression.args.get("limit") and not frame.expression.args.get("offset"):
            frame.expression.set("order", None)
        keys = [one for given in cols for one in _listed(given)]
        return BaseDataFrame.orderBy(frame, *keys, ascending=ascending)

    sort = orderBy

    def dropDuplicates(self, subset: Any = None) -> Any:
        if not subset:
            return self.distinct()
        keys, place = _listed(subset), self.session._random_id
        numbered = self.withColumn(
            place, F.row_number().over(Window.partitionBy(*keys).orderBy(*keys))
        )
        return (
            numbered.where(F.col(place) == 1)
            .select(*map(_column, self.columns))
            .toDF(*self.columns)
        )

    drop_duplicates = dropDuplicates

    def fillna(self, value: Any, subset: Any = None) -> Any:
        """One value fills only the columns of its kind. A dict names its columns."""
        named = (
            {name.lower(): one for name, one in value.items()}
            if isinstance(value, Mapping)
            else None
        )

        def filled(name: str, kind: str) -> Any:
            own = value if named is None else named[name.lower()]
            fits = named is not None or _has_type(own, kind)
            return F.coalesce(_present(name, kind), F.lit(own).cast(kind)) if fits else None

        return self._with_columns(filled, subset if named is None else list(named))

    def replace(self, to_replace: Any, value: Any = None, subset: Any = None) -> Any:
        """Changes only the columns of the values' kind."""
        old = list(to_replace) if isinstance(to_replace, Mapping) else _listed(to_replace)
        new = (
            to_replace.values()
            if isinstance(to_replace, Mapping)
            else value
            if isinstance(value, list | tuple)
            else [value] * len(old)
        )
        pairs = list(zip(old, new, strict=True))

        def replaced(name: str, kind: str) -> Any:
            case = F
            for old, new in pairs:
                if _has_type(old, kind):
                    case = case.when(_column(name) == F.lit(old), F.lit(new).cast(kind))
            return None if case is F else case.otherwise(_column(name))

        return self._with_columns(replaced, subset)

    def dropna(self, how: str = "any", thresh: int | None = None, subset: Any = None) -> Any:
        counts = [_present(*column).isNotNull().cast("int") for column in self._chosen(subset)]
        least = {"any": len(counts), "all": 1}[how] if thresh is None else thresh
        return self.where(sum(counts, F.lit(0)) >= least)

    def _chosen(self, subset: Any) -> list[tuple[str, str]]:
        known = {name.lower(): (name, kind) for name, kind in self.dtypes}
        names = list(known) if subset is None else [name.lower() for name in _listed(subset)]
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"the DataFrame has no column {unknown[0]}")
        return [known[name] for name in names]

    def _with_columns(self, change: Callable[[str, str], Any], subset: Any) -> Any:
        changed = {name: change(name, kind) for name, kind in self._chosen(subset)}
        values = [
            _column(name) if changed.get(name) is None else changed[name] for name in self.columns
        ]
        return self.select(
            *(one.alias(name) for one, name in zip(values, self.columns, strict=True))
        )
