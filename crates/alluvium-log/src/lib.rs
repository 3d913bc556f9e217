//! Internal to Alluvium: the Delta Lake protocol.
