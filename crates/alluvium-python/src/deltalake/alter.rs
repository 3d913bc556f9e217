//! `DeltaTable.alter`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::rules::Rules;
use alluvium_engine::table::{Table as Open, require_column, scan};
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_error::bail;
use alluvium_exec::Source;
use alluvium_exec::scan::DeltaScan;
use alluvium_log::{DataType, Evolution, Feature, Place, StructType, TableDescriptor};
use alluvium_sql::{AlterTable, Alteration, Statement};
use datafusion::error::Result;
use pyo3::prelude::*;
use serde_json::json;

use super::call::{Call, Options, Report};
use super::spark_text::translate;
use super::table::Table;
use crate::errors::unsupported;
use crate::expressions::Expression;

/// From an object, by the attributes that it has.
#[derive(FromPyObject)]
pub enum Change {
    Properties {
        properties: BTreeMap<String, String>,
    },
    DropConstraint {
        constraint: String,
        must_exist: bool,
    },
    DropColumns {
        columns: Vec<String>,
        must_exist: bool,
    },
    AddColumns {
        schema: String,
    },
    AddConstraints {
        constraints: BTreeMap<String, String>,
    },
    AddFeatures {
        features: Vec<String>,
        may_upgrade: bool,
    },
    ColumnMetadata {
        column: String,
        metadata: BTreeMap<String, String>,
    },
    DropNotNull {
        nullable: String,
    },
    Name {
        name: String,
    },
    Description {
        description: String,
    },
}

#[pyfunction]
pub fn alter(py: Python, table: &Table, options: Options, change: Change) -> PyResult<Report> {
    Call::make(py, table, options, async move |call| {
        let (operation, change) = match change {
            Change::Properties { properties } => (
                Operation::SetProperties,
                Alteration::SetProperties(properties.into_iter().collect()),
            ),
            Change::DropConstraint {
                constraint,
                must_exist,
            } => (
                Operation::DropConstraint,
                Alteration::DropConstraint {
                    name: constraint,
                    if_exists: !must_exist,
                    cascade: false,
                },
            ),
            Change::DropColumns {
                columns,
                must_exist,
            } => (
                Operation::DropColumns,
                Alteration::DropColumns {
                    columns: columns.into_iter().map(|name| vec![name]).collect(),
                    if_exists: !must_exist,
                },
            ),
            other => return edit(call, other).await,
        };
        let alter = AlterTable {
            table: call.name(),
            change,
        };
        call.run(operation, Statement::AlterTable(alter.into()))
            .await
    })
}

/// The changes that no single statement makes.
async fn edit(mut call: Call, change: Change) -> Result<Report> {
    let (table, mut checks) = (call.table()?, Vec::new());
    let old = Arc::clone(table.descriptor());
    old.check_writable()?;
    let mut edit = old.edit();
    let operation = match change {
        Change::AddColumns { schema } => {
            for field in StructType::from_json(&schema)?.fields {
                if !field.nullable || field.generation_expression().is_some() {
                    return Err(unsupported(format!(
                        "Adding the column `{}`, which the table's rows would lack,",
                        field.name
                    )));
                }
                match edit
                    .schema
                    .index_of(&field.name)
                    .map(|index| &mut edit.schema.fields[index])
                {
                    Some(own)
                        if own.data_type == field.data_type
                            || matches!(own.data_type, DataType::Struct(_)) =>
                    {
                        own.evolve(
                            &field.data_type,
                            Evolution {
                                by_position: false,
                                widens: false,
                            },
                        );
                    }
                    _ => edit.add_column(&[], field, Place::Last)?,
                }
            }
            Operation::AddColumns
        }
        Change::AddConstraints { constraints } => {
            let mut stored = Vec::new();
            for (name, text) in constraints {
                let sql = translate(&text, old.schema(), &call.state)?;
                if let Some(other) = edit.set_constraint(&name, Some(&sql)) {
                    bail!(
                        DELTA_CONSTRAINT_ALREADY_EXISTS,
                        "the table has a constraint {name} already: {other}"
                    );
                }
                stored.push(json!({"name": name, "expr": sql}));
                checks.push((name, Expression::from(text.as_str())));
            }
            call.parameters
                .push(("constraints", json!(stored).to_string()));
            Operation::AddConstraint
        }
        Change::AddFeatures {
            features,
            may_upgrade,
        } => {
            let feature = |name: &String| {
                Feature::named(name).ok_or_else(|| unsupported(format!("The table feature {name}")))
            };
            let features = features.iter().map(feature).collect::<Result<Vec<_>>>()?;
            let mut properties = Vec::from_iter(
                features
                    .iter()
                    .map(|feature| (format!("delta.feature.{}", feature.name()), "supported")),
            );
            properties.push(("delta.minWriterVersion".to_owned(), "7"));
            let new = old.with_properties(properties, [""; 0])?;
            let versions = |table: &TableDescriptor| {
                (
                    table.protocol().min_reader_version,
                    table.protocol().min_writer_version,
                )
            };
            if !may_upgrade && versions(&new) != versions(&old) {
                bail!(
                    INVALID_PYTHON_VALUE,
                    "the feature needs the protocol versions {:?}; pass allow_protocol_versions_increase=True",
                    versions(&new)
                );
            }
            return call
                .run_command(
                    Operation::AddFeature,
                    Edit {
                        table,
                        new,
                        operation: Operation::AddFeature,
                        checks,
                    },
                )
                .await;
        }
        Change::ColumnMetadata { column, metadata } => {
            if let Some(key) = metadata.keys().find(|key| key.starts_with("delta.")) {
                return Err(unsupported(format!(
                    "Setting {key}, which decides how a column is read or written,"
                )));
            }
            let field = &mut edit.schema.fields[require_column(&old, &column)?];
            metadata
                .into_iter()
                .for_each(|(key, value)| field.set_metadata(&key, Some(value)));
            Operation::UpdateFieldMetadata
        }
        Change::DropNotNull { nullable } => {
            edit.schema.fields[require_column(&old, &nullable)?].nullable = true;
            Operation::ChangeColumn
        }
        Change::Name { name } => {
            edit.set_name(Some(name));
            Operation::UpdateTableMetadata
        }
        Change::Description { description } => {
            edit.set_description(Some(description));
            Operation::UpdateTableMetadata
        }
        Change::Properties { .. } | Change::DropConstraint { .. } | Change::DropColumns { .. } => {
            bail!(INTERNAL_ERROR, "a statement makes this change")
        }
    };
    let new = edit.finish()?;
    Rules::new(
        &Context::without_params(&call.state)?,
        &Arc::new(new.clone()),
    )?;
    call.run_command(
        operation,
        Edit {
            table,
            new,
            operation,
            checks,
        },
    )
    .await
}

struct Edit {
    table: Open,
    new: TableDescriptor,
    operation: Operation,
    /// New constraints, which the rows must meet.
    checks: Vec<(String, Expression)>,
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.operation, self.table.id)
    }
}

impl Command for Edit {
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let mut commit = Commit::to(&self.table, self.operation);
            for (name, check) in &self.checks {
                let rows = scan(
                    "table".to_owned(),
                    DeltaScan::new(Arc::clone(&self.table.snapshot)).into_provider(),
                )?;
                let holds = check.plan(&driver.state, rows.schema())?;
                let first = rows
                    .filter(holds.is_not_true())?
                    .limit(0, Some(1))?
                    .build()?;
                if driver
                    .collect(&first)
                    .await?
                    .iter()
                    .any(|rows| rows.num_rows() > 0)
                {
                    bail!(
                        DELTA_NEW_CHECK_CONSTRAINT_VIOLATION,
                        "rows of the table violate the new constraint {name} ({})",
                        check.shown()
                    );
                }
                commit.read_all();
            }
            commit.set_table(self.new.clone());
            Ok(Outcome::staged(commit, Vec::new()))
        })
    }
}
