//! What a write needs to know about its table.

use std::num::NonZeroUsize;
use std::sync::Arc;

use alluvium_error::Class;
use alluvium_log::TableDescriptor;
use alluvium_spark::Tz;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::apply_expression_roots;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Clustering;
use crate::NextExpr;

const DEFAULT_TARGET_FILE_SIZE: u64 = 128 << 20;

/// A condition that every new or updated row must meet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RowCheck {
    /// The class of the error that a failing row raises.
    #[serde(with = "class_name")]
    pub class: Class,
    /// Names the condition in that error, as in `CHECK constraint positive (n > 0)`.
    pub description: String,
    /// Evaluated over all columns of the table. A row fails on false and on NULL.
    #[serde(skip, default = "refuse_all")]
    pub predicate: Arc<dyn PhysicalExpr>,
}

/// Stands in until [`WriteSpec::restore_exprs`].
fn refuse_all() -> Arc<dyn PhysicalExpr> {
    lit(false)
}

/// Where rows go, and the rules that they and their files follow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteSpec {
    pub(crate) root: Url,
    pub(crate) table: Arc<TableDescriptor>,
    /// For reading the rows that are moved or completed.
    pub(crate) time_zone: Tz,
    pub(crate) checks: Vec<RowCheck>,
    pub(crate) target_file_size: u64,
    pub(crate) files_per_partition: Option<NonZeroUsize>,
    pub(crate) optimized: bool,
    pub(crate) clustering: Option<Clustering>,
    /// Whether the rows are new to the table, rather than moved within it.
    pub(crate) adds_rows: bool,
}

impl WriteSpec {
    pub fn new(root: Url, table: Arc<TableDescriptor>) -> Self {
        let target_file_size = table.config().target_file_size;
        Self {
            root,
            table,
            time_zone: Tz::UTC,
            checks: Vec::new(),
            target_file_size: target_file_size.unwrap_or(DEFAULT_TARGET_FILE_SIZE),
            files_per_partition: None,
            optimized: false,
            clustering: None,
            adds_rows: true,
        }
    }

    /// Sets the session's zone, in which the table's times without one are read.
    pub fn in_time_zone(self, time_zone: Tz) -> Self {
        Self { time_zone, ..self }
    }

    /// Adds to the conditions on new rows. NOT NULL needs none.
    pub fn with_checks(mut self, checks: Vec<RowCheck>) -> Self {
        self.checks.extend(checks);
        self
    }

    /// Replaces the table's `delta.targetFileSize`.
    pub fn with_target_file_size(mut self, bytes: u64) -> Self {
        self.target_file_size = bytes;
        self
    }

    /// Deals each partition's rows to this many files, as a `REPARTITION` hint asks. A file is
    /// still cut at the target size, and none is empty.
    pub fn with_files_per_partition(mut self, files: usize) -> Self {
        self.files_per_partition = NonZeroUsize::new(files).filter(|_| !self.optimized);
        self
    }

    /// Asks for as few files as the target size allows, whatever the input's parallelism or hint.
    pub fn with_optimized(mut self, optimized: bool) -> Self {
        self.optimized = optimized;
        self.files_per_partition = self.files_per_partition.filter(|_| !optimized);
        self
    }

    /// Orders a rewrite's rows, and those of a large write, by some keys.
    pub fn with_clustering(mut self, clustering: Option<Clustering>) -> Self {
        self.clustering = clustering;
        self
    }

    pub fn is_clustered(&self) -> bool {
        self.clustering.is_some()
    }

    pub fn root(&self) -> &Url {
        &self.root
    }

    pub fn table(&self) -> &Arc<TableDescriptor> {
        &self.table
    }

    /// What serde leaves out.
    pub(crate) fn exprs(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        let checks = self.checks.iter();
        checks.map(|check| Arc::clone(&check.predicate)).collect()
    }

    pub(crate) fn restore_exprs(&mut self, next: NextExpr) -> Result<()> {
        for check in &mut self.checks {
            check.predicate = next(&self.table.arrow_schema())?;
        }
        Ok(())
    }

    pub(crate) fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.checks.iter().map(|check| &check.predicate), f)
    }
}

/// An error's class travels by its name.
mod class_name {
    use alluvium_error::Class;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(class: &Class, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(class.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Class, D::Error> {
        let name = String::deserialize(deserializer)?;
        Class::named(&name)
            .ok_or_else(|| D::Error::custom(format!("no error has the class {name}")))
    }
}
