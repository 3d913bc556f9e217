//! Internal to Alluvium: Arrow batches to Parquet data files.
