import datetime as dt
import pickle
from decimal import Decimal

import datafusion
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import alluvium
from alluvium import DeltaTable, write_deltalake

NOON = dt.datetime(2024, 6, 1, 12)


def people():
    columns = {
        "kind": pd.Categorical(["a", None]),
        "at": pd.Series([NOON, None], dtype="datetime64[ns]"),
        "zoned": pd.Series([NOON, None], dtype="datetime64[s]").dt.tz_localize("Asia/Tokyo"),
        "large": pd.array([2**62 + 1, None], dtype="Int64"),
        "small": pd.array([200, 1], dtype="uint8"),
        "things": [Decimal("1.5"), None],
    }
    return pd.DataFrame(columns).rename_axis("key")


PEOPLE = [
    ("a", NOON, dt.datetime(2024, 6, 1, 3, tzinfo=dt.UTC), 2**62 + 1, 200, Decimal("1.5"), 0),
    (None, None, None, None, 1, None, 1),
]
SELECT = "SELECT kind, at, zoned, large, small, things, key FROM t ORDER BY key"


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, lambda frame: pl.DataFrame(frame.reset_index())]
)
def test_a_frame_as_people_have_it(db, convert):
    db.register("frame", convert(people())).sql("CREATE TABLE t AS TABLE frame")
    assert db.sql(SELECT).fetchall() == PEOPLE
    assert db.sql(SELECT).to_pandas()["large"][0] == 2**62 + 1
    assert db.sql(SELECT).to_polars().rows() == PEOPLE
    db.register("frame", convert(people()[:0]))
    assert db.sql("INSERT INTO t BY NAME SELECT * FROM frame").rowcount == 0
    with pytest.raises(alluvium.ProgrammingError):
        db.unregister("frame").sql("TABLE frame")


def test_pandas_needs_no_pyarrow(db, monkeypatch):
    for module in ("_frames", "result"):
        monkeypatch.setattr(f"alluvium.{module}.find_spec", lambda name: None)
    assert db.register("t", people()).sql(SELECT).fetchall() == PEOPLE
    assert db.sql("SELECT small FROM t").to_pandas()["small"].tolist() == [200, 1]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([pd.Timestamp("2024-01-01 00:00:00.000000001")]),
        pd.Series([1, "a"], dtype=object),
        pd.Series([2**63], dtype="uint64"),
        pd.Series([dt.time(1)]),
        pd.Series(pd.period_range("2024", periods=1)),
    ],
)
def test_a_value_that_would_change_is_refused_by_its_column(tmp_path, values):
    with pytest.raises(alluvium.Error, match="odd"):
        write_deltalake(tmp_path, pd.DataFrame({"odd": values}))
    assert not DeltaTable.is_deltatable(tmp_path)


def test_the_odd_types_of_polars(db):
    nulls = pl.LazyFrame({"n": [None], "e": pl.Series(["a"], dtype=pl.Enum(["a"]))})
    assert db.register("t", nulls).table("t").fetchall() == [(None, "a")]
    with pytest.raises(alluvium.DataError, match="odd"):
        db.register("t", pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)}))


def test_a_stream_that_fails_commits_nothing(tmp_path):
    rows = pa.record_batch({"n": [1]})

    def batches():
        yield rows
        raise OSError("the line broke")

    write_deltalake(tmp_path, [rows, rows])
    stream = pa.RecordBatchReader.from_batches(rows.schema, batches())
    with pytest.raises(alluvium.Error, match="the line broke"):
        write_deltalake(tmp_path, stream, mode="overwrite")
    assert (DeltaTable(tmp_path).version(), DeltaTable(tmp_path).count()) == (0, 2)


def test_a_frame_is_not_copied(db):
    numbers = pa.array(range(100))
    back = db.register("t", pa.table({"n": numbers})).table("t").to_arrow()["n"].chunk(0)
    assert back.buffers()[1].address == numbers.buffers()[1].address


@pytest.fixture
def table(db, tmp_path):
    """Has deletion vectors and column mapping. Its file with the part 2 is gone."""
    name = f"delta.`{tmp_path / 't'}`"
    db.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ('delta.columnMapping.mode' = 'name') AS"
        " SELECT id, 1 AS part, string(id) AS `a b`,"
        " double(if(id = 3, 'NaN', string(id))) AS x FROM range(6);"
        f"DELETE FROM {name} WHERE id = 1"
    )
    kept = set(DeltaTable(tmp_path / "t").file_uris())
    db.sql(f"INSERT INTO {name} VALUES (100, 2, 'z', 100)")
    (lost,) = set(DeltaTable(tmp_path / "t").file_uris()) - kept
    (tmp_path / lost).unlink()
    return DeltaTable(tmp_path / "t")


def test_other_engines_push_filters_down(db, table):
    for source in (table, db.sql("SELECT * FROM IDENTIFIER(?)", [f"delta.`{table.table_uri}`"])):
        dataset = source.to_pyarrow_dataset()  # noqa: F841
        sql = 'SELECT "a b" FROM dataset WHERE part = 1 AND id < 3 ORDER BY 1'
        assert duckdb.sql(sql).fetchall() == [("0",), ("2",)]
        lazy = source.to_polars_lazy().filter(pl.col("id") < 3).select("a b")
        assert lazy.collect().rows() == [("0",), ("2",)]
        context = datafusion.SessionContext()
        context.register_table("dataset", source)
        assert context.sql(sql).to_pydict() == {"a b": ["0", "2"]}


@pytest.mark.parametrize(
    "condition",
    [
        ~(ds.field("x") > 2),
        ds.field("x") != 2,
        ds.field("x") == -0.0,
        ds.field("id") > 1.5,
        ds.field("id").isin([1, 2, 5]) | ds.field("x").is_nan(),
        ~((ds.field("id") > 2) & (ds.field("id") * 2 > 8)),
        ds.field("x").is_null(nan_is_null=True),
    ],
    ids=str,
)
def test_a_pushed_filter_means_what_pyarrow_means(table, condition):
    table.load_as_version(1)
    dataset = table.to_pyarrow_dataset()
    expected = table.to_pyarrow_table().filter(condition).select(["id"])
    assert dataset.to_table(columns=["id"], filter=condition) == expected
    assert dataset.filter(condition).count_rows() == len(expected)
    assert ds.Scanner.from_dataset(dataset.filter(condition), columns=["id"]).to_table() == expected
    assert pickle.loads(pickle.dumps(dataset.filter(condition))).count_rows() == len(expected)


def test_polars_keeps_its_own_meaning_of_nan(table):
    table.load_as_version(1)
    lazy = table.to_polars_lazy()
    assert lazy.filter(pl.col("x") > 4).collect()["id"].to_list() == [3, 5]
    assert duckdb.sql("SELECT id FROM lazy WHERE x > 4").fetchall() == [(3,), (5,)]
    assert lazy.head(2).filter(pl.col("id") > 0).collect()["id"].to_list() == [2]


@pytest.mark.parametrize("column", ["x", "small", "nested.x"])
@pytest.mark.parametrize(
    "condition",
    [
        "{} > 1",
        "{} >= 2 AND id > 0",
        "{} < 2",
        "{} <> 2",
        "{} = 0",
        "{} > 1 AND name IN ('1', '3', '9')",
        "{} > 'Infinity'",
        "{} = 'NaN'",
        "{} < 'NaN'",
        "{0} > 5 OR {0} IS NULL",
        "{0} > 5 OR {0} < 1",
        "{} IN (0, 2, 'NaN')",
        "{} IN (SELECT unnest([0, 2]::DOUBLE[]))",
        "{} IN (SELECT unnest([0, 2, 'NaN'::DOUBLE]))",
    ],
)
def test_duckdb_keeps_its_own_meaning_of_nan(db, column, condition):
    dataset = db.sql(  # noqa: F841
        "SELECT id, string(id) AS name, x, float(x) AS small, struct(x) AS nested"
        " FROM (SELECT id, double(array('-0.0', '2', 'Infinity', 'NaN', NULL, '0')[int(id)]) AS x"
        " FROM range(6))"
    ).to_pyarrow_dataset()
    duck = duckdb.connect()
    duck.execute("CREATE TABLE copy AS FROM dataset")
    query = f"SELECT id FROM {{}} WHERE {condition.format(column)} ORDER BY id"
    assert duck.sql(query.format("dataset")).fetchall() == duck.sql(query.format("copy")).fetchall()


def test_duckdb_keeps_nan_also_where_pyarrow_reads_the_files(tmp_path):
    alluvium.write_deltalake(tmp_path, pa.table({"id": [1, 2, 3], "x": [1.0, float("nan"), 7.0]}))
    dataset = DeltaTable(tmp_path).to_pyarrow_dataset(as_large_types=True)
    assert duckdb.sql("SELECT id FROM dataset WHERE x > 5 ORDER BY id").fetchall() == [(2,), (3,)]
    assert duckdb.sql("SELECT id FROM dataset WHERE x > 9").fetchall() == [(2,)]
    assert dataset.to_table(filter=ds.field("x") > 5)["id"].to_pylist() == [3]


def test_pyarrow_alone_never_reads_deleted_rows(table):
    with pytest.raises(alluvium.NotSupportedError):
        table.to_pyarrow_dataset(as_large_types=True)
