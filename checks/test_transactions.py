"""Random statements give the same table in one transaction as one by one, and one right version."""

import random
from collections import Counter

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from engines import rows

ROUNDS = 4
SIGNS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}


def statement(chance, name):
    low, step = chance.randrange(40), chance.randrange(2, 6)
    source = f"SELECT id, id % 3 AS part, id % {step} AS n FROM range({low}, {low + step})"
    return chance.choice(
        [
            f"INSERT INTO {name} {source}",
            f"UPDATE {name} SET n = n + 1 WHERE id % {step} = 0",
            f"UPDATE {name} SET n = n - 1, part = id % 2 WHERE id BETWEEN {low} AND {low + 9}",
            f"DELETE FROM {name} WHERE id BETWEEN {low} AND {low + step}",
            f"DELETE FROM {name} WHERE part = {step} AND n > (SELECT avg(n) FROM {name})",
            f"INSERT INTO {name} SELECT id + 7, part, n FROM {name} WHERE id % 9 = {step}",
            f"INSERT INTO {name} REPLACE WHERE part = 1 SELECT * FROM ({source}) WHERE part = 1",
            f"MERGE INTO {name} t USING ({source}) s ON t.id = s.id WHEN MATCHED AND t.n = 0"
            " THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        ]
    )


@pytest.mark.parametrize("vectors", ["true", "false"])
@pytest.mark.parametrize("layout", ["", "PARTITIONED BY (part)"])
def test_a_transaction_is_its_statements(alluvium, table, vectors, layout):
    settings = f"delta.enableDeletionVectors = {vectors}, delta.enableChangeDataFeed = true"
    first = "SELECT id, id % 3 AS part, 0L AS n FROM range(30)"
    create = f"CREATE TABLE {{}} {layout} TBLPROPERTIES ({settings}) AS {first}"
    alluvium.run(create.format(table), create.format("apart"))
    for turn in range(ROUNDS):
        before, version = Counter(rows(table.deltalake_query())), table.version()
        chances = [random.Random(f"{vectors} {layout} {turn}") for _ in range(2)]
        together, apart = (
            [statement(chance, name) for _ in range(5)]
            for chance, name in zip(chances, (table, "apart"), strict=True)
        )
        alluvium.run("BEGIN TRANSACTION", *together, "COMMIT", *apart)
        after = Counter(rows(table.deltalake_query()))
        assert after == Counter(rows(alluvium.query("TABLE apart"))), together
        assert table.version() == version + 1

        feed = pa.table(DeltaTable(table.log.parent).load_cdf(version + 1).read_all())
        for *row, kind in rows(feed.select(["id", "part", "n", "_change_type"])):
            before[tuple(row)] += SIGNS[kind]
        assert before == after, together
