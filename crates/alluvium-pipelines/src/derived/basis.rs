//! What a materialized view's query reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::table::column_index;
use alluvium_exec::scan::{DeltaScan, METADATA_COLUMN};
use alluvium_exec::source_as;
use alluvium_log::Snapshot;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::derivation::Basis;
use super::digest;

/// The Delta snapshots that a query scans, and whether they alone determine its result.
pub(super) struct Sources {
    pub scans: Vec<Arc<Snapshot>>,
    pub is_repeatable: bool,
}

impl Sources {
    pub fn of(context: &Context, query: &LogicalPlan) -> Result<Self> {
        let (latest, mut sources) = (
            context.snapshots(),
            Self {
                scans: Vec::new(),
                is_repeatable: true,
            },
        );
        query.apply_with_subqueries(|node| {
            sources.is_repeatable &= !node.expressions().iter().any(Expr::is_volatile);
            if let LogicalPlan::TableScan(scan) = node {
                // A `DeltaScan` may also read plain files or an old version by time travel. Only a
                // scan of the table's latest snapshot can be tracked.
                let newest = source_as::<DeltaScan>(&scan.source)
                    .map(|scan| Arc::clone(scan.snapshot()))
                    .filter(|read| latest.values().any(|latest| Arc::ptr_eq(latest, read)));
                sources.is_repeatable &= newest.is_some();
                sources.scans.extend(newest);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(sources)
    }

    /// Whether `query` reads `_metadata`, which the changes of a table lack.
    pub fn use_metadata(&self, context: &Context, query: &LogicalPlan) -> Result<bool> {
        let is_hidden =
            |source: &Arc<Snapshot>| column_index(source.table(), METADATA_COLUMN).is_none();
        Ok(self.scans.iter().any(is_hidden) && reads_metadata(&context.state.optimize(query)?)?)
    }

    pub fn basis(&self, context: &Context, query: &LogicalPlan) -> Result<Basis> {
        let versions = self.scans.iter().map(|read| {
            (
                read.location().url().to_string(),
                (read.table().metadata().id.clone(), read.version()),
            )
        });
        let meaning = || digest::of(query, &self.scans, &context.views(), &context.functions());
        Ok(Basis {
            meaning: self.is_repeatable.then(meaning).transpose()?,
            versions: BTreeMap::from_iter(versions),
            totals: None,
        })
    }
}

fn reads_metadata(optimized: &LogicalPlan) -> Result<bool> {
    let end = optimized.apply_with_subqueries(|node| {
        Ok(match node {
            LogicalPlan::TableScan(scan)
                if scan
                    .projected_schema
                    .has_column_with_unqualified_name(METADATA_COLUMN) =>
            {
                TreeNodeRecursion::Stop
            }
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(end == TreeNodeRecursion::Stop)
}
