//! `write_deltalake` and `DeltaTable.create`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use alluvium_commands::ddl::create::Definition;
use alluvium_engine::Work;
use alluvium_engine::bind::{Context, GIVEN_ROWS};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::table::Condition;
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_error::{Error, bail, err};
use alluvium_log::{
    DataType, DeltaLog, Snapshot, StructField, StructType, TableDefinition, TableDescriptor,
};
use alluvium_sql::{Insert, InsertMode, Statement, trees};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use pyo3::prelude::*;
use serde_json::json;

use super::call::{Call, Columns, Options, Report};
use super::schema::{of_arrow, of_fields};
use super::spark_text::with_spark_expressions;
use super::table::Table;
use crate::errors::unsupported;
use crate::expressions::Expression;
use crate::fitting::{delta_type, fitted};
use crate::frames::Frame;

/// What a new table gets besides its columns.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Labels {
    pub partition_by: Option<Vec<String>>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub configuration: BTreeMap<String, String>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Writing {
    /// As the history shows it.
    mode: String,
    merges_schema: bool,
    overwrites_schema: bool,
    predicate: Option<Expression>,
}

#[pyfunction]
pub fn create(
    py: Python,
    table: &Table,
    options: Options,
    schema: String,
    labels: Labels,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |call| {
        let operation = match call.request.base {
            Some(_) => Operation::CreateOrReplaceTable,
            None => Operation::CreateTable,
        };
        let stated = labels.define(StructType::from_json(&schema)?, &call)?;
        define(call, operation, stated, None, None).await
    })
}

#[pyfunction]
pub fn write(
    py: Python,
    table: &Table,
    options: Options,
    rows: Frame,
    labels: Labels,
    writing: Writing,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        let rows = rows.into_plan(call.state.config().target_partitions())?;
        call.parameters.push(("mode", writing.mode.clone()));
        let Some(base) = call.request.base.clone() else {
            let stated = labels.define(of_fields(rows.schema().fields())?, &call)?;
            return write_anew(call, stated, rows, writing.predicate).await;
        };
        let (table, metadata) = (base.table(), base.table().metadata());
        if writing.overwrites_schema && writing.predicate.is_none() {
            let stated = TableDefinition {
                schema: with_spark_expressions(of_fields(rows.schema().fields())?, &call.state)?,
                partition_columns: labels
                    .partition_by
                    .unwrap_or_else(|| metadata.partition_columns.clone()),
                properties: table.stated_properties(),
                name: metadata.name.clone(),
                description: metadata.description.clone(),
                overrides: call.overrides,
                ..TableDefinition::default()
            };
            if !base.clustering_columns()?.is_empty() {
                return Err(unsupported("Overwriting the schema of a clustered table"));
            }
            return write_anew(call, stated, rows, None).await;
        }
        if let Some(given) = labels
            .partition_by
            .filter(|given| *given != metadata.partition_columns)
        {
            bail!(
                DELTA_METADATA_MISMATCH,
                "the table is partitioned by {:?}, not by {given:?}; to change that, overwrite it with schema_mode=\"overwrite\"",
                metadata.partition_columns
            );
        }
        call.parameters
            .push(("partitionBy", json!(metadata.partition_columns).to_string()));
        insert(call, table, rows, writing).await
    })
}

impl Labels {
    fn define(self, schema: StructType, call: &Call) -> Result<TableDefinition> {
        let mut properties = self.configuration;
        // `deltalake` then lists only the features that the table uses.
        let needs_features = schema.fields.iter().any(|field| {
            field
                .data_type
                .contains(&|own| matches!(own, DataType::TimestampNtz | DataType::Variant))
        });
        if needs_features && !properties.contains_key("delta.enableDeletionVectors") {
            properties
                .entry("delta.minWriterVersion".to_owned())
                .or_insert_with(|| "1".to_owned());
        }
        for (_, constraint) in properties
            .iter_mut()
            .filter(|(key, _)| key.starts_with("delta.constraints."))
        {
            *constraint = super::spark_text::translate(constraint, &schema, &call.state)?;
        }
        Ok(TableDefinition {
            schema: with_spark_expressions(schema, &call.state)?,
            partition_columns: self.partition_by.unwrap_or_default(),
            properties,
            name: self.name,
            description: self.description,
            overrides: call.overrides,
            ..TableDefinition::default()
        })
    }
}

async fn write_anew(
    mut call: Call,
    stated: TableDefinition,
    rows: LogicalPlan,
    predicate: Option<Expression>,
) -> Result<Report> {
    let rows = fitted(rows, |field| Ok(of_arrow(field)?.data_type.to_arrow()))?;
    let columns = Columns::of(&Arc::new(stated.schema.to_arrow()), None, None)?;
    let condition = |text: Expression| -> Result<_> {
        Ok(Condition {
            expr: text.plan(&call.state, &columns.schema)?,
            sql: text.shown(),
        })
    };
    let condition = predicate.map(condition).transpose()?;
    call.parameters.extend(
        condition
            .iter()
            .map(|given| ("predicate", given.sql.clone())),
    );
    define(call, Operation::Write, stated, Some(rows), condition).await
}

async fn define(
    call: Call,
    operation: Operation,
    stated: TableDefinition,
    rows: Option<LogicalPlan>,
    condition: Option<Condition>,
) -> Result<Report> {
    let definition = Definition::exact(
        &Context::without_params(&call.state)?,
        stated,
        rows,
        condition,
    )?;
    let command = Define {
        definition,
        operation,
        log: Arc::clone(&call.log),
        replaced: call.request.base.clone(),
    };
    call.run_command(operation, command).await
}

/// Unlike `CREATE TABLE`, it takes a folder that holds other files.
struct Define {
    definition: Definition,
    operation: Operation,
    log: Arc<DeltaLog>,
    replaced: Option<Arc<Snapshot>>,
}

impl fmt::Display for Define {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.operation, self.log.location())
    }
}

impl Command for Define {
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            if let Some(old) = &self.replaced {
                old.table().check_writable()?;
                old.table().check_removable()?;
            }
            let commit = Commit::new(self.operation, &self.log, self.replaced.as_ref());
            self.definition
                .commit(commit, &self.log, self.replaced.as_deref(), driver)
                .await
                .map(|()| Outcome::default())
        })
    }
}

async fn insert(
    mut call: Call,
    table: &TableDescriptor,
    rows: LogicalPlan,
    writing: Writing,
) -> Result<Report> {
    let given = StructType::new(
        rows.schema()
            .fields()
            .iter()
            .map(|field| Ok(StructField::new(field.name(), delta_type(field)?, true)))
            .collect::<Result<Vec<_>>>()?,
    );
    check_fields(&given, table.schema(), writing.merges_schema, "")?;
    call.request.rows = Some(fitted(rows, |field| {
        Ok(
            match table
                .schema()
                .field(field.name())
                .map(|column| column.data_type.to_arrow())
            {
                None => of_arrow(field)?.data_type.to_arrow(),
                Some(own) if !own.is_nested() && !own.is_null() => own,
                // The statement matches nested fields by name.
                Some(_) => delta_type(field)?.to_arrow(),
            },
        )
    })?);
    let mode = match (
        writing.mode == "Overwrite",
        call.predicate(writing.predicate)?,
    ) {
        (true, Some(predicate)) => InsertMode::ReplaceWhere(Box::new(predicate)),
        (true, None) => InsertMode::Overwrite,
        (false, Some(_)) => {
            return Err(unsupported(
                "A predicate in a write that overwrites nothing",
            ));
        }
        (false, None) => InsertMode::Append,
    };
    call.amend = Some(Box::new(|commit| {
        commit.keep_if_empty();
        Ok(())
    }));
    let insert = Insert {
        with: None,
        table: call.name(),
        mode,
        partition: Vec::new(),
        columns: Vec::new(),
        by_name: true,
        evolves_schema: writing.merges_schema,
        source: trees::select_all(trees::table(GIVEN_ROWS, None)),
    };
    call.run(Operation::Write, Statement::Insert(Box::new(insert)))
        .await
}

fn mismatch(fault: String) -> Error {
    err!(
        DELTA_SCHEMA_MISMATCH,
        "the rows do not fit the table: {fault}"
    )
}

/// Without `merges`, the rows must have exactly the table's fields, but for computed ones.
fn check_fields(
    given: &StructType,
    own: &StructType,
    merges: bool,
    parent: &str,
) -> Result<(), Error> {
    const WAY_OUT: &str = "pass schema_mode=\"merge\" if that is meant";
    for field in &given.fields {
        let name = format!("{parent}{}", field.name);
        match own.field(&field.name) {
            Some(column) if column.name != field.name => {
                return Err(mismatch(format!(
                    "`{name}` is spelled `{}` there",
                    column.name
                )));
            }
            Some(column) => check_type(&field.data_type, &column.data_type, merges, &name)?,
            None if merges => {}
            None => return Err(mismatch(format!("it has no column `{name}`; {WAY_OUT}"))),
        }
    }
    let is_missing = |column: &&StructField| {
        given.field(&column.name).is_none()
            && column.generation_expression().is_none()
            && column.identity().is_none()
    };
    match own.fields.iter().find(is_missing) {
        Some(column) if !merges => Err(mismatch(format!(
            "they lack its column `{parent}{}`; {WAY_OUT}",
            column.name
        ))),
        _ => Ok(()),
    }
}

/// A cast that would round, or guess a time zone, is refused. Any other fails on the first value that does not fit.
fn check_type(given: &DataType, own: &DataType, merges: bool, name: &str) -> Result<(), Error> {
    use DataType as T;
    let fits = match (given, own) {
        (T::Struct(given), T::Struct(own)) => {
            return check_fields(given, own, merges, &format!("{name}."));
        }
        (T::Array(given), T::Array(own)) => {
            return check_type(&given.element_type, &own.element_type, merges, name);
        }
        (T::Map(given), T::Map(own)) => {
            check_type(&given.key_type, &own.key_type, merges, name)?;
            return check_type(&given.value_type, &own.value_type, merges, name);
        }
        (T::Void, _) => true,
        (_, T::Void) => merges,
        (T::Float | T::Double | T::Decimal(_, 1..), T::Byte | T::Short | T::Integer | T::Long) => {
            false
        }
        (T::Timestamp, T::TimestampNtz) | (T::TimestampNtz, T::Timestamp) => false,
        (T::Decimal(_, given), T::Decimal(_, own)) => given <= own,
        _ => {
            let (given, own) = (given.to_arrow(), own.to_arrow());
            given.is_nested() == own.is_nested() && arrow::compute::can_cast_types(&given, &own)
        }
    };
    match fits {
        true => Ok(()),
        false => Err(mismatch(format!(
            "its column `{name}` is {own}, and theirs is {given}; cast it first"
        ))),
    }
}
