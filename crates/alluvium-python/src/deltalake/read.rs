//! A table's rows and changes, and queries over several tables.

use std::sync::Arc;

use alluvium::front_end;
use alluvium_engine::plan::spark_state;
use alluvium_engine::table::scan;
use alluvium_exec::Source;
use alluvium_exec::scan::DeltaScan;
use alluvium_sql::{Statement, trees};
use alluvium_warehouse::PATH_SCHEMA;
use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion::catalog::MemoryCatalogProviderList;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use pyo3::prelude::*;

use super::files::pruned;
use super::schema::{Layout, to_arrow};
use super::table::Table;
use crate::errors::raised;
use crate::expressions::Expression;
use crate::query::{Query, Rows};
use crate::runtime::wait;
use crate::session::Session;

/// With `pruning`, all rows of the files that may have one for which it holds.
#[pyfunction]
#[pyo3(signature = (table, has_views, pruning = None))]
pub fn rows(
    py: Python,
    table: &Table,
    has_views: bool,
    pruning: Option<Expression>,
) -> PyResult<Query> {
    let (state, table) = (spark_state(&table.place()?.context), table.open()?);
    let layout = if has_views {
        Layout::Views
    } else {
        Layout::Plain
    };
    let fields: Fields = table
        .descriptor()
        .schema()
        .fields
        .iter()
        .map(|field| to_arrow(field, layout))
        .collect();
    let mut rows = DeltaScan::new(Arc::clone(&table.snapshot));
    if pruning.is_some() {
        let state = state.clone();
        rows = rows.with_files(
            wait(
                py,
                async move { pruned(&table.snapshot, pruning, &state).await },
            )?
            .into(),
        );
    }
    let plan = scan("table".to_owned(), rows.into_provider()).and_then(|rows| rows.build());
    Ok(Rows::laid_out(
        DataFrame::new(state, plan.map_err(raised)?),
        Arc::new(Schema::new(fields)),
    )
    .into())
}

/// The change feed of the versions `first` to `last`, with the partition columns after the others.
#[pyfunction]
pub fn changes(py: Python, table: &Table, first: i64, last: i64) -> PyResult<Query> {
    let (context, table) = (table.place()?.context, table.open()?);
    wait(py, async move {
        let name = trees::name(&[
            PATH_SCHEMA.to_owned(),
            table.log.location().url().to_string(),
        ]);
        let query = trees::select_all(trees::table_function(
            "table_changes",
            [name, trees::integer(first), trees::integer(last)],
        ));
        let state = spark_state(&context);
        let plan = front_end::plan(&state, Statement::Query(query), Default::default()).await?;
        let field = |field: &Arc<Field>| match field.name().as_str() {
            "_commit_timestamp" => Field::new(
                field.name(),
                DataType::Timestamp(TimeUnit::Millisecond, None),
                true,
            ),
            name => match table
                .descriptor()
                .schema()
                .field(name)
                .filter(|own| own.data_type.to_arrow() == *field.data_type())
            {
                Some(own) => to_arrow(own, Layout::Views).with_nullable(true),
                None => Field::new(name, field.data_type().clone(), true),
            },
        };
        let fields: Fields = plan.schema().fields().iter().map(field).collect();
        let (partitions, mut order) = (
            &table.descriptor().metadata().partition_columns,
            Vec::from_iter(0..fields.len()),
        );
        let own = fields.len().saturating_sub(3);
        order[..own].sort_by_key(|index| partitions.contains(fields[*index].name()));
        Ok(
            Rows::laid_out(DataFrame::new(state, plan), Arc::new(Schema::new(fields)))
                .narrowed(Some(&order), None, None)?
                .into(),
        )
    })
}

/// A query in DataFusion's dialect. `session` has the tables' storage options.
#[pyfunction]
pub fn query_tables(
    py: Python,
    session: &Session,
    sql: String,
    tables: Vec<(String, PyRef<Table>)>,
) -> PyResult<Query> {
    let mut state = session.context()?.state();
    let tables = tables
        .iter()
        .map(|(name, table)| Ok((name.clone(), table.open()?.snapshot)))
        .collect::<PyResult<Vec<_>>>()?;
    wait(py, async move {
        let options = state.config_mut().options_mut();
        (
            options.sql_parser.enable_ident_normalization,
            options.catalog.create_default_catalog_and_schema,
        ) = (false, true);
        let config = state.config().clone();
        let state = SessionStateBuilder::new_from_existing(state)
            .with_config(config)
            .with_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
        let context = SessionContext::new_with_state(state.build());
        for (name, snapshot) in tables {
            context.register_table(
                datafusion::common::TableReference::bare(name),
                DeltaScan::new(snapshot).into_provider(),
            )?;
        }
        let only_queries = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        Ok(Rows::plain(context.sql_with_options(&sql, only_queries).await?).into())
    })
}
