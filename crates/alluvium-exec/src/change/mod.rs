//! The shared tail of DELETE, UPDATE and MERGE.
