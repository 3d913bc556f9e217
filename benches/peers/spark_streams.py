"""Spark's side of `streaming.py`. It first runs the same stream on a small source, as a warm-up."""

import sys
import time

from pyspark.sql import DataFrame
from pyspark.sql.streaming.readwriter import DataStreamWriter

from ..stream_queries import COLUMNS, DECODED, WINDOWS
from .pyspark import SPARK

MERGE = """MERGE INTO delta.`{}` t USING (
      SELECT e.* FROM (SELECT max_by(struct(*), seq) AS e FROM batch GROUP BY id)) s ON t.id = s.id
    WHEN MATCHED AND s.seq > t.seq AND s.is_deleted THEN DELETE
    WHEN MATCHED AND s.seq > t.seq THEN UPDATE SET *
    WHEN NOT MATCHED AND NOT s.is_deleted THEN INSERT *"""


def _into(target: str, query: str, source: DataFrame) -> DataStreamWriter:
    source.createOrReplaceTempView("source")
    rows = SPARK.sql(query.format(source="source", columns=COLUMNS))
    return rows.writeStream.format("delta").option("path", target)


def _events(source: str, limit: str) -> DataFrame:
    return SPARK.readStream.format("delta").option("maxFilesPerTrigger", limit).load(source)


def kafka(source: str, limit: str, target: str) -> DataStreamWriter:
    address, topic = source.split("/")
    reader = SPARK.readStream.format("kafka").option("kafka.bootstrap.servers", address)
    reader.options(subscribe=topic, startingOffsets="earliest", maxOffsetsPerTrigger=limit)
    return _into(target, DECODED, reader.load())


def windows(source: str, limit: str, target: str) -> DataStreamWriter:
    return _into(target, WINDOWS, _events(source, limit).withWatermark("time", "1 minute"))


def changes(source: str, limit: str, target: str) -> DataStreamWriter:
    """Spark's `AUTO CDC` refuses a Delta target. This does less: it forgets deletes."""
    SPARK.sql(
        f"CREATE TABLE delta.`{target}` TBLPROPERTIES (delta.enableDeletionVectors = true)"
        f" AS SELECT * EXCEPT (is_deleted) FROM delta.`{source}` LIMIT 0"
    )

    def merge(batch: DataFrame, _: int) -> None:
        batch.createOrReplaceTempView("batch")
        batch.sparkSession.sql(MERGE.format(target))

    return _events(source, limit).writeStream.foreachBatch(merge)


def main() -> None:
    name, target, limit, rehearsal, source = sys.argv[1:]
    stream = {"kafka": kafka, "windows": windows, "changes": changes}[name]
    for rows, table in [(rehearsal, f"{target}-rehearsal"), (source, target)]:
        started = time.perf_counter()
        writer = stream(rows, limit, table).trigger(availableNow=True)
        writer.start(checkpointLocation=f"{table}-checkpoint").awaitTermination()
    print(f"Elapsed {time.perf_counter() - started} s", file=sys.stderr)


if __name__ == "__main__":
    main()
