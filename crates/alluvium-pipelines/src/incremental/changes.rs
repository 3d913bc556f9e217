//! What has happened to a view's tables since its last refresh.

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::table;
use alluvium_error::class;
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_exec::{Source, source_as};
use alluvium_log::{CHANGE_TYPE, ChangeKind, DeltaLog, Snapshot};
use alluvium_spark::{Tz, fresh_name};
use alluvium_warehouse::folders;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, ident, lit, when};
use itertools::Itertools;

use crate::plans;

/// What a Parquet file takes however few rows it has.
const FILE_OVERHEAD: i64 = 2 << 10;
/// Changes of fewer bytes cost next to nothing, however small their table is.
const FEW_BYTES: i64 = 16 << 10;

/// By the table's location. A table whose rows have not changed has no entry.
pub(crate) struct Changes {
    tables: HashMap<String, Changed>,
    zone: Tz,
    /// The timestamp of the first commit that changed rows, in milliseconds.
    pub since: Option<i64>,
}

struct Changed {
    log: Arc<DeltaLog>,
    old_version: i64,
    now: Arc<Snapshot>,
    feed: ChangeFeedScan,
    only_appends: bool,
    bytes: i64,
}

impl Changes {
    /// The changes from the `old` versions up to the snapshots `now`. `None` if a needed commit or
    /// file is gone, or the schema has changed.
    pub async fn since(
        context: &Context<'_>,
        old: &BTreeMap<String, (String, i64)>,
        now: &[Arc<Snapshot>],
    ) -> Result<Option<Self>> {
        let mut changes = Self {
            tables: HashMap::new(),
            zone: context.env.time_zone,
            since: None,
        };
        for now in now.iter().unique_by(|now| now.location().url()) {
            let (location, log) = (
                now.location().url().to_string(),
                context.session.warehouse.log(now.location().url())?,
            );
            let old_version = match old.get(&location) {
                Some((_, version)) if *version == now.version() => continue,
                Some((_, version)) => *version,
                None => return Ok(None),
            };
            let feed = match log.gross_changes(old_version + 1, now.version()).await {
                Err(error) if error.is(class::STORAGE_ERROR) => return Err(error.into()),
                Ok(feed) if feed.table.arrow_schema() == now.table().arrow_schema() => feed,
                _ => return Ok(None),
            };
            let Some(first) = feed.commits.iter().find(|commit| !commit.files.is_empty()) else {
                continue;
            };
            changes.since = changes.since.into_iter().chain([first.timestamp]).min();
            let files = || feed.commits.iter().flat_map(|commit| &commit.files);
            let only_appends = files().all(|changed| changed.kind == ChangeKind::Insert);
            let bytes = files()
                .map(|changed| (changed.changed_bytes() - FILE_OVERHEAD).max(0))
                .sum();
            let needed = files()
                .map(|changed| log.location().resolve(&changed.file.path))
                .try_collect()?;
            let (true, Ok(feed)) = (
                folders::missing(needed).await?.is_empty(),
                ChangeFeedScan::of(log.location(), feed),
            ) else {
                return Ok(None);
            };
            let (feed, now) = (feed.in_time_zone(changes.zone), Arc::clone(now));
            changes.tables.insert(
                location,
                Changed {
                    log,
                    old_version,
                    now,
                    feed,
                    only_appends,
                    bytes,
                },
            );
        }
        Ok(Some(changes))
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn only_appends(&self) -> bool {
        self.tables.values().all(|changed| changed.only_appends)
    }

    /// Whether so much of a table was deleted or updated that computing the view afresh is cheaper.
    /// An update counts twice, as its old and its new row.
    pub async fn are_too_many(&self) -> Result<bool> {
        for changed in self
            .tables
            .values()
            .filter(|changed| !changed.only_appends && changed.bytes > FEW_BYTES)
        {
            if 2 * changed.bytes > changed.now.totals().await?.table_size_bytes {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn describe(&self) -> String {
        match self.tables.values().exactly_one() {
            Ok(only) => format!(
                "it takes in versions {} to {} of a table",
                only.old_version + 1,
                only.now.version()
            ),
            Err(_) => format!("it takes in the changes of {} tables", self.tables.len()),
        }
    }

    fn of(&self, scan: &TableScan) -> Option<&Changed> {
        self.tables.get(
            source_as::<DeltaScan>(&scan.source)?
                .snapshot()
                .location()
                .url()
                .as_str(),
        )
    }

    /// The changes of the table that `scan` reads, with its columns and then the sign.
    pub(super) fn signed(&self, scan: &TableScan) -> Result<Option<LogicalPlan>> {
        let Some(changed) = self.of(scan) else {
            return Ok(None);
        };
        let rows = table::scan(
            fresh_name(&format!("changes of {}", changed.now.location())),
            changed.feed.clone().into_provider(),
        )?
        .build()?;
        let is =
            |kind: &str| ident(CHANGE_TYPE).eq(lit(ScalarValue::Utf8View(Some(kind.to_owned()))));
        let sign = when(is("insert").or(is("update_postimage")), lit(1)).otherwise(lit(-1))?;
        let values = values_for(scan, &rows)?.chain([sign]);
        let names = [scan.projected_schema.columns(), plans::fresh_columns(1)].concat();
        plans::select_as(rows, values, &names).map(Some)
    }

    /// `plan` over its tables as they were at the last refresh.
    pub(super) async fn before(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let mut scans = Vec::new();
        plan.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.extend(self.of(scan).map(|changed| (scan, changed)));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let mut old = HashMap::new();
        for (scan, changed) in scans {
            let snapshot = changed.log.at_version(changed.old_version).await?;
            let rows = DeltaScan::new(Arc::new(
                snapshot.redefined(Arc::clone(changed.now.table())),
            ))
            .in_time_zone(self.zone);
            let rows = table::scan(fresh_name("earlier rows"), rows.into_provider())?.build()?;
            let values = values_for(scan, &rows)?;
            old.insert(
                &scan.table_name,
                plans::select_as(rows, values, &scan.projected_schema.columns())?,
            );
        }
        plans::substituted(plan, |node| match node {
            LogicalPlan::TableScan(scan) => Ok(old.get(&scan.table_name).cloned()),
            _ => Ok(None),
        })
    }
}

/// The columns of `scan`, from `rows`. Only `_metadata` is missing there, and a query that uses it
/// is not followed.
fn values_for(scan: &TableScan, rows: &LogicalPlan) -> Result<impl Iterator<Item = Expr> + use<>> {
    let value =
        |field: &FieldRef| match rows.schema().has_column_with_unqualified_name(field.name()) {
            true => Ok(ident(field.name())),
            false => ScalarValue::try_from(field.data_type()).map(lit),
        };
    Ok(scan
        .projected_schema
        .fields()
        .iter()
        .map(value)
        .collect::<Result<Vec<_>>>()?
        .into_iter())
}
