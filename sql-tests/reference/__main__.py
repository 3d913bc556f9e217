"""The command line of the Spark reference."""

import sys

from .runner import arguments, run
from .spark import local_spark

options = arguments().parse_args()
with local_spark() as spark:
    succeeded = run(spark, options.paths, options.rewrite)
sys.exit(0 if succeeded else 1)
