"""Delta's types, as `deltalake.schema` has them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Self

from alluvium import _native
from alluvium._frames import like_arro3
from alluvium.exceptions import Error


class _Exported:
    def __init__(self, field: dict[str, Any], is_large: bool) -> None:
        self._field, self._is_large = field, is_large

    def __arrow_c_schema__(self) -> object:
        return _native.arrow_field(json.dumps(self._field), self._is_large)


class _Node:
    """A type or a field, which is equal to another with the same JSON."""

    _ARROW = "DataType"

    def _json(self) -> Any:
        raise NotImplementedError

    @classmethod
    def _of(cls, value: Any) -> Any:
        return _type_of(value)

    def _as_field(self) -> dict[str, Any]:
        return {"name": "", "type": self._json(), "nullable": True, "metadata": {}}

    def to_json(self) -> str:
        return json.dumps(self._json(), separators=(",", ":"), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> Self:
        found = cls._of(json.loads(text))
        if not isinstance(found, cls):
            raise ValueError(f"{text} is no {cls.__name__}")
        return found

    def to_arrow(self, as_large_types: bool = False) -> Any:
        return like_arro3(self._ARROW, _Exported(self._as_field(), as_large_types))

    @classmethod
    def from_arrow(cls, data_type: Any) -> Self:
        field = json.loads(_native.delta_field(data_type))
        return cls.from_json(json.dumps(field if cls is Field else field["type"]))

    def __arrow_c_schema__(self) -> object:
        return _Exported(self._as_field(), is_large=False).__arrow_c_schema__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Node) and self._json() == other._json()

    def __hash__(self) -> int:
        return hash(json.dumps(self._json(), sort_keys=True))


class PrimitiveType(_Node):
    """A type without parts, by its name in the protocol: `long`, `string`, `decimal(10,2)`."""

    def __init__(self, data_type: str) -> None:
        self.type = data_type.replace(", ", ",")
        try:
            self.__arrow_c_schema__()
        except Error as cause:
            raise ValueError(f"invalid type string: {data_type}") from cause

    def _json(self) -> Any:
        return self.type

    def __repr__(self) -> str:
        return f'PrimitiveType("{self.type}")'


class VariantType(_Node):
    type = "variant"

    def _json(self) -> Any:
        return self.type

    def __repr__(self) -> str:
        return "VariantType()"


class ArrayType(_Node):
    type = "array"

    def __init__(self, element_type: DataType | str, contains_null: bool = True) -> None:
        self.element_type = _type_of(element_type)
        self.contains_null = contains_null

    def _json(self) -> Any:
        element = self.element_type._json()
        return {"type": "array", "elementType": element, "containsNull": self.contains_null}

    def __repr__(self) -> str:
        return f"ArrayType({self.element_type!r}, contains_null={self.contains_null})"


class MapType(_Node):
    type = "map"

    def __init__(
        self, key_type: DataType | str, value_type: DataType | str, value_contains_null: bool = True
    ) -> None:
        self.key_type, self.value_type = _type_of(key_type), _type_of(value_type)
        self.value_contains_null = value_contains_null

    def _json(self) -> Any:
        return {
            "type": "map",
            "keyType": self.key_type._json(),
            "valueType": self.value_type._json(),
            "valueContainsNull": self.value_contains_null,
        }

    def __repr__(self) -> str:
        types = f"{self.key_type!r}, {self.value_type!r}"
        return f"MapType({types}, value_contains_null={self.value_contains_null})"


class Field(_Node):
    _ARROW = "Field"

    def __init__(
        self,
        name: str,
        type: DataType | str,
        nullable: bool = True,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.name, self.type = name, _type_of(type)
        self.nullable, self.metadata = nullable, dict(metadata or {})

    @classmethod
    def _of(cls, value: Any) -> Field:
        return Field(value["name"], value["type"], value["nullable"], value.get("metadata"))

    def _json(self) -> Any:
        return self._as_field()

    def _as_field(self) -> dict[str, Any]:
        own = {"name": self.name, "type": self.type._json()}
        return own | {"nullable": self.nullable, "metadata": self.metadata}

    def __repr__(self) -> str:
        metadata = f", metadata={self.metadata}" if self.metadata else ""
        return f"Field({self.name}, {self.type!r}, nullable={self.nullable}{metadata})"


class StructType(_Node):
    type = "struct"

    def __init__(self, fields: list[Field]) -> None:
        self.fields = list(fields)

    @classmethod
    def _of(cls, value: Any) -> Self:
        return cls([Field._of(field) for field in value["fields"]])

    def _json(self) -> Any:
        return {"type": "struct", "fields": [field._json() for field in self.fields]}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fields})"


class Schema(StructType):
    """The columns of a table."""

    _ARROW = "Schema"

    @property
    def invariants(self) -> list[tuple[str, str]]:
        """Each field's path, with the SQL that must hold for it."""
        return list(_invariants(self, ""))


DataType = PrimitiveType | VariantType | ArrayType | MapType | StructType


def _invariants(struct: StructType, parent: str) -> Iterator[tuple[str, str]]:
    for field in struct.fields:
        if text := field.metadata.get("delta.invariants"):
            yield parent + field.name, json.loads(text)["expression"]["expression"]
        if isinstance(field.type, StructType):
            yield from _invariants(field.type, f"{parent}{field.name}.")


def _type_of(value: Any) -> DataType:
    match value:
        case PrimitiveType() | VariantType() | ArrayType() | MapType() | StructType():
            return value
        case "variant":
            return VariantType()
        case str():
            return PrimitiveType(value)
        case {"type": "array"}:
            return ArrayType(value["elementType"], value["containsNull"])
        case {"type": "map"}:
            return MapType(value["keyType"], value["valueType"], value["valueContainsNull"])
        case {"type": "struct"}:
            return StructType._of(value)
        case {"type": "udt"}:
            return _type_of(value["sqlType"])
    raise ValueError(f"{value!r} is no type of Delta")
