//! Delta's commands on a table's versions and files.

use super::{ColumnDefinition, ColumnPath, SourceExpr, TimeTravel};

#[derive(Debug, Clone, PartialEq)]
pub enum Maintenance {
    Restore(TimeTravel),
    Convert {
        statistics: bool,
        partitioned_by: Option<Vec<ColumnDefinition>>,
    },
    GenerateManifest,
    Vacuum(Vacuum),
    /// `REORG TABLE ... APPLY (PURGE)`
    Purge(Option<SourceExpr>),
    Fsck {
        dry_run: bool,
    },
    Optimize(Optimize),
    /// `ANALYZE TABLE ... COMPUTE DELTA STATISTICS`
    Analyze,
    /// `ALTER TABLE ... TRUNCATE HISTORY`
    TruncateHistory,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Vacuum {
    pub lite: bool,
    pub retain_hours: Option<f64>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Optimize {
    pub full: bool,
    pub predicate: Option<SourceExpr>,
    pub zorder_by: Vec<ColumnPath>,
}
