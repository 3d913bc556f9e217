//! Reading the rows of a Delta table.
