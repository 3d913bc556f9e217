"""Values of every type, their statistics and their partition folders mean the same to both."""

import pytest

from engines import rows

# Each type with a low and a high value.
PRIMITIVES = {
    "b": ("BOOLEAN", "false", "true"),
    "y": ("TINYINT", "-128", "127"),
    "s": ("SMALLINT", "-32768", "32767"),
    "i": ("INT", "-2147483648", "2147483647"),
    "l": ("BIGINT", "-9223372036854775807", "9007199254740993"),
    "f": ("FLOAT", "-0.1", "'Infinity'"),
    "r": ("DOUBLE", "-1.7e308", "1e-7"),
    "n9": ("DECIMAL(9, 2)", "-9999999.99", "0.01"),
    "n18": ("DECIMAL(18, 0)", "-1", "999999999999999999"),
    "n38": ("DECIMAL(38, 8)", "-0.00000003", "70000000000000000001.00000001"),
    "t": ("STRING", "' a/b=c%20'", "concat(repeat('z', 32), 'é')"),
    "d": ("DATE", "'1582-10-04'", "'9999-12-31'"),
    "p": ("TIMESTAMP", "'1969-12-31 23:59:59.998999'", "'2024-05-06 07:08:09.123999'"),
    "z": ("TIMESTAMP_NTZ", "'1900-01-01 00:00:00.000001'", "'2024-05-06 07:08:09.123999'"),
    "x": ("BINARY", "X'01'", "X'7A7A'"),
}
NESTED = {
    "a": ("ARRAY<ARRAY<DECIMAL(4, 1)>>", "array()", "array(array(1.5, NULL), array(), NULL)"),
    "m": ("MAP<STRING, ARRAY<DATE>>", "map()", "map('k', array(DATE '2024-01-31'), 'n', NULL)"),
    "u": (
        "STRUCT<at: TIMESTAMP, inner: STRUCT<x: BINARY>>",
        "struct(NULL, NULL)",
        "struct(TIMESTAMP '2024-01-31 01:02:03.4', struct(X'00FF'))",
    ),
}


def literals(columns, id):
    """The low values as row 1, the high ones as row 2, and nulls as row 3."""
    casts = (
        f"CAST({(*values, 'NULL')[id - 1]} AS {type}) AS {name}"
        for name, (type, *values) in columns.items()
    )
    return f"SELECT {id} AS id, {', '.join(casts)}"


def all_literals(columns):
    return " UNION ALL ".join(literals(columns, id) for id in (1, 2, 3))


def equals(columns, id):
    return " AND ".join(
        f"{name} = CAST({values[id - 1]} AS {type})" for name, (type, *values) in columns.items()
    )


@pytest.mark.parametrize("partitioned", [False, True], ids=["in-files", "in-partitions"])
def test_every_type(pair, spark, table, partitioned):
    writer, reader = pair
    columns = PRIMITIVES | NESTED
    layout = f"PARTITIONED BY ({', '.join(PRIMITIVES)})" if partitioned else ""
    # Spark refuses to write dates before 1582 until told that no old reader matters.
    spark.run("SET spark.sql.parquet.datetimeRebaseModeInWrite = CORRECTED")
    spark.run("SET spark.sql.parquet.datetimeRebaseModeInRead = CORRECTED")
    writer.run(f"CREATE TABLE {table} {layout} AS {all_literals(columns)}")

    assert rows(reader.query(f"SELECT * FROM {table}")) == rows(spark.query(all_literals(columns)))
    types = f"SELECT {', '.join(f'typeof({name})' for name in columns)} FROM"
    assert rows(reader.query(f"{types} {table} WHERE id = 1")) == rows(
        spark.query(f"{types} ({literals(columns, 1)})")
    )
    for id in (1, 2):
        found = reader.query(f"SELECT id FROM {table} WHERE {equals(PRIMITIVES, id)}")
        assert rows(found) == [(id,)]


def test_nan_is_not_skipped(pair, table):
    writer, reader = pair
    writer.run(
        f"""CREATE TABLE {table} AS SELECT /*+ COALESCE(1) */ id, CAST(x AS DOUBLE) AS x
        FROM VALUES (1, '1.5'), (2, 'NaN'), (3, '2.5') AS v(id, x)"""
    )
    assert rows(reader.query(f"SELECT id FROM {table} WHERE x > 1000")) == [(2,)]


def test_variant(pair, table):
    first, second = pair
    documents = ['{"a":[1,"two",null],"b":{"c":true}}', "12345678901", '"text"', "null"]
    values = ", ".join(f"({id}, '{document}')" for id, document in enumerate(documents))
    first.run(
        f"""CREATE TABLE {table} AS SELECT id, parse_json(text) AS v
        FROM VALUES {values}, (4, NULL) AS t(id, text)"""
    )
    second.run(f"UPDATE {table} SET v = parse_json('[]') WHERE id = 1")
    documents[1] = "[]"
    for engine in pair:
        found = engine.query(f"SELECT id, to_json(v) FROM {table}")
        assert rows(found) == list(enumerate([*documents, None]))
