//! `OPTIMIZE` and `REORG TABLE ... APPLY (PURGE)`.
//!
//! Both list the files of the chosen partitions, group those worth rewriting into bins by the rule
//! of their `Method`, and rewrite the bins. A large run makes several commits.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, LoadedRelations};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::{columns, from_json};
use alluvium_engine::rules::Target;
use alluvium_engine::table::{Condition, Table, check_distinct, where_clause};
use alluvium_engine::transaction::Operation;
use alluvium_error::{bail, class};
use alluvium_exec::layout::{Clustering, MAX_KEYS};
use alluvium_exec::write::WriteSpec;
use alluvium_log::{Add, TableDescriptor};
use alluvium_spark::{has_subquery, same_name};
use alluvium_sql::{ColumnPath, SourceExpr};
use alluvium_warehouse::TableId;
use alluvium_warehouse::settings::OPTIMIZE_MIN;
use arrow::datatypes::Schema;
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::bins;
use super::bins::Bin;
use super::dropped_columns::files_to_purge;
use super::metrics::{RESULT, Totals};
use super::rewrite::{Rewrite, target_size};

enum Method {
    Compact,
    Zorder(Clustering),
    Cluster { keys: Clustering, full: bool },
    Purge,
}

pub(crate) struct Optimize {
    target: Target,
    partitions: Option<Condition>,
    method: Method,
}

pub(crate) fn bind_optimize(
    context: &Context,
    table: Table,
    sql: &alluvium_sql::Optimize,
) -> Result<Optimize> {
    let keys = table.snapshot.clustering_columns()?;
    let method = match (keys.is_empty(), sql.zorder_by.is_empty()) {
        (false, false) => bail!(
            DELTA_CLUSTERING_WITH_ZORDER_BY,
            "a clustered table is ordered by its own keys; leave out ZORDER BY, or change them \
             with ALTER TABLE ... CLUSTER BY"
        ),
        (false, true) => Method::Cluster {
            keys: Clustering { keys, liquid: true },
            full: sql.full,
        },
        (true, _) if sql.full => bail!(
            DELTA_OPTIMIZE_FULL_NOT_SUPPORTED,
            "OPTIMIZE FULL is for clustered tables; leave out FULL, or set keys with ALTER TABLE \
             ... CLUSTER BY"
        ),
        (true, true) => Method::Compact,
        (true, false) => Method::Zorder(zorder_keys(table.descriptor(), &sql.zorder_by)?),
    };
    if sql.predicate.is_some() && matches!(method, Method::Cluster { .. }) {
        bail!(
            DELTA_CLUSTERING_WITH_PARTITION_PREDICATE,
            "a clustered table has no partitions to choose from; leave out WHERE"
        );
    }
    Optimize::new(context, table, sql.predicate.as_ref(), method)
}

fn zorder_keys(table: &TableDescriptor, paths: &[ColumnPath]) -> Result<Clustering> {
    if paths.len() > MAX_KEYS {
        bail!(
            DELTA_ZORDERING_INVALID_NUM_COLUMNS,
            "ZORDER BY takes at most {MAX_KEYS} columns; keep those that queries filter by most"
        );
    }
    let exact = |path: &ColumnPath| match table.layout_key(path) {
        Ok(fields) => Ok(fields.iter().map(|field| field.name.clone()).collect_vec()),
        Err(error) if error.is(class::FIELD_NOT_FOUND) => bail!(
            DELTA_ZORDERING_COLUMN_DOES_NOT_EXIST,
            "ZORDER BY names `{}`, which is not a column of the table",
            path.join(".")
        ),
        Err(error) if error.is(class::DELTA_CLUSTERING_COLUMN_MISSING_STATS) => {
            bail!(
                DELTA_ZORDERING_ON_COLUMN_WITHOUT_STATS,
                "{}",
                error.message()
            )
        }
        Err(error) => Err(error.into()),
    };
    let keys: Vec<_> = paths.iter().map(exact).collect::<Result<_>>()?;
    let names = keys.iter().map(|path| path.join(".")).collect_vec();
    check_distinct(names.iter().map(String::as_str))?;
    Ok(Clustering {
        keys,
        liquid: false,
    })
}

pub(crate) fn bind_purge(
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
        let qualifier = TableReference::bare(match &table.id {
            TableId::Named(name) => name.table.clone(),
            path => path.to_string(),
        });
        let target = Target::new(context, table, qualifier)?;
        let partitions = target.bind_where(
            &context.binder(&LoadedRelations::none(context)),
            filter.map(|filter| &filter.expr),
        )?;
        let allowed = &target.descriptor().metadata().partition_columns;
        if let Some(Condition { expr, .. }) = &partitions {
            let is_allowed =
                |column: &&Column| allowed.iter().any(|name| same_name(name, &column.name));
            if has_subquery(expr) {
                bail!(
                    DELTA_UNSUPPORTED_SUBQUERY_IN_PARTITION_PREDICATES,
                    "partitions cannot be chosen by a subquery; list their values"
                );
            } else if expr.is_volatile() || !expr.column_refs().iter().all(is_allowed) {
                let allowed = if allowed.is_empty() {
                    "the table has none".to_owned()
                } else {
                    allowed.join(", ")
                };
                bail!(
                    DELTA_NON_PARTITION_COLUMN_REFERENCE,
                    "whole partitions are rewritten, so WHERE must be a fixed condition on the \
                     partition columns ({allowed}); change it or leave it out"
                );
            }
        }
        Ok(Self {
            target,
            partitions,
            method,
        })
    }

    fn operation(&self) -> Operation {
        if matches!(self.method, Method::Purge) {
            Operation::Reorg
        } else {
            Operation::Optimize
        }
    }

    fn clustering(&self) -> Option<&Clustering> {
        match &self.method {
            Method::Zorder(keys) | Method::Cluster { keys, .. } => Some(keys),
            Method::Compact | Method::Purge => None,
        }
    }

    fn parameters(&self) -> Vec<(&'static str, String)> {
        let filters = Vec::from_iter(self.partitions.as_ref().map(|filter| &filter.sql));
        let mut parameters = vec![("predicate", json!(filters).to_string())];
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
        let mut metrics = totals.for_result(self.target.descriptor(), considered);
        match self.method {
            Method::Zorder(_) => metrics["zOrderStats"] = totals.for_zorder(considered),
            Method::Cluster { .. } => {
                metrics["clusteringStats"] = totals.for_clustering(considered)
            }
            Method::Compact | Method::Purge => {}
        }
        metrics["preserveInsertionOrder"] = self.clustering().is_none().into();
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

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let table = &self.target.table;
            let started = table.log.clock().now_millis();
            let filter = self.partitions.as_ref().map(|filter| &filter.expr);
            let considered = self.target.candidates(filter, &driver.state).await?.files;
            let is_compaction = matches!(self.method, Method::Compact);
            let newest = considered.iter().map(|file| file.modification_time).max();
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
                copies: is_compaction && table.descriptor().overrides().compression.is_none(),
                horizon: newest.filter(|_| is_compaction),
            };
            let bins = self.bins(considered.to_vec(), target, driver).await?;
            let totals = rewrite.run(bins, driver).await?;
            let mut metrics = self.metrics(&considered, &totals);
            metrics["startTimeMs"] = started.into();
            metrics["endTimeMs"] = table.log.clock().now_millis().into();
            metrics["totalClusterParallelism"] = driver.state.config().target_partitions().into();
            from_json(
                self.result_schema(),
                &[json!({"path": table.location(), "metrics": metrics})],
            )
            .map(Outcome::from)
        })
    }
}
