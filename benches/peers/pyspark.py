"""Spark with Delta Lake, in local mode on all cores."""

import atexit
import os
from dataclasses import replace

import pyarrow as pa
from pyspark import SparkContext
from pyspark.sql import SparkSession

from reference.spark import LOCAL_ONLY, MEANING, delta_jars

from ..tasks import Append, Job, Load, Query
from . import spark_sql

REHEARSAL_ROWS = 20_000

CORES = str(os.cpu_count())
TUNING = {
    "spark.master": f"local[{CORES}]",
    "spark.driver.memory": "4g",
    "spark.driver.extraClassPath": f"{delta_jars()}/*",
    "spark.sql.shuffle.partitions": CORES,
    "spark.databricks.delta.snapshotPartitions": CORES,
}

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
SPARK = SparkSession.builder.config(map={**MEANING, **LOCAL_ONLY, **TUNING}).getOrCreate()
SPARK.sparkContext.setLogLevel("OFF")


@atexit.register
def _wait_for_java() -> None:
    """A process counts towards the peak memory only if its parent waits for it."""
    assert SparkContext._gateway is not None
    java = SparkContext._gateway.proc
    SPARK.stop()
    java.stdin.close()
    java.wait()


def prepare(job: Job) -> None:
    """Rehearses on a small table, as loading and compiling Spark's code is part of start-up."""
    rehearsal = replace(job, scratch=job.scratch / "rehearsal")
    task = job.task
    folder = task.tables[0] if isinstance(task, Query) else job.target
    folder = task.source if isinstance(task, Load) else folder
    if not isinstance(task, Append):
        rows = SPARK.read.parquet(str(min(folder.glob("*.parquet"))))
        rows.limit(REHEARSAL_ROWS).repartition(4).write.format("delta").save(str(rehearsal.target))
    if isinstance(task, Query):
        SPARK.read.format("delta").load(str(rehearsal.target)).distinct().limit(1).toArrow()
    elif not isinstance(task, Append | Load):
        spark_sql.prepare(SPARK, rehearsal)
        run(rehearsal)
    spark_sql.prepare(SPARK, job)
    assert SPARK._jvm is not None
    SPARK._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()


def run(job: Job) -> pa.Table | None:
    return spark_sql.run(SPARK, job)
