//! The zone of the times that a table holds without one: some partition values, and the old
//! timestamps of some files.
//!
//! A snapshot is shared by sessions with different zones, so it knows none. The zone is taken from
//! the session when a node is planned, and travels with the node.

use alluvium_log::{FileBatch, TableDescriptor};
use alluvium_spark::Tz;
use arrow::array::ArrayRef;
use datafusion::catalog::Session;
use datafusion::error::Result;

/// The extension of a session's configuration that looks up its present zone.
#[derive(Debug)]
pub struct SessionTimeZone(pub fn(&dyn Session) -> Result<Tz>);

/// UTC in a session that has no [`SessionTimeZone`].
pub fn session_time_zone(session: &dyn Session) -> Result<Tz> {
    match session.config().get_extension::<SessionTimeZone>() {
        Some(lookup) => (lookup.0)(session),
        None => Ok(Tz::UTC),
    }
}

/// Each file's value of the partition column at `index` of the table's schema.
pub fn partition_values(
    files: &FileBatch,
    table: &TableDescriptor,
    index: usize,
    zone: Tz,
) -> Result<ArrayRef> {
    let (field, mode) = (&table.schema().fields[index], table.column_mapping());
    let values = files.partition_values(field, mode, |local| zone.to_instant(local));
    values.map_err(Into::into)
}
