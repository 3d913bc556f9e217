//! What a write needs to know about its table.

use std::num::NonZeroUsize;
use std::sync::Arc;

use alluvium_log::TableDescriptor;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::apply_expression_roots;
use url::Url;

use crate::layout::Clustering;

const DEFAULT_TARGET_FILE_SIZE: u64 = 128 << 20;

/// A condition that every new or updated row must meet.
#[derive(Debug, Clone)]
pub struct RowCheck {
    /// The class of the error that a failing row raises.
    pub class: &'static str,
    /// Names the condition in that error, as in `CHECK constraint positive (n > 0)`.
    pub description: String,
    /// Evaluated over all columns of the table. A row fails on false and on NULL.
    pub predicate: Arc<dyn PhysicalExpr>,
}

/// Where rows go, and the rules that they and their files follow.
#[derive(Debug, Clone)]
pub struct WriteSpec {
    pub(crate) root: Url,
    pub(crate) table: Arc<TableDescriptor>,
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
            checks: Vec::new(),
            target_file_size: target_file_size.unwrap_or(DEFAULT_TARGET_FILE_SIZE),
            files_per_partition: None,
            optimized: false,
            clustering: None,
            adds_rows: true,
        }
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

    pub(crate) fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.checks.iter().map(|check| &check.predicate), f)
    }
}
