//! Internal to Alluvium: Spark's meaning of SQL on DataFusion.
