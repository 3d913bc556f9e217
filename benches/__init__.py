"""Benchmarks of Alluvium beside other engines, with every answer checked."""
