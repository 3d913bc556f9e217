import datetime as dt
from decimal import Decimal

import pandas as pd
import pytest

import alluvium
from alluvium.spark import DeltaTable, Row, SparkSession, Window
from alluvium.spark import functions as F


@pytest.fixture
def spark(tmp_path):
    session = (
        SparkSession.builder.appName("a")
        .config("spark.sql.warehouse.dir", str(tmp_path / "w"))
        .getOrCreate()
    )
    rows = [(1, "Oslo", 10.0), (2, "Oslo", 5.0), (3, "${x} it's", None)]
    session.createDataFrame(rows, "id INT, City STRING, price DOUBLE").write.saveAsTable("orders")
    yield session
    session.stop()


def rows(frame):
    return sorted(map(tuple, frame.collect()), key=str)


def test_dataframe_calls(spark):
    orders = spark.table("orders")
    assert (orders.columns, orders.count()) == (["id", "City", "price"], 3)
    assert orders.dtypes == [("id", "int"), ("City", "string"), ("price", "double")]
    sums = orders.where(F.col("id") < 3).groupBy("City").agg(F.sum("price").alias("Total"))
    assert sums.collect() == [Row(City="Oslo", Total=15.0)]
    ranked = orders.withColumn(
        "n", F.row_number().over(Window.partitionBy("City").orderBy("price"))
    )
    assert rows(ranked.join(sums, "City", "left").select("id", "n", "Total")) == [
        (1, 2, 15.0),
        (2, 1, 15.0),
        (3, 1, None),
    ]
    assert orders.orderBy(F.desc("id")).toPandas()["City"][0] == "${x} it's"
    frame = spark.createDataFrame(pd.DataFrame({"a": [1], "b": ["2"]}), "x INT, y INT")
    assert frame.union(spark.range(1).select("id", F.lit(0).alias("y"))).count() == 2


def test_rows_get_pysparks_types(spark):
    now = dt.datetime(2024, 1, 1, 12)
    row = Row(a=None, At=now, s=Row(x=1), m={"k": 1.5}, d=Decimal("12345678901234567890.12"))
    frame = spark.createDataFrame([row, Row(a=1, At=None, s=None, m=None, d=None)])
    assert frame.first() == row
    assert dict(frame.dtypes)["a"] == "bigint"
    assert spark.createDataFrame([{"a": 1}, {"a": 2, "b": "x"}]).columns == ["a", "b"]
    typed = spark.createDataFrame([(1, {"k": 2})], "a: decimal(10,2), m map<string,int>")
    assert typed.collect() == [Row(a=Decimal("1.00"), m={"k": 2})]
    assert spark.createDataFrame([], "a INT").count() == 0
    for misfit in ([[(1,), (2.5,)], ["a"]], [[(2.5,)], "a INT"], [[(1, 2)], ["a"]]):
        with pytest.raises(alluvium.Error):
            spark.createDataFrame(*misfit)
    thirds = spark.range(1).select((F.lit(1.0) / 3).alias("a"), F.expr("1.0").alias("b"))
    assert thirds.dtypes == [("a", "double"), ("b", "decimal(2,1)")]


def test_calls_that_sqlframe_means_otherwise(spark):
    frame = spark.createDataFrame(
        [(1, "007", float("nan")), (None, None, 2.0)], ["n", "Code", "row_num"]
    )
    assert rows(frame.na.fill(0.5)) == [(0, None, 2.0), (1, "007", 0.5)]
    assert frame.fillna({"code": "?"}).select("Code").collect()[1] == Row(Code="?")
    assert frame.fillna("?").columns == frame.dropDuplicates(["n"]).columns == frame.columns
    assert rows(frame.replace({7: 9, 1: 5}).select("n", "Code")) == [(5, "007"), (None, None)]
    assert (frame.dropna().count(), frame.dropna(thresh=2).count()) == (0, 1)
    assert frame.orderBy(F.desc("n")).orderBy(["n"]).take(1)[0].n is None
    assert rows(frame.selectExpr("n + 1 AS n").subtract(spark.range(3))) == [(None,)]
    assert not hasattr(frame, "rdd")


def test_sql_runs_as_it_is_written(spark):
    spark.sql("CREATE FUNCTION twice(n INT) RETURN n * 2")
    newest = spark.sql("FROM orders |> AGGREGATE twice(max(id)), count(*) AS `A b`;")
    assert spark.sql("INSERT INTO orders VALUES (:id, NULL, 0)", {"id": 4}).first()[0] == 1
    assert (rows(newest), newest.select("`A b`").columns) == ([(8, 4)], ["A b"])
    assert rows(spark.sql("SELECT o.id, p.id FROM orders o JOIN orders p ON o.id = p.id + 3")) == [
        (4, 1)
    ]
    assert [row.id for row in spark.sql("SELECT id FROM orders ORDER BY id DESC").collect()] == [
        4,
        3,
        2,
        1,
    ]
    (row,) = spark.sql("SELECT struct(1 AS A) AS s, map('K', 1) AS m, now() AS t").collect()
    assert (row.s.A, row.m, row.t.tzinfo) == (1, {"K": 1}, None)
    assert abs(row.t - dt.datetime.now()) < dt.timedelta(minutes=1)
    spark.table("orders").createOrReplaceTempView("v")
    spark.sql("SELECT * FROM v WHERE id > 2").createOrReplaceTempView("v")
    assert (
        spark.sql("SELECT * FROM {frame} WHERE id < {n}", frame=spark.table("v"), n=4).count() == 1
    )
    assert spark.sql("SHOW TABLES").where("NOT isTemporary").count() == 1
    assert [(one.name, one.isTemporary) for one in spark.catalog.listTables()] == [
        ("orders", False),
        ("v", True),
    ]


def test_reads_and_writes(spark, tmp_path):
    orders, path = spark.table("orders"), str(tmp_path / "t")
    orders.write.format("delta").partitionBy("City").option("userMetadata", "it's").save(path)
    with pytest.raises(alluvium.ProgrammingError):
        orders.write.save(path)
    wider = orders.where("id = 1").withColumn("new", F.lit(1))
    wider.write.mode("overwrite").options(replaceWhere="City = 'Oslo'", mergeSchema=True).save(path)
    assert rows(spark.read.load(path).select("id", "new")) == [(1, 1), (3, None)]
    assert spark.read.format("delta").option("versionAsOf", 0).load(path).count() == 3
    assert rows(DeltaTable.forPath(spark, path).history().select("userMetadata")) == [
        ("it's",),
        (None,),
    ]
    with pytest.raises(alluvium.NotSupportedError, match="unknown"):
        orders.write.mode("append").option("unknown", 1).save(path)
    orders.write.csv(tmp_path / "csv", header=True)
    orders.write.mode("overwrite").parquet(tmp_path / "parquet")
    assert rows(spark.read.csv(str(tmp_path / "csv"), header=True, inferSchema=True)) == rows(
        orders
    )
    assert rows(spark.read.parquet(str(tmp_path / "parquet"))) == rows(orders)


def test_delta_table(spark):
    table = DeltaTable.forName(spark, "orders")
    news = spark.createDataFrame([(2, "Rome", 1.0), (4, "Bern", 2.0)], ["id", "City", "price"])
    merge = table.alias("t").merge(news.alias("s"), "t.id = s.id")
    merge.whenNotMatchedInsertAll().whenMatchedUpdate(
        set={"price": F.col("t.price") + F.col("s.price")}
    )
    assert merge.whenNotMatchedBySourceDelete("t.price IS NULL").execute().first()[0] == 3
    table.alias("t").merge(news, F.col("t.id") == news["id"]).whenMatchedDelete(
        news["price"] > 1
    ).execute()
    table.update(F.col("id") == 1, {"City": F.lit("x")})
    assert rows(table.toDF()) == [(1, "x", 10.0), (2, "Oslo", 6.0)]
    table.delete(table.toDF().id == 1)
    table.optimize().executeZOrderBy("id")
    table.restoreToVersion(0)
    assert (table.toDF().count(), table.detail().first().format) == (3, "delta")
