//! Tables that are loaded or derived step by step. Each step's progress is in the same commit as its
//! rows, so a step happens once whatever crashes or runs beside it.

mod aggregates;
mod copy_into;
mod create;
mod delivery;
mod derivation;
mod digest;
mod expectations;
mod linearity;
mod materialized;
mod output;
mod quarantine;
mod row_changes;
mod streaming;

use alluvium_error::{Classified, bail, class};
use alluvium_log::{Action, Snapshot, TableDescriptor};
use alluvium_sql::{CatalogChange, DerivedKind, Pipeline, RelationKind, TableName};
use arrow::array::ArrayRef;
use datafusion::error::Result;
use serde_json::json;

use self::derivation::DOMAIN;
pub(crate) use self::derivation::Derivation;
use self::output::Output;
use super::results::{columns, from_json};
use super::{Bound, catalog};
use crate::bind::Context;
use crate::errors;
use crate::table::Table;

const RESULT: &str = "method STRING, reason STRING, num_affected_rows BIGINT, lag_seconds DOUBLE";

pub(super) async fn bind(context: &Context<'_>, sql: &Pipeline) -> Result<Bound> {
    match sql {
        Pipeline::CopyInto(sql) => copy_into::bind(context, sql).await.map(Bound::from),
        Pipeline::Create(sql) => create::bind(context, sql).await,
        Pipeline::Refresh { kind, name, full } => {
            let (table, derivation) = open(context, name, *kind).await?;
            let output = Output::of(table)?;
            Ok(match kind {
                DerivedKind::StreamingTable => streaming::Refresh {
                    output,
                    full: *full,
                }
                .into(),
                DerivedKind::MaterializedView => materialized::bind(
                    context,
                    output,
                    derivation,
                    full.then_some("FULL was asked for"),
                )
                .await?
                .into(),
            })
        }
        Pipeline::Drop {
            kind,
            name,
            if_exists,
        } => {
            match open(context, name, *kind).await {
                Err(error) if !error.is(class::TABLE_OR_VIEW_NOT_FOUND) => {
                    return Err(error);
                }
                _ => {}
            }
            catalog::bind(
                context,
                &CatalogChange::Drop {
                    kind: RelationKind::Table,
                    name: name.clone(),
                    if_exists: *if_exists,
                    purge: false,
                },
            )
        }
    }
}

async fn open(
    context: &Context<'_>,
    name: &TableName,
    kind: DerivedKind,
) -> Result<(Table, Derivation)> {
    let table = context.open(name).await?;
    match Derivation::of(&table.snapshot)?.filter(|derivation| derivation.kind() == kind) {
        Some(derivation) => Ok((table, derivation)),
        None => Err(errors::not_for(kind.keywords(), name, "another kind of table").into()),
    }
}

/// Checks any statement's commit against what pipelines keep in its table, and returns the actions
/// that it needs besides.
pub(super) fn complete_commit(
    base: &Snapshot,
    operation: &str,
    actions: &[Action],
    new_table: Option<&TableDescriptor>,
) -> Result<Option<Action>> {
    let replaces = operation.contains("REPLACE TABLE") || operation == "CLONE";
    let is_refresh = actions
        .iter()
        .any(|action| matches!(action, Action::DomainMetadata(set) if set.domain == DOMAIN));
    if !is_refresh && let Some(derivation) = Derivation::of(base)? {
        let changes_rows = |action: &Action| {
            matches!(action, Action::Add(file) if file.data_change)
                || matches!(action, Action::Remove(file) if file.data_change)
        };
        let changes_columns =
            new_table.is_some_and(|new| new.arrow_schema() != base.table().arrow_schema());
        let is_view = derivation.kind() == DerivedKind::MaterializedView;
        if replaces
            || operation == "RESTORE"
            || (is_view && (changes_columns || actions.iter().any(changes_rows)))
        {
            bail!(
                EXPECT_TABLE_NOT_VIEW,
                "{operation} cannot change a {}; change its source or its query, and refresh it",
                derivation.kind().keywords()
            );
        }
    }
    Ok(copy_into::forget_files(base).filter(|_| replaces))
}

/// What a refresh did.
struct Refreshed {
    method: &'static str,
    reason: String,
    rows: u64,
    /// When the oldest of the changes that it took in was made.
    since: Option<i64>,
}

impl Refreshed {
    fn result(&self, now: i64) -> Result<Vec<ArrayRef>> {
        let lag = self.since.map(|since| (now - since).max(0) as f64 / 1000.0);
        from_json(
            columns(RESULT),
            &[
                json!({"method": self.method, "reason": self.reason, "num_affected_rows": self.rows, "lag_seconds": lag}),
            ],
        )
    }
}
