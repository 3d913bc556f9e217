//! Streaming tables and materialized views: Delta tables whose rows come from a stored query.
//!
//! A streaming table processes each source row once, and appends the results. A materialized view
//! always equals its query's result as of the last refresh.

mod basis;
mod create;
mod definition;
mod delivery;
mod derivation;
mod digest;
mod expectations;
mod flow;
mod flow_definition;
mod materialized;
mod output;
mod quarantine;
mod row_changes;
mod streaming;
mod text;

use crate::schedule::{PROPERTY, Timetable};
use crate::source::Inputs;
use alluvium_engine::bind::{Context, Found};
use alluvium_engine::command::Bound;
use alluvium_engine::table::Table;
use alluvium_error::bail;
use alluvium_error::{Classified, class};
use alluvium_sql::{AlterTable, Alteration};
use alluvium_sql::{CatalogChange, DerivedKind, RelationKind, TableName};
use datafusion::error::Result;
use std::sync::Arc;

pub use self::create::bind as bind_create;
pub(crate) use self::derivation::{DOMAIN, Derivation};
pub use self::flow_definition::{bind_create_flow, bind_drop_flow};
use self::output::Output;
use crate::errors;

/// As in Databricks, this protects a table whose source no longer has all its rows.
const RESET_ALLOWED: &str = "pipelines.reset.allowed";

/// Binds `REFRESH STREAMING TABLE` or `REFRESH MATERIALIZED VIEW`. With `full`, the rows are
/// recomputed from the start.
pub async fn bind_refresh(
    context: &Context<'_>,
    name: &TableName,
    kind: DerivedKind,
    full: bool,
) -> Result<Bound> {
    let (table, derivation) = open(context, name, kind).await?;
    let output = Output::of(table)?;
    let resets = output.table.metadata().configuration.get(RESET_ALLOWED);
    if full && resets.is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        bail!(
            FULL_REFRESH_NOT_ALLOWED,
            "{name} has the property {RESET_ALLOWED} = false, which keeps its rows from a FULL refresh"
        );
    }
    Ok(match kind {
        DerivedKind::StreamingTable => streaming::Refresh { output, full }.into(),
        DerivedKind::MaterializedView => {
            let reason = full.then_some("FULL was asked for");
            materialized::bind(context, output, derivation, reason)
                .await?
                .into()
        }
    })
}

/// Turns `DROP STREAMING TABLE` or `DROP MATERIALIZED VIEW` into a plain `DROP TABLE`. Fails if
/// `name` is a table of another kind.
pub async fn as_drop_table(
    context: &Context<'_>,
    name: &TableName,
    kind: DerivedKind,
    if_exists: bool,
) -> Result<CatalogChange> {
    match open(context, name, kind).await {
        Err(error) if !error.is(class::TABLE_OR_VIEW_NOT_FOUND) => Err(error),
        _ => Ok(CatalogChange::Drop {
            kind: RelationKind::Table,
            name: name.clone(),
            if_exists,
            purge: false,
        }),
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

/// The kind of `name`, if it is a streaming table or a materialized view.
pub async fn kind_of(context: &Context<'_>, name: &TableName) -> Result<Option<DerivedKind>> {
    let Found::Delta { log, .. } = context.find(name).await? else {
        return Ok(None);
    };
    Ok(Derivation::of(&*context.latest(&log).await?)?.map(|derivation| derivation.kind()))
}

/// Turns a change of the schedule into that of the property which holds it.
pub async fn as_alter_table(
    context: &Context<'_>,
    name: &TableName,
    schedule: Option<&str>,
) -> Result<AlterTable> {
    if kind_of(context, name).await?.is_none() {
        return Err(errors::not_for(
            "A schedule",
            name,
            "neither a streaming table nor a materialized view",
        )
        .into());
    }
    let change = match schedule {
        Some(clause) => Timetable::new(context, clause)
            .map(|_| Alteration::SetProperties(vec![(PROPERTY.to_owned(), clause.to_owned())]))?,
        None => Alteration::UnsetProperties {
            if_exists: true,
            keys: vec![PROPERTY.to_owned()],
        },
    };
    Ok(AlterTable {
        table: name.clone(),
        change,
    })
}

/// `context`, in which the query of a view may read streams. They start at their beginnings, and
/// nothing is stored.
pub fn with_trial_streams<'a>(context: &Context<'a>) -> Result<Context<'a>> {
    let (warehouse, mut context) = (Arc::clone(&context.session.warehouse), context.clone());
    let anywhere = warehouse.location(warehouse.catalog()?.managed_root())?;
    context.streams = Some(Arc::new(Inputs::new(&anywhere, Default::default())));
    Ok(context)
}
