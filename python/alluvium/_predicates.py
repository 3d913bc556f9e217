"""`deltalake`'s filters of tuples, as predicates in DataFusion's dialect."""

from typing import Any

#: Text, or text and the values of its `$1`, `$2` and so on.
Expression = str | tuple[str, list[Any]]
#: Conditions that must all hold, or lists of them, of which one must.
Filters = list[tuple[str, str, Any]] | list[list[tuple[str, str, Any]]]

_COMPARISONS = ("=", "==", "!=", "<", "<=", ">", ">=")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def predicate(filters: str | Filters | None, empty_is_null: bool = False) -> Expression | None:
    """The log spells a null partition value as an empty string, and so may a filter on files."""
    if isinstance(filters, str) or not filters:
        return filters if isinstance(filters, str) else None
    values: list[Any] = []

    def marker(value: object) -> str:
        values.append(value)
        return f"${len(values)}"

    def is_null(value: object) -> bool:
        return value is None or (empty_is_null and value == "")

    def condition(column: str, operator: str, value: Any) -> str:
        name = quoted(column)
        if operator in ("in", "not in"):
            markers = ", ".join(marker(one) for one in value if not is_null(one))
            parts = [f"{name} IN ({markers})" if markers else "false"]
            parts += [f"{name} IS NULL" for one in value if is_null(one)][:1]
            return f"{'NOT ' if operator == 'not in' else ''}({' OR '.join(parts)})"
        if operator not in _COMPARISONS:
            raise ValueError(f"a filter's operator is in, not in, or one of {_COMPARISONS}")
        if is_null(value) and operator in ("=", "==", "!="):
            return f"{name} IS {'NOT ' if operator == '!=' else ''}NULL"
        return f"{name} {operator.replace('==', '=')} {marker(value)}"

    choices: Any = [filters] if isinstance(filters[0][0], str) else filters
    texts = [" AND ".join(condition(*one) for one in choice) for choice in choices]
    return (texts[0] if len(texts) == 1 else f"({') OR ('.join(texts)})"), values
