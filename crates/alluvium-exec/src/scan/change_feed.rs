//! The changes between two versions of a table, as a DataFusion table.

use std::fmt;
use std::sync::Arc;

use alluvium_log::{Add, ChangeFeed, DeltaLog, FileBatch, TableDescriptor, TableLocation};
use alluvium_spark::Tz;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::file::{Change, ScanFile};
use super::metrics::FileCount;
use super::plan::{filter_support, projected_columns, scan_plan};
use super::schema::ScanSchema;
use super::skipping::FilePruner;
use super::source::PlannedFiles;
use super::statistics::scan_statistics;
use crate::{Rereading, Source, session_time_zone};

/// The table's columns, then `_change_type`, `_commit_version` and `_commit_timestamp`.
#[derive(Clone)]
pub struct ChangeFeedScan {
    location: TableLocation,
    feed: ChangeFeed,
    schema: ScanSchema,
    time_zone: Option<Tz>,
}

impl ChangeFeedScan {
    /// Both versions are included. Without `to`, the feed ends at the latest version.
    pub async fn new(log: Arc<DeltaLog>, from: i64, to: Option<i64>) -> Result<Self> {
        Self::of(log.location(), log.changes(from, to).await?)
    }

    pub fn of(location: &TableLocation, feed: ChangeFeed) -> Result<Self> {
        Ok(Self {
            location: location.clone(),
            schema: ScanSchema::new(&feed.table).with_change_columns()?,
            feed,
            time_zone: None,
        })
    }

    /// Reads times that have no zone in this one, rather than in the session's.
    pub fn in_time_zone(self, zone: Tz) -> Self {
        Self {
            time_zone: Some(zone),
            ..self
        }
    }

    fn description(&self) -> String {
        match (self.feed.commits.first(), self.feed.commits.last()) {
            (Some(first), Some(last)) => format!("changes={}..={}", first.version, last.version),
            _ => "changes=none".into(),
        }
    }

    fn plan_files(&self, pruner: &FilePruner) -> Result<PlannedFiles> {
        let (mut files, mut skipped) = (Vec::new(), FileCount::default());
        for commit in &self.feed.commits {
            // Statistics may describe a file's live rows alone, and those are not the changed ones.
            let adds = commit.files.iter().map(|changed| Add {
                stats: None,
                ..changed.file.clone()
            });
            let adds = adds.collect_vec();
            let kept = pruner.keep(&FileBatch::from_adds(&adds))?;
            for ((add, changed), is_kept) in adds.into_iter().zip(&commit.files).zip(&kept) {
                if !is_kept {
                    skipped.add(add.size);
                    continue;
                }
                let change = Change {
                    version: commit.version,
                    timestamp_ms: commit.timestamp,
                    file: changed.clone(),
                };
                files.push(ScanFile {
                    change: Some(Box::new(change)),
                    ..ScanFile::new(files.len(), add)?
                });
            }
        }
        Ok(PlannedFiles {
            location: self.location.clone(),
            description: self.description(),
            files,
            skipped,
        })
    }
}

impl fmt::Debug for ChangeFeedScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ChangeFeedScan({}, {})",
            self.location.url(),
            self.description()
        )
    }
}

#[async_trait]
impl Source for ChangeFeedScan {
    fn table(&self) -> Option<&TableDescriptor> {
        Some(&self.feed.table)
    }

    fn rereading(&self) -> Rereading {
        Rereading::Same
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.arrow())
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filter_support(filters, &self.schema))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let zone = self.time_zone.unwrap_or(session_time_zone(session)?);
        let schema = self.schema.clone().in_time_zone(zone);
        let planned = self.plan_files(&FilePruner::over(&schema, filters, session)?)?;
        let columns = projected_columns(projection, &self.schema);
        let statistics = scan_statistics(&planned.files, &schema, &columns, false)?;
        scan_plan(planned, &schema, &columns, statistics, session)
    }
}
