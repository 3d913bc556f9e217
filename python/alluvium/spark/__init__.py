"""PySpark's DataFrame calls, through `sqlframe`. Install it by the extra `spark`."""

from sqlframe.base.column import Column
from sqlframe.base.types import Row
from sqlframe.base.window import Window, WindowSpec

from alluvium.spark import functions, types
from alluvium.spark.dataframe import DataFrame
from alluvium.spark.delta import DeltaTable
from alluvium.spark.session import SparkSession

__all__ = [
    "Column",
    "DataFrame",
    "DeltaTable",
    "Row",
    "SparkSession",
    "Window",
    "WindowSpec",
    "functions",
    "types",
]
