//! Hands each statement to the module that knows it.

use alluvium_commands::{ddl, dml, inspect, maintain, script, transaction};
use alluvium_engine::bind::{Context, LoadedRelations, Request};
use alluvium_engine::command::{Bound, Dispatch, plan_statement};
use alluvium_engine::transaction::OpenTransaction;
use alluvium_pipelines::{copy_into, derived};
use alluvium_spark::plain_columns;
use alluvium_sql::{Pipeline, Statement, Tune, Tuning};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use crate::errors;

const DISPATCH: Dispatch =
    |context, relations, statement| Box::pin(bind(context, relations, statement));

/// Binds `statement` to the newest version of each table that it names. Nothing runs yet.
pub(crate) async fn plan(
    state: &SessionState,
    statement: Statement,
    request: Request,
) -> Result<LogicalPlan> {
    plan_statement(state, statement, request, DISPATCH).await
}

async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    statement: &Statement,
) -> Result<Bound> {
    use Statement as S;
    Ok(match statement {
        S::Query(query) => Bound::Rows(plain_columns(context.binder(relations).query(query)?)?),
        S::Show(sql) => Bound::Rows(inspect::show(context, sql).await?),
        S::Describe(sql) => Bound::Rows(inspect::describe(context, relations, sql).await?),
        S::Insert(sql) => dml::insert::bind(context, relations, sql).await?,
        S::Delete(sql) => dml::delete::bind(context, relations, sql).await?.into(),
        S::Update(sql) => dml::update::bind(context, relations, sql).await?.into(),
        S::Merge(sql) => dml::merge::bind(context, relations, sql).await?.into(),
        S::Truncate(table) => dml::truncate::bind(context, table).await?.into(),
        S::TruncatePartitions(table, sql) => dml::truncate::bind_partitions(context, table, sql)
            .await?
            .into(),
        S::Export(sql) => dml::export::bind(context, relations, sql).await?.into(),
        S::CreateTable(sql) => ddl::create::bind(context, relations, sql).await?,
        S::AlterTable(sql) => ddl::alter::bind(context, sql).await?,
        S::CreateView(sql) if sql.is_for_pipelines => {
            ddl::view::bind(&derived::with_trial_streams(context)?, sql)
                .await?
                .into()
        }
        S::CreateView(sql) => ddl::view::bind(context, sql).await?.into(),
        S::Catalog(sql) => ddl::catalog::bind(context, sql).await?,
        S::Annotate(sql) => ddl::annotate::bind(context, sql).await?.into(),
        S::Volume(name, sql) => ddl::volume::bind(context, name, sql).await?.into(),
        S::Mount(path, sql) => ddl::volume::bind_mount(context, path, sql).await?.into(),
        S::Widget(name, sql) => ddl::widget::bind(context, relations, name, sql)?.into(),
        S::Use(sql) => ddl::catalog::bind_use(context, sql).await?.into(),
        S::Set(sql) => ddl::set::Set(sql.clone()).into(),
        S::SetTimeZone(sql) => ddl::set::bind_time_zone(sql)?.into(),
        S::Reset(sql) => ddl::set::Reset(sql.key.clone()).into(),
        S::CreateRoutine(sql) => ddl::routine::bind_create(context, sql).await?.into(),
        S::DropRoutine(sql) => ddl::routine::bind_drop(context, sql)?.into(),
        S::Variable(sql) => script::variables::bind(context, relations, sql)?.into(),
        S::ExecuteImmediate(sql) => {
            script::execute::bind(context, relations, sql, DISPATCH).await?
        }
        S::Block(block) => script::bind(context, block, DISPATCH).into(),
        S::Transaction(control) => transaction::bind(context, *control).into(),
        S::Maintain(table, sql) => maintain::bind(context, table, sql).await?,
        S::Tune(Tune {
            kind: Tuning::Refresh { full },
            table: Some(name),
            ..
        }) if let Some(kind) = derived::kind_of(context, name).await? => {
            derived::bind_refresh(context, name, kind, *full).await?
        }
        S::Tune(sql) => maintain::tuning::bind(context, sql).await?,
        S::Pipeline(sql) => match sql.as_ref() {
            Pipeline::CopyInto(sql) => copy_into::bind(context, sql).await?.into(),
            Pipeline::Create(sql) => derived::bind_create(context, sql).await?,
            Pipeline::CreateFlow { table, name, flow } => {
                derived::bind_create_flow(context, table, name.as_deref(), flow).await?
            }
            Pipeline::DropFlow {
                table,
                name,
                if_exists,
            } => derived::bind_drop_flow(context, table, name, *if_exists).await?,
            Pipeline::Schedule(table, clause) => {
                ddl::alter::bind(
                    context,
                    &derived::as_alter_table(context, table, clause.as_deref()).await?,
                )
                .await?
            }
            Pipeline::Refresh { kind, name, full } => {
                derived::bind_refresh(context, name, *kind, *full).await?
            }
            Pipeline::Drop {
                kind,
                name,
                if_exists,
            } => {
                let drop = derived::as_drop_table(context, name, *kind, *if_exists).await?;
                ddl::catalog::bind(context, &drop).await?
            }
        },
        S::Explain { .. } => return Err(errors::unsupported("EXPLAIN of EXPLAIN")),
    })
}

/// Does `work`. If that fails or is cancelled, so does the transaction that is open under `state`.
pub(crate) async fn failing_transaction<T>(
    state: &SessionState,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let open = OpenTransaction::of(state.config());
    let guard = open.as_deref().map(OpenTransaction::guard);
    let value = work.await?;
    if let Some(guard) = guard {
        guard.release();
    }
    Ok(value)
}
