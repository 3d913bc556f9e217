"""PySpark's types."""

from sqlframe.base.types import *  # noqa: F403
