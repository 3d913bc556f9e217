"""What Spark and Sail share: a job in Spark's SQL."""

import pyarrow as pa
from pyspark.sql import SparkSession

from .. import statements
from ..tasks import Append, Job, Load, Merge, Query


def prepare(spark: SparkSession, job: Job) -> None:
    if isinstance(job.task, Append):
        location = statements.string(job.target)
        spark.sql(f"{statements.create_events('events')} USING delta LOCATION {location}").collect()
    elif not isinstance(job.task, Query):
        for sql in [*statements.settings(job.file_bytes), *statements.preparation(job.task, job)]:
            spark.sql(sql).collect()


def run(spark: SparkSession, job: Job) -> pa.Table | None:
    match job.task:
        case Query(sql, tables):
            for table in tables:
                spark.read.format("delta").load(str(table)).createOrReplaceTempView(table.name)
            return spark.sql(sql).toArrow()
        case Load(source):
            spark.read.parquet(str(source)).write.format("delta").save(str(job.target))
        case Merge(_, source):
            spark.read.parquet(str(source)).createOrReplaceTempView("source")
            spark.sql(statements.merge(statements.path("delta", job.target), "source")).collect()
        case Append(commits):
            for id in range(commits):
                spark.sql(statements.insert("events", id)).collect()
        case task:
            spark.sql(statements.timed(task, job)).collect()
    return None
