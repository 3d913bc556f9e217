"""Random queries that mean the same in Spark's SQL and in DuckDB's."""

from collections.abc import Callable
from random import Random

TABLES = ["t", "u", "v"]
JOINS = ["", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"]
SET_OPERATORS = ["UNION", "UNION ALL", "EXCEPT", "INTERSECT", "EXCEPT ALL", "INTERSECT ALL"]
COMPARISONS = ["=", "=", "=", "<", ">=", "<>", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
FIRST_THREE = " ORDER BY 1 NULLS FIRST, 2 DESC NULLS LAST, 3 NULLS FIRST LIMIT 3"


class Queries:
    """Every table and query has the columns `a INT, b INT, s STRING`, with many nulls and ties.

    `scope` is the aliases that an expression may read, and `depth` how far it may still nest.
    """

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.aliases = 0

    def pick(self, *texts: str) -> str:
        return self.random.choice(texts)

    def one_of(self, *forms: tuple[int, Callable[[], str]]) -> str:
        weights, builders = zip(*forms, strict=True)
        return str(self.random.choices(builders, weights)[0]())

    def alias(self) -> str:
        self.aliases += 1
        return f"r{self.aliases}"

    def value(self) -> str:
        return self.pick("NULL", "0", "1", "1", "2", "3", "4")

    def insert(self, table: str) -> str:
        strings = ("NULL", "'x'", "'y'")
        rows = (f"({self.value()}, {self.value()}, {self.pick(*strings)})" for _ in range(4))
        return f"INSERT INTO {table} VALUES {', '.join(rows)}"

    def column(self, scope: list[str]) -> str:
        return f"{self.pick(*scope)}.{self.pick('a', 'b')}"

    def number(self, scope: list[str], depth: int = 0) -> str:
        def part() -> str:
            return self.number(scope, depth - 1)

        def summary() -> str:
            inner, source = self.subquery(scope, depth)
            calls = [
                "count(*)",
                "sum({}.a)",
                "max({}.b)",
                "count({}.a) + 1",
                "count(DISTINCT {}.a)",
            ]
            return f"(SELECT {self.pick(*calls).format(inner)} {source})"

        nests = depth > 0
        return self.one_of(
            (8, lambda: self.column(scope)),
            (2, lambda: self.pick(*"01234")),
            (2 * nests, lambda: f"({part()} {self.pick(*'+-*')} {part()})"),
            (3 * nests, lambda: f"{self.pick('coalesce', 'nullif')}({part()}, {part()})"),
            (2 * nests, lambda: f"CASE WHEN {self.condition(scope, depth - 1)} THEN {part()} END"),
            (3 * nests, summary),
        )

    def subquery(self, scope: list[str], depth: int) -> tuple[str, str]:
        """An alias, and the FROM and WHERE of a subquery that is mostly correlated."""
        inner = self.alias()
        outer = scope[-1:] if self.random.random() < 0.7 else []
        condition = self.condition([inner, inner, *outer], depth - 1)
        return inner, f"FROM {self.relation(depth - 1)} {inner} WHERE {condition}"

    def comparison(self, scope: list[str]) -> str:
        column, maybe_not = self.column(scope), self.pick("", "NOT")
        length = self.random.choice([1, 2, 4, 5])
        items = (self.pick(self.value(), self.value(), self.number(scope)) for _ in range(length))
        return self.one_of(
            (11, lambda: f"{column} {self.pick(*COMPARISONS)} {self.number(scope)}"),
            (2, lambda: f"{column} IS {maybe_not} NULL"),
            (1, lambda: f"{self.pick(*scope)}.s {self.pick('=', '<>', 'LIKE')} 'x'"),
            (1, lambda: f"{column} {maybe_not} BETWEEN {self.number(scope)} AND 3"),
            (5, lambda: f"{column} {maybe_not} IN ({', '.join(items)})"),
        )

    def condition(self, scope: list[str], depth: int, subqueries: bool = True) -> str:
        def part() -> str:
            return f"({self.condition(scope, depth - 1, subqueries)})"

        def membership() -> str:
            inner, source = self.subquery(scope, depth)
            maybe_not = self.pick("", "NOT")
            return self.pick(
                f"{maybe_not} EXISTS (SELECT 1 {source})",
                f"{self.number(scope)} {maybe_not} IN (SELECT {self.column([inner])} {source})",
            )

        nests = depth > 0
        return self.one_of(
            (6, lambda: self.comparison(scope)),
            (8 * nests, lambda: f"{part()} {self.pick('AND', 'OR')} {part()}"),
            (2 * nests, lambda: f"NOT {part()}"),
            (nests, lambda: f"{part()} IS {self.pick('NULL', 'NOT TRUE', 'FALSE')}"),
            (2 * nests * subqueries, lambda: f"{self.column(scope)} < {self.number(scope, depth)}"),
            (5 * nests * subqueries, membership),
        )

    def relation(self, depth: int) -> str:
        is_table = depth <= 0 or self.random.random() < 0.6
        return self.pick(*TABLES) if is_table else f"({self.query(depth - 1)})"

    def source(self, depth: int) -> tuple[list[str], str]:
        """The aliases in scope, and FROM with its joins and WHERE."""
        scope = [self.alias()]
        text = f"FROM {self.relation(depth)} {scope[0]}"
        for _ in range(self.random.choice([0, 0, 1, 1, 2])):
            right, kind = self.alias(), self.pick(*JOINS)
            more = self.pick("", f" AND ({self.condition([*scope, right], 1, subqueries=False)})")
            on = f"{self.column(scope)} = {self.column([right])}{more}"
            text += f" {kind} JOIN {self.relation(depth - 1)} {right} ON {on}"
            if kind not in ("SEMI", "ANTI"):
                scope.append(right)
        if self.random.random() < 0.7:
            text += f" WHERE {self.condition(scope, depth + 1)}"
        return scope, text

    def query(self, depth: int) -> str:
        if depth > 0 and self.random.random() < 0.12:
            left, right = self.query(depth - 1), self.query(depth - 1)
            return f"({left}) {self.pick(*SET_OPERATORS)} ({right})"
        scope, source = self.source(depth)
        r = self.pick(*scope)
        total = self.pick("count(*)", f"sum({self.number(scope, 1)})", f"count(DISTINCT {r}.b)")
        totals = f"{total} AS b, max({r}.s) AS s {source}"
        window = f"OVER (PARTITION BY {r}.s ORDER BY {self.column(scope)} NULLS FIRST)"
        ranked = f"{self.pick('rank()', 'count(*)', f'sum({r}.a)')} {window}"
        value = self.pick(self.number(scope, 1), self.condition(scope, depth))
        row = f"{self.number(scope, depth)} AS a, CAST({value} AS INT) AS b, {r}.s AS s {source}"
        return "SELECT " + self.one_of(
            (2, lambda: f"{r}.a AS a, {totals} GROUP BY 1 {self.pick('', 'HAVING count(*) > 1')}"),
            (1, lambda: f"min({r}.a) AS a, {totals}"),
            (1, lambda: f"{r}.a AS a, {ranked} AS b, {r}.s AS s {source}"),
            (6, lambda: f"{self.pick('', '', 'DISTINCT')} {row}{self.pick('', '', FIRST_THREE)}"),
        )
