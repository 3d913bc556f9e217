"""A model of a small table, which gives the SQL of each change and predicts its effects."""

from dataclasses import dataclass, field
from typing import NamedTuple

from engines import Table

COLUMNS = "id INT NOT NULL, zone STRING, spot STRUCT<qty: INT, label: STRING>"
ZONES = ["a:b c", "100%", None]


class Row(NamedTuple):
    id: int
    zone: str | None
    qty: int

    def sql(self) -> str:
        zone = "CAST(NULL AS STRING)" if self.zone is None else f"'{self.zone}'"
        return f"({self.id}, {zone}, named_struct('qty', {self.qty}, 'label', 'x'))"


@dataclass
class Ledger:
    """Each method stands for one commit, after the one that creates the table."""

    table: Table
    version: int = 0
    next_id: int = 0
    rows: dict[int, Row] = field(default_factory=dict)
    written_in: dict[int, int] = field(default_factory=dict)
    changes: list[tuple[int, str, int, str | None, int]] = field(default_factory=list)

    def round(self) -> list[str]:
        """One statement of each kind. They change both new rows and those of earlier rounds."""
        return [self.insert(), self.delete(), self.update(), self.merge()]

    def insert(self) -> str:
        self.version += 1
        new = [self._insert_row() for _ in range(12)]
        return f"INSERT INTO {self.table} VALUES {', '.join(row.sql() for row in new)}"

    def delete(self) -> str:
        self.version += 1
        doomed = self._first_and_last()
        for row in doomed:
            self._delete_row(row)
        return f"DELETE FROM {self.table} WHERE id IN ({doomed[0].id}, {doomed[1].id})"

    def update(self) -> str:
        self.version += 1
        for row in [row for row in self.rows.values() if row.id % 5 == 2]:
            self._update_row(row, row._replace(qty=row.qty + 100))
        return f"UPDATE {self.table} SET spot.qty = spot.qty + 100 WHERE id % 5 = 2"

    def merge(self) -> str:
        self.version += 1
        old, doomed = self._first_and_last()
        moved = old._replace(zone=f"moved {self.version}")
        self._update_row(old, moved)
        self._delete_row(doomed)
        source = ", ".join(row.sql() for row in (moved, doomed, self._insert_row()))
        return f"""MERGE INTO {self.table} t
            USING (SELECT * FROM VALUES {source} AS v(id, zone, spot)) s ON t.id = s.id
            WHEN MATCHED AND s.id = {doomed.id} THEN DELETE
            WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *"""

    def _first_and_last(self) -> tuple[Row, Row]:
        return self.rows[min(self.rows)], self.rows[max(self.rows)]

    def _insert_row(self) -> Row:
        row = Row(self.next_id, ZONES[self.next_id % len(ZONES)], self.next_id)
        self.next_id += 1
        self._write(row, "insert")
        return row

    def _update_row(self, old: Row, new: Row) -> None:
        self.changes.append((self.version, "update_preimage", *old))
        self._write(new, "update_postimage")

    def _delete_row(self, row: Row) -> None:
        self.changes.append((self.version, "delete", *row))
        del self.rows[row.id], self.written_in[row.id]

    def _write(self, row: Row, change: str) -> None:
        self.changes.append((self.version, change, *row))
        self.rows[row.id] = row
        self.written_in[row.id] = self.version
