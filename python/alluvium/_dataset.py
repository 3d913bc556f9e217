"""A result as a pyarrow dataset, which is how DuckDB and Polars push columns and filters down."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.dataset
import pyarrow.fs

from alluvium import _native
from alluvium._predicates import quoted

_COMPARISONS = {
    "equal": "=",
    "not_equal": "<>",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


class _Scanner:
    """The method `scanner`, which gives a filter the meaning that its caller has in mind.

    DuckDB spells `x > 5` as pyarrow's `greater` and does not check the rows again, although in its
    SQL NaN is above every number. Unlike other callers, it looks the method up on the class.
    """

    def __get__(self, dataset: Files | None, _: type) -> Callable[..., Any]:
        return Files._scanner_for_sql if dataset is None else dataset._scanner


class Files(pyarrow.dataset.FileSystemDataset):
    """Files that pyarrow reads by itself."""

    scanner = _Scanner()

    def _scanner_for_sql(self, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        return self._scanner(columns, _Condition(filter, self.schema).as_sql_compares(), **options)

    def _scanner(self, *args: Any, **options: Any) -> Any:
        return super().scanner(*args, **options)


class Dataset(Files):
    """Scans through Alluvium, which applies deletion vectors and skips files.

    pyarrow's own C++ never calls `scanner`. It reads `files`, the arguments of the base class, or
    else one file in memory that holds the whole result.
    """

    def __init__(self, query: _native.Query, files: tuple[Any, ...] | None = None) -> None:
        self._query = query
        if files is None:
            ipc, memory = pyarrow.dataset.IpcFileFormat(), pyarrow.fs.PyFileSystem(_Whole(query))
            files = ([ipc.make_fragment("result", memory)], pyarrow.schema(query), ipc, memory)
        self._files = files
        self._filter: Any = None
        super().__init__(*files)

    def filter(self, expression: Any) -> Any:
        # The base class makes the copy, and keeps the filter for pyarrow's C++.
        narrowed = super().filter(expression)
        narrowed._query, narrowed._files = self._query, self._files
        narrowed._filter = expression if self._filter is None else self._filter & expression
        return narrowed

    def _scanner(self, columns: Any = None, filter: Any = None, *args: Any, **options: Any) -> Any:
        both = [one for one in (self._filter, filter) if one is not None]
        filter = both[0] & both[1] if len(both) == 2 else next(iter(both), None)
        try:
            condition = _Condition(filter, self.schema)
        except pyarrow.ArrowNotImplementedError:
            return super()._scanner(columns, filter, *args, **options)
        needed = None
        if isinstance(columns, list) and all(name in self.schema.names for name in columns):
            used = {*columns, *condition.columns}
            needed = [name for name in self.schema.names if name in used]
        rows = self._query.narrow(needed, condition.pushed()).stream()
        reader = pyarrow.RecordBatchReader.from_stream(rows)
        if size := options.get("batch_size"):
            parts = (one.slice(at, size) for one in reader for at in range(0, len(one), size))
            reader = pyarrow.RecordBatchReader.from_batches(reader.schema, parts)
        options = {name: value for name, value in options.items() if value is not None}
        # pyarrow applies the whole filter again, so that only parts of it need to be understood.
        return pyarrow.dataset.Scanner.from_batches(
            reader, columns=columns, filter=filter, **options
        )

    def __reduce__(self) -> tuple[Any, ...]:
        plain = pyarrow.dataset.FileSystemDataset
        if self._filter is None and isinstance(self.format, pyarrow.dataset.ParquetFileFormat):
            return plain, self._files
        return pyarrow.dataset.InMemoryDataset, (self.to_table(),)


class _Whole(pyarrow.fs.FSSpecHandler):
    """A file system of one file, which is computed when it is opened."""

    def __init__(self, query: _native.Query) -> None:
        super().__init__(query)

    def get_type_name(self) -> str:
        return "alluvium"

    def open_input_file(self, path: str) -> Any:
        table, sink = pyarrow.table(self.fs.collect()), pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_file(sink, table.schema) as file:
            file.write(table)
        return pyarrow.BufferReader(sink.getvalue())


class _Condition:
    """The parts of a pyarrow filter that DataFusion's dialect can say with the same meaning."""

    def __init__(self, expression: Any, schema: pyarrow.Schema) -> None:
        self.columns: set[str] = set()
        self._expression = expression
        self._schema = schema
        self._values: list[Any] = []
        self._tree: Any = None
        if expression is not None:
            # pyarrow shows an expression's parts only in its pickled form.
            (file,) = expression.__reduce__()[1]
            self._literals = pyarrow.ipc.open_file(file).get_batch(0)
            self._tree = self._read(iter(_native.pyarrow_steps(file.to_pybytes())))

    def pushed(self) -> tuple[str, list[Any]] | None:
        text = self._tree and self._sql(self._tree, is_negated=False)
        return (text, self._values) if text else None

    def as_sql_compares(self) -> Any:
        """The filter, changed so that NaN is above every number and the two zeros are equal."""
        has_floats = any(_has_floats(self._schema.field(name).type) for name in self.columns)
        return _as_sql_compares(self._tree) if has_floats else self._expression

    def _read(self, steps: Iterator[tuple[str, str]]) -> tuple[Any, ...] | None:
        kind, value = next(steps)
        match kind:
            case "field_ref":
                self.columns.add(value)
                return ("column", value)
            case "nested_field_ref":
                path = [next(steps)[1] for _ in range(int(value))]
                self.columns.add(path[0])
                return ("nested", *path)
            case "literal" | "options":
                return (kind, self._literals.column(int(value))[0])
            case "call":
                return (value, *iter(lambda: self._read(steps), None))
        return None

    def _sql(self, node: tuple[Any, ...], is_negated: bool) -> str | None:
        """A condition that holds wherever `node` does. Under a negation it must be exact."""
        match node:
            case ("and_kleene" | "or_kleene" as name, left, right):
                sides = [self._sql(side, is_negated) for side in (left, right)]
                if None not in sides:
                    return f"({sides[0]} {name.removesuffix('_kleene')} {sides[1]})"
                return (sides[0] or sides[1]) if name == "and_kleene" and not is_negated else None
            case ("invert", inner):
                text = self._sql(inner, is_negated=True)
                return text and f"NOT ({text})"
            case ("is_valid", ("column", name), *_):
                return f"{quoted(name)} IS NOT NULL"
            case ("is_null", ("column", name), *_) if not self._is_float(name):
                return f"{quoted(name)} IS NULL"
            case ("is_in", ("column", name), ("options", options)) if not is_negated:
                markers = [self._marker(name, one) for one in options["value_set"].values]
                if markers and None not in markers:
                    return f"{quoted(name)} IN ({', '.join(map(str, markers))})"
            case (call, ("column", name), ("literal", value)) if call in _COMPARISONS:
                # SQL orders NaN above every number, where pyarrow's comparisons are false.
                if not (is_negated and self._is_float(name)) and (one := self._marker(name, value)):
                    return f"{quoted(name)} {_COMPARISONS[call]} {one}"
        return None

    def _is_float(self, column: str) -> bool:
        return bool(pyarrow.types.is_floating(self._schema.field(column).type))

    def _marker(self, column: str, literal: Any) -> str | None:
        """None unless the column's type holds the value exactly."""
        try:
            own = literal.cast(self._schema.field(column).type)
            if not own.is_valid or not own.cast(literal.type).equals(literal):
                return None
            value = own.as_py()
        except (pyarrow.ArrowException, ValueError, OverflowError):
            return None
        # SQL tells the two zeros apart.
        if isinstance(value, float) and (value == 0 or math.isnan(value)):
            return None
        if isinstance(value, list | dict):
            return None
        self._values.append(value)
        return f"${len(self._values)}"


def _has_floats(type: pyarrow.DataType) -> bool:
    inner = (type.field(at).type for at in range(type.num_fields))
    return pyarrow.types.is_floating(type) or any(map(_has_floats, inner))


def _as_sql_compares(node: Any) -> Any:
    match node:
        case ("column" | "nested", *path):
            return pyarrow.dataset.field(*path)
        case ("literal", value):
            return pyarrow.dataset.scalar(value)
        case ("is_null", inner, *_):
            return _as_sql_compares(inner).is_null()
        case ("is_in", inner, ("options", options)):
            operand, values = _as_sql_compares(inner), options["value_set"].values
            if not _has_floats(values.type):
                return operand.isin(values)
            numbers = values.drop_null().to_pylist()
            found = operand.isin([*numbers, *((0.0, -0.0) if 0 in numbers else ())])
            return found | operand.is_nan() if any(map(math.isnan, numbers)) else found
    call, *arguments = node
    operands = [_as_sql_compares(argument) for argument in arguments]
    result = getattr(pyarrow.compute, call)(*operands)
    match node:
        case ("greater" | "greater_equal", _, ("literal", value)) if _has_floats(value.type):
            return result | operands[0].is_nan()
    return result
