"""Sail, as a Spark Connect server inside this process."""

import os
from functools import partial

from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

from . import spark_sql

os.environ["RUST_LOG"] = "off"
SERVER = SparkConnectServer("127.0.0.1", 0)
SERVER.start()
assert SERVER.listening_address
SPARK = SparkSession.builder.remote("sc://{}:{}".format(*SERVER.listening_address)).getOrCreate()
# Start-up is left out of the time, and part of it waits for the first query.
SPARK.sql("SELECT 1").toArrow()

prepare = partial(spark_sql.prepare, SPARK)
run = partial(spark_sql.run, SPARK)
