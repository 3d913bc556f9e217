"""deltalake reads what Alluvium writes, and the other way round."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from engines import ordered, rows


def assert_same(actual, expected):
    assert actual.column_names == expected.column_names
    order = [(name, "ascending") for name in ("customer_id", "invoice_no")]
    assert actual.cast(expected.schema).sort_by(order).equals(expected.sort_by(order))


def replaced(invoices, name, where, value):
    column = pc.if_else(where, value, invoices[name]).cast(invoices[name].type)
    return invoices.set_column(invoices.schema.get_field_index(name), name, column)


def test_every_version_of_the_invoices(alluvium, table, invoices, mode):
    loaded = pq.read_table(sorted(invoices.glob("*.parquet")))
    assert loaded.num_rows == 99_457
    updated = replaced(loaded, "price", pc.equal(loaded["quantity"], 5), pc.add(loaded["price"], 1))
    remaining = updated.filter((pc.field("age") >= 25) & (pc.field("category") != "Books"))
    source = pq.read_table(invoices / "invoices_1_100.parquet")
    source = replaced(source, "payment_method", True, "Voucher")
    untouched = remaining.filter(~pc.field("customer_id").isin(source["customer_id"]))
    merged = pa.concat_tables([untouched, source])
    matches = remaining.num_rows - untouched.num_rows
    assert 0 < matches < source.num_rows

    alluvium.run(
        f"""CREATE TABLE invoices PARTITIONED BY (category) LOCATION '{table.path}'
        TBLPROPERTIES ({mode}, 'delta.checkpointInterval' = '2')
        AS SELECT * FROM parquet.`{invoices}`"""
    )
    update = alluvium.query("UPDATE invoices SET price = price + 1 WHERE quantity = 5")
    delete = alluvium.query("DELETE FROM invoices WHERE age < 25 OR category = 'Books'")
    merge = alluvium.query(
        f"""MERGE INTO invoices t
        USING (SELECT * EXCEPT (payment_method), 'Voucher' AS payment_method
               FROM parquet.`{invoices}/invoices_1_100.parquet`) s
        ON t.customer_id = s.customer_id
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
    )

    assert rows(update) == [(loaded.filter(pc.field("quantity") == 5).num_rows,)]
    assert rows(delete) == [(updated.num_rows - remaining.num_rows,)]
    assert rows(merge) == [(100, matches, 0, 100 - matches)]
    history = alluvium.query("DESCRIBE HISTORY invoices")["operation"].to_pylist()
    assert history == ["MERGE", "DELETE", "UPDATE", "CREATE TABLE AS SELECT"]
    assert [commit["operation"] for commit in DeltaTable(table.path).history()] == history
    for version, expected in enumerate([loaded, updated, remaining, merged]):
        assert_same(alluvium.query(f"SELECT * FROM invoices VERSION AS OF {version}"), expected)
        assert_same(table.deltalake_query(version=version), expected)


def test_alluvium_goes_on_with_a_table_from_deltalake(alluvium, table):
    def batch(*ids):
        return pa.table(
            {
                "id": pa.array(ids, pa.int64()),
                "site": ["a b/c" if id % 2 else None for id in ids],
                "price": pa.array([Decimal(id) / 4 for id in ids], pa.decimal128(9, 2)),
                "day": [date(2024, 1, id) for id in ids],
                "at": [datetime(2024, 1, 1, 0, 0, 0, id, UTC) for id in ids],
                "tags": [[str(id), None] for id in ids],
            }
        )

    write_deltalake(table.path, batch(1, 2, 3), partition_by=["site"])
    DeltaTable(table.path).delete("id = 1")
    DeltaTable(table.path).create_checkpoint()
    write_deltalake(table.path, batch(4), mode="append")
    assert rows(alluvium.query(f"SELECT * FROM {table}")) == rows(batch(2, 3, 4))

    protocol = DeltaTable(table.path).protocol()
    alluvium.run(
        f"""INSERT INTO {table} VALUES (5, 'a b/c', 1.25, DATE '2024-01-05',
        TIMESTAMP '2024-01-01 00:00:00.000005', array('5', NULL))""",
        f"DELETE FROM {table} WHERE id = 2",
    )
    assert DeltaTable(table.path).protocol() == protocol
    write_deltalake(table.path, batch(6), mode="append")

    assert rows(table.deltalake_query()) == rows(batch(3, 4, 5, 6))
    assert rows(alluvium.query(f"SELECT * FROM {table}")) == rows(batch(3, 4, 5, 6))
    assert rows(table.deltalake_query("SELECT id FROM t WHERE price = 1.25")) == [(5,)]


def test_deltalake_reads_the_change_feed(alluvium, table, mode):
    alluvium.run(
        f"""CREATE TABLE {table} TBLPROPERTIES ({mode}, 'delta.enableChangeDataFeed' = 'true')
        AS SELECT id FROM range(3)""",
        f"UPDATE {table} SET id = 10 WHERE id = 1",
        f"MERGE INTO {table} t USING range(2, 4) s ON t.id = s.id"
        " WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *",
    )
    feed = pa.table(DeltaTable(table.path).load_cdf(starting_version=1).read_all())
    assert rows(feed.select(["_commit_version", "_change_type", "id"])) == ordered(
        [(1, "update_preimage", 1), (1, "update_postimage", 10), (2, "delete", 2), (2, "insert", 3)]
    )
