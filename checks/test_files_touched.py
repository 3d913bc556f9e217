"""Commands open and write no more files than they must. Hiding a file proves it unread."""

from contextlib import contextmanager
from urllib.parse import unquote

import pytest

from engines import rows

FILES = 5
ROWS_PER_FILE = 2000


@pytest.fixture
def files(alluvium, table, mode):
    """The data files of a table in key order, each a partition of its own."""
    alluvium.run(
        f"""CREATE TABLE {table} PARTITIONED BY (zone) TBLPROPERTIES ({mode}) AS
        SELECT /*+ COALESCE(1) */ id, 0 AS qty, id DIV {ROWS_PER_FILE} AS zone
        FROM range({FILES * ROWS_PER_FILE})"""
    )
    paths = sorted(table.path / unquote(add["path"]) for add in table.actions("add"))
    assert len(paths) == FILES
    return paths


@contextmanager
def hidden(paths):
    for path in paths:
        path.rename(path.with_suffix(".hidden"))
    yield
    for path in paths:
        path.with_suffix(".hidden").rename(path)


def upsert(table, keys):
    return f"""MERGE INTO {table} t USING (SELECT id, 1 AS qty, 9 AS zone FROM {keys}) s
        ON t.id = s.id WHEN MATCHED THEN UPDATE SET qty = s.qty WHEN NOT MATCHED THEN INSERT *"""


def totals(alluvium, table):
    return rows(alluvium.query(f"SELECT count(*), sum(qty) FROM {table}"))


def test_merge_of_neighbouring_keys_opens_one_file(alluvium, table, files):
    with hidden(files[:2] + files[3:]):
        alluvium.run(upsert(table, "range(4500, 5500)"))
    assert totals(alluvium, table) == [(10_000, 1000)]


def test_merge_of_distant_keys_skips_the_files_between(alluvium, table, files):
    with hidden(files[1:-1]):
        alluvium.run(upsert(table, "VALUES (5L), (9995L), (50000L) AS v(id)"))
    assert totals(alluvium, table) == [(10_001, 3)]


def test_update_opens_only_files_that_may_match(alluvium, table, files):
    with hidden(files[1:]):
        alluvium.run(f"UPDATE {table} SET qty = 1 WHERE id < 10")
    assert totals(alluvium, table) == [(10_000, 10)]


def test_delete_of_whole_partitions_and_files_opens_none(alluvium, table, files):
    with hidden(files):
        for condition in ("zone = 4", f"id < {ROWS_PER_FILE}"):
            deleted = alluvium.query(f"DELETE FROM {table} WHERE {condition}")
            assert rows(deleted) == [(ROWS_PER_FILE,)]
            assert (len(table.actions("remove")), table.actions("add")) == (1, [])
    assert totals(alluvium, table) == [(6000, 0)]


def test_insert_only_merge_rewrites_nothing(alluvium, table, files):
    alluvium.run(
        f"""MERGE INTO {table} t USING range(9990, 10010) s ON t.id = s.id
        WHEN NOT MATCHED THEN INSERT (id, qty) VALUES (s.id, 1)"""
    )
    assert table.actions("remove") == []
    assert totals(alluvium, table) == [(10_010, 10)]


def test_deletion_vectors_share_a_file_and_grow_until_their_file_goes(alluvium, table):
    alluvium.run(
        f"""CREATE TABLE {table} PARTITIONED BY (zone) AS
        SELECT /*+ COALESCE(1) */ id, id DIV 3 AS zone FROM range(9)""",
        f"DELETE FROM {table} WHERE id % 3 = 0",
    )
    vectors = [add["deletionVector"] for add in table.actions("add")]
    assert [vector["cardinality"] for vector in vectors] == [1, 1, 1]
    assert len({vector["pathOrInlineDv"] for vector in vectors}) == 1

    alluvium.run(f"DELETE FROM {table} WHERE id % 9 IN (1, 2, 4)")
    assert [add["deletionVector"]["cardinality"] for add in table.actions("add")] == [2]
    assert len(table.actions("remove")) == 2
    assert rows(table.deltalake_query("SELECT id FROM t")) == [(5,), (7,), (8,)]
