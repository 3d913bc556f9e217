"""`DeltaTable.merge`."""

from collections.abc import Callable
from typing import Any, Self

Clause = dict[str, Any]


class TableMerger:
    """Gathers the clauses of a merge. For each row, the first whose `predicate` holds applies."""

    def __init__(self, run: Callable[[list[Clause]], dict[str, Any]]) -> None:
        self._run = run
        self._clauses: list[Clause] = []

    def when_matched_update(self, updates: dict[str, str], predicate: str | None = None) -> Self:
        return self._add("matched", predicate, updates)

    def when_matched_update_all(
        self, predicate: str | None = None, except_cols: list[str] | None = None
    ) -> Self:
        """Sets each column that the source has too."""
        return self._add("matched", predicate, excepted=except_cols)

    def when_matched_delete(self, predicate: str | None = None) -> Self:
        return self._add("matched", predicate, deletes=True)

    def when_not_matched_insert(
        self, updates: dict[str, str], predicate: str | None = None
    ) -> Self:
        return self._add("not_matched", predicate, updates)

    def when_not_matched_insert_all(
        self, predicate: str | None = None, except_cols: list[str] | None = None
    ) -> Self:
        """Sets each column that the source has too."""
        return self._add("not_matched", predicate, excepted=except_cols)

    def when_not_matched_by_source_update(
        self, updates: dict[str, str], predicate: str | None = None
    ) -> Self:
        return self._add("not_matched_by_source", predicate, updates)

    def when_not_matched_by_source_delete(self, predicate: str | None = None) -> Self:
        return self._add("not_matched_by_source", predicate, deletes=True)

    def execute(self) -> dict[str, Any]:
        """Commits the merge, and returns its metrics."""
        return self._run(self._clauses)

    def _add(
        self,
        when: str,
        predicate: str | None,
        updates: dict[str, str] | None = None,
        excepted: list[str] | None = None,
        deletes: bool = False,
    ) -> Self:
        self._clauses.append(
            {
                "when": when,
                "predicate": predicate,
                "updates": None if updates is None else list(updates.items()),
                "excepted": excepted or [],
                "deletes": deletes,
            }
        )
        return self
