"""Runs the .slt files on Spark with Delta Lake, whose answers Alluvium must match."""
