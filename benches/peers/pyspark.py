"""Spark with Delta Lake, in local mode on all cores."""

import atexit
import os
from dataclasses import replace

from pyspark import SparkContext
from pyspark.sql import SparkSession

from reference.spark import LOCAL_ONLY, MEANING, delta_jars

from .. import statements
from ..tasks import Job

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
    first_file = str(min(job.target.glob("*.parquet")))
    rows = SPARK.read.parquet(first_file).limit(REHEARSAL_ROWS).repartition(4)
    rows.write.format("delta").save(str(rehearsal.target))
    _run_preparation(rehearsal)
    run(rehearsal)
    _run_preparation(job)
    assert SPARK._jvm is not None
    SPARK._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()


def _run_preparation(job: Job) -> None:
    for sql in [*statements.settings(job.file_bytes), *statements.preparation(job.task, job)]:
        SPARK.sql(sql)


def run(job: Job) -> None:
    SPARK.sql(statements.timed(job.task, job)).collect()
