"""Random joins, subqueries and aggregates give the rows that DuckDB gives without its optimizer.

Spark cannot be the reference here: it refuses many of them.
"""

import json
import os
import subprocess

import duckdb
import pytest

from engines import TIMEOUT_SECONDS, ordered
from queries import TABLES, Queries

QUERIES = 150
LONGEST = 900


@pytest.mark.parametrize("seed", os.environ.get("ALLUVIUM_SEEDS", "1 2").split())
def test_random_queries(alluvium, seed):
    queries, reference = Queries(int(seed)), duckdb.connect()
    reference.execute("SET threads = 1; PRAGMA disable_optimizer")
    for table, layout in zip(TABLES, ["", "PARTITIONED BY (b)", ""], strict=True):
        create = f"CREATE TABLE {table} (a INT, b INT, s STRING)"
        inserts = [queries.insert(table), queries.insert(table)]
        alluvium.run(f"{create} {layout}", *inserts)
        reference.execute(";".join([create, *inserts]))

    expected = {}
    while len(expected) < QUERIES:
        sql = queries.query(queries.random.choice([1, 1, 2]))
        if len(sql) <= LONGEST:
            try:
                expected[sql] = ordered(reference.execute(sql).fetchall())
            except duckdb.NotImplementedException:
                continue

    command = [alluvium.binary, "--warehouse", alluvium.warehouse, "--format", "json"]
    script = ";\n".join(expected)
    run = subprocess.run(
        command, input=script, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    results = run.stdout.splitlines()
    assert run.returncode == 0, f"{list(expected)[len(results)]}\n{run.stderr}"
    found = [ordered([tuple(row.values()) for row in json.loads(line)]) for line in results]
    wrong = [sql for sql, rows in zip(expected, found, strict=True) if rows != expected[sql]]
    assert not wrong, min(wrong, key=len)
