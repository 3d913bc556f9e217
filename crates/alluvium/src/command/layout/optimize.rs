//! `OPTIMIZE` and `REORG TABLE ... APPLY (PURGE)`.

use std::fmt;
use std::sync::Arc;

use alluvium_exec::external;
use alluvium_exec::layout::{CUBE_TAG, Clustering};
use alluvium_exec::write::WriteSpec;
use alluvium_log::Add;
use alluvium_spark::has_subquery;
use alluvium_sql::{ColumnPath, SourceExpr};
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::common::TableReference;
use datafusion::error::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::bins::{self, Bin};
use super::dropped_columns::files_to_purge;
use super::metrics::{RESULT, Totals};
use super::rewrite::{Rewrite, target_size};
use crate::bind::Context;
use crate::command::results::{columns, from_json};
use crate::command::where_clause;
use crate::error::Error;
use crate::plan::{Command, Driver, Work};
use crate::settings::OPTIMIZE_MIN;
use crate::table::{Condition, Table, Target, check_distinct};

const MAX_ZORDER_KEYS: usize = 4;

enum Method {
    Compact,
    Zorder(Clustering),
    Cluster { keys: Clustering, full: bool },
    Purge,
}

pub(in crate::command) struct Optimize {
    target: Target,
    partitions: Option<Condition>,
    method: Method,
}

pub(in crate::command) fn bind_optimize(
    context: &Context,
    table: Table,
    sql: &alluvium_sql::Optimize,
) -> Result<Optimize> {
    let keys = table.snapshot.clustering_columns().map_err(external)?;
    let method = match (keys.is_empty(), sql.zorder_by.is_empty()) {
        (false, false) => return Err(Error::ZorderOnClustered.into()),
        (false, true) => Method::Cluster {
            keys: Clustering { keys, liquid: true },
            full: sql.full,
        },
        (true, _) if sql.full => return Err(Error::FullWithoutKeys.into()),
        (true, true) => Method::Compact,
        (true, false) if sql.zorder_by.len() > MAX_ZORDER_KEYS => {
            return Err(external(alluvium_log::Error::TooManyClusteringColumns {
                count: sql.zorder_by.len(),
            }));
        }
        (true, false) => {
            let exact = |path: &ColumnPath| {
                Ok(table
                    .descriptor()
                    .layout_key(path)
                    .map_err(external)?
                    .iter()
                    .map(|field| field.name.clone())
                    .collect_vec())
            };
            let keys: Vec<_> = sql.zorder_by.iter().map(exact).collect::<Result<_>>()?;
            check_distinct(
                keys.iter()
                    .map(|path| path.join("."))
                    .collect_vec()
                    .iter()
                    .map(String::as_str),
            )?;
            Method::Zorder(Clustering {
                keys,
                liquid: false,
            })
        }
    };
    Optimize::new(context, table, sql.predicate.as_ref(), method)
}

pub(in crate::command) fn bind_purge(
    context: &Context,
    table: Table,
    filter: Option<&SourceExpr>,
) -> Result<Optimize> {
    Optimize::new(context, table, filter, Method::Purge)
}

impl Optimize {
    fn new(
        context: &Context,
        table: Table,
        filter: Option<&SourceExpr>,
        method: Method,
    ) -> Result<Self> {
        let target = Target::new(context, table, TableReference::bare("optimized"))?;
        let partitions =
            target.bind_where(&context.expr_binder(), filter.map(|filter| &filter.expr))?;
        let allowed = &target.descriptor().metadata().partition_columns;
        if let Some(Condition { expr, .. }) = &partitions
            && (expr.is_volatile()
                || has_subquery(expr)
                || !expr.column_refs().iter().all(|column| {
                    allowed
                        .iter()
                        .any(|name| alluvium_spark::same_name(name, &column.name))
                }))
        {
            return Err(Error::NotPartitionFilter(allowed.join(", ")).into());
        }
        Ok(Self {
            target,
            partitions,
            method,
        })
    }

    fn operation(&self) -> &'static str {
        if matches!(self.method, Method::Purge) {
            "REORG"
        } else {
            "OPTIMIZE"
        }
    }

    fn clustering(&self) -> Option<&Clustering> {
        match &self.method {
            Method::Zorder(keys) | Method::Cluster { keys, .. } => Some(keys),
            Method::Compact | Method::Purge => None,
        }
    }

    fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = vec![(
            "predicate",
            json!(
                self.partitions
                    .iter()
                    .map(|filter| &filter.sql)
                    .collect_vec()
            )
            .to_string(),
        )];
        let keys = |liquid| {
            self.clustering()
                .filter(|keys| keys.liquid == liquid)
                .map_or_else(|| "[]".to_owned(), Clustering::tag)
        };
        match self.method {
            Method::Purge => parameters.push(("applyPurge", true.to_string())),
            _ => parameters.extend([
                ("zOrderBy", keys(false)),
                ("clusterBy", keys(true)),
                ("auto", false.to_string()),
            ]),
        }
        if let Method::Cluster { full, .. } = self.method {
            parameters.push(("isFull", full.to_string()));
        }
        parameters
    }

    async fn bins(&self, mut files: Vec<Add>, target: u64, driver: &Driver) -> Result<Vec<Bin>> {
        if matches!(self.method, Method::Purge) {
            files = files_to_purge(&self.target.table.snapshot, files).await?;
        }
        let choose = |files| match &self.method {
            Method::Compact => bins::compaction(
                files,
                driver.settings.size(OPTIMIZE_MIN).unwrap_or(target),
                target,
            ),
            Method::Zorder(keys) => bins::zorder(files, keys, target),
            Method::Cluster { keys, full: false } => bins::liquid(files, keys, target),
            Method::Cluster { full: true, .. } => bins::cubes_of(files),
            Method::Purge => bins::pack(files, target),
        };
        Ok(bins::by_partition(self.target.descriptor(), files)
            .into_iter()
            .flat_map(choose)
            .collect())
    }

    fn metrics(&self, considered: &[Add], totals: &Totals) -> Value {
        let (mut metrics, table) = (
            totals.for_result(considered.len()),
            self.target.descriptor(),
        );
        let (cubed, other): (Vec<_>, Vec<_>) = considered
            .iter()
            .partition(|file| file.tag(CUBE_TAG).is_some());
        let cubes = cubed.iter().map(|file| file.tag(CUBE_TAG)).unique().count();
        let listed = |count: &str, files: &[&Add]| json!({count: files.len(), "size": files.iter().map(|file| file.size).sum::<i64>()});
        let merged = |count: &str| json!({count: totals.removed.len(), "size": totals.removed.iter().sum::<u64>()});
        match self.method {
            Method::Zorder(_) => {
                metrics["zOrderStats"] = json!({"strategyName": "all", "inputCubeFiles": listed("num", &cubed), "inputOtherFiles": listed("num", &other), "inputNumCubes": cubes, "mergedFiles": merged("num"), "numOutputCubes": totals.bins});
            }
            Method::Cluster { .. } => {
                metrics["clusteringStats"] = json!({"inputZCubeFiles": listed("numFiles", &cubed), "inputOtherFiles": listed("numFiles", &other), "inputNumZCubes": cubes, "mergedFiles": merged("numFiles"), "numOutputZCubes": totals.bins});
            }
            Method::Compact | Method::Purge => {}
        }
        metrics["preserveInsertionOrder"] = self.clustering().is_none().into();
        metrics["numTableColumns"] = table.schema().fields.len().into();
        metrics["numTableColumnsWithStats"] = table
            .stats_columns()
            .iter()
            .map(|column| &column.physical_path[0])
            .unique()
            .count()
            .into();
        metrics
    }
}

impl fmt::Display for Optimize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}",
            self.operation(),
            self.target.table.id,
            where_clause(self.partitions.as_ref())
        )
    }
}

impl Command for Optimize {
    fn target(&self) -> Option<&Table> {
        Some(&self.target.table)
    }

    fn result_schema(&self) -> Schema {
        columns(RESULT)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (table, started) = (
                &self.target.table,
                self.target.table.log.clock().now_millis(),
            );
            let considered = self
                .target
                .candidates(
                    self.partitions.as_ref().map(|filter| &filter.expr),
                    &driver.state,
                )
                .await?
                .files;
            let target = target_size(table.descriptor(), &driver.settings);
            let write = WriteSpec::new(
                table.log.location().url().clone(),
                Arc::clone(table.descriptor()),
            );
            let rewrite = Rewrite {
                log: &table.log,
                snapshot: &table.snapshot,
                operation: self.operation(),
                parameters: self.parameters(),
                write: write
                    .with_target_file_size(target)
                    .with_clustering(self.clustering().cloned()),
                copies: matches!(self.method, Method::Compact),
            };
            let totals = rewrite
                .run(
                    self.bins(considered.to_vec(), target, driver).await?,
                    driver,
                )
                .await?;
            let mut metrics = self.metrics(&considered, &totals);
            metrics["startTimeMs"] = started.into();
            metrics["endTimeMs"] = table.log.clock().now_millis().into();
            metrics["totalClusterParallelism"] = driver.state.config().target_partitions().into();
            from_json(
                self.result_schema(),
                &[json!({"path": table.location(), "metrics": metrics})],
            )
        })
    }
}
