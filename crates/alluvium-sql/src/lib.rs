//! Internal to Alluvium: SQL text to statements.
