//! `optimize`, `vacuum`, `restore`, `repair`, `generate` and `convert_to_deltalake`.

use alluvium_engine::transaction::Operation;
use alluvium_log::StructType;
use alluvium_sql::{
    ColumnDefinition, FileFormat, Maintenance, Optimize, Statement, TimeTravel, Vacuum,
    parse_data_type, trees,
};
use alluvium_warehouse::settings::RETENTION_CHECK;
use datafusion::error::Result;
use pyo3::prelude::*;

use super::call::{Call, Options, Report};
use super::table::Table;
use super::write::Labels;
use crate::expressions::Expression;

async fn maintain(call: Call, operation: Operation, work: Maintenance) -> Result<Report> {
    let statement = Statement::Maintain(call.name(), Box::new(work));
    call.run(operation, statement).await
}

#[pyfunction]
pub fn optimize(
    py: Python,
    table: &Table,
    options: Options,
    partitions: Option<Expression>,
    z_order: Vec<String>,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        let schema = call.table()?.descriptor().schema().clone();
        let path = |name: String| match schema.field(&name) {
            Some(_) => vec![name],
            None => name.split('.').map(str::to_owned).collect(),
        };
        let optimize = Optimize {
            full: false,
            predicate: call.predicate(partitions)?,
            zorder_by: z_order.into_iter().map(path).collect(),
        };
        maintain(call, Operation::Optimize, Maintenance::Optimize(optimize)).await
    })
}

#[pyfunction]
pub fn vacuum(
    py: Python,
    table: &Table,
    options: Options,
    hours: Option<f64>,
    checks_retention: bool,
    is_full: bool,
    dry_run: bool,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        // An older version would not know the files that later ones need.
        call.request.base = None;
        call.request
            .settings
            .push((RETENTION_CHECK, checks_retention.to_string()));
        maintain(
            call,
            Operation::VacuumStart,
            Maintenance::Vacuum(Vacuum {
                lite: !is_full,
                retain_hours: hours,
                dry_run,
            }),
        )
        .await
    })
}

#[pyfunction]
pub fn restore(py: Python, table: &Table, options: Options, version: i64) -> PyResult<Report> {
    Call::make(py, table, options, async move |call| {
        maintain(
            call,
            Operation::Restore,
            Maintenance::Restore(TimeTravel::Version(trees::integer(version))),
        )
        .await
    })
}

#[pyfunction]
pub fn repair(py: Python, table: &Table, options: Options, dry_run: bool) -> PyResult<Report> {
    Call::make(py, table, options, async move |call| {
        maintain(call, Operation::Fsck, Maintenance::Fsck { dry_run }).await
    })
}

#[pyfunction]
pub fn generate(py: Python, table: &Table, options: Options) -> PyResult<Report> {
    Call::make(py, table, options, async move |call| {
        let operation = Operation::SetProperties;
        maintain(call, operation, Maintenance::GenerateManifest).await
    })
}

#[pyfunction]
pub fn convert(
    py: Python,
    table: &Table,
    options: Options,
    partitions: Option<String>,
    labels: Labels,
    statistics: bool,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        let columns = |schema: String| -> Result<Vec<_>> {
            let fields = StructType::from_json(&schema)?.fields.into_iter();
            fields
                .map(|field| {
                    Ok(ColumnDefinition {
                        data_type: parse_data_type(&field.data_type.to_string())?,
                        name: field.name,
                        nullable: true,
                        comment: None,
                        filling: None,
                    })
                })
                .collect()
        };
        let convert = Maintenance::Convert {
            statistics,
            partitioned_by: partitions.map(columns).transpose()?,
        };
        call.amend = Some(Box::new(move |commit| {
            if let Some(plain) = commit.new_table() {
                let table = plain.with_properties(&labels.configuration, [""; 0])?;
                let mut edit = table.edit();
                edit.set_name(labels.name.clone());
                edit.set_description(labels.description.clone());
                commit.set_table(edit.finish()?);
            }
            Ok(())
        }));
        let mut folder = call.name();
        FileFormat::Parquet.name().clone_into(&mut folder.0[0]);
        call.run(
            Operation::Convert,
            Statement::Maintain(folder, Box::new(convert)),
        )
        .await
    })
}
