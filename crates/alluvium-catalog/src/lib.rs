//! Internal to Alluvium: table names to locations.
