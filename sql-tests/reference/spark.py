"""Starts a local Spark with Delta Lake, tuned for many tiny statements."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import SparkSession

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alluvium"
DELETION_VECTORS = "spark.databricks.delta.properties.defaults.enableDeletionVectors"

MEANING = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.sources.default": "delta",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
}

LOCAL_ONLY = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}

# With a few rows per statement, the time goes into planning and compiling code.
CHEAP = {
    "spark.driver.memory": "2g",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "1",
    "spark.ui.retainedJobs": "1",
    "spark.ui.retainedStages": "1",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.delta.logStore.class": "io.delta.storage.LocalLogStore",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}

JVM_OPTIONS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:ReservedCodeCacheSize=256m",
    "-XX:+UseSerialGC",
    "-Xms1g",
    "-Xss16m",
    "-Duser.timezone=UTC",
    f"-Dlog4j2.configurationFile={(HERE / 'log4j2.properties').as_uri()}",
]


def delta_jars() -> Path:
    """The folder of the jars that pom.xml lists, fetched by Maven on first use."""
    pom = HERE / "pom.xml"
    folder = CACHE / "jars" / hashlib.sha256(pom.read_bytes()).hexdigest()[:12]
    complete = folder / "complete"
    if not complete.exists():
        print(f"Fetching Delta Lake's jars into {folder}", file=sys.stderr)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", str(pom), *goal], check=True)
        complete.touch()
    return folder


@contextmanager
def local_spark() -> Iterator[SparkSession]:
    """A Spark session whose warehouse lasts as long as the block."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory(prefix="spark-") as folder:
        places = {
            "spark.sql.warehouse.dir": f"{folder}/warehouse",
            "spark.driver.extraClassPath": f"{delta_jars()}/*",
            "spark.driver.extraJavaOptions": " ".join(JVM_OPTIONS),
        }
        spark = SparkSession.builder.config(
            map={**MEANING, **LOCAL_ONLY, **CHEAP, **places}
        ).getOrCreate()
        spark.sparkContext.setLogLevel("OFF")
        try:
            yield spark
        finally:
            spark.stop()


@contextmanager
def empty_session(spark: SparkSession) -> Iterator[SparkSession]:
    """A session with default settings, whose tables are dropped after the block."""
    session = spark.newSession()
    java_session = session._jsparkSession
    # Delta reads some settings from the thread's active session.
    java_session.setActiveSession(java_session)
    try:
        yield session
    finally:
        java_session.sessionState().catalog().reset()
        assert session._jvm is not None
        session._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
