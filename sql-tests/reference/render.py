"""Prints Spark's values and types exactly as runner/render.rs prints Alluvium's."""

import json
import math
import struct
from contextlib import ExitStack
from datetime import date, timedelta
from decimal import Decimal
from typing import Any
from unittest.mock import patch

from pyspark.sql import DataFrame
from pyspark.sql import types as t

from .slt import Rows

LETTERS = {
    "boolean": "B",
    "tinyint": "Y",
    "smallint": "S",
    "int": "I",
    "bigint": "L",
    "float": "F",
    "double": "R",
    "decimal": "N",
    "string": "T",
    "binary": "X",
    "date": "D",
    "timestamp": "P",
    "timestamp_ntz": "Z",
    "interval": "V",
    "array": "A",
    "map": "M",
    "struct": "U",
    "variant": "J",
}
ESCAPES = {ord("\\"): "\\\\", ord("'"): "\\'", ord("\n"): "\\n", ord("\r"): "\\r", 9: "\\t"}
CONTROLS = {code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)]}
TEMPORAL_TYPES = (
    t.DateType,
    t.TimestampType,
    t.TimestampNTZType,
    t.DayTimeIntervalType,
    t.YearMonthIntervalType,
)
MICROS_PER_DAY = 86_400_000_000
DAYS_PER_400_YEARS = 146_097


def collect(frame: DataFrame) -> Rows:
    """Runs `frame` and prints its rows."""
    with ExitStack() as stack:
        # Keep Spark's integers: Python's dates end at the year 9999 and use the local zone.
        for temporal in TEMPORAL_TYPES:
            stack.enter_context(patch.object(temporal, "fromInternal", lambda _, raw: raw))
        rows = frame.collect()
    fields = frame.schema.fields
    types = [field.dataType for field in fields]
    return Rows(
        letters="".join(map(letter, types)),
        schema=", ".join(f"{field.name}: {type_name(field.dataType)}" for field in fields),
        rows=[" ".join(map(value, row, types)) for row in rows],
    )


def letter(data_type: t.DataType) -> str:
    return LETTERS.get(type_name(data_type).split("<")[0].split("(")[0], "?")


def type_name(data_type: t.DataType) -> str:
    match data_type:
        case t.ArrayType():
            return f"array<{type_name(data_type.elementType)}>"
        case t.MapType():
            return f"map<{type_name(data_type.keyType)},{type_name(data_type.valueType)}>"
        case t.StructType():
            fields = (f"{field.name}:{type_name(field.dataType)}" for field in data_type.fields)
            return f"struct<{','.join(fields)}>"
        case t.StringType() | t.CharType() | t.VarcharType():
            return "string"
        case t.DayTimeIntervalType() | t.YearMonthIntervalType():
            return "interval"
        case _:
            return data_type.simpleString()


def value(item: Any, data_type: t.DataType) -> str:  # noqa: ANN401
    if item is None:
        return "NULL"
    match data_type:
        case t.BooleanType():
            return str(item).lower()
        case t.FloatType():
            return double(shortest_single(item))
        case t.DoubleType():
            return double(item)
        case t.DecimalType():
            return f"{item:.{data_type.scale}f}"
        case t.StringType() | t.CharType() | t.VarcharType():
            return f"'{item.translate(CONTROLS | ESCAPES)}'"
        case t.BinaryType():
            return f"X'{item.hex().upper()}'"
        case t.DateType():
            return day(item)
        case t.TimestampType():
            return f"{moment(item)}Z"
        case t.TimestampNTZType():
            return moment(item)
        case t.YearMonthIntervalType():
            return f"P{item}M"
        case t.DayTimeIntervalType():
            seconds, micros = divmod(abs(item), 1_000_000)
            return f"PT{'-' if item < 0 else ''}{seconds}{fraction(micros)}S"
        case t.ArrayType():
            return f"[{', '.join(value(element, data_type.elementType) for element in item)}]"
        case t.MapType():
            key_type, value_type = data_type.keyType, data_type.valueType
            entries = (f"{value(k, key_type)}: {value(v, value_type)}" for k, v in item.items())
            return f"{{{', '.join(sorted(entries))}}}"
        case t.StructType():
            pairs = zip(data_type.fields, item, strict=True)
            return f"{{{', '.join(f'{f.name}: {value(v, f.dataType)}' for f, v in pairs)}}}"
        case t.VariantType():
            return variant_json(item.toPython())
        case _:
            return str(item)


def variant_json(item: object) -> str:
    """As Spark's own `to_json` writes it. PySpark's `toJson` escapes more, and keeps zeros."""
    if isinstance(item, dict):
        fields = (f"{variant_json(key)}:{variant_json(field)}" for key, field in item.items())
        return f"{{{','.join(fields)}}}"
    if isinstance(item, list):
        return f"[{','.join(map(variant_json, item))}]"
    if isinstance(item, Decimal):
        digits = f"{item:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return json.dumps(item, ensure_ascii=False, default=str)


def shortest_single(number: float) -> float:
    """The number with the fewest digits that rounds to the same 32-bit float."""
    for digits in range(9):
        candidate = float(f"{number:.{digits}e}")
        if struct.pack("f", candidate) == struct.pack("f", number):
            return candidate
    return number


def double(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    digits, _, exponent = repr(number).partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


def day(days: int) -> str:
    cycles, rest = divmod(days, DAYS_PER_400_YEARS)
    shifted = date(1970, 1, 1) + timedelta(days=rest)
    return f"{shifted.year + 400 * cycles:04}-{shifted:%m-%d}"


def moment(micros_since_epoch: int) -> str:
    days, rest = divmod(micros_since_epoch, MICROS_PER_DAY)
    seconds, micros = divmod(rest, 1_000_000)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{day(days)}T{clock}{fraction(micros)}"


def fraction(micros: int) -> str:
    return f".{micros:06}".rstrip("0") if micros else ""
