//! One module per statement. Each binds its syntax to a [`Command`](crate::plan::Command).

mod alter;
mod catalog;
mod commit;
mod create;
mod delete;
mod export;
mod file_counts;
mod file_table;
mod insert;
mod layout;
mod maintain;
mod merge;
pub(crate) mod pipeline;
pub(crate) mod results;
mod set;
mod truncate;
mod update;
mod view;

use alluvium_spark::{Binder, plain_intervals};
use alluvium_sql::{Statement, ast};
pub(crate) use commit::{Receipt, Receipts};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
pub(crate) use delete::Delete;
pub(crate) use insert::{Insert, InsertMode};
pub(crate) use merge::{Clause, ClauseAction, Merge};
pub(crate) use update::Update;

use crate::bind::{Context, Found, LoadedRelations};
use crate::plan::Command;
use crate::table::Condition;
use crate::{errors, inspect};

pub(crate) enum Bound {
    Rows(LogicalPlan),
    Command(Box<dyn Command>),
}

impl<C: Command + 'static> From<C> for Bound {
    fn from(command: C) -> Self {
        Self::Command(Box::new(command))
    }
}

pub(crate) async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    statement: &Statement,
) -> Result<Bound> {
    use Statement as S;
    Ok(match statement {
        S::Query(query) => Bound::Rows(plain_intervals(context.binder(relations).query(query)?)?),
        S::Show(sql) => Bound::Rows(inspect::show(context, sql).await?),
        S::Describe(sql) => Bound::Rows(inspect::describe(context, relations, sql).await?),
        S::Insert(sql) => match context.find(&sql.table).await? {
            Found::Files(name, folder, table) => file_table::bind_insert(
                context,
                &binder_with(context, relations, sql.with.as_ref())?,
                name,
                folder,
                &table,
                sql,
            )?
            .into(),
            other => {
                let table = context.open_found(&sql.table, other).await?;
                insert::bind(
                    context,
                    &binder_with(context, relations, sql.with.as_ref())?,
                    table,
                    sql,
                )?
                .into()
            }
        },
        S::Delete(sql) => delete::bind(context, relations, sql).await?.into(),
        S::Update(sql) => update::bind(context, relations, sql).await?.into(),
        S::Merge(sql) => merge::bind(context, relations, sql).await?.into(),
        S::Truncate(table) => truncate::Truncate(context.open(table).await?).into(),
        S::CreateTable(sql) => create::bind(context, relations, sql).await?,
        S::AlterTable(sql) => alter::bind(context, sql).await?,
        S::CreateView(sql) => view::bind(context, sql).await?.into(),
        S::Catalog(sql) => catalog::bind(context, sql)?,
        S::Use(sql) => catalog::bind_use(context, sql).await?.into(),
        S::Maintain(table, sql) => maintain::bind(context, table, sql).await?,
        S::Pipeline(sql) => pipeline::bind(context, sql).await?,
        S::Export(sql) => export::bind(context, relations, sql)?.into(),
        S::Set(sql) => set::Set(sql.clone()).into(),
        S::SetTimeZone(sql) => set::bind_time_zone(sql)?.into(),
        S::Reset(sql) => set::Reset(sql.key.clone()).into(),
        S::Explain { .. } => return Err(errors::unsupported("EXPLAIN of EXPLAIN")),
    })
}

/// A binder that knows the common table expressions in front of a command.
fn binder_with<'a>(
    context: &'a Context<'_>,
    relations: &'a LoadedRelations,
    with: Option<&ast::With>,
) -> Result<Binder<'a>> {
    let mut binder = context.binder(relations);
    if let Some(with) = with {
        binder.add_ctes(with, |name| relations.is_reused(name))?;
    }
    Ok(binder)
}

/// How `EXPLAIN` ends the line of a command with an optional condition.
fn where_clause(condition: Option<&Condition>) -> String {
    condition.map_or_else(String::new, |condition| format!(" WHERE {}", condition.sql))
}
