//! What a transaction's queries have read. A later write may depend on any of those rows.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_exec::scan::{DeltaScan, FILE_ID};
use alluvium_exec::{Source, source_as};
use alluvium_log::Snapshot;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use url::Url;

/// With more different filters than this, a table counts as read in full.
const MAX_FILTERS: usize = 1000;

/// The tables that a transaction has opened, by their real folders.
#[derive(Default)]
pub(crate) struct Reads(pub HashMap<Url, TableReads>);

pub(crate) struct TableReads {
    /// The committed version that the transaction sees.
    pub snapshot: Arc<Snapshot>,
    /// The filter of each scan, or `None` once all rows count as read.
    pub filters: Option<Vec<Expr>>,
}

impl Reads {
    pub fn snapshot(&self, folder: &Url) -> Option<&Arc<Snapshot>> {
        self.0.get(folder).map(|table| &table.snapshot)
    }

    /// Fixes the table at `snapshot`, unless it is fixed already. Returns the one that holds.
    pub fn pin(&mut self, folder: Url, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        let filters = Some(Vec::new());
        let entry = self.0.entry(folder);
        Arc::clone(&entry.or_insert(TableReads { snapshot, filters }).snapshot)
    }

    pub fn note_scans(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                self.0.values_mut().for_each(|table| table.note(scan));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }
}

impl TableReads {
    fn note(&mut self, scan: &TableScan) {
        let id = &self.snapshot.table().metadata().id;
        let is_of_table = <dyn Source>::of(&scan.source)
            .is_some_and(|source| source.table().is_some_and(|own| own.metadata().id == *id));
        // A command that scans its own target records a narrower read itself.
        if !is_of_table || scan.source.schema().column_with_name(FILE_ID).is_some() {
            return;
        }
        let filter = match source_as::<DeltaScan>(&scan.source) {
            // No commit changes an earlier version.
            Some(rows) if rows.snapshot().version() < self.snapshot.version() => return,
            Some(_) => conjunction(scan.filters.iter().cloned().map(unnormalize_col)),
            None => None,
        };
        match (&mut self.filters, filter) {
            (Some(filters), Some(filter)) if filters.contains(&filter) => {}
            (Some(filters), Some(filter)) if filters.len() < MAX_FILTERS => filters.push(filter),
            _ => self.filters = None,
        }
    }
}
