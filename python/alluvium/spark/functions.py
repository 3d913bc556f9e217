"""PySpark's functions."""

from sqlframe.spark.functions import *  # noqa: F403
